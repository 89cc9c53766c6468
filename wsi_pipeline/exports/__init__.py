"""A slide's result in the formats of other programs."""
