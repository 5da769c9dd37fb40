"""What the releases computed and stored is a promise. Never rebuild the fixtures read here.

`release-0.1.0.zip` was written by commit f16c108. It holds a corpus, each preset's stage keys and
first rows for that corpus, and the release's answers to queries of `format-1.zip`.
`format-2.zip` holds a store of format 2 with three models, and their answers when it was written.
`release-5bb5fff.zip` was written by that commit. It holds three texts, a store with an updated
model, that model's portable file with terms, and the answers to `release_questions.py`.
`release-c3553e5.zip` was written by that commit. It holds stores of each kind, portable files, two
indexes, their texts, and the answers to `stored_questions.py`.
`skipped-pdf.zip` was written by c3553e5 without its extra for PDF. It holds a folder and its store.
"""

import json
import zipfile

import numpy as np
import pytest
import stored_questions
from helpers import ROOT, assert_same_model, call, column_cosines, files_below
from release_questions import QUESTIONS

import gramfold

PRESETS = ["1layer", "2layer", "focal", "ppmi", "words"]


@pytest.fixture
def released():
    for name in ("release-0.1.0.zip", "format-1.zip"):
        with zipfile.ZipFile(ROOT / "tests/frozen" / name) as archive:
            archive.extractall()
    with open("release.json", encoding="utf-8") as file:
        return json.load(file)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_released_preset_keeps_its_vectors(released, preset):
    model = gramfold.build("presets.txt", "s.zarr", preset)
    expected = released["presets"][preset]
    assert (len(model.keys), model.keys[:40]) == (expected["rows"], expected["keys"])
    np.testing.assert_allclose(model.singular_values, expected["singular_values"], rtol=1e-5)
    np.testing.assert_allclose(model.vectors[:40], np.load(f"{preset}.npy"), atol=2e-3)


@pytest.mark.parametrize("name", ["phrases", "words"])
def test_a_released_store_gives_the_same_answers(released, name):
    before, model = files_below("store.zarr"), gramfold.load("store.zarr", name)
    for method, arguments, expected in released["queries"][name]:
        answer = getattr(model, method)(*arguments)
        if method in ("neighbors", "analogy"):
            assert [key for key, _ in answer] == [key for key, _ in expected]
            answer, expected = ([cosine for _, cosine in each] for each in (answer, expected))
        np.testing.assert_allclose(answer, expected, atol=1e-5)
    gramfold.build("corpus.txt", "store.zarr", model.recipe)
    assert files_below("store.zarr") == before


@pytest.mark.parametrize("changes", [{"dim": 3}, {"window": 4}, {"max_vocab": 30}])
@pytest.mark.parametrize("name", ["phrases", "words"])
def test_a_released_store_takes_further_builds(released, name, changes):
    old = gramfold.load("store.zarr", name)
    vectors = old.vectors.compute()
    new = gramfold.build("corpus.txt", "store.zarr", old.recipe, name="new", **changes)
    assert_same_model(new, gramfold.build("corpus.txt", "fresh.zarr", old.recipe, **changes), 1e-3)
    assert call("prune", "store.zarr").returncode == 0
    assert call("info", "store.zarr", "--verify").returncode == 0
    np.testing.assert_array_equal(gramfold.load("store.zarr", name).vectors, vectors)


@pytest.mark.parametrize("name", ["topics", "updated", "syntax"])
def test_the_frozen_store_of_format_2_opens_whole_and_takes_more_text(name):
    with zipfile.ZipFile(ROOT / "tests/frozen/format-2.zip") as archive:
        archive.extractall()
    assert call("info", "store.zarr", "--verify").returncode == 0
    model = gramfold.load("store.zarr", name)
    with np.load("expected.npz") as saved:
        assert list(model.keys) == saved[f"{name}_keys"].tolist()
        np.testing.assert_array_equal(model.vectors, saved[f"{name}_vectors"])
        np.testing.assert_array_equal(model.counts.compute().toarray(), saved[f"{name}_counts"])
        embedded = model.embed(["a1 b2 a1000 c3"])  # a1000 is unknown
        np.testing.assert_allclose(embedded, saved[f"{name}_embedded"], atol=1e-5)
    assert "novel" in gramfold.update("store.zarr", ["a1 novel c3"] * 9, model=name, name="more")


def assert_holds(answer, expected, tolerance):
    """A dictionary may have gained keys, and None stands for any value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(answer[key], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(answer, expected, strict=True):
            assert_holds(*pair, tolerance)
    elif isinstance(expected, float):
        assert answer == pytest.approx(expected, rel=tolerance, abs=tolerance)
    elif expected is not None:
        assert answer == expected


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_answers_of_5bb5fff_stand(question):
    with zipfile.ZipFile(ROOT / "tests/frozen/release-5bb5fff.zip") as archive:
        archive.extractall()
        expected = json.loads(archive.read("answers.json"))[question]
    expected.pop("search", None)  # the ranking by meaning alone has given way to an index's
    expected.pop("stages", None)  # their digests are no promise
    # A solver may stop at another point within its tolerance. What is stored is read exactly.
    is_solved_again = "singular_values" in expected
    assert_holds(QUESTIONS[question](), expected, 1e-2 if is_solved_again else 1e-5)


@pytest.fixture
def stored_by_c3553e5():
    with zipfile.ZipFile(ROOT / "tests/frozen/release-c3553e5.zip") as archive:
        archive.extractall()
        return json.loads(archive.read("answers.json"))


@pytest.mark.parametrize("question", stored_questions.QUESTIONS)
def test_what_c3553e5_stored_gives_the_same_answers(stored_by_c3553e5, question):
    before = files_below(".")
    assert_holds(stored_questions.QUESTIONS[question](), stored_by_c3553e5[question], 1e-5)
    assert files_below(".") == before


@pytest.mark.parametrize("store", ["plain.zarr", "started.zarr", "updated.zarr", "terms.zarr"])
def test_a_store_of_c3553e5_is_whole_and_takes_more_text(stored_by_c3553e5, store):
    assert call("info", store, "--verify").returncode == 0
    old = gramfold.load(store, "refined")
    new = gramfold.update(store, ["a1 novel c3"] * 9, model="refined", name="more")
    assert "novel" in new
    assert new.tokenize(stored_questions.AWKWARD_TEXT) == stored_by_c3553e5["plain"]["tokens"]
    assert (
        column_cosines(*([model[word] for word in old.words[:50]] for model in (old, new))).min()
        > 0.9
    )


@pytest.mark.parametrize("folder", ["lines.index", "ids.index"])
def test_an_index_of_c3553e5_takes_more_texts(stored_by_c3553e5, folder):
    index = gramfold.Index(folder)
    texts = len(index)
    with open("more.csv", "w", encoding="utf-8") as file:
        file.write("id,text\nlast,a1 zebra c3\n")
    index.add("more.csv", id_field="id" if folder == "ids.index" else None)
    assert len(index) == texts + 1
    assert index.search("zebra", 1).to_records()[0]["text"] == "a1 zebra c3"


def test_a_build_of_c3553e5_can_be_repeated_word_for_word(stored_by_c3553e5):
    before = files_below("plain.zarr")
    gramfold.build("first.txt", "plain.zarr", "refined", dim=8)
    assert files_below("plain.zarr") == before
    with pytest.raises(gramfold.GramfoldError, match="whiten is False, not True"):
        gramfold.build("first.txt", "plain.zarr", "refined", dim=8, whiten=True)


def test_a_build_that_skipped_a_pdf_does_not_pass_for_built():
    with zipfile.ZipFile(ROOT / "tests/frozen/skipped-pdf.zip") as archive:
        archive.extractall()
    with pytest.raises(gramfold.GramfoldError, match=r"without the PDF files .*`overwrite=True`"):
        gramfold.build("texts", "s.zarr", "ppmi", dim=2)
    assert "heron" not in gramfold.load("s.zarr")
    assert "heron" in gramfold.build("texts", "s.zarr", "ppmi", dim=2, overwrite=True)


def test_an_update_adds_the_pdf_that_a_build_skipped():
    with zipfile.ZipFile(ROOT / "tests/frozen/skipped-pdf.zip") as archive:
        archive.extractall()
    with pytest.warns(UserWarning, match="already holds"):
        updated = gramfold.update("s.zarr", "texts", overwrite=True)
    assert "heron" in updated
    rebuilt = gramfold.build("texts", "new.zarr", "ppmi", dim=2)
    assert updated.info()["tokens"] == rebuilt.info()["tokens"]


def test_a_repeated_build_leaves_a_model_its_tokeniser(released):
    old = gramfold.load("store.zarr", "words")
    before, recipe = files_below("store.zarr"), old.recipe.replace(tokenizer="standard")
    assert gramfold.build("corpus.txt", "store.zarr", recipe).recipe.tokenizer == "words"
    assert files_below("store.zarr") == before
