"""Dask arrays carry the matrices, dask-ml decomposes them, and no setting is idle."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import reference
import scipy.sparse
from dask_ml.decomposition import TruncatedSVD
from helpers import SMALL, call

import gramfold
from gramfold import GramfoldError, Layer, Recipe, diagnostics

PRESETS = sorted(
    each.name.removesuffix(".toml") for each in (files("gramfold") / "presets").iterdir()
)


@pytest.fixture
def decomposed(monkeypatch):
    """What dask-ml is given: for each matrix, its rows without the column of padding."""
    matrices, fit = [], TruncatedSVD.fit

    def noting(self, matrix):
        assert isinstance(matrix, da.Array)
        matrices.append(matrix.compute()[:, :-1])
        return fit(self, matrix)

    monkeypatch.setattr(TruncatedSVD, "fit", noting)
    return matrices


@pytest.mark.parametrize("preset", PRESETS)
def test_dask_ml_decomposes_the_tall_matrices_of_every_preset(corpus, decomposed, preset):
    recipe = Recipe.load(preset)
    layers = [
        replace(layer, dim=6, samples=900 if layer.span > 1 else "all") for layer in recipe.layers
    ]
    model = gramfold.build(corpus, "s.zarr", recipe, layers=layers, contexts=20)
    given = iter(decomposed)
    for settings, layer in zip(layers, model.layers, strict=True):
        tall = next(given)
        assert tall.shape == (len(layer.keys), 6)
        np.testing.assert_allclose(np.linalg.svdvals(tall), layer.singular_values, rtol=1e-5)
        if settings.rotation == "svd":
            np.testing.assert_allclose(next(given), layer.svd1.compute(), atol=1e-6)
    assert next(given, None) is None


def test_tsqr_gives_dask_ml_the_stored_matrix_of_1500_columns(corpus, decomposed):
    options = {"inputs": "stored", "solver": "tsqr", "samples": 200, "dim": 5}
    model = gramfold.build(corpus, "s.zarr", "1layer", **options)
    assert model.inputs.shape == (200, 1500)
    np.testing.assert_array_equal(decomposed[0], model.inputs.compute())
    assert any(name.startswith("inputs-") for name in model.info()["stages"])


@pytest.mark.parametrize("inputs", ["stored", "implicit"])
@pytest.mark.parametrize("preset", ["1layer", "focal"])
def test_the_matrix_of_trigrams_is_a_dask_array(corpus, preset, inputs):
    model = gramfold.build(corpus, "s.zarr", preset, inputs=inputs, samples=50, dim=3, contexts=20)
    rows = reference.side_by_side(
        model.table.compute().toarray(), model.layers[0].word_ids.compute()
    )
    rows *= np.repeat(model.recipe.layers[0].weights or [1] * 3, rows.shape[1] // 3)
    assert isinstance(model.inputs, da.Array)
    np.testing.assert_allclose((model.inputs.T @ model.inputs).compute(), rows.T @ rows, atol=1e-4)


def test_a_choice_of_methods_applies_to_a_finished_model_too(corpus):
    gramfold.build(corpus, "s.zarr", SMALL["one"])
    for methods in ({"inputs": "implicit"}, {"solver": "tsqr"}, {"inputs": "stored"}):
        [layer] = gramfold.build(corpus, "s.zarr", SMALL["one"], **methods).info()["layers"]
        assert {key: layer[key] for key in methods} == methods


OPERATIONS = {
    "the sum": lambda x: x.sum(),
    "the sums of rows": lambda x: x.sum(axis=1),
    "the means of columns": lambda x: x.mean(axis=0),
    "the maximum": lambda x: x.max(),
    "the maxima of columns": lambda x: x.max(axis=0),
    "a slice": lambda x: x[5:300:2, 3:9],
    "a row": lambda x: x[7],
    "the transpose": lambda x: x.T,
    "a product with a dense matrix": lambda x: x @ np.eye(x.shape[1], 3),
    "a product with itself": lambda x: x.T @ x,
}


@pytest.mark.parametrize("name", ["counts", "table"])
def test_sparse_matrices_behave_as_dask_arrays(store, name):
    lazy = getattr(gramfold.load(store, "one"), name)
    matrix = lazy.compute()
    assert isinstance(lazy, da.Array)
    assert isinstance(matrix, scipy.sparse.csr_matrix)
    assert (lazy[:9].T.compute() != matrix[:9].T).nnz == 0
    lazy, dense = lazy.rechunk((150, -1)), matrix.toarray()
    for label, operation in OPERATIONS.items():
        found = operation(lazy).compute()
        found = found.todense() if hasattr(found, "todense") else found
        np.testing.assert_allclose(found, operation(dense), rtol=1e-5, err_msg=label)
    np.testing.assert_allclose(diagnostics.correlations(lazy), np.corrcoef(dense.T), atol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("refined", {"solver": "tsqr"}),
        ("refined", {"inputs": "stored"}),
        ("refined", {"weighting": "tfidf"}),
        ("refined", {"smoothing": 0.75}),
        ("refined", {"shift": 5}),
        ("refined", {"normalize_table": True}),
        ("refined", {"tolerance": 0.1}),
        ("refined", {"normalize": False}),
        ("words", {"inputs": "implicit"}),
        ("words", {"shift": 5}),
        ("2layer", {"smoothing": 0.75}),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused_before_any_work(corpus, recipe, settings):
    [key] = settings
    with pytest.raises(GramfoldError, match=f"^`{key}` .*; leave it out"):
        gramfold.build(corpus, "s.zarr", recipe, **settings)
    assert not Path("s.zarr").exists()


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_an_idle_setting_in_a_file_is_refused_too(corpus, flags):
    Path("mine.toml").write_text("[[layers]]\nsamples = 50")
    result = call("build", corpus, "-o", "s.zarr", "--recipe", "mine.toml", *flags)
    assert result.returncode
    assert "a layer of span 1 takes every word" in result.stderr


def test_what_a_preset_brings_is_not_refused(corpus):
    for name, settings in (("words", {"weighting": "sqrt"}), ("ppmi", {"spelling": 0.5})):
        assert gramfold.build(corpus, "s.zarr", name, dim=4, **settings).vectors.shape[1] == 4


CHANGES = {
    "keep_case": True,
    "min_count": 9,
    "max_vocab": 70,
    "contexts": 9,
    "window": 3,
    "distance": "linear",
    "sides": "separate",
    "edges": True,
    "subsample": 0.02,
    "seed": 1,
    "weighting": "cca",
    "smoothing": 0.5,
    "shift": 1.5,
    "normalize_table": True,
    "groups": [{"kind": "suffixes"}],
    "dim": 3,
    "samples": 90,
    "sampling": "frequent",
    "weights": [1, 2],
    "exponent": 0.5,
    "add_context": True,
    "normalize": False,
    "rotation": "varimax",
    "sweeps": 3,
    "spelling": 0.5,
}
KINDS = {"svd": Layer(), "refined": Layer(sweeps=1), "phrases": Layer(span=2, samples=200)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_setting_changes_the_vectors_or_is_refused(text, kind):
    lines = [
        f"{line.capitalize()} ending{at % 9}" for at, line in enumerate(text.splitlines()[:60])
    ]
    layer = replace(KINDS[kind], dim=4, rotation="none")
    recipe = Recipe.load("ppmi").replace(layers=[layer], contexts=40, subsample=0.01)
    usual = gramfold.build(lines, "s.zarr", recipe).vectors.compute()
    for key, value in CHANGES.items():
        if kind == "phrases" and not hasattr(layer, key):
            continue  # it reads the same table as a layer of kind "svd"
        try:
            model = gramfold.build(lines, "s.zarr", recipe, name=key, **{key: value})
        except GramfoldError as error:
            assert key in str(error)  # noqa: PT017
        else:
            found = model.vectors.compute()
            assert found.shape != usual.shape or np.abs(found - usual).max() > 1e-3, key


@pytest.mark.filterwarnings("ignore:the corpus is too small")
@pytest.mark.parametrize("recipe", [None, "syntax"])
def test_thirty_words_are_enough(recipe):
    text = (
        "The cat sat on the mat and the dog lay on the rug. A bird sang in the tree while the sun "
        "rose over the quiet hills beyond our town."
    )
    for _ in range(2):
        model = gramfold.build([text], "s.zarr", recipe)
    assert all(word in model for word in ("cat", "hills"))
    assert np.linalg.norm(model.vectors.compute(), axis=1).min() > 0.99
