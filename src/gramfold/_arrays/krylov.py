"""The randomized solver: block Lanczos on XᵀX from a seeded start, with thick restarts.

A pass sends one thin panel to the blocks and sums what comes back. The basis stays here.
"""

from typing import Any, NamedTuple

import numpy as np

from gramfold import _progress
from gramfold._arrays.blocks import Lazy, shared, sum_blocks
from gramfold._arrays.tsqr import svd_of_gram
from gramfold._kernels.lanes import LANES
from gramfold._kernels.sparse import gram_multiply
from gramfold._kernels.types import Array
from gramfold._memory import krylov_shape

MAX_PASSES = 300
_SLAB = 2048
_PANEL_BYTES = 2**25


class Subspace(NamedTuple):
    values: Array
    vectors: Array
    residuals: Array  # ‖XᵀX·v − σ²·v‖ / σ² for each vector, measured on the data
    passes: int


def svd_by_krylov(matrix: Lazy, dim: int, tolerance: float, dtype: Any) -> Subspace:
    basis, passes = _leading_subspace(matrix, dim, tolerance, dtype)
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


def _leading_subspace(matrix: Lazy, dim: int, tolerance: float, dtype: Any) -> tuple[Array, int]:
    columns = matrix.shape[1]
    width, capacity = krylov_shape(columns, dim)
    random = np.random.default_rng(0)
    basis = np.empty((capacity, columns), dtype)
    projected = np.zeros((capacity, capacity))
    fresh = random.standard_normal((width, columns), dtype=np.float32).astype(dtype)
    size = 0
    for passes in range(1, MAX_PASSES + 1):
        panel = _orthonormal(fresh[: columns - size], basis[:size], random)
        new = slice(size, size + len(panel))
        basis[new], size = panel, new.stop
        fresh = _apply(matrix, panel)
        overlaps = fresh @ basis[:size].T
        projected[new, :size] = overlaps
        fresh = fresh - overlaps @ basis[:size]
        squares, ritz = np.linalg.eigh(projected[:size, :size], UPLO="L")
        squares, ritz = squares[::-1], ritz[:, ::-1].T
        # Only the newest panel's image leaves the basis, so it alone makes up the residuals.
        tails = ritz[:dim, new]
        misses = np.sqrt(np.abs((tails @ (fresh @ fresh.T) * tails).sum(axis=1)))
        allowed = 0.9 * tolerance * squares[:dim] + np.finfo(dtype).eps * squares[0]
        _progress.tick(f"pass {passes}, {int((misses <= allowed).sum())}/{dim} converged")
        if size == columns or (size >= dim and (misses <= allowed).all()) or passes == MAX_PASSES:
            break
        if size + width > capacity and capacity < columns:
            # The next panel must be orthogonal to what is dropped, too.
            fresh -= fresh @ basis[:size].T @ basis[:size]
            size = len(_combine(ritz[: (dim + capacity - width) // 2], basis[:size]))
            projected[:size, :size] = np.diag(squares[:size])
    return _combine(ritz[:dim], basis[:size]).copy(), passes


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
