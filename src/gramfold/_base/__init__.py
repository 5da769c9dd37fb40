"""Errors, array types, recipes, progress and `Table`.

Every other part may import this one. It imports none of them, and neither Dask nor numba.
"""
