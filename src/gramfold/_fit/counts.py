"""The word table: token ids → the counts of each context group → all groups weighted, side by side.

One shuffle adds up the counts of all groups, as one tall matrix in which each group's rows follow
those of the group before. The weightings, PPMI and tf-idf among them, are in `_model/contexts.py`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.types import Array, Summary
from gramfold._engine.arrays import StoredArray, balanced_bounds
from gramfold._engine.blocks import task, tree
from gramfold._engine.memory import Footprint
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import (
    blocks_of,
    in_waves,
    run_marked,
    sparse_assembly,
    write_matrix,
)
from gramfold._fit.count_kernels import Run, add_runs, empty_run, split_run, sum_with_totals
from gramfold._fit.counted_text import (
    RUN_ENTRY_BYTES,
    NumberedRuns,
    Sources,
    most_entries,
    whole_text,
)
from gramfold._fit.steps import Declaration, JointStep, Sizes, Step
from gramfold._fit.update.counts import added_text
from gramfold._linalg.kernels import index_type
from gramfold._model import matrices
from gramfold._model.contexts import ContextGroup, NeighbourGroup, StringGroup
from gramfold._model.stack import Stack

ENTRY_BYTES = 8  # of a stored matrix: a column, and a count or weight
_WORD_BYTES = 100  # a task's look-up table, chances of subsampling and offsets, for each word
_CASE_BYTES = 150  # a word's lower-case form in a dictionary, while its variants are found
_COLUMN_BYTES = 16  # the sums of the row that is being counted


def counts_step(
    groups: Sequence[ContextGroup], tokens: int, words: int, earlier: Stack | None
) -> JointStep:
    """For each group, words × its columns. An update adds to the counts of the `earlier` model."""
    # Features come from the vocabulary alone, and a new variant regroups the pooled counts.
    base = earlier if earlier and not earlier.window.pools_case else None

    def write(writers: dict[int, StageWriter], stack: Stack) -> dict[int, Summary]:
        vocabulary, summaries, counted = stack.vocabulary, {}, {}
        for at, writer in writers.items():
            if isinstance(group := groups[at], StringGroup):
                summaries[at] = _write_features(writer, vocabulary, group)
            else:
                counted[at] = group
        if not counted:
            return summaries
        targets, neighbours = [writers[at] for at in counted], list(counted.values())
        joint = targets[0].on_behalf_of(targets)
        if base:
            stored = [base.groups[at] for at in counted]
            sources = added_text(joint, vocabulary, neighbours, base.vocabulary, stored)
        else:
            sources = whole_text(joint, vocabulary, neighbours)
        sums = _add_up(joint, vocabulary, neighbours, sources)
        return summaries | dict(zip(counted, _store(targets, sums), strict=True))

    stages = [
        _declaration(group, tokens, words, base.groups[at].counts if base else None)
        for at, group in enumerate(groups)
    ]
    return JointStep(stages, write)


def _declaration(group: ContextGroup, tokens: int, words: int, base: Stage | None) -> Declaration:
    entries = group.expected_entries(tokens, words)
    state = _WORD_BYTES * words + _COLUMN_BYTES * group.most_columns
    disk = RUN_ENTRY_BYTES * entries  # scratch is removed as the compressed matrix grows
    if isinstance(group, NeighbourGroup):
        state += _CASE_BYTES * words * group.pools_case
        disk += group.expected_pairs(tokens) / 2  # each block of text lists a cell again
    else:
        base = None
    label = "counts" if group.name == "window" else f"counts, {group.name}"
    return Declaration(
        kind="counts",
        parents=lambda stack: [stack.vocabulary, base],
        parameters=group.key_fields(),
        footprint=Footprint(label, state, disk=disk),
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


class _Sum(NamedTuple):
    """One group's counts, as consecutive rows in scratch."""

    shape: tuple[int, int]
    parts: Sequence[Part]
    sizes: Sequence[int]  # the entries of each part
    largest: int


def _add_up(
    writer: StageWriter, vocabulary: Stage, groups: Sequence[NeighbourGroup], sources: Sources
) -> list[_Sum]:
    words, columns = vocabulary.summary["words"], [group.around.columns for group in groups]
    # The work is in what arrives, and a frequent word's row arrives nearly full from every block.
    senders, scratch = min(len(sources.blocks), writer.budget.threads), writer.scratch
    costs = [
        np.minimum(most_entries(vocabulary, group), senders * group.around.columns) + 1
        for group in groups
    ]
    share = writer.budget.share(int(np.sum(costs)), RUN_ENTRY_BYTES)
    first_rows = [
        [number * words + row for row in balanced_bounds(each, share)[:-1]]
        for number, each in enumerate(costs)
    ]
    bounds = [*itertools.chain(*first_rows), len(groups) * words]
    narrowest = empty_run(0, np.uint8)  # so that it widens no group's types
    merging = Merging(narrowest, split_run, functools.partial(add_runs, columns=max(columns)))
    produce = functools.partial(_stacked, words)
    finish = functools.partial(_write_rows, scratch, words, columns)
    results = iter(
        shuffle(writer, "count", merging, produce, sources.blocks, bounds, finish, sources.common)
    )
    sums = []
    for group, rows in zip(groups, first_rows, strict=True):
        sizes, largest = zip(*itertools.islice(results, len(rows)), strict=True)
        if not sum(sizes) and group.name == "window":
            raise UsageError(
                "no word has a neighbour: the corpus needs lines of two or more words that are "
                "frequent enough for `min_count`"
            )
        parts = [scratch.part(f"rows/{row}") for row in rows]
        sums.append(_Sum((words, group.around.columns), parts, sizes, max(largest)))
    return sums


def _stacked(
    words: int, common: Any, source: Callable[..., NumberedRuns], arguments: Sequence[Any]
) -> Iterator[Run]:
    for number, run in source(common, *arguments):
        yield run._replace(rows=run.rows + number * words)


def _write_rows(
    scratch: Scratch, words: int, widths: Sequence[int], runs: Sequence[Run], low: int, high: int
) -> list[int]:
    columns = widths[low // words]
    for kind in (np.int32, np.int64):
        total, sums = sum_with_totals(runs, columns, kind)
        if (largest := int(total.values.max(initial=0))) < np.iinfo(kind).max:
            break
    lengths = np.zeros(high - low, np.int32)
    lengths[total.rows - low] = total.lengths
    scratch.part(f"rows/{low}").write(
        lengths=lengths,
        indices=total.columns.astype(index_type(columns), copy=False),
        data=total.values.astype(np.min_scalar_type(-largest - 1), copy=False),
        filled=np.packbits(sums > 0),
        sums=sums[sums > 0],
    )
    return [len(total.values), largest]


def _store(writers: Sequence[StageWriter], sums: Sequence[_Sum]) -> list[Summary]:
    small_arrays, large_arrays = [], []
    for writer, (shape, parts, sizes, largest) in zip(writers, sums, strict=True):
        kinds = "int32" if largest < 2**31 else "int64", np.dtype(index_type(shape[1])).name
        matrix = writer.create_sparse(shape, sum(sizes), *kinds)
        indptr, entries = sparse_assembly(writer, matrix, parts, sizes)
        totals = tree([task(_column_sums, wave, shape[1]) for wave in in_waves(parts)])
        stored = writer.create("column_sums", shape[1:], "int64", ("column",))
        small_arrays += [indptr, blocks_of(writer, "sums", _write_column_sums, [(stored,)], totals)]
        large_arrays.append(entries)
    run_marked(*small_arrays)
    run_marked(*large_arrays)
    return [{"entries": sum(each.sizes)} for each in sums]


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
