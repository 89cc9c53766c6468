"""Where cells lie: the tumour, its border and zones, aggregates and tiles. No file is read."""
