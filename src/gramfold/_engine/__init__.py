"""Places, claims, checked Zarr arrays, stages, the shuffle, and running graphs.

It runs the stages of a job once, in bounded memory, and resumes them. It knows nothing of words,
and imports only `_base`.
"""
