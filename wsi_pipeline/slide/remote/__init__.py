"""Slides at URLs: local stand-ins that hold as much of them as is read."""
