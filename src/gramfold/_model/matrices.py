"""A stack's matrices as Dask arrays: read where they are stored, derived where they are not."""

from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Block, Sparse, dense
from gramfold._engine.arrays import ROW_COST, StoredSparse, sparse_bounds
from gramfold._engine.blocks import (
    Lazy,
    even_bounds,
    from_rows,
    is_sparse,
    map_rows,
    per_block,
    shared,
    sum_blocks,
    task,
    tree,
)
from gramfold._engine.execute import compute
from gramfold._engine.memory import Budget
from gramfold._linalg import svd
from gramfold._linalg.kernels import block_gram
from gramfold._linalg.projection import GRAM_COLUMNS, Projection
from gramfold._model.contexts import column_sums, weigh
from gramfold._model.kernels import ngram_gram
from gramfold._model.stack import Encoder, Matrix, Stack, slot_matrices, slot_of

_WEIGHING_BYTES = 16  # an entry is weighed in float64


def read_matrix(matrix: Matrix, budget: Budget) -> Lazy:
    if isinstance(matrix, StoredSparse):
        return _read_in_step([matrix], budget, entry_bytes=8)[0]
    return from_rows(matrix, even_bounds(len(matrix), budget.rows(*matrix.shape)))


def _read_in_step(matrices: list[StoredSparse], budget: Budget, entry_bytes: int) -> list[Lazy]:
    """Sparse matrices over the same rows, in the same blocks."""
    cost = sum(len(matrix.data) for matrix in matrices) + ROW_COST * len(matrices[0])
    bounds = sparse_bounds(matrices, budget.share(cost, entry_bytes))
    return [from_rows(matrix, bounds, sparse=True) for matrix in matrices]


def table_of(stack: Stack, budget: Budget) -> Lazy:
    """The weighted counts of all groups, side by side."""
    if "table" in stack.stages:
        return read_matrix(stack.table.matrix(), budget)
    counts = _read_in_step([each.counts.sparse() for each in stack.groups], budget, _WEIGHING_BYTES)
    weighted = []
    for each, matrix in zip(stack.groups, counts, strict=True):
        weighting = each.group.weighting
        totals = sum_blocks(column_sums, matrix, weighting.kind == "tfidf")
        arguments = (shared(totals), matrix.shape[0], shared(weighting))
        weighted.append(map_rows(weigh, matrix, *arguments, dtype=np.float32, sparse=True))
    if len(weighted) == 1:
        return weighted[0]
    return map_rows(_join_groups, *weighted, width=stack.up_to(0).width, sparse=True)


def _join_groups(*blocks: Sparse) -> Sparse:
    return scipy.sparse.hstack(blocks, format="csr")


def inputs_of(stack: Stack, budget: Budget) -> Lazy:
    """X, the matrix that the top layer decomposes: for the paper's trigrams, n × 1500."""
    top, below = stack.top, stack.up_to(-1)
    if stack.span == 1:
        return (
            read_matrix(below.output.matrix(), budget) if below.layers else table_of(below, budget)
        )
    if not top.is_implicit:
        return read_matrix(top.stages["inputs"].matrix(), budget)
    width = stack.input_width
    sparse = not below.layers and width > GRAM_COLUMNS
    return map_rows(
        _side_by_side,
        _ngrams(stack, budget.rows(stack.rows, max(width, top.settings.span * top.settings.dim))),
        task(Stack.encoder if below.phrase_layers else Stack.word_vectors, below),
        stack.weights,
        sparse,
        width=width,
        dtype=np.float32,
        sparse=sparse,
    )


def _side_by_side(
    ngrams: Array, below: Block | Encoder, weights: tuple[float, ...], sparse: bool
) -> Block:
    """`below` is a table of word vectors, or the encoder of a phrase layer."""
    factors = np.array(weights, np.float32)
    if sparse and not isinstance(below, Encoder):
        slots = [below[words] * factor for words, factor in zip(ngrams.T, factors, strict=True)]
        return scipy.sparse.hstack(slots, format="csr")
    pieces = below(ngrams) if isinstance(below, Encoder) else dense(below[ngrams.ravel()])
    rows = pieces.reshape(len(ngrams), len(factors), -1)
    rows *= factors[:, None]
    return rows.reshape(len(ngrams), -1)


def _ngrams(stack: Stack, step: int) -> Lazy:
    return from_rows(stack.ngrams, even_bounds(stack.rows, step))


def gram_of_inputs(stack: Stack, budget: Budget) -> Array:
    """XᵀX. That of the first phrase layer comes from pairs of words, without the rows of X."""
    if len(stack.phrase_layers) != 1:
        return np.asarray(sum_blocks(block_gram, inputs_of(stack, budget)))
    below = stack.word_level()
    # A block costs the words that it holds, whatever its length. So blocks have twice the usual
    # size, and two tasks or more share each one's words.
    blocks = -(-stack.rows * 4 * stack.span // (2 * budget.block_bytes))
    ngrams, table = _ngrams(stack, -(-stack.rows // blocks)), task(Stack.word_vectors, below)
    shares = max(2, -(-budget.threads // blocks))
    parts = [per_block(ngram_gram, ngrams, table, share, shares) for share in range(shares)]
    [gram] = compute([tree([each for block in zip(*parts, strict=True) for each in block])])
    scale = np.repeat(stack.weights, below.width)
    return np.asarray(gram * np.outer(scale, scale))


def projected_inputs(stack: Stack, budget: Budget, basis: Array) -> Lazy:
    """X·Bᵀ. Where X is not stored, each row is a sum of look-ups in projected word vectors."""
    top = stack.top
    if not top.is_implicit:
        return svd.times(inputs_of(stack, budget), basis.T.astype(np.float32))
    first_span = stack.phrase_layers[0].settings.span
    # Half a block, since these rows are copied at each step, beside an encoder.
    width = 2 * len(basis) * top.settings.span // first_span
    ngrams = _ngrams(stack, budget.rows(stack.rows, width))
    plain = top.with_weights(Projection(basis, np.ones(len(basis)), normalize=False))
    steps, table = [*stack.up_to(-1).phrase_steps(), plain], task(Stack.word_vectors, stack)
    matrices = slot_matrices(steps[0], stack.word_level().width)
    slots = [task(slot_of, matrix, after=[table]) for matrix in matrices]
    encoder = task(Encoder, steps, after=slots)
    return map_rows(_encode, ngrams, encoder, width=len(basis), dtype=np.float32)


def _encode(ngrams: Array, encoder: Encoder) -> Array:
    return encoder(ngrams)


def svd1_of(stack: Stack, budget: Budget) -> Lazy:
    """The top layer's rows of U·S^p, renormalised, and before any rotation."""
    top = stack.top
    if "svd1" in top.stages:
        return read_matrix(top.stages["svd1"].matrix(), budget)
    projection = top.projection(rotated=False)
    values = projection.singular_values
    if top.settings.sweeps:  # refinement has stored U·S
        scale = (values ** (projection.exponent - 1)).astype(np.float32)
        rows = read_matrix(top.stages["svd"].matrix(), budget) * scale
    else:
        rows = projected_inputs(stack, budget, projection.matrix(np.float32).T)
    if top.settings.add_context:
        contexts = projection.components.T[: stack.window.around.contexts]
        added = (contexts * values**projection.exponent).astype(rows.dtype)
        rows += da.pad(da.from_array(added), ((0, len(rows) - len(added)), (0, 0))).rechunk(
            rows.chunks
        )
    return svd.renormalize(rows, projection)


class SparseArray(da.Array):  # type: ignore[misc]
    """A Dask array with blocks of the `sparse` package, on which Dask's operations work.

    It computes to a SciPy CSR matrix, as its two-dimensional slices and its transpose do. Its sums,
    means and maxima are dense.
    """

    __slots__ = ()

    @classmethod
    def of(cls, array: da.Array) -> da.Array:
        return cls(array.dask, array.name, array.chunks, meta=array) if array.ndim == 2 else array

    def __getitem__(self, index: Any) -> da.Array:
        return self.of(super().__getitem__(index))

    def transpose(self, *axes: Any) -> da.Array:
        return self.of(super().transpose(*axes))

    def sum(self, *arguments: Any, **options: Any) -> da.Array:
        return _densified(super().sum(*arguments, **options))

    def mean(self, *arguments: Any, **options: Any) -> da.Array:
        return _densified(super().mean(*arguments, **options))

    def max(self, *arguments: Any, **options: Any) -> da.Array:
        return _densified(super().max(*arguments, **options))

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        join, arguments = super().__dask_postcompute__()
        return _join_as_csr, (join, *arguments)


def _densified(array: da.Array) -> da.Array:
    meta = np.empty((0,) * array.ndim, array.dtype)
    return array.map_blocks(lambda block: block.todense()[()], meta=meta)


def _join_as_csr(blocks: Any, join: Any, *arguments: Any) -> Sparse:
    return scipy.sparse.csr_matrix(join(blocks, *arguments).tocsr())


def for_users(matrix: Lazy) -> da.Array:
    """Dask cannot sum or multiply SciPy's blocks, which are what gramfold's own kernels take."""
    if not is_sparse(matrix):
        return matrix
    from sparse import COO  # slow to import

    dtype = np.int64 if matrix.dtype.kind == "i" else matrix.dtype  # so that no product overflows
    blocks = matrix.map_blocks(COO.from_scipy_sparse, meta=COO(np.empty((0, 0), matrix.dtype)))
    return SparseArray.of(blocks.astype(dtype))
