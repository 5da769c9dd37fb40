"""Character n-grams, and the vectors that they give to any string."""

import pickle

import numpy as np
import pytest
import reference_words as reference
from helpers import blocks_of
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import Layer, Recipe
from gramfold._model.spelling import Spelling, ngram_keys, spelling_of

WORDS = ["banana", "bandana", "a", "", "<a>", "книга", "किताब", "中国", "中国人", "ab" * 500]


@settings(max_examples=60)
@given(st.lists(st.text("ab<中\0\ud800", max_size=9) | st.text(max_size=80), max_size=5))
def test_ngrams_match_the_reference(strings):
    owners, keys = ngram_keys(strings)
    expected = [
        (reference.ngram_key(ngram), index)
        for index, string in enumerate(strings)
        for ngram in reference.ngrams(string)
    ]
    assert sorted(zip(keys.tolist(), owners.tolist(), strict=True)) == sorted(expected)


def test_a_string_gets_the_turned_sum_of_its_known_ngrams():
    random = np.random.default_rng(0)
    keys = np.unique(ngram_keys(WORDS)[1])
    vectors = random.standard_normal((len(keys), 5)).astype(np.float16)
    rotation = np.linalg.qr(random.standard_normal((5, 5)))[0]
    spelling = pickle.loads(pickle.dumps(Spelling(keys, vectors, rotation)))
    asked = ["bananas", "книги", "美国", "zzz", "", "ab" * 10**6]
    found, has_vector = spelling(asked)
    sums = reference.ngram_matrix(asked, keys.tolist()) @ vectors.astype(float)
    np.testing.assert_allclose(found, reference.unit(sums @ rotation), atol=1e-6)
    assert has_vector.tolist() == [True, True, True, False, False, True]
    assert spelling([])[0].shape == (0, 5)


def test_without_ngrams_no_string_has_a_vector():
    found, has_vector = Spelling(np.empty(0, np.uint64), np.empty((0, 3), np.float16))(["word"])
    assert found.tolist() == [[0, 0, 0]]
    assert not has_vector.any()


def spelled_stack(corpus, store, *layers):
    return gramfold.build(corpus, store, Recipe(contexts=40, layers=layers))._contents


@pytest.mark.parametrize("block", ["20kB", "10MB"])
def test_the_stage_matches_the_reference(corpus, block):
    with blocks_of(block):
        stack = spelled_stack(corpus, "s.zarr", Layer(dim=40, spelling=0.7, rotation="none"))
    words, counts = (stack.vocabulary.array(name)[:] for name in ("words", "counts"))
    unspelled = stack.top.stages["unspelled"].matrix()[:]
    keys, vectors, blended = reference.spell(words, counts, unspelled, 0.7)
    spelling = spelling_of(stack).in_memory()
    assert spelling.keys.tolist() == keys
    np.testing.assert_allclose(spelling.vectors, vectors, atol=1e-3)  # stored in half precision
    np.testing.assert_allclose(stack.word_vectors()[:], blended, atol=1e-3)


def test_spelled_vectors_turn_with_the_rotation_and_the_word_layers_above(corpus):
    def cosines(*layers):
        stack = spelled_stack(corpus, f"{len(layers)}{layers[0].rotation}.zarr", *layers)
        vectors, has_vector = spelling_of(stack)(["a1x", "xb12"])
        assert has_vector.all()
        return stack.word_vectors()[:] @ vectors.T

    plain, turned = (Layer(dim=8, spelling=1, rotation=each) for each in ("none", "varimax"))
    expected = cosines(plain)
    np.testing.assert_allclose(cosines(turned), expected, atol=1e-4)
    np.testing.assert_allclose(cosines(turned, Layer(dim=8)), expected, atol=1e-4)


def test_a_very_long_token_adds_few_ngrams(text):
    token = "".join(np.random.default_rng(0).choice(list("klmnop"), 200))
    lines = [*text.splitlines(), f"a1 {token}x b1", f"a1 {token}y b1"]
    stack = spelled_stack(lines, "s.zarr", Layer(dim=4, spelling=1))
    keys = ngram_keys([token + "x"])[1]
    assert 100 < np.isin(keys, spelling_of(stack).keys).sum() <= len(keys) <= 4 * 64
