"""Character n-grams, and the vectors that they give to any string."""

import tempfile

import numpy as np
import pytest
import reference_words as reference
import zarr
from helpers import blocks_of, made_up_text
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import Layer, Recipe

WORDS = ["banana", "bandana", "a", "<a>", "книга", "книгу", "किताब", "中国", "中国人", "ab" * 500]
pytestmark = pytest.mark.filterwarnings("ignore:.*(not in the vocabulary|too small|are tied)")


def stored(store, role, array):
    root = zarr.open_group(store, mode="r")
    [(_, model)] = root["models"].groups()
    return root[f"stages/{model.attrs['layers'][0][role]}/{array}"][:]


def spelled(corpus, store, *layers, **settings):
    return gramfold.build(corpus, store, Recipe(contexts=40, layers=layers), **settings)


def of_words(words, store):
    """Each word has a twin, so that most of its n-grams are kept."""
    tokens = [*words, *(f"{word}x" for word in words)]
    lines = np.random.default_rng(0).choice(len(tokens), (60, 6))
    return spelled([[tokens[at] for at in line] for line in lines], store, Layer(dim=3, spelling=1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("spelling") / "s.zarr"
    return of_words([*WORDS, "abab<", "<<中a", "中<中b"], path), path


@settings(max_examples=60)
@given(st.text("ab<中", min_size=1, max_size=9) | st.text("abnкнигау中国", min_size=1, max_size=80))
def test_a_string_gets_the_turned_sum_of_its_known_ngrams(model, string):
    model, path = model
    keys, vectors = (stored(path, "spelling", each) for each in ("keys", "ngram_vectors"))
    asked = [f"{string}z", f"z{string}", "ab" * 10**5]
    sums = reference.ngram_matrix(asked, keys.tolist()) @ vectors.astype(float)
    expected = reference.unit(sums @ stored(path, "rotation", "matrix"))
    np.testing.assert_allclose(model.transform([[each] for each in asked]), expected, atol=1e-4)


def test_the_keys_are_those_of_the_ngrams_that_two_words_have(model):
    model, path = model
    keys = reference.spell(list(model.words), np.array(model.word_counts), model.vectors[:], 1)[0]
    assert stored(path, "spelling", "keys").tolist() == keys


def test_without_ngrams_no_string_has_a_vector():
    model = spelled(["a b c d", "b d a", "c a d"], "s.zarr", Layer(dim=2, spelling=1))
    assert model["a"].any()
    assert not model.transform(["word"]).any()
    assert "e" in gramfold.update("s.zarr", ["e a"], overwrite=True)


@pytest.mark.parametrize(
    ("block", "dim", "check"), [("20kB", 40, True), ("10MB", 100, True), ("10MB", 40, False)]
)
def test_the_stage_matches_the_reference(corpus, block, dim, check):
    layer = Layer(dim=dim, spelling=0.7, rotation="none", check_spelling=check)
    with blocks_of(block):
        model = spelled(corpus, "s.zarr", layer, contexts=60)
    unspelled, counts = stored("s.zarr", "unspelled", "matrix"), np.array(model.word_counts)
    keys, vectors, blended = reference.spell(list(model.words), counts, unspelled, 0.7, check)
    assert stored("s.zarr", "spelling", "keys").tolist() == keys
    # They are stored in half precision.
    np.testing.assert_allclose(stored("s.zarr", "spelling", "ngram_vectors"), vectors, atol=1e-3)
    np.testing.assert_allclose(model.vectors, blended, atol=1e-3)
    assert np.abs(blended - unspelled).max() > 0.05


def test_a_word_is_not_drawn_to_words_that_only_look_like_it():
    """A word's letter is its class, by which it is used. One word is spelt as another class is."""
    text = made_up_text(3000).replace("a", "aaaa").replace("b", "bbbb").replace("bbbb1 ", "aaaa99 ")
    text = text.replace("c", "cccc").replace("d", "dddd").replace("e", "eeee").replace("f", "ffff")

    def pulls(**settings):
        with tempfile.TemporaryDirectory() as store:
            model = gramfold.build(text.splitlines(), store, dim=12, **settings)
            return [model.similarity(word, "aaaa2") for word in ("aaaa99", "aaaa30")]

    (false, true), checked, unchecked = pulls(spelling=0), pulls(), pulls(check_spelling=False)
    assert unchecked[0] > false + 0.1
    assert checked[0] < false + 0.05
    assert checked[1] > true + 0.02


def test_spelled_vectors_turn_with_the_rotation_and_the_word_layers_above(corpus):
    def cosines(*layers):
        model = spelled(corpus, f"{len(layers)}{layers[0].rotation}.zarr", *layers)
        vectors = model.transform(["a1x", "xb12"])
        assert vectors.any(axis=1).all()
        return model.vectors.compute() @ vectors.T

    plain, turned = (Layer(dim=8, spelling=1, rotation=each) for each in ("none", "varimax"))
    expected = cosines(plain)
    np.testing.assert_allclose(cosines(turned), expected, atol=1e-4)
    np.testing.assert_allclose(cosines(turned, Layer(dim=8)), expected, atol=1e-4)


def test_a_very_long_token_adds_few_ngrams(text):
    token = "".join(np.random.default_rng(0).choice(list("klmnop"), 200))
    spelled(
        [*text.splitlines(), f"a1 {token}x b1", f"a1 {token}y b1"],
        "s.zarr",
        Layer(dim=4, spelling=1),
    )
    spelled(text.splitlines(), "t.zarr", Layer(dim=4, spelling=1))
    added = len(stored("s.zarr", "spelling", "keys")) - len(stored("t.zarr", "spelling", "keys"))
    assert 100 < added <= 4 * 64


def test_a_small_update_keeps_the_spelling_and_a_large_one_learns_it_again():
    lines = made_up_text().splitlines()
    old = gramfold.build(lines[:900], "s.zarr", dim=6, subsample=0)
    unknown, keys = ["a1x", "xb12", "c3x"], stored("s.zarr", "spelling", "keys")
    before = old.transform(unknown)
    new_words = ["a1 novel c3 novelty"] * 5
    small = gramfold.update("s.zarr", lines[900:1000] + new_words, overwrite=True)
    np.testing.assert_array_equal(stored("s.zarr", "spelling", "keys"), keys)
    assert (small.transform(unknown) * before).sum(axis=1).min() > 0.999
    assert small["novel"].any()
    assert not small.transform(["novels"]).any()
    assert gramfold.update("s.zarr", lines[1000:], overwrite=True).transform(["novels"]).any()
