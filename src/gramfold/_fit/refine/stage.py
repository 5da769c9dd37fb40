"""Refine a word layer: a rough start, sweeps of weighted least squares, and an SVD of the result.

The stage takes the place of the layer's SVD1. With A and B the masses of words and contexts, each
scaled to a sum of 1, it factors A^½·X·Yᵀ·B^½ = U·S·Vᵀ and stores A^(−½)·U·S as `matrix` and
Vᵀ·B^(−½) as `components`. Their product is X·Yᵀ, the fitted pointwise mutual information.
"""

import math
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.types import Array
from gramfold._engine.blocks import Lazy, map_rows, task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import run_blocks, write_matrix
from gramfold._fit.refine.cells import (
    Cells,
    Solution,
    start_from_earlier,
    start_from_svd,
    write_cells,
)
from gramfold._fit.refine.kernels import (
    MASS_POWER,
    RESOLUTION,
    FixedAxes,
    FixedSide,
    VectorSums,
    balancing_turns,
    code_steps,
    fixed_side,
    solve_rows,
)
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step, Summary, in_role
from gramfold._fit.svd_layers import renormalizing_step
from gramfold._linalg import svd
from gramfold._linalg.lanes import HALF
from gramfold._linalg.projection import normalize_rows, square_root
from gramfold._model.ids import new_ranks
from gramfold._model.matrices import svd1_of
from gramfold._model.stack import Stack

_RIDGE = 30.0
# On a small corpus that ridge would outweigh the data, and shrink most dimensions to nothing.
_MOST_RIDGE_PER_WEIGHT = 0.1  # of the mean weight of a word's cells
_START_LENGTH = 2.0  # the root mean square of the lengths of the first context vectors
_STRIDE = 1.4  # over-relaxation: the other side will follow, so each solve goes a little too far
# An update keeps the context vectors until the text is this many times what they were fitted on.
_MOST_GROWTH = 1.25
# New words have no context vectors, so text that is full of them needs the contexts solved again.
_MOST_NEW_WORD_SHARE = 0.1

_LONGEST_MEAN = 0.99  # beyond this the words are all alike, and only rounding would be left


def refinement_step(
    recipe: Recipe, layer: Layer, sizes: Sizes, solver: str, earlier: Stack | None
) -> Step:
    """`earlier` is a refined model of the same recipe, whose solution is the start."""
    dim = sizes.width

    def write(writer: StageWriter, stack: Stack) -> Summary:
        sweeps, context_tokens = _sweeps(stack, earlier)
        cells = write_cells(writer, stack, dim, by_contexts=sweeps > 0)
        with svd.importing_dask_ml():
            if earlier:
                words, contexts = start_from_earlier(writer, cells, stack, earlier)
                words, contexts, losses = _alternate(writer, cells, words, contexts, sweeps)
            else:
                contexts = start_from_svd(writer, cells, dim)
                words, contexts, losses = _alternate(writer, cells, None, contexts, sweeps)
        return {
            "dim": _write_factors(writer, words, contexts, solver),
            "solver": "refined",
            "cells": cells.count,
            "losses": losses,
            "context_tokens": context_tokens,
        }

    earlier_solution = earlier.layers[0].stages["svd"] if earlier else None
    padded = dim + -dim % HALF
    # A worker holds the fixed side at two bytes a value, and twice while it arrives.
    state = 2 * 2 * max(sizes.words, sizes.columns) * padded + 20 * 8 * padded**2
    state = max(state, svd.tall_svd_bytes(dim))
    # About half of the counts become cells. They are kept twice, and shuffled in between.
    disk = 2.5 * sizes.source_bytes + 3 * 4 * (sizes.words + sizes.columns) * dim
    return Step(
        kind="refined",
        parents=lambda stack: [*(each.counts for each in stack.groups), earlier_solution],
        parameters={
            "dim": layer.dim,
            "sweeps": layer.sweeps,
            "group_weights": [group.weight for group in recipe.groups],
        },
        footprint=Footprint("refine", state, 3 * 4 * sizes.columns * dim, disk, SMALLER_VECTORS),
        write=write,
        attach=in_role("svd"),
        expected={"dim": dim},
    )


def _sweeps(stack: Stack, earlier: Stack | None) -> tuple[int, int]:
    """How many sweeps to make, and on how many tokens the context vectors are then fitted."""
    sweeps, tokens = stack.top.settings.sweeps, stack.vocabulary.summary["tokens"]
    if earlier is None:
        return sweeps, tokens
    context_tokens = earlier.layers[0].stages["svd"].summary["context_tokens"]
    grew_little = tokens <= _MOST_GROWTH * context_tokens
    if grew_little and _new_word_share(stack, earlier) <= _MOST_NEW_WORD_SHARE:
        return 0, context_tokens
    return math.ceil(sweeps / 2), tokens


def _new_word_share(stack: Stack, earlier: Stack) -> float:
    """The uses of the words that `earlier` lacks, for each token that was added to it."""
    is_new = new_ranks(stack.vocabulary, earlier.vocabulary) < 0
    uses = stack.vocabulary.array("counts")[:][is_new].sum()
    added = stack.vocabulary.summary["tokens"] - earlier.vocabulary.summary["tokens"]
    return float(uses / max(added, 1))


def _alternate(
    writer: StageWriter, cells: Cells, words: Solution | None, contexts: Solution, sweeps: int
) -> tuple[Solution, Solution, list[float]]:
    """Solve for the words, and then in each sweep for the contexts and for the words again.

    The losses are those after each sweep, for each unit of the cells' weight. Without a sweep,
    the one loss is that after the first solve.
    """
    ridge = min(_RIDGE, _MOST_RIDGE_PER_WEIGHT * cells.weight / cells.words.bounds[-1])

    def solve(new: Solution, old: Solution | None, fixed: Solution, stride: float) -> float:
        blocks = [(new, old, block, stride) for block in new.side.blocks]
        loss = sum(run_blocks(writer, new.step, _solve, blocks, _fix(fixed, old, ridge)))
        if old:
            old.remove()
        return float(loss / cells.weight)

    first = Solution(cells.words, "words-0")
    first_loss = solve(first, words, contexts, 1)
    words, losses = first, []
    for sweep in range(1, sweeps + 1):
        old_words, words = words, Solution(cells.words, f"words-{sweep}")
        old_contexts, contexts = contexts, Solution(cells.contexts, f"contexts-{sweep}")
        solve(contexts, old_contexts, old_words, _STRIDE)
        losses.append(solve(words, old_words, contexts, _STRIDE if sweep < sweeps else 1))
    return words, contexts, losses or [first_loss]


def _fix(fixed: Solution, moving: Solution | None, ridge: float) -> Any:
    """A task for the `FixedSide`. All that grows with the vocabulary is done block by block."""
    moments = fixed.moments()
    axes = task(_axes, after=[moments, moving.moments()] if moving else [moments])
    blocks = fixed.side.blocks
    steps = task(code_steps, after=[task(_largest, fixed, at, after=[axes]) for at in blocks])
    coded = [task(_coded, fixed, at, after=[axes, steps]) for at in blocks]
    return task(fixed_side, ridge, after=[moments, axes, steps, *coded])


def _axes(moments: VectorSums, moving: VectorSums | None = None) -> FixedAxes:
    if moving:
        return FixedAxes.of(moments, balancing_turns(moving.gram, moments.gram))
    scale = _START_LENGTH * math.sqrt(moments.rows / np.trace(moments.gram))
    return FixedAxes.of(moments, (np.eye(len(moments.gram)), scale * np.eye(len(moments.gram))))


def _largest(fixed: Solution, block: int, axes: FixedAxes) -> Array:
    return axes.largest(fixed.vectors(block))


def _coded(fixed: Solution, block: int, axes: FixedAxes, steps: Array) -> Array:
    return axes.codes(fixed.vectors(block), steps)


def _solve(
    fixed: FixedSide, new: Solution, old: Solution | None, block: int, stride: float
) -> float:
    masses = new.side.masses(block)
    start = old.vectors(block) if old else np.zeros((len(masses), len(fixed.into)), np.float32)
    vectors, loss = solve_rows(new.side.cells(block), masses, start, fixed, stride)
    new.write(block, vectors)
    return loss + (fixed.penalty if block == 0 else 0)


def _write_factors(writer: StageWriter, words: Solution, contexts: Solution, solver: str) -> int:
    """Store the SVD of the solution, and return its rank.

    With R·Rᵀ = Yᵀ·B·Y, the tall matrix A^½·X·R has the same U and S as the whole product.
    """
    [sums] = compute([contexts.moments()])
    root = square_root(sums.weighted_gram / sums.mass)
    found = svd.tall_svd(words.times(root, weighted=True), len(root), solver)
    values = found.singular_values
    rank = int((values > RESOLUTION * values.max(initial=0)).sum())
    if not rank:
        raise UsageError("the counts hold nothing that tells words apart; give more text")
    right = found.components[:rank].T
    components = compute([contexts.times(np.linalg.pinv(root).T @ right)])[0].T
    # An SVD leaves each axis's sign open. The sign of the skew hangs on no single entry.
    signs = np.array([1 if row**2 @ row >= 0 else -1 for row in components], np.float32)
    components *= signs[:, None]
    writer.write("components", components, ("dimension", "feature"))
    writer.write("singular_values", values[:rank], ("dimension",))
    rows = words.times(root @ right * signs)
    write_matrix(writer, rows.rechunk((writer.budget.rows(*rows.shape), -1), method="tasks"))
    return rank


def centering_step(layer: Layer, sizes: Sizes) -> Step:
    """Renormalising, for a refined layer: it also takes away what all words share."""

    def write(writer: StageWriter, stack: Stack) -> None:
        rows = svd1_of(stack, writer.budget)
        if layer.normalize:
            rows = map_rows(_centered, rows, _mean(rows, stack.vocabulary.array("counts")[:]))
        write_matrix(writer, rows)

    return replace(renormalizing_step(layer, sizes), kind="centered", write=write)


def _mean(rows: Lazy, counts: Array) -> Array:
    """The mean leans to frequent words. Then rare words keep a little of what they have in common,
    which puts the cosines of counted and of spelled vectors on one scale."""
    masses = counts**MASS_POWER
    [mean] = compute([da.from_array(masses / masses.sum(), rows.chunks[:1]) @ rows])
    return np.asarray(mean * (np.linalg.norm(mean) <= _LONGEST_MEAN), np.float32)


def _centered(rows: Array, mean: Array) -> Array:
    """A word that has no cell keeps its zeros."""
    return normalize_rows((rows - mean) * rows.any(axis=1, keepdims=True))
