"""Mathematics on any matrix: the SVD, renormalising, rotations, and the means to compile kernels.

It runs its graphs on `_engine`, and knows nothing of words. Only this part imports dask-ml.
"""
