"""`DocumentVectorizer` in scikit-learn's pipelines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, made_up_text
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from sklearn.utils import get_tags

import gramfold
from gramfold import DocumentVectorizer, GramfoldError

TEXTS = ["a0 B1 c2 a0", "", "d0\nunseen"]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def tfidf_of(training, texts):
    peer = TfidfVectorizer(sublinear_tf=True).fit(training)
    return peer.transform(texts).toarray(), peer.get_feature_names_out().tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lines", [2, 200])
def test_on_little_text_it_is_tfidf(text, lines):
    training = text.splitlines()[:lines]
    fitted, (expected, words) = (
        pickled(DocumentVectorizer().fit(training)),
        tfidf_of(training, TEXTS),
    )
    for texts in (TEXTS, [each.split() for each in TEXTS], pd.Series([TEXTS[0], None, TEXTS[2]])):
        np.testing.assert_allclose(fitted.transform(texts).toarray(), expected, atol=1e-6)
    assert fitted.get_feature_names_out().tolist() == words


def test_on_more_text_the_weighted_vector_joins_it():
    training = made_up_text(300).splitlines() * 20
    vectorizer = DocumentVectorizer(recipe=SMALL["ppmi"], dim=8)
    rows = vectorizer.fit_transform(iter(training))
    assert (rows.shape[0], rows.dtype) == (len(training), np.float32)
    model = gramfold.build(training, "s.zarr", SMALL["ppmi"], dim=8)
    weight = (model.info()["tokens"] / 5e6) ** 0.5
    tfidf, words = tfidf_of(training, TEXTS)
    expected = normalize(np.hstack([tfidf, weight * model.embed(TEXTS, "weighted")]))
    np.testing.assert_allclose(pickled(vectorizer).transform(TEXTS).toarray(), expected, atol=1e-4)
    names = [*words, *(f"documentvectorizer{at}" for at in range(8))]
    assert vectorizer.get_feature_names_out().tolist() == names


def test_its_tfidf_splits_any_script():
    names = DocumentVectorizer().fit(["我们喜欢电影", "L'état"]).get_feature_names_out()
    assert {"电影", "état"} <= set(names)


@pytest.mark.parametrize(
    ("options", "classifier"),
    [
        ({}, LinearSVC()),
        ({}, LogisticRegression()),
        ({"recipe": SMALL["two"].replace(rotation="varimax"), "pool": "max"}, LogisticRegression()),
    ],
)
def test_in_cross_validation(text, options, classifier):
    lines = [line for line in text.split("\n") if 0 < line.count(" ") < 5]
    labels = ["a" in line for line in lines]
    pipeline = make_pipeline(DocumentVectorizer(**options), classifier)
    scores = cross_val_score(pipeline, lines, labels, cv=2, error_score="raise")
    assert scores.mean() > max(np.mean(labels), 1 - np.mean(labels)) + 0.03


@pytest.mark.parametrize(("pool", "columns"), [("auto", 10), ("weighted", 10), ("mean", 12)])
def test_with_a_model_it_pools_as_embed_does(store, pool, columns):
    model = gramfold.load(store, "two")
    fitted = pickled(DocumentVectorizer(model, pool=pool).fit([]))
    expected = model.embed(TEXTS, pool.replace("auto", "weighted"))
    np.testing.assert_array_equal(fitted.transform(TEXTS), expected)
    assert len(fitted.get_feature_names_out()) == columns
    np.testing.assert_array_equal(fitted.set_params(pool="max").transform(TEXTS), expected)


def test_rows_stay_with_their_texts_in_pandas_output(store, text):
    frame = pd.DataFrame({"text": text.split("\n")[:30], "number": range(30)})
    frame = frame.sample(frac=1, random_state=0)
    vectorizer = DocumentVectorizer(gramfold.load(store, "ppmi"))
    joined = ColumnTransformer([("text", vectorizer, "text")], remainder="passthrough")
    plain = joined.fit_transform(frame)
    labelled = joined.set_output(transform="pandas").fit_transform(frame)
    assert labelled.index.equals(frame.index)
    np.testing.assert_array_equal(labelled, plain)


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        ({}, ["", " "], "there is no text"),
        ({}, [], "there is no text"),
        ({"pool": "none"}, TEXTS, "must be one of auto, weighted"),
        ({"model": "s.zarr", "recipe": "2layer"}, TEXTS, "describe a model to build"),
    ],
)
def test_refusals(options, texts, message):
    with pytest.raises(GramfoldError, match=message):
        DocumentVectorizer(**options).fit(texts)


def test_it_does_not_claim_to_keep_float64():
    assert "float64" not in get_tags(DocumentVectorizer()).transformer_tags.preserves_dtype
