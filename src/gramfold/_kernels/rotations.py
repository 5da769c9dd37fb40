"""Varimax and ICA: maps that make each dimension large on few rows."""

import warnings
from typing import NamedTuple

import numpy as np

from gramfold._kernels.types import Array

_VARIMAX_STEPS = 2000
_VARIMAX_TOLERANCE = 1e-5
_ICA_STEPS = 500


class Rotation(NamedTuple):
    matrix: Array  # k × k, applied from the right
    iterations: int
    converged: bool


def varimax(rows: Array) -> Rotation:
    """The orthogonal map that maximises the summed variance of the squared entries."""
    rows = rows / np.abs(rows).max()
    matrix, steps, change = np.eye(rows.shape[1]), 0, np.inf
    while change > _VARIMAX_TOLERANCE and steps < _VARIMAX_STEPS:
        rotated = rows @ matrix
        squares = rotated * rotated
        left, _, right = np.linalg.svd(rows.T @ (rotated * (squares - squares.mean(axis=0))))
        matrix, previous = left @ right, matrix
        steps, change = steps + 1, np.abs(matrix - previous).max()
    energy = ((rows @ matrix) ** 2).sum(axis=0)
    return Rotation(_settled(rows, matrix, energy), steps, bool(change <= _VARIMAX_TOLERANCE))


def ica(rows: Array) -> Rotation:
    """FastICA's unmixing. It whitens, so it does not keep cosines."""
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    # The symmetric whitening has no arbitrary signs; the floor spares a direction without variance.
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-6 * np.mean(rows**2)))) @ axes.T
    solver = FastICA(whiten=False, w_init=np.eye(len(whiten)), max_iter=_ICA_STEPS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # reported by the caller instead
        solver.fit(centred @ whiten)
    matrix = whiten @ solver.components_.T
    kurtosis = (((centred @ matrix) ** 2) ** 2).mean(axis=0)
    steps = int(solver.n_iter_)
    return Rotation(_settled(rows, matrix, kurtosis), steps, steps < _ICA_STEPS)


def _settled(rows: Array, matrix: Array, importance: Array) -> Array:
    """Order the dimensions by importance, and point each one's long tail to the positive side."""
    rotated = rows @ matrix
    signs = np.where((rotated * rotated * rotated).sum(axis=0) < 0, -1, 1)
    settled: Array = (matrix * signs)[:, np.argsort(-importance, kind="stable")]
    return settled
