"""Refinement after a small update: the context vectors stay, and so do most word vectors.

A word is solved again once its uses have grown by an eighth since it was last solved. Until then,
the new uses would move it far less than chance has.
"""

import itertools

import numpy as np

from gramfold._base.types import Array, Summary
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import shared, task
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import assemble, run_blocks
from gramfold._fit.refine.cells import CORE_WORDS, Counts, Scales, block_bounds
from gramfold._fit.refine.kernels import FixedAxes, FixedSide, VectorSums, balancing_turns
from gramfold._fit.refine.solution import earlier_contexts, earlier_words, solve_alone
from gramfold._model.ids import new_ranks
from gramfold._model.stack import Stack

_MOST_WORD_GROWTH = 1.125
# The context vectors are kept until the text is this many times what they were fitted on.
_MOST_GROWTH = 1.25
# New words have no context vectors, so text that is full of them needs the contexts solved again.
_MOST_NEW_WORD_SHARE = 0.1
_PASSING_COST = 0.25  # of a count that is only read on the way to others, as a share of a cell's


def keeps_contexts(stack: Stack, earlier: Stack) -> bool:
    solved, tokens = earlier.layers[0].stages["svd"], stack.vocabulary.summary["tokens"]
    if "solved_uses" not in solved:  # as before format 3
        return False
    grew_little = tokens <= _MOST_GROWTH * solved.summary["context_tokens"]
    return grew_little and _new_word_share(stack, earlier) <= _MOST_NEW_WORD_SHARE


def _new_word_share(stack: Stack, earlier: Stack) -> float:
    """The uses of the words that `earlier` lacks, for each token that was added to it."""
    is_new = new_ranks(stack.vocabulary, earlier.vocabulary) < 0
    uses = stack.vocabulary.array("counts")[:][is_new].sum()
    added = stack.vocabulary.summary["tokens"] - earlier.vocabulary.summary["tokens"]
    return float(uses / max(added, 1))


def write_grown_words(writer: StageWriter, stack: Stack, earlier: Stack) -> Summary:
    """Store the earlier solution, with new vectors for the words that have grown."""
    solved, counts = earlier.layers[0].stages["svd"], Counts.of(stack)
    places = new_ranks(stack.vocabulary, earlier.vocabulary)
    uses = stack.vocabulary.array("counts")[:]
    solved_uses = np.where(places < 0, 0, solved.array("solved_uses")[:][places.clip(0)])
    has_grown = uses > _MOST_WORD_GROWTH * solved_uses
    writer.write("solved_uses", np.where(has_grown, uses, solved_uses), ("row",))
    writer.write("components", earlier_contexts(stack, earlier).T, ("dimension", "feature"))
    writer.write("singular_values", solved.array("singular_values")[:], ("dimension",))

    dim, scales = solved.summary["dim"], Scales(**solved.summary["scales"])
    work = counts.row_lengths * np.where(has_grown, 2, _PASSING_COST)
    bounds = block_bounds(writer, work, dim)
    parts = [writer.scratch.part(f"rows/{start}") for start in bounds[:-1]]
    blocks = [
        (solved, start, places[start:stop], np.flatnonzero(has_grown[start:stop]), part)
        for (start, stop), part in zip(itertools.pairwise(bounds), parts, strict=True)
    ]
    masses = counts.column_masses(scales)
    fixed = task(_fixed_contexts, writer.array("components"), masses, solved, scales.ridge)
    run_blocks(writer, "rows", _write_rows, blocks, shared(counts), fixed, shared(scales))
    target = writer.create("matrix", (len(uses), dim), "float32", ("row", "dimension"))
    assemble(writer, parts, rows=(target, np.diff(bounds).tolist()))
    return solved.summary


def _fixed_contexts(
    components: StoredArray, masses: Array, solved: Stage, ridge: float
) -> FixedSide:
    contexts, core = components[:].T, solved.array("matrix")[:CORE_WORDS]
    sums = VectorSums.of(contexts, masses)
    axes = FixedAxes.of(sums, balancing_turns((core.T @ core).astype(float), sums.gram), ridge)
    return FixedSide(axes, axes.codes(contexts))


def _write_rows(
    counts: Counts,
    fixed: FixedSide,
    scales: Scales,
    solved: Stage,
    start: int,
    places: Array,
    grown: Array,
    part: Part,
) -> None:
    """The rows from `start` on, which had these earlier `places`. Those at `grown` are solved."""
    rows = earlier_words(solved, places)
    if len(grown):
        rows[grown] = solve_alone(counts.cells_of_words(start + grown), rows[grown], fixed, scales)
    part.write(rows=rows)
