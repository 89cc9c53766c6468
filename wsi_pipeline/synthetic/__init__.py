"""Rendered slides with known stains and nuclei."""
