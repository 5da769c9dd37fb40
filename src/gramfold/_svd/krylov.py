"""The randomized solver: block Lanczos on XᵀX from a seeded start, with thick restarts.

A pass sends one thin panel to the blocks and sums what comes back. The basis stays here.
"""

import json
from typing import Any, NamedTuple, Protocol

import numpy as np

from gramfold import _progress
from gramfold._engine.blocks import Lazy, shared, sum_blocks
from gramfold._kernels.lanes import LANES
from gramfold._kernels.sparse import gram_multiply
from gramfold._svd.limits import krylov_shape
from gramfold._svd.tsqr import svd_of_gram
from gramfold._types import Array

MAX_PASSES = 300
PASSES_BETWEEN_SAVES = 4  # saving the basis costs a small part of one pass
_SLAB = 2048  # columns that are copied at a time, so that the copy stays in the cache
_PANEL_BYTES = 2**25


class SavedStates(Protocol):
    """Where an iterative solver keeps its state."""

    def save_state(self, name: str, state: dict[str, Array]) -> None: ...

    def load_state(self, name: str) -> dict[str, Array] | None: ...


class Subspace(NamedTuple):
    values: Array
    vectors: Array
    residuals: Array  # ‖XᵀX·v − σ²·v‖ / σ² for each vector, measured on the data
    passes: int


def svd_by_krylov(
    matrix: Lazy, dim: int, tolerance: float, dtype: Any, saved: SavedStates | None = None
) -> Subspace:
    basis, passes = _leading_subspace(matrix, dim, tolerance, dtype, saved)
    images = np.empty_like(basis)
    width = LANES * max(1, _PANEL_BYTES // (LANES * basis[0].nbytes))
    for start in range(0, len(basis), width):
        images[start : start + width] = _apply(matrix, basis[start : start + width])
    values, turn = svd_of_gram(_inner(basis, images), dim)
    vectors, images = _combine(turn, basis), _combine(turn, images)
    squares = np.maximum(values**2, np.finfo(float).tiny)
    misses = [np.linalg.norm(images[i] - square * vectors[i]) for i, square in enumerate(squares)]
    return Subspace(values, vectors, np.array(misses) / squares, passes)


def _apply(matrix: Lazy, rows: Array) -> Array:
    image: Array = sum_blocks(gram_multiply, matrix, shared(np.ascontiguousarray(rows.T))).T
    return image


def _leading_subspace(
    matrix: Lazy, dim: int, tolerance: float, dtype: Any, saved: SavedStates | None
) -> tuple[Array, int]:
    solver, name = _Lanczos(matrix, dim, tolerance, dtype), np.dtype(dtype).name
    if saved and (state := saved.load_state(name)):
        solver.restore(state)
        _progress.say(f"resuming the SVD after pass {solver.passes}")
    while (leading := solver.advance()) is None:
        if saved and solver.passes % PASSES_BETWEEN_SAVES == 0:
            saved.save_state(name, solver.state())
    return leading, solver.passes


class _Lanczos:
    def __init__(self, matrix: Lazy, dim: int, tolerance: float, dtype: Any) -> None:
        self._matrix, self._dim, self._tolerance = matrix, dim, tolerance
        self._width, capacity = krylov_shape(matrix.shape[1], dim)
        self._random = np.random.default_rng(0)
        self._basis = np.empty((capacity, matrix.shape[1]), dtype)  # `_size` rows are in use
        self._projected = np.zeros((capacity, capacity))  # XᵀX in that basis
        start = self._random.standard_normal((self._width, matrix.shape[1]), dtype=np.float32)
        self._fresh = start.astype(dtype)  # what the next panel is made from
        self._size = self.passes = 0

    def state(self) -> dict[str, Array]:
        random = json.dumps(self._random.bit_generator.state).encode()
        return {
            "basis": self._basis[: self._size],
            "projected": self._projected,
            "fresh": self._fresh,
            "passes": np.array([self.passes]),
            "random": np.frombuffer(random, np.uint8),
        }

    def restore(self, state: dict[str, Array]) -> None:
        self._size, self.passes = len(state["basis"]), int(state["passes"][0])
        self._basis[: self._size] = state["basis"]
        self._projected, self._fresh = state["projected"], state["fresh"]
        self._random.bit_generator.state = json.loads(state["random"].tobytes())

    def advance(self) -> Array | None:
        """One pass over the matrix. The last one returns the leading vectors, dim × columns."""
        dim, (capacity, columns) = self._dim, self._basis.shape
        panel = _orthonormal(
            self._fresh[: columns - self._size], self._basis[: self._size], self._random
        )
        new = slice(self._size, self._size + len(panel))
        self._basis[new], self._size = panel, new.stop
        basis, size = self._basis[: self._size], self._size
        image = _apply(self._matrix, panel)
        overlaps = image @ basis.T
        self._projected[new, :size] = overlaps
        self._fresh = fresh = image - overlaps @ basis
        self.passes += 1
        squares, ritz = np.linalg.eigh(self._projected[:size, :size], UPLO="L")
        squares, ritz = squares[::-1], ritz[:, ::-1].T
        # Only the newest panel's image leaves the basis, so it alone makes up the residuals.
        tails = ritz[:dim, new]
        misses = np.sqrt(np.abs((tails @ (fresh @ fresh.T) * tails).sum(axis=1)))
        allowed = 0.9 * self._tolerance * squares[:dim] + np.finfo(basis.dtype).eps * squares[0]
        converged = int((misses <= allowed).sum())
        _progress.tick(f"pass {self.passes}, {converged}/{dim} converged")
        if size == columns or converged == dim or self.passes >= MAX_PASSES:
            return _combine(ritz[:dim], basis).copy()
        if size + self._width > capacity and capacity < columns:
            # The next panel must be orthogonal to what the restart drops, too.
            fresh -= fresh @ basis.T @ basis
            self._size = kept = len(_combine(ritz[: (dim + capacity - self._width) // 2], basis))
            self._projected[:kept, :kept] = np.diag(squares[:kept])
        return None


def _inner(left: Array, right: Array) -> Array:
    """left · rightᵀ in float64, without a float64 copy of either."""
    total = np.zeros((len(left), len(right)))
    for start in range(0, left.shape[1], _SLAB):
        part = slice(start, start + _SLAB)
        slab = left[:, part].astype(np.float64)
        total += slab @ (slab if right is left else right[:, part].astype(np.float64)).T
    return total


def _combine(weights: Array, rows: Array) -> Array:
    """weights · rows, written over the first rows."""
    weights = weights.astype(rows.dtype)
    for start in range(0, rows.shape[1], _SLAB):
        rows[: len(weights), start : start + _SLAB] = weights @ rows[:, start : start + _SLAB]
    return rows[: len(weights)]


def _orthonormal(rows: Array, basis: Array, random: np.random.Generator) -> Array:
    """Orthonormal rows, orthogonal to the basis; random ones replace those that have run out."""
    while True:
        squares, axes = np.linalg.eigh(_inner(rows, rows))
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
