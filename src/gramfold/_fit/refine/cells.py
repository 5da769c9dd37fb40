"""Refinement's cells: made from the counts, and kept in scratch by words and by contexts.

Only the cells of the *core* are kept: the most frequent words, which decide the context vectors.
So no solve holds anything that grows with the vocabulary.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from gramfold._base.types import Array
from gramfold._engine.arrays import StoredSparse, balanced_bounds
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, StageWriter
from gramfold._engine.workspace import in_waves, run_blocks
from gramfold._fit.count_kernels import Run, empty_run, join_runs, run_of, split_run
from gramfold._fit.refine.kernels import CellRows, GroupTotals, cells_of
from gramfold._model.stack import Stack

CORE_WORDS = 2**15  # half as many lower the scores, and more do not raise them
_CELL_BYTES = 6  # a column, and the packed weight and target
_RIDGE = 30.0
# On a small corpus that ridge would outweigh the data, and shrink most dimensions to nothing.
_MOST_RIDGE_PER_WEIGHT = 0.1  # of the mean weight of a word's cells


@dataclass(frozen=True)
class Scales:
    """What the loss takes from the core as a whole. The stage keeps it for updates."""

    word_mass: float
    group_weights: list[float]  # of each group's cells
    ridge: float


@dataclass(frozen=True)
class Counts:
    """The stored counts of all groups."""

    matrices: list[StoredSparse]
    totals: list[GroupTotals]
    row_lengths: Array

    @classmethod
    def of(cls, stack: Stack) -> "Counts":
        matrices, totals = [], []
        for each in stack.groups:
            matrices.append(each.counts.sparse())
            sums = each.counts.array("column_sums")[:].astype(np.float64)
            totals.append(GroupTotals(sums, each.group.unit, each.group.weighting.factor))
        return cls(matrices, totals, np.diff(sum(matrix.indptr[:] for matrix in matrices)))

    def cells(self, start: int, stop: int) -> CellRows:
        return cells_of([matrix[start:stop] for matrix in self.matrices], self.totals)

    def cells_of_words(self, words: Array) -> CellRows:
        return cells_of([matrix.take(words) for matrix in self.matrices], self.totals)

    def column_masses(self, scales: Scales) -> Array:
        groups = zip(self.totals, scales.group_weights, strict=True)
        return np.concatenate([totals.column_masses() * weight for totals, weight in groups])


def block_bounds(writer: StageWriter, lengths: Array, dim: int) -> list[int]:
    """Blocks of equal work, for rows with so many cells."""
    sizes = _CELL_BYTES * lengths.astype(np.int64) + 4 * dim
    return balanced_bounds(sizes, writer.budget.share(int(sizes.sum()), 1))


@dataclass(frozen=True)
class Side:
    """The core's words or the contexts, in blocks.

    A block's part holds its rows as `indptr`, `indices` and `cells`, and their `masses`.
    """

    name: str
    scratch: Scratch
    bounds: list[int]
    mass_scale: float = 1.0  # of the masses as they are stored

    @property
    def blocks(self) -> range:
        return range(len(self.bounds) - 1)

    def rows(self, block: int) -> slice:
        return slice(*self.bounds[block : block + 2])

    def part(self, block: int) -> Part:
        return self.scratch.part(f"{self.name}/{block}")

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
    scales: Scales


def write_cells(writer: StageWriter, counts: Counts, dim: int) -> Cells:
    words = Side(
        "words", writer.scratch, block_bounds(writer, counts.row_lengths[:CORE_WORDS], dim)
    )
    blocks = [(words, block) for block in words.blocks]
    sums = np.sum(run_blocks(writer, "cells", _write_word_block, blocks, shared(counts)), axis=0)
    word_mass, *group_weights = sums.tolist()
    words = replace(words, mass_scale=1 / word_mass)
    ridge = min(_RIDGE, _MOST_RIDGE_PER_WEIGHT * sum(group_weights) / words.bounds[-1])
    scales = Scales(word_mass, group_weights, ridge)

    lengths = [task(_column_lengths, words, wave) for wave in in_waves(words.blocks)]
    [column_lengths] = compute([tree(lengths)])
    contexts = Side("contexts", writer.scratch, block_bounds(writer, column_lengths, dim))
    masses = counts.column_masses(scales)
    writer.scratch.part("masses").write(masses=masses)
    merging = Merging(empty_run(CORE_WORDS, np.uint32), split_run, join_runs)
    work = [(words, block, len(masses)) for block in words.blocks]
    finish = functools.partial(_write_context_block, contexts)
    shuffle(writer, "transpose", merging, _transposed_block, work, contexts.bounds, finish)
    return Cells(words, contexts, int(column_lengths.sum()), scales)


def _write_word_block(counts: Counts, words: Side, block: int) -> list[float]:
    """Return the block's mass, and then the weight of each group's cells."""
    found = counts.cells(*words.bounds[block : block + 2])
    words.part(block).write(
        indptr=found.indptr,
        indices=found.indices,
        cells=found.cells,
        masses=found.masses,
        column_lengths=found.column_lengths,
    )
    return [float(found.masses.sum()), *found.group_weights]


def _column_lengths(words: Side, blocks: Sequence[int]) -> Array:
    return np.asarray(sum(words.part(block).read("column_lengths") for block in blocks))


def _transposed_block(words: Side, block: int, columns: int) -> Iterator[Run]:
    indptr, indices, cells = words.cells(block)
    rows = scipy.sparse.csr_matrix((cells, indices, indptr), (len(indptr) - 1, columns))
    run = run_of(rows.T.tocsr())
    yield run._replace(columns=run.columns + words.bounds[block])


def _write_context_block(contexts: Side, runs: Sequence[Run], low: int, high: int) -> None:
    total = join_runs(runs)
    lengths = np.zeros(high - low + 1, np.int64)
    lengths[total.rows - low + 1] = total.lengths
    contexts.part(contexts.bounds.index(low)).write(
        indptr=np.cumsum(lengths),
        indices=total.columns,
        cells=total.values,
        masses=contexts.scratch.part("masses").read("masses", low, high),
    )
