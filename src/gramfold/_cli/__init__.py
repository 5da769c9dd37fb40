"""Flags, exit statuses and the local cluster.

It may use every other part, and none uses it. `--help` loads neither NumPy nor Dask.
"""
