"""The randomized solver: block Lanczos on XᵀX from a seeded start, with thick restarts.

A pass sends one thin panel to the blocks of X, and sums what comes back. The basis stays here.
"""

from typing import Any, NamedTuple

import numpy as np

from gramfold._base import progress
from gramfold._base.types import Array
from gramfold._engine.blocks import Lazy, shared, sum_blocks
from gramfold._engine.stage import Scratch
from gramfold._linalg.kernels import gram_multiply

_MAX_PASSES = 300
_PASSES_BETWEEN_SAVES = 4  # saving the basis costs a small part of one pass
_TIE = 1e-5  # squares that differ by a smaller share are equal
_SLAB = 2048  # columns that are copied at a time, so that the copy stays in the cache


class Subspace(NamedTuple):
    basis: Array  # dim × columns, close to the leading right singular vectors
    squares: Array  # of the singular values
    residuals: Array  # ‖XᵀX·v − σ²·v‖ / σ² for each
    passes: int


def krylov_shape(columns: int, dim: int, is_wide: bool = False) -> tuple[int, int]:
    """The panel's width, and the most basis vectors that are kept."""
    width = dim if is_wide else 32 if dim <= 128 else 64
    return min(width, columns), min(2 * dim + 4 * width, columns)


def leading_subspace(
    matrix: Lazy, dim: int, tolerance: float, dtype: Any, scratch: Scratch | None
) -> Subspace:
    """A panel finds no more vectors of one singular value than it is wide. So where that many are
    tied, as in text whose lines share no words, a second run takes a panel as wide as `dim`."""
    found = _Lanczos(matrix, dim, tolerance, dtype, is_wide=False).run(scratch)
    width, _ = krylov_shape(matrix.shape[1], dim)
    squares = found.squares[found.squares > _TIE * found.squares[0]]
    fills_a_panel = width < dim and (squares[width - 1 :] > (1 - _TIE) * squares[: 1 - width]).any()
    if fills_a_panel:
        return _Lanczos(matrix, dim, tolerance, dtype, is_wide=True).run(scratch)
    return found


def gram_times(matrix: Lazy, rows: Array) -> Array:
    """rows · XᵀX, in one pass."""
    image: Array = sum_blocks(gram_multiply, matrix, shared(np.ascontiguousarray(rows.T))).T
    return image


class _Lanczos:
    def __init__(self, matrix: Lazy, dim: int, tolerance: float, dtype: Any, is_wide: bool) -> None:
        self._matrix, self._dim, self._tolerance = matrix, dim, tolerance
        self._width, capacity = krylov_shape(columns := matrix.shape[1], dim, is_wide)
        self._basis = np.empty((capacity, columns), dtype)  # `_size` rows are in use
        self._projected = np.zeros((capacity, capacity))  # XᵀX in that basis
        start = np.random.default_rng(0).standard_normal((self._width, columns), dtype=np.float32)
        self._fresh = start.astype(dtype)  # what the next panel is made from
        self._size = self._passes = 0

    def run(self, scratch: Scratch | None) -> Subspace:
        name = f"lanczos-{self._basis.dtype.name}-{self._width}"
        if scratch and (scratch.folder / name).is_file():
            with scratch.part(name).reading() as read:
                self._size, self._passes = read("size_and_passes").tolist()
                self._basis[: self._size] = read("basis")
                self._projected, self._fresh = read("projected"), read("fresh")
            progress.say(f"resuming the SVD after pass {self._passes}")
        while (subspace := self._advance()) is None:
            if scratch and self._passes % _PASSES_BETWEEN_SAVES == 0:
                scratch.part(name).write(
                    size_and_passes=np.array([self._size, self._passes]),
                    basis=self._basis[: self._size],
                    projected=self._projected,
                    fresh=self._fresh,
                )
        return subspace

    def _advance(self) -> Subspace | None:
        """One pass over the matrix. The last one returns the result."""
        dim, (capacity, columns) = self._dim, self._basis.shape
        self._passes += 1
        random = np.random.default_rng(self._passes)  # so that a resumed run draws the same
        panel = _orthonormal(self._fresh[: columns - self._size], self._basis[: self._size], random)
        new = slice(self._size, self._size + len(panel))
        self._basis[new], self._size = panel, new.stop
        basis, size = self._basis[: self._size], self._size
        image = gram_times(self._matrix, panel)
        overlaps = image @ basis.T
        self._projected[new, :size] = overlaps
        self._fresh = fresh = image - overlaps @ basis
        squares, ritz = np.linalg.eigh(self._projected[:size, :size], UPLO="L")
        squares, ritz = squares[::-1], ritz[:, ::-1].T
        # Only the newest panel's image leaves the basis, so it alone makes up the residuals.
        tails = ritz[:dim, new]
        misses = np.sqrt(np.abs((tails @ (fresh @ fresh.T) * tails).sum(axis=1)))
        allowed = 0.9 * self._tolerance * squares[:dim] + np.finfo(basis.dtype).eps * squares[0]
        converged = int((misses <= allowed).sum())
        progress.tick(f"pass {self._passes}, {converged}/{dim} converged")
        if size == columns or converged == dim or self._passes >= _MAX_PASSES:
            residuals = misses / np.maximum(squares[:dim], 1e-30)
            vectors = _combine(ritz[:dim], basis).copy()
            return Subspace(vectors, squares[:dim], residuals, self._passes)
        if size + self._width > capacity and capacity < columns:
            # The next panel must be orthogonal to what the restart drops, too.
            fresh -= fresh @ basis.T @ basis
            self._size = kept = len(_combine(ritz[: (dim + capacity - self._width) // 2], basis))
            self._projected[:kept, :kept] = np.diag(squares[:kept])
        return None


def _gram(rows: Array) -> Array:
    """rows · rowsᵀ in float64, without a float64 copy of them all."""
    slabs = (rows[:, at : at + _SLAB].astype(np.float64) for at in range(0, rows.shape[1], _SLAB))
    return np.asarray(sum(slab @ slab.T for slab in slabs))


def _combine(weights: Array, rows: Array) -> Array:
    """weights · rows, written over the first rows."""
    weights = weights.astype(rows.dtype)
    for start in range(0, rows.shape[1], _SLAB):
        rows[: len(weights), start : start + _SLAB] = weights @ rows[:, start : start + _SLAB]
    return rows[: len(weights)]


def _orthonormal(rows: Array, basis: Array, random: np.random.Generator) -> Array:
    """Orthonormal rows, orthogonal to the basis; random ones replace those that have run out."""
    while True:
        squares, axes = np.linalg.eigh(_gram(rows))
        alive = squares > 1e-12 * max(squares[-1], np.finfo(float).tiny)
        whiten: Array = (axes / np.sqrt(np.where(alive, squares, np.inf))).T.astype(rows.dtype)
        rows = whiten @ rows
        if squares[0] > 0.5 and squares[-1] < 1.5 and _is_apart(rows, basis):
            return rows
        rows[~alive] = random.standard_normal((int((~alive).sum()), rows.shape[1]))
        rows -= rows @ basis.T @ basis


def _is_apart(rows: Array, basis: Array) -> bool:
    probe = rows.sum(axis=0)
    return bool(np.abs(basis @ probe).max(initial=0) < 1000 * np.finfo(rows.dtype).eps)
