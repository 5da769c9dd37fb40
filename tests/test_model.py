"""Queries and embedding."""

import itertools
import json
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas
import pytest
import reference
import small_limits
import zarr
from helpers import SMALL, call
from hypothesis import given
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError, Layer


@pytest.mark.parametrize(("name", "query"), [("two", "A0"), ("two", "a0 b0 c1"), ("ppmi", "b2")])
@pytest.mark.parametrize("streamed", [False, True])
def test_neighbours_equal_a_full_sort(store, name, query, streamed, monkeypatch):
    if streamed:
        small_limits.lower(monkeypatch, "streamed rows")
    small_limits.lower(monkeypatch, "row blocks")
    model = gramfold.load(store, name)
    layer = model.layers[" " in query]
    unit = reference.normalise(layer.vectors.compute())
    cosines = unit @ reference.normalise(model.transform([query]))[0]
    ranked = [row for row in np.argsort(-cosines) if layer.keys[row] != query.lower()][:7]
    found = model.neighbors(query, n=7)
    assert [key for key, _ in found] == layer.keys[ranked]
    np.testing.assert_allclose([cosine for _, cosine in found], cosines[ranked], atol=1e-5)
    assert model.similarity(query, found[0][0]) == pytest.approx(found[0][1], abs=1e-5)
    by_vector = model.neighbors(3 * model[query], n=8, layer=int(" " in query))
    assert [key for key, _ in by_vector if key != query.lower()][:7] == layer.keys[ranked]


def test_without_a_word_layer_a_word_query_uses_the_table(store):
    model = gramfold.load(store, "one")
    np.testing.assert_allclose(
        model.transform([model.words[3]]), model.table[3:4].compute().toarray()
    )
    assert len(model.neighbors("a0")) == 10


def test_analogy(store):
    model = gramfold.load(store, "ppmi")
    unit = reference.normalise(model.vectors.compute())
    scores = unit @ (unit[1] - unit[0] + unit[2])
    assert model.analogy(*model.words[:3])[0][0] == model.words[3 + scores[3:].argmax()]


def test_a_place_serves_for_its_model(store):
    gramfold.export(gramfold.load(store, "ppmi"), "m.gramfold")
    assert gramfold.export("m.gramfold", "v.npz") == len(gramfold.load("v.npz").words)
    with pytest.raises(GramfoldError, match="expected a path or URL"):
        gramfold.export(3, "v.npz")


def test_a_layer_may_be_a_numpy_integer(store):
    model = gramfold.load(store, "two")
    assert model.neighbors("a0", layer=np.int64(0)) == model.neighbors("a0")


def test_queries_that_cannot_be_answered(store):
    model = gramfold.load(store, "two")
    with pytest.raises(
        GramfoldError, match=r"'a10x' is not in the vocabulary \(did you mean 'a10'"
    ):
        model.neighbors("a10x")
    with pytest.raises(GramfoldError, match="has 2 token"):
        model.neighbors("a0 b0")
    with pytest.raises(GramfoldError, match="from 0 to 1"):
        model.neighbors("a0", layer=2)
    with pytest.raises(GramfoldError, match="expected a list"):
        model.transform("a0 b0 c0")
    with pytest.warns(UserWarning, match="'zzz' is not in the vocabulary"):
        assert model.transform(["a0 zzz c0"]).any()
    with pytest.raises(GramfoldError, match="several models"):
        gramfold.load(store)
    with pytest.raises(GramfoldError, match="no store"):
        gramfold.load("typo.zarr")
    assert not Path("typo.zarr").exists()


def test_a_model_is_indexed_like_a_dict(store):
    model = gramfold.load(store, "two")
    expected = model.layers[0].vectors.compute()[model.words.index("a0")]
    assert model.words.index(model.words[-2], -3, -1) == len(model.words) - 2
    model["a0"][:] = 0  # a copy
    np.testing.assert_array_equal(model["A0"], expected)
    np.testing.assert_array_equal(model["a0 b0 c0"], model.transform(["a0 b0 c0"])[0])
    assert [key in model for key in ("a0", "A0", "zzz", "a0 b0 c0", "", 3, None)] == [
        *(True, True),
        *(False,) * 5,
    ]
    with pytest.raises(KeyError, match=r"^'zzz' is not in the vocabulary"):
        model["zzz"]
    assert model.tokenize("A0, b1\nzzz") == ["a0", ",", "b1", "zzz"]
    frame = model.to_pandas()
    assert model.keys == list(frame.index)
    np.testing.assert_array_equal(frame, model.vectors.compute())


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("a0 " * 10_000, r"^'a0 a0 .{50,60}' has 10,000 token\(s\), but this model takes 1 or 3"),
        ("", "has 0 token"),
        ("z" * 100_000, r"^'z{60}\.\.\.' is not in the vocabulary$"),
        (np.ones(11), "one vector of 10 or 12 numbers"),
        (np.ones((2, 5)), "one vector of 10 or 12 numbers"),
        ([1.0] * 9 + [np.nan], "NaN"),
        ([1.0] * 9 + ["a0"], "real numbers"),
        (np.zeros(10), "all zeros"),
    ],
    ids=range(8),
)
def test_a_bad_query_names_the_cause(store, query, message):
    with pytest.raises(GramfoldError, match=message):
        gramfold.load(store, "two").neighbors(query)


def test_a_vector_that_fits_two_layers_finds_its_own(corpus):
    model = gramfold.build(corpus, "s.zarr", SMALL["two"], dim=10)
    for key in (model.words[5], model.keys[5]):
        assert model.neighbors(model[key], n=1) == [(key, pytest.approx(1))]
    with pytest.warns(UserWarning, match="several layers have 10 dimensions"):
        model.neighbors(np.arange(10))


@given(st.lists(st.tuples(*[st.integers(-2, 2)] * 2), min_size=1), st.integers(1, 9))
def test_neighbours_with_ties_and_zero_rows_equal_a_stable_sort(points, count):
    """Each row is a multiple of one of a few directions, so that ties are exact."""
    rows = np.float32([(length * np.eye(3)[axis % 3]) for length, axis in points])
    np.savez("v.npz", keys=[f"w{at}" for at in range(len(rows))], vectors=rows)
    with pytest.MonkeyPatch.context() as patch:
        small_limits.lower(patch, "score groups")
        found = gramfold.load("v.npz").neighbors([1.0, 2.0, 4.0], count)
    ranked = sorted(np.flatnonzero(rows.any(axis=1)), key=lambda at: -np.sign(rows[at]) @ [1, 2, 4])
    assert [key for key, _ in found] == [f"w{at}" for at in ranked[:count]]


def test_a_query_loads_neither_dask_nor_numba(store):
    code = (
        f"import gramfold, sys; gramfold.load({str(store)!r}, 'two').neighbors('a0');"
        "print({'dask', 'distributed', 'numba', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def windows(model, tokens):
    span = model.layers[-1].span
    padded = ["?"] * ((span - 1) // 2) + tokens + ["?"] * (span // 2)
    found = [padded[start : start + span] for start in range(len(tokens))]
    return model.transform(found) if found else np.zeros((0, model.vectors.shape[1]))


@pytest.mark.filterwarnings("ignore:.*not in the vocabulary")
@pytest.mark.parametrize("span", [1, 3, 4])
@pytest.mark.parametrize("small_blocks", [False, True])
def test_embedding_equals_transforming_each_window(corpus, text, span, small_blocks, monkeypatch):
    model = gramfold.build(corpus, "s.zarr", SMALL["one"], layers=(Layer(span=span, dim=5),))
    if small_blocks:
        small_limits.lower(monkeypatch, "embedding")
    lines = ["", "a0", *text.split("\n")[:12], "A0 unseen b1", "", ""]
    Path("new.txt").write_text("\n".join([*lines, ""]))
    tokens = [line.lower().split() for line in lines]
    expected = [windows(model, each) for each in tokens]
    for source in (lines, "new.txt", tokens):
        rows = model.embed(source)
        np.testing.assert_allclose(rows, np.vstack(expected), atol=1e-5)
        assert list(zip(rows.lines, rows.tokens, strict=True)) == [
            (line, token) for line, each in enumerate(tokens) for token in each
        ]
        assert list(rows.tokens[rows.unknown]) == ["unseen"]
        assert rows.unknown_rate == 1 / len(rows)
        for pool in (np.max, np.mean):
            pooled = [pool(each, axis=0) if len(each) else np.zeros(5) for each in expected]
            np.testing.assert_allclose(model.embed(source, pool.__name__), pooled, atol=1e-5)
    assert rows.to_pandas().index.names == ["line", "token", "unknown"]


def test_a_record_with_a_line_end_is_one_row_and_no_window_crosses_it(store):
    model = gramfold.load(store, "two")
    Path("t.csv").write_text('id,text\n1,"a0 b0\nc0 d0"\n2,\n3,e0\n')
    apart = model.embed(["a0 b0", "c0 d0", "", "e0"], "max")
    for source in ("t.csv", ["a0 b0\nc0 d0", None, "e0\n"]):
        np.testing.assert_allclose(
            model.embed(source, "max"), [apart[:2].max(0), *apart[2:]], atol=1e-6
        )
    assert model.embed([]).shape == (0, 12)


@pytest.mark.parametrize("output", ["out.npz", "out.zarr"])
def test_the_embed_command(store, output):
    Path("new.txt").write_text("a0 nope\n\nb1")
    result = call("embed", store, "new.txt", "-o", output, "--model", "two")
    assert "1 of 3 tokens are unknown (33.3%)" in result.stdout
    saved = np.load(output) if output.endswith("npz") else zarr.open_group(output, mode="r")
    assert [saved[name][:].tolist() for name in ("tokens", "lines", "unknown")] == [
        ["a0", "nope", "b1"],
        [0, 0, 2],
        [False, True, False],
    ]
    np.testing.assert_array_equal(saved["vectors"][:], gramfold.load(store, "two").embed("new.txt"))


def test_the_word_map_keeps_the_principal_plane_and_no_labels_overlap(store):
    model = gramfold.load(store, "ppmi")
    words = model.words[:80]
    axes = gramfold.plots.word_map(model, {"$a$": words[:30], "b": words[30:]}).axes[0]
    axes.figure.canvas.draw()
    labels = {text.get_text(): text for text in axes.texts}
    points = np.array([labels[word].xy for word in words])
    unit = reference.normalise(model.transform(words))
    plane = np.linalg.svd(unit - unit.mean(axis=0))[2][:2]
    np.testing.assert_allclose(abs(points), abs((unit - unit.mean(axis=0)) @ plane.T), atol=1e-4)
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert len(gramfold.plots.word_map(model, model.neighbors("a0", n=2)).axes[0].texts) == 2
    for bad, message in (
        (["a0"], "2 to 500"),
        ("a0 b0", "a list"),
        (["a0", "zzz"], "'zzz' is not"),
    ):
        with pytest.raises(GramfoldError, match=message):
            gramfold.plots.word_map(model, bad)


def test_several_words_are_each_answered(store):
    def ask(name, *query):
        return json.loads(call("neighbors", store, "--model", name, *query, "--json").stdout)

    each = [{"query": word, **row} for word in ("a0", "b0") for row in ask("ppmi", word)]
    assert ask("ppmi", "a0", "b0") == each
    assert ask("two", "a0", "b0", "c0") == ask("two", "a0 b0 c0")  # a phrase stays a phrase


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(("name", "query"), [("ppmi", "a9"), ("two", "a0 b0 c0")])
def test_rare_neighbours_can_be_left_out(store, name, query, streamed, monkeypatch):
    if streamed:
        small_limits.lower(monkeypatch, "rows held at the second query")
    model = gramfold.load(store, name)
    found = [key for key, _ in model.neighbors(query, min_count=40)]
    counts = dict(zip(model.words, model.word_counts, strict=True))
    every = [key for key, _ in model.neighbors(query, 5000)]
    assert found == [key for key in every if min(map(counts.get, key.split())) >= 40][:10]
    assert found != every[:10]
    result = call("neighbors", store, "--model", name, query, "--min-count", 10**6)
    assert "lower --min-count" in result.stderr


def test_neighbours_are_shown_with_their_counts(store, text):
    found, uses = gramfold.load(store, "two").neighbors("a0", n=4), Counter(text.split())
    expected = [{"key": key, "cosine": cosine, "count": uses[key]} for key, cosine in found]
    assert found.to_records() == found.to_pandas().to_dict("records") == expected
    assert (
        json.loads(call("neighbors", store, "a0", "-n", 4, "--model", "two", "--json").stdout)
        == expected
    )
    lines = [line.split() for line in str(found).splitlines()]
    assert [line[2] for line in lines] == ["count", *(f"{row['count']:,}" for row in expected)]
    found.reverse()
    assert pickle.loads(pickle.dumps(found)).to_records() == expected[::-1]
    phrases = gramfold.load(store, "two").neighbors("a0 b0 c0")  # their uses are not counted
    assert {row["count"] for row in phrases.to_records()} == {None}
    assert "count" not in str(phrases)


def test_a_model_is_chosen_alike_everywhere(store):
    model = gramfold.load(store, model="two")
    assert model.name == gramfold.load(store, name="two").name == "two"
    assert gramfold.load(model) is model
    with pytest.raises(GramfoldError, match=r"choose one of one, ppmi, two with `model`"):
        gramfold.load(store)
    assert "with --model" in call("neighbors", store, "a0").stderr


@pytest.mark.parametrize("name", ["ppmi", "two"])
def test_the_vectors_are_labelled_for_xarray(store, name):
    model = gramfold.load(store, name)
    array = model.to_xarray()
    assert (array.dims, array.chunks) == (("key", "dim"), model.vectors.chunks)
    np.testing.assert_allclose(array.sel(key=model.keys[7]), model[model.keys[7]], atol=1e-5)


def test_a_notebook_shows_a_summary(store, text):
    page = gramfold.load(store, "two")._repr_html_()
    [(word, count)] = Counter(text.split()).most_common(1)
    assert f"{len(text.split()):,} tokens" in page
    assert f"{word} ({count:,})" in page
    assert "phrases of 3 words, 12 dimensions" in page
    Path("v.txt").write_text("<script> 1 0\nb 0 1\n")
    page = gramfold.load("v.txt")._repr_html_()
    assert "&lt;script&gt;, b" in page
    assert "tokens" not in page


def test_texts_are_given_alike_everywhere(store):
    model, texts = gramfold.load(store, "ppmi"), ["a0 new b0", "c0 new d1"]
    frame = pandas.DataFrame({"id": [7, 9], "text": texts})
    frame.rename(columns={"text": "said"}).assign(other="e0 new f0").to_csv("t.csv")
    for given_texts, reading in ((frame, {}), ("t.csv", {"text_field": "said"})):
        inferred = model.infer("new", given_texts, **reading)
        np.testing.assert_array_equal(inferred, model.infer("new", texts))
        np.testing.assert_array_equal(model.embed(given_texts, **reading), model.embed(texts))


def test_a_table_is_transformed_by_its_text_and_never_by_its_headings(store):
    model, words = gramfold.load(store, "ppmi"), ["a0", "b0", "c0"]
    for columns in ({"d0": words}, {"d0": [1, 2, 3], "text": words}):
        rows = model.transform(pandas.DataFrame(columns))
        np.testing.assert_array_equal(rows, model.transform(words))
    with pytest.raises(GramfoldError, match="expected one column of texts"):
        model.transform(pandas.DataFrame({"d0": words, "e0": words}))


def test_a_dimension_shows_the_frequent_keys_at_its_ends(store):
    model = gramfold.load(store, "ppmi")
    counts, frame = model.word_counts, model.to_pandas()
    frequent = frame[counts >= 2]  # in so small a corpus, every repeated word competes
    table = model.dimensions(n=3)
    assert table == [
        (at, list(column.nlargest(3).index), list(column.nsmallest(3).index))
        for at, column in frequent.items()
    ]
    assert " · ".join(table[0][1]) in str(table)
    gramfold.export(gramfold.load(store, "two"), "m.gramfold")
    for phrases in (gramfold.load(store, "two"), gramfold.load("m.gramfold")):
        at, highest, lowest = phrases.dimensions()[5]
        values = phrases.transform([*highest, *reversed(lowest)])[:, at]
        assert len(values) == 16
        assert (np.diff(values) <= 1e-6).all()
    with pytest.raises(GramfoldError, match="whole number"):
        model.dimensions(0)
