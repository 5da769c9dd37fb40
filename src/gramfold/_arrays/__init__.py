"""Dask graphs over the kernels."""
