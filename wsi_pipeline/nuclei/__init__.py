"""Nucleus detection: arrays in, arrays out."""
