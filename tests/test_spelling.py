"""Character n-grams, and the vectors that they give to any string."""

import pickle

import numpy as np
import reference_words as reference
from hypothesis import given, settings
from hypothesis import strategies as st

from gramfold._kernels.spelling import Spelling, ngram_keys

WORDS = ["banana", "bandana", "a", "", "<a>", "книга", "किताब", "中国", "中国人", "ab" * 500]


@settings(max_examples=60, derandomize=True, deadline=None)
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
