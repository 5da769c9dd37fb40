"""What differs between one word's groups, with 95% intervals that rest on its units.

A use's vector is modelled as its stratum's mean plus its group's effect. Errors are those of a
sandwich estimator with the unit as the cluster, corrected for each unit's leverage, and with
Satterthwaite's degrees of freedom (after Bell and McCaffrey 2002).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtr, stdtrit

from gramfold._base.types import Array
from gramfold._tools.compare.kernels import Units

_MISSES = 0.05  # the share of intervals that may miss
_SAMPLED_UNITS = 128  # whose pairs show in how many directions the units vary
_LEAST_SIGNAL = 0.25  # the share of a mean's squared length that is never put down to noise
_ROUNDING = 1e-6  # of a cosine; if all uses are equal, it must not pass for a difference
_TINY = 1e-30


class Intervals(NamedTuple):
    estimate: Array
    low: Array
    high: Array


class GroupMeans:
    """Each group's mean vector, as it would be if all groups had the same mix of strata.

    A mean is a weighted sum of the cells' sums, and so is every contrast of means.
    """

    def __init__(self, units: Units) -> None:
        self.units = units
        self.cells = np.arange(len(units.sizes)).repeat(units.sizes)  # of each unit
        uses, self._sums = units.by_cell(units.uses), units.by_cell(units.sums).astype(float)
        shares = np.bincount(units.groups, uses)[:, None] / uses.sum()
        stratum_uses = np.bincount(units.strata, uses)[units.strata]
        starts = np.searchsorted(units.strata, np.arange(units.strata[-1] + 1))

        def stratum_means(values: Array) -> Array:
            means: Array = np.add.reduceat(values, starts)[units.strata] / stratum_uses[:, None]
            return means

        in_group = np.eye(len(shares))[units.groups]
        design = in_group - stratum_means(in_group * uses[:, None])
        effects = np.linalg.pinv((design.T * uses) @ design, 1e-10, hermitian=True) @ design.T
        fitted = stratum_means(self._sums) + design @ (effects @ self._sums)
        pulls = 1 / stratum_uses + (design * effects.T).sum(axis=1)
        self._free = np.maximum(1 - units.uses * pulls[self.cells], 1e-6)
        self.residuals = fitted.astype(np.float32)[self.cells]
        self.residuals *= -units.uses.astype(np.float32)[:, None]
        self.residuals += units.sums
        self.residuals *= (self._free**-0.5).astype(np.float32)[:, None]

        effects -= shares.T @ effects
        self.own = 1 / uses.sum() + effects  # groups × cells
        self.others = 1 / uses.sum() - effects * shares / (1 - shares)

    def of(self, weights: Array) -> Array:
        """The vector for each row of weights."""
        vectors: Array = weights @ self._sums
        return vectors

    def noise(self) -> Array:
        """For each unit, its residual's squared length."""
        squares: Array = np.einsum("uk,uk->u", self.residuals, self.residuals)
        return squares

    def freedom(self, weights: Array) -> Array:
        """The degrees of freedom of the variance, for each row of weights."""
        total = weights**2 @ self.units.by_cell(self.units.uses)
        squares = weights**4 @ self.units.by_cell(self.units.uses**2 / self._free)
        freedom: Array = np.maximum(total**2 / (squares + _TINY**4), 1)
        return freedom


def _around(estimate: Array, error: Array, freedom: Array, misses: float = _MISSES) -> Intervals:
    margin = -stdtrit(freedom, misses / 2) * error
    return Intervals(estimate, estimate - margin, estimate + margin)


def leanings(means: GroupMeans, neighbors: Array) -> Intervals:
    """groups × n: the mean cosine of a group's uses with each neighbour, minus that of the others.

    `neighbors` is n × k, at unit length. The intervals hold for all of them together, because
    whoever reads the highest of many would otherwise find a leaning in mere noise.
    """
    weights = means.own - means.others
    variances = weights**2 @ means.units.by_cell((means.residuals @ neighbors.T) ** 2)
    count = len(neighbors) * (len(weights) if len(weights) > 2 else 1)  # two mirror each other
    freedom = means.freedom(weights)[:, None]
    found = _around(means.of(weights) @ neighbors.T, variances**0.5, freedom, _MISSES / count)
    return Intervals(*np.clip(found, -2, 2))


class Positions(NamedTuple):
    """Each array is groups × axes."""

    position: Intervals
    difference: Array  # from the position of all other groups
    error: Array  # of the difference
    freedom: Array  # of that error


def positions(means: GroupMeans, axes: Array) -> Positions:
    """The cosine of each group's mean with each axis, which has unit length.

    Noise lengthens a mean, which would make a small group look neutral, so it is taken off.
    """
    noise, along = means.units.by_cell(means.noise()), means.residuals @ axes.T

    def cosines(weights: Array) -> tuple[Array, Array]:
        """And how far each unit moves them: units × groups × axes."""
        vectors = means.of(weights)
        squares = (vectors**2).sum(axis=1)
        squares = np.maximum(squares - weights**2 @ noise, _LEAST_SIGNAL * squares) + _TINY
        lengths = squares[:, None] ** 0.5
        found = vectors @ axes.T / lengths
        outward = means.residuals @ (vectors / lengths).T.astype(np.float32)
        moves = along[:, None] - outward[:, :, None] * found
        return found, moves * (weights / lengths).T[means.cells, :, None]

    (own, own_moves), (others, others_moves) = cosines(means.own), cosines(means.others)
    position = _around(own, np.linalg.norm(own_moves, axis=0), means.freedom(means.own)[:, None])
    variances = (own_moves - others_moves) ** 2
    error, freedom = variances.sum(axis=0) ** 0.5 + _ROUNDING, _blended_freedom(means, variances)
    return Positions(position, own - others, error, freedom)


def t_test(estimate: Array, error: Array, freedom: Array) -> tuple[Intervals, Array]:
    """The interval, and the p of a true value of 0."""
    return _around(estimate, error, freedom), 2 * stdtr(freedom, -abs(estimate) / error)


def _blended_freedom(means: GroupMeans, variances: Array) -> Array:
    """For each group against the others, from each unit's variance: units × groups × axes.

    For a group of two or three units, the degrees of freedom that the design gives are too few,
    and Welch's, from the variances that were found, are too many. This is their geometric mean.
    """
    weights = means.own - means.others
    is_own = means.units.groups == np.arange(len(weights))[:, None]  # groups × cells
    of_cells, total, doubt = means.units.by_cell(variances), variances.sum(axis=0) + _TINY, _TINY
    for side in (is_own, ~is_own):
        share = (of_cells * side.T[:, :, None]).sum(axis=0) / total
        doubt += share**2 / means.freedom(weights * side)[:, None]
    freedom: Array = np.sqrt(means.freedom(weights)[:, None] / doubt)
    return freedom


def change_intervals(means: GroupMeans, changes: Array, first: Array, second: Array) -> Intervals:
    """Around the `changes` between the groups `first` and `second`, pair by pair.

    The variance of a change has a constant part, and one that grows with the true change. The
    interval holds the true changes that the estimate lies close enough to.
    """
    units, weights, noise = means.units, means.own[first] - means.own[second], means.noise()
    freedom = means.freedom(weights)
    total = weights**2 @ units.by_cell(noise)
    constant = 2 * _squared_cosine(means, noise) * total**2 * (1 + 1 / freedom)
    of_sizes = _variance_from_sizes(means)
    constant += of_sizes[first] + of_sizes[second]
    directions = means.of(weights)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + _TINY
    along = units.by_cell((means.residuals @ directions.T.astype(np.float32)) ** 2)
    growing = 4 * (weights**2 * along.T).sum(axis=1)

    reach = stdtrit(freedom, _MISSES / 2) ** 2
    at_zero, shift = (reach * constant) ** 0.5, reach * growing / 2
    root = np.sqrt(np.maximum(shift**2 + 2 * shift * changes + at_zero**2, 0))
    low = np.where(changes > at_zero, changes + shift - root, changes - at_zero)
    high = np.where(changes > -at_zero, changes + shift + root, changes + at_zero)
    return Intervals(changes, low, high)


def _squared_cosine(means: GroupMeans, noise: Array) -> float:
    """Of two units' residuals. Those of one group share its mean, so they are not paired."""
    spread = np.linspace(0, len(noise) - 1, min(len(noise), _SAMPLED_UNITS)).astype(int)
    groups, residuals = means.units.groups[means.cells[spread]], means.residuals[spread]
    is_paired = groups[:, None] != groups
    products = ((residuals @ residuals.T)[is_paired] ** 2).sum()
    return float(products / (noise[spread] @ is_paired @ noise[spread] + _TINY))


def _variance_from_sizes(means: GroupMeans) -> Array:
    """For each group: a large unit has fewer partners within its group than across groups.

    So its agreement with the word's overall mean does not cancel out of the change.
    """
    units, groups = means.units, means.units.groups[means.cells]
    uses, squares = (np.bincount(groups, units.uses**power)[groups] for power in (1, 2))
    surplus = (uses - units.uses) / (uses**2 - squares) - 1 / uses
    agreement = means.residuals @ (units.sums.sum(axis=0) / units.uses.sum())
    return np.bincount(groups, (2 * surplus * agreement) ** 2)


def shares(units: Units) -> Intervals:
    """groups × senses, from units whose `sums` count their uses of each sense.

    An interval is Clopper and Pearson's, for as many independent uses as would vary as much as the
    units do (Korn and Graubard 1998). A normal interval would shrink to nothing at a share of 0.
    """
    means, tail = GroupMeans(units), _MISSES / 2
    weights = means.own**2
    estimates = np.clip(means.of(means.own), 0, 1)
    variances = weights @ units.by_cell(means.residuals**2)
    # Where a group has few uses of a sense, its own variance says little. So the uses of a unit
    # are taken to agree at least as much as they do in all groups.
    overall = units.sums.sum(axis=0) / units.uses.sum()
    by_chance = overall * (1 - overall) + 1e-12
    surplus = (means.residuals**2).sum(axis=0) / by_chance - units.uses.sum()
    agreement = np.clip(surplus / max(units.uses @ (units.uses - 1), 1), 0, 1)
    pairs = units.by_cell(units.uses * (units.uses - 1))[:, None]
    pooled = weights @ (units.by_cell(units.uses)[:, None] + pairs * agreement)
    own = variances / np.maximum(estimates * (1 - estimates), 1e-6)
    doubt = stdtrit(means.freedom(means.own), tail) / stdtrit(units.uses.sum(), tail)
    size = 1 / (np.maximum(own, pooled) * doubt[:, None] ** 2)
    hits, misses = size * estimates, size * (1 - estimates)
    low = np.nan_to_num(betaincinv(hits, misses + 1, tail), nan=0)
    high = np.nan_to_num(betaincinv(hits + 1, misses, 1 - tail), nan=1)
    return Intervals(estimates, low, high)
