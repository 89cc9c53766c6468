"""Blind stain separation: arrays in, arrays out."""
