"""The default detector: a small network in 8-bit integers, whose pixels vote for centres."""
