"""What cells are and how they stain, from their measurements: arrays in, arrays out."""
