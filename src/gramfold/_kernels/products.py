"""Matrix products on one block, dense or sparse, and the Gram of n-grams that are never built."""

import itertools

import numpy as np

from gramfold._kernels.counting import group_places
from gramfold._kernels.jit import compiled
from gramfold._kernels.projection import dense
from gramfold._kernels.types import Array, Block, Sparse

_SLAB_VALUES = 2**21


def gram(block: Block) -> Array:
    """XᵀX in float64, from slabs small enough to densify."""
    rows, columns = block.shape
    total = np.zeros((columns, columns))
    step = max(columns, _SLAB_VALUES // columns)
    for start in range(0, rows, step):
        slab = dense(block[start : start + step]).astype(np.float64, copy=False)
        total += slab.T @ slab
    return total


def multiply(block: Block, panel: Array) -> Array:
    """X·Q."""
    if isinstance(block, np.ndarray):
        return block @ panel
    out = np.zeros((block.shape[0], panel.shape[1]), np.result_type(block.dtype, panel.dtype))
    _multiply(*_unsigned(block), np.ascontiguousarray(panel, out.dtype), out)
    return out


def gram_multiply(block: Block, panel: Array) -> Array:
    """XᵀX·Q in the panel's precision, in one sweep over a sparse block."""
    if isinstance(block, np.ndarray):
        product: Array = block.T @ (block @ panel)
        return product.astype(panel.dtype, copy=False)
    out = np.zeros_like(panel, order="C")
    _gram_multiply(*_unsigned(block), np.ascontiguousarray(panel), out)
    return out


def _unsigned(block: Sparse) -> tuple[Array, Array, Array]:
    # Unsigned indices spare the compiled loops a check for negative ones.
    indices = block.indices.astype(np.int32, copy=False).view(np.uint32)
    return block.indptr.astype(np.int64), indices, block.data


@compiled
def _add_rows(indices: Array, data: Array, start: int, stop: int, panel: Array, out: Array) -> None:
    # Four rows at a time: their cache misses overlap, and `out` is loaded a quarter as often.
    while start + 4 <= stop:
        i, j, k, m = indices[start], indices[start + 1], indices[start + 2], indices[start + 3]
        a, b, c, d = data[start], data[start + 1], data[start + 2], data[start + 3]
        for col in range(len(out)):
            out[col] += (a * panel[i, col] + b * panel[j, col]) + (
                c * panel[k, col] + d * panel[m, col]
            )
        start += 4
    for at in range(start, stop):
        i, a = indices[at], data[at]
        for col in range(len(out)):
            out[col] += a * panel[i, col]


@compiled
def _add_outer(indices: Array, data: Array, start: int, stop: int, row: Array, out: Array) -> None:
    for at in range(start, stop):
        i, a = indices[at], data[at]
        for col in range(len(row)):
            out[i, col] += a * row[col]


@compiled
def _multiply(indptr: Array, indices: Array, data: Array, panel: Array, out: Array) -> None:
    for row in range(len(out)):
        _add_rows(indices, data, indptr[row], indptr[row + 1], panel, out[row])


@compiled
def _gram_multiply(indptr: Array, indices: Array, data: Array, panel: Array, out: Array) -> None:
    projected = np.empty(panel.shape[1], panel.dtype)
    for row in range(len(indptr) - 1):
        projected[:] = 0
        _add_rows(indices, data, indptr[row], indptr[row + 1], panel, projected)
        _add_outer(indices, data, indptr[row], indptr[row + 1], projected, out)


def ngram_gram(ngrams: Array, table: Block) -> Array:
    """The Gram of the rows [table[w] for w in ngram], without building them.

    Its block (a, b) is Wᵀ·N·W, where N counts the word pairs at places a and b.
    """
    words, width = table.shape
    span = ngrams.shape[1]
    total = np.zeros((span, width, span, width))
    for a, b in itertools.combinations_with_replacement(range(span), 2):
        first, second = ngrams[:, a], ngrams[:, b]
        # Each pair is filed under its more frequent word: there are fewer of those, and the
        # partner's row, which is added once per pair, is the sparser one.
        forward = first <= second
        total[a, :, b] = _pair_product(first[forward], second[forward], table)
        if not forward.all():
            total[a, :, b] += _pair_product(second[~forward], first[~forward], table).T
        total[b, :, a] = total[a, :, b].T
    return total.reshape(span * width, span * width)


def _pair_product(leads: Array, partners: Array, table: Block) -> Array:
    """Σ table[lead]ᵀ·table[partner], in float64."""
    offsets, places = group_places(leads, table.shape[0])
    pairs = _count_partners(offsets, partners[places])
    out = np.zeros((table.shape[1], table.shape[1]))
    if not isinstance(table, np.ndarray):
        _sparse_pair_product(*pairs, *_unsigned(table), out)
        return out
    indptr, indices, counts = pairs
    step = max(1, _SLAB_VALUES // table.shape[1])
    for start in range(0, len(table), step):
        rows = table[start : start + step]
        sums = np.zeros(rows.shape)
        _multiply(indptr[start : start + step + 1], indices, counts, table, sums)
        used = np.diff(indptr[start : start + step + 1]) > 0
        out += rows[used].T @ sums[used]
    return out


@compiled
def _count_partners(offsets: Array, partners: Array) -> tuple[Array, Array, Array]:
    indptr = np.zeros(len(offsets), np.int64)
    indices, counts = np.empty(len(partners), np.uint32), np.zeros(len(partners))
    place_of = np.full(len(offsets), -1, np.int64)
    size = 0
    for lead in range(len(offsets) - 1):
        for at in range(offsets[lead], offsets[lead + 1]):
            partner = partners[at]
            if place_of[partner] < indptr[lead]:
                place_of[partner], indices[size] = size, partner
                size += 1
            counts[place_of[partner]] += 1
        indptr[lead + 1] = size
    return indptr, indices[:size], counts[:size]


@compiled
def _sparse_pair_product(
    pair_indptr: Array,
    partners: Array,
    counts: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    out: Array,
) -> None:
    sums = np.zeros(len(out))
    for lead in range(len(pair_indptr) - 1):
        if pair_indptr[lead] < pair_indptr[lead + 1]:
            sums[:] = 0
            for pair in range(pair_indptr[lead], pair_indptr[lead + 1]):
                partner, count = partners[pair], counts[pair]
                for at in range(np.uint64(indptr[partner]), np.uint64(indptr[partner + 1])):
                    sums[indices[at]] += count * data[at]
            _add_outer(indices, data, indptr[lead], indptr[lead + 1], sums, out)
