"""Varimax and its relatives: maps that make each dimension large on few rows."""

from typing import NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows

_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-5  # the largest change of an entry in one iteration
_SLAB_ROWS = 1024  # stays in the cache
# Rows for `fast_varimax`. Half as many are fitted too closely at 300 dimensions; more gain nothing.
FAST_ROWS = 2**14
_FAST_STEPS = 20  # on word vectors, enough for 98% of the criterion's maximum
_FAST_MOMENTUM = 0.5
_LEANING_AXES = 100  # more bring nothing, and their correlations slow a classifier's training
_OWN_SHARE = 0.25  # of its own direction, which an axis keeps so that no two become the same
_NO_DIRECTION = 1e-6  # a difference this small between float32 rows is rounding error


class Rotation(NamedTuple):
    matrix: Array  # k × k, applied from the right
    iterations: int
    converged: bool


def varimax(rows: Array) -> Rotation:
    """The orthogonal map that maximises the summed variance of the squared entries."""
    return _settled(_climb(rows), rows)


def fast_varimax(rows: Array) -> Rotation:
    """The first steps of varimax, which bring nearly all of its gain.

    The number of steps and the momentum are fixed. A test for when to stop would let rounding, and
    so the blocks, choose between two visibly different maps.
    """
    criterion = _Criterion(rows)
    matrix = ahead = np.eye(rows.shape[1])
    for _ in range(_FAST_STEPS):
        previous, matrix = matrix, criterion.step(ahead)
        ahead = matrix + _FAST_MOMENTUM * (matrix - previous)
        ahead /= np.linalg.norm(ahead, axis=0)  # near enough to orthogonal, and saves an SVD
    return _settled(Rotation(matrix, _FAST_STEPS, True), rows)


def oblique(rows: Array) -> Rotation:
    """Fast varimax, with each leading axis then leaning towards the rows that are large on it.

    Orthogonal axes split a broad class, such as verbs, among many narrow dimensions. Leaning axes
    overlap, so that each responds to the whole class. This changes cosines.
    """
    found = fast_varimax(rows)
    leading, others = np.split(found.matrix.T, [_LEANING_AXES])
    membership = np.maximum(rows @ leading.T, 0) ** 2  # n × leading axes
    towards = membership.T @ (rows - rows.mean(axis=0))  # from the mean to each axis's members
    floor = _NO_DIRECTION * np.abs(rows).max() * membership.sum(axis=0).mean()
    leaning = normalize_rows(normalize_rows(towards, floor) + _OWN_SHARE * leading)
    return found._replace(matrix=np.vstack([leaning, others]).T)


def ica(rows: Array) -> Rotation:
    """Independent components by kurtosis: whiten, and then varimax. Whitening changes cosines.

    FastICA's iteration can circle for ever, and then rounding decides its result; this climbs.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    # The symmetric whitening has no arbitrary signs; the floor spares a direction without variance.
    whiten = (axes / np.sqrt(np.maximum(variances, 1e-6 * np.mean(rows**2)))) @ axes.T
    found = _climb(centred @ whiten)
    return _settled(found._replace(matrix=whiten @ found.matrix), centred, moment=4)


BY_NAME = {"varimax": varimax, "fast-varimax": fast_varimax, "oblique": oblique, "ica": ica}


def _nearest_orthogonal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


class _Criterion:
    """The varimax criterion of n × k rows, as a function of the k × k map."""

    def __init__(self, rows: Array) -> None:
        rows = rows / (np.abs(rows).max() or 1)
        self._count, self._squares = len(rows), rows.T @ rows / len(rows)
        self._slabs = np.split(rows.astype(np.float32), range(_SLAB_ROWS, len(rows), _SLAB_ROWS))

    def step(self, matrix: Array) -> Array:
        """The usual varimax step: the orthogonal map nearest to the gradient at `matrix`."""
        means = (self._squares @ matrix * matrix).sum(axis=0).astype(np.float32)
        gradient, turn = np.zeros_like(matrix), matrix.astype(np.float32)
        for slab in self._slabs:
            rotated = slab @ turn
            slopes = rotated * rotated
            slopes -= means
            slopes *= rotated
            gradient += slab.T @ slopes
        # A pull towards the present map moves no optimum, and keeps a step from overshooting.
        gradient += matrix * (self._count * means.astype(float) ** 2 / 2 + np.finfo(float).tiny)
        return _nearest_orthogonal(gradient)


def _climb(rows: Array) -> Rotation:
    """Step until nothing moves, with momentum for as long as it points uphill."""
    criterion = _Criterion(rows)
    matrix = ahead = np.eye(rows.shape[1])
    streak = 0
    for iteration in range(1, _MAX_ITERATIONS + 1):
        previous, matrix = matrix, criterion.step(ahead)
        if np.abs(matrix - ahead).max() < _TOLERANCE:
            return Rotation(matrix, iteration, True)
        streak = streak + 1 if ((matrix - ahead) * (matrix - previous)).sum() > 0 else 0
        ahead = _nearest_orthogonal(matrix + streak / (streak + 3) * (matrix - previous))
    return Rotation(matrix, _MAX_ITERATIONS, False)


def _settled(found: Rotation, rows: Array, moment: int = 2) -> Rotation:
    """Order the dimensions by this moment, and point each one's long tail to the positive side."""
    rotated = rows @ found.matrix
    importance = ((rotated * rotated) ** (moment // 2)).sum(axis=0)
    signs = np.where((rotated * rotated * rotated).sum(axis=0) < 0, -1, 1)
    return found._replace(matrix=(found.matrix * signs)[:, np.argsort(-importance, kind="stable")])
