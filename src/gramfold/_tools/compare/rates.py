"""How much more often a group uses a word than the other groups do, judged by whole units.

Words come in bursts, so a test on token counts finds nearly everything significant (Lijffijt et
al. 2016). Here a unit that is expected to hold μ uses has the variance φμ + κμ², and both numbers
are estimated from the word's units. They say how many independent uses a group's count is worth.
The ratio is Mantel and Haenszel's, and its interval and p are Jeffreys's for those effective counts
(as in Korn and Graubard 1998).
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import betainc, betaincinv, ndtr, ndtri, stdtr, stdtrit

from gramfold._base.types import Array

_FITTING_STEPS = 20
_TINY = 1e-150
_MOST_ODDS = 2.0**40  # a bound that is beyond it is as good as infinite
# With this many units that hold it, a word's own evidence on φ and κ counts as much as all words'.
_OWN_EVIDENCE = 20


class Cells(NamedTuple):
    """A cell is the text of one group in one stratum. Each array has an item for each cell."""

    group: Array
    stratum: Array
    units: Array
    tokens: Array
    squared_tokens: Array  # the sum over the units


class CountSums(NamedTuple):
    """words × cells, each a sum over the units, where a unit has y uses among t tokens."""

    uses: Array  # y
    squares: Array  # y²
    by_length: Array  # y · t
    squares_per_token: Array  # y² / t


class Ratios(NamedTuple):
    """words × groups. Logarithms have the base 2. NaN stands where no stratum can tell."""

    log_ratio: Array
    low: Array
    high: Array
    p: Array


class _Dispersion:
    """How much the units' counts vary, as a multiple of what chance alone would give.

    Arrays are words × 1, except for the `rates`.
    """

    def __init__(self, sums: CountSums, cells: Cells) -> None:
        uses, self.rates = sums.uses, _fitted_rates(sums.uses, cells)
        rates = self.rates
        # The uses that are expected in the unit of a typical token, and in a typical unit.
        large, mean = (
            rates * cells.squared_tokens / cells.tokens,
            rates * cells.tokens / cells.units,
        )
        totals = _in_stratum(uses, cells), _by_group(uses, cells)[:, cells.group], _total(uses)
        in_stratum, in_group, in_all = (1 / np.maximum(each, 1) for each in totals)
        pull = in_stratum + in_group - in_all  # of one use on its own fitted rate
        free = np.maximum(1 - large * pull, 1e-9)

        # Two views of the residuals: the first mostly sees large units, the second all alike.
        squares = sums.squares - 2 * rates * sums.by_length + rates**2 * cells.squared_tokens
        expected = free * rates * cells.tokens + _TINY  # of the squares, by chance alone
        self.overall = np.maximum(_total(squares) / _total(expected), 1e-9)
        self.typical_uses = _total(expected * large) / _total(expected) + _TINY
        squares = sums.squares_per_token - 2 * rates * uses + rates**2 * cells.tokens
        weights = np.maximum(1 - mean * pull, 1e-9) * rates * cells.units + _TINY
        self.gap = self.overall - _total(squares) / _total(weights)
        # The gap is this share of κμ.
        self.spread = 1 - _total(weights * mean) / _total(weights) / self.typical_uses

        self.excess = np.maximum(self.overall - 1, 0)
        self.holding_units = np.maximum(_total(uses) ** 2 / np.maximum(_total(sums.squares), 1), 1)
        variances = 1 + self.excess * large / self.typical_uses  # for each use
        weighing_units = _total(variances * expected) ** 2 / _total(
            variances**2 * expected * large + _TINY
        )
        bursty = self.excess / self.overall
        doubt = bursty / (2 * self.holding_units) + bursty**2 / np.maximum(weighing_units, 1)
        fitted = len(np.unique(cells.stratum)) + len(np.unique(cells.group)) - 1
        self.freedom = np.maximum(np.minimum(1 / (doubt + 1e-9), cells.units.sum() - fitted), 1)

    def of_cells(self, uses: Array, cells: Cells, growing_share: float) -> Array:
        """words × cells: φ + κμ."""
        prior = _OWN_EVIDENCE / self.holding_units
        growing = (self.gap + prior * growing_share * self.excess) / (self.spread + prior)
        growing = np.clip(growing, 0, self.excess)
        constant = self.overall - growing
        # A cell's rate is drawn towards its stratum's, lest a count of 0 seem free of bursts.
        pooled = _in_stratum(uses, cells) / _in_stratum(cells.tokens, cells)
        rates = pooled * (self.rates * cells.tokens + constant) / (pooled * cells.tokens + constant)
        large = rates * cells.squared_tokens / cells.tokens
        dispersion: Array = constant + growing * large / self.typical_uses
        return dispersion


def growing_share(sums: CountSums, cells: Cells) -> float:
    """The share of many words' excess variance that is κ's. One word seldom shows it clearly."""
    found, doubt = _Dispersion(sums, cells), 1e-3  # where nothing shows it, the share is 1
    scale = np.maximum(found.overall, 1)
    possible = max((found.spread * (found.overall - 1) / scale).sum(), 0)
    return float(np.clip(((found.gap / scale).sum() + doubt) / (possible + doubt), 0, 1))


def rate_ratios(sums: CountSums, cells: Cells, share_of_growing: float) -> Ratios:
    """Each cell is set against the rest of its stratum, and a group's cells are then summed."""
    found = _Dispersion(sums, cells)
    dispersion = found.of_cells(sums.uses, cells, share_of_growing)
    tokens, uses = _in_stratum(cells.tokens, cells), _in_stratum(sums.uses, cells)
    variances = dispersion * cells.tokens
    others_dispersion = (_in_stratum(variances, cells) - variances) / (tokens - cells.tokens)

    share = cells.tokens / tokens
    own = _by_group(sums.uses * (1 - share), cells)
    others = _by_group((uses - sums.uses) * share, cells)
    expected = uses * share * (1 - share)  # of both, if the group is like the others
    total = _by_group(expected, cells)
    total[total == 0] = np.nan
    # What one independent use adds to each of the two.
    own_step = _by_group(expected * (1 - share) * dispersion, cells) / total
    others_step = _by_group(expected * share * others_dispersion, cells) / total
    return _jeffreys(own / own_step, others / others_step, own_step / others_step, found.freedom)


def _jeffreys(own: Array, others: Array, scale: Array, freedom: Array) -> Ratios:
    """For the ratio of two Poisson counts' means, times the scale."""

    def log_ratio(odds: Array) -> Array:
        logarithms: Array = np.log2(scale * np.clip(odds, 1 / _MOST_ODDS, _MOST_ODDS))
        return logarithms

    a, b = own + 0.5, others + 0.5
    # The variance was estimated, so tails are carried over from the normal to Student's t.
    tail = ndtr(stdtrit(freedom, 0.025))
    least_own, least_others = (np.maximum(betaincinv(*x, tail), _TINY) for x in ((a, b), (b, a)))
    low, high = log_ratio(least_own / (1 - least_own)), log_ratio(1 / least_others - 1)
    share = 1 / (1 + scale)  # of the uses, that would be the group's own by chance
    # A count of 0 is never evidence of more, however few uses were expected.
    above = np.where(own == 0, 1, betainc(a, b, share))
    below = np.where(others == 0, 1, betainc(b, a, 1 - share))
    p = 2 * stdtr(freedom, ndtri(np.clip(np.minimum(above, below), _TINY, 0.5)))
    added = (own == 0) | (others == 0)  # one use, shared out by chance, keeps the ratio finite
    estimate = log_ratio((own + added * share) / (others + added * (1 - share)))
    return Ratios(estimate, np.minimum(low, estimate), np.maximum(high, estimate), p)


def _total(values: Array) -> Array:
    total: Array = values.sum(axis=1, keepdims=True)
    return total


def _by_group(values: Array, cells: Cells) -> Array:
    """From words × cells to words × groups."""
    places = np.arange(len(cells.group))
    in_group = scipy.sparse.csr_matrix((np.ones(len(places)), (places, cells.group)))
    return np.asarray(values @ in_group)


def _in_stratum(values: Array, cells: Cells) -> Array:
    """For each cell, the total of its stratum. The cells are in order of stratum."""
    _, starts, stratum = np.unique(cells.stratum, return_index=True, return_inverse=True)
    totals: Array = np.add.reduceat(values, starts, axis=-1)[..., stratum]
    return totals


def _fitted_rates(uses: Array, cells: Cells) -> Array:
    """Uses per token, as a factor for the stratum times one for the group."""
    fitted = np.broadcast_to(cells.tokens.astype(float), uses.shape)
    of_strata, of_groups = _in_stratum(uses, cells), _by_group(uses, cells)
    for _ in range(_FITTING_STEPS if np.ptp(cells.stratum) else 1):
        fitted = fitted * of_strata / np.maximum(_in_stratum(fitted, cells), _TINY)
        factors = of_groups / np.maximum(_by_group(fitted, cells), _TINY)
        fitted = fitted * factors[:, cells.group]
    rates: Array = fitted / cells.tokens
    return rates
