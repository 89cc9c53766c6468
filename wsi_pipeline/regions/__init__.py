"""Drawn regions, and the annotation files that they come from."""
