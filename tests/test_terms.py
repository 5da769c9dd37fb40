"""Multi-word terms."""

import numpy as np
import pytest
import reference_documents
import reference_terms
from helpers import SMALL, made_up_text

import gramfold
from gramfold import GramfoldError

gensim = pytest.importorskip("gensim", reason="gensim has no release for this Python")
PLANTED = {
    "a3": "united states",
    "b4": "secretary of state",
    "c5": "los angeles county",
    "d0": "of the",
    "e0": "the",
    "f0": "of",
    "g0": "the",
    "h0": "of",
    "e6": "1 2",
    "f9": "united_states",
}
LINES = [
    " ".join(PLANTED.get(word, word) for word in line.split())
    for line in made_up_text(700).splitlines()
]
CORPUS = [line.split() for line in LINES]


def build(store, recipe=SMALL["ppmi"], **settings):
    return gramfold.build(LINES, store, recipe, tokenizer="whitespace", **settings)


def terms_of(model):
    return model.to_pandas().iloc[len(model.words) :]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build(tmp_path_factory.mktemp("terms") / "s.zarr", terms="auto")


def test_automatic_terms_and_their_vectors_equal_the_reference(model):
    found, expected = terms_of(model), reference_terms.automatic_terms(CORPUS)
    assert set(found.index) == set(expected)
    assert [expected[key] for key in found.index] == sorted(expected.values(), reverse=True)
    assert {"united states", "los angeles county"} <= set(expected)
    assert not {"of the", "los angeles", "1 2"} & set(expected)
    near = model.neighbors("united states", n=10**4).to_records()
    counts = {each["key"]: each["count"] for each in near}
    assert counts["los angeles county"] == expected["los angeles county"]
    vectors = dict(zip(model.words, model.vectors.compute(), strict=True))
    matrix = reference_documents.use_map(CORPUS, vectors)
    for key, vector in found.iterrows():
        plain = reference_documents.vector_from_uses(key.split(), CORPUS, CORPUS, vectors, matrix)
        np.testing.assert_allclose(vector, plain, atol=1e-4)


@pytest.mark.parametrize("portable", [False, True])
def test_a_term_works_wherever_a_word_does(model, portable):
    if portable:
        gramfold.export(model, "m.gramfold")
        model = gramfold.load("m.gramfold")
    assert "United  States" in model
    assert "of the" not in model
    assert f"{len(terms_of(model))} found by association" in model._repr_html_()
    frame = model.to_pandas()
    unit = frame.div(np.linalg.norm(frame, axis=1), axis=0)
    ranked = (unit @ unit.loc["united states"]).sort_values(ascending=False)
    found = model.neighbors("united states", n=len(frame))
    assert [key for key, _ in found[:5]] == list(ranked.index[1:6])
    assert dict(found)["los angeles county"] == pytest.approx(
        ranked["los angeles county"], abs=1e-5
    )
    assert model.similarity("a0", "united states") == pytest.approx(ranked["a0"], abs=1e-5)
    np.testing.assert_array_equal(
        model.transform(["a0", "united states"]), [model["a0"], model["united states"]]
    )
    asked = ["a0", "united states", "b0"]
    target = unit.loc[asked[1]] - unit.loc[asked[0]] + unit.loc[asked[2]]
    assert model.analogy(*asked)[0][0] == (unit @ target).drop(asked).idxmax()
    with pytest.raises(GramfoldError, match=r"not one of the model's \d+ terms"):
        model.neighbors("of the")


def test_an_exported_term_does_not_take_a_words_name(model):
    assert gramfold.export(model, "v.bin") == len(model.to_pandas())
    theirs = gensim.models.KeyedVectors.load_word2vec_format("v.bin", binary=True)
    np.testing.assert_array_equal(theirs["united_states"], model["united_states"])
    np.testing.assert_array_equal(theirs["united_states_"], model["united states"])
    np.testing.assert_array_equal(theirs["los_angeles_county"], model["los angeles county"])


@pytest.mark.parametrize("recipe", ["one", "two"])
def test_a_list_of_terms_under_a_phrase_layer(recipe):
    listed = ["Of The", "united_states", "of the", "a0", "no such", "states united", ""]
    with pytest.warns(UserWarning, match="2 of the 5 terms .* 'no such', 'states united'$"):
        model = build("s.zarr", SMALL[recipe], terms=[*listed])
    assert ["of the" in model, "united states" in model, "no such" in model] == [True, True, False]
    assert model["of the"].shape == model["a0"].shape
    assert len(model.neighbors("of the")) == 10


def test_terms_that_cannot_be():
    with pytest.raises(GramfoldError, match="has 21 tokens"):
        build("s.zarr", terms=["a0 " * 21])
    with pytest.warns(UserWarning, match="no terms of several words"):
        model = gramfold.build(["a b c", "c b a"], "s.zarr", "ppmi", dim=1, terms="auto")
    gramfold.export(model, "m.gramfold")
    assert len(gramfold.load("m.gramfold").to_pandas()) == 3
