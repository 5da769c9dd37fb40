"""How much more often a group uses a word than the other groups do, judged by whole units.

Words come in bursts, so a test on token counts finds nearly everything significant (Lijffijt et
al. 2016). Here a unit that is expected to hold μ uses has the variance φμ + κμ², and both numbers
are estimated from the word's units. They say how many independent uses a group's count is worth.
The ratio is Mantel and Haenszel's, and its interval and p are Jeffreys's for those effective counts
(as in Korn and Graubard 1998).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import betainc, betaincinv, ndtr, ndtri, stdtr, stdtrit
from scipy.stats import false_discovery_control

from gramfold._base.progress import step
from gramfold._base.types import Array, Sparse
from gramfold._engine.blocks import task, tree
from gramfold._engine.execute import compute
from gramfold._engine.stage import Part
from gramfold._engine.workspace import batches
from gramfold._tools.compare.concordance import Concordance
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LEAST_UNITS,
    LEAST_USES,
    LEFT_OUT,
    SIGNIFICANT,
    Cells,
)
from gramfold._tools.compare.reading import Block, Keyed, Tokens, sort_rows, summed

_TYPICAL_WORDS = 1000  # that show how bursts grow with the length of a unit
_COUNT_BYTES = 64  # of one unit's count of one word, with its copies while it is summed
_VALUES_AT_ONCE = 2**18  # words times cells

_FITTING_STEPS = 20
_TINY = 1e-150
_MOST_LOG_RATIO = 20  # a bound that lies beyond it is as good as none
_HIDDEN_BURSTS = 0.25  # the doubt about the variance of a word whose uses show no bursts
# With this many units that hold it, a word's own evidence on φ and κ counts as much as all words'.
_OWN_EVIDENCE = 20


class CountSums(NamedTuple):
    """words × cells, each a sum over the units, where a unit has y uses among t tokens."""

    uses: Array  # y
    squares: Array  # y²
    by_length: Array  # y · t
    squares_per_token: Array  # y² / t
    holders: Array  # 1 if y > 0


class Ratios(NamedTuple):
    """words × groups. Logarithms have the base 2. NaN stands where the text cannot tell."""

    relative_rate: Array  # to that of all groups, and as if they had the same mix of strata
    log_ratio: Array
    low: Array
    high: Array
    p: Array


@step("frequency")
def frequency_rows(concordance: Concordance, words: list[int]) -> Iterator[tuple[Any, ...]]:
    """Significant words come first, by the least ratio that an interval allows."""
    counts, cells, groups = concordance.counts, concordance.design.cells, concordance.design.groups
    typical = np.flatnonzero(counts.totals[: concordance.text.targets.known] >= LEAST_TOTAL_USES)
    most = min(_TYPICAL_WORDS, 4 * _VALUES_AT_ONCE // len(cells.group) + 1)
    typical = typical[:: -(-len(typical) // most) or 1]
    counted = np.union1d(words, typical)
    sums = _count(concordance, counted)

    def sums_of(some: Array) -> CountSums:
        return CountSums(*np.hsplit(sums[counted.searchsorted(some)].toarray(), 5))

    share, size = growing_share(sums_of(typical), cells), _VALUES_AT_ONCE // len(cells.group) + 1
    chunks = np.split(np.array(words), range(size, len(words), size))
    found = [rate_ratios(sums_of(chunk), cells, share) for chunk in chunks]
    values = np.full((len(Ratios._fields), len(words), len(groups)), np.nan)
    values[:, :, : cells.group.max() + 1] = np.concatenate(found, axis=1)
    units = np.array([group.tested_units for group in groups])
    # One unit cannot show how much its group's units vary.
    values[2:, :, (units < 2) | (units.sum() - units < 2)] = np.nan
    # The sums were added in an order that depends on the blocks, so their last digits do too.
    values[1:] = values[1:].astype(np.float32)

    ratios = Ratios(*values)
    # Whether a rate is tested depends on its size, so those that are not must count as well.
    q = false_discovery_control(np.fmin(ratios.p, 1).ravel()).reshape(ratios.p.shape)
    q[np.isnan(ratios.p)] = np.nan
    least = np.nan_to_num(np.fmax(ratios.low, -ratios.high), nan=-np.inf).max(axis=1)
    order = np.lexsort((-least, ~(q <= SIGNIFICANT).any(axis=1)))
    overall = 1e6 * counts.totals[words, None] / cells.tokens.sum()
    per_million = np.where(overall, overall * ratios.relative_rate, 0)
    heads = np.meshgrid(words, range(len(groups)), indexing="ij")
    columns = *heads, per_million, *ratios[1:], q, counts.uses[words].toarray()
    return zip(*(column[order].ravel().tolist() for column in columns), strict=True)


def _count(concordance: Concordance, counted: Array) -> Sparse:
    """The arrays of `CountSums` for these targets, side by side."""
    text, design, writer = concordance.text, concordance.design, concordance.writer
    placement, find_uses = design.placement, text.targets.finder()
    words, shape = len(counted), (len(counted), len(design.cells.group))
    row_of = np.full(len(text.targets), -1, np.int64)
    row_of[counted] = np.arange(words)

    def counts(tokens: Tokens, units: Array) -> Keyed:
        """The uses of each word in each unit, by the key unit × words + word."""
        found = find_uses(tokens.ids)
        rows, owners = row_of[found.targets], units[tokens.records()[found.places]]
        keys = (owners * words + rows)[(rows >= 0) & (owners != LEFT_OUT)]
        return Keyed(*np.unique(keys, return_counts=True))

    def sum_lines(block: Block) -> Sparse:
        tokens = block.tokens()
        of_lines = placement.cells_of(tokens)
        lines = np.where(of_lines == LEFT_OUT, LEFT_OUT, np.arange(len(of_lines)))
        return _cell_sums(counts(tokens, lines), of_lines, tokens.lengths(), shape)

    def count_units(block: Block) -> Iterator[Keyed]:
        tokens = block.tokens()
        yield counts(tokens, placement.units_of(tokens))

    if not placement.units:  # a line lies in one block, so its counts need no shuffle
        return text.total(sum_lines)
    sizes = np.minimum(design.unit_tokens, words).tolist()
    ranges = list(batches(range(len(sizes)), sizes, writer.budget.share(sum(sizes), _COUNT_BYTES)))
    bounds = [units[0] * words for units in ranges] + [len(sizes) * words]
    empty = np.empty(0, np.int64)
    parts = sort_rows(writer, "count", count_units, text.blocks, bounds, empty, summed, summed)
    sums = [
        task(_sum_units, part, low, design.unit_cells[units], design.unit_tokens[units], shape)
        for part, low, units in zip(parts, bounds, ranges, strict=False)
    ]
    return compute([tree(sums)])[0]


def _sum_units(part: Part, low: int, cells: Array, lengths: Array, shape: Any) -> Sparse:
    keys, counts = part.read_all().values()
    return _cell_sums(Keyed(keys - low, counts), cells, lengths, shape)


def _cell_sums(counts: Keyed, cells: Array, lengths: Array, shape: tuple[int, int]) -> Sparse:
    """From the counts of some units, and the cell and length of each. `shape` is words × cells."""
    units, words = np.divmod(counts.keys, shape[0])
    keys, which = np.unique(words * shape[1] + cells[units], return_inverse=True)
    uses, tokens, places = counts.rows.astype(float), lengths[units], np.divmod(keys, shape[1])
    columns = uses, uses**2, uses * tokens, uses**2 / tokens, uses > 0
    sums = [scipy.sparse.csr_matrix((np.bincount(which, x), places), shape) for x in columns]
    return scipy.sparse.hstack(sums, "csr")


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
        totals = cells.in_stratum(uses), cells.by_group(uses)[:, cells.group], _total(uses)
        in_stratum, in_group, in_all = (1 / np.maximum(each, 1) for each in totals)
        pull = in_stratum + in_group - in_all  # of one use on its own fitted rate
        free = np.maximum(1 - large * pull, 1e-9)

        # Two views of the residuals: the first mostly sees large units, the second all alike.
        squares = sums.squares - 2 * rates * sums.by_length + rates**2 * cells.squared_tokens
        expected = free * rates * cells.tokens + _TINY  # of the squares, by chance alone
        self.overall = np.maximum(_total(squares) / _total(expected), 1)
        self.typical_uses = _total(expected * large) / _total(expected) + _TINY
        squares = sums.squares_per_token - 2 * rates * uses + rates**2 * cells.tokens
        weights = np.maximum(1 - mean * pull, 1e-9) * rates * cells.units + _TINY
        self.gap = self.overall - _total(squares) / _total(weights)
        # The gap is this share of κμ.
        self.spread = 1 - _total(weights * mean) / _total(weights) / self.typical_uses

        self.excess = self.overall - 1
        self.holding_units = np.maximum(_total(uses) ** 2 / np.maximum(_total(sums.squares), 1), 1)
        variances = 1 + self.excess * large / self.typical_uses  # for each use
        weighing_units = _total(variances * expected) ** 2 / _total(
            variances**2 * expected * large + _TINY
        )
        # A word in few units fits any rates well, so the doubt rests on how it varies without them.
        bursty = 1 - 1 / np.maximum(_pooled_dispersion(sums, cells), self.overall)
        doubt = (bursty + _HIDDEN_BURSTS) / (2 * self.holding_units)
        doubt += bursty**2 / np.maximum(weighing_units, 1)
        fitted = len(np.unique(cells.stratum)) + len(np.unique(cells.group)) - 1
        self.freedom = np.maximum(np.minimum(1 / doubt, cells.units.sum() - fitted), 1)

    def of_cells(self, uses: Array, cells: Cells, growing_share: float) -> Array:
        """words × cells: φ + κμ."""
        prior = _OWN_EVIDENCE / self.holding_units
        growing = (self.gap + prior * growing_share * self.excess) / (self.spread + prior)
        growing = np.clip(growing, 0, self.excess)
        constant = self.overall - growing
        # A cell's rate is drawn towards its stratum's, lest a count of 0 seem free of bursts.
        pooled = cells.in_stratum(uses) / cells.in_stratum(cells.tokens)
        rates = pooled * (self.rates * cells.tokens + constant) / (pooled * cells.tokens + constant)
        large = rates * cells.squared_tokens / cells.tokens
        dispersion: Array = constant + growing * large / self.typical_uses
        return dispersion


def _pooled_dispersion(sums: CountSums, cells: Cells) -> Array:
    """As `_Dispersion.overall`, but with one rate for all the groups of a stratum."""
    tokens = cells.in_stratum(cells.tokens)
    rates = cells.in_stratum(sums.uses) / tokens
    squares = sums.squares - 2 * rates * sums.by_length + rates**2 * cells.squared_tokens
    expected = rates * (cells.tokens - cells.squared_tokens / tokens)
    dispersion: Array = _total(squares) / (_total(expected) + _TINY)
    return dispersion


def growing_share(sums: CountSums, cells: Cells) -> float:
    """The share of many words' excess variance that is κ's. One word seldom shows it clearly."""
    found, doubt = _Dispersion(sums, cells), 1e-3  # where nothing shows it, the share is 1
    possible = max((found.spread * found.excess / found.overall).sum(), 0)
    return float(np.clip(((found.gap / found.overall).sum() + doubt) / (possible + doubt), 0, 1))


def rate_ratios(sums: CountSums, cells: Cells, share_of_growing: float) -> Ratios:
    """Each cell is set against the rest of its stratum, and a group's cells are then summed."""
    found = _Dispersion(sums, cells)
    dispersion = found.of_cells(sums.uses, cells, share_of_growing)
    tokens, uses = cells.in_stratum(cells.tokens), cells.in_stratum(sums.uses)
    variances = dispersion * cells.tokens
    others_dispersion = (cells.in_stratum(variances) - variances) / (tokens - cells.tokens)

    share = cells.tokens / tokens
    own = cells.by_group(sums.uses * (1 - share))
    others = cells.by_group((uses - sums.uses) * share)
    expected = uses * share * (1 - share)  # of both, if the group is like the others
    total = cells.by_group(expected)
    total[total == 0] = np.nan
    # What one independent use adds to each of the two.
    own_step = cells.by_group(expected * (1 - share) * dispersion) / total
    others_step = cells.by_group(expected * share * others_dispersion) / total
    tests = _jeffreys(own / own_step, others / others_step, own_step / others_step, found.freedom)

    # A rate is called the higher one only on the evidence of several uses in several units.
    is_evident = np.isfinite(total)
    for values, least in ((sums.uses, LEAST_USES), (sums.holders, LEAST_UNITS)):
        of_own, of_all = cells.by_group(values), cells.by_group(cells.in_stratum(values))
        is_evident &= np.where(own > others, of_own, of_all - of_own) >= least
    part = np.bincount(cells.group, cells.tokens) / cells.tokens.sum()
    mean = np.where(np.isfinite(total), part * own + (1 - part) * others, np.nan)
    return Ratios(own / mean, *np.where(is_evident, tests, np.nan))


def _jeffreys(own: Array, others: Array, scale: Array, freedom: Array) -> Array:
    """The ratio of two Poisson counts' means, times the scale: its logarithm, interval and p."""
    a, b = own + 0.5, others + 0.5
    # The variance was estimated, so tails are carried over from the normal to Student's t.
    tail = ndtr(stdtrit(freedom, 0.025))
    least_own, least_others = (np.maximum(betaincinv(*x, tail), _TINY) for x in ((a, b), (b, a)))
    low = np.log2(scale * least_own / (1 - least_own))
    high = np.log2(scale * (1 - least_others) / least_others)
    low[(own == 0) | (low < -_MOST_LOG_RATIO)] = -np.inf
    high[(others == 0) | (high > _MOST_LOG_RATIO)] = np.inf
    share = 1 / (1 + scale)  # of the uses, that would be the group's own by chance
    # A count of 0 is never evidence of more, however few uses were expected.
    above = np.where(own == 0, 1, betainc(a, b, share))
    below = np.where(others == 0, 1, betainc(b, a, 1 - share))
    p = 2 * stdtr(freedom, ndtri(np.clip(np.minimum(above, below), _TINY, 0.5)))
    added = (own == 0) | (others == 0)  # one use, shared out by chance, keeps the ratio finite
    estimate = np.log2(scale * (own + added * share) / (others + added * (1 - share)))
    return np.array([estimate, np.minimum(low, estimate), np.maximum(high, estimate), p])


def _total(values: Array) -> Array:
    total: Array = values.sum(axis=1, keepdims=True)
    return total


def _fitted_rates(uses: Array, cells: Cells) -> Array:
    """Uses per token, as a factor for the stratum times one for the group."""
    fitted = np.broadcast_to(cells.tokens.astype(float), uses.shape)
    of_strata, of_groups = cells.in_stratum(uses), cells.by_group(uses)
    for _ in range(_FITTING_STEPS if np.ptp(cells.stratum) else 1):
        fitted = fitted * of_strata / np.maximum(cells.in_stratum(fitted), _TINY)
        factors = of_groups / np.maximum(cells.by_group(fitted), _TINY)
        fitted = fitted * factors[:, cells.group]
    rates: Array = fitted / cells.tokens
    return rates
