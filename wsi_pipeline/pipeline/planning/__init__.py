"""What a run is asked for, and which stages that makes due."""
