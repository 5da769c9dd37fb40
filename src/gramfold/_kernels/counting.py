"""Count words in their contexts: one run of counts for each block, then a merge by rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gramfold._kernels.jit import compiled
from gramfold._kernels.types import LINE_END, Array


class Rows(NamedTuple):
    """Sparse rows as in CSR, except that a run's row may hold a column twice and in any order."""

    indptr: Array
    indices: Array
    data: Array


@dataclass(frozen=True)
class Window:
    words: int
    contexts: int
    size: int
    linear: bool
    separate: bool
    edges: bool

    @property
    def columns(self) -> int:
        return (self.contexts + self.edges) * (2 if self.separate else 1)


def count_run(ids: Array, start: int, stop: int, window: Window) -> Rows:
    """Count the contexts of ids[start:stop]. `ids` must reach a window or line end beyond both."""
    distances = np.arange(window.size)
    weights = window.size - distances if window.linear else np.ones_like(distances)
    right = window.contexts + window.edges if window.separate else 0
    edge = window.contexts if window.edges else -1
    offsets, places = group_places(ids[start:stop], window.words)
    return Rows(*_count(ids, offsets, places + start, weights, window.contexts, right, edge))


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


@compiled
def _count(
    ids: Array, offsets: Array, places: Array, weights: Array, contexts: int, right: int, edge: int
) -> tuple[Array, Array, Array]:
    most = 2 * len(places) * len(weights) + 2 * len(places) * weights.sum() // 255
    indptr = np.zeros(len(offsets), np.int64)
    indices, data = np.empty(most, np.int32), np.empty(most, np.uint8)
    sums = np.zeros(right + contexts + 1, np.int64)
    touched = np.empty(len(sums) + 1, np.int32)
    size = 0
    for word in range(len(offsets) - 1):
        distinct = 0
        for at in range(offsets[word], offsets[word + 1]):
            for step in (-1, 1):
                for distance in range(len(weights)):
                    other = ids[places[at] + step * (distance + 1)]
                    column = edge if other == LINE_END else (other if other < contexts else -1)
                    if column >= 0:
                        column += right if step == 1 else 0
                        touched[distinct] = column
                        distinct += sums[column] == 0
                        sums[column] += weights[distance]
                    if other == LINE_END:
                        break
        for at in range(distinct):
            column = touched[at]
            # Nearly all sums fit a byte, which keeps the shuffle small; the rest repeat.
            while sums[column]:
                indices[size], data[size] = column, min(sums[column], 255)
                sums[column] -= data[size]
                size += 1
        indptr[word + 1] = size
    return indptr, indices[:size], data[:size]


def no_counts(rows: int) -> Rows:
    return Rows(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.int64))


def add_runs(total: Rows, runs: Sequence[Rows], columns: int) -> Rows:
    """Add runs over the same rows to a total, whose columns are sorted and distinct."""
    starts = np.cumsum([0] + [len(run.data) for run in runs[:-1]])
    indptrs = np.column_stack([run.indptr for run in runs]) + starts
    indices = np.concatenate([run.indices for run in runs])
    data = np.concatenate([run.data for run in runs])
    return Rows(*_merge(*total, indptrs, indices, data, columns))


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(_typing.resolve_value_type(True), 0))

    return value(value), generate


@compiled
def _merge(
    old_indptr: Array,
    old_indices: Array,
    old_data: Array,
    indptrs: Array,
    new_indices: Array,
    new_data: Array,
    columns: int,
) -> tuple[Array, Array, Array]:
    most = len(old_data) + len(new_data)
    indptr = np.zeros(len(old_indptr), np.int64)
    indices, data = np.empty(most, np.int32), np.empty(most, np.int64)
    sums = np.zeros(columns, np.int64)
    # Two levels of bits list a row's columns in order, far sooner than sorting them.
    fine, coarse = np.zeros((columns >> 6) + 1, np.int64), np.zeros((columns >> 12) + 1, np.int64)

    def add(column: int, count: int) -> None:
        sums[column] += count
        fine[column >> 6] |= 1 << (column & 63)
        coarse[column >> 12] |= 1 << ((column >> 6) & 63)

    size = 0
    for row in range(len(indptr) - 1):
        for at in range(old_indptr[row], old_indptr[row + 1]):
            add(old_indices[at], old_data[at])
        for run in range(indptrs.shape[1]):
            for at in range(indptrs[row, run], indptrs[row + 1, run]):
                add(new_indices[at], new_data[at])
        for top in range(len(coarse)):
            while coarse[top]:
                group = (top << 6) + _lowest_bit(coarse[top])
                coarse[top] &= coarse[top] - 1
                while fine[group]:
                    column = (group << 6) + _lowest_bit(fine[group])
                    fine[group] &= fine[group] - 1
                    indices[size], data[size] = column, sums[column]
                    sums[column] = 0
                    size += 1
        indptr[row + 1] = size
    return indptr, indices[:size], data[:size]
