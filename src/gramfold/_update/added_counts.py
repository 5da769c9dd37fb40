"""The counts of a model with one more segment, from its stored counts.

They are the sum of three parts: the stored counts in their new places, the counts of the new text,
and what the earlier text holds of the words that have only now become rows or columns.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._contexts.group import ContextGroup, NeighbourGroup
from gramfold._contexts.kernels.neighbourhood import Neighbourhood
from gramfold._counts import stage as counts
from gramfold._counts.kernels import Run, empty_run
from gramfold._counts.sparse_rows import SparseSum, write_sum
from gramfold._engine.arrays import StoredSparse, sparse_bounds
from gramfold._engine.blocks import task
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Workspace
from gramfold._stack.stack import CountedGroup
from gramfold._text.ids import new_ranks, places_of
from gramfold._update.kernels import Growth, carried_over, growth_between, missed_counts

_ENTRY_BYTES = 8  # a stored column and count


def added_counts_stage(
    workspace: Workspace,
    vocabulary: Stage,
    group: ContextGroup,
    before: Stage,
    stored: CountedGroup,
) -> Stage:
    """`vocabulary` is the new one, and `before` the one under which `stored` was counted."""
    if not isinstance(group, NeighbourGroup) or group.pools_case:
        # Features come from the vocabulary alone, and a new variant regroups the pooled counts.
        return counts.counts_stage(workspace, vocabulary, group)
    earlier = stored.group
    assert isinstance(earlier, NeighbourGroup)

    def write(draft: Draft) -> dict[str, Any]:
        budget, matrix = draft.budget, stored.counts.sparse()
        old_places, places = places_of(before), places_of(vocabulary)
        old_bounds = budget.bounds(old_places, 4)
        new_bounds = [old_places + bound for bound in budget.bounds(places - old_places, 4)]
        ranges = counts.numbered_ranges(draft, vocabulary, group, old_bounds + new_bounds[1:])
        rows = sparse_bounds([matrix], budget.share(len(matrix.data), _ENTRY_BYTES))
        blocks = [
            *((_Counting.new_text, *each) for each in ranges if each[0] >= old_places),
            *((_Counting.missed, *each) for each in ranges if each[0] < old_places),
            *((_Counting.carried_over, matrix, *each) for each in itertools.pairwise(rows)),
        ]
        total = SparseSum(
            group.around.columns, matrix.data.kind, counts.most_entries(vocabulary, group)
        )
        most = max(1, budget.block_bytes // _ENTRY_BYTES)
        common = task(_counting, before, earlier.around, vocabulary, group, total.value_type, most)
        return {"entries": write_sum(draft, total, _produce, blocks, common)}

    need = counts.counts_need(group, vocabulary.summary["tokens"], vocabulary.summary["words"])
    return workspace.stage(
        counts.COUNTS,
        write,
        parents=[vocabulary, stored.counts],
        parameters=group.key_fields(),
        label=need.step,
        disk=2 * _ENTRY_BYTES * stored.counts.summary["entries"],
    )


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
        parts = self.kept.with_margins(start, stop, index, self.around.reach)
        first, last = len(parts[0]), len(parts[0]) + len(parts[1])
        ids = np.concatenate(parts)
        for run in missed_counts(ids, first, last, self.around, self.growth, self.most // 4):
            # Wider types would spread to everything that these few entries are added to.
            fits = run.values.max(initial=0) <= np.iinfo(self.empty.values.dtype).max
            values = run.values.astype(self.empty.values.dtype) if fits else run.values
            yield run._replace(columns=run.columns.astype(self.empty.columns.dtype), values=values)


def _counting(
    before: Stage,
    earlier: Neighbourhood,
    vocabulary: Stage,
    group: NeighbourGroup,
    value_type: str,
    most: int,
) -> _Counting:
    around = group.around
    growth = growth_between(
        earlier, around, new_ranks(before, vocabulary), vocabulary.summary["words"]
    )
    empty = empty_run(around.columns, value_type)
    return _Counting(counts.kept_tokens(vocabulary, group), around, growth, empty, most)


def _produce(
    counting: _Counting, source: Callable[..., Iterable[Run]], *arguments: Any
) -> Iterable[Run]:
    return source(counting, *arguments)
