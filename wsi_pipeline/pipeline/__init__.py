"""The passes over a slide as Dask work; clusters; resuming."""
