"""Which words a group uses more often. It counts every use, in every unit, without sampling."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.blocks import shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._tools.compare.concordance import Keyed, split_keyed, summed
from gramfold._tools.compare.contents import MOST_ROWS, plain, records
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LEFT_OUT,
    SIGNIFICANT,
    Design,
    Placement,
    uses_by_group,
)
from gramfold._tools.compare.intervals import q_values
from gramfold._tools.compare.rates import Cells, CountSums, Ratios, growing_share, rate_ratios
from gramfold._tools.compare.reading import Block, Census, Tokens
from gramfold._tools.compare.targets import Compound, Targets, find_uses

_TYPICAL_WORDS = 1000  # that show how bursts grow with the length of a unit
_COUNT_BYTES = 64  # of one unit's count of one word, with its copies while it is summed
_VALUES_AT_ONCE = 2**18  # words times cells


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
        sums = [np.bincount(which, x) for x in (uses, uses**2, uses * tokens, uses**2 / tokens)]
        Part(self.folder, name, self.stage).write(keys=keys, rows=np.column_stack(sums))
        return name


def counted_words(census: Census, design: Design, targets: Targets) -> tuple[Array, int]:
    """The targets that get rows, and how many rarer ones the table has no room for."""
    if targets.named is not None:
        return np.array(targets.named), 0
    totals = census.totals()
    common = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals >= LEAST_TOTAL_USES)]
    most = MOST_ROWS // len(design.groups)
    return common[:most], len(common[most:])


def frequency_table(
    workspace: Workspace, text: Stage, census: Census, design: Design, targets: Targets, known: int
) -> list[dict[str, Any]]:
    """The first `known` targets are the words of the model."""
    listed = counted_words(census, design, targets)[0]
    typical = np.flatnonzero(census.totals()[:known] >= LEAST_TOTAL_USES)
    most = min(_TYPICAL_WORDS, 4 * _VALUES_AT_ONCE // len(design.cells.group) + 1)
    typical = typical[:: -(-len(typical) // most) or 1]
    counted = np.union1d(listed, typical)
    sums, cells = _count(workspace, text, census, design, targets, counted), design.cells

    share = growing_share(_dense(sums, counted.searchsorted(typical), cells), cells)
    step = max(1, _VALUES_AT_ONCE // len(cells.group))
    chunks = np.split(counted.searchsorted(listed), range(step, len(listed), step))
    found = [rate_ratios(_dense(sums, chunk, cells), cells, share) for chunk in chunks]
    ratios = np.full((len(Ratios._fields), len(listed), len(design.groups)), np.nan)
    ratios[:, :, : cells.group.max() + 1] = np.concatenate(found, axis=1)
    units = np.bincount(cells.group, cells.units, len(design.groups))
    # One unit cannot show how much its group's units vary.
    ratios[1:, :, (units < 2) | (units.sum() - units < 2)] = np.nan
    # The sums were added in an order that depends on the blocks, so their last digits do too.
    return _rows(Ratios(*ratios.astype(np.float32).astype(float)), listed, census, design, targets)


def _rows(
    ratios: Ratios, listed: Array, census: Census, design: Design, targets: Targets
) -> list[dict[str, Any]]:
    """Significant words come first, by the least ratio that an interval allows."""
    q, is_tested = np.full_like(ratios.p, np.nan), np.isfinite(ratios.p)
    q[is_tested] = q_values(np.minimum(ratios.p[is_tested], 1))
    least = np.nan_to_num(np.maximum(ratios.low, -ratios.high), nan=-np.inf).max(axis=1)
    order = np.lexsort((-least, ~(q <= SIGNIFICANT).any(axis=1)))
    uses = uses_by_group(census, design.groups)[listed].toarray()
    per_million = 1e6 * uses / [group.tokens for group in design.groups]
    names = map(targets.name, listed[order].tolist())
    heads = ((name, group.name) for name in names for group in design.groups)
    columns = (plain(values[order].ravel()) for values in (per_million, *ratios, q))
    rows = ((*head, *values) for head, *values in zip(heads, *columns, strict=True))
    return records("frequency", rows)


def _dense(sums: Keyed, words: Array, cells: Cells) -> CountSums:
    keys = words[:, None] * len(cells.group) + np.arange(len(cells.group))
    dense = np.zeros((*keys.shape, len(CountSums._fields)))
    places = sums.keys.searchsorted(keys)
    is_present = places < sums.keys.searchsorted(keys, "right")
    dense[is_present] = sums.rows[places[is_present]]
    return CountSums(*np.moveaxis(dense, -1, 0))


def _count(
    workspace: Workspace,
    text: Stage,
    census: Census,
    design: Design,
    targets: Targets,
    counted: Array,
) -> Keyed:
    def write(writer: StageWriter) -> dict[str, Any]:
        word_of = np.full(len(targets), -1, np.int64)
        word_of[counted] = np.arange(len(counted))
        shape = len(counted), len(design.cells.group)
        counting = _Counting(
            design.placement, targets.compounds, word_of, *shape, writer.folder, writer.name
        )
        if not design.placement.units:
            blocks = list(enumerate(census.blocks))
            return {"parts": run_blocks(writer, "count", _sum_lines, blocks, shared(counting))}
        return {"parts": _count_named_units(writer, counting, census.blocks, design)}

    parameters = {"named": targets.named}
    stage = workspace.stage(
        "frequency", write, parents=[text], parameters=parameters, label="count"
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
