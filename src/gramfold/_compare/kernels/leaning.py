"""What differs between one word's groups, with intervals from a bootstrap over units.

A resample gives every unit a random weight (Rubin's Bayesian bootstrap), so it never loses all
units but one. With few units the spread of the resamples is itself uncertain, so an interval is
the estimate ± a quantile of Student's t times that spread, rather than two of their percentiles.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from gramfold._compare.kernels.permuting import Units
from gramfold._types import Array

_RESAMPLES = 200  # their spread is then known to 5%
_MISSES = 0.05  # the share of intervals that may miss


class Interval(NamedTuple):
    estimate: Array
    margin: Array


def resampling_weights(units: Units, random: np.random.Generator) -> Array:
    """(1 + resamples) × m. The first row is ones, and gives the estimate itself."""
    weights = random.standard_exponential((1 + _RESAMPLES, len(units.uses)), np.float32)
    weights[0] = 1
    return weights


def contrasts(units: Units) -> Array:
    """groups × k: each group's mean vector minus that of all other uses."""
    starts = [group.start for group in units.by_group()]
    sums = np.add.reduceat(units.sums, starts)
    return _against_others(sums, np.add.reduceat(units.uses, starts)[:, None])


def leanings(units: Units, neighbors: Array, weights: Array) -> Interval:
    """groups × n: the mean cosine of a group's uses with each neighbour, minus that of the others.

    `neighbors` is n × k, at unit length. The intervals hold for all of them together, because
    whoever reads the highest of many would otherwise find a leaning in mere noise.
    """
    cosines, groups = units.sums @ neighbors.T, units.by_group()
    group_uses = np.array([units.uses[group].sum() for group in groups])
    means = np.array(
        [
            weights[:, group] @ cosines[group] / (weights[:, group] @ units.uses[group])[:, None]
            for group in groups
        ]
    )
    resampled = _against_others(means * group_uses[:, None, None], group_uses[:, None, None])
    intervals = len(neighbors) * (len(groups) if len(groups) > 2 else 1)  # two mirror each other
    margins = []
    for group, values in zip(groups, resampled, strict=True):
        sides = [units.uses[group], np.delete(units.uses, group)]
        margins.append(_margin(values, sides, _MISSES / intervals))
    return Interval(resampled[:, 0], np.array(margins))


def changes(units: Units, pairs: list[tuple[int, int]], weights: Array) -> Interval:
    """The change, as `permuting` defines it, between the two groups of each pair."""
    groups, means, within = units.by_group(), [], []
    for group in groups:
        sums, uses = units.sums[group].astype(float), units.uses[group]
        weight = weights[:, group].astype(float)
        total, count = weight @ sums, weight @ uses
        cosines = (total**2).sum(axis=1) - weight**2 @ (sums**2).sum(axis=1)
        within.append(cosines / (count**2 - weight**2 @ uses**2))
        means.append(total / count[:, None])
    estimates, margins = [], []
    for a, b in pairs:
        values = within[a] + within[b] - 2 * (means[a] * means[b]).sum(axis=1)
        estimates.append(values[0])
        margins.append(_margin(values, [units.uses[groups[a]], units.uses[groups[b]]], _MISSES))
    return Interval(np.array(estimates), np.array(margins))


def _against_others(sums: Array, uses: Array) -> Array:
    differences: Array = sums / uses - (sums.sum(axis=0) - sums) / (uses.sum(axis=0) - uses)
    return differences


def _margin(values: Array, sides: list[Array], misses: float) -> Array:
    """Half an interval, from the resampled values and the uses of each compared side's units."""
    # A unit that holds most of the uses leaves fewer effective units (Kish's formula).
    units = np.maximum(2, [uses.sum() ** 2 / (uses @ uses) for uses in sides])
    shares = (1 / units) / (1 / units).sum()  # of the variance
    freedom = 1 / (shares**2 / (units - 1)).sum()  # Welch and Satterthwaite's
    # The resamples' variance of a mean of m units is (m − 1) / (m + 1) of the unbiased one.
    spread = values[1:].std(axis=0, ddof=1) * np.sqrt(shares @ ((units + 1) / (units - 1)))
    margin: Array = -stdtrit(freedom, misses / 2) * spread
    return margin
