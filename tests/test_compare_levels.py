"""False alarms and coverage of `compare`'s statistics, in simulations with a known answer."""

import numpy as np
import pytest

from gramfold._tools.compare.intervals import GroupMeans, change_intervals, positions
from gramfold._tools.compare.kernels import Units, padded, pair_changes
from gramfold._tools.compare.permutations import PermutationTest
from gramfold._tools.compare.ranking import Score, _test
from gramfold._tools.compare.rates import Cells, CountSums, growing_share, rate_ratios

DIM, DRAWS = 32, 500
MEAN = np.r_[0.3, 0.2, np.zeros(DIM - 2)]
SHIFT = np.r_[0, -0.1, 0.1, np.zeros(DIM - 3)]  # of the first group, where the groups differ
AXES = np.eye(DIM)[1:5]
DESIGNS = ["random split", "few large", "few small", "period"]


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
    cells, which = np.unique(2 * strata + groups, return_inverse=True)
    in_cell = np.eye(len(cells))[which]
    sums = CountSums(*(x @ in_cell for x in (uses, uses**2, uses * tokens, uses**2 / tokens)))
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
        of_axes.append(positions(GroupMeans(units), AXES).p[0])
    assert 0.03 <= np.mean(np.array(of_use) <= 0.05) <= 0.07
    assert 0.03 <= np.mean(np.array(of_axes) <= 0.05) <= 0.07


def test_p_stays_uniform_where_the_permutations_stop_early():
    random, scores = np.random.default_rng(0), [Score([0, 1]) for _ in range(4 * DRAWS)]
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
                holds(found.difference, first - second).mean(),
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
