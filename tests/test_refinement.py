"""Refinement by weighted least squares, against its dense reference."""

import tracemalloc

import dask
import numpy as np
import pytest
import reference_words as reference
import scipy.sparse
from helpers import blocks_of, made_up_text
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError, Recipe
from gramfold._engine.workspace import Workspace
from gramfold._fit.pipeline import Pipeline
from gramfold._fit.refine import stage as refine
from gramfold._fit.refine.kernels import (
    FixedAxes,
    GroupTotals,
    VectorSums,
    cells_of,
    code_steps,
    fixed_side,
    solve_rows,
    unpack,
)

PLAIN = Recipe.load("refined").replace(dim=12, min_count=2, subsample=0.01, spelling=0)


def solved(model):
    stage = model._contents.stack.top.stages["svd"]
    return stage.array("matrix")[:] @ stage.array("components")[:], stage.summary["losses"]


def dense_cells(cells):
    weights, targets = np.empty((2, cells.nnz), np.float32)
    unpack(cells.data, weights.view(np.uint32), targets)
    layout = (cells.indices, cells.indptr)
    return [
        scipy.sparse.csr_matrix((v, *layout), cells.shape).toarray() for v in (weights, targets)
    ]


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 31, 32, 70]), st.sampled_from([1, 1.4]))
def test_cells_and_one_solve_match_the_reference(seed, dim, stride):
    random = np.random.default_rng(seed)
    # Rows of every length, with counts from far below the floor to far above the cap.
    counts = np.exp(random.uniform(0, 13, (9, 75))).astype(np.int32)
    counts *= random.random(counts.shape) < np.linspace(0, 1, 9)[:, None]
    totals = GroupTotals(counts.sum(axis=0, dtype=float), 60, 0.5)
    rows = cells_of([scipy.sparse.csr_matrix(counts)], [totals])
    cells = scipy.sparse.csr_matrix((rows.cells, rows.indices, rows.indptr), counts.shape)
    f, t = dense_cells(cells)
    expected_f, expected_t, a, b = reference.cells([(counts / 60, 0.5)])
    np.testing.assert_allclose(rows.row_sums, counts.sum(axis=1) / 60)
    np.testing.assert_array_equal(rows.column_lengths, (expected_f > 0).sum(axis=0))
    np.testing.assert_allclose(f, expected_f, rtol=2**-8)
    np.testing.assert_allclose(t, expected_t, atol=5e-4)

    x, y = (random.standard_normal((rows, dim)).astype(np.float32) for rows in counts.shape)
    turns = np.eye(dim) / 2, np.eye(dim) * 2
    moments, blocks = VectorSums.of(y, b), [y[:40], y[40:]]
    axes = FixedAxes.of(moments, turns)
    steps = code_steps(*map(axes.largest, blocks))
    fixed = fixed_side(3, moments, axes, steps, *(axes.codes(each, steps) for each in blocks))
    found, loss = solve_rows((cells.indptr, cells.indices, cells.data), a, x, fixed, stride)
    expected = reference.solve(f, t, a, b, x / 2.0, y * 2.0, 3, stride)
    np.testing.assert_allclose(found / 2, expected, atol=1e-3)
    expected_loss = reference.loss(f, t, a, b, expected, y * 2.0, 3)
    assert loss + fixed.penalty == pytest.approx(expected_loss, rel=1e-3)


def test_a_build_matches_the_reference_whatever_its_blocks(corpus):
    models = []
    for block in ("30kB", "100kB", "10MB"):
        with blocks_of(block):
            models.append(gramfold.build(corpus, f"{block}.zarr", PLAIN))
    stack = models[0]._contents.stack
    groups = [
        (each.counts.sparse()[:].toarray() / each.group.unit, each.group.weighting.factor)
        for each in stack.groups
    ]
    product, losses, rows = reference.refine(groups, 12, 2)
    vectors = reference.centered(rows, stack.vocabulary.array("counts")[:])
    for model in models:
        found = model.vectors.compute()
        # The reference does not round the cells' weights to eight bits.
        np.testing.assert_allclose(solved(model)[0], product, atol=0.05)
        np.testing.assert_allclose(solved(model)[1], losses, rtol=2e-3)
        np.testing.assert_allclose(found @ found.T, vectors @ vectors.T, atol=0.02)
        np.testing.assert_allclose(found, models[0].vectors.compute(), atol=2e-3)


def test_the_loss_falls_with_each_sweep_and_finds_disjoint_topics(text):
    lines = [
        " ".join(f"{'abcd'[index % 4]}{word[1:]}" for word in line.split())
        for index, line in enumerate(text.splitlines())
    ]
    model = gramfold.build(lines, "s.zarr", PLAIN, sweeps=8)
    losses = solved(model)[1]
    assert len(losses) == 8
    assert (np.diff(losses) < 0).all()
    assert {word[0] for word, _ in model.neighbors("a1")} == {"a"}


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:the corpus is too small")
@pytest.mark.parametrize(
    "lines",
    [["a a"], ["a b"], ["a b " * 3000], ["a b", "c d", "alone"], ["the same line again"] * 50],
    ids=["one word", "one pair", "two words", "a word without neighbours", "one line"],
)
def test_degenerate_corpora_give_finite_vectors(lines):
    recipe = Recipe.load("refined").replace(min_count=1, subsample=0, sweeps=6)
    model = gramfold.build(lines, "s.zarr", recipe)
    lengths = np.linalg.norm(model.vectors.compute(), axis=1)
    np.testing.assert_allclose(lengths, [word != "alone" for word in model.words], atol=1e-5)
    losses = np.array(solved(model)[1])
    assert (np.diff(losses) <= 1e-4 * losses[0]).all()


def test_a_dimension_above_the_rank_is_refused():
    with pytest.raises(GramfoldError, match="`dim` 50 is above the rank"):
        gramfold.build(["a b c"] * 9, "s.zarr", "refined", dim=50, subsample=0)


def test_a_stopped_build_goes_on_from_its_last_solved_block(corpus, monkeypatch):
    solve, steps = refine._solve, []

    def stopping(fixed, new, old, block, stride):
        steps.append((new.step, block))
        if steps[-1] == ("contexts-2", 1) and steps.count(steps[-1]) == 1:
            raise KeyError("stopped")
        return solve(fixed, new, old, block, stride)

    with blocks_of("100kB"):
        clean = gramfold.build(corpus, "clean.zarr", PLAIN)
        monkeypatch.setattr(refine, "_solve", stopping)
        with pytest.raises(KeyError, match="stopped"):
            gramfold.build(corpus, "s.zarr", PLAIN)
        before = len(steps)
        resumed = gramfold.build(corpus, "s.zarr", PLAIN)
    assert {step for step, _ in steps[before:]} == {"contexts-2", "words-2"}
    np.testing.assert_array_equal(resumed.vectors.compute(), clean.vectors.compute())


def test_an_earlier_solution_saves_a_sweep(text):
    more = made_up_text(200, 440).splitlines()
    earlier = gramfold.build(text.splitlines(), "old.zarr", PLAIN)
    cold = gramfold.build(text.splitlines() + more, "cold.zarr", PLAIN)
    with blocks_of("100kB"):
        warm = gramfold.update("old.zarr", more, name="warm")
    assert len(warm.words) > len(earlier.words)
    [loss] = solved(warm)[1]
    assert loss < min(solved(cold)[1][0], 1.01 * solved(cold)[1][1])
    assert warm.vectors.compute().any(axis=1).all()


def test_context_vectors_can_be_added_without_normalising(corpus):
    model = gramfold.build(corpus, "s.zarr", PLAIN.replace(add_context=True, normalize=False))
    stage = model._contents.stack.top.stages["svd"]
    values, words = stage.array("singular_values")[:], len(model.words)
    both = stage.array("matrix")[:] / values + stage.array("components")[:][:, :words].T
    np.testing.assert_allclose(model.vectors.compute(), both * values**0.3, atol=1e-4)


def test_the_stages_stay_within_their_predicted_memory(monkeypatch):
    """On one thread, this process is the client and one worker, beyond their baselines."""
    block, peaks, stage = 2**19, {}, Workspace.stage

    def measured(self, kind, write, **options):
        tracemalloc.start()
        finished = stage(self, kind, write, **options)
        peaks[options.get("label", kind)] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return finished

    recipe = PLAIN.replace(dim=64, sweeps=1, spelling=0.5, min_count=1)
    ranks = np.exp(np.random.default_rng(0).uniform(0, np.log(9000), (2000, 20))).astype(int)
    lines = [" ".join(f"word{rank}" for rank in line) for line in ranks]
    gramfold.build(lines[:50], "warm.zarr", recipe)  # imports are part of the baseline
    monkeypatch.setattr(Workspace, "stage", measured)
    with dask.config.set(num_workers=1), blocks_of(block):
        model = gramfold.build(lines, "s.zarr", recipe)
    steps = Pipeline(recipe, ranks.size, len(model.words), "auto", "auto").footprints()
    predicted = {need.step: need.blocks * block + need.state + need.client for need in steps}
    for step in ("refine", "renormalise, span 1", "spelling"):
        assert peaks[step] <= predicted[step], step
