"""A stack's matrices as Dask arrays: read where they are stored, derived where they are not."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Block, Sparse
from gramfold._engine.arrays import StoredArray, StoredSparse, sparse_bounds
from gramfold._engine.blocks import Lazy, even_bounds, from_rows, map_rows, shared, sum_blocks, task
from gramfold._engine.memory import Budget
from gramfold._linalg import svd
from gramfold._linalg.projection import GRAM_COLUMNS
from gramfold._model.contexts import column_statistic, weigh
from gramfold._model.encoder import Encoder
from gramfold._model.kernels import ngram_gram, side_by_side
from gramfold._model.stack import PhraseLayer, Stack

_WEIGHING_BYTES = 16  # an entry is weighed in float64


def read_matrix(matrix: StoredArray | StoredSparse, budget: Budget, entry_bytes: int = 8) -> Lazy:
    if isinstance(matrix, StoredSparse):
        return read_side_by_side([matrix], budget, entry_bytes)[0]
    return from_rows(matrix, even_bounds(len(matrix), budget.rows(*matrix.shape)))


def read_side_by_side(matrices: list[StoredSparse], budget: Budget, entry_bytes: int) -> list[Lazy]:
    """Sparse matrices over the same rows, in the same blocks."""
    entries = budget.share(sum(len(matrix.data) for matrix in matrices), entry_bytes)
    bounds = sparse_bounds(matrices, entries)
    return [from_rows(matrix, bounds, sparse=True) for matrix in matrices]


def table_of(stack: Stack, budget: Budget) -> Lazy:
    """The weighted counts of all groups, side by side."""
    if stack.weighted:
        return read_matrix(stack.weighted.matrix(), budget)
    counts = [each.counts.sparse() for each in stack.groups]
    weighted = []
    for each, matrix in zip(
        stack.groups, read_side_by_side(counts, budget, _WEIGHING_BYTES), strict=True
    ):
        weighting = each.group.weighting
        columns = shared(sum_blocks(column_statistic, matrix, weighting.kind))
        arguments = (columns, matrix.shape[0], shared(weighting))
        weighted.append(map_rows(weigh, matrix, *arguments, dtype=np.float32, sparse=True))
    if len(weighted) == 1:
        return weighted[0]
    return map_rows(_join_groups, *weighted, width=stack.up_to(0).width, sparse=True)


def _join_groups(*blocks: Sparse) -> Sparse:
    return scipy.sparse.hstack(blocks, format="csr")


def inputs_of(stack: Stack, budget: Budget) -> Lazy:
    """The matrix that the top layer decomposes."""
    top, below = stack.top, stack.up_to(-1)
    if not isinstance(top, PhraseLayer):
        return (
            read_matrix(below.output.matrix(), budget) if below.layers else table_of(below, budget)
        )
    if top.has_stored_inputs:
        return read_matrix(top.stages["inputs"].matrix(), budget)
    width = stack.input_width
    sparse = not below.layers and width > GRAM_COLUMNS
    return map_rows(
        side_by_side,
        _ngrams(top, budget.rows(stack.rows, max(width, top.settings.span * top.settings.dim))),
        task(Stack.encoder if below.phrase_layers else _load_word_vectors, below),
        top.weights,
        sparse,
        width=width,
        dtype=np.float32,
        sparse=sparse,
    )


def _ngrams(layer: PhraseLayer, step: int) -> Lazy:
    return from_rows(layer.ngrams, even_bounds(len(layer.ngrams), step))


def _load_word_vectors(stack: Stack) -> Block:
    return stack.word_vectors()[:]


def pair_gram(stack: Stack, budget: Budget) -> Array:
    """The Gram of the first phrase layer, from pairs of words and without its input rows."""
    top, below = stack.phrase_layers[0], stack.word_level()
    # A block's cost is mostly the table's, whatever its length: so as few blocks as will do.
    step = min(budget.block_bytes // (4 * top.pieces), -(-stack.rows // budget.threads))
    gram: Array = sum_blocks(
        ngram_gram, _ngrams(top, max(step, 1)), task(_load_word_vectors, below)
    )
    scale = np.repeat(top.weights, below.width)
    gram *= np.outer(scale, scale)
    return gram


def svd1_of(stack: Stack, budget: Budget) -> Lazy:
    """The top layer's rows after SVD1 and renormalisation, and before any rotation."""
    top, dim = stack.top, stack.width
    if "svd1" in top.stages:
        return read_matrix(top.stages["svd1"].matrix(), budget)
    if isinstance(top, PhraseLayer) and not top.has_stored_inputs:
        widest = dim * top.settings.span // stack.phrase_layers[0].settings.span
        ngrams = _ngrams(top, budget.rows(stack.rows, widest))
        encoder = task(Stack.encoder, stack, False)
        return map_rows(_encode, ngrams, encoder, width=dim, dtype=np.float32)
    inputs, projection = inputs_of(stack, budget), top.projection(rotated=False)
    if not top.settings.add_context:
        return svd.project(inputs, projection)
    scaled = replace(projection, exponent=projection.exponent + 1).matrix(np.float32)
    return svd.project(inputs, projection, scaled[: stack.window.around.contexts])


def _encode(ngrams: Array, encoder: Encoder) -> Array:
    return encoder(ngrams)
