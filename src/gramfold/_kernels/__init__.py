"""Pure functions on one block. No Dask, no I/O."""
