"""Many slides: manifests and cohort tables."""
