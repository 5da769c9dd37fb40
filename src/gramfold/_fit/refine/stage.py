"""Refine a word layer: a rough start, sweeps of weighted least squares, and an SVD of the result.

The stage takes the place of the layer's SVD1. With A and B the masses of the core's words and of
the contexts, each scaled to a sum of 1, it factors A^½·X·Yᵀ·B^½ = U·S·Vᵀ and stores A^(−½)·U·S as
`matrix` and Vᵀ·B^(−½) as `components`. Their product is X·Yᵀ, the fitted pointwise mutual
information. The words beyond the core are solved once, when the contexts are final.
"""

import itertools
import math
from dataclasses import asdict, replace
from typing import Any

import dask.array as da
import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.types import Array, Summary
from gramfold._engine.blocks import Lazy, map_rows, shared, task
from gramfold._engine.execute import compute, thread_pools
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, StageWriter
from gramfold._engine.workspace import assemble, run_blocks, write_matrix
from gramfold._fit.refine.cells import CORE_WORDS, Cells, Counts, Scales, block_bounds, write_cells
from gramfold._fit.refine.growth import keeps_contexts, write_grown_words
from gramfold._fit.refine.kernels import (
    MASS_POWER,
    RESOLUTION,
    FixedAxes,
    FixedSide,
    VectorSums,
    balancing_turns,
    solve_rows,
)
from gramfold._fit.refine.solution import Solution, solve_alone, start_from_earlier, start_from_svd
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step, in_role
from gramfold._fit.svd_layers import renormalizing_step
from gramfold._linalg import svd
from gramfold._linalg.lanes import HALF
from gramfold._linalg.projection import normalize_rows, square_root
from gramfold._model.matrices import svd1_of
from gramfold._model.stack import Stack

_START_LENGTH = 2.0  # the root mean square of the lengths of the first context vectors
_STRIDE = 1.4  # over-relaxation: the other side will follow, so each solve goes a little too far
_STEPS = 2  # of conjugate gradients; more sweeps gain more than more steps do
_LONGEST_MEAN = 0.99  # beyond this the words are all alike, and only rounding would be left


def refinement_step(
    recipe: Recipe, layer: Layer, sizes: Sizes, solver: str, earlier: Stack | None
) -> Step:
    """`earlier` is a refined model of the same recipe, whose solution is the start."""
    dim = sizes.width

    def write(writer: StageWriter, stack: Stack) -> Summary:
        if earlier and keeps_contexts(stack, earlier):
            return write_grown_words(writer, stack, earlier)
        counts = Counts.of(stack)
        cells = write_cells(writer, counts, dim)
        if earlier:
            first_words, contexts = start_from_earlier(writer, cells, stack, earlier)
        else:
            first_words, contexts = None, start_from_svd(writer, cells, dim)
        sweeps = math.ceil(layer.sweeps / 2) if earlier else layer.sweeps
        with svd.importing_dask_ml():  # the solves seldom wait for the interpreter that it holds
            words, contexts, losses = _alternate(writer, cells, first_words, contexts, sweeps)
        with thread_pools().limit(limits=1):  # to wake BLAS's threads takes longer than this
            turn = _write_factors(writer, words, contexts, solver)
        _write_words(writer, counts, cells, words, contexts, turn)
        writer.write("solved_uses", stack.vocabulary.array("counts")[:], ("row",))
        return {
            "dim": turn.shape[1],
            "solver": "refined",
            "cells": cells.count,
            "losses": losses,
            "context_tokens": stack.vocabulary.summary["tokens"],
            "scales": asdict(cells.scales),
        }

    earlier_solution = earlier.layers[0].stages["svd"] if earlier else None
    padded = dim + -dim % HALF
    # A worker holds the fixed side at two bytes a value, and twice while it arrives.
    state = 2 * 2 * max(min(sizes.words, CORE_WORDS), sizes.columns) * padded + 20 * 8 * padded**2
    state = max(state, svd.tall_svd_bytes(dim))
    # About half of the counts become cells, which are kept twice.
    disk = sizes.source_bytes + 3 * 4 * (sizes.words + sizes.columns) * dim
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
        revision=3,
    )


def _alternate(
    writer: StageWriter, cells: Cells, words: Solution | None, contexts: Solution, sweeps: int
) -> tuple[Solution, Solution, list[float]]:
    """Solve for the words, and then in each sweep for the contexts and for the words again.

    The losses are those after each sweep, for each unit of the cells' weight.
    """

    def solve(new: Solution, old: Solution | None, fixed: Solution, stride: float) -> float:
        blocks = [(new, old, block, stride) for block in new.side.blocks]
        loss = sum(run_blocks(writer, new.step, _solve, blocks, _fix(fixed, old, cells)))
        if old:
            (writer.scratch.folder / old.step).remove()
        return float(loss / sum(cells.scales.group_weights))

    first = Solution(cells.words, "words-0")
    solve(first, words, contexts, 1)
    words, losses = first, []
    for sweep in range(1, sweeps + 1):
        old_words, words = words, Solution(cells.words, f"words-{sweep}")
        old_contexts, contexts = contexts, Solution(cells.contexts, f"contexts-{sweep}")
        solve(contexts, old_contexts, old_words, _STRIDE)
        losses.append(solve(words, old_words, contexts, _STRIDE if sweep < sweeps else 1))
    return words, contexts, losses


def _fix(fixed: Solution, moving: Solution | None, cells: Cells) -> Any:
    """A task for the `FixedSide`."""
    moments = [each.moments() for each in (fixed, moving) if each]
    axes = task(_axes, cells.scales.ridge, after=moments)
    coded = [task(_coded, fixed, block, after=[axes]) for block in fixed.side.blocks]
    return task(FixedSide, after=[axes, *coded])


def _axes(ridge: float, fixed: VectorSums, moving: VectorSums | None = None) -> FixedAxes:
    if moving:
        return FixedAxes.of(fixed, balancing_turns(moving.gram, fixed.gram), ridge)
    same = np.eye(len(fixed.gram))
    scale = _START_LENGTH * math.sqrt(fixed.rows / np.trace(fixed.gram))
    return FixedAxes.of(fixed, (same, scale * same), ridge)


def _coded(fixed: Solution, block: int, axes: FixedAxes) -> Array:
    return axes.codes(fixed.vectors(block))


def _solve(
    fixed: FixedSide, new: Solution, old: Solution | None, block: int, stride: float
) -> float:
    side, start = new.side, old.vectors(block) if old else None
    vectors, loss = solve_rows(side.cells(block), side.masses(block), start, fixed, stride, _STEPS)
    new.write(block, vectors)
    return loss + (fixed.axes.penalty if block == 0 else 0)


def _write_factors(writer: StageWriter, words: Solution, contexts: Solution, solver: str) -> Array:
    """Store S and V of the solution's SVD, and return the map from X to A^(−½)·U·S.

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
    signs = np.where(np.einsum("ij,ij,ij->i", *[components] * 3) >= 0, 1, -1).astype(np.float32)
    components *= signs[:, None]
    writer.write("components", components, ("dimension", "feature"))
    writer.write("singular_values", values[:rank], ("dimension",))
    return np.asarray(root @ right * signs, np.float32)


def _write_words(
    writer: StageWriter,
    counts: Counts,
    cells: Cells,
    core: Solution,
    contexts: Solution,
    turn: Array,
) -> None:
    """Store the core's vectors, and solve for the other words straight from their counts."""
    bounds, fixed = core.side.bounds, None
    if len(rarer := counts.row_lengths[bounds[-1] :]):
        # Their tasks hold the counts as well as the cells.
        bounds = bounds + [bounds[-1] + at for at in block_bounds(writer, 2 * rarer, len(turn))[1:]]
        fixed = _fix(contexts, core, cells)
    ranges = list(itertools.pairwise(bounds))
    parts = [writer.scratch.part(f"rows/{start}") for start, _ in ranges]
    blocks = [(core, cells.scales, *rows, part) for rows, part in zip(ranges, parts, strict=True)]
    cell_folders = [([writer.scratch.folder / name], ()) for name in ("words", "contexts")]
    common = shared(counts), fixed, shared(turn)
    run_blocks(writer, "rows", _write_word_rows, blocks, *common, spent=cell_folders)
    target = writer.create("matrix", (bounds[-1], turn.shape[1]), "float32", ("row", "dimension"))
    assemble(writer, parts, rows=(target, np.diff(bounds).tolist()))


def _write_word_rows(
    counts: Counts,
    fixed: FixedSide,
    turn: Array,
    core: Solution,
    scales: Scales,
    start: int,
    stop: int,
    part: Part,
) -> None:
    if start < core.side.bounds[-1]:
        vectors = core.vectors(core.side.bounds.index(start))
    else:
        vectors = solve_alone(counts.cells(start, stop), None, fixed, scales)
    part.write(rows=vectors @ turn)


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
