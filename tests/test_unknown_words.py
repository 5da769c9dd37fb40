"""Queries of a refined model: words by their spelling, and the fitted table."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference_documents
import reference_words
import zarr
from helpers import TRIGRAMS, call

import gramfold
from gramfold import GramfoldError

SPELLED = "'a12x' is not in the vocabulary; its vector is from spelling alone"
UNSPELLED = "'øøø' is not in the vocabulary, and no part of its spelling is known"


@pytest.fixture(scope="module")
def path(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("spelling") / "s.zarr"
    recipe = gramfold.Recipe.load("refined").replace(dim=10)
    gramfold.build(corpus, path, recipe, layers=(*recipe.layers, TRIGRAMS))
    return path


@pytest.fixture
def model(path):
    return gramfold.load(path)


@pytest.fixture
def spelled(path):
    root = zarr.open_group(path, mode="r")
    stage = root[f"stages/{root['models/refined'].attrs['layers'][0]['spelling']}"]
    ngrams = reference_words.ngram_matrix(["a12x"], stage["keys"][:].tolist())
    return reference_words.unit(ngrams @ stage["ngram_vectors"][:].astype(float))[0]


def test_every_query_spells_and_says_so(model, spelled, path):
    assert "a12x" not in model
    with pytest.warns(UserWarning, match=SPELLED):
        np.testing.assert_allclose(model["A12x"], spelled, atol=1e-6)
    with pytest.warns(UserWarning, match=SPELLED):
        found = model.neighbors("a12x")
    assert [key for key, _ in found] == [key for key, _ in model.neighbors(spelled)]
    with pytest.warns(UserWarning, match=SPELLED):
        assert model.similarity("a12x", found[0][0]) == pytest.approx(found[0][1], abs=1e-5)
    with pytest.warns(UserWarning, match=SPELLED):
        assert len(model.analogy("a0", "b0", "a12x")) == 10
    assert model.search("a12x", ["b0", "a12x"])[0][:2] == (1, pytest.approx(1))
    result = call("neighbors", path, "a12x", "--json")
    assert SPELLED in result.stderr
    assert json.loads(result.stdout)[0]["key"] == found[0][0]


def test_a_word_without_a_known_ngram_gets_a_message(model):
    with pytest.raises(GramfoldError, match=UNSPELLED):
        model["øøø"]
    with pytest.warns(UserWarning, match=UNSPELLED):
        assert not model.transform(["øøø"]).any()


def test_a_spelled_word_fills_its_slot_under_a_phrase_layer(model, spelled):
    top = model.layers[1]
    projected = np.r_[model["b0"], spelled, model["c0"]] @ top.components.T
    known = np.r_[model["b0"], model["a0"], model["c0"]] @ top.components.T
    with pytest.warns(UserWarning, match=SPELLED):
        vector, other = model.transform(["b0 a12x c0", "b0 a0 c0"])
    cosine = reference_documents.unit(projected) @ reference_documents.unit(known)
    assert vector @ other == pytest.approx(cosine, abs=1e-5)  # the rotation keeps angles
    rows = model.embed(["b0 a12x c0 øøø"])
    np.testing.assert_allclose(rows[1], vector, atol=1e-5)
    assert rows.unknown.tolist() == [False, True, False, True]
    assert rows.spelled.tolist() == [False, True, False, False]
    assert (rows.unknown_rate, rows.spelled_rate) == (0.5, 0.25)


def test_spelled_words_count_in_a_texts_vector_after_the_store_is_gone(path, spelled, text):
    model = gramfold.load(shutil.copytree(path, "copy.zarr"))
    vectors = dict(zip(model.words, model.layers[0].vectors.compute(), strict=True))
    fitted = pickle.dumps(gramfold.DocumentVectorizer(model).fit([]))
    shutil.rmtree("copy.zarr")
    corpus, texts = [line.split() for line in text.splitlines()], [["b0", "a12x", "øøø"], ["øøø"]]
    expected = reference_documents.weighted_vectors(corpus, vectors, texts, {"a12x": spelled})
    np.testing.assert_allclose(pickle.loads(fitted).transform(texts), expected, atol=1e-5)
    Path("t.txt").write_text("a12x øøø b0")
    assert "1 of those have vectors from spelling" in call("embed", path, "t.txt", "-o", "o").stdout
    assert np.load("o")["spelled"].tolist() == [True, False, False]


def test_a_refined_model_is_described(model, path):
    losses = model.info()["layers"][0]["losses"]
    assert all(f"{loss:.6g}" in call("info", path).stdout for loss in losses)
    words = model.words[:40]
    root = zarr.open_group(path, mode="r")
    stage = root["models/refined"].attrs["layers"][0]["svd"]
    fitted = root[f"stages/{stage}/matrix"][:40] @ model.context_vectors[:7].T
    np.testing.assert_allclose(model.reconstruct(words, words[:7]), fitted, atol=1e-5)
    assert gramfold.export(model, "c.npz", context=True) == model.table.shape[1]
    with np.load("c.npz") as saved:
        assert len(set(saved["keys"])) == len(model.context_vectors)
