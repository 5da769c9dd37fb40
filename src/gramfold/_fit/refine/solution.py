"""One side's vectors in scratch, and the two starts: a rough SVD, or an earlier model."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gramfold._base.types import Array, Sparse
from gramfold._engine.blocks import Lazy, from_ranges, shared, task, tree
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import in_waves, run_blocks
from gramfold._fit.refine.cells import Cells, Scales, Side
from gramfold._fit.refine.kernels import (
    RESOLUTION,
    CellRows,
    FixedSide,
    VectorSums,
    solve_rows,
    weights_of,
)
from gramfold._linalg.kernels import gram_multiply, multiply
from gramfold._model.ids import new_ranks, word_list
from gramfold._model.stack import Stack
from gramfold._text.segments import strings_of

# The SVD takes only the rows of the most frequent words. That is quicker than taking all, and a
# better start too, because the rows of rare words are mostly noise.
_LEAST_LEADING, _LEADING_PER_DIMENSION = 3000, 10
_ONLY_STEPS = 4  # of conjugate gradients, for a word that is solved once


@dataclass(frozen=True)
class Solution:
    side: Side
    step: str

    def _part(self, block: int) -> Part:
        return self.side.scratch.part(f"{self.step}/{block}")

    def write(self, block: int, vectors: Array) -> None:
        masses = self.side.masses(block)
        sums = VectorSums.of(vectors, masses)
        self._part(block).write(
            vectors=vectors,
            masses=masses,
            weighted_sum=sums.weighted_sum,
            gram=sums.gram,
            weighted_gram=sums.weighted_gram,
            longest=np.array([sums.longest]),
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
            turned *= np.sqrt(self._part(block).read("masses"))[:, None]
        return turned

    def moments(self) -> Any:
        """A task for the `VectorSums` of all blocks."""
        waves = in_waves(self.side.blocks)
        return tree([task(Solution._moments_of, self, wave) for wave in waves])

    def _moments_of(self, blocks: Sequence[int]) -> VectorSums:
        return functools.reduce(operator.add, map(self._block_moments, blocks))

    def _block_moments(self, block: int) -> VectorSums:
        with self._part(block).reading() as read:
            masses, [longest] = read("masses"), read("longest")
            sums = (read("weighted_sum"), read("gram"), read("weighted_gram"))
        return VectorSums(len(masses), float(masses.sum()), *sums, longest)


def solve_alone(words: CellRows, start: Array | None, contexts: FixedSide, scales: Scales) -> Array:
    """Vectors for words that take no part in the sweeps."""
    masses = words.masses / scales.word_mass
    return solve_rows(words[:3], masses, start, contexts, 1, _ONLY_STEPS)[0]


def start_from_svd(writer: StageWriter, cells: Cells, dim: int) -> Solution:
    """Context vectors B^(−1/3)·V·S^½, from the SVD of the leading words' (f² / (a·b))^(1/3)."""
    contexts, solution = cells.contexts, Solution(cells.contexts, "start")
    leading = min(cells.words.bounds[-1], max(_LEAST_LEADING, _LEADING_PER_DIMENSION * dim))
    word_scale = task(_word_scale, cells.words, leading)
    # Subspace iteration from a seeded start gives U·S^(−½), leading × k.
    panel = shared(np.random.default_rng(0).standard_normal((leading, dim)).astype(np.float32))
    for power in (0, -0.25):
        images = [task(_image, contexts, at, after=[word_scale, panel]) for at in contexts.blocks]
        panel = task(_left_svd, power, after=[tree(images)])
    blocks = [(solution, block) for block in contexts.blocks]
    run_blocks(
        writer, solution.step, _project, blocks, task(np.multiply, after=[word_scale, panel])
    )
    return solution


def _inverse_cube_root(masses: Array) -> Array:
    """As a column."""
    scale: Array = np.where(masses > 0, masses, np.inf) ** (-1 / 3)
    return scale.astype(np.float32)[:, None]


def _word_scale(words: Side, leading: int) -> Array:
    masses = [words.masses(at) for at in words.blocks if words.bounds[at] < leading]
    return _inverse_cube_root(np.concatenate(masses)[:leading])


def _corner(contexts: Side, block: int, leading: int) -> Sparse:
    """These contexts × the leading words: f^(2/3) / b^(1/3)."""
    indptr, indices, cells = contexts.cells(block)
    kept = np.flatnonzero(indices < leading)
    indptr = np.searchsorted(kept, indptr)
    values = np.exp(np.log(weights_of(cells[kept])) * np.float32(2 / 3))  # quicker than a power
    values *= np.repeat(_inverse_cube_root(contexts.masses(block)), np.diff(indptr))
    return scipy.sparse.csr_matrix((values, indices[kept], indptr), (len(indptr) - 1, leading))


def _image(contexts: Side, block: int, word_scale: Array, panel: Array) -> Array:
    image = gram_multiply(_corner(contexts, block, len(panel)), word_scale * panel)
    return np.asarray(word_scale * image, np.float64)


def _left_svd(power: float, image: Array) -> Array:
    """U·S^power, from the Gram. That is quick, and loses nothing of single-precision entries."""
    squares, axes = np.linalg.eigh(image.T @ image)
    # Where the matrix has no more directions, the image holds rounding error.
    values = np.sqrt(np.where(squares > RESOLUTION**3 * squares[-1], squares, np.inf))
    return np.asarray(image @ (axes * values ** (power - 1)), np.float32)


def _project(panel: Array, solution: Solution, block: int) -> None:
    vectors = multiply(_corner(solution.side, block, len(panel)), panel)
    solution.write(block, vectors * _inverse_cube_root(solution.side.masses(block)))


def start_from_earlier(
    writer: StageWriter, cells: Cells, stack: Stack, earlier: Stack
) -> tuple[Solution, Solution]:
    """The earlier model's word and context vectors, and zeros for what it did not have."""
    solved = earlier.layers[0].stages["svd"]
    word_places = new_ranks(stack.vocabulary, earlier.vocabulary)[: cells.words.bounds[-1]]
    words, contexts = Solution(cells.words, "earlier-words"), Solution(cells.contexts, "start")
    for solution, common in (
        (words, task(earlier_words, solved, word_places)),
        (contexts, task(earlier_contexts, stack, earlier)),
    ):
        blocks = [(solution, block) for block in solution.side.blocks]
        run_blocks(writer, solution.step, _copy_rows, blocks, common)
    return words, contexts


def _column_names(stack: Stack) -> list[tuple[int, str]]:
    words = strings_of(word_list(stack.vocabulary)).tolist()
    labels = (each.group.labels(words, each.counts) for each in stack.groups)
    return [(group, label) for group, found in enumerate(labels) for label in found]


def _places(old: Sequence[object], new: Sequence[object]) -> Array:
    """Where each new item stood among the old ones, or −1."""
    place_of = {item: place for place, item in enumerate(old)}
    return np.array([place_of.get(item, -1) for item in new], np.int64)


def earlier_words(solved: Stage, places: Array) -> Array:
    """The stored rows at these places, and zeros for a negative place."""
    rows = np.zeros((len(places), solved.summary["dim"]), np.float32)
    rows[places >= 0] = solved.array("matrix").take(places[places >= 0])
    return rows


def earlier_contexts(stack: Stack, earlier: Stack) -> Array:
    """For each column of `stack`, its vector in the earlier model, or zeros."""
    solved = earlier.layers[0].stages["svd"]
    places = _places(_column_names(earlier), _column_names(stack))
    return np.asarray(solved.array("components")[:].T[places.clip(0)] * (places >= 0)[:, None])


def _copy_rows(vectors: Array, solution: Solution, block: int) -> None:
    solution.write(block, vectors[solution.side.rows(block)])
