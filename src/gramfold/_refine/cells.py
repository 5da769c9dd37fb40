"""The cells of a refined layer in scratch parts, twice: by words, and by contexts.

A part holds some whole rows as `indptr`, `indices` and `cells`, and each row's mass in `masses`.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gramfold._counts.kernels import Run, join_runs, split_run
from gramfold._engine.arrays import StoredSparse, balanced_bounds, sparse_bounds
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.parts import Part
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Draft, Scratch
from gramfold._engine.workspace import run_blocks
from gramfold._kernels.sparse import column_sums
from gramfold._refine.kernels.cells import MASS_POWER, GroupTotals, cells_of
from gramfold._stack.stack import CountedGroup, Stack
from gramfold._types import Array

CELL_BYTES = 8  # a column, and the packed weight and target


@dataclass(frozen=True)
class Side:
    """The words or the contexts, in blocks."""

    name: str
    scratch: Scratch
    bounds: list[int]
    mass_scale: float = 1.0  # of the masses as they are stored

    @property
    def blocks(self) -> range:
        return range(len(self.bounds) - 1)

    def part(self, block: int) -> Part:
        return self.scratch.part(f"{self.name}/{self.bounds[block]}")

    def cells(self, block: int) -> tuple[Array, Array, Array]:
        with self.part(block).reading() as read:
            return read("indptr"), read("indices"), read("cells")

    def masses(self, block: int) -> Array:
        masses: Array = self.part(block).read("masses") * self.mass_scale
        return masses


@dataclass(frozen=True)
class Cells:
    words: Side  # their masses add up to 1
    contexts: Side  # in each group, their masses add up to the weight of the group's cells
    count: int
    weight: float


def write_cells(draft: Draft, stack: Stack, dim: int, by_contexts: bool) -> Cells:
    """Unless `by_contexts`, the contexts' parts hold only masses, so they cannot be solved."""
    counts = [each.counts.sparse() for each in stack.groups]
    totals = [_totals(draft, each) for each in stack.groups]
    entries = sum(np.diff(matrix.indptr[:]) for matrix in counts)
    words = Side("words", draft.scratch, _bounds(draft, entries, dim))
    blocks = [(counts, words, block) for block in words.blocks]
    sums = np.sum(run_blocks(draft, "cells", _write_word_block, blocks, shared(totals)), axis=0)
    word_mass, *group_weights = sums.tolist()
    words = Side(words.name, draft.scratch, words.bounds, 1 / word_mass)

    lengths = [task(Part.read, words.part(block), "column_lengths") for block in words.blocks]
    [column_lengths] = compute([tree(lengths)])
    contexts = Side("contexts", draft.scratch, _bounds(draft, column_lengths, dim))
    masses = [each.column_masses() * f for each, f in zip(totals, group_weights, strict=True)]
    if by_contexts:
        _transpose(draft, words, contexts, np.concatenate(masses))
    else:
        for block, its_masses in enumerate(np.split(np.concatenate(masses), contexts.bounds[1:-1])):
            contexts.part(block).write(masses=its_masses)
    return Cells(words, contexts, int(column_lengths.sum()), sum(group_weights))


def _totals(draft: Draft, each: CountedGroup) -> GroupTotals:
    counts = each.counts.sparse()
    bounds = sparse_bounds([counts], draft.budget.share(len(counts.data), CELL_BYTES))
    sums = [task(_column_sums, counts, *rows) for rows in itertools.pairwise(bounds)]
    return GroupTotals(compute([tree(sums)])[0], each.group.unit, each.group.weighting.factor)


def _column_sums(counts: StoredSparse, start: int, stop: int) -> Array:
    return column_sums(counts[start:stop])


def _bounds(draft: Draft, lengths: Any, dim: int) -> list[int]:
    sizes = CELL_BYTES * lengths + 4 * dim
    return balanced_bounds(sizes, draft.budget.share(int(sizes.sum()), 1))


def _write_word_block(
    totals: list[GroupTotals], counts: list[StoredSparse], words: Side, block: int
) -> list[float]:
    """Return the block's mass, and then the weight of each group's cells."""
    rows = slice(*words.bounds[block : block + 2])
    found = cells_of([matrix[rows] for matrix in counts], totals)
    masses = found.row_sums**MASS_POWER  # from the window's sums
    words.part(block).write(
        indptr=found.indptr,
        indices=found.indices,
        cells=found.cells,
        masses=masses,
        column_lengths=found.column_lengths,
    )
    return [float(masses.sum()), *found.group_weights]


def _transpose(draft: Draft, words: Side, contexts: Side, masses: Array) -> None:
    empty = Run(*(np.empty(0, each) for each in (np.int32, np.int32, np.int32, np.uint32)))
    draft.scratch.part("context-masses").write(masses=masses)
    shuffle(
        draft,
        "transpose",
        Merging(empty, split_run, join_runs),
        _transposed_block,
        [(words, block, contexts.bounds[-1]) for block in words.blocks],
        contexts.bounds,
        functools.partial(_write_context_block, contexts),
    )


def _transposed_block(words: Side, block: int, columns: int) -> Iterator[Run]:
    indptr, indices, cells = words.cells(block)
    turned = scipy.sparse.csr_matrix((cells, indices, indptr), (len(indptr) - 1, columns)).tocsc()
    lengths = np.diff(turned.indptr).astype(np.int32)
    filled = np.flatnonzero(lengths).astype(np.int32)
    word_ids = (turned.indices + words.bounds[block]).astype(np.int32, copy=False)
    yield Run(filled, lengths[filled], word_ids, turned.data)


def _write_context_block(contexts: Side, runs: Sequence[Run], low: int, high: int) -> None:
    total = join_runs(runs)
    lengths = np.zeros(high - low + 1, np.int64)
    lengths[total.rows - low + 1] = total.lengths
    contexts.part(contexts.bounds.index(low)).write(
        indptr=np.cumsum(lengths),
        indices=total.columns,
        cells=total.values,
        masses=contexts.scratch.part("context-masses").read("masses", low, high),
    )
