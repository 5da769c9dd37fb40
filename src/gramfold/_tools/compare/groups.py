"""What is compared with what: the units, the groups and the strata, and then the words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._base.types import Array, Sparse
from gramfold._tools.compare.by import By, label_key, natural_order
from gramfold._tools.compare.kernels import neighbour_counts
from gramfold._tools.compare.metadata import FILE, Findings, Label, Labelling
from gramfold._tools.compare.reading import Block, StoredText, Tokens, numbered
from gramfold._tools.compare.targets import Compound, Targets, find_uses

SIGNIFICANT = 0.05
LEFT_OUT = -1  # in place of a cell, for a copy, or where a stratum holds one group only
_LISTED = 5
_MOST_MOVED = 0.25  # of the text, to keep units whole; any more would undo the strata

RUN = "run"  # the unit that is taken where none is given and the files are too few
LEAST_FILES = 4  # in a group; with fewer, p could not reach SIGNIFICANT
# A run should outlast a document. But a small group needs enough runs for a test, and a large one
# gains nothing by more.
_RUN_TOKENS, _LEAST_RUNS, _MOST_RUNS = 24_000, 16, 64

LEAST_USES, LEAST_UNITS = 5, 2  # for a group to take part in a word's test
# Unless it is named, a rarer word is not tested: it could hardly be found, but would raise every q.
LEAST_TOTAL_USES = 20
PEERS = 100


@dataclass(frozen=True)
class Size:
    """An amount of text. Only the two last fields count copies."""

    records: int = 0  # that have tokens
    tokens: int = 0
    squared_tokens: int = 0  # the sum over the records
    copies: int = 0
    copied_tokens: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Group:
    key: str
    name: str
    units: int
    tokens: int  # with those of copies
    first: str | None  # the least and the greatest value of a period that were met
    last: str | None
    tested_units: int = 0
    tested_tokens: int = 0


class Cells(NamedTuple):
    """A cell is the text of one group in one stratum. Each array has an item for each cell."""

    group: Array
    stratum: Array
    units: Array
    tokens: Array
    squared_tokens: Array  # the sum over the units


class Stratum(NamedTuple):
    name: str
    units: list[int]  # by group
    used: bool


class Placement(NamedTuple):
    """Where the records of each label belong."""

    cells: dict[Label, int]
    units: dict[Label, int]  # if units have names: their numbers, for those that have a cell

    def cells_of(self, tokens: Tokens) -> Array:
        return _of_records(self.cells, tokens)

    def units_of(self, tokens: Tokens) -> Array:
        """Without names, a record is a unit, and its place in the group's text is its number."""
        return _of_records(self.units, tokens) if self.units else tokens.offsets


def _of_records(numbers: dict[Label, int], tokens: Tokens) -> Array:
    of_labels = np.array([numbers.get(label, LEFT_OUT) for label in tokens.labels])
    return np.where(tokens.is_copy, LEFT_OUT, of_labels[tokens.label_numbers])


@dataclass(frozen=True)
class Design:
    """What is compared with what. Without `within`, all text lies in one stratum."""

    unit: str  # as it fits after "each" or "one"
    sizes: dict[Label, Size]
    groups: list[Group]
    empty: list[str]  # the names of groups without text
    strata: list[Stratum]
    cells: Cells  # of the strata that are used
    placement: Placement
    unit_cells: Array  # for each unit that has a number in the placement
    unit_tokens: Array
    straddling: list[Label]  # the units whose text lies in several strata
    keeps_units_whole: bool  # or else the text outside a unit's main stratum is left out

    def number_of(self, group: str) -> int:
        """A group by its name, or a period by its first value, as 1900 for 1900–1949."""
        names = [label_key(each.name) for each in self.groups]
        for keys in (names, [label_key(each.key) for each in self.groups]):
            for spellings in (keys, [key.partition("–")[0] for key in keys]):
                if label_key(group) in spellings:
                    return spellings.index(label_key(group))
        raise UsageError(
            f"`reference` {quoted(group)} is no group with text; choose one of "
            f"{listed((each.name for each in self.groups), 30)}"
        )


def listed(names: Iterable[str], most: int = _LISTED) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name:.200}" for name in names[:most]) + more


def with_safe_units(text: StoredText, has_files: bool) -> tuple[str, StoredText]:
    """Files, if each lies in one cell and most groups have enough; otherwise runs of records."""
    cells_of_file, tokens = defaultdict(set), Counter[str]()
    for label, size in text.total(_sizes, None).items():
        if size.tokens:
            cells_of_file[label.file].add((label.group, label.stratum))
            tokens[label.group] += size.tokens
    files = Counter(group for cells in cells_of_file.values() for group, _ in cells)
    enough = sum(count >= LEAST_FILES for count in files.values())
    if has_files and files.total() == len(cells_of_file) and enough >= max(2, len(files) / 2):
        return FILE, text._replace(blocks=[replace(block, by_file=True) for block in text.blocks])
    lengths = dict.fromkeys(text.findings.names, 1.0)
    for group, count in tokens.items():
        lengths[group] = count / min(max(count // _RUN_TOKENS, _LEAST_RUNS), _MOST_RUNS)
    return RUN, text._replace(blocks=[replace(block, run_tokens=lengths) for block in text.blocks])


def _sizes(_: None, block: Block) -> dict[Label, Size]:
    tokens = block.tokens()
    lengths = tokens.lengths()
    own, copied = lengths * ~tokens.is_copy, lengths * tokens.is_copy
    columns = own > 0, own, own**2, tokens.is_copy, copied
    sums = np.column_stack([np.bincount(tokens.label_numbers, each) for each in columns])
    # The labels come in the order of the text, so that no block's end affects the units' numbers.
    order = dict.fromkeys(tokens.label_numbers.tolist())
    return {tokens.labels[at]: Size(*sums[at].astype(int).tolist()) for at in order}


def settle_design(
    text: StoredText, labelling: Labelling, given: Sequence[str], unit: str
) -> Design:
    sizes = {label: size for label, size in text.total(_sizes, None).items() if size != Size()}
    groups, empty = _groups(sizes, text.findings, labelling, given)
    numbers = {group.key: number for number, group in enumerate(groups)}
    unit_of, straddling, keeps_units_whole = _whole_units(sizes)
    units: dict[Label, Size] = defaultdict(Size)
    for label, whole in unit_of.items():
        units[whole] += sizes[label]

    # For the rest, a unit with a name is like one long line.
    by_cell: dict[tuple[str, int], Size] = defaultdict(Size)
    for label, size in units.items():
        as_units = size if label.unit is None else Size(1, size.tokens, size.tokens**2)
        by_cell[label.stratum, numbers[label.group]] += as_units
    strata = _strata(by_cell, _in_order(text.findings.strata, labelling.within), len(groups))
    if not (used := [key for key, stratum in strata.items() if stratum.used]):
        raise _no_stratum(labelling, [*strata.values()], groups)

    keys = [(key, group) for key in used for group in numbers.values() if (key, group) in by_cell]
    cells = Cells(
        np.array([group for _, group in keys]),
        numbered([stratum for stratum, _ in keys])[0],
        *np.array([astuple(by_cell[key])[:3] for key in keys], float).T,
    )
    cell_numbers = {key: number for number, key in enumerate(keys)}
    cell_of = {
        label: cell_numbers[key]
        for label in units
        if (key := (label.stratum, numbers[label.group])) in cell_numbers
    }
    named = {label: at for at, label in enumerate(x for x in cell_of if x.unit is not None)}
    tested = (np.bincount(cells.group, each, len(groups)) for each in (cells.units, cells.tokens))
    return Design(
        unit,
        sizes,
        [
            replace(group, tested_units=int(count), tested_tokens=int(tokens))
            for group, count, tokens in zip(groups, *tested, strict=True)
        ],
        empty,
        [*strata.values()],
        cells,
        Placement(
            {label: cell_of[whole] for label, whole in unit_of.items() if whole in cell_of},
            {label: named[whole] for label, whole in unit_of.items() if whole in named},
        ),
        np.array([cell_of[label] for label in named], np.int64),
        np.array([units[label].tokens for label in named], np.int64),
        straddling,
        keeps_units_whole,
    )


def _in_order(names: dict[str, str], by: By | None) -> dict[str, str]:
    """Names by their keys: those that the user listed, or else all that were met."""
    ordered = (by and by.expected) or sorted(names.values(), key=natural_order)
    return {label_key(name): name for name in ordered}


def _groups(
    sizes: dict[Label, Size], findings: Findings, labelling: Labelling, given: Sequence[str]
) -> tuple[list[Group], list[str]]:
    """The groups that hold text, in order, and the names of those that are empty."""
    names = _in_order(findings.names, labelling.by) if labelling.by else {x: x for x in given}
    named = {(label.group, label.unit) for label, size in sizes.items() if size.tokens}
    units, tokens = Counter(group for group, unit in named if unit is not None), Counter[str]()
    for label, size in sizes.items():
        tokens[label.group] += size.tokens + size.copied_tokens
        units[label.group] += size.records if label.unit is None else 0
    empty, groups = [name for key, name in names.items() if not tokens[key]], []
    keys = [key for key in names if tokens[key]]
    for key in keys:
        name, ends = names[key], findings.ranges.get(key, ())
        if ends and (period := re.fullmatch(r"(-?\d+)–(-?\d+)", name)):
            # The outer periods reach only as far as the text does.
            start = int(ends[0][0] // 1) if key == keys[0] else int(period[1])
            stop = int(ends[1][0] // 1) if key == keys[-1] else int(period[2])
            name = f"{start}–{stop}" if start < stop else str(start)
        first, last = [value for _, value in ends] or (None, None)
        groups.append(Group(key, name, units[key], tokens[key], first, last))
    if len(groups) < 2:
        found = f"only {groups[0].name} has any" if groups else "none has any"
        missing = f" (there is none in {listed(empty)})" if empty else ""
        others = f". Among the values that were not chosen are {listed(findings.unchosen)}"
        raise UsageError(
            f"a comparison needs two groups with text, but {found}{missing}; check the corpus "
            f"and the values of `by`{others if findings.unchosen else ''}"
        )
    return groups, empty


def _whole_units(sizes: dict[Label, Size]) -> tuple[dict[Label, Label], list[Label], bool]:
    """The label under which each label's text counts, and the two last fields of `Design`.

    A president who serves across the end of a period is still one unit, not two independent ones.
    So a unit belongs to the stratum that holds most of its text.
    """
    labels = [label for label, size in sizes.items() if size.tokens]
    by_stratum: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    for label in labels:
        by_stratum[label.group, label.unit][label.stratum] += sizes[label].tokens
    main = {key: tokens.most_common(1)[0][0] for key, tokens in by_stratum.items()}
    unit_of = {
        label: Label(
            label.group,
            label.stratum if label.unit is None else main[label.group, label.unit],
            label.unit,
        )
        for label in labels
    }
    moved = [label for label in labels if unit_of[label].stratum != label.stratum]
    straddling = [*dict.fromkeys(unit_of[label] for label in moved)]
    tokens = sum(size.tokens for size in sizes.values())
    if not (is_whole := sum(sizes[label].tokens for label in moved) <= _MOST_MOVED * tokens):
        for label in moved:
            del unit_of[label]
    return unit_of, straddling, is_whole


def _strata(
    by_cell: dict[tuple[str, int], Size], names: dict[str, str], groups: int
) -> dict[str, Stratum]:
    units = {key: [0] * groups for key in names}
    for (key, group), size in by_cell.items():
        units[key][group] = size.records
    return {
        key: Stratum(names[key], counts, groups - counts.count(0) >= 2)
        for key, counts in units.items()
        if any(counts)
    }


def _no_stratum(labelling: Labelling, strata: list[Stratum], groups: list[Group]) -> UsageError:
    examples = (f"{each.name} has only {groups[np.argmax(each.units)].name}" for each in strata)
    return UsageError(
        f"`within` {labelling.within} leaves no stratum with two groups ({listed(examples, 3)}), "
        "so the groups cannot be told from the strata; choose wider strata, such as year/50 for "
        "year/10, or another column"
    )


class Counts(NamedTuple):
    """Of the tested text."""

    uses: Sparse  # targets × groups
    totals: Array  # of each target
    neighbours: Array  # of all the tokens of each group together


class _Counting(NamedTuple):
    groups: dict[Label, int]  # of the labels that are counted
    shape: tuple[int, int]
    compounds: list[Compound]


def count_uses(
    text: StoredText, groups: list[Group], labels: Iterable[Label], targets: Targets
) -> Counts:
    numbers = {group.key: number for number, group in enumerate(groups)}
    of_labels = {label: numbers[label.group] for label in labels}
    found = text.total(_count, _Counting(of_labels, (len(targets), len(groups)), targets.compounds))
    return Counts(found["uses"], np.asarray(found["uses"].sum(axis=1)).ravel(), found["neighbours"])


def _count(counting: _Counting, block: Block) -> dict[str, Array]:
    tokens, (size, groups) = block.tokens(), counting.shape
    group_at = _of_records(counting.groups, tokens)[tokens.records()]
    places, targets, _ = find_uses(tokens.ids, size - len(counting.compounds), counting.compounds)
    kept = group_at[places] != LEFT_OUT
    uses = np.ones(np.count_nonzero(kept), np.int64), (targets[kept], group_at[places[kept]])
    line_ends, neighbours = neighbour_counts(tokens.ids)
    return {
        "uses": scipy.sparse.csr_matrix(uses, counting.shape),
        "neighbours": np.bincount(group_at[line_ends] - LEFT_OUT, neighbours, groups + 1)[1:],
    }


class Choice(NamedTuple):
    """The targets that are measured. A *word's number* is its place here."""

    targets: Array  # their ids: first those that are tested, and then those that are only peers
    uses: Array  # targets × groups
    peers: Array  # the numbers of each tested word's peers; it may be among them itself

    @property
    def tested(self) -> int:
        return len(self.peers)


def choose_words(counts: Counts, targets: Targets, known: int) -> Choice:
    """The first `known` targets are the words of the model, and only those can be peers."""
    uses, totals = counts.uses, counts.totals
    is_shared = np.asarray((uses >= LEAST_USES).sum(axis=1)).ravel() >= 2
    tested = np.array(targets.named or np.flatnonzero(is_shared & (totals >= LEAST_TOTAL_USES)))
    if not len(tested):
        raise UsageError(
            f"no word of the model has {LEAST_TOTAL_USES} uses, with {LEAST_USES} in each of two "
            "groups; give more text, make fewer groups, or name the words with `words`"
        )
    pool = np.flatnonzero(is_shared[:known])
    pool = pool[np.argsort(totals[pool], kind="stable")]
    count = min(PEERS, len(pool))
    low, high = (np.searchsorted(totals[pool], totals[tested], side) for side in ("left", "right"))
    firsts = np.clip((low + high - count) // 2, 0, len(pool) - count)
    peers = pool[firsts[:, None] + np.arange(count)]
    is_peer = np.bincount(peers.ravel(), minlength=len(targets)) > 0
    is_peer[tested] = False
    chosen = np.r_[tested, np.flatnonzero(is_peer)]
    numbers = np.zeros(len(targets), np.int32)
    numbers[chosen] = np.arange(len(chosen))
    return Choice(chosen, uses[chosen].toarray(), numbers[peers])
