"""Checking a slide before a run, and forecasting its cost."""
