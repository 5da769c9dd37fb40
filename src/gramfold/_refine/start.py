"""Where refinement starts: at a rough SVD, or at the solution of an earlier model."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import run_blocks
from gramfold._kernels.sparse import gram_multiply, multiply
from gramfold._refine.cells import Cells, Side
from gramfold._refine.kernels.cells import weights_of
from gramfold._refine.kernels.factors import RESOLUTION
from gramfold._refine.solution import Solution
from gramfold._stack.stack import Stack
from gramfold._text.ids import new_ranks
from gramfold._types import Array, Sparse

# The SVD takes only the rows of the most frequent words. That is quicker than taking all, and a
# better start too, because the rows of rare words are mostly noise.
_LEAST_LEADING, _LEADING_PER_DIMENSION = 3000, 10
_ITERATIONS = 2


def start_from_svd(draft: Draft, cells: Cells, dim: int) -> Solution:
    """Context vectors B^(−1/3)·V·S^½, from the SVD of the leading words' (f² / (a·b))^(1/3)."""
    words, contexts = cells.words, cells.contexts
    leading = min(words.bounds[-1], max(_LEAST_LEADING, _LEADING_PER_DIMENSION * dim))
    blocks = [block for block in words.blocks if words.bounds[block] < leading]
    word_scale = _inverse_cube_root(np.concatenate([words.masses(at) for at in blocks])[:leading])
    corners = [(contexts, block) for block in contexts.blocks]
    run_blocks(draft, "leading", _write_corner, corners, shared(word_scale))

    solution = Solution(contexts, "start")
    if len(draft.scratch.marked(solution.step)) < len(contexts.blocks):
        panel = shared(_left_vectors(contexts, leading, dim))
        blocks_to_project = [(solution, block) for block in contexts.blocks]
        run_blocks(draft, solution.step, _project, blocks_to_project, panel)
    return solution


def _inverse_cube_root(masses: Array) -> Array:
    scale: Array = np.where(masses > 0, masses, np.inf) ** (-1 / 3)
    return scale.astype(np.float32)


def _write_corner(word_scale: Array, contexts: Side, block: int) -> None:
    """Keep the leading words' cells of a block of contexts, as entries of the matrix to factor."""
    indptr, indices, cells = contexts.cells(block)
    kept = np.flatnonzero(indices < len(word_scale))
    indptr, indices = np.searchsorted(kept, indptr), indices[kept]
    values = weights_of(cells[kept]) ** np.float32(2 / 3) * word_scale[indices]
    values *= np.repeat(_inverse_cube_root(contexts.masses(block)), np.diff(indptr))
    contexts.scratch.part(f"leading/{block}").write(indptr=indptr, indices=indices, values=values)


def _corner(contexts: Side, block: int, leading: int) -> Sparse:
    with contexts.scratch.part(f"leading/{block}").reading() as read:
        arrays = read("values"), read("indices"), read("indptr")
    return scipy.sparse.csr_matrix(arrays, (len(arrays[2]) - 1, leading))


def _left_vectors(contexts: Side, leading: int, dim: int) -> Array:
    """Leading × k: U·S^(−½), by subspace iteration from a seeded start."""
    panel = np.random.default_rng(0).standard_normal((leading, dim)).astype(np.float32)
    for _ in range(_ITERATIONS):
        sent = shared(panel)
        images = [task(_image, contexts, block, after=(sent,)) for block in contexts.blocks]
        panel, squares = _left_svd(compute([tree(images)])[0])
    scaled: Array = panel * squares**-0.25
    return scaled.astype(np.float32)


def _left_svd(image: Array) -> tuple[Array, Array]:
    """U and S, from the Gram. That is quick, and loses nothing of single-precision entries."""
    squares, axes = np.linalg.eigh(image.T @ image)
    # Where the matrix has no more directions, the image holds rounding error.
    values = np.sqrt(np.where(squares > RESOLUTION**3 * squares[-1], squares, np.inf))
    return (image @ (axes / values)).astype(np.float32), values


def _image(contexts: Side, block: int, panel: Array) -> Array:
    return gram_multiply(_corner(contexts, block, len(panel)), panel).astype(np.float64)


def _project(panel: Array, solution: Solution, block: int) -> None:
    vectors = multiply(_corner(solution.side, block, len(panel)), panel)
    solution.write(block, vectors * _inverse_cube_root(solution.side.masses(block))[:, None])


def start_from_earlier(
    draft: Draft, cells: Cells, stack: Stack, earlier: Stack
) -> tuple[Solution, Solution]:
    """The earlier model's word and context vectors, and zeros for what it did not have."""
    solved = earlier.layers[0].stages["svd"]
    word_places = new_ranks(stack.vocabulary, earlier.vocabulary)
    column_places = _places(_column_names(earlier), _column_names(stack))
    words, contexts = Solution(cells.words, "earlier-words"), Solution(cells.contexts, "start")
    # A worker loads a side whole: new ranks scatter the rare words over all its chunks.
    for solution, common in (
        (words, task(_earlier_words, solved, word_places)),
        (contexts, task(_earlier_contexts, solved, column_places)),
    ):
        blocks = [(solution, block) for block in solution.side.blocks]
        run_blocks(draft, solution.step, _copy_rows, blocks, common)
    return words, contexts


def _column_names(stack: Stack) -> list[tuple[int, str]]:
    words = stack.vocabulary.array("words")[:].tolist()
    labels = (each.group.labels(words, each.counts) for each in stack.groups)
    return [(group, label) for group, found in enumerate(labels) for label in found]


def _places(old: Sequence[object], new: Sequence[object]) -> Array:
    """Where each new item stood among the old ones, or −1."""
    place_of = {item: place for place, item in enumerate(old)}
    return np.array([place_of.get(item, -1) for item in new], np.int64)


def _earlier_words(solved: Stage, places: Array) -> tuple[Array, Array]:
    return solved.array("matrix")[:], places


def _earlier_contexts(solved: Stage, places: Array) -> tuple[Array, Array]:
    return solved.array("components")[:].T, places


def _copy_rows(earlier: tuple[Array, Array], solution: Solution, block: int) -> None:
    vectors, places = earlier
    places = places[slice(*solution.side.bounds[block : block + 2])]
    solution.write(block, vectors[np.maximum(places, 0)] * (places >= 0)[:, None])
