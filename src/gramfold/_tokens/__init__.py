"""Tokenisers, and kernels over words and their ids. No Dask, no files."""
