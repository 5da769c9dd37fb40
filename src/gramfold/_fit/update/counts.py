"""The counts of a model with one more segment, from its stored counts.

They are the sum of three parts: the stored counts in their new places, the counts of the new text,
and what the earlier text holds of the words that have only now become rows or columns.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredSparse, sparse_bounds
from gramfold._engine.blocks import task
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Stage, StageWriter
from gramfold._fit import counts
from gramfold._fit.count_kernels import Run, empty_run, run_of
from gramfold._fit.counts import SparseSum, write_sum
from gramfold._fit.steps import Step, Summary
from gramfold._linalg.jit import bare
from gramfold._model.contexts import ContextGroup, NeighbourGroup, Neighbourhood
from gramfold._model.ids import new_ranks, places_of
from gramfold._model.stack import CountedGroup, Stack
from gramfold._text.tokenizers import LINE_END

_Entries = tuple[Array, Array, Array]  # rows, columns and weights

_ENTRY_BYTES = 8  # a stored column and count


@dataclass(frozen=True)
class Growth:
    """How the rows and columns of an earlier count matrix lie in the new one."""

    rows: Array  # the new place of each earlier row, or a negative number if it has none
    columns: Array  # the same for the columns
    is_new_word: Array  # for each word: whether it had no row
    is_new_context: Array  # and whether it has a column now, and had none


def growth_between(before: Neighbourhood, after: Neighbourhood, ranks: Array, words: int) -> Growth:
    """`ranks` holds each earlier word's rank among the new `words`, and is negative if it left."""
    contexts = ranks[: before.contexts]
    contexts = np.where(contexts < after.contexts, contexts, -1)
    side = np.r_[contexts, [after.contexts] * after.edges].astype(np.int32)
    right = [np.where(side < 0, side, side + after.side_columns)] * after.separate
    is_new_word, is_new_context = np.ones(words, bool), np.arange(words) < after.contexts
    is_new_word[ranks[ranks >= 0]] = False
    is_new_context[contexts[contexts >= 0]] = False
    return Growth(ranks, np.concatenate([side, *right]), is_new_word, is_new_context)


def carried_over(block: Sparse, first_row: int, growth: Growth, empty: Run) -> Run:
    """Some rows of the earlier counts, in their new places and with the types of `empty`."""
    rows = growth.rows[first_row : first_row + block.shape[0]]
    order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
    columns, values = (np.empty(block.nnz, each.dtype) for each in (empty.columns, empty.values))
    lengths = np.empty(len(order), np.int32)
    stored = (block.indptr, block.indices, block.data)
    size = _move(*stored, order, growth.columns, lengths, columns, values)
    return Run(rows[order], lengths, columns[:size], values[:size])


@bare
def _move(
    indptr: Array,
    indices: Array,
    data: Array,
    order: Array,
    new_columns: Array,
    lengths: Array,
    columns: Array,
    values: Array,
) -> Any:
    """Fill the last three arrays with the CSR rows in this order, and return their entries."""
    size = np.uint64(0)
    for place, row in enumerate(order):
        row_start = size
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = new_columns[np.uint32(indices[at])]
            columns[size], values[size] = column, data[at]
            size += np.uint64(column >= 0)
        lengths[place] = size - row_start
    return size


def missed_counts(
    ids: Array, start: int, stop: int, around: Neighbourhood, growth: Growth, most: int
) -> Iterator[Run]:
    """The counts of ids[start:stop] that lie in new rows or columns, in runs of `most` or fewer.

    Such words are rare, so this starts from their places instead of going through all the pairs.
    A pair belongs to the place of its new word, or else to that of its new context.
    """
    is_new = np.r_[growth.is_new_word | growth.is_new_context, False, False]  # marks index the end
    found = start + np.flatnonzero(is_new[ids[start:stop]])
    step = max(1, most // (4 * around.reach))
    for first in range(0, len(found), step):
        pairs = _missed_pairs(ids, found[first : first + step], around, growth)
        rows, columns, weights = (np.concatenate(each) for each in zip(*pairs, strict=True))
        shape = (len(growth.is_new_word), around.columns)
        yield run_of(scipy.sparse.csr_matrix((weights, (rows, columns)), shape))


def _missed_pairs(
    ids: Array, places: Array, around: Neighbourhood, growth: Growth
) -> Iterator[_Entries]:
    """The entries for each distance and direction."""
    sides = {-1: (around.left, 0), 1: (around.right, around.right_start)}

    def entries(rows: Array, contexts: Array, direction: int, distance: int) -> _Entries:
        weights, first_column = sides[direction]
        weight = weights[distance - 1] if distance <= len(weights) else 0
        count = len(rows) if weight else 0
        return rows[:count], first_column + contexts[:count], np.full(count, weight, np.int64)

    for direction in sides:
        in_line = places
        for distance in range(1, around.reach + 1):
            words, others = ids[in_line], ids[in_line + direction * distance]
            at_edge = others == LINE_END
            is_context = (others >= 0) & (others < around.contexts) | at_edge & around.edges
            as_row = growth.is_new_word[words] & is_context
            contexts = np.where(at_edge, around.contexts, others)
            yield entries(words[as_row], contexts[as_row], direction, distance)
            as_column = growth.is_new_context[words] & (others >= 0) & ~growth.is_new_word[others]
            yield entries(others[as_column], words[as_column], -direction, distance)
            in_line = in_line[~at_edge]


def added_counts_step(anew: Step, group: ContextGroup, before: Stage, stored: CountedGroup) -> Step:
    """The step `anew` from the `stored` counts, whose vocabulary was `before`."""
    if not isinstance(group, NeighbourGroup) or group.pools_case:
        # Features come from the vocabulary alone, and a new variant regroups the pooled counts.
        return anew
    earlier = stored.group
    assert isinstance(earlier, NeighbourGroup)

    def write(writer: StageWriter, stack: Stack) -> Summary:
        vocabulary, budget, matrix = stack.vocabulary, writer.budget, stored.counts.sparse()
        old_places, places = places_of(before), places_of(vocabulary)
        old_bounds = budget.bounds(old_places, 4)
        new_bounds = [old_places + bound for bound in budget.bounds(places - old_places, 4)]
        ranges = counts.numbered_ranges(writer, vocabulary, group, old_bounds + new_bounds[1:])
        rows = sparse_bounds([matrix], budget.share(len(matrix.data), _ENTRY_BYTES))
        blocks = [
            *((_Counting.new_text, *each) for each in ranges if each[0] >= old_places),
            *((_Counting.missed, *each) for each in ranges if each[0] < old_places),
            *((_Counting.carried_over, matrix, *each) for each in itertools.pairwise(rows)),
        ]
        total = SparseSum(
            group.around.columns, matrix.data.kind, counts.most_entries(vocabulary, group)
        )
        common = task(_counting, before, earlier.around, vocabulary, group, matrix, budget)
        return {"entries": write_sum(writer, total, _produce, blocks, common)}

    return replace(anew, parents=lambda stack: [stack.vocabulary, stored.counts], write=write)


@dataclass(frozen=True)
class _Counting:
    """The three sources of counts."""

    kept: counts.KeptTokens
    around: Neighbourhood
    growth: Growth
    empty: Run
    most: int  # entries in a run

    def carried_over(self, matrix: StoredSparse, first: int, last: int) -> Iterable[Run]:
        return [carried_over(matrix[first:last], first, self.growth, self.empty)]

    def new_text(self, start: int, stop: int, index: int) -> Iterable[Run]:
        return counts.count_range(self.kept, self.around, self.most, start, stop, index)

    def missed(self, start: int, stop: int, index: int) -> Iterable[Run]:
        if not (self.growth.is_new_word.any() or self.growth.is_new_context.any()):
            return
        ids, first, last = self.kept.with_margins(start, stop, index, self.around.reach)
        for run in missed_counts(ids, first, last, self.around, self.growth, self.most // 4):
            # Wider types would spread to everything that these few entries are added to.
            fits = run.values.max(initial=0) <= np.iinfo(self.empty.values.dtype).max
            values = run.values.astype(self.empty.values.dtype) if fits else run.values
            yield run._replace(values=values)


def _counting(
    before: Stage,
    earlier: Neighbourhood,
    vocabulary: Stage,
    group: NeighbourGroup,
    matrix: StoredSparse,
    budget: Budget,
) -> _Counting:
    around = group.around
    growth = growth_between(
        earlier, around, new_ranks(before, vocabulary), vocabulary.summary["words"]
    )
    kept, most = counts.kept_tokens(vocabulary, group, budget), budget.block_bytes // _ENTRY_BYTES
    return _Counting(kept, around, growth, empty_run(around.columns, matrix.data.kind), most)


def _produce(
    counting: _Counting, source: Callable[..., Iterable[Run]], *arguments: Any
) -> Iterable[Run]:
    return source(counting, *arguments)
