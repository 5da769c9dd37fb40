"""A stack's matrices as Dask arrays: read where they are stored, derived where they are not."""

from dataclasses import replace

import numpy as np

from gramfold._arrays import svd
from gramfold._arrays.blocks import (
    Lazy,
    bounds_of,
    even_bounds,
    from_rows,
    map_rows,
    sum_blocks,
    task,
)
from gramfold._kernels.encoder import Encoder
from gramfold._kernels.gram import ngram_gram
from gramfold._kernels.lookup import side_by_side
from gramfold._kernels.types import Array, Block
from gramfold._memory import GRAM_COLUMNS, Budget
from gramfold._stages.stack import Stack
from gramfold._store.arrays import StoredArray, StoredSparse


def read_matrix(matrix: StoredArray | StoredSparse, budget: Budget, entry_bytes: int = 8) -> Lazy:
    if isinstance(matrix, StoredSparse):
        entries = budget.share(len(matrix.data), entry_bytes)
        return from_rows(matrix, matrix.bounds(entries), sparse=True)
    return from_rows(matrix, even_bounds(len(matrix), budget.rows(*matrix.shape)))


def _ngrams(stack: Stack, step: int) -> Lazy:
    sample = stack.top.stages["sample"].matrix()
    return from_rows(sample, even_bounds(len(sample), step))


def _load_table(stack: Stack) -> Block:
    return stack.word_vectors()[:]


def inputs_of(stack: Stack, budget: Budget) -> Lazy:
    """The matrix that the top layer decomposes."""
    top, below = stack.top, stack.up_to(-1)
    if "inputs" in top.stages:
        return read_matrix(top.stages["inputs"].matrix(), budget)
    if top.layer.span == 1:
        return read_matrix(below.output.matrix(), budget)
    rows, width = stack.rows, top.pieces * below.width
    sparse = not below.levels and width > GRAM_COLUMNS
    return map_rows(
        side_by_side,
        _ngrams(stack, budget.rows(rows, max(width, top.layer.span * top.layer.dim))),
        task(_load_table if below.span == 1 else Stack.encoder, below),
        top.weights,
        sparse,
        width=width,
        dtype=np.float32,
        sparse=sparse,
    )


def has_pair_gram(stack: Stack) -> bool:
    """Whether the top layer's Gram can come from word pairs, without its input rows."""
    return stack.span > 1 and "inputs" not in stack.top.stages and stack.up_to(-1).span == 1


def pair_gram(stack: Stack, budget: Budget) -> Array:
    top, below = stack.top, stack.up_to(-1)
    rows = stack.rows
    # A block's cost is mostly the table's, whatever its length: so as few blocks as will do.
    step = min(budget.block_bytes // (4 * top.pieces), -(-rows // budget.threads))
    gram: Array = sum_blocks(ngram_gram, _ngrams(stack, max(step, 1)), task(_load_table, below))
    scale = np.repeat(top.weights, below.width)
    gram *= np.outer(scale, scale)
    return gram


def svd1_of(stack: Stack, budget: Budget) -> Lazy:
    """The top layer's rows after SVD1 and renormalisation."""
    top = stack.top
    if "svd1" in top.stages:
        return read_matrix(top.stages["svd1"].matrix(), budget)
    dim = stack.width
    if top.layer.span > 1 and "inputs" not in top.stages:
        rows = stack.rows
        ngrams = _ngrams(stack, budget.rows(rows, dim * top.layer.span // _first_span(stack)))
        encoder = task(Stack.encoder, stack, False)
        return map_rows(_encode, ngrams, encoder, width=dim, dtype=np.float32)
    inputs, projection = inputs_of(stack, budget), top.projection(rotated=False)
    if not top.layer.add_context:
        return svd.project(inputs, projection)
    contexts = stack.counts.record["parameters"]["contexts"]
    offset = np.zeros((inputs.shape[0], dim), np.float32)
    scaled = replace(projection, exponent=projection.exponent + 1).matrix(np.float32)
    offset[:contexts] = scaled[:contexts]
    return svd.project(inputs, projection, from_rows(offset, bounds_of(inputs)))


def _first_span(stack: Stack) -> int:
    return min(level.layer.span for level in stack.levels if level.layer.span > 1)


def _encode(ngrams: Array, encoder: Encoder) -> Array:
    return encoder(ngrams)
