"""The decompositions of one layer: SVD1 by any solver, the projection, and the rotation.

The randomized solver: block Lanczos on XᵀX from a seeded start, with thick restarts.

A pass sends one thin panel to the blocks and sums what comes back. The basis stays here.

dask-ml's tall-skinny SVD, in which every decomposition ends. The only import of dask-ml.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import dask
import numpy as np
import scipy  # loads `linalg` on first use, which a refined build never makes

from gramfold._base import progress
from gramfold._base.types import Array, Block, dense
from gramfold._engine.blocks import (
    Lazy,
    add_to_first_rows,
    bounds_of,
    from_rows,
    map_rows,
    shared,
    sum_blocks,
    take_rows,
)
from gramfold._engine.execute import compute
from gramfold._linalg import rotations
from gramfold._linalg.kernels import block_gram, gram_multiply, mirrored, multiply
from gramfold._linalg.lanes import LANES
from gramfold._linalg.projection import Projection, choose_solver, krylov_shape
from gramfold._linalg.rotations import Rotation

MAX_PASSES = 300
PASSES_BETWEEN_SAVES = 4  # saving the basis costs a small part of one pass
_SLAB = 2048  # columns that are copied at a time, so that the copy stays in the cache
_PANEL_BYTES = 2**25

ROTATION_SAMPLE = 2**15
SEEDED_ROTATIONS = ("varimax", "ica")
# Below this fraction of σ₁, a Gram's rounding or float32 entries drown a singular value.
_RESOLUTION = 1e-6


def load_dask_ml() -> Any:
    """Imported late, because it takes seconds and workers never need it."""
    from dask_ml.decomposition import TruncatedSVD

    return TruncatedSVD


def svd_of_rows(matrix: Lazy, dim: int) -> tuple[Array, Array]:
    """Leading singular values and right singular vectors, from the blocks themselves."""
    least = 2 * (matrix.shape[1] + 1)  # shorter blocks would not shrink under QR
    bounds = [0]
    for bound in bounds_of(matrix):
        if bound - bounds[-1] >= least and matrix.shape[0] - bound >= least:
            bounds.append(bound)
    sizes = tuple(b - a for a, b in itertools.pairwise([*bounds, matrix.shape[0]]))
    tall = map_rows(_as_float64, matrix, dtype=np.float64).rechunk((sizes, -1))
    values, vectors = compute(_lazy_svd(tall, dim))
    return values, vectors


def svd_of_gram(gram: Array, dim: int) -> tuple[Array, Array]:
    """The same from XᵀX: a factor R with RᵀR = XᵀX has X's singular values and right vectors."""
    if len(gram) > max(1000, 4 * dim):
        # A full SVD of so wide a factor takes longer than the pass that made the Gram.
        leading = (len(gram) - dim - 10, len(gram) - 1)
        basis = scipy.linalg.eigh(gram, subset_by_index=leading)[1]
        values, vectors = svd_of_gram(basis.T @ gram @ basis, dim)
        return values, vectors @ basis.T
    # Pivoted, because a word table's Gram is often singular.
    triangle, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram)
    factor = np.zeros((max(rank, 1), len(gram)))
    factor[:rank, pivots - 1] = np.triu(triangle[:rank])
    lazy = _lazy_svd(from_rows(factor, [0, len(factor)]), dim)
    values, vectors = dask.compute(*lazy, scheduler="synchronous")
    return values, vectors


def _as_float64(block: Block) -> Array:
    return dense(block).astype(np.float64)


def _lazy_svd(matrix: Lazy, dim: int) -> list[Lazy]:
    rows, columns = matrix.shape
    dim = min(dim, rows, columns)
    if dim == columns:  # dask-ml refuses a full SVD; a zero column changes nothing else
        matrix = map_rows(_with_zero_column, matrix, width=columns + 1)
    # Asking only for S and V lets Dask drop each block once it is factored.
    fitted = load_dask_ml()(dim, algorithm="tsqr", compute=False).fit(matrix)
    return [fitted.singular_values_, fitted.components_[:, :columns]]


def _with_zero_column(block: Array) -> Array:
    return np.pad(block, ((0, 0), (0, 1)))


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
        progress.say(f"resuming the SVD after pass {solver.passes}")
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
        progress.tick(f"pass {self.passes}, {converged}/{dim} converged")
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


@dataclass(frozen=True)
class Decomposition:
    singular_values: Array
    components: Array
    solver: str
    residual: float | None = None  # the largest ‖XᵀX·v − σ²·v‖ / σ²; tsqr does not measure it
    passes: int = 1


def decompose(
    matrix: Lazy,
    dim: int,
    solver: str = "auto",
    tolerance: float = 1e-4,
    gram: Callable[[], Array] | None = None,
    saved: SavedStates | None = None,
) -> Decomposition:
    """The leading `dim` singular values and right vectors, or as many as the rank allows.

    `gram` is a quicker way to XᵀX, where the caller has one. With `saved`, the randomized solver
    can go on after a kill.
    """
    solver = choose_solver(solver, matrix.shape[1])
    dim = min(dim, *matrix.shape)
    is_double = matrix.dtype == np.float64
    if solver == "randomized":
        for dtype in [np.float64] if is_double or tolerance < 1e-5 else [np.float32, np.float64]:
            values, vectors, residuals, passes = svd_by_krylov(matrix, dim, tolerance, dtype, saved)
            if len(values) == dim and residuals.max() <= tolerance:
                break  # otherwise single precision may be what holds it back
        rank = _rank(values, _RESOLUTION)
        residual = float(residuals[:rank].max(initial=0))
        return Decomposition(values[:rank], _signed(vectors[:rank]), solver, residual, passes)
    if solver == "gram":
        product = gram() if gram else mirrored(sum_blocks(block_gram, matrix))
        values, vectors = svd_of_gram(product, dim)
        # Squaring loses what float64 entries could still tell; tsqr does not square.
        if not is_double or _rank(values, 100 * _RESOLUTION) == dim:
            rank = _rank(values, _RESOLUTION)
            values, vectors = values[:rank], vectors[:rank]
            misses = np.linalg.norm(vectors @ product / values[:, None] ** 2 - vectors, axis=1)
            return Decomposition(values, _signed(vectors), solver, float(misses.max(initial=0)))
    values, vectors = svd_of_rows(matrix, dim)
    rank = _rank(values, 1e-14 * np.sqrt(max(matrix.shape)) if is_double else _RESOLUTION)
    return Decomposition(values[:rank], _signed(vectors[:rank]), "tsqr")


def _rank(values: Array, resolution: float) -> int:
    return int((values > resolution * values[0]).sum())


def _signed(vectors: Array) -> Array:
    """Make each vector's first entry of largest size positive; rounding breaks no tie."""
    slack = 1e-9 if vectors.dtype == np.float64 else 1e-5
    for vector in vectors:
        sizes = np.abs(vector)
        vector *= np.sign(vector[np.argmax(sizes >= sizes.max() * (1 - slack))])
    return vectors


def project(matrix: Lazy, projection: Projection, offset: Array | None = None) -> Lazy:
    """SVD1: normalise(X·V·S^(p−1) + offset). The offset may cover only the first rows."""
    panel = projection.matrix(matrix.dtype)
    projected = map_rows(multiply, matrix, shared(panel), width=panel.shape[1])
    if offset is not None:
        projected = add_to_first_rows(projected, shared(offset))
    return map_rows(projection.without_components().renormalize, projected)


def rotate(svd1: Lazy, projection: Projection) -> Lazy:
    """SVD2, or another rotation in its place."""
    return map_rows(projection.without_components().rotate, svd1)


def fit_rotation(svd1: Lazy, kind: str, solver: str = "auto", seed: int = 0) -> Rotation:
    rows, dim = svd1.shape
    if kind == "svd":
        axes = decompose(svd1, dim, "tsqr" if solver == "tsqr" else "gram").components
        # A direction too faint to resolve still belongs in a rotation.
        return Rotation(np.hstack([axes.T, scipy.linalg.null_space(axes)]), 1, True)
    if kind in ("fast-varimax", "oblique"):
        # The first rows are the most frequent words, or a random sample of the n-grams.
        first = take_rows(svd1, np.arange(min(rows, rotations.FAST_ROWS))).astype(np.float64)
        return rotations.oblique(first) if kind == "oblique" else rotations.fast_varimax(first)
    # One seeded row from each of equal stretches: bounded, and the same for every chunking.
    edges = np.linspace(0, rows, min(rows, ROTATION_SAMPLE) + 1).astype(np.int64)
    chosen = edges[:-1] + np.random.default_rng(seed).random(len(edges) - 1) * np.diff(edges)
    sample = take_rows(svd1, chosen.astype(np.int64)).astype(np.float64)
    return rotations.varimax(sample) if kind == "varimax" else rotations.ica(sample)
