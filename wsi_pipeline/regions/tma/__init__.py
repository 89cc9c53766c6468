"""Tissue microarrays: finding the cores, and matching them to the map of patients."""
