"""Correlations as a reduction: per block, combine, finish."""

from typing import NamedTuple

import numpy as np

from gramfold._kernels.projection import dense
from gramfold._types import Array, Block


class Moments(NamedTuple):
    rows: int
    mean: Array
    scatter: Array  # about the mean: raw sums would cancel in the tiny correlations after SVD2


def of_block(block: Block) -> Moments:
    rows = dense(block).astype(np.float64)
    mean = rows.sum(axis=0) / max(len(rows), 1)
    rows -= mean
    return Moments(len(rows), mean, rows.T @ rows)


def combine(first: Moments, second: Moments) -> Moments:
    rows, shift = first.rows + second.rows, second.mean - first.mean
    share = second.rows / max(rows, 1)
    between = np.outer(shift, shift) * first.rows * share
    return Moments(rows, first.mean + shift * share, first.scatter + second.scatter + between)


def correlations(moments: Moments) -> Array:
    spread = np.sqrt(moments.scatter.diagonal())
    spread = np.where(spread > 1e-12 * np.abs(moments.mean) * moments.rows**0.5, spread, np.inf)
    matrix: Array = moments.scatter / np.outer(spread, spread)
    np.fill_diagonal(matrix, 1)
    return matrix
