"""Whole builds against the plain reference, over chunkings, solvers and inputs."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import reference
from helpers import SMALL, assert_same_model, blocks_of, column_cosines, files_below

import gramfold
from gramfold import GramfoldError, Layer, Recipe


def plain(text, **limits):
    lines = reference.sentences(text)
    vocabulary = reference.vocabulary(lines, **limits)
    return vocabulary, reference.to_ids(lines, vocabulary)


def plain_table(ids, size, contexts=20):
    sides = reference.side_counts(ids, size, contexts=contexts)
    return np.hstack([reference.normalise(reference.tfidf(side)) for side in sides])


@pytest.mark.parametrize("name", ["one", "two"])
@pytest.mark.parametrize(
    ("block", "solver", "inputs"),
    [
        ("20kB", "gram", "stored"),
        ("20kB", "gram", "implicit"),
        ("70kB", "tsqr", "stored"),
        ("32MB", "tsqr", "implicit"),
        ("100kB", "randomized", "stored"),
        ("32MB", "auto", "auto"),
    ],
)
def test_the_papers_architectures(text, corpus, name, block, solver, inputs):
    vocabulary, ids = plain(text)
    table, trigrams = plain_table(ids, len(vocabulary)), reference.sample(ids, 3, 3000)
    if name == "two":
        table = reference.fit_layer(table, 10, second_svd=False)(table)
    rows = reference.side_by_side(table, trigrams)
    with blocks_of(block):
        model = gramfold.build(corpus, "s.zarr", SMALL[name], solver=solver, inputs=inputs)
    top, vectors = model.layers[-1], model.vectors.compute()
    assert model.keys == [" ".join(row) for row in np.array(list(vocabulary))[trigrams]]
    np.testing.assert_allclose(model.inputs.compute(), rows, atol=1e-4)
    np.testing.assert_allclose(top.singular_values, reference.svd(rows, 12)[0], rtol=1e-5)
    assert column_cosines(top.svd1, reference.fit_layer(rows, 12, False)(rows)).min() > 0.99999
    assert column_cosines(vectors, reference.fit_layer(rows, 12)(rows)).min() > 0.99999
    np.testing.assert_allclose(model.transform(model.keys[:50]), vectors[:50], atol=1e-5)


@pytest.mark.parametrize("inputs", ["stored", "implicit"])
def test_a_deep_stack_with_weights(text, corpus, inputs):
    vocabulary, ids = plain(text, min_count=2)
    table = plain_table(ids, len(vocabulary))
    table = reference.fit_layer(table, 8)(table)
    weights = np.repeat([1, 2, 0.5], 8)
    middle = reference.fit_layer(
        reference.side_by_side(table, reference.sample(ids, 3, 900)) * weights, 7
    )
    ninegrams = reference.sample(ids, 9, 10**9)
    pieces = middle(reference.side_by_side(table, ninegrams.reshape(-1, 3)) * weights).reshape(
        -1, 21
    )
    layers = (
        Layer(dim=8),
        Layer(span=3, dim=7, samples=900, weights=(1, 2, 0.5)),
        Layer(span=9, dim=6, samples="all"),
    )
    with blocks_of("50kB"):
        recipe = Recipe(contexts=20, min_count=2, layers=layers)
        model = gramfold.build(corpus, "s.zarr", recipe, inputs=inputs)
    expected = reference.fit_layer(pieces, 6)(pieces)
    np.testing.assert_allclose(model.vectors.compute(), expected, atol=1e-3)
    np.testing.assert_allclose(model.transform(model.keys[:5]), expected[:5], atol=1e-3)


@pytest.mark.parametrize(("solver", "block"), [("auto", "32MB"), ("randomized", "30kB")])
def test_the_lecture(text, corpus, solver, block):
    vocabulary, ids = plain(text)
    counts = sum(reference.side_counts(ids, len(vocabulary), window=2))
    matrix = reference.ppmi(counts)
    values, right = reference.svd(matrix, 30)
    approximation = matrix @ right.T @ right
    with blocks_of(block):
        model = gramfold.build(corpus, "s.zarr", "ppmi", dim=30, solver=solver)
    vectors = model.vectors.compute()
    assert (model.counts.compute().toarray() == counts).all()
    np.testing.assert_allclose(model.table.compute().toarray(), matrix, atol=1e-6)
    np.testing.assert_allclose(model.singular_values, values, rtol=1e-5)
    np.testing.assert_allclose(vectors @ vectors.T, approximation @ approximation.T, atol=0.02)
    np.testing.assert_allclose(vectors @ model.context_vectors.T, approximation, atol=2e-3)
    some = model.reconstruct(model.words[3:9], model.words[:4])
    np.testing.assert_allclose(some, approximation[3:9, :4], atol=2e-3)


@pytest.mark.parametrize(
    ("options", "weigh"),
    [
        ({"smoothing": 0.75, "shift": 2}, lambda counts: reference.ppmi(counts, 0.75, 2)),
        ({"weighting": "cca", "smoothing": 0.75}, reference.cca),
        ({"weighting": "counts"}, lambda counts: counts),
        ({"weighting": "tfidf"}, reference.tfidf),
        ({"weighting": "sqrt", "normalize_table": True}, lambda c: reference.normalise(np.sqrt(c))),
    ],
)
def test_weightings_exponent_and_added_contexts(text, corpus, options, weigh):
    vocabulary, ids = plain(text)
    matrix = weigh(sum(reference.side_counts(ids, len(vocabulary), 2, contexts=100)))
    values, right = reference.svd(matrix, 8)
    expected = matrix @ right.T * values**-0.75
    expected[:100] += right.T * values**0.25
    layer = {"dim": 8, "exponent": 0.25, "add_context": True, "normalize": True}
    with blocks_of("40kB"):
        model = gramfold.build(corpus, "s.zarr", "ppmi", contexts=100, **layer, **options)
    np.testing.assert_allclose(model.table.compute().toarray(), matrix, atol=1e-5)
    np.testing.assert_allclose(model.vectors.compute(), reference.normalise(expected), atol=1e-3)


@pytest.mark.parametrize("inputs", ["stored", "implicit"])
def test_a_wide_table_under_a_phrase_layer(text, corpus, inputs):
    vocabulary, ids = plain(text)
    table = reference.ppmi(sum(reference.side_counts(ids, len(vocabulary), 2)))
    rows = reference.side_by_side(table, reference.sample(ids, 9, 300))
    layers = (Layer(span=9, dim=5, samples=300),)
    model = gramfold.build(corpus, "s.zarr", "ppmi", layers=layers, inputs=inputs)
    assert model.info()["layers"][0]["solver"] == "randomized"
    assert column_cosines(model.vectors, reference.fit_layer(rows, 5)(rows)).min() > 0.9999


def test_settings_share_what_they_can(corpus):
    def new_stages(**options):
        before = {path.name for path in files_below("s.zarr") for path in path.parents}
        model = gramfold.build(corpus, "s.zarr", SMALL["ppmi"], overwrite=True, **options)
        return {name.split("-")[0] for name in model.info()["stages"] if name not in before}

    assert new_stages() == {"segment", "tokens", "counts", "table", "svd", "svd1"}
    assert new_stages(min_count=3) == {"tokens", "counts", "table", "svd", "svd1"}
    assert new_stages(weighting="cca") == {"table", "svd", "svd1"}
    assert new_stages(weighting="cca", seed=9, tolerance=0.5) == set()
    assert new_stages(dim=5) == {"svd", "svd1"}
    assert new_stages(exponent=0.5) == {"svd1"}
    assert new_stages(rotation="varimax") == {"rotation", "vectors"}
    assert len(list(Path("s.zarr/stages").glob("segment-*"))) == 1


@pytest.mark.parametrize("block", ["20kB", "32MB"])
def test_groups_stand_beside_the_window(text, corpus, block):
    vocabulary, ids = plain(text, min_count=3)
    size, words = len(vocabulary), list(vocabulary)
    groups = [
        {"kind": "position", "offset": -1, "contexts": 9, "weight": 0.5},
        {"kind": "position", "offset": 2, "contexts": 7},
        {"kind": "suffixes", "contexts": 5, "weight": 2},
    ]
    with blocks_of(block):
        model = gramfold.build(corpus, "s.zarr", SMALL["ppmi"], min_count=3, groups=groups)
    gramfold.export(model, "contexts.npz", context=True)
    labels = np.load("contexts.npz")["keys"].tolist()
    assert labels[size - 1 : size + 1] == [words[-1], f"{words[0]} (-1)"]
    suffixes = [[word.endswith(label[1:]) for label in labels[-5:]] for word in words]
    expected = [
        reference.ppmi(sum(reference.side_counts(ids, size, 2))),
        reference.ppmi(reference.position_counts(ids, size, -1, 9)) * 0.5,
        reference.ppmi(reference.position_counts(ids, size, 2, 7)),
        reference.normalise(np.array(suffixes, float)) * 2,
    ]
    np.testing.assert_allclose(model.table.compute().toarray(), np.hstack(expected), atol=1e-5)
    assert gramfold.load("s.zarr").recipe == model.recipe


def test_groups_that_the_store_has_are_kept_beside_new_ones(corpus):
    left, right = ({"kind": "position", "offset": offset, "contexts": 9} for offset in (-1, 2))
    gramfold.build(corpus, "s.zarr", SMALL["ppmi"], groups=[left])
    before = files_below("s.zarr/stages")
    recipe = SMALL["ppmi"].replace(groups=[right, left, right | {"weight": 2}])
    with blocks_of("20kB"):
        model = gramfold.build(corpus, "s.zarr", recipe, name="more")
    assert before.items() <= files_below("s.zarr/stages").items()
    assert len(list(Path("s.zarr/stages").glob("counts-*"))) == 3
    alone = gramfold.build(corpus, "t.zarr", recipe)
    assert (model.table.compute() != alone.table.compute()).nnz == 0


@pytest.mark.parametrize(("block", "samples"), [("20kB", 40), ("20kB", 2500), ("32MB", 10**6)])
def test_the_most_frequent_ngrams(text, corpus, block, samples):
    with blocks_of(block):
        model = gramfold.build(corpus, "s.zarr", SMALL["two"], sampling="frequent", samples=samples)
    expected = reference.most_frequent(plain(text)[1], 3, samples)
    np.testing.assert_array_equal(model.layers[-1].word_ids, expected)


@pytest.mark.parametrize("rotation", ["varimax", "ica"])
def test_rotations_do_not_depend_on_chunking(corpus, rotation):
    with blocks_of("30kB"):
        first = gramfold.build(corpus, "a.zarr", SMALL["two"], rotation=rotation, inputs="implicit")
    second = gramfold.build(corpus, "b.zarr", SMALL["two"], rotation=rotation)
    assert_same_model(first, second, 1e-3)
    assert second.info()["layers"][1]["converged"]


@pytest.mark.parametrize("recipe", ["1layer", "2layer", "focal", "ppmi"])
def test_a_tiny_corpus_gets_fewer_dimensions_and_one_warning(recipe):
    lines = ["the cat sat on the mat", "a dog sat on a log", "alone"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = gramfold.build(lines, "s.zarr", recipe)
    assert ["too small" in str(each.message) for each in caught] == [True]
    assert model.vectors.shape[1] < 10
    assert np.isfinite(model.vectors.compute()).all()
    for name in (recipe, "other"):
        with pytest.raises(GramfoldError, match="`dim` 100 is above the rank"):
            gramfold.build(lines, "s.zarr", recipe, dim=100, name=name)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["", " "], {}, "no text"),
        (["a", "b"], {}, "no word has a neighbour"),
        (["a b", "b c"], {}, "no line has 3 known words"),
        (["a b c"], {"min_count": 9}, "lower `min_count`"),
        (["a a a a"], {}, "every weighted count is zero"),
    ],
)
def test_a_corpus_with_nothing_to_learn_from(lines, options, message):
    with pytest.raises(GramfoldError, match=message):
        gramfold.build(lines, "s.zarr", "2layer", **options)


@pytest.mark.parametrize(("lines", "solver"), [(30, "gram"), (500, "auto")])
def test_tied_singular_values_are_announced(lines, solver):
    text = [" ".join(f"w{line}x{place}" for place in range(10)) for line in range(lines)]
    with pytest.warns(UserWarning, match="singular values at span 1 are tied"):
        model = gramfold.build(text, "s.zarr", "ppmi", solver=solver)
    one_line = model.table.compute()[[key.startswith("w0x") for key in model.words]]
    expected = np.repeat(np.linalg.svdvals(one_line.toarray()), lines)[:100]
    np.testing.assert_allclose(model.singular_values, expected, rtol=1e-4)


def test_absurd_settings_are_refused_by_name(corpus):
    Path("span.toml").write_text("[[layers]]\nspan = 1000000000")
    Path("deep.toml").write_text(f"layers = {'[' * 5000}{']' * 5000}")
    for recipe, message in (("span.toml", "span must be at most"), ("deep.toml", "too deeply")):
        with pytest.raises(GramfoldError, match=message):
            gramfold.build(corpus, "s.zarr", recipe)
    lines = [f"w{number} w{number + 1}" for number in range(12_000)]
    with pytest.raises(GramfoldError, match=r"`dim` 1000000 is above the rank .* at most 12001"):
        gramfold.build(lines, "s.zarr", "ppmi", dim=10**6, memory_limit="6GB")


def test_a_recipes_choices_may_have_any_letter_case():
    Path("typed.toml").write_text('weighting = "PPMI"\n[[layers]]\nrotation = "Varimax"')
    assert Recipe.load("typed.toml") == Recipe(
        weighting="ppmi", layers=(Layer(rotation="varimax"),)
    )
