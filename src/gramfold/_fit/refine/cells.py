"""Refinement's scratch files: the cells, each side's vectors, and the vectors to start from.

The cells are kept twice, by words and by contexts. A part holds some whole rows as `indptr`,
`indices` and `cells`, and each row's mass in `masses`.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredSparse, balanced_bounds
from gramfold._engine.blocks import Lazy, from_ranges, shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import run_blocks
from gramfold._fit.count_kernels import Run, join_runs, split_run
from gramfold._fit.refine.kernels import (
    MASS_POWER,
    RESOLUTION,
    GroupTotals,
    VectorSums,
    cells_of,
    weights_of,
)
from gramfold._linalg.kernels import gram_multiply, multiply
from gramfold._model.ids import new_ranks
from gramfold._model.stack import CountedGroup, Stack

_CELL_BYTES = 8  # a column, and the packed weight and target
_SUMMED = 8  # blocks whose moments one task adds up

# The SVD takes only the rows of the most frequent words. That is quicker than taking all, and a
# better start too, because the rows of rare words are mostly noise.
_LEAST_LEADING, _LEADING_PER_DIMENSION = 3000, 10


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
            return read("indptr"), read("indices").astype(np.int32, copy=False), read("cells")

    def masses(self, block: int) -> Array:
        masses: Array = self.part(block).read("masses") * self.mass_scale
        return masses


@dataclass(frozen=True)
class Cells:
    words: Side  # their masses add up to 1
    contexts: Side  # in each group, their masses add up to the weight of the group's cells
    count: int
    weight: float


def write_cells(writer: StageWriter, stack: Stack, dim: int, by_contexts: bool) -> Cells:
    """Unless `by_contexts`, the contexts' parts hold only masses, so they cannot be solved."""
    counts = [each.counts.sparse() for each in stack.groups]
    totals = [_totals(each) for each in stack.groups]
    entries = sum(np.diff(matrix.indptr[:]) for matrix in counts)
    words = Side("words", writer.scratch, _bounds(writer, entries, dim))
    blocks = [(counts, words, block) for block in words.blocks]
    sums = np.sum(run_blocks(writer, "cells", _write_word_block, blocks, shared(totals)), axis=0)
    word_mass, *group_weights = sums.tolist()
    words = Side(words.name, writer.scratch, words.bounds, 1 / word_mass)

    lengths = [task(Part.read, words.part(block), "column_lengths") for block in words.blocks]
    [column_lengths] = compute([tree(lengths)])
    contexts = Side("contexts", writer.scratch, _bounds(writer, column_lengths, dim))
    masses = [each.column_masses() * f for each, f in zip(totals, group_weights, strict=True)]
    if by_contexts:
        _transpose(writer, words, contexts, np.concatenate(masses), _leading(words, dim))
    else:
        for block, its_masses in enumerate(np.split(np.concatenate(masses), contexts.bounds[1:-1])):
            contexts.part(block).write(masses=its_masses)
    return Cells(words, contexts, int(column_lengths.sum()), sum(group_weights))


def _totals(each: CountedGroup) -> GroupTotals:
    sums = each.counts.array("column_sums")[:].astype(np.float64)
    return GroupTotals(sums, each.group.unit, each.group.weighting.factor)


def _bounds(writer: StageWriter, lengths: Any, dim: int) -> list[int]:
    sizes = _CELL_BYTES * lengths + 4 * dim
    return balanced_bounds(sizes, writer.budget.share(int(sizes.sum()), 1))


def _write_word_block(
    totals: list[GroupTotals], counts: list[StoredSparse], words: Side, block: int
) -> list[float]:
    """Return the block's mass, and then the weight of each group's cells."""
    rows = slice(*words.bounds[block : block + 2])
    found = cells_of([matrix[rows] for matrix in counts], totals)
    masses = found.row_sums**MASS_POWER  # from the window's sums
    words.part(block).write(
        indptr=found.indptr,
        indices=found.indices.astype(np.min_scalar_type(len(found.column_lengths))),
        cells=found.cells,
        masses=masses,
        column_lengths=found.column_lengths,
    )
    return [float(masses.sum()), *found.group_weights]


def _transpose(
    writer: StageWriter, words: Side, contexts: Side, masses: Array, leading: int
) -> None:
    empty = Run(*(np.empty(0, each) for each in (np.int32, np.int32, np.int32, np.uint32)))
    word_masses = [words.masses(at) for at in words.blocks if words.bounds[at] < leading]
    writer.scratch.part("masses").write(
        masses=masses, leading=np.concatenate(word_masses)[:leading]
    )
    shuffle(
        writer,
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
    turned.indices += words.bounds[block]
    yield Run(filled, lengths[filled], turned.indices.astype(np.int32, copy=False), turned.data)


def _write_context_block(contexts: Side, runs: Sequence[Run], low: int, high: int) -> None:
    total = join_runs(runs)
    lengths = np.zeros(high - low + 1, np.int64)
    lengths[total.rows - low + 1] = total.lengths
    with contexts.scratch.part("masses").reading() as read:
        masses, word_scale = read("masses", low, high), _inverse_cube_root(read("leading"))
    block, indptr = contexts.bounds.index(low), np.cumsum(lengths)
    contexts.part(block).write(
        indptr=indptr, indices=total.columns, cells=total.values, masses=masses
    )
    # The leading words' cells are also the entries of the matrix that `start_from_svd` factors.
    kept = np.flatnonzero(total.columns < len(word_scale))
    indptr, indices = np.searchsorted(kept, indptr), total.columns[kept]
    values = weights_of(total.values[kept]) ** np.float32(2 / 3) * word_scale[indices]
    values *= np.repeat(_inverse_cube_root(masses), np.diff(indptr))
    contexts.scratch.part(f"leading/{block}").write(indptr=indptr, indices=indices, values=values)


@dataclass(frozen=True)
class Solution:
    side: Side
    step: str

    def _part(self, block: int) -> Part:
        return self.side.scratch.part(f"{self.step}/{block}")

    def write(self, block: int, vectors: Array) -> None:
        sums = VectorSums.of(vectors, self.side.masses(block))
        self._part(block).write(
            vectors=vectors,
            mass=np.array([sums.mass]),
            weighted_sum=sums.weighted_sum,
            gram=sums.gram,
            weighted_gram=sums.weighted_gram,
        )

    def vectors(self, block: int) -> Array:
        return self._part(block).read("vectors")

    def times(self, turn: Array, weighted: bool = False) -> Lazy:
        """All the vectors times a matrix; if `weighted`, each also times the root of its mass."""
        ranges = list(itertools.pairwise(self.side.bounds))
        make = functools.partial(self._turned, weighted)
        return from_ranges(make, ranges, turn.shape[1], shared(turn.astype(np.float32)))

    def _turned(self, weighted: bool, turn: Array, start: int, _stop: int) -> Array:
        block = self.side.bounds.index(start)
        turned: Array = self.vectors(block) @ turn
        if weighted:
            turned *= np.sqrt(self.side.masses(block))[:, None]
        return turned

    def moments(self) -> Any:
        """A task for the `VectorSums` of all blocks."""
        groups = (self.side.blocks[at : at + _SUMMED] for at in self.side.blocks[::_SUMMED])
        return tree([task(Solution._moments_of, self, group) for group in groups])

    def _moments_of(self, blocks: range) -> VectorSums:
        return functools.reduce(operator.add, map(self._block_moments, blocks))

    def _block_moments(self, block: int) -> VectorSums:
        rows = self.side.bounds[block + 1] - self.side.bounds[block]
        with self._part(block).reading() as read:
            sums = (read("weighted_sum"), read("gram"), read("weighted_gram"))
            return VectorSums(rows, float(read("mass")[0]), *sums)

    def remove(self) -> None:
        (self.side.scratch.folder / self.step).remove()


def start_from_svd(writer: StageWriter, cells: Cells, dim: int) -> Solution:
    """Context vectors B^(−1/3)·V·S^½, from the SVD of the leading words' (f² / (a·b))^(1/3)."""
    contexts, solution = cells.contexts, Solution(cells.contexts, "start")
    if len(writer.scratch.marked(solution.step)) < len(contexts.blocks):
        panel = _left_vectors(contexts, _leading(cells.words, dim), dim)
        blocks_to_project = [(solution, block) for block in contexts.blocks]
        run_blocks(writer, solution.step, _project, blocks_to_project, panel)
    return solution


def _leading(words: Side, dim: int) -> int:
    return min(words.bounds[-1], max(_LEAST_LEADING, _LEADING_PER_DIMENSION * dim))


def _inverse_cube_root(masses: Array) -> Array:
    scale: Array = np.where(masses > 0, masses, np.inf) ** (-1 / 3)
    return scale.astype(np.float32)


def _corner(contexts: Side, block: int, leading: int) -> Sparse:
    with contexts.scratch.part(f"leading/{block}").reading() as read:
        arrays = read("values"), read("indices"), read("indptr")
    return scipy.sparse.csr_matrix(arrays, (len(arrays[2]) - 1, leading))


def _left_vectors(contexts: Side, leading: int, dim: int) -> Any:
    """A task for U·S^(−½), leading × k, by subspace iteration from a seeded start."""
    panel = shared(np.random.default_rng(0).standard_normal((leading, dim)).astype(np.float32))
    for power in (0, -0.25):
        images = [task(_image, contexts, block, after=[panel]) for block in contexts.blocks]
        panel = task(_left_svd, power, after=[tree(images)])
    return panel


def _left_svd(power: float, image: Array) -> Array:
    """U·S^power, from the Gram. That is quick, and loses nothing of single-precision entries."""
    squares, axes = np.linalg.eigh(image.T @ image)
    # Where the matrix has no more directions, the image holds rounding error.
    values = np.sqrt(np.where(squares > RESOLUTION**3 * squares[-1], squares, np.inf))
    return np.asarray(image @ (axes * values ** (power - 1)), np.float32)


def _image(contexts: Side, block: int, panel: Array) -> Array:
    return gram_multiply(_corner(contexts, block, len(panel)), panel).astype(np.float64)


def _project(panel: Array, solution: Solution, block: int) -> None:
    vectors = multiply(_corner(solution.side, block, len(panel)), panel)
    solution.write(block, vectors * _inverse_cube_root(solution.side.masses(block))[:, None])


def start_from_earlier(
    writer: StageWriter, cells: Cells, stack: Stack, earlier: Stack
) -> tuple[Solution, Solution]:
    """The earlier model's word and context vectors, and zeros for what it did not have."""
    solved = earlier.layers[0].stages["svd"]
    word_places = new_ranks(stack.vocabulary, earlier.vocabulary)
    column_places = _places(_column_names(earlier), _column_names(stack))
    words, contexts = Solution(cells.words, "earlier-words"), Solution(cells.contexts, "start")
    # A worker loads a side whole: new ranks scatter the rare words over all its chunks.
    for solution, common in (
        (words, task(_earlier, solved, "matrix", word_places)),
        (contexts, task(_earlier, solved, "components", column_places)),
    ):
        blocks = [(solution, block) for block in solution.side.blocks]
        run_blocks(writer, solution.step, _copy_rows, blocks, common)
    return words, contexts


def _column_names(stack: Stack) -> list[tuple[int, str]]:
    words = stack.vocabulary.array("words")[:].tolist()
    labels = (each.group.labels(words, each.counts) for each in stack.groups)
    return [(group, label) for group, found in enumerate(labels) for label in found]


def _places(old: Sequence[object], new: Sequence[object]) -> Array:
    """Where each new item stood among the old ones, or −1."""
    place_of = {item: place for place, item in enumerate(old)}
    return np.array([place_of.get(item, -1) for item in new], np.int64)


def _earlier(solved: Stage, name: str, places: Array) -> tuple[Array, Array]:
    vectors = solved.array(name)[:]
    return vectors.T if name == "components" else vectors, places


def _copy_rows(earlier: tuple[Array, Array], solution: Solution, block: int) -> None:
    vectors, places = earlier
    places = places[slice(*solution.side.bounds[block : block + 2])]
    solution.write(block, vectors[np.maximum(places, 0)] * (places >= 0)[:, None])
