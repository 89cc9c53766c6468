"""Annotated images, for scoring detection: their files, their truth and error overlays."""
