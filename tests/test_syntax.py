"""Suffixes, shapes and pooled case, and the vectors that they give to unknown words."""

import pickle
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import reference_paper
from helpers import blocks_of, call, made_up_text

import gramfold
from gramfold import Layer, Recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*from spelling alone")
PRESET = Recipe.load("syntax")
TRIGRAMS = Layer(span=3, dim=12, samples=2000, weights=(1, 2, 1), rotation="oblique")
WORDS = Layer(dim=20, exponent=0.8, normalize=False, rotation="varimax")
GROUPS = [
    {"kind": "suffixes", "contexts": 40},
    {"kind": "shapes", "contexts": 3, "weight": 0.7},
]
RECIPE = PRESET.replace(contexts=30, groups=GROUPS, layers=(WORDS, TRIGRAMS))
NEW_WORDS = ["zzz0", "Zzz17", "bX0", "b-x0"]


@pytest.fixture(scope="module")
def lines():
    """Made-up words such as bx7, of which some begin with a capital and some are all capitals."""
    random = np.random.default_rng(0)
    styles = [str.lower] * 6 + [str.capitalize, str.upper]
    return [
        [random.choice(styles)(f"{word[0]}x{word[1:]}") for word in line.split()]
        for line in made_up_text(lines=300, words=160).splitlines()
    ]


@pytest.fixture(scope="module")
def place(lines, tmp_path_factory):
    place = tmp_path_factory.mktemp("syntax") / "s.zarr"
    gramfold.build(lines, place, RECIPE)
    return place


def expected_table(model, lines, more=()):
    return reference_paper.syntax_table(lines, list(model.words), more, 30, 40, 3)


@pytest.mark.parametrize("block_size", ["4kB", "1MB"])
def test_the_table_matches_the_reference(lines, block_size):
    with blocks_of(block_size):
        model = gramfold.build(lines, "s.zarr", RECIPE, layers=(Layer(dim=3, rotation="none"),))
    table = model.table.compute().toarray()
    np.testing.assert_allclose(table, expected_table(model, lines), atol=1e-6)


def test_an_unknown_word_gets_the_vector_of_its_row(place, lines):
    model = gramfold.load(place)
    variants = [word.upper() for word in model.words if word.upper() not in model]
    words, known = [*NEW_WORDS, *variants], len(model.words)
    projected = expected_table(model, lines, words) @ model.layers[0].components.T
    scale_and_turn = np.linalg.lstsq(projected[:known], model.layers[0].vectors.compute())[0]
    assert len(variants) > 5
    found = model.transform([[word] for word in words])
    np.testing.assert_allclose(found, projected[known:] @ scale_and_turn, atol=1e-4)


def test_capitals_and_suffixes_count_in_embed(place):
    model = gramfold.load(place)
    rows = np.asarray(model.embed([["ax0", word, "cx0"] for word in ("zx1", "Zx1", "zx2", "☃")]))
    centres = rows[1::3]
    assert (centres @ centres.T)[np.triu_indices(4, 1)].max() < 0.99
    np.testing.assert_allclose(centres[1], model.transform(["ax0 Zx1 cx0"])[0], atol=1e-5)
    with pytest.raises(KeyError, match="☃"):
        model["☃"]


def test_unknown_words_outlive_the_store(place, lines):
    shutil.copytree(place, "s.zarr")
    text = [["ax0", *NEW_WORDS, "CX19"]]
    expected = np.asarray(gramfold.load("s.zarr").embed(text))
    assert call("export", "s.zarr", "-o", "s.gramfold").returncode == 0
    shutil.rmtree("s.zarr")
    np.testing.assert_allclose(gramfold.load("s.gramfold").embed(text), expected, atol=1e-6)
    vectorizer = gramfold.DocumentVectorizer(recipe=RECIPE, pool="max").fit(lines)
    revived = pickle.loads(pickle.dumps(vectorizer))
    np.testing.assert_allclose(revived.transform(text)[0], expected.max(axis=0), atol=1e-4)


def test_without_a_word_layer_the_row_itself_is_used(lines):
    model = gramfold.build(lines, "s.zarr", RECIPE, layers=(TRIGRAMS,))
    words = ["Zzz17", next(word.upper() for word in model.words if word.upper() not in model)]
    expected = expected_table(model, lines, words)[-2:]
    np.testing.assert_allclose(model.transform([[word] for word in words]), expected, atol=1e-6)


def test_after_normalising_a_variant_takes_its_heads_vector(lines):
    model = gramfold.build(lines, "s.zarr", RECIPE, layers=(Layer(dim=8),))
    np.testing.assert_array_equal(model["aX0"], model["ax0"])
    assert np.linalg.norm(model["Zzz17"]) == pytest.approx(1, abs=1e-5)


def test_a_recipe_pasted_from_a_web_page():
    text = (files("gramfold") / "presets" / "syntax.toml").read_text("utf-8")
    Path("mine.toml").write_bytes(text.replace(" = ", "\xa0=\xa0").replace("\n", "\r").encode())
    assert Recipe.load("mine.toml") == PRESET
