"""What both studies measure, in the form that reports and plots hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfold import diagnostics
from gramfold._engine.blocks import Lazy, sum_blocks
from gramfold._types import Array

LEAST_ROWS = 5  # of a word in the sample, so that each fold can hold one
_EDGES = np.linspace(-8, 0, 65)


def correlation_summary(vectors: Lazy) -> dict[str, Any] | None:
    """The mean and histogram of log10 |c| off the diagonal; None for a single dimension."""
    matrix = diagnostics.correlations(vectors)
    values = np.log10(np.maximum(np.abs(matrix[np.triu_indices(len(matrix), 1)]), 1e-16))
    if not len(values):
        return None
    counts = np.histogram(np.clip(values, _EDGES[0], 0), _EDGES)[0]
    return {"mean": float(values.mean()), "counts": counts.tolist(), "edges": _EDGES.tolist()}


def centre_counts(word_ids: Lazy, words: int) -> Array:
    """How many sampled n-grams are centred on each word."""
    counts: Array = sum_blocks(_count_centres, word_ids, words)
    return counts


def _count_centres(ngrams: Array, words: int) -> Array:
    return np.bincount(ngrams[:, ngrams.shape[1] // 2], minlength=words)


def comparison(
    first: str, second: str, scores: dict[str, Array], pairs: Sequence[Sequence[str]]
) -> dict[str, Any]:
    return {
        "first": first,
        "second": second,
        **diagnostics.sign_test(scores[first], scores[second])._asdict(),
        "gain": float(100 * (scores[first] - scores[second]).mean()),
        "pairs": [list(pair) for pair in pairs],
        "first_scores": scores[first].tolist(),
        "second_scores": scores[second].tolist(),
    }
