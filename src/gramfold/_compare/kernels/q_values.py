"""Benjamini and Hochberg's q. SciPy has it, but `scipy.stats` takes most of a second to import."""

import numpy as np

from gramfold._types import Array


def q_values(p: Array) -> Array:
    descending, q = np.argsort(-p), np.empty(len(p))
    q[descending] = np.minimum.accumulate(p[descending] * len(p) / np.arange(len(p), 0, -1))
    return q
