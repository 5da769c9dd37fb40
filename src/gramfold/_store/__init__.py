"""The Zarr store. Nothing outside this package imports Zarr."""
