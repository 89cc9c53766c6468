"""Plots and HTML, made from stored results."""
