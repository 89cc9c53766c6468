"""The results folder: writing, reading and exporting."""
