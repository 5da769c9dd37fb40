"""The statistics of `compare`: against the reference, and on text where the truth is known."""

import dask
import numpy as np
import pytest
import reference_compare as reference
from distributed import Client
from helpers import blocks_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control
from sklearn.metrics import roc_auc_score

import gramfold
from gramfold._tools.compare import concordance
from gramfold._tools.compare.intervals import GroupMeans, change_intervals, leanings
from gramfold._tools.compare.kernels import Units, padded, pair_changes
from gramfold._tools.compare.permutations import PermutationTest, smallest_p

TOPICS, WORDS = 20, 30


def as_units(*strata):
    """Each stratum is a list of groups, as the reference takes them."""
    cells = [
        (s, g, units) for s, each in enumerate(strata) for g, units in enumerate(each) if units
    ]
    units = [unit for _, _, own in cells for unit in own]
    sums, uses = np.array([np.sum(u, axis=0) for u in units]), np.array([len(u) for u in units])
    stratum, group, sizes = np.array([(s, g, len(own)) for s, g, own in cells]).T.copy()
    return Units(padded(sums), uses.astype(float), sizes, group, stratum)


def change_of(units):
    return pair_changes(units).overall()[0]


def random_groups(random, uses, dim, shifts=None, unit_spread=0.0):
    """`uses` has a list for each group, with the number of uses in each of its units."""

    def unit(count, shift):
        own = 1 + shift * np.eye(dim)[0] + unit_spread * random.normal(size=dim)
        return list((own + random.normal(size=(count, dim))) / np.sqrt(2 * dim))

    shifts = shifts or [0] * len(uses)
    return [
        [unit(count, shift) for count in group] for group, shift in zip(uses, shifts, strict=True)
    ]


@settings(max_examples=25)
@given(
    uses=st.lists(st.lists(st.integers(1, 4), min_size=2, max_size=11), min_size=2, max_size=4),
    dim=st.sampled_from([1, 31, 32, 70]),
)
def test_change_is_the_references(uses, dim):
    groups = random_groups(np.random.default_rng(dim), uses, dim)
    assert change_of(as_units(groups)) == pytest.approx(reference.change(groups), abs=1e-5)


@settings(max_examples=25)
@given(
    uses=st.lists(
        st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=4), min_size=3, max_size=3),
        min_size=2,
        max_size=4,
    )
)
def test_the_change_and_the_statistic_within_strata_are_the_references(uses):
    random = np.random.default_rng(0)
    strata = [random_groups(random, each, 40, [0, 1, 2]) for each in uses]
    units = as_units(*strata)
    assert change_of(units) == pytest.approx(reference.change_within(strata), abs=1e-5)
    assert PermutationTest(units).statistic == pytest.approx(reference.statistic(strata), abs=1e-3)


@pytest.mark.parametrize(
    "uses",
    [
        [[[1, 2, 1], [3, 1, 1]]],
        [[[1, 9], [2, 1, 1, 1, 3]]],
        [[[1, 2], [2, 1], [1, 1]]],
        [[[1, 2], [2, 1]], [[3], [1, 1]], [[1], [2]]],
    ],
)
@pytest.mark.parametrize("shift", [0, 30])
def test_permutations_approach_the_exact_p(uses, shift):
    random = np.random.default_rng(0)
    strata = [random_groups(random, x, 40, [shift * at for at in range(len(x))]) for x in uses]
    test, exact = PermutationTest(as_units(*strata)), reference.exact_p(strata)
    reached = test.draw(20_001, seed=1, enough=20_001)[0] / 20_001
    _, third = test.draw(20_001, seed=1, enough=3)
    assert [test.draw(most, 1, 99) for most in (third - 1, third)] == [(2, third - 1), (3, third)]
    assert reached == pytest.approx(exact, abs=0.012)
    assert test.exact_p() == pytest.approx(exact)
    if shift and len(uses) == 1:  # only the observed grouping reaches it, so all its ties count
        assert exact == pytest.approx(smallest_p([list(map(len, uses[0]))]))


def test_bundles_keep_the_statistic_and_the_level():
    random, alarms = np.random.default_rng(0), []
    for _ in range(1000):
        sample = as_units(random_groups(random, [[1] * 23, [1] * 14, [1] * 17], 4))
        bundled = PermutationTest(sample, least_bundles=4)  # threes, with two left in each group
        assert bundled.statistic == pytest.approx(PermutationTest(sample).statistic, abs=1e-4)
        alarms.append((1 + bundled.draw(99, int(random.integers(2**62)), 99)[0]) / 100)
    assert 0.035 <= np.mean(np.array(alarms) <= 0.05) <= 0.065
    assert 0.46 <= np.mean(np.array(alarms) <= 0.5) <= 0.54


def test_rare_uses_in_large_units_do_not_bias_the_change():
    random, uses = np.random.default_rng(0), [[12, 3, 20, 7, 9, 15], [1, 2, 1]]
    found = [
        change_of(as_units(random_groups(random, uses, 20, unit_spread=1))) for _ in range(400)
    ]
    assert abs(np.mean(found)) < 3 * np.std(found) / 20 < 0.05


@pytest.mark.parametrize("units", [4, 30])
def test_intervals_cover_the_truth(units):
    random, dim, covered = np.random.default_rng(0), 8, []
    true_leans = np.eye(dim)[0] * 2 / np.sqrt(2 * dim)
    for _ in range(200):
        uses = random.integers(1, 5, (2, units)).tolist()
        sample = as_units(random_groups(random, uses, dim, [2, 0], unit_spread=1))
        means, pair = GroupMeans(sample), np.array([[0], [1]])
        leans = leanings(means, padded(np.eye(dim)))
        change = change_intervals(means, np.array([change_of(sample)]), *pair)
        covered.append(
            [
                ((leans.low[0] <= true_leans) & (true_leans <= leans.high[0])).all(),
                change.low[0] <= true_leans @ true_leans <= change.high[0],
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.91).all()
    assert units < 30 or np.mean(covered, axis=0)[0] < 0.99  # and they are not idly wide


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
        result = gramfold.compare(model, thirds, ["a3", "C2", "a0 a0", "h9"], permutations=99)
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


@pytest.mark.parametrize("unit", ["line", "file"])
def test_blocks_workers_and_other_words_change_nothing(model, text, unit, tmp_path, monkeypatch):
    monkeypatch.setattr(concordance, "_SAMPLE", 12)  # so that units and uses are sampled
    monkeypatch.setattr(concordance, "_LEAST_SAMPLE", 6)
    monkeypatch.setattr(concordance, "_USES_IN_LARGE_UNITS", 4)
    for number in range(20):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text("\n".join(text.splitlines()[number::20]))

    def compared(words=("a0", "b0", "c1", "d4"), seed=0):
        return gramfold.compare(model, {"a": "a", "b": "b"}, words, unit, 99, seed).data

    expected = compared()
    assert max(sum(row["units"]) for row in expected["words"]) < 40
    with blocks_of("30kB"), dask.config.set(num_workers=3):
        assert compared() == expected
    alone = compared(["b0"])["words"][0]
    among = next(row for row in expected["words"] if row["word"] == "b0")
    assert (alone["change"], alone["units"]) == (among["change"], among["units"])
    assert compared(seed=1)["words"] != expected["words"]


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
    result = gramfold.compare(topical_model, groups, permutations=199)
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


def test_one_changed_word_among_5000_is_significant(topical_model):
    random = np.random.default_rng(2)
    halves = [topical_lines(random, 3000) for _ in range(2)]
    for half in halves:  # words that the model lacks, but whose contexts it knows
        half[:, :10] = np.resize(random.permutation(5000) + 1000, (3000, 10))
    for at, half in enumerate(halves):
        half[:25] = topical_lines(random, 25) // TOPICS * TOPICS + at
        half[:25, 0] = 9999
    words = [f"w{word}" for word in [*range(1000, 5999), 9999]]
    groups = {"first": spelled(halves[0]), "second": spelled(halves[1])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gramfold._tools.compare.job.describe", lambda *_: {})  # slow for so many
        found = gramfold.compare(topical_model, groups, words, permutations=99).to_pandas()
    assert found.p.count() > 4500
    assert list(found.word[found.q <= 0.05]) == ["w9999"]
    assert found.permutations[0] > 100_000
    further = found.p[1:][found.p[1:] < 0.01]  # which 99 permutations alone cannot give
    assert 20 < len(further) < 80
    assert 0.3 < (further <= 0.005).mean() < 0.7  # p is still uniform below 1/100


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
    steps = gramfold.compare(topical_model, groups, "w7").to_pandas("trajectory").set_index("group")
    assert list(steps.index) == list(groups)
    assert steps.from_first_low["1910"] < 0 < steps.from_first_low["1920"]
    assert steps.from_first_high["1920"] < steps.from_first["1930"]
    last = gramfold.compare(
        topical_model, {k: groups[k] for k in ("1920", "1930")}, "w7"
    ).to_pandas()
    assert steps.from_previous["1930"] == pytest.approx(last.change[0], abs=1e-5)
