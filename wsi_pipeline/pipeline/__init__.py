"""The stages as Dask work: settings, digests and resuming."""
