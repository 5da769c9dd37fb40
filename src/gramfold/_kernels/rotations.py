"""Varimax and ICA: maps that make each dimension large on few rows."""

from typing import NamedTuple

import numpy as np

from gramfold._kernels.types import Array

MAX_ITERATIONS = 1000
_TOLERANCE = 1e-5  # the largest change of an entry in one iteration
_SLAB_ROWS = 1024  # stays in the cache


class Rotation(NamedTuple):
    matrix: Array  # k × k, applied from the right
    iterations: int
    converged: bool


def varimax(rows: Array) -> Rotation:
    """The orthogonal map that maximises the summed variance of the squared entries."""
    found = _climb(rows)
    return _settled(found, rows, importance=((rows @ found.matrix) ** 2).sum(axis=0))


def ica(rows: Array) -> Rotation:
    """Independent components by kurtosis: whiten, and then varimax. Whitening changes cosines.

    FastICA's iteration can circle for ever, and then rounding decides its result; this climbs.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    # The symmetric whitening has no arbitrary signs; the floor spares a direction without variance.
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-6 * np.mean(rows**2)))) @ axes.T
    found = _climb(centred @ whiten)
    found = found._replace(matrix=whiten @ found.matrix)
    return _settled(found, centred, importance=(((centred @ found.matrix) ** 2) ** 2).sum(axis=0))


def _nearest_orthogonal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _climb(rows: Array) -> Rotation:
    """The usual varimax iteration, with momentum for as long as it points uphill."""
    rows = rows / (np.abs(rows).max() or 1)
    squares, single = rows.T @ rows / len(rows), rows.astype(np.float32)
    matrix = ahead = np.eye(rows.shape[1])
    streak = 0
    for iteration in range(1, MAX_ITERATIONS + 1):
        means = (squares @ ahead * ahead).sum(axis=0).astype(np.float32)
        gradient, turn = np.zeros_like(matrix), ahead.astype(np.float32)
        for slab in np.split(single, range(_SLAB_ROWS, len(single), _SLAB_ROWS)):
            rotated = slab @ turn
            gradient += slab.T @ (rotated * (rotated * rotated - means))
        # A pull towards the present map moves no optimum, and keeps a step from overshooting.
        gradient += ahead * (len(rows) * means.astype(float) ** 2 / 2 + np.finfo(float).tiny)
        previous, matrix = matrix, _nearest_orthogonal(gradient)
        if np.abs(matrix - ahead).max() < _TOLERANCE:
            return Rotation(matrix, iteration, True)
        streak = streak + 1 if ((matrix - ahead) * (matrix - previous)).sum() > 0 else 0
        ahead = _nearest_orthogonal(matrix + streak / (streak + 3) * (matrix - previous))
    return Rotation(matrix, MAX_ITERATIONS, False)


def _settled(found: Rotation, rows: Array, importance: Array) -> Rotation:
    """Order the dimensions by importance, and point each one's long tail to the positive side."""
    rotated = rows @ found.matrix
    signs = np.where((rotated * rotated * rotated).sum(axis=0) < 0, -1, 1)
    return found._replace(matrix=(found.matrix * signs)[:, np.argsort(-importance, kind="stable")])
