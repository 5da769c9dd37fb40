"""The kernels of `compare`: against the reference, and in simulations with a known answer."""

import numpy as np
import pytest
import reference_compare as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from gramfold._text.tokenizers import TextRules
from gramfold._tools.compare.description import _split_at
from gramfold._tools.compare.frequency import CountSums, growing_share, rate_ratios
from gramfold._tools.compare.groups import Cells
from gramfold._tools.compare.intervals import (
    GroupMeans,
    change_intervals,
    leanings,
    positions,
    shares,
    t_test,
)
from gramfold._tools.compare.kernels import Units, padded, pair_changes
from gramfold._tools.compare.permutations import PermutationTest, smallest_p
from gramfold._tools.compare.ranking import Score, _test

DIM, DRAWS = 32, 500
MEAN = np.r_[0.3, 0.2, np.zeros(DIM - 2)]
SHIFT = np.r_[0, -0.1, 0.1, np.zeros(DIM - 3)]  # of the first group, where the groups differ
AXES = np.eye(DIM)[1:5]
DESIGNS = ["random split", "few large", "few small", "period"]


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


def design(name, random):
    """Each unit's group, stratum and relative size, cell after cell."""
    strata, sizes = np.zeros(110, int), np.ones(110)
    groups = (np.arange(110) >= (55 if name == "random split" else 10)).astype(int)
    if name == "period":  # the period decides the group five times in six
        strata = np.arange(120) // 24
        groups, sizes = ((np.arange(120) % 24) >= np.where(strata % 2, 4, 20)) * 1, np.ones(120)
    elif name != "random split":
        sizes[groups == (name == "few small")] = 10
    return groups, strata, sizes * random.uniform(0.7, 1.3, len(sizes))


def word(name, random, shift):
    """A word whose units have topics, which vary in few directions, and whose period moves it."""
    groups, strata, sizes = design(name, random)
    uses = np.ceil(2 * sizes)
    means = MEAN + np.outer(groups == 0, shift) + 0.2 * (strata[:, None] % 2) * np.eye(DIM)[3]
    means[:, :8] += 0.05 * random.normal(size=(len(uses), 8))
    sums = uses[:, None] * means + np.sqrt(uses / DIM)[:, None] * random.normal(size=means.shape)
    cells, counts = np.unique(2 * strata + groups, return_counts=True)
    overall = MEAN + 0.2 * (uses @ (strata % 2)) / uses.sum() * np.eye(DIM)[3]
    return Units(padded(sums), uses, counts, cells % 2, cells // 2), overall


def counts(name, random, ratio, words=200):
    groups, strata, sizes = design(name, random)
    tokens = 500 * sizes
    rates = np.geomspace(1e-3, 1e-2, words)[:, None] * 3.0 ** (strata % 2) * ratio ** (groups == 0)
    uses = random.poisson(tokens * rates * random.gamma(4, 1 / 4, rates.shape)).astype(float)
    return ratios_of(uses, tokens, groups, strata)


def ratios_of(uses, tokens, groups, strata):
    cells, which = np.unique(2 * strata + groups, return_inverse=True)
    in_cell = np.eye(len(cells))[which]
    columns = uses, uses**2, uses * tokens, uses**2 / tokens, uses > 0
    sums = CountSums(*(column @ in_cell for column in columns))
    cells = Cells(cells % 2, cells // 2, *(tokens**power @ in_cell for power in (0, 1, 2)))
    return rate_ratios(sums, cells, growing_share(sums, cells))


def holds(intervals, truth):
    return (intervals.low[0] <= truth) & (truth <= intervals.high[0])


@pytest.mark.parametrize("name", DESIGNS)
def test_use_and_axes_keep_their_level(name):
    random, of_use, of_axes = np.random.default_rng(0), [], []
    for seed in range(3 * DRAWS):  # one p for each draw, and not one for each axis
        units, _ = word(name, random, 0 * SHIFT)
        of_use.append((1 + PermutationTest(units).draw(59, seed * 7919 + 1, 59)[0]) / 60)
        of_axes.append(t_test(*positions(GroupMeans(units), AXES)[1:])[1][0])
    assert 0.03 <= np.mean(np.array(of_use) <= 0.05) <= 0.07
    assert 0.03 <= np.mean(np.array(of_axes) <= 0.05) <= 0.07


def test_p_stays_uniform_where_the_permutations_stop_early():
    random, scores = np.random.default_rng(0), [Score([0, 1], [], []) for _ in range(4 * DRAWS)]
    for seed, score in enumerate(scores):
        _test(score, word("random split", random, 0 * SHIFT)[0], 999, seed * 7919 + 1)
    assert np.mean([score.permutations for score in scores]) < 400
    for level in (0.05, 0.25, 0.5, 0.75):
        assert np.mean([score.p <= level for score in scores]) == pytest.approx(level, abs=0.025)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_intervals_of_positions_and_changes_cover_the_truth(name):
    random, covered, pair = np.random.default_rng(1), [], np.array([[0], [1]])
    for _ in range(DRAWS):
        units, overall = word(name, random, SHIFT)
        means = GroupMeans(units)
        first, second = (AXES @ x / np.linalg.norm(x) for x in (overall + SHIFT, overall))
        found = positions(means, AXES)
        change = change_intervals(means, pair_changes(units).change[0, 1:], *pair)
        covered.append(
            [
                holds(found.position, first).mean(),
                holds(t_test(*found[1:])[0], first - second).mean(),
                holds(change, SHIFT @ SHIFT),
            ]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.03)


@pytest.mark.parametrize("name", DESIGNS)
def test_frequencies_keep_their_level_and_cover_the_truth(name):
    random = np.random.default_rng(2)
    alike, doubled = ([counts(name, random, ratio) for _ in range(5)] for ratio in (1.0, 2.0))
    assert 0.03 <= np.mean([found.p[:, 0] <= 0.05 for found in alike]) <= 0.07
    covered = [(found.low[:, 0] <= 1) & (found.high[:, 0] >= 1) for found in doubled]
    assert 0.92 <= np.mean(covered) <= 0.98
    for found in doubled:  # an interval and its p never disagree
        assert ((found.p <= 0.05) == ((found.low > 0) | (found.high < 0))).all()


@pytest.mark.parametrize(("strata", "each"), [(1, 60), (7, 3), (4, 6)])
def test_the_far_tail_of_frequencies(strata, each):
    """Rare and bursty words in units of any size. In a stratum, one group may have one unit."""
    random, alarms, stratum = np.random.default_rng(3), [], np.arange(strata).repeat(each)
    for _ in range(200):
        tokens, groups = 5000 * random.lognormal(0, 0.7, len(stratum)), np.arange(len(stratum)) % 2
        groups[np.arange(len(stratum)) % each > 1] = random.integers(2, size=strata * (each - 2))
        rates = np.geomspace(2, 300, 150)[:, None] / tokens.sum()
        shapes = random.choice([0.03, 0.3, 3], rates.shape)
        bursts = random.gamma(shapes, 1 / shapes, (len(rates), len(tokens)))
        found = ratios_of(1.0 * random.poisson(tokens * rates * bursts), tokens, groups, stratum)
        alarms.append(false_discovery_control(np.fmin(found.p[:, 0], 1)).min() <= 0.05)
        assert not (found.high - found.low < 0.1).any()
        assert not (abs(found.log_ratio) > 12).any()
    assert np.mean(alarms) <= 0.07


def test_a_use_is_found_inside_a_run_without_spaces():
    assert _split_at("天下天上天", 2, 1, TextRules("chars")) == ("天下", "天", "上天")
    assert _split_at("(Don’t)", 1, 1, TextRules()) == ("", "(Don’t)", "")


@pytest.mark.parametrize("agreement", [0.01, 0.2, 0.7])
@pytest.mark.parametrize(("units", "strata"), [(5, 1), (20, 2), (200, 1)])
@pytest.mark.parametrize("truth", [(0.5, 0.3), (0.03, 0.4), (0.05, 0.05)])
def test_intervals_of_the_shares_of_senses_cover(truth, units, strata, agreement):
    random, covered, widths, estimates = np.random.default_rng(0), [], [], []
    cells = np.tile([0, 1], strata), np.arange(strata).repeat(2)
    means, spread = np.array(truth)[cells[0]].repeat(units // strata), 1 / agreement - 1
    for _ in range(200):
        uses = np.ceil(random.lognormal(1.5, 0.8, len(means)))
        hits = random.binomial(uses.astype(int), random.beta(means * spread, (1 - means) * spread))
        counts = np.column_stack([hits, uses - hits]).astype(np.float32)
        found = shares(Units(counts, uses, np.full(2 * strata, units // strata), *cells))
        covered.append((found.low[:, 0] <= truth) & (truth <= found.high[:, 0]))
        widths.append(found.high[1, 0] - found.low[1, 0])
        estimates.append(found.estimate[1, 0])
    assert np.mean(covered, axis=0).min() >= 0.9
    if units == 200:  # and they are not much wider than they must be
        assert np.mean(widths) <= 1.35 * 3.92 * np.std(estimates)
