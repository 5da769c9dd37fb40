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
    window, left, right = map(dense_counts, stages(first, "30kB.zarr", "counts"))
    groups = [(window / 2520, 1), (left, 0.5), (right, 0.5)]
    assert len(window) > 180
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


def test_an_earlier_solution_saves_a_sweep(text):
    more = made_up_text(200, 440).splitlines()
    earlier = gramfold.build(text.splitlines(), "old.zarr", PLAIN)
    cold = gramfold.build(text.splitlines() + more, "cold.zarr", PLAIN)
    with blocks_of("100kB"):
        warm = gramfold.update("old.zarr", more, name="warm")
    assert len(warm.words) > len(earlier.words)
    [loss] = losses_of(warm)
    assert loss < min(losses_of(cold)[0], 1.01 * losses_of(cold)[1])
    assert warm.vectors.compute().any(axis=1).all()


def test_context_vectors_can_be_added_without_normalising(corpus):
    model = gramfold.build(corpus, "s.zarr", PLAIN.replace(add_context=True, normalize=False))
    [stage], values, words = stages(model, "s.zarr", "refined"), model.singular_values, model.words
    both = stage["matrix"][:] / values + stage["components"][:, : len(words)].T
    np.testing.assert_allclose(model.vectors.compute(), both * values**0.3, atol=1e-4)


def test_topics_is_refined_with_a_rotation():
    assert Recipe.load("topics") == Recipe.load("refined").replace(rotation="fast-varimax")
