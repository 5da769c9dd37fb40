"""Resamples, and the intervals that come from them."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import zarr
from helpers import blocks_of, call, made_up_text
from reference_words import unit

import gramfold
from gramfold import GramfoldError

SETTINGS = {"dim": 8, "min_count": 1, "subsample": 0.01}
FILES = 20
PAIRS = [("a0", "a1"), ("b0", "c3"), ("d2", "d9")]
POLES = (["a0", "a1"], ["b0", "b1", "b2"])


@pytest.fixture(scope="module")
def folder(text, tmp_path_factory):
    """Each file has a word of its own, which shows whether a half has that file."""
    path, lines = tmp_path_factory.mktemp("files"), text.splitlines()
    for at in range(FILES):
        own = [f"only{at} a0 b0 only{at} c0 c0", *lines[at::FILES]]
        (path / f"{at:02}.txt").write_text("\n".join(own), "utf-8")
    return path


@pytest.fixture(scope="module")
def store(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("resampled") / "s.zarr"
    gramfold.build(folder, path, resamples=4, terms=["a0 b0", "c0 c0"], **SETTINGS)
    return path


def halves(store):
    """Each resample's unit vectors by key, read as docs/formats.md says."""
    model = gramfold.load(store)
    keys = model.to_pandas().index
    stages = [name for name in model.info()["stages"] if name.startswith("resample")]
    codes = (zarr.open_array(Path(store, "stages", name, "codes"))[:] for name in stages)
    return [dict(zip(keys, unit(each.astype(float)), strict=True)) for each in codes]


def interval(estimate, values):
    margin = scipy.stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1)
    return estimate - margin, estimate + margin


def test_a_resample_is_a_build_on_half_of_the_files(folder, store):
    chosen = [[at for at in range(FILES) if half[f"only{at}"].any()] for half in halves(store)]
    assert all(abs(len(files) - FILES / 2) <= 1 for files in chosen)
    assert len(set(map(tuple, chosen))) == 4
    files = [folder / f"{at:02}.txt" for at in chosen[0]]
    half = gramfold.build(files, "half.zarr", terms=["a0 b0", "c0 c0"], sweeps=1, **SETTINGS)
    plain = half.to_pandas()
    expected = unit(plain.to_numpy())
    found = np.array(list(map(halves(store)[0].get, plain.index)))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=0.02)


def test_the_intervals_follow_the_resamples(store):
    model, resampled = gramfold.load(store), halves(store)
    for a, b, cosine, *bars in model.similarities([*PAIRS, ("a0 b0", "e4")]):
        assert cosine == pytest.approx(model.similarity(a, b), abs=1e-5)
        expected = interval(cosine, [half[a] @ half[b] for half in resampled])
        assert bars == pytest.approx(np.clip(expected, -1, 1), abs=1e-4)

    def score(vectors, words):
        first, second = (
            np.mean([vectors[w] @ vectors[p] for w in words for p in pole]) for pole in POLES
        )
        return first - second

    sets = {"c1": ["c1"], "d words": ["d0", "d1"]}
    found = model.associate(["c1", {"d words": ["d0", "d1"]}], POLES)
    assert found.columns == ("word", "score", "low", "high")
    assert found == model.associate(sets, POLES)
    assert found == model.associate({k: iter(v) for k, v in sets.items()}, map(iter, POLES))
    assert model.similarities(map(reversed, [("c1", "d0")])) == model.similarities([("d0", "c1")])
    for name, estimate, *bars in found:
        assert estimate == pytest.approx(score(model, sets[name]), abs=1e-5)
        expected = interval(estimate, [score(half, sets[name]) for half in resampled])
        assert bars == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("min_count", [None, 30])
def test_stability_is_the_share_of_resamples_that_find_a_neighbour(store, min_count):
    model = gramfold.load(store)
    counts = dict(zip(model.words, model.word_counts, strict=True))
    counts |= {term: min(map(counts.get, term.split())) for term in ("a0 b0", "c0 c0")}
    rivals = [key for key in counts if counts[key] >= (min_count or 0) and key != "a1"]
    nearest = [sorted(rivals, key=lambda k, h=h: -h[k] @ h["a1"])[:5] for h in halves(store)]
    found = model.neighbors("a1", 5, min_count=min_count)
    assert {len(pair) for pair in found} == {2}
    for row in found.to_records():
        assert row["stability"] == np.mean([row["key"] in each for each in nearest])
        [(*_, low, high)] = model.similarities([("a1", row["key"])])
        assert (row["low"], row["high"]) == pytest.approx((low, high), abs=1e-5)


def test_a_portable_file_and_the_command_carry_the_error_bars(store):
    model = gramfold.load(store)
    gramfold.export(model, "m.gramfold")
    portable = gramfold.load("m.gramfold")
    assert portable.similarities(PAIRS) == model.similarities(PAIRS)
    assert portable.info()["resamples"] == model.info()["resamples"]
    [first, *_] = json.loads(call("neighbors", "m.gramfold", "a0", "b0", "--json").stdout)
    assert first["low"] < first["cosine"] < first["high"] + 1e-9
    assert "stability" in call("neighbors", store, "a0").stdout
    assert "Neighbours are " in call("info", store).stdout
    assert not list(Path(store).glob("scratch/resample*"))


def test_blocks_change_nothing_and_more_resamples_reuse_the_first(corpus, capsys):
    whole = gramfold.build(corpus, "whole.zarr", resamples=4, **SETTINGS)
    with blocks_of("40kB"):
        cut = gramfold.build(corpus, "cut.zarr", resamples=4, **SETTINGS)
    bars = [[row[2:] for row in each.similarities(PAIRS)] for each in (whole, cut)]
    np.testing.assert_allclose(*bars, atol=0.03)  # a value is stored in one byte
    gramfold.build(corpus, "whole.zarr", resamples=5, overwrite=True, progress=True, **SETTINGS)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("resample")]
    assert ["already done" in line for line in lines] == [True] * 4 + [False]


def test_an_update_renews_the_resamples(store):
    shutil.copytree(store, "s.zarr")
    more = [f"{line} novel" for line in made_up_text(400, seed=1).splitlines()]
    updated = gramfold.update("s.zarr", more, overwrite=True)
    [(_, _, cosine, low, high)] = updated.similarities([("novel", "a0")])
    assert low < cosine < high
    assert all(half["novel"].any() and half["a0"].any() for half in halves("s.zarr"))


@pytest.mark.parametrize("rotation", ["none", "varimax"])
def test_the_words_of_a_start_have_intervals_too(store, corpus, rotation):
    start = gramfold.load(store)  # it has the words only0, only1, ... that the corpus lacks
    model = gramfold.build(
        corpus, "s.zarr", start=start, resamples=4, rotation=rotation, **SETTINGS
    )
    mixed, fixed = model.similarities([("a0", "only0"), ("only0", "only1")])
    assert 0 < mixed[4] - mixed[3] < 0.5
    assert fixed[3] == pytest.approx(fixed[4], abs=1e-5)


def test_a_half_leans_on_the_start_no_more_than_the_whole(corpus):
    start = gramfold.build(made_up_text(seed=1).splitlines(), "start.zarr", **SETTINGS)
    whole = gramfold.build(corpus, "s.zarr", start=start, resamples=4, **SETTINGS)
    counts = zip(whole.words, whole.word_counts, strict=True)
    words = [word for word, count in counts if 20 <= count < 100 and word in start]

    def distance(vectors):
        return np.mean([1 - vectors[word] @ start[word] for word in words])

    assert np.mean([distance(half) for half in halves("s.zarr")]) > 0.85 * distance(whole)


def test_the_intervals_cover_the_mean_over_independent_corpora():
    lines = made_up_text(lines=13 * 1500, words=160).splitlines()
    own = gramfold.build(lines[::13], "own.zarr", "ppmi", dim=8, resamples=16)
    others = [gramfold.build(lines[at::13], f"{at}.zarr", "ppmi", dim=8) for at in range(1, 13)]
    shared = [word for word in own.words if all(word in each for each in others)]
    found = own.similarities(list(itertools.combinations(shared, 2))[::7])
    truths = [np.mean([each.similarity(a, b) for each in others]) for a, b, *_ in found]
    covered = [low <= truth <= high for truth, (*_, low, high) in zip(truths, found, strict=True)]
    assert 0.88 <= np.mean(covered) <= 0.995


def test_without_resamples_the_estimate_stands_alone(corpus):
    model = gramfold.build(corpus, "s.zarr", **SETTINGS)
    with pytest.warns(UserWarning, match="build it with `resamples=16`"):
        [row] = model.similarities([("a0", "a1")])
    assert row == ("a0", "a1", pytest.approx(model.similarity("a0", "a1"), abs=1e-6), None, None)
    with pytest.warns(UserWarning, match="resamples"):
        assert model.associate("c0", POLES)[0][2:] == (None, None)


def test_a_word_that_is_only_spelled_has_no_interval(store):
    with pytest.warns(UserWarning, match="spelling alone"):
        [row] = gramfold.load(store).similarities([("only99", "a0")])
    assert row[3:] == (None, None)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.similarities(("a0", "a1")), "list of pairs"),
        (lambda model: model.similarities([]), "list of pairs"),
        (lambda model: model.similarities([("a0", "b1 c1 d1")]), "one word or term"),
        (lambda model: model.associate([], POLES), "name some words"),
        (lambda model: model.associate("a0", (["a1"], [])), "has no words"),
        (lambda model: model.associate("a0", ["a1", "a2", "a3"]), "two sets"),
        (lambda model: model.associate("a0", (["§"], ["a1"])), "not in the vocabulary"),
    ],
)
def test_a_bad_question_is_refused(store, ask, message):
    with pytest.raises(GramfoldError, match=message):
        ask(gramfold.load(store))


def test_settings_that_cannot_give_error_bars_are_refused(corpus):
    assert "at least 4" in call("build", corpus, "-o", "s.zarr", "--resamples", 2).stderr
    with pytest.raises(GramfoldError, match="layer of single words"):
        gramfold.build(corpus, "s.zarr", "1layer", resamples=16)
