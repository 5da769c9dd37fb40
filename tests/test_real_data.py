"""The paper's corpus and real languages."""

import numpy as np
import pytest
import reference
from helpers import blocks_of, column_cosines

import gramfold

pytestmark = pytest.mark.filterwarnings("ignore:not UTF-8")


@pytest.fixture(scope="module")
def polarity(data, tmp_path_factory):
    store = tmp_path_factory.mktemp("polarity")
    return lambda recipe, **options: gramfold.build(
        data / "polarity", store, recipe, tokenizer="whitespace", overwrite=True, **options
    )


def test_the_known_figures(polarity):
    model = polarity("2layer", samples="all", inputs="implicit")
    assert (model.word_counts.sum(), len(model.words), len(model.keys)) == (
        224_041,
        21_419,
        174_608,
    )
    assert (~model.layers[0].vectors.any(axis=1)).sum().compute() == 1864
    values = model.layers[0].singular_values[[0, 1, 2, 99]]
    np.testing.assert_allclose(values, [51.1118, 39.6689, 38.4533, 7.2235], atol=5e-5)


@pytest.mark.parametrize("recipe", ["1layer", "2layer"])
def test_every_column_agrees_with_the_reference(data, polarity, recipe):
    files = sorted((data / "polarity").iterdir())
    lines = reference.sentences("".join(file.read_bytes().decode("cp1252") for file in files))
    vocabulary = reference.vocabulary(lines)
    ids = reference.to_ids(lines, vocabulary)
    table, trigrams = reference.word_table(ids, len(vocabulary)), reference.sample(ids, 3, 100_000)
    expected = reference.trigram_vectors(table, trigrams, recipe)
    routes = [("32MB", "gram", "stored"), ("3MB", "gram", "implicit")]
    for block, solver, inputs in routes + [("8MB", "tsqr", "stored")] * (recipe == "2layer"):
        with blocks_of(block):
            model = polarity(recipe, solver=solver, inputs=inputs)
        assert column_cosines(model.vectors, expected).min() >= 0.9999
        np.testing.assert_allclose(model.transform(model.keys[:20]), model.vectors[:20], atol=1e-5)


@pytest.mark.parametrize(
    ("language", "tokenizer", "frequent"),
    [
        ("de", "words", "der die und für"),
        ("ru", "words", "в и на что"),
        ("hi", "words", "के में की है"),
        ("zh", "chars", "的 在 一 是"),
    ],
)
def test_frequent_words_are_real_words(data, language, tokenizer, frequent):
    corpus = data / f"languages/{language}_pud.txt"
    model = gramfold.build(corpus, "s.zarr", "2layer", tokenizer=tokenizer, dim=10)
    assert set(frequent.split()) <= set(model.words[:25])
