"""`update` against a full build of the same text."""

import gzip
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.linalg
from helpers import ROOT, SMALL, assert_same_model, blocks_of, call, files_below, made_up_text
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError, Layer, Recipe

PRESETS = ["refined", "topics", "syntax", "words", "ppmi", "focal", "1layer", "2layer"]


@pytest.fixture
def texts():
    """The first 1,000 lines of one kind of text, and 200 more with some words of their own."""
    lines = made_up_text().splitlines(keepends=True)
    Path("old.txt").write_text("".join(lines[:1000]))
    Path("new.txt").write_text("".join(lines[1000:]).replace("a3 ", "novel "))
    return "old.txt", "new.txt"


@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    block=st.sampled_from([4000, 10**6]),
    window=st.sampled_from([1, 4]),
    max_vocab=st.sampled_from([18, "all"]),
    options=st.tuples(st.sampled_from(["flat", "harmonic"]), st.booleans(), st.booleans()),
)
def test_updated_counts_are_those_of_a_full_build(seed, block, window, max_vocab, options):
    distance, separate, edges = options
    random = np.random.default_rng(seed)
    # Each batch has other favourite words, so words enter and leave both rows and columns.
    batches = [
        [
            " ".join(f"w{(word + 5 * batch) % 50}" for word in random.zipf(1.3, length))
            for length in random.integers(0, 12, 30)
        ]
        for batch in range(3)
    ]
    lines = reference.sentences("\n".join(line for batch in batches for line in batch))
    vocabulary = reference.vocabulary(lines, 3, None if max_vocab == "all" else max_vocab)
    ids, size = reference.to_ids(lines, vocabulary), len(vocabulary)
    left, right = reference.side_counts(ids, size, window, 8, distance, edges)
    recipe = Recipe(
        min_count=3,
        max_vocab=max_vocab,
        contexts=8,
        window=window,
        distance=distance,
        sides="separate" if separate else "joined",
        edges=edges,
        weighting="counts",
        normalize_table=False,
        groups=[{"kind": "position", "offset": -2, "contexts": 5}],
        layers=(Layer(dim=2, rotation="none"),),
    )
    with tempfile.TemporaryDirectory() as store, blocks_of(block):
        gramfold.build(batches[0], store, recipe)
        for batch in batches[1:]:
            model = gramfold.update(store, batch, overwrite=True)
        table = model.table.compute().toarray()
        assert list(zip(model.words, model.word_counts, strict=True)) == list(vocabulary.items())
    window_counts = np.hstack([left, right]) if separate else left + right
    expected = np.hstack([window_counts, reference.position_counts(ids, size, -2, 5)])
    np.testing.assert_array_equal(table[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_keeps_its_axes_and_learns_the_new_text(texts, preset):
    recipe = Recipe.load(preset)
    sizes = [{"dim": 8} | ({"samples": 2000} if each.span > 1 else {}) for each in recipe.layers]
    layers = [Layer(**vars(each) | size) for each, size in zip(recipe.layers, sizes, strict=True)]
    recipe = recipe.replace(layers=layers, subsample=0)
    old = gramfold.build(texts[0], "s.zarr", recipe)
    keys = old.keys[:150]
    before = old.transform(keys)
    Path(texts[0]).rename("gone.txt")
    new = gramfold.update("s.zarr", texts[1], name="new")
    full = gramfold.build(["gone.txt", texts[1]], "full.zarr", recipe)
    after, rebuilt = (reference.normalise(each.transform(keys)) for each in (new, full))
    cosines = (reference.normalise(before) * after).sum(axis=1)
    assert new.words == full.words
    assert "novel" in new
    # So small a text is noisy. The yardstick is a rebuild, turned as well as can be for these keys.
    turn = scipy.linalg.orthogonal_procrustes(rebuilt, before)[0]
    best = (reference.normalise(before) * (rebuilt @ turn)).sum(axis=1)
    assert np.median(cosines) > np.median(best) - 0.05
    assert np.corrcoef((after @ after.T).ravel(), (rebuilt @ rebuilt.T).ravel())[0, 1] > 0.85
    np.testing.assert_allclose(new.transform(new.keys[:20]), new.vectors[:20], atol=1e-4)
    np.testing.assert_array_equal(gramfold.load("s.zarr", preset).transform(keys), before)


def test_context_vectors_are_kept_until_the_text_has_grown_or_is_full_of_new_words():
    lines = made_up_text().splitlines(keepends=True)
    recipe = Recipe.load("refined").replace(dim=6, subsample=0, groups=[])
    old = gramfold.build(lines[:900], "s.zarr", recipe)

    def angle_to_the_old_contexts(more, name):
        new = gramfold.update("s.zarr", more, model="refined", name=name)
        rows = [new.words.index(word) for word in old.words]
        contexts = [np.asarray(each.context_vectors) for each in (old, new)]
        return scipy.linalg.subspace_angles(contexts[0], contexts[1][rows]).max()

    foreign = [line.replace("a", "x") for line in lines[900:1000]]
    assert angle_to_the_old_contexts(lines[900:1000], "tenth") < 1e-4
    assert angle_to_the_old_contexts(lines[900:], "third") > 1e-2
    assert angle_to_the_old_contexts(foreign, "foreign") > 1e-2


def test_the_reported_movement_is_what_the_vectors_show(texts):
    old = gramfold.build(texts[0], "s.zarr", SMALL["ppmi"], min_count=2)
    words, before = list(old.words), reference.normalise(old.vectors.compute())
    printed = call("update", "s.zarr", texts[1], "--overwrite").stdout
    new = gramfold.load("s.zarr")
    assert call("prune", "s.zarr").returncode == call("info", "s.zarr", "--verify").returncode == 0
    cosines = (before * reference.normalise(new.transform(words))).sum(axis=1)
    found = new.info()["corpus"]["update"]
    assert found["new_words"] == len(new.words) - len(words) > 0
    assert found["moved"]["median_cosine"] == pytest.approx(np.median(cosines), abs=1e-5)
    assert f"median cosine of {np.median(cosines):.3f}" in printed


def test_text_that_the_model_holds_is_not_counted_twice(texts):
    old, new = (Path(each).read_bytes() for each in texts)
    tokens = gramfold.build(texts[0], "s.zarr", SMALL["ppmi"]).info()["tokens"]
    Path("edited.txt").write_bytes(new + old)
    Path("shuffled.txt").write_bytes(b"".join(sorted(old.splitlines(keepends=True))[:-9]))
    for repeated in ("edited.txt", "shuffled.txt"):
        with pytest.raises(GramfoldError, match=r"already holds about (8.|9.|100)% of this text"):
            gramfold.update("s.zarr", repeated, overwrite=True)
    Path("packed.gz").write_bytes(gzip.compress(old))
    Path("sorted.txt").write_bytes(b"".join(sorted(old.splitlines(keepends=True))))
    with pytest.warns(UserWarning, match="holds: packed.gz, sorted.txt; there is nothing to add"):
        model = gramfold.update("s.zarr", ["packed.gz", "sorted.txt"], overwrite=True)
    assert model.info()["tokens"] == tokens
    Path("copy.txt").write_bytes(old)
    with pytest.warns(UserWarning, match="skipped 1 file.* holds: copy.txt$"):
        model = gramfold.update("s.zarr", ["copy.txt", texts[1]], overwrite=True)
    assert model.info()["tokens"] == tokens + len(new.split())
    with pytest.warns(UserWarning, match="nothing to add"):
        assert gramfold.update("s.zarr", texts[1], overwrite=True).info() == model.info()


def test_names_are_not_taken_by_accident(texts):
    gramfold.build(texts[0], "s.zarr", SMALL["ppmi"])
    result = call("update", "s.zarr", texts[1])
    assert (result.returncode, "--name, or pass --overwrite" in result.stderr) == (2, True)
    gramfold.update("s.zarr", texts[1], name="new")
    before = files_below("s.zarr")
    gramfold.update("s.zarr", texts[1], name="new")
    assert files_below("s.zarr") == before
    with pytest.raises(GramfoldError, match="already has another model 'new'"):
        gramfold.update("s.zarr", ["other words"], name="new")


def test_an_interrupted_update_leaves_the_old_model_whole(texts, monkeypatch):
    old = gramfold.build(texts[0], "s.zarr", SMALL["two"]).vectors.compute()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(np, "percentile", lambda *_: 1 / 0)  # once the new stages are written
        gramfold.update("s.zarr", texts[1], overwrite=True)
    np.testing.assert_array_equal(gramfold.load("s.zarr").vectors, old)
    gramfold.build(texts[0], "clean.zarr", SMALL["two"])
    resumed, clean = (
        gramfold.update(s, texts[1], overwrite=True) for s in ("s.zarr", "clean.zarr")
    )
    np.testing.assert_allclose(resumed.vectors, clean.vectors, atol=1e-4)


def damage(pattern):
    for chunk in Path("s.zarr/stages").glob(pattern):
        chunk.write_bytes(chunk.read_bytes()[:-1])


def test_damage_to_the_old_model_is_repaired_first(texts):
    for store in ("s.zarr", "clean.zarr"):
        gramfold.build(texts[0], store, SMALL["ppmi"])
    damage("counts-*/matrix/data/c/0")
    assert_same_model(
        *(gramfold.update(s, texts[1], overwrite=True) for s in ("s.zarr", "clean.zarr"))
    )


@pytest.mark.parametrize("recipe", [SMALL["two"], Recipe.load("refined").replace(dim=8)])
def test_an_updated_model_is_repaired_with_its_axes(texts, recipe):
    gramfold.build(texts[0], "s.zarr", recipe)
    vectors = gramfold.update("s.zarr", texts[1], overwrite=True).vectors.compute()
    for corpus in (texts[1], None):
        assert call("prune", "s.zarr").returncode == 0
        damage("*/matrix/c/0/0")
        assert "gramfold update STORE" in call("info", "s.zarr", "--verify").stdout
        repaired = gramfold.update("s.zarr", corpus, overwrite=bool(corpus))
        np.testing.assert_allclose(repaired.vectors, vectors, atol=1e-4)
        assert call("info", "s.zarr", "--verify").returncode == 0


def test_damaged_text_is_stored_again_from_its_files(texts):
    gramfold.build(texts[0], "s.zarr", SMALL["ppmi"])
    first = next(Path("s.zarr/stages").glob("segment-*")).name
    tokens = gramfold.update("s.zarr", texts[1], overwrite=True).info()["tokens"]
    damage(f"{first}/ids/c/0")
    with pytest.raises(GramfoldError, match=r"stored text .* the files of the model's build"):
        gramfold.update("s.zarr", None)
    assert gramfold.update("s.zarr", list(texts), overwrite=True).info()["tokens"] == tokens
    assert call("info", "s.zarr", "--verify").returncode == 0


def test_a_model_is_replaced_by_another_only_if_both_are_named(texts):
    Path("third.txt").write_text(made_up_text(100, seed=3))
    gramfold.build(texts[0], "s.zarr", SMALL["ppmi"])
    gramfold.update("s.zarr", texts[1], name="larger")
    with pytest.raises(GramfoldError, match="`overwrite=True` to add the text to that model"):
        gramfold.update("s.zarr", "third.txt", name="larger")
    assert "novel" in gramfold.update("s.zarr", "third.txt", name="larger", overwrite=True)
    assert "novel" not in gramfold.update("s.zarr", "third.txt", "ppmi", "larger", overwrite=True)
    for recipe in ("one", "ppmi"):
        gramfold.build(texts[0], "two.zarr", SMALL[recipe])
    assert gramfold.update("two.zarr", texts[1], name="one", overwrite=True).recipe == SMALL["one"]


@pytest.mark.parametrize("block", ["3kB", "1MB"])
@pytest.mark.parametrize(("name", "header"), [("log.txt", ""), ("log.csv", "id,text\n")])
def test_a_file_that_grows_adds_its_new_part(name, header, block):
    lines = made_up_text(400).splitlines(keepends=True)
    lines = [f"{at},{line}" for at, line in enumerate(lines)] if header else lines
    with blocks_of(block):
        Path(name).write_text(header + "".join(lines[:200]))
        gramfold.build(name, "s.zarr", SMALL["ppmi"])
        for length in (203, 400):
            Path(name).write_text(header + "".join(lines[:length]))
            with pytest.warns(UserWarning, match=f"holds the start of {name}; added only the rest"):
                gramfold.update("s.zarr", name, overwrite=True)
        with pytest.warns(UserWarning, match="nothing to add"):
            model = gramfold.update("s.zarr", name, overwrite=True)
    full = gramfold.build(name, "full.zarr", SMALL["ppmi"])
    assert model.words == full.words
    assert (model.counts.compute() != full.counts.compute()).nnz == 0


def test_a_record_that_is_longer_than_a_page_of_words_is_known_again():
    long = " ".join(f"w{number}" for number in range(70_000))
    Path("log.txt").write_text(f"{made_up_text(200)}{long}\n")
    tokens = gramfold.build("log.txt", "s.zarr", SMALL["ppmi"], min_count=2).info()["tokens"]
    Path("log.txt").write_text(f"{made_up_text(200)}{long}\nthree more words\n")
    with pytest.warns(UserWarning, match="added only the rest"):
        assert gramfold.update("s.zarr", "log.txt", overwrite=True).info()["tokens"] == tokens + 3


@pytest.mark.parametrize("tokenizer", ["standard", "chars"])
def test_held_text_is_found_in_any_shape_and_new_text_is_not(tokenizer):
    def in_lines_of(length, seed):
        words = made_up_text(500, seed=seed).split()
        return [" ".join(words[at : at + length]) for at in range(0, len(words), length)]

    gramfold.build(in_lines_of(100, 0), "s.zarr", SMALL["ppmi"], tokenizer=tokenizer, dim=5)
    for length in (37, 10_000):
        with pytest.raises(GramfoldError, match=r"already holds about (7.|8.|9.|100)%"):
            gramfold.update("s.zarr", in_lines_of(length, 0), name="twice")
    mixed = in_lines_of(100, 1) + in_lines_of(100, 0)[:12]
    with pytest.warns(UserWarning, match=r"about (18|19|20)% of the new text repeats"):
        gramfold.update("s.zarr", mixed, "ppmi", "mixed")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*repeats passages")
        gramfold.update("s.zarr", in_lines_of(100, 1), "ppmi", "new")


def test_lines_too_short_to_be_sure_of_get_a_warning():
    titles = [" ".join(line.split()[:3]) for line in made_up_text().splitlines()]
    gramfold.build(titles, "s.zarr", SMALL["ppmi"])
    with pytest.warns(UserWarning, match=r"about (9.|100)% of the new text repeats"):
        gramfold.update("s.zarr", titles[50:], overwrite=True)


def test_a_reading_option_replaces_only_itself(texts):
    gramfold.build(texts[0], "s.zarr", SMALL["ppmi"], drop="novel|b0")
    assert "novel" not in gramfold.update("s.zarr", texts[1], name="a", encoding="utf-8")
    assert "novel" in gramfold.update("s.zarr", texts[1], "ppmi", "b", drop="")


def test_a_data_frame_gives_its_text_column(texts):
    tokens = gramfold.build(texts[0], "s.zarr", SMALL["ppmi"]).info()["tokens"]
    frame = pd.DataFrame({"author": ["ann", "bob"], "text": ["a0 novel b0", "novel c0"]})
    model = gramfold.update("s.zarr", frame, overwrite=True)
    assert (model.info()["tokens"], "novel" in model, "ann" in model) == (tokens + 5, True, False)


def test_another_column_of_a_held_file_is_added(texts):
    columns = zip(*(Path(each).read_text().splitlines() for each in texts), strict=False)
    Path("t.csv").write_text("text,reply\n" + "".join(f"{a},{b}\n" for a, b in columns))
    gramfold.build("t.csv", "s.zarr", SMALL["ppmi"])
    with pytest.warns(UserWarning, match="nothing to add"):
        assert "novel" not in gramfold.update("s.zarr", "t.csv", overwrite=True, text_field="text")
    assert "novel" in gramfold.update("s.zarr", "t.csv", overwrite=True, text_field="reply")


def test_terms_that_vanish_are_named():
    lines = made_up_text(600).splitlines()
    pair = [f"{line} new york {other}" for line, other in zip(lines[:40], lines[40:], strict=False)]
    assert "new york" in gramfold.build(lines + pair, "s.zarr", SMALL["ppmi"], terms="auto")
    apart = [f"new {line} york " * 9 for line in made_up_text(900, seed=1).splitlines()]
    with pytest.warns(UserWarning, match="no longer terms with the new text: .*'new york'"):
        gramfold.update("s.zarr", apart, overwrite=True)


def test_the_movement_since_the_first_model_is_reported():
    first = gramfold.build(made_up_text(300).splitlines(), "s.zarr", SMALL["ppmi"])
    words, before = list(first.words), reference.normalise(first.vectors.compute())
    gramfold.update("s.zarr", made_up_text(200, seed=1).splitlines(), overwrite=True)
    assert call("prune", "s.zarr").returncode == 0
    with pytest.warns(UserWarning, match="after 2 updates.* with the first model's"):
        last = gramfold.update("s.zarr", made_up_text(200, seed=2).splitlines(), overwrite=True)
    cosines = (before * reference.normalise(last.transform(words))).sum(axis=1)
    expected = {"updates": 2, "median_cosine": np.median(cosines[cosines != 0])}
    assert last.info()["corpus"]["update"]["since_first"] == pytest.approx(expected, abs=1e-5)


def test_a_store_of_format_1_is_updated_and_says_what_it_lost(texts):
    with zipfile.ZipFile(ROOT / "tests/frozen/format-1.zip") as archive:
        archive.extractall()
    recipe = gramfold.load("store.zarr", "phrases").recipe
    model = gramfold.update("store.zarr", texts[1], "phrases", "whole")
    full = gramfold.build(["corpus.txt", texts[1]], "full.zarr", recipe)
    assert model.words == full.words
    assert (model.counts.compute() != full.counts.compute()).nnz == 0
    with pytest.warns(UserWarning, match="nothing to add"):
        gramfold.update("store.zarr", "corpus.txt", "words", overwrite=True)
    with zipfile.ZipFile(ROOT / "tests/frozen/format-1-rare-words.zip") as archive:
        archive.extractall()
    with pytest.warns(UserWarning, match=r"format 1, without its \d+ rarest words"):
        model = gramfold.update("rare.zarr", texts[1], overwrite=True)
    assert "novel" in model
