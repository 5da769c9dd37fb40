"""Count words in their contexts: runs of counts for each block of text, then a merge by rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gramfold._base.types import Array, Sparse
from gramfold._engine.blocks import even_ranges
from gramfold._linalg.jit import bare
from gramfold._linalg.kernels import gather, group_places, index_type
from gramfold._linalg.lanes import prefetch
from gramfold._model.contexts import Neighbourhood
from gramfold._text.tokenizers import LINE_END


class Run(NamedTuple):
    """Some rows of a sparse matrix. A row may hold a column twice, and its columns in any order.

    Nearly all counts fit one or two bytes, which keeps the shuffle small; larger ones repeat.
    """

    rows: Array  # n, ascending
    lengths: Array  # n
    columns: Array  # one for each entry
    values: Array  # one for each entry


def empty_run(columns: int, value_type: Any) -> Run:
    types = (np.int32, np.int32, index_type(columns), value_type)
    return Run(*(np.empty(0, each) for each in types))


def run_of(rows: Sparse) -> Run:
    """The CSR rows that hold anything."""
    lengths = np.diff(rows.indptr).astype(np.int32)
    filled = np.flatnonzero(lengths).astype(np.int32)
    return Run(filled, lengths[filled], rows.indices.astype(index_type(rows.shape[1])), rows.data)


def count_runs(
    ids: Array, start: int, stop: int, around: Neighbourhood, most: int
) -> Iterator[Run]:
    """Count the contexts of ids[start:stop], in runs of about `most` entries or fewer.

    `ids` must go on beyond both bounds, as far as the neighbourhood reaches or to a line end.
    """
    count = _count_adjacent if around.reach == 1 else _count_windows
    return count(ids, start, stop, around, most)


def _count_adjacent(
    ids: Array, start: int, stop: int, around: Neighbourhood, most: int
) -> Iterator[Run]:
    """So few pairs are sorted sooner than the places of their words are."""
    sides = [(-1, 0)] * len(around.left) + [(1, around.right_start)] * len(around.right)
    column_bits = around.columns.bit_length()
    is_narrow = int(ids.max(initial=0)).bit_length() + column_bits <= 31
    for first, last in even_ranges(stop - start, most // 2 + 1):
        words, keys = ids[start + first : start + last], []
        for offset, first_column in sides:
            others = ids[start + first + offset : start + last + offset]
            is_counted = others.view(np.uint32) < around.contexts  # which no mark is
            if around.edges:
                is_counted |= others == LINE_END
                others = np.where(others == LINE_END, around.contexts, others)
            pairs = np.left_shift(words, column_bits, dtype=np.int32 if is_narrow else np.int64)
            pairs += first_column + others
            keys.append(pairs.compress(is_counted & (words >= 0)))
        pairs, counts = np.unique(np.concatenate(keys), return_counts=True)
        rows, lengths = np.unique(pairs >> column_bits, return_counts=True)
        columns = (pairs % (1 << column_bits)).astype(index_type(around.columns))
        yield Run(rows.astype(np.int32), lengths.astype(np.int32), columns, counts.astype(np.int32))


def _count_windows(
    ids: Array, start: int, stop: int, around: Neighbourhood, most: int
) -> Iterator[Run]:
    offsets, places = group_places(ids[start:stop], int(ids.max(initial=0)) + 1)
    places += start
    words = np.flatnonzero(np.diff(offsets)).astype(np.int32)
    uses, empty = np.diff(offsets)[words], empty_run(around.columns, around.value_type)
    left, right = np.array(around.left, np.int64), np.array(around.right, np.int64)
    largest = int(np.iinfo(around.value_type).max)
    repeats = uses * (left.sum() + right.sum()) // largest
    room = np.minimum(uses * (len(left) + len(right)), around.columns) + repeats
    portions = np.flatnonzero(np.diff(np.cumsum(room) // most)) + 1
    # What is no context is added to a spare last column, which is cheaper than a branch.
    sums, touched = np.zeros(around.columns + 1, np.int64), np.empty(around.columns + 2, np.uint32)
    weights = np.r_[left, right]
    layout = (weights, len(left), around.contexts, around.edges, around.right_start, largest)
    for first, last in itertools.pairwise([0, *portions.tolist(), len(words)]):
        size, rows = int(room[first:last].sum()), words[first:last]
        lengths = np.empty(len(rows), np.int32)
        columns, values = np.empty(size, empty.columns.dtype), np.empty(size, np.uint16)
        run = (rows, lengths, columns, values)
        size = _count(ids, offsets, places, *layout, sums, touched, *run)
        yield Run(
            rows, lengths, columns[:size], values[:size].astype(around.value_type, copy=False)
        )


# Enough to hide a fetch from memory behind the counting of the places between.
_PLACES_AHEAD = 16


@bare
def _count(
    ids: Array,
    offsets: Array,
    places: Array,
    weights: Array,
    left_reach: int,
    contexts: int,
    edges: bool,
    right_start: int,
    largest: int,
    sums: Array,
    touched: Array,
    words: Array,
    lengths: Array,
    columns: Array,
    values: Array,
) -> Any:
    """Fill the run of `words`, with no value above `largest`, and return its entries.

    `offsets` and `places` are those of `group_places`. `weights` has the distances to the left,
    then those to the right, whose columns begin at `right_start`. `sums` is zero before and after.
    """
    spare, size = np.uint32(len(sums) - 1), np.uint64(0)
    sums[spare] = 1  # never new, and so never listed
    for row in range(len(words)):
        distinct, row_start = np.uint64(0), size
        for at in range(offsets[words[row]], offsets[words[row] + 1]):
            if at + _PLACES_AHEAD < len(places):
                ahead = places[at + _PLACES_AHEAD]
                prefetch(ids, ahead - left_reach)
                prefetch(ids, ahead + len(weights) - left_reach)
            for side in range(2):
                place, step, first = np.int64(places[at]), 2 * side - 1, side * right_start
                for index in range(side * left_reach, len(weights) if side else left_reach):
                    place += step
                    other, weight = ids[np.uint64(place)], weights[np.uint64(index)]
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
        for listed in range(distinct):
            column = touched[listed]
            total, sums[column] = sums[column], 0
            while total > 0:
                columns[size], values[size] = column, total if total < largest else largest
                total -= largest
                size += np.uint64(1)
        lengths[row] = size - row_start
    sums[spare] = 0
    return size


def split_run(run: Run, cuts: Sequence[int]) -> Iterator[Run]:
    """The run, cut just before each of these rows."""
    bounds = [0, *np.searchsorted(run.rows, cuts).tolist(), len(run.rows)]
    entries = np.r_[0, np.cumsum(run.lengths, dtype=np.int64)]
    for first, last in itertools.pairwise(bounds):
        inside = slice(entries[first], entries[last])
        yield Run(
            run.rows[first:last], run.lengths[first:last], run.columns[inside], run.values[inside]
        )


def join_runs(runs: Sequence[Run]) -> Run:
    """Runs that share no cell, as one. Entries keep their order."""
    rows, lengths, columns, values = (np.concatenate(each) for each in zip(*runs, strict=True))
    order, offsets = np.argsort(rows, kind="stable"), np.r_[0, np.cumsum(lengths, dtype=np.int64)]
    distinct, row_starts = np.unique(rows[order], return_index=True)
    lengths = np.add.reduceat(lengths[order], row_starts, dtype=np.int32)
    return Run(distinct, lengths, gather(columns, offsets, order), gather(values, offsets, order))


def add_runs(runs: Sequence[Run], columns: int) -> Run:
    return sum_with_totals(runs, columns, None)[0]


def sum_with_totals(runs: Sequence[Run], columns: int, value_type: Any) -> tuple[Run, Array]:
    """The sum, with each row's columns in order, and the total of each column.

    Columns repeat only if `value_type` overflows. With None, it is that of the runs.
    """
    *others, all_values = zip(*runs, strict=True)
    rows, lengths, indices = map(np.concatenate, others)
    given_type = np.result_type(*{each.dtype for each in all_values})
    # Single bytes are widened, so that they need no kernel of their own.
    values = np.concatenate(all_values, dtype=np.uint16 if given_type == np.uint8 else given_type)
    order = np.argsort(rows, kind="stable")
    stops = np.cumsum(lengths, dtype=np.int64)[order]
    distinct, row_bounds = np.unique(rows[order], return_index=True)
    slices = (stops - lengths[order], stops, np.r_[row_bounds, len(rows)])
    # Adding never makes more entries.
    total = Run(
        distinct,
        np.empty(len(distinct), np.int32),
        np.empty_like(indices),
        np.empty_like(values, value_type or given_type),
    )
    fine = np.zeros(columns // 64 + 1, np.uint64)
    coarse = np.zeros(len(fine) // 8 + 1, np.uint64)
    state = (np.zeros(columns, np.int64), fine, coarse.view(np.bool_), coarse)
    largest = int(np.iinfo(total.values.dtype).max)
    totals = np.zeros(columns, np.int64)
    size = _add(*slices, indices, values, largest, *state, totals, *total[1:])
    return total._replace(columns=total.columns[:size], values=total.values[:size]), totals


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(_typing.resolve_value_type(True), 0))

    return value(value), generate


@bare
def _add(
    starts: Array,
    stops: Array,
    row_bounds: Array,
    indices: Array,
    values: Array,
    largest: int,
    sums: Array,
    fine: Array,
    is_touched: Array,
    coarse: Array,
    column_totals: Array,
    lengths: Array,
    sum_indices: Array,
    sum_values: Array,
) -> Any:
    """Fill the last three arrays with the added rows, and return their entries.

    Row r is the sum of the slices starts[i]:stops[i] of `indices` and `values`, for i from
    row_bounds[r] up to row_bounds[r + 1]. Two levels of flags list its columns in order, far sooner
    than sorting them: `fine` has a bit for each column, and `is_touched` a byte for each number in
    `fine`. `coarse` is those bytes, eight at a time.
    """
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
                    column_totals[column] += total
                    while total > 0:
                        sum_indices[size] = column
                        sum_values[size] = total if total < largest else largest
                        total -= largest
                        size += one
        lengths[row] = size - row_start
    return size
