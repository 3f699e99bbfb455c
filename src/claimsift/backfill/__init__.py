"""Scoring a directory of files in stages of tasks, on one process or a Dask cluster."""
