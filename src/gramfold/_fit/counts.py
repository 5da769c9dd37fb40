"""The word table: token ids → the counts of each context group → all groups weighted, side by side.

The weightings, PPMI and tf-idf among them, are in `_model/contexts.py`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, balanced_bounds
from gramfold._engine.blocks import even_bounds, even_ranges, task, tree
from gramfold._engine.memory import Budget, Footprint
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import assemble_sparse, in_waves, run_blocks, write_matrix
from gramfold._fit.count_kernels import (
    Run,
    add_runs,
    count_runs,
    empty_run,
    split_run,
    sum_with_totals,
)
from gramfold._fit.steps import Sizes, Step, Summary
from gramfold._model import matrices
from gramfold._model.contexts import ContextGroup, NeighbourGroup, Neighbourhood, StringGroup
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._model.stack import Stack
from gramfold._text.kernels import subsample
from gramfold._text.tokenizers import LINE_END, CaseVariants, variants_of

ENTRY_BYTES = 8  # of a stored matrix: a column, and a count or weight
_RUN_ENTRY_BYTES = 6  # a column and a small count
_BLOCKS_OF_TOKENS = 6
_WORD_BYTES = 100  # a task's look-up table, chances of subsampling and offsets, for each word
_CASE_BYTES = 150  # a word's lower-case form in a dictionary, while its variants are found
_COLUMN_BYTES = 16  # the sums of the row that is being counted


def counts_step(group: ContextGroup, tokens: int, words: int) -> Step:
    """Words × the group's columns."""

    def write(writer: StageWriter, stack: Stack) -> Summary:
        if isinstance(group, StringGroup):
            return _write_features(writer, stack.vocabulary, group)
        assert isinstance(group, NeighbourGroup)
        return _write_neighbours(writer, stack.vocabulary, group)

    entries = group.expected_entries(tokens, words)
    state = _WORD_BYTES * words + _COLUMN_BYTES * group.most_columns
    disk = _RUN_ENTRY_BYTES * entries  # scratch is removed as the compressed matrix grows
    if isinstance(group, NeighbourGroup):
        state += _CASE_BYTES * words * group.pools_case
        disk += group.expected_pairs(tokens) / 2  # each block of text lists a cell again
    label = "counts" if group.name == "window" else f"counts, {group.name}"
    return Step(
        kind="counts",
        parents=lambda stack: [stack.vocabulary],
        parameters=group.key_fields(),
        footprint=Footprint(label, state, disk=disk),
        write=write,
        attach=lambda stack, counts: stack.with_counts(group, counts),
        expected={"entries": entries, "columns": group.most_columns},
        revision=2,
    )


def weighting_step(groups: list[ContextGroup], sizes: Sizes) -> Step:
    """The table itself. Each group is weighted by itself."""
    return Step(
        kind="table",
        parents=lambda stack: [each.counts for each in stack.groups],
        parameters={"weightings": [asdict(group.weighting) for group in groups]},
        # A few float64 statistics for each column; the entries lie in scratch, and then in place.
        footprint=Footprint("weighting", 32 * sizes.width, disk=2 * sizes.word_vector_bytes),
        write=lambda writer, stack: write_matrix(writer, matrices.table_of(stack, writer.budget)),
        attach=lambda stack, table: stack.with_role("table", table),
    )


@dataclass(frozen=True)
class SparseSum:
    """The matrix that some runs add up to."""

    columns: int
    value_type: str  # of the runs; their values must be positive
    most_entries: Array  # for each row, a bound on the pairs that are counted in it


def write_sum(
    writer: StageWriter,
    matrix: SparseSum,
    produce: Callable[..., Iterable[Run]],
    blocks: Sequence[Sequence[Any]],
    common: Any,
) -> int:
    """Store the sum of what `produce` yields, as in `shuffle`, and return its non-zeros."""
    # The work is in what arrives, and a frequent word's row arrives nearly full from every block.
    senders, scratch = min(len(blocks), writer.budget.threads), writer.scratch
    costs = np.minimum(matrix.most_entries, senders * matrix.columns) + 1
    bounds = balanced_bounds(costs, writer.budget.share(int(costs.sum()), _RUN_ENTRY_BYTES))
    empty = empty_run(matrix.columns, matrix.value_type)
    merging = Merging(empty, split_run, functools.partial(add_runs, columns=matrix.columns))
    finish = functools.partial(_write_rows, scratch, matrix.columns)
    results = shuffle(writer, "count", merging, produce, blocks, bounds, finish, common)
    sizes, largest = zip(*results, strict=True)
    kinds = "int32" if max(largest) < 2**31 else "int64", empty.columns.dtype.name
    target = writer.create_sparse((len(costs), matrix.columns), sum(sizes), *kinds)
    parts = [scratch.part(f"rows/{low}") for low in bounds[:-1]]
    sums = tree([task(_column_sums, wave, matrix.columns) for wave in in_waves(parts)])
    stored_sums = writer.create("column_sums", (matrix.columns,), "int64", ("column",))
    run_blocks(writer, "sums", _write_column_sums, [(stored_sums,)], sums)
    assemble_sparse(writer, target, parts, sizes)
    return int(sum(sizes))


def _write_rows(
    scratch: Scratch, columns: int, runs: Sequence[Run], low: int, high: int
) -> list[int]:
    for kind in (np.int32, np.int64):
        total, sums = sum_with_totals(runs, columns, kind)
        if (largest := int(total.values.max(initial=0))) < np.iinfo(kind).max:
            break
    lengths = np.zeros(high - low, np.int32)
    lengths[total.rows - low] = total.lengths
    scratch.part(f"rows/{low}").write(
        lengths=lengths,
        indices=total.columns,
        data=total.values.astype(np.min_scalar_type(-largest - 1), copy=False),
        filled=np.packbits(sums > 0),
        sums=sums[sums > 0],
    )
    return [len(total.values), largest]


def _column_sums(parts: Sequence[Part], columns: int) -> Array:
    sums = np.zeros(columns, np.int64)
    for part in parts:
        with part.reading() as read:
            sums[np.unpackbits(read("filled"), count=columns).view(bool)] += read("sums")
    return sums


def _write_column_sums(sums: Array, target: StoredArray) -> None:
    target.write(0, sums)


def _write_features(writer: StageWriter, vocabulary: Stage, group: StringGroup) -> Summary:
    words = vocabulary.array("words")[:].tolist()
    features = group.choose_features(words)
    writer.write("features", np.array(features, object), ("column",))
    rows = group.rows(words, features)
    target = writer.create_sparse(rows.shape, rows.nnz, "int32")
    for name in ("indptr", "indices", "data"):
        getattr(target, name).write(0, getattr(rows, name))
    writer.write("column_sums", rows.getnnz(axis=0).astype(np.int64), ("column",))
    return {"entries": int(rows.nnz), "columns": len(features)}


@dataclass(frozen=True)
class KeptTokens:
    """The corpus's ids as they are after subsampling."""

    ids: TokenIds
    chances: Array | None  # of keeping a use, for each word
    seed: int
    heads: Array | None  # where case is pooled, the variant that stands for each word
    portion: int  # the places that are read at once

    def with_margins(self, start: int, stop: int, index: int, reach: int) -> tuple[Array, int, int]:
        """The ids around a range whose first token has this index in the corpus, and its bounds.

        A margin reaches a line end or holds `reach` tokens, however many are dropped.
        """
        joined, first = bytearray(), 0  # it grows in place, where a list would be held twice
        for low, high in even_ranges(stop - start, self.portion):
            (before, inside, after), index = self._portion(start + low, start + high, index, reach)
            if not low:
                joined, first = bytearray(before.data), len(before)
            joined += inside.data
        joined += after.data
        ids = np.frombuffer(joined, np.int32)
        return ids, first, len(ids) - len(after)

    def _portion(self, start: int, stop: int, index: int, reach: int) -> tuple[list[Array], int]:
        """The ids before, inside and after a range, and the index of the next token."""
        margin, end = 64 * reach, np.array([LINE_END], np.int32)
        while True:
            first, last = max(start - margin, 0), min(stop + margin, len(self.ids))
            parts = np.split(self.ids[first:last], [start - first, stop - first])
            next_index = index + _count_tokens(parts[1])
            if self.chances is not None:
                indices = (index - _count_tokens(parts[0]), index, next_index)
                parts = [
                    subsample(ids, at, self.chances, self.seed)
                    for ids, at in zip(parts, indices, strict=True)
                ]
            before = np.r_[end, parts[0]] if first == 0 else parts[0]
            after = np.r_[parts[2], end] if last == len(self.ids) else parts[2]
            if all(len(ids) >= reach or LINE_END in ids for ids in (before, after)):
                return [before, parts[1], after], next_index
            margin *= 8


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


def kept_tokens(vocabulary: Stage, group: NeighbourGroup, budget: Budget) -> KeptTokens:
    chances = _keep_chances(vocabulary, group) if group.subsample else None
    heads = _heads(vocabulary) if group.pools_case else None
    return KeptTokens(token_ids(vocabulary), chances, group.seed, heads, budget.block_bytes // 4)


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


def most_entries(vocabulary: Stage, group: NeighbourGroup) -> Array:
    """For each word, about how many pairs are counted in its row."""
    kept_uses = vocabulary.array("counts")[:] * _keep_chances(vocabulary, group)
    if group.pools_case:
        heads = _heads(vocabulary)
        kept_uses = np.bincount(heads, kept_uses)[heads]
    places = np.count_nonzero(group.around.left + group.around.right)
    return np.asarray(places * kept_uses)


def _write_neighbours(writer: StageWriter, vocabulary: Stage, group: NeighbourGroup) -> Summary:
    around, budget = group.around, writer.budget
    place_bytes = 4.0
    if around.reach > 1:
        # The longer a block, the more of its pairs merge before they are written. So it fills a
        # task's memory, with an id and a place for each token that is kept.
        kept = vocabulary.array("counts")[:] @ _keep_chances(vocabulary, group)
        place_bytes = 8 * max(kept / vocabulary.summary["tokens"], 0.4) / _BLOCKS_OF_TOKENS
    bounds = even_bounds(places_of(vocabulary), budget.share(places_of(vocabulary), place_bytes))
    ranges = numbered_ranges(writer, vocabulary, group, bounds)
    most = max(1, budget.block_bytes // _RUN_ENTRY_BYTES)
    matrix = SparseSum(around.columns, around.value_type, most_entries(vocabulary, group))
    blocks = [(around, most, *each) for each in ranges]
    common = task(kept_tokens, vocabulary, group, budget)
    entries = write_sum(writer, matrix, count_range, blocks, common)
    if not entries and group.name == "window":
        raise UsageError(
            "no word has a neighbour: the corpus needs lines of two or more words that are "
            "frequent enough for `min_count`"
        )
    return {"entries": entries}


def count_range(
    kept: KeptTokens, around: Neighbourhood, most: int, start: int, stop: int, index: int
) -> Iterator[Run]:
    ids, first, last = kept.with_margins(start, stop, index, around.reach)
    if kept.heads is None:
        return count_runs(ids, first, last, around, most)
    pooled = np.where(ids < 0, ids, kept.heads[np.maximum(ids, 0)])
    return _for_each_variant(count_runs(pooled, first, last, around, most), kept.heads)


def _for_each_variant(runs: Iterator[Run], heads: Array) -> Iterator[Run]:
    """Copy the rows of heads to all their variants. No run grows."""
    for run in runs:
        starts = np.cumsum(run.lengths, dtype=np.int64) - run.lengths
        for ranks, sources in variants_of(heads, run.rows):
            lengths = run.lengths[sources]
            shifts = starts[sources] - (np.cumsum(lengths, dtype=np.int64) - lengths)
            entries = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
            yield Run(ranks.astype(np.int32), lengths, run.columns[entries], run.values[entries])
