"""dask-ml's tall-skinny SVD, in which every decomposition ends. The only import of dask-ml."""

import itertools
from typing import Any

import dask
import numpy as np
import scipy  # loads `linalg` on first use, which a refined build never makes

from gramfold._engine.blocks import Lazy, bounds_of, from_rows, map_rows
from gramfold._engine.execute import compute
from gramfold._kernels.projection import dense
from gramfold._types import Array, Block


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
