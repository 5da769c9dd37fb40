"""How much more often a group uses a word than the other groups do, judged by whole units.

Words come in bursts, so a test on token counts finds nearly everything significant (Lijffijt et
al. 2016). Here a unit that is expected to hold μ uses has the variance φμ + κμ², and both numbers
are estimated from the word's units. They say how many independent uses a group's count is worth.
The ratio is Mantel and Haenszel's, and its interval and p are Jeffreys's for those effective counts
(as in Korn and Graubard 1998).
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import betainc, betaincinv, ndtr, ndtri, stdtr, stdtrit
from scipy.stats import false_discovery_control

from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, StageWriter
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._tools.compare.contents import MOST_ROWS, plain, records
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LEAST_UNITS,
    LEAST_USES,
    LEFT_OUT,
    SIGNIFICANT,
    Cells,
    Counts,
    Design,
    Placement,
)
from gramfold._tools.compare.reading import Block, Keyed, StoredText, Tokens, split_keyed, summed
from gramfold._tools.compare.targets import Compound, Targets, find_uses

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


class _Counting(NamedTuple):
    """What a worker needs to count a block."""

    placement: Placement
    compounds: list[Compound]
    word_of: Array  # for each target, its number among the counted words, or -1
    words: int
    cells: int
    folder: Folder
    stage: str

    def counts(self, tokens: Tokens, units: Array) -> Keyed:
        """The uses of each word in each unit, by the key unit × words + word."""
        found = find_uses(tokens.ids, len(self.word_of) - len(self.compounds), self.compounds)
        words, owners = self.word_of[found.targets], units[tokens.records()[found.places]]
        keys = (owners * self.words + words)[(words >= 0) & (owners != LEFT_OUT)]
        return Keyed(*np.unique(keys, return_counts=True))

    def store_sums(self, name: str, counts: Keyed, cells: Array, lengths: Array) -> str:
        """The columns of `CountSums` by the key word × cells + cell, from the units' counts."""
        units, words = np.divmod(counts.keys, self.words)
        keys, which = np.unique(words * self.cells + cells[units], return_inverse=True)
        uses, tokens = counts.rows.astype(float), lengths[units]
        columns = uses, uses**2, uses * tokens, uses**2 / tokens, uses > 0
        sums = [np.bincount(which, column) for column in columns]
        Part(self.folder, name, self.stage).write(keys=keys, rows=np.column_stack(sums))
        return name


def counted_words(totals: Array, design: Design, targets: Targets) -> tuple[Array, int]:
    """The targets that get rows, and how many rarer ones the table has no room for."""
    if targets.named is not None:
        return np.array(targets.named), 0
    common = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals >= LEAST_TOTAL_USES)]
    most = MOST_ROWS // len(design.groups)
    return common[:most], len(common[most:])


def frequency_table(
    workspace: Workspace,
    text: StoredText,
    counts: Counts,
    design: Design,
    targets: Targets,
    known: int,
) -> list[dict[str, Any]]:
    """The first `known` targets are the words of the model."""
    listed = counted_words(counts.totals, design, targets)[0]
    typical = np.flatnonzero(counts.totals[:known] >= LEAST_TOTAL_USES)
    most = min(_TYPICAL_WORDS, 4 * _VALUES_AT_ONCE // len(design.cells.group) + 1)
    typical = typical[:: -(-len(typical) // most) or 1]
    counted = np.union1d(listed, typical)
    sums, cells = _count(workspace, text, design, targets, counted), design.cells

    share = growing_share(_dense(sums, counted.searchsorted(typical), cells), cells)
    step = max(1, _VALUES_AT_ONCE // len(cells.group))
    chunks = np.split(counted.searchsorted(listed), range(step, len(listed), step))
    found = [rate_ratios(_dense(sums, chunk, cells), cells, share) for chunk in chunks]
    ratios = np.full((len(Ratios._fields), len(listed), len(design.groups)), np.nan)
    ratios[:, :, : cells.group.max() + 1] = np.concatenate(found, axis=1)
    units = np.bincount(cells.group, cells.units, len(design.groups))
    # One unit cannot show how much its group's units vary.
    ratios[2:, :, (units < 2) | (units.sum() - units < 2)] = np.nan
    # The sums were added in an order that depends on the blocks, so their last digits do too.
    ratios[1:] = ratios[1:].astype(np.float32)
    return _rows(Ratios(*ratios), listed, counts, design, targets)


def _rows(
    ratios: Ratios, listed: Array, counts: Counts, design: Design, targets: Targets
) -> list[dict[str, Any]]:
    """Significant words come first, by the least ratio that an interval allows."""
    # Whether a rate is tested depends on its size, so those that are not must count as well.
    q = false_discovery_control(np.fmin(ratios.p, 1).ravel()).reshape(ratios.p.shape)
    q[np.isnan(ratios.p)] = np.nan
    least = np.nan_to_num(np.fmax(ratios.low, -ratios.high), nan=-np.inf).max(axis=1)
    order = np.lexsort((-least, ~(q <= SIGNIFICANT).any(axis=1)))
    overall = 1e6 * counts.totals[listed, None] / design.cells.tokens.sum()
    per_million = np.where(overall, overall * ratios.relative_rate, 0)
    names = map(targets.name, listed[order].tolist())
    heads = ((name, group.name) for name in names for group in design.groups)
    values = per_million, *ratios[1:], q, counts.uses[listed].toarray()
    columns = (plain(each[order].ravel()) for each in values)
    rows = ((*head, *cells) for head, *cells in zip(heads, *columns, strict=True))
    return records("frequency", rows)


def _dense(sums: Keyed, words: Array, cells: Cells) -> CountSums:
    keys = words[:, None] * len(cells.group) + np.arange(len(cells.group))
    dense = np.zeros((*keys.shape, len(CountSums._fields)))
    places = sums.keys.searchsorted(keys)
    is_present = places < sums.keys.searchsorted(keys, "right")
    dense[is_present] = sums.rows[places[is_present]]
    return CountSums(*np.moveaxis(dense, -1, 0))


def _count(
    workspace: Workspace, text: StoredText, design: Design, targets: Targets, counted: Array
) -> Keyed:
    def write(writer: StageWriter) -> dict[str, Any]:
        word_of = np.full(len(targets), -1, np.int64)
        word_of[counted] = np.arange(len(counted))
        shape = len(counted), len(design.cells.group)
        counting = _Counting(
            design.placement, targets.compounds, word_of, *shape, writer.folder, writer.name
        )
        if not design.placement.units:
            blocks = list(enumerate(text.blocks))
            return {"parts": run_blocks(writer, "count", _sum_lines, blocks, shared(counting))}
        return {"parts": _count_named_units(writer, counting, text.blocks, design)}

    parameters = {"named": targets.named, "compounds": targets.compounds}
    stage = workspace.stage(
        "frequency", write, parents=[text.stage], parameters=parameters, label="count"
    )
    parts = [Part(stage.folder, name, stage.name) for name in stage.summary["parts"]]
    sums: Keyed = compute([tree([task(_read_sums, part) for part in parts], _both)])[0]
    return sums


def _sum_lines(counting: _Counting, number: int, block: Block) -> str:
    """A line lies in one block, so its counts need no shuffle."""
    tokens = block.tokens()
    cells = counting.placement.cells_of(tokens)
    counts = counting.counts(tokens, np.where(cells == LEFT_OUT, LEFT_OUT, np.arange(len(cells))))
    return counting.store_sums(f"sums-{number}", counts, cells, tokens.lengths())


def _count_named_units(
    writer: StageWriter, counting: _Counting, blocks: Sequence[Block], design: Design
) -> list[str]:
    sizes = np.minimum(design.unit_tokens, counting.words).tolist()
    parts = batches(range(len(sizes)), sizes, writer.budget.share(sum(sizes), _COUNT_BYTES))
    bounds = [units[0] * counting.words for units in parts] + [len(sizes) * counting.words]
    units = writer.scratch.part("units")
    units.write(cells=design.unit_cells, lengths=design.unit_tokens)
    # The last step needs none of the tables that the first does.
    bare = counting._replace(placement=Placement({}, {}), word_of=counting.word_of[:0])
    finish = functools.partial(_sum_named_units, bare, units)
    merging = Merging(Keyed(*np.empty((2, 0), np.int64)), split_keyed, summed)
    work = [(block,) for block in blocks]
    return shuffle(writer, "count", merging, _unit_counts, work, bounds, finish, shared(counting))


def _unit_counts(counting: _Counting, block: Block) -> Iterator[Keyed]:
    tokens = block.tokens()
    yield counting.counts(tokens, counting.placement.units_of(tokens))


def _sum_named_units(
    counting: _Counting, units: Part, pieces: Sequence[Keyed], low: int, high: int
) -> str:
    first, last = low // counting.words, high // counting.words
    with units.reading() as read:
        cells, lengths = read("cells", first, last), read("lengths", first, last)
    keys, counts = summed(pieces)
    return counting.store_sums(f"sums-{first}", Keyed(keys - low, counts), cells, lengths)


def _read_sums(part: Part) -> Keyed:
    return Keyed(**part.read_all())


def _both(first: Keyed, second: Keyed) -> Keyed:
    return summed([first, second])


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
        pooled = _in_stratum(uses, cells) / _in_stratum(cells.tokens, cells)
        rates = pooled * (self.rates * cells.tokens + constant) / (pooled * cells.tokens + constant)
        large = rates * cells.squared_tokens / cells.tokens
        dispersion: Array = constant + growing * large / self.typical_uses
        return dispersion


def _pooled_dispersion(sums: CountSums, cells: Cells) -> Array:
    """As `_Dispersion.overall`, but with one rate for all the groups of a stratum."""
    tokens = _in_stratum(cells.tokens, cells)
    rates = _in_stratum(sums.uses, cells) / tokens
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
    tests = _jeffreys(own / own_step, others / others_step, own_step / others_step, found.freedom)

    # A rate is called the higher one only on the evidence of several uses in several units.
    is_evident = np.isfinite(total)
    for values, least in ((sums.uses, LEAST_USES), (sums.holders, LEAST_UNITS)):
        of_own, of_all = _by_group(values, cells), _by_group(_in_stratum(values, cells), cells)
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
