"""Weigh a block of counts: tf-idf, PPMI, CCA, square roots or none."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from gramfold._kernels.types import Array, Sparse


@dataclass(frozen=True)
class Weighting:
    kind: str
    smoothing: float
    shift: float
    normalized_sides: int  # how many equal groups of columns are scaled to unit length; 0 for none


def column_statistic(counts: Sparse, kind: str) -> Array:
    """What the weighting needs of each column, summed over blocks: words seen, or the total."""
    weights = None if kind == "tfidf" else counts.data
    return np.bincount(counts.indices, weights, counts.shape[1]).astype(np.float64)


def weigh(counts: Sparse, columns: Array, words: int, weighting: Weighting) -> Sparse:
    values = counts.data.astype(np.float64)
    lengths = np.diff(counts.indptr)
    row_sums = np.maximum(np.asarray(counts.sum(axis=1, dtype=np.float64)).ravel(), 1)
    seen = np.maximum(columns, 1)
    if weighting.kind == "tfidf":
        values = (1 + np.log(values)) * np.log(words / seen)[counts.indices]
    elif weighting.kind == "ppmi":
        smoothed = seen**weighting.smoothing
        values *= smoothed[columns > 0].sum()
        values /= np.repeat(row_sums, lengths) * smoothed[counts.indices]
        values = np.maximum(np.log(values) - np.log(weighting.shift), 0)
    elif weighting.kind == "cca":
        np.sqrt(values, out=values)
        values *= np.repeat(row_sums**-0.25, lengths)
        values *= (seen ** (-weighting.smoothing / 4))[counts.indices]
    elif weighting.kind == "sqrt":
        np.sqrt(values, out=values)
    if sides := weighting.normalized_sides:
        groups = np.repeat(np.arange(len(lengths)) * sides, lengths)
        groups += counts.indices // (counts.shape[1] // sides)
        norms = np.sqrt(np.bincount(groups, values * values))
        values /= np.where(norms > 0, norms, 1)[groups]
    weighted = scipy.sparse.csr_matrix(
        (values.astype(np.float32), counts.indices.copy(), counts.indptr.copy()), counts.shape
    )
    weighted.eliminate_zeros()
    return weighted
