"""The mathematics of one layer, on any Dask matrix: SVD1, renormalising, and SVD2.

Every decomposition takes one path. A wide matrix X is projected onto its leading subspace, and
dask-ml decomposes the tall result, with all its rows. The solvers differ only in how they find that
subspace: from the Gram XᵀX, by a randomized iteration, or, for `tsqr`, not at all.
"""

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from gramfold._base.types import Array, Block, dense
from gramfold._engine.blocks import Lazy, map_rows, shared, sum_blocks, take_rows, unique_name
from gramfold._engine.execute import compute, thread_pools
from gramfold._engine.memory import return_freed_memory
from gramfold._engine.stage import Scratch
from gramfold._linalg import lanczos, rotations
from gramfold._linalg.kernels import block_gram, multiply
from gramfold._linalg.lanes import LANES
from gramfold._linalg.projection import Projection, choose_solver, square_root
from gramfold._linalg.rotations import Rotation

ROTATION_SAMPLE = 2**15
SEEDED_ROTATIONS = ("varimax", "ica")
# Below this fraction of σ₁, a Gram's rounding or float32 entries drown a singular value.
_RESOLUTION = 1e-6
_QR_ROWS = 4096  # of a block for dask-ml. LAPACK takes half as long again for taller ones.
_MOST_UNREDUCED_ROWS = 10**6


@dataclass(frozen=True)
class Decomposition:
    singular_values: Array
    components: Array  # k × d, the right singular vectors
    solver: str
    residual: float | None = None  # the largest ‖XᵀX·v − σ²·v‖ / σ²; tsqr does not measure it
    passes: int = 1  # over X, to find its leading subspace


def svd1(matrix: Lazy, projection: Projection) -> Lazy:
    """The paper's SVD1: the rows of U·S^p = X·V·S^(p−1), renormalised."""
    return renormalize(times(matrix, projection.matrix(matrix.dtype)), projection)


def renormalize(projected: Lazy, projection: Projection) -> Lazy:
    """Each block scales its own rows to unit length, on the worker that holds it."""
    return map_rows(projection.without_components().renormalize, projected)


def svd2(svd1_rows: Lazy, solver: str = "auto") -> Array:
    """The paper's SVD2, as a k × k rotation: all right singular vectors of the SVD1 rows."""
    axes = tall_svd(svd1_rows, svd1_rows.shape[1], solver).components
    # A direction too faint to resolve still belongs in a rotation.
    return np.hstack([axes.T, scipy.linalg.null_space(axes)])


def rotate(svd1_rows: Lazy, projection: Projection) -> Lazy:
    """Apply SVD2, or the rotation that takes its place."""
    return map_rows(projection.without_components().rotate, svd1_rows)


def fit_rotation(svd1_rows: Lazy, kind: str, solver: str = "auto", seed: int = 0) -> Rotation:
    rows = svd1_rows.shape[0]
    if kind == "svd":
        return Rotation(svd2(svd1_rows, solver), 1, True)
    if kind in SEEDED_ROTATIONS:
        # One seeded row from each of equal stretches: bounded, and the same for every chunking.
        edges = np.linspace(0, rows, min(rows, ROTATION_SAMPLE) + 1).astype(np.int64)
        chosen = edges[:-1] + np.random.default_rng(seed).random(len(edges) - 1) * np.diff(edges)
    else:  # the first rows are the most frequent words, or a random sample of the n-grams
        chosen = np.arange(min(rows, rotations.FAST_ROWS))
    sample = take_rows(svd1_rows, chosen.astype(np.int64)).astype(np.float64)
    return rotations.BY_NAME[kind](sample)


def times(matrix: Lazy, panel: Array) -> Lazy:
    """X·Q, for a Q that is in memory."""
    dtype = np.result_type(matrix.dtype, panel.dtype)
    return map_rows(multiply, matrix, shared(panel), width=panel.shape[1], dtype=dtype)


def truncated_svd(
    matrix: Lazy,
    dim: int,
    solver: str = "auto",
    tolerance: float = 1e-4,
    *,
    gram: Callable[[], Array] | None = None,
    project: Callable[[Array], Lazy] | None = None,
    scratch: Scratch | None = None,
) -> Decomposition:
    """The leading `dim` singular values and right vectors, or as many as the rank allows.

    `gram()` and `project(B)` are quicker ways to XᵀX and to X·Bᵀ, where the caller has them. With
    `scratch`, the randomized solver can go on after a kill.
    """
    solver, dim = choose_solver(solver, matrix.shape[1]), min(dim, *matrix.shape)
    if solver == "randomized":
        return _by_iteration(matrix, dim, tolerance, scratch)
    if solver == "gram":
        with importing_dask_ml():
            product = gram() if gram else sum_blocks(block_gram, matrix)
            leading = (len(product) - dim, len(product) - 1)
            squares, axes = scipy.linalg.eigh(product, subset_by_index=leading)
        rank = _rank(squares, _RESOLUTION**2)
        # Squaring loses what float64 entries could still tell; tsqr does not square.
        is_too_coarse = matrix.dtype == np.float64 and _rank(squares, 1e-8) < dim
        if rank and not is_too_coarse:
            basis = axes.T[::-1][:rank]
            tall = project(basis) if project else times(matrix, basis.T.astype(matrix.dtype))
            found = tall_svd(tall, rank, solver, basis)
            values, vectors = found.singular_values, found.components
            return replace(found, residual=_residual(values, vectors, vectors @ product))
    return tall_svd(matrix, dim, "tsqr")


def _by_iteration(
    matrix: Lazy, dim: int, tolerance: float, scratch: Scratch | None
) -> Decomposition:
    needs_double = matrix.dtype == np.float64 or tolerance < 1e-5
    for dtype in [np.float64] if needs_double else [np.float32, np.float64]:
        with importing_dask_ml():
            subspace = lanczos.leading_subspace(matrix, dim, tolerance, dtype, scratch)
        found = tall_svd(times(matrix, subspace.basis.T), dim, "randomized", subspace.basis)
        rank = len(found.singular_values)
        # The iteration knows its residuals but for rounding, which is worst in the last vectors.
        values, last = found.singular_values[-LANES:], found.components[-LANES:]
        measured = _residual(values, last, lanczos.gram_times(matrix, last)) if rank else 0.0
        residual = float(subspace.residuals[:rank].max(initial=measured))
        if rank == dim and residual <= tolerance:
            break  # otherwise single precision may be what holds it back
    return replace(found, residual=residual, passes=subspace.passes)


def _residual(values: Array, vectors: Array, images: Array) -> float:
    """`images` are the singular vectors times XᵀX."""
    misses = images / (values[:, None] ** 2).astype(images.dtype) - vectors
    return float(np.linalg.norm(misses, axis=1).max())


@contextlib.contextmanager
def importing_dask_ml() -> Iterator[None]:
    """Let the seconds of this import pass beside the work that comes before `tall_svd`."""
    return_freed_memory()
    thread_pools()
    # Imports change the warnings' filters for a moment, which two threads can leave in disorder.
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as pool:
        pool.submit(importlib.import_module, "dask_ml.decomposition")
        yield


def tall_svd(tall: Lazy, dim: int, solver: str, basis: Array | None = None) -> Decomposition:
    """dask-ml's tall-skinny SVD. If `tall` is X·Bᵀ for this `basis`, the result is that of X."""
    # Imported late, because it takes seconds, and neither queries nor workers need it.
    from dask_ml.decomposition import TruncatedSVD

    rows, columns = tall.shape
    is_exact = tall.dtype == np.float64 and basis is None
    resolution = 1e-14 * np.sqrt(max(rows, columns)) if is_exact else _RESOLUTION
    if rows > _MOST_UNREDUCED_ROWS and solver != "tsqr" and not is_exact:
        tall = _reduced(tall)
    blocks = tall.rechunk((_qr_rows(columns), -1), method="tasks")
    padded = map_rows(_padded_doubles, blocks, width=columns + 1, dtype=np.float64)
    # Asking only for S and V lets Dask drop each block once it is factored.
    fitted = TruncatedSVD(min(dim, rows), algorithm="tsqr", compute=False).fit(padded)
    values, vectors = compute([fitted.singular_values_, fitted.components_])
    rank = _rank(values, resolution)
    vectors = vectors[:rank, :columns]
    components = vectors if basis is None else vectors.astype(basis.dtype) @ basis
    return Decomposition(values[:rank], _signed(components), solver)


def tall_svd_bytes(columns: int) -> int:
    """What a task of `tall_svd` holds: a block, LAPACK's copy, Q twice, and stacked factors."""
    return 5 * 8 * _qr_rows(columns) * columns


def _qr_rows(columns: int) -> int:
    """Blocks must be several times as tall as wide, or their factors would be no smaller."""
    return max(_QR_ROWS, 3 * (columns + 1))


def _padded_doubles(block: Block) -> Array:
    """dask-ml refuses a full SVD, and a column of zeros changes nothing else."""
    padded = np.zeros((block.shape[0], block.shape[1] + 1))
    padded[:, :-1] = dense(block)
    return padded


def _reduced(tall: Lazy) -> Lazy:
    """Each block as a k × k factor with the same Gram, which is many times quicker than its QR."""
    square, meta = (tall.shape[1],) * 2, np.empty((0, 0))
    return tall.map_blocks(_gram_factor, chunks=square, name=unique_name("reduce"), meta=meta)


def _gram_factor(block: Array) -> Array:
    return square_root(block_gram(block)).T


def _rank(values: Array, resolution: float) -> int:
    return int((values > resolution * values.max()).sum())


def _signed(vectors: Array) -> Array:
    """Make each vector's first entry of largest size positive; rounding breaks no tie."""
    slack = 1e-9 if vectors.dtype == np.float64 else 1e-5
    for vector in vectors:
        sizes = np.abs(vector)
        vector *= np.sign(vector[np.argmax(sizes >= sizes.max() * (1 - slack))])
    return vectors
