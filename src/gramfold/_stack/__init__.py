"""What a finished model is made of. Queries import this, so it needs neither Dask nor numba."""
