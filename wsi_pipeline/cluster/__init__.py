"""Dask clients, job queues and the submission of tasks."""
