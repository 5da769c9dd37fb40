"""A model as a value, the loaders that make one, and queries of it.

It reads what `_fit` stored, and tokenises through `_text`. A query needs no cluster, and imports
Dask and numba only when it is asked for a Dask array or is given much text.
"""
