"""XᵀX of one block: of rows that are there, and of n-gram rows that are never built."""

import itertools

import numpy as np

from gramfold._kernels.counting import group_places
from gramfold._kernels.jit import compiled
from gramfold._kernels.lanes import LANES, add_scaled, load, store, zero_lanes
from gramfold._kernels.projection import dense
from gramfold._kernels.sparse import csr_arrays
from gramfold._kernels.types import Array, Block

_SLAB_VALUES = 2**21
PAIR_GRAM_BYTES = 20 * _SLAB_VALUES  # a slab of rows, its float64 copy, and its partners' sums
_BAND_ROWS = 128  # one strip of a band, 32 kB, stays in the first-level cache
_SPARSE_BELOW = 0.4  # the share of non-zeros up to which skipping them beats BLAS


def block_gram(block: Block) -> Array:
    """XᵀX in float64, from slabs small enough to densify. Only its upper triangle is valid."""
    rows, columns = block.shape
    step = max(columns, _SLAB_VALUES // columns)
    slabs = (dense(block[start : start + step]) for start in range(0, rows, step))
    sampled = dense(block[:: rows // 64 + 1])
    if columns < 4 * LANES or np.count_nonzero(sampled) > _SPARSE_BELOW * sampled.size:
        total = np.zeros((columns, columns))
        for slab in slabs:
            slab = slab.astype(np.float64, copy=False)
            total += slab.T @ slab
        return total
    strips = -(-columns // LANES)
    sums = zero_lanes(strips * columns, np.float64)
    for slab in slabs:
        _add_gram(np.ascontiguousarray(slab), zero_lanes(_BAND_ROWS, np.float64), sums)
    return np.hstack(
        [strip[:, : columns - at * LANES] for at, strip in enumerate(np.split(sums, strips))]
    )


def mirrored(upper: Array) -> Array:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


@compiled
def _add_gram(slab: Array, strip: Array, sums: Array) -> None:
    """The upper triangle, skipping zeros: most of a trigram matrix is zeros.

    sums[s · columns + i] is row i of the Gram, in the s-th strip of LANES columns.
    """
    columns = slab.shape[1]
    places = np.empty((columns, _BAND_ROWS + 1), np.uint8)
    values, counts = np.empty(places.shape, slab.dtype), np.empty(columns, np.uint64)
    for first in range(0, len(slab), _BAND_ROWS):
        band = slab[first : first + _BAND_ROWS]
        for start in range(0, columns, LANES):
            stop = min(start + LANES, columns)
            for row in range(len(band)):
                source = band[row, start:stop]
                for lane in range(len(source)):
                    strip[row, lane] = source[lane]
            for lane in range(stop - start):
                count = np.uint64(0)
                for row in range(len(band)):
                    places[start + lane, count], values[start + lane, count] = row, strip[row, lane]
                    count += np.uint64(strip[row, lane] != 0)
                counts[start + lane] = count
            for column in range(stop):
                total = load(sums, start // LANES * columns + column)
                for at in range(counts[column]):
                    total = add_scaled(total, values[column, at], load(strip, places[column, at]))
                store(sums, start // LANES * columns + column, total)


def ngram_gram(ngrams: Array, table: Block) -> Array:
    """The Gram of the rows [table[w] for w in ngram], without building them.

    Its block (a, b) is Wᵀ·N·W, where N counts the word pairs at places a and b.
    """
    width = table.shape[1]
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
        _sparse_pair_product(*pairs, *csr_arrays(table), out)
        return out
    indptr, partners, counts = pairs
    used = np.flatnonzero(np.diff(indptr))
    step = max(1, _SLAB_VALUES // table.shape[1])
    for start in range(0, len(used), step):
        leads = used[start : start + step]
        out += table[leads].T @ _partner_sums(leads, indptr, partners, counts, table)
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
                for at in range(indptr[partner], indptr[partner + 1]):
                    sums[indices[at]] += count * data[at]
            for at in range(indptr[lead], indptr[lead + 1]):
                row, value = indices[at], data[at]
                for column in range(len(sums)):
                    out[row, column] += value * sums[column]


@compiled
def _partner_sums(
    leads: Array, indptr: Array, partners: Array, counts: Array, table: Array
) -> Array:
    sums = np.zeros((len(leads), table.shape[1]))
    for row, lead in enumerate(leads):
        for pair in range(indptr[lead], indptr[lead + 1]):
            partner, count = partners[pair], counts[pair]
            for column in range(table.shape[1]):
                sums[row, column] += count * table[partner, column]
    return sums
