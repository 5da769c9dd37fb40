"""The corpus as the context groups count it. A range of ids is read once for all of them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.blocks import even_bounds, even_ranges, task
from gramfold._engine.memory import Budget
from gramfold._engine.stage import Stage, StageWriter
from gramfold._engine.workspace import run_blocks
from gramfold._fit.count_kernels import Run, add_runs, count_runs
from gramfold._model.contexts import NeighbourGroup
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._text.kernels import subsample
from gramfold._text.tokenizers import LINE_END, CaseVariants, variants_of

RUN_ENTRY_BYTES = 6  # a column and a small count
_BLOCKS_OF_TOKENS, _WAITING_BLOCKS = 6, 2

NumberedRuns = Iterable[tuple[int, Run]]  # each with the number of its group


class Sources(NamedTuple):
    """Where counts come from. A block is a method of `common`'s result, and its arguments."""

    blocks: Sequence[tuple[Callable[..., NumberedRuns], Sequence[Any]]]
    common: Any


class Stretch(NamedTuple):
    """Some ids to count, ids[first:last], with margins to a line end or as far as a group looks."""

    ids: Array
    first: int
    last: int


@dataclass(frozen=True)
class CountedText:
    ids: TokenIds
    groups: Sequence[NeighbourGroup]  # only the first can be the window, which may subsample
    chances: Array | None  # of keeping a use in the first group, for each word
    heads: Array | None  # where case is pooled, the variant that stands for each word
    block_bytes: int

    @classmethod
    def of(
        cls, vocabulary: Stage, groups: Sequence[NeighbourGroup], budget: Budget
    ) -> "CountedText":
        chances = _keep_chances(vocabulary, groups[0]) if groups[0].subsample else None
        heads = _heads(vocabulary) if groups[0].pools_case else None
        return cls(token_ids(vocabulary), groups, chances, heads, budget.block_bytes)

    def runs(self, start: int, stop: int, index: int) -> NumberedRuns:
        """The counts of a range of places, whose first token has this index in the corpus."""
        most = max(1, self.block_bytes // RUN_ENTRY_BYTES)
        # A portion repeats most pairs of the one before. Added up, they take far less scratch.
        waiting: dict[int, list[Run]] = defaultdict(list)
        for number, stretch in self.stretches(start, stop, index):
            counted = self._count(number, stretch, most)
            if number == 0:  # which comes last
                yield from self._added_up(waiting)
                yield from ((0, run) for run in counted)
                return
            waiting[number] += counted
            entries = sum(len(run.values) for runs in waiting.values() for run in runs)
            if entries > _WAITING_BLOCKS * most:
                yield from self._added_up(waiting)

    def _added_up(self, waiting: dict[int, list[Run]]) -> NumberedRuns:
        """Empty the lists."""
        for number, runs in waiting.items():
            if runs:
                total = add_runs(runs, self.groups[number].around.columns)
                runs.clear()
                yield number, total

    def _count(self, number: int, stretch: Stretch, most: int) -> Iterator[Run]:
        (ids, first, last), around, heads = stretch, self.groups[number].around, self.heads
        if heads is None:
            return count_runs(ids, first, last, around, most)
        pooled = np.where(ids < 0, ids, heads[np.maximum(ids, 0)])
        return _for_each_variant(count_runs(pooled, first, last, around, most), heads)

    def stretches(self, start: int, stop: int, index: int) -> Iterator[tuple[int, Stretch]]:
        """The first group gets the whole range, after subsampling. The others get each portion."""
        joined, first = bytearray(), 0  # it grows in place, where a list would be held twice
        for low, high in even_ranges(stop - start, self.block_bytes // 4):
            portion, (before, inside, after), index = self._read(start + low, start + high, index)
            yield from ((number, portion) for number in range(1, len(self.groups)))
            if not low:
                joined, first = bytearray(before.data), len(before)
            joined += inside.data
        joined += after.data
        ids = np.frombuffer(joined, np.int32)
        whole = Stretch(ids, first, len(ids) - len(after))
        del portion, before, inside, after  # the longest wait is yet to come
        yield 0, whole

    def _read(self, start: int, stop: int, index: int) -> tuple[Stretch, list[Array], int]:
        """A portion; what subsampling leaves before, in and after it; the next token's index."""
        reach = max(group.around.reach for group in self.groups)
        margin = 64 * reach
        while True:
            portion = self._with_margins(start, stop, margin)
            parts = np.split(portion.ids, [portion.first, portion.last])
            next_index = index + _count_tokens(parts[1])
            if self.chances is not None:
                indices = (index - _count_tokens(parts[0]), index, next_index)
                parts = [
                    subsample(ids, at, self.chances, self.groups[0].seed)
                    for ids, at in zip(parts, indices, strict=True)
                ]
            if all(len(ids) >= reach or LINE_END in ids for ids in (parts[0], parts[2])):
                return portion, parts, next_index
            margin *= 8

    def _with_margins(self, start: int, stop: int, margin: int) -> Stretch:
        """A line end stands for what lies beyond the corpus."""
        first, last = max(start - margin, 0), min(stop + margin, len(self.ids))
        ids, ends = self.ids[first:last], (int(first == 0), int(last == len(self.ids)))
        if any(ends):
            ids = np.pad(ids, ends, constant_values=LINE_END)
        return Stretch(ids, start - first + ends[0], stop - first + ends[0])


def _count_tokens(ids: Array) -> int:
    return int(np.count_nonzero(ids != LINE_END))


def _keep_chances(vocabulary: Stage, group: NeighbourGroup) -> Array:
    """For each word, the chance that subsampling keeps one of its uses."""
    counts = vocabulary.array("counts")[:]
    spared_uses = group.subsample * vocabulary.summary["tokens"]
    # In a text so short that even a word of one use would be thinned, no word is frequent.
    if spared_uses < 1:
        return np.ones(len(counts))
    return np.asarray(np.minimum(1.0, np.sqrt(spared_uses / counts)))


def _heads(vocabulary: Stage) -> Array:
    return CaseVariants(vocabulary.array("words")[:].tolist()).heads


def _for_each_variant(runs: Iterator[Run], heads: Array) -> Iterator[Run]:
    """Copy the rows of heads to all their variants. No run grows."""
    for run in runs:
        starts = np.cumsum(run.lengths, dtype=np.int64) - run.lengths
        for ranks, sources in variants_of(heads, run.rows):
            lengths = run.lengths[sources]
            shifts = starts[sources] - (np.cumsum(lengths, dtype=np.int64) - lengths)
            entries = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
            yield Run(ranks.astype(np.int32), lengths, run.columns[entries], run.values[entries])


def most_entries(vocabulary: Stage, group: NeighbourGroup) -> Array:
    """For each word, about how many pairs are counted in its row."""
    kept_uses = vocabulary.array("counts")[:] * _keep_chances(vocabulary, group)
    if group.pools_case:
        heads = _heads(vocabulary)
        kept_uses = np.bincount(heads, kept_uses)[heads]
    places = np.count_nonzero(group.around.left + group.around.right)
    return np.asarray(places * kept_uses)


def numbered_ranges(
    writer: StageWriter, vocabulary: Stage, group: NeighbourGroup, bounds: list[int]
) -> list[tuple[int, int, int]]:
    """Each range of places with the index of its first token, by which subsampling decides."""
    ranges = list(itertools.pairwise(bounds))
    sizes = [0] * len(ranges)
    if group.subsample:
        sizes = run_blocks(
            writer, "number", TokenIds.count_tokens, ranges, task(token_ids, vocabulary)
        )
    indices = [0, *itertools.accumulate(sizes[:-1])]
    return [(start, stop, index) for (start, stop), index in zip(ranges, indices, strict=True)]


def whole_text(writer: StageWriter, vocabulary: Stage, groups: Sequence[NeighbourGroup]) -> Sources:
    budget, places, place_bytes = writer.budget, places_of(vocabulary), 4.0
    if groups[0].around.reach > 1:
        # The longer a block, the more of its pairs merge before they are written. So it fills a
        # task's memory, with an id and a place for each token that is kept.
        kept = vocabulary.array("counts")[:] @ _keep_chances(vocabulary, groups[0])
        place_bytes = 8 * max(kept / vocabulary.summary["tokens"], 0.4) / _BLOCKS_OF_TOKENS
    bounds = even_bounds(places, budget.share(places, place_bytes))
    ranges = numbered_ranges(writer, vocabulary, groups[0], bounds)
    blocks = [(CountedText.runs, each) for each in ranges]
    return Sources(blocks, task(CountedText.of, vocabulary, groups, budget))
