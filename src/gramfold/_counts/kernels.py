"""Count words in their contexts: runs of counts for each block of text, then a merge by rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gramfold._contexts.kernels.neighbourhood import Neighbourhood
from gramfold._kernels.jit import compiled
from gramfold._kernels.lanes import prefetch
from gramfold._tokens.marks import LINE_END
from gramfold._types import Array


class Run(NamedTuple):
    """Some rows of a sparse matrix. A row may hold a column twice, and its columns in any order.

    Nearly all counts fit one or two bytes, which keeps the shuffle small; larger ones repeat.
    """

    rows: Array  # n, ascending
    lengths: Array  # n
    columns: Array  # one for each entry
    values: Array  # one for each entry


def empty_run(columns: int, value_type: Any) -> Run:
    column_type = np.uint16 if columns <= 2**16 else np.int32
    return Run(*(np.empty(0, each) for each in (np.int32, np.int32, column_type, value_type)))


def count_runs(
    ids: Array, start: int, stop: int, around: Neighbourhood, most: int
) -> Iterator[Run]:
    """Count the contexts of ids[start:stop], in runs of about `most` entries or fewer.

    `ids` must go on beyond both bounds, as far as the neighbourhood reaches or to a line end.
    """
    offsets, places = group_places(ids[start:stop], int(ids.max(initial=0)) + 1)
    places += start
    words = np.flatnonzero(np.diff(offsets)).astype(np.int32)
    uses, empty = np.diff(offsets)[words], empty_run(around.columns, around.value_type)
    left, right = np.array(around.left, np.int64), np.array(around.right, np.int64)
    repeats = uses * (left.sum() + right.sum()) // np.iinfo(empty.values.dtype).max
    room = np.minimum(uses * (len(left) + len(right)), around.columns) + repeats
    portions = np.flatnonzero(np.diff(np.cumsum(room) // most)) + 1
    layout = (around.contexts, around.edges, around.side_columns * around.separate)
    for first, last in itertools.pairwise([0, *portions.tolist(), len(words)]):
        size = int(room[first:last].sum())
        columns, values = np.empty(size, empty.columns.dtype), np.empty(size, empty.values.dtype)
        rows = words[first:last]
        lengths = _count(ids, rows, offsets, places, left, right, *layout, columns, values)
        yield Run(rows, lengths, columns[: lengths.sum()], values[: lengths.sum()])


@compiled
def group_places(ids: Array, words: int) -> tuple[Array, Array]:
    """A counting sort: places[offsets[w]:offsets[w + 1]] are the places of word w."""
    offsets = np.zeros(words + 2, np.int64)
    for word in ids:
        if word >= 0:
            offsets[word + 2] += 1
    for word in range(words):
        offsets[word + 2] += offsets[word + 1]
    places = np.empty(offsets[-1], np.int32)
    for place in range(len(ids)):
        if ids[place] >= 0:
            places[offsets[ids[place] + 1]] = place
            offsets[ids[place] + 1] += 1
    return offsets[:-1], places


# Enough to hide a fetch from memory behind the counting of the places between.
_PLACES_AHEAD = np.uint64(16)


@compiled
def _count(
    ids: Array,
    words: Array,
    offsets: Array,
    places: Array,
    left: Array,
    right: Array,
    contexts: int,
    edges: bool,
    right_start: int,
    columns: Array,
    values: Array,
) -> Array:
    """Fill `columns` and `values` with the rows of `words`, and return the rows' lengths.

    `offsets` and `places` are those of `group_places`. `left` and `right` hold the weight of each
    distance. The right side's columns begin at `right_start`.
    """
    # What is no context is added to a spare column, which is cheaper than a branch.
    spare = np.uint32(right_start + contexts + 1)
    sums, touched = np.zeros(spare + 1, np.int64), np.empty(spare + 2, np.uint32)
    lengths, largest = np.empty(len(words), np.int32), np.iinfo(values.dtype).max
    weights, side_ends = np.concatenate((left, right)), (len(left), len(left) + len(right))
    size, one = np.uint64(0), np.uint64(1)
    for row, word in enumerate(words):
        distinct, row_start = np.uint64(0), size
        sums[spare] = 1  # never new, and so never listed
        for at in range(np.uint64(offsets[word]), np.uint64(offsets[word + 1])):
            ahead = places[min(at + _PLACES_AHEAD, np.uint64(len(places) - 1))]
            prefetch(ids, ahead - len(left))
            prefetch(ids, ahead + len(right))
            for side in range(2):
                place, step, first = np.int64(places[at]), 2 * side - 1, side * right_start
                for index in range(np.uint64(side * len(left)), np.uint64(side_ends[side])):
                    place += step
                    other, weight = ids[np.uint64(place)], weights[index]
                    if other == LINE_END:
                        column = np.uint32(first + contexts) if edges else spare
                    else:  # as an unsigned number, UNKNOWN lies beyond the contexts too
                        is_context = np.uint32(other) < np.uint32(contexts)
                        column = np.uint32(first + other) if is_context else spare
                    column = column if weight else spare
                    touched[distinct] = column
                    distinct += np.uint64(sums[column] == 0)
                    sums[column] += weight
                    if other == LINE_END:
                        break
        for column in touched[:distinct]:
            total, sums[column] = sums[column], 0
            while total > 0:
                columns[size], values[size] = column, min(total, largest)
                total -= largest
                size += one
        lengths[row] = size - row_start
    return lengths


def split_run(run: Run, cuts: Sequence[int]) -> Iterator[Run]:
    """The run, cut just before each of these rows."""
    bounds = [0, *np.searchsorted(run.rows, cuts).tolist(), len(run.rows)]
    entries = np.r_[0, np.cumsum(run.lengths, dtype=np.int64)]
    for first, last in itertools.pairwise(bounds):
        inside = slice(entries[first], entries[last])
        yield Run(
            run.rows[first:last], run.lengths[first:last], run.columns[inside], run.values[inside]
        )


def add_runs(runs: Sequence[Run], columns: int, value_type: Any = None) -> Run:
    """The sum, with each row's columns in order. Columns repeat only if `value_type` overflows."""
    rows, lengths, indices, values = (np.concatenate(each) for each in zip(*runs, strict=True))
    order = np.argsort(rows, kind="stable")
    stops = np.cumsum(lengths, dtype=np.int64)[order]
    distinct, row_bounds = np.unique(rows[order], return_index=True)
    slices = (stops - lengths[order], stops, np.r_[row_bounds, len(rows)])
    # Adding never makes more entries.
    sum_indices, sums = np.empty_like(indices), np.empty_like(values, value_type)
    lengths = _add(*slices, indices, values, columns, sum_indices, sums)
    return Run(distinct, lengths, sum_indices[: lengths.sum()], sums[: lengths.sum()])


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(_typing.resolve_value_type(True), 0))

    return value(value), generate


@compiled
def _add(
    starts: Array,
    stops: Array,
    row_bounds: Array,
    indices: Array,
    values: Array,
    columns: int,
    sum_indices: Array,
    sum_values: Array,
) -> Array:
    """Fill `sum_indices` and `sum_values` with the added rows, and return the rows' lengths.

    Row r is the sum of the slices starts[i]:stops[i] of `indices` and `values`, for i from
    row_bounds[r] up to row_bounds[r + 1].
    """
    lengths, largest = np.empty(len(row_bounds) - 1, np.int32), np.iinfo(sum_values.dtype).max
    sums = np.zeros(columns, np.int64)
    # Two levels of bits list a row's columns in order, far sooner than sorting them.
    fine = np.zeros((columns >> 6) + 1, np.uint64)
    is_touched = np.zeros(len(fine) + 63 & -64, np.bool_)
    coarse = is_touched.view(np.uint64)  # eight flags at a time
    size, one, six = np.uint64(0), np.uint64(1), np.uint64(6)
    for row in range(len(lengths)):
        row_start = size
        for piece in range(row_bounds[row], row_bounds[row + 1]):
            for at in range(np.uint64(starts[piece]), np.uint64(stops[piece])):
                column = np.uint64(indices[at])
                sums[column] += values[at]
                fine[column >> six] |= one << (column & np.uint64(63))
                is_touched[column >> six] = True
        for top in range(len(coarse)):
            flags, coarse[top] = coarse[top], 0
            while flags:
                group = np.uint64(8 * top) + (_lowest_bit(flags) >> np.uint64(3))
                flags &= flags - one
                bits, fine[group] = fine[group], 0
                while bits:
                    column = (group << six) + _lowest_bit(bits)
                    bits &= bits - one
                    total, sums[column] = sums[column], 0
                    while total > 0:
                        sum_indices[size], sum_values[size] = column, min(total, largest)
                        total -= largest
                        size += one
        lengths[row] = size - row_start
    return lengths
