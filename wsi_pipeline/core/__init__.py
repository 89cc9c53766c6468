"""What every other package builds on: the grid, files, records, errors and kernels."""
