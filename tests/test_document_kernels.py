"""Pooling and counting in pieces too small for any user to ask for, and the reader of labels."""

import csv
from pathlib import Path

import pytest
import reference_paper
import test_documents as documents

import gramfold
from gramfold._text.readers.options import Reading
from gramfold._tools.dimensions import read_labelled


@pytest.fixture
def _small_pieces(monkeypatch):
    monkeypatch.setattr("gramfold._text.readers.containers.CHUNK_BYTES", 23)
    monkeypatch.setattr("gramfold._model.pooling._BLOCK_VALUES", 25)
    monkeypatch.setattr("gramfold._model.pooling._BATCH_BYTES", 90)
    monkeypatch.setattr("gramfold._model.senses._STRETCH_TOKENS", 3)


@pytest.mark.usefixtures("_small_pieces")
@pytest.mark.parametrize("name", ["one", "two", "ppmi"])
def test_weighted_pooling_in_small_pieces(store, text, name):
    documents.test_weighted_pooling_equals_the_reference(store, text, name)


@pytest.mark.usefixtures("_small_pieces")
def test_infer_in_small_pieces(store, text):
    documents.test_infer_equals_the_reference(gramfold.load(store, "two"), text)


def test_senses_are_assigned_in_small_pieces(store, text, request):
    model, lines = gramfold.load(store, "ppmi"), text.splitlines()[:12]
    senses, texts = model.senses(model.words[0]), ["", *lines, "\n".join(lines), "zz", ""]
    expected = senses.assign(texts)
    assert len(expected) == len(texts)
    request.getfixturevalue("_small_pieces")
    assert senses.assign(texts) == expected


def test_phrases_of_a_long_corpus_are_counted_in_stretches(store, text, monkeypatch):
    monkeypatch.setattr("gramfold._tools.dimensions._COUNTED_TOKENS", 6400)
    shown = gramfold.focality(store, models=["two"]).data["dimensions"]["two"]
    counts = reference_paper.phrase_counts(text, 3)
    assert min(counts[key] for ends in shown for key in ends["highest"] + ends["lowest"]) > 1


@pytest.mark.filterwarnings("ignore:.*skipped as a heading")
@pytest.mark.parametrize("delimiter", "\t,; ")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    ("heading", "step"),
    [("", 1), ("Token Tag", 1), ("UPOS form", -1), ("Wort Wortart", 1), ("Data\n\nword label", 1)],
)
def test_two_columns_as_spreadsheets_write_them(delimiter, quoting, heading, step):
    rows = [("#", "SYM"), ('"', "PUNCT"), ("1,5", "NUM"), (";", "PUNCT"), ("nan", "NOUN")]
    with open("p.csv", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows(line.split() for line in heading.splitlines())
        writer.writerows([*(row[::step] for row in rows), ()] * 30)
    found = read_labelled("p.csv", Reading())
    assert found.sentences == [[token for token, _ in rows]] * 30
    assert found.labels == [label for _, label in rows] * 30


def test_labels_that_look_alike():
    Path("p.csv").write_text("text,label\na b,s\xed\nc d,si\u0301\ne f,no\ng h,No.\n", "utf-8")
    with pytest.warns(UserWarning, match="'no' and 'No.' count as two labels"):
        assert read_labelled("p.csv", Reading()).labels == ["sí", "sí", "no", "No."]
