"""Nucleus detection, measurement and scoring: arrays in, arrays out."""
