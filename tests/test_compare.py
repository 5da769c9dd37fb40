"""The statistics of `compare`: against the reference, and on text where the truth is known."""

import numpy as np
import pytest
import reference_compare as reference
from distributed import Client
from helpers import blocks_of
from scipy.stats import false_discovery_control
from sklearn.metrics import roc_auc_score

import gramfold

TOPICS, WORDS = 20, 30


@pytest.fixture(scope="module")
def model(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture(scope="module")
def thirds(text):
    lines = text.splitlines()
    lines[3] += " unheard a0 " + " ".join(lines[4:9])  # an unknown word, and a long line
    return {name: lines[at::3] for at, name in enumerate(["one", "two", "three"])}


@pytest.mark.parametrize("size", ["20kB", "64MB"])
def test_the_whole_path_is_the_references(model, thirds, size):
    words = list(model.words)
    vectors = dict(zip(words, model.transform(words).astype(float), strict=True))
    frequencies = dict(zip(words, model.word_counts / model.word_counts.sum(), strict=True))
    with blocks_of(size):
        result = gramfold.compare(model, thirds, ["a3", "C2", "a0 a0", "h9"], "line", 99)
    found, leans = result.to_pandas().dropna(subset="p"), result.to_pandas("neighbors")
    assert len(found) >= 3
    for row in found.itertuples():
        groups = {}
        for name, lines in thirds.items():
            uses = (
                reference.use_vectors(x.split(), row.word.split(), vectors, frequencies)
                for x in lines
            )
            if sum(map(len, units := [unit for unit in map(list, uses) if unit])) >= 5:
                groups[name] = units
        assert row.change == pytest.approx(reference.change(list(groups.values())), abs=1e-5)
        for each in leans[leans.word == row.word].itertuples():
            at = list(groups).index(each.group)
            expected = reference.lean(list(groups.values()), at, vectors[each.neighbor])
            assert each.low < each.lean == pytest.approx(expected, abs=1e-5)
    for name, lines in thirds.items():
        assert found.set_index("word").loc["a3", f"uses_{name}"] == " ".join(lines).split().count(
            "a3"
        )
    np.testing.assert_allclose(found.q, false_discovery_control(found.p))


def test_a_cluster_gives_what_threads_give(model, thirds):
    expected = gramfold.compare(model, thirds, ["a0", "b1"]).data
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, processes=False, **options), blocks_of("200kB"):
        assert gramfold.compare(model, thirds, ["a0", "b1"]).data == expected


def topical_lines(random, count, words=WORDS):
    """Lines of twelve words, as numbers; most words of a line are of one topic."""
    topics = np.where(
        random.random((count, 12)) < 0.8,
        random.integers(TOPICS, size=(count, 1)),
        random.integers(TOPICS, size=(count, 12)),
    )
    return topics + TOPICS * random.integers(words, size=(count, 12))


def spelled(lines):
    return [" ".join(f"w{word}" for word in line if word >= 0) for line in lines]


def replace(random, lines, word, share):
    """Give a share of a word's uses to another topic."""
    uses = np.flatnonzero(lines.ravel() == word)
    lost = random.choice(uses, round(share * len(uses)), replace=False)
    lines.flat[lost] = -1
    elsewhere = np.flatnonzero((lines % TOPICS == (word + 1) % TOPICS).sum(axis=1) > 6)
    lines[random.choice(elsewhere, len(lost), replace=False), random.integers(12)] = word


@pytest.fixture(scope="module")
def topical_model(tmp_path_factory):
    lines = spelled(topical_lines(np.random.default_rng(0), 6000))
    return gramfold.build(lines, tmp_path_factory.mktemp("topics") / "m.zarr", "ppmi", dim=TOPICS)


def test_planted_changes_are_found_and_frequency_is_not(topical_model):
    random = np.random.default_rng(1)
    first, second = topical_lines(random, 4000), topical_lines(random, 4000)
    changed, rarer, unchanged = np.split(random.permutation(TOPICS * WORDS), [40, 140])
    for word in changed:
        replace(random, second, word, 0.25)
    second[np.isin(second, rarer) & (random.random(second.shape) < 0.75)] = -1
    groups = {"first": spelled(first), "second": spelled(second)}
    result = gramfold.compare(topical_model, groups, unit="line", permutations=199)
    found = result.to_pandas().set_index("word")
    changed, rarer, unchanged = (
        found.loc[spelled(x[:, None])] for x in (changed, rarer, unchanged)
    )

    def area(words):
        return roc_auc_score(
            [1] * len(words) + [0] * len(unchanged), [*words.change, *unchanged.change]
        )

    assert area(changed) >= 0.9
    assert area(rarer) <= 0.6
    assert (rarer.p <= 0.05).mean() <= 0.1
    assert 0.03 <= (unchanged.p <= 0.05).mean() <= 0.07
    stopped = unchanged[unchanged.permutations < 199]  # because 100 of them had reached the word
    np.testing.assert_allclose(stopped.p, 100 / stopped.permutations)
    assert 0.4 < len(stopped) / len(unchanged) < 0.6
    leans = result.to_pandas("neighbors").query("group == 'second'").groupby("word").first()
    steps = [(int(leans.neighbor[word][1:]) - int(word[1:])) % TOPICS for word in changed.index]
    assert np.mean(np.array(steps) == 1) > 0.9  # the topic that each word was given


def test_units_keep_false_alarms_down_where_lines_are_not_independent(topical_model, tmp_path):
    random = np.random.default_rng(3)
    rows = ["party,speaker,text"]
    for speaker in range(24):
        lines = topical_lines(random, 150, words=10)
        lines[:, :2] = random.integers(TOPICS * WORDS, size=2)  # each has pet words
        rows += [f"{'AB'[speaker % 2]},{speaker},{line}" for line in spelled(lines)]
    (tmp_path / "talk.csv").write_text("\n".join(rows))
    words = [f"w{word}" for word in range(200)]
    by_line, by_speaker = (
        gramfold.compare(topical_model, "talk.csv", words, unit, 199, by="party").to_pandas()
        for unit in ("line", "speaker")
    )
    assert (by_speaker.p <= 0.05).mean() <= 0.1 < (by_line.p <= 0.05).mean()


def test_ordered_groups_give_a_trajectory(topical_model):
    random, groups = np.random.default_rng(4), {}
    for name, share in {"1900": 0, "1910": 0, "1920": 0.5, "1930": 1}.items():
        replace(random, lines := topical_lines(random, 3000), 7, share)
        groups[name] = spelled(lines)
    result = gramfold.compare(topical_model, groups, "w7")
    steps, overall = result.to_pandas("trajectory").set_index("group"), result.to_pandas().iloc[0]
    assert list(steps.index) == list(groups)
    assert steps.from_first_low["1910"] < 0 < steps.from_first_low["1920"]
    assert steps.from_first_high["1920"] < steps.from_first["1930"]
    last = gramfold.compare(
        topical_model, {k: groups[k] for k in ("1920", "1930")}, "w7"
    ).to_pandas()
    scale = overall.change / overall.relative_change - overall.change  # one for the whole curve
    relative = last.change[0] / (last.change[0] + scale)
    assert steps.from_previous["1930"] == pytest.approx(relative, abs=1e-5)
