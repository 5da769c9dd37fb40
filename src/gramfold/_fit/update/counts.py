"""The counts of a model with one more segment, from its stored counts.

They are the sum of three parts: the stored counts in their new places, the counts of the new text,
and what the earlier text holds of the words that have only now become rows or columns.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredSparse, sparse_bounds
from gramfold._engine.blocks import task
from gramfold._engine.stage import Stage, StageWriter
from gramfold._fit.count_kernels import Run, empty_run, run_of
from gramfold._fit.counted_text import CountedText, NumberedRuns, Sources, numbered_ranges
from gramfold._linalg.jit import bare
from gramfold._model.contexts import NeighbourGroup, Neighbourhood
from gramfold._model.ids import new_ranks, places_of
from gramfold._model.stack import CountedGroup
from gramfold._text.tokenizers import LINE_END

_Entries = tuple[Array, Array, Array]  # rows, columns and weights

_ENTRY_BYTES = 8  # a stored column and count
_MOST_CARRIED_BLOCKS = 8  # in one task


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


def added_text(
    writer: StageWriter,
    vocabulary: Stage,
    groups: Sequence[NeighbourGroup],
    before: Stage,
    stored: Sequence[CountedGroup],
) -> Sources:
    """`stored` are the earlier counts of the same groups, whose vocabulary was `before`."""
    budget, old_places, places = writer.budget, places_of(before), places_of(vocabulary)
    old_bounds = budget.bounds(old_places, 4)
    new_bounds = [old_places + bound for bound in budget.bounds(places - old_places, 4)]
    ranges = numbered_ranges(writer, vocabulary, groups[0], old_bounds + new_bounds[1:])
    blocks: list[Any] = [
        *((_Adding.new_text, each) for each in ranges if each[0] >= old_places),
        *((_Adding.missed, each) for each in ranges if each[0] < old_places),
    ]
    for number, matrix in enumerate(each.counts.sparse() for each in stored):
        rows = sparse_bounds([matrix], budget.share(len(matrix.data), _ENTRY_BYTES))
        # These send to few partitions, so fewer tasks spare the shuffle a needless round.
        step = min(_MOST_CARRIED_BLOCKS, -(-len(rows) // (2 * budget.threads)))
        firsts = range(0, len(rows) - 1, step)
        blocks += [(_Adding.carried_over, (number, rows[at : at + step + 1])) for at in firsts]
    text = task(CountedText.of, vocabulary, groups, budget)
    return Sources(blocks, task(_Adding.of, before, stored, vocabulary, after=[text]))


@dataclass(frozen=True)
class _Adding:
    """The three sources of counts. The lists have an item for each group."""

    text: CountedText
    matrices: list[StoredSparse]
    growths: list[Growth]

    @classmethod
    def of(
        cls, before: Stage, stored: Sequence[CountedGroup], vocabulary: Stage, text: CountedText
    ) -> "_Adding":
        ranks, words, growths = new_ranks(before, vocabulary), vocabulary.summary["words"], []
        for earlier, group in zip(stored, text.groups, strict=True):
            assert isinstance(earlier.group, NeighbourGroup)
            growths.append(growth_between(earlier.group.around, group.around, ranks, words))
        return cls(text, [each.counts.sparse() for each in stored], growths)

    def carried_over(self, number: int, bounds: Sequence[int]) -> NumberedRuns:
        matrix = self.matrices[number]
        empty = empty_run(self.text.groups[number].around.columns, matrix.data.kind)
        for first, last in itertools.pairwise(bounds):
            yield number, carried_over(matrix[first:last], first, self.growths[number], empty)

    def new_text(self, start: int, stop: int, index: int) -> NumberedRuns:
        return self.text.runs(start, stop, index)

    def missed(self, start: int, stop: int, index: int) -> NumberedRuns:
        if not any(each.is_new_word.any() or each.is_new_context.any() for each in self.growths):
            return
        most = self.text.block_bytes // _ENTRY_BYTES // 4
        for number, stretch in self.text.stretches(start, stop, index):
            around, kind = self.text.groups[number].around, self.matrices[number].dtype
            for run in missed_counts(*stretch, around, self.growths[number], most):
                # Wider types would spread to everything that these few entries are added to.
                fits = run.values.max(initial=0) <= np.iinfo(kind).max
                yield number, run._replace(values=run.values.astype(kind)) if fits else run
