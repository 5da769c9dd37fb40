"""Refinement by weighted least squares, against its dense reference."""

import numpy as np
import pytest
import reference_words as reference
import scipy.sparse
import zarr
from helpers import blocks_of, made_up_text

import gramfold
from gramfold import GramfoldError, Recipe

PLAIN = Recipe.load("refined").replace(dim=12, min_count=2, subsample=0.01, spelling=0)


def stages(model, store, kind):
    """The model's stages of this kind, opened as docs/formats.md describes them."""
    names = [name for name in model.info()["stages"] if name.startswith(f"{kind}-")]
    return [zarr.open_group(f"{store}/stages/{name}", mode="r") for name in names]


def losses_of(model):
    return model.info()["layers"][0]["losses"]


def dense_counts(stage):
    parts = tuple(stage[f"matrix/{name}"][:] for name in ("data", "indices", "indptr"))
    return scipy.sparse.csr_matrix(parts, tuple(stage["matrix"].attrs["shape"])).toarray()


@pytest.mark.parametrize("core", [2**15, 150])
def test_a_build_matches_the_reference_whatever_its_blocks(corpus, core, monkeypatch):
    monkeypatch.setattr("gramfold._fit.refine.cells.CORE_WORDS", core)
    models = {}
    for block in ("30kB", "100kB", "10MB"):
        with blocks_of(block):
            models[f"{block}.zarr"] = gramfold.build(corpus, f"{block}.zarr", PLAIN)
    first = models["30kB.zarr"]
    groups = counts_of(first, "30kB.zarr")
    assert len(first.words) > 180
    product, losses, rows = reference.refine(groups, 12, 2, core)
    vectors = reference.centered(rows, first.word_counts)
    for store, model in models.items():
        found, [solved] = model.vectors.compute(), stages(model, store, "refined")
        fitted = solved["matrix"][:] @ solved["components"][:]
        np.testing.assert_allclose(fitted, product, atol=0.05)
        np.testing.assert_allclose(losses_of(model), losses, rtol=2e-3)
        np.testing.assert_allclose(found @ found.T, vectors @ vectors.T, atol=0.02)
        np.testing.assert_allclose(found, first.vectors.compute(), atol=2e-3)


def test_the_loss_falls_with_each_sweep_and_finds_disjoint_topics(text):
    lines = [
        " ".join(f"{'abcd'[index % 4]}{word[1:]}" for word in line.split())
        for index, line in enumerate(text.splitlines())
    ]
    model = gramfold.build(lines, "s.zarr", PLAIN, sweeps=8)
    losses = losses_of(model)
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
    losses = np.array(losses_of(model))
    assert (np.diff(losses) <= 1e-4 * losses[0]).all()


def test_a_dimension_above_the_rank_is_refused():
    with pytest.raises(GramfoldError, match="`dim` 50 is above the rank"):
        gramfold.build(["a b c"] * 9, "s.zarr", "refined", dim=50, subsample=0)


def counts_of(model, store):
    window, left, right = map(dense_counts, stages(model, store, "counts"))
    return [(window / 2520, 1), (left, 0.5), (right, 0.5)]


def solution_of(model, store):
    [solved] = stages(model, store, "refined")
    return solved["matrix"][:], solved["components"][:].T


def test_an_earlier_solution_saves_a_sweep(text):
    more = made_up_text(200, 440).splitlines()
    earlier = gramfold.build(text.splitlines(), "old.zarr", PLAIN)
    cold = gramfold.build(text.splitlines() + more, "cold.zarr", PLAIN)
    with blocks_of("100kB"):
        warm = gramfold.update("old.zarr", more, name="warm")
    assert len(warm.words) > len(earlier.words)
    f, t, a, b = reference.cells(counts_of(warm, "old.zarr"))
    x, y = reference.balanced(*solution_of(warm, "old.zarr"))
    loss = reference.loss(f, t, a, b, x, y, min(30, 0.1 * f.sum() / len(f))) / f.sum()
    assert loss < min(losses_of(cold)[0], 1.01 * losses_of(cold)[1])
    assert warm.vectors.compute().any(axis=1).all()


@pytest.mark.parametrize("block", ["30kB", "10MB"])
def test_an_update_solves_the_words_that_have_grown_by_an_eighth(text, block):
    model = gramfold.build(text.splitlines(), "s.zarr", PLAIN)
    solved_uses = dict(zip(model.words, model.word_counts, strict=True))
    first_counts = counts_of(model, "s.zarr")
    first_f, *_ = reference.cells(first_counts)
    group_starts = np.cumsum([0, *(counts.shape[1] for counts, _ in first_counts[:-1])])
    group_weights = np.add.reduceat(first_f.sum(axis=0), group_starts)
    word_mass = (first_counts[0][0].sum(axis=1) ** 0.6).sum()
    ridge = min(30, 0.1 * first_f.sum() / len(first_f))
    for seed in (1, 2):  # so that small growths add up
        old_x, _ = solution_of(model, "s.zarr")
        old_rows = dict(zip(model.words, old_x, strict=True))
        more = made_up_text(90, 440, seed=seed).splitlines()
        with blocks_of(block):
            model = gramfold.update("s.zarr", more, overwrite=True)
        words, (x, y) = np.array(model.words), solution_of(model, "s.zarr")
        has_grown = model.word_counts > 1.125 * np.array([solved_uses.get(w, 0) for w in words])
        solved_uses |= zip(words[has_grown], model.word_counts[has_grown], strict=True)
        assert 10 < has_grown.sum() < len(words) - 10
        np.testing.assert_array_equal(x[~has_grown], [old_rows[w] for w in words[~has_grown]])

        groups = counts_of(model, "s.zarr")
        f, t, *_ = reference.cells(groups)
        a = groups[0][0].sum(axis=1) ** 0.6 / word_mass
        masses = [counts.sum(axis=0) ** 0.6 for counts, _ in groups]
        b = np.concatenate([m / m.sum() * w for m, w in zip(masses, group_weights, strict=True)])
        _, balanced_y = reference.balanced(old_x, y)
        start = np.array([old_rows.get(w, 0 * x[0]) for w in words]) @ y.T
        start = start @ np.linalg.pinv(balanced_y.T)
        expected = reference.solve(f, t, a, b, start, balanced_y, ridge, 1, steps=4)
        np.testing.assert_allclose(
            (x @ y.T)[has_grown], (expected @ balanced_y.T)[has_grown], atol=0.05
        )


def test_context_vectors_can_be_added_without_normalising(corpus):
    model = gramfold.build(corpus, "s.zarr", PLAIN.replace(add_context=True, normalize=False))
    [stage], values, words = stages(model, "s.zarr", "refined"), model.singular_values, model.words
    both = stage["matrix"][:] / values + stage["components"][:, : len(words)].T
    np.testing.assert_allclose(model.vectors.compute(), both * values**0.3, atol=1e-4)


def test_topics_is_refined_with_a_rotation():
    assert Recipe.load("topics") == Recipe.load("refined").replace(rotation="fast-varimax")
