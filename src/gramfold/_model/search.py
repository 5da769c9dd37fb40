"""Stream over stored vectors, which may be larger than memory."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._kernels.projection import dense
from gramfold._types import Array

_BLOCK_VALUES = 2**20


def row_blocks(
    matrix: StoredArray | StoredSparse, most: int | None = None
) -> Iterator[tuple[int, Array]]:
    """Dense blocks of the first `most` rows, or of all, each with the number of its first row."""
    rows = min(len(matrix), most or len(matrix))
    step = 1 << max(1, _BLOCK_VALUES // matrix.shape[1]).bit_length() - 1
    for start, stop in itertools.pairwise([*range(0, rows, step), rows]):
        yield start, dense(matrix[start:stop])


def best_rows(
    matrix: StoredArray | StoredSparse,
    score: Callable[[Array], Array],
    count: int,
    most: int | None = None,
    excluded: Array | None = None,
) -> tuple[Array, Array]:
    """For each column of `score(block)`, the rows that score highest, and their scores.

    The rows that are marked in `excluded` score −∞.
    """
    rows: list[Array] = []
    scores: list[Array] = []
    for start, block in row_blocks(matrix, most):
        found = score(block)
        if excluded is not None:
            found[excluded[start : start + len(block)]] = -np.inf
        kept = min(count, len(found))
        top = np.sort(np.argpartition(-found, kept - 1, axis=0)[:kept], axis=0)
        all_rows = np.vstack([*rows, top + start])
        all_scores = np.vstack([*scores, np.take_along_axis(found, top, axis=0)])
        order = np.argsort(-all_scores, axis=0, kind="stable")[:count]
        rows, scores = ([np.take_along_axis(each, order, 0)] for each in (all_rows, all_scores))
    return rows[0], scores[0]
