"""A word's uses as vectors: the weighted sum of the words around each, at unit length.

A context is a row of a table of weighted word vectors. Row 0 is zeros, and stands for no word.
"""

import math

import numpy as np

from gramfold._kernels.jit import bare
from gramfold._kernels.lanes import LANES, add_product, add_scaled, load, store, sum_each, zeros
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array

SIDE_PLACES = 10  # places on each side of a use
MOST_CONTEXTS = 2**16 - 1  # so that a context takes two bytes


def contexts_around(ids: Array, places: Array, lengths: Array, context_of: Array) -> Array:
    """uses × 2·SIDE_PLACES: the contexts in the line of each use, which is `lengths` tokens long.

    The left side comes first, and each side starts at its nearest place, as in `neighbourhoods`.
    A word is no context of itself, or else its frequency would leak into its vectors.
    """
    contexts = np.zeros((len(places), 2 * SIDE_PLACES), np.uint16)
    _fill_contexts(ids, places, lengths, context_of, contexts)
    return contexts


@bare
def _fill_contexts(
    ids: Array, places: Array, lengths: Array, context_of: Array, contexts: Array
) -> None:
    for use in range(len(places)):
        start = places[use]
        for place, step, first in ((start - 1, -1, 0), (start + lengths[use], 1, SIDE_PLACES)):
            for slot in range(first, first + SIDE_PLACES):
                if not 0 <= place < len(ids) or ids[place] == LINE_END:
                    break
                word = ids[place]
                if word >= 0 and (word != ids[start] or lengths[use] > 1):
                    contexts[use, slot] = context_of[word]
                place += step


def neighbour_counts(ids: Array) -> tuple[Array, Array]:
    """The place of each line's end, and how many neighbours its tokens have together."""
    ends = np.flatnonzero(ids == LINE_END)
    lengths = np.diff(ends, prepend=-1) - 1
    reach = np.minimum(lengths, SIDE_PLACES)
    return ends, reach * (2 * lengths - reach - 1)


def padded(rows: Array) -> Array:
    """n × k as float32, with zero columns up to a multiple of LANES."""
    return np.pad(rows.astype(np.float32), ((0, 0), (0, -rows.shape[1] % LANES)))


def sum_uses(contexts: Array, units: Array, size: int, table: Array) -> tuple[Array, Array]:
    """For each of `size` units, the sum of its uses' vectors and the number of those uses.

    `units` gives each use's unit, and `table` is `padded`. A use without a context is left out.
    """
    sums, uses = np.zeros((size, table.shape[1]), np.float32), np.zeros(size)
    vector = np.empty(table.shape[1], np.float32)
    _add_uses(contexts, units, np.ascontiguousarray(table), vector, sums, uses)
    return sums, uses


@bare
def _add_uses(
    contexts: Array, units: Array, table: Array, vector: Array, sums: Array, uses: Array
) -> None:
    """`vector` is room for one use."""
    strips = len(vector) // LANES
    for use in range(len(contexts)):
        squares = zeros()
        for strip in range(strips):
            total = zeros()
            for slot in range(2 * SIDE_PLACES):
                total = add_scaled(total, 1, load(table, contexts[use, slot] * strips + strip))
            store(vector, strip, total)
            squares = add_product(squares, total, total)
        length = math.sqrt(sum_each((squares, squares))[0])
        if length > 0:
            uses[units[use]] += 1
            for strip in range(strips):
                row = units[use] * strips + strip
                store(sums, row, add_scaled(load(sums, row), 1 / length, load(vector, strip)))
