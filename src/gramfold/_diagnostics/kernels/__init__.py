"""Arithmetic on one block. No Dask, no files."""
