"""What is measured of each nucleus: arrays in, arrays out."""
