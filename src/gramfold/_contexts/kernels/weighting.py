"""Weigh a block of counts: tf-idf, PPMI, CCA, square roots or none."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._types import Array, Sparse


@dataclass(frozen=True)
class Weighting:
    kind: str
    smoothing: float = 1.0
    shift: float = 1.0
    normalized_sides: int = 0  # how many equal parts of a row are each scaled to unit length
    factor: float = 1.0

    def key_fields(self) -> dict[str, Any]:
        """A setting that this kind ignores stands at its default, so that it changes no key."""
        fields = {
            "kind": self.kind,
            "smoothing": self.smoothing if self.kind in ("ppmi", "cca") else 1.0,
            "shift": self.shift if self.kind == "ppmi" else 1.0,
            "normalized_sides": self.normalized_sides,
        }
        return fields if self.factor == 1 else fields | {"factor": self.factor}


def column_statistic(counts: Sparse, kind: str) -> Array:
    """What the weighting needs of each column, summed over blocks: words seen, or the total."""
    weights = None if kind == "tfidf" else counts.data
    return np.bincount(counts.indices, weights, counts.shape[1]).astype(np.float64)


def weigh(counts: Sparse, columns: Array, words: int, weighting: Weighting) -> Sparse:
    """Weigh some rows of the counts of `words` words; `columns` is their `column_statistic`."""
    import scipy.sparse  # slow to import, and a query needs only `Weighting`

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
    values *= weighting.factor
    weighted = scipy.sparse.csr_matrix(
        (values.astype(np.float32), counts.indices.copy(), counts.indptr.copy()), counts.shape
    )
    weighted.eliminate_zeros()
    return weighted
