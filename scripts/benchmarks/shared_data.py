"""Where the real slides and annotations are. They are not part of the project."""

from pathlib import Path

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
