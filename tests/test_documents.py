"""Weighted vectors of texts, and a word's vector from its uses."""

import pickle
from pathlib import Path

import numpy as np
import pandas
import pytest
import reference_documents as reference
import zarr
from helpers import SMALL, call, made_up_text

import gramfold
from gramfold import GramfoldError

TEXTS = ["", *made_up_text(40, seed=1).splitlines(), "zzz ?", "A0 zzz\nb1", "", ""]


def tokens_of(lines):
    return [line.lower().split() for line in lines]


def word_vectors(model):
    return dict(zip(model.words, model.transform(model.words), strict=True))


@pytest.fixture
def model(store):
    return gramfold.load(store, "two")


@pytest.mark.parametrize("name", ["one", "two", "ppmi"])
def test_weighted_pooling_equals_the_reference(store, text, name):
    model = gramfold.load(store, name)
    corpus = tokens_of(text.splitlines())
    expected = reference.weighted_vectors(corpus, word_vectors(model), tokens_of(TEXTS))
    Path("t.txt").write_text("".join(line.replace("\n", " ") + "\n" for line in TEXTS))
    for source in (TEXTS, tokens_of(TEXTS), "t.txt"):
        rows = model.embed(source, "weighted")
        np.testing.assert_allclose(rows, expected, atol=1e-5)
        assert rows.dtype == np.float32
        assert rows.empty_rows == (~expected.any(axis=1)).sum() >= 4
    np.testing.assert_allclose(model.embed(TEXTS[3:4], "weighted"), expected[3:4], atol=1e-5)


@pytest.mark.parametrize("whiten", [True, False])
def test_punctuation_counts_only_without_whitening(text, whiten):
    lines = text.replace("a1 ", "> ").replace("b1 ", "☃ ").splitlines()
    model = gramfold.build(lines, "s.zarr", SMALL["ppmi"], whiten=whiten)
    texts = [*lines[:30], "> >", "☃"]
    expected = reference.weighted_vectors(
        tokens_of(lines), word_vectors(model), tokens_of(texts), whiten=whiten
    )
    np.testing.assert_allclose(model.embed(texts, "weighted"), expected, atol=1e-5)
    assert expected[-2:].any(axis=1).tolist() == [not whiten, True]


def test_weighted_pooling_refuses_a_phrase_layer(model):
    with pytest.raises(GramfoldError, match="weighted pooling needs a layer of span 1"):
        model.embed(TEXTS, "weighted", layer=1)


def test_a_series_keeps_its_index(model):
    series = pandas.Series(["a0 b0", None, "c0"], pandas.Index(["x", "y", "z"], name="id"))
    pandas.testing.assert_index_equal(model.embed(series, "mean").to_pandas().index, series.index)
    by_token = model.embed(series).to_pandas().index
    assert by_token.names == ["id", "token", "unknown"]
    assert [row[:2] for row in by_token] == [("x", "a0"), ("x", "b0"), ("z", "c0")]
    assert model.search("c0", series, n=1) == [("z", pytest.approx(1), "c0")]


@pytest.mark.parametrize(("pool", "output"), [("weighted", "o.npz"), ("max", "o.zarr")])
def test_a_row_for_each_file(store, model, pool, output):
    texts = {"a.txt": "a0 b0\nc0 d1\n", "b.txt": "zzz", "c.txt": "e0\n\nf1 g0"}
    Path("in").mkdir()
    for name, content in texts.items():
        Path("in", name).write_text(content)
    command = ["embed", store, "in", "--model", "two", "-o", output, "--per", "file"]
    assert "add --pool weighted" in call(*command).stderr
    assert "1 row(s) are zeros" in call(*command, "--pool", pool).stdout
    saved = np.load(output) if output.endswith("npz") else zarr.open_group(output, mode="r")
    assert [Path(name).name for name in saved["files"][:]] == list(texts)
    expected = model.embed(list(texts.values()), pool)
    np.testing.assert_allclose(saved["vectors"][:], expected, atol=1e-6)


def test_infer_equals_the_reference(model, text):
    corpus, vectors = tokens_of(text.splitlines()), word_vectors(model)
    matrix = reference.use_map(corpus, vectors)
    texts = [" ".join(line).replace("a0", "New").replace("b0", "two words") for line in corpus[:40]]
    Path("t.txt").write_text("\n".join(texts))
    for word in ("new", "two words", "c0"):
        asked = word.split(), tokens_of(texts)
        expected = reference.vector_from_uses(*asked, corpus, vectors, matrix)
        for source in (texts, tokens_of(texts), "t.txt"):
            np.testing.assert_allclose(model.infer(word.upper(), source), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("word", "texts", "message"),
    [
        ("new", ["a0 b0", "newer"], "'new' does not occur"),
        ("new", [], "'new' does not occur"),
        ("new", ["new", "zzz new\na0"], "no word of the vocabulary stands within 5 places"),
        ("new", "a0 new b0", "put a line of text in a list"),
        ("", ["a0"], "has 0 tokens"),
    ],
)
def test_infer_without_a_usable_use(model, word, texts, message):
    with pytest.raises(GramfoldError, match=message):
        model.infer(word, texts)


def test_a_copy_of_token_vectors_keeps_its_labels(store):
    found = gramfold.load(store, "ppmi").embed(["a0 zzz", "b1"], pool="none")
    for copy in (found.copy(), pickle.loads(pickle.dumps(found))):
        pandas.testing.assert_frame_equal(copy.to_pandas(), found.to_pandas())
        assert copy.tokens.tolist() == ["a0", "zzz", "b1"]
