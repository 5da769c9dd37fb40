"""Other people's vectors as a model."""

import gzip
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import small_limits
from helpers import call
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reading import as_zip, write

import gramfold
from gramfold import GramfoldError

gensim = pytest.importorskip("gensim", reason="gensim has no release for this Python")
KEYS = [". . .", "the", "Paris", "1984", "paris", "at a@b.com", "the", "caf\u00e9", "a\xa0b", "#"]
KEPT = {". . .": 0, "the": 1, "paris": 2, "1984": 3, "at a@b.com": 5, "café": 7, "a b": 8, "#": 9}
MATRIX = np.random.default_rng(0).normal(size=(len(KEYS), 6)).astype(np.float32)


def as_text(keys=KEYS, matrix=MATRIX, gap=" ", end="\n"):
    rows = zip(keys, matrix, strict=True)
    return "".join(gap.join([key, *map(str, row)]) + end for key, row in rows)


def as_binary(keys, matrix, end=b"\n"):
    rows = (
        key.encode() + b" " + row.tobytes() + end for key, row in zip(keys, matrix, strict=True)
    )
    return b"%d %d\n" % matrix.shape + b"".join(rows)


def as_npz(keys=KEYS, vectors=MATRIX):
    np.savez_compressed(content := io.BytesIO(), vectors=vectors, keys=keys)
    return content.getvalue()


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    small_limits.lower(monkeypatch, "vector files")


@pytest.mark.parametrize(
    "content",
    [
        as_text(),
        "10 6\n" + as_text(end=" \n"),
        "\ufeff10 6\r\n" + as_text(gap="\t", end="\r\n\r\n"),
        as_text(gap="  ").rstrip(),
        as_text().encode("utf-16"),
        gzip.compress(as_text().encode()),
        as_zip({"README": "a", "glove.txt": as_text()}),
        as_binary([key.replace(" ", "\xa0") for key in KEYS], MATRIX),
        gzip.compress(as_binary([key.replace(" ", "\xa0") for key in KEYS], MATRIX, b"")),
        as_npz(),
        as_npz([key.encode() for key in KEYS], np.asfortranarray(MATRIX, float)),
    ],
    ids=range(11),
)
def test_every_format_gives_the_same_model(content):
    model = gramfold.load(write("v", content))
    assert model.words == list(KEPT)
    np.testing.assert_array_equal(model.vectors.compute(), MATRIX[list(KEPT.values())])
    np.testing.assert_array_equal(model["AT a@b.com"], MATRIX[5])


@settings(max_examples=40)
@given(st.integers(0, 400), st.booleans())
def test_a_cut_file_with_a_header_is_never_taken_for_whole(lost, is_binary):
    keys = [f"w{row}" for row in range(10)]
    whole = as_binary(keys, MATRIX, b"") if is_binary else b"10 6\n" + as_text(keys).encode()
    last_value = 0 if is_binary else len(str(MATRIX[-1, -1]))  # a shorter number is still one
    with pytest.raises(GramfoldError):
        gramfold.load(write("v", whole[: -1 - last_value - lost]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_text() + "cut 1 2", "line 11: expected a word and 6 numbers, but found 2"),
        ("a 1 2\n\nb 1 2 3\n", "line 3: expected a word and 2 numbers, but found 3"),
        ("2 2\na 1,5 2\nb 1 2\n", "line 2: .* found '1,5'"),
        (as_text() + "bad 1 2 3 nan 5 6\n", "line 11: the vector of 'bad' holds NaN"),
        ("a 1 2\nb 1e99 2\n", "line 2: the vector of 'b' holds NaN or infinity"),
        (as_binary("ab", np.float32([[1, 2], [np.inf, 0]])), "row 2: the vector of 'b'"),
        (as_npz(["a", "b"], [[1, 2], [np.nan, 0]]), "row 2: the vector of 'b'"),
        (as_npz(np.array(KEYS, object)), "pickled objects"),
        (as_npz(KEYS[1:]), "a row of numbers for each"),
        ("1 999999999999\na 1\n", "vectors of 999,999,999,999 numbers"),
        ("Some prose.\n", "not a gramfold store or a file of vectors"),
        ("", "holds no vectors"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_refused_with_its_line(content, message):
    with pytest.raises(GramfoldError, match=message):
        gramfold.load(write("v", content))


@pytest.fixture
def exported(store):
    gramfold.export(model := gramfold.load(store, "ppmi"), "v.vec")
    return model


def test_queries_agree_with_the_model_that_was_exported(exported):
    for vectors in ("v.vec", gensim.models.KeyedVectors.load_word2vec_format("v.vec")):
        model = gramfold.load(vectors)
        assert model.neighbors("A0") == exported.neighbors("a0")
        assert model.analogy("a0", "a1", "b0") == exported.analogy("a0", "a1", "b0")
        assert model.info()["counts_from"] == "order"
        gramfold.export(model, "again.vec")
        assert Path("again.vec").read_bytes() == Path("v.vec").read_bytes()


def test_pooling_says_where_its_counts_come_from(exported):
    with pytest.warns(UserWarning, match="estimated from its row") as caught:
        [row] = gramfold.load("v.vec").embed([exported.words[[0, 200]]], pool="weighted")
    assert len(caught) == 1
    vectors, shares = exported.vectors.compute(), 1 / (np.arange(len(exported.words)) + 3.7)
    weights = 1e-3 / (1e-3 + shares / shares.sum())
    centre = np.average(vectors, axis=0, weights=weights * shares)
    expected = weights[[0, 200]] @ (vectors[[0, 200]] - centre)
    np.testing.assert_allclose(row, expected / np.linalg.norm(expected), atol=1e-5)

    write("sorted.txt", "".join(sorted(Path("v.vec").read_text().splitlines(True)[1:])))
    with pytest.warns(UserWarning, match="alphabetical order"):
        assert set(gramfold.load("sorted.txt").word_counts) == {1}


def test_gensims_own_counts_are_used(text):
    trained = gensim.models.Word2Vec(
        [line.split() for line in text.split("\n")], vector_size=4, epochs=1
    )
    model = gramfold.load(trained.wv)
    assert model.word_counts[0] == text.split().count(model.words[0])
    with pytest.raises(GramfoldError, match=r"give its \.wv"):
        gramfold.load(trained)


@pytest.mark.filterwarnings("ignore:the vectors come without counts")
def test_the_portable_file_and_the_vectorizer(exported, text):
    model, lines = gramfold.load("v.vec"), text.split("\n")[:50]
    gramfold.export(model, "v.gramfold")
    portable = gramfold.load("v.gramfold")
    vectorizer = gramfold.DocumentVectorizer("v.vec").fit(lines)
    for rows in (
        portable.embed(lines, "weighted"),
        pickle.loads(pickle.dumps(vectorizer)).transform(lines),
    ):
        np.testing.assert_array_equal(rows, model.embed(lines, "weighted"))
    np.testing.assert_array_equal(portable.infer("a0", lines), model.infer("a0", lines))
    assert portable.info() == model.info() | {"name": "vectors"}  # a file's name may be private


def test_the_commands_take_a_file(exported, corpus):
    for command in (
        ("neighbors", "v.vec", "a0"),
        ("info", "v.vec", "--verify"),
        ("embed", "v.vec", corpus, "-o", "e.npz", "--pool", "weighted"),
        ("search", "v.vec", corpus, "--query", "a0 b1"),
        ("export", "v.vec", "-o", "e.npz"),
    ):
        result = call(*command, "--json")
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)
    for command, message in (
        (("export", "v.vec", "-o", "v.vec"), "is an input"),
        (("export", "v.vec", "-o", "c.npz", "--context"), "only words and their vectors"),
        (("neighbors", "v.vec", "a0", "--min-count", 5), "--min-count needs counts"),
        (("neighbors", "v.vec", "a0", "--model", "x"), "--model applies to a store"),
    ):
        assert message in call(*command).stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_groups_are_compared_with_a_file(exported, text):
    lines = text.split("\n")
    changed = [line.replace("d0", "d1").replace("h0", "d0") for line in lines]
    groups = {"one": lines[:600], "two": changed[600:]}
    result = gramfold.compare(gramfold.load("v.vec"), groups, words=["a0", "b0", "c0", "d0"])
    assert result.to_pandas()["word"][0] == "d0"


@pytest.mark.parametrize("name", ["counts", "table", "inputs", "singular_values"])
def test_what_a_file_lacks_is_named(exported, name):
    with pytest.raises(GramfoldError, match="only words and their vectors"):
        getattr(gramfold.load("v.vec"), name)


@pytest.mark.parametrize("blank", ["", " ", "\xa0", "\u200b"])
@pytest.mark.parametrize("row", [0, 2])
def test_a_row_with_a_blank_key_is_passed_over(blank, row):
    keys = ["oak", "elm", "ash"]
    text = as_text([*keys[:row], blank, *keys[row:]], MATRIX[:4])
    for content in (text, f"4 6\n{text}"):
        model = gramfold.load(write("v", content))
        assert model.words == keys
        np.testing.assert_array_equal(model.transform(keys), np.delete(MATRIX[:4], row, axis=0))


@pytest.mark.filterwarnings("ignore:the vectors come without counts")
def test_counts_that_gensim_made_up_are_not_taken_for_real():
    keys = ["the", "oak", "the", "elm", "fir", "oak", "ash", "yew", "box", "bay"]
    loaded = gensim.models.KeyedVectors.load_word2vec_format(write("v", f"10 6\n{as_text(keys)}"))
    model, from_file = gramfold.load(loaded), gramfold.load("v")
    assert (model.words, model.info()["counts_from"]) == (from_file.words, "order")
    np.testing.assert_array_equal(model.word_counts, from_file.word_counts)
    some = gramfold.load(loaded.vectors_for_all(["yew", "the", "elm"], copy_vecattrs=True))
    assert (some.words, some.info()["counts_from"]) == (["the", "elm", "yew"], "order")
    np.testing.assert_array_equal(some["yew"], MATRIX[7])


@pytest.mark.filterwarnings("ignore:the vectors come without counts")
@pytest.mark.parametrize(
    ("keys", "text", "tokens"),
    [
        ("we won’t ﬁsh co\xadop", "We won't fish coop won’t", "we won't fish coop won't"),
        ("we wo n’t 's son-in-law 've", "We won't've son-in-law’s", "we wo n't 've son-in-law 's"),
        ("n't do don't", "don't", "do n't"),
        ("don't do n't", "don't", "don't"),
        ("le l' eau", "L’eau", "l' eau"),
        ("我们 喜欢 北京", "我们喜欢北京", "我们 喜欢 北京"),
    ],
)
def test_text_is_split_as_it_was_for_the_vectors(keys, text, tokens):
    keys = keys.split()
    gramfold.export(write("v", as_text(keys, MATRIX[: len(keys)])), "v.gramfold")
    for model in map(gramfold.load, ["v", "v.gramfold"]):
        rows = model.embed([text])
        assert (rows.tokens.tolist(), rows.unknown_rate) == (tokens.split(), 0)
