"""The decompositions of one layer: SVD1 by any solver, the projection, and the rotation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from gramfold._engine.blocks import Lazy, add_to_first_rows, map_rows, shared, sum_blocks, take_rows
from gramfold._kernels.projection import Projection
from gramfold._kernels.sparse import multiply
from gramfold._svd.kernels import rotations
from gramfold._svd.kernels.gram import block_gram, mirrored
from gramfold._svd.kernels.rotations import Rotation
from gramfold._svd.krylov import SavedStates, svd_by_krylov
from gramfold._svd.limits import choose_solver
from gramfold._svd.tsqr import svd_of_gram, svd_of_rows
from gramfold._types import Array

ROTATION_SAMPLE = 2**15
SEEDED_ROTATIONS = ("varimax", "ica")
# Below this fraction of σ₁, a Gram's rounding or float32 entries drown a singular value.
_RESOLUTION = 1e-6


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
