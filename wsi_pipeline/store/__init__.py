"""The results folder: writing it and reading it."""
