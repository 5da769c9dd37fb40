"""Which words are compared, and the words of like frequency that each is set against.

Settle the groups, the strata and the units after the census.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._tools.compare.by import By, label_key, natural_order
from gramfold._tools.compare.metadata import FILE, LINE, Label, Labelling
from gramfold._tools.compare.rates import Cells
from gramfold._tools.compare.reading import Census, Extent, Tokens, numbered
from gramfold._tools.compare.targets import Targets

SIGNIFICANT = 0.05
LEFT_OUT = -1  # in place of a cell, where a stratum holds one group only
_LISTED = 5
_MOST_MOVED = 0.25  # of the text, to keep units whole; any more would undo the strata

LEAST_USES, LEAST_UNITS = 5, 2  # for a group to take part in a word's test
# Unless it is named, a rarer word is not tested: it could hardly be found, but would raise every q.
LEAST_TOTAL_USES = 20
PEERS = 100


@dataclass(frozen=True)
class Group:
    key: str
    name: str
    units: int
    tokens: int
    first: str | None  # the least and the greatest value of a period that were met
    last: str | None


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
        return _of_records(self.units, tokens)


def _of_records(numbers: dict[Label, int], tokens: Tokens) -> Array:
    of_labels = np.array([numbers.get(label, LEFT_OUT) for label in tokens.labels])
    found: Array = of_labels[tokens.label_numbers]
    return found


@dataclass(frozen=True)
class Design:
    """What is compared with what. Without --within, all text lies in one stratum."""

    groups: list[Group]
    empty: list[str]  # the names of groups without text
    strata: list[Stratum]
    cells: Cells  # of the strata that are used
    placement: Placement
    unit_cells: Array  # for each unit that has a number in the placement
    unit_tokens: Array
    straddling: list[str]  # the units whose text lies in several strata
    keeps_units_whole: bool  # each of those counts in its main stratum, rather than in each

    def number_of(self, group: str) -> int:
        """A group by its name, or a period by its first value, as 1900 for 1900–1949."""
        names = [label_key(each.name) for each in self.groups]
        for keys in (names, [name.partition("–")[0] for name in names]):
            if label_key(group) in keys:
                return keys.index(label_key(group))
        raise UsageError(
            f"--reference {quoted(group)} is no group with text; choose one of "
            f"{listed((each.name for each in self.groups), 30)}"
        )


def listed(names: Iterable[str], most: int = _LISTED) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name:.200}" for name in names[:most]) + more


def unit_name(unit: str) -> str:
    """Fits after 'each' or 'one'."""
    return unit if unit in (LINE, FILE) else f"value of {unit}"


def settle_design(census: Census, labelling: Labelling, given: Sequence[str]) -> Design:
    groups, empty = _groups(census, labelling, given)
    numbers = {group.key: number for number, group in enumerate(groups)}
    extents = {label: each for label, each in census.extents.items() if label.group in numbers}
    homes, straddling, keeps_units_whole = _homes(extents)
    joined: dict[Label, Extent] = defaultdict(Extent)
    for label, extent in extents.items():
        joined[homes[label]] = joined[homes[label]].plus(extent)

    # For the rest, a unit with a name is like one long line.
    by_cell: dict[tuple[str, int], Extent] = defaultdict(Extent)
    for label, extent in joined.items():
        as_units = extent if label.unit is None else Extent(1, extent.tokens, extent.tokens**2)
        if extent.tokens:
            key = label.stratum, numbers[label.group]
            by_cell[key] = by_cell[key].plus(as_units)
    strata = _strata(by_cell, _in_order(census.findings.strata, labelling.within), len(groups))
    if not (used := [key for key, stratum in strata.items() if stratum.used]):
        raise _no_stratum(labelling, [*strata.values()], groups)

    keys = [(key, group) for key in used for group in numbers.values() if (key, group) in by_cell]
    cells = Cells(
        np.array([group for _, group in keys]),
        numbered([stratum for stratum, _ in keys])[0],
        *np.array([by_cell[key] for key in keys], float).T,
    )
    cell_numbers = {key: number for number, key in enumerate(keys)}
    cell_of = {
        label: cell_numbers[key]
        for label in joined
        if (key := (label.stratum, numbers[label.group])) in cell_numbers
    }
    named = {
        label: at for at, label in enumerate(each for each in cell_of if each.unit is not None)
    }
    return Design(
        groups,
        empty,
        [*strata.values()],
        cells,
        Placement(
            {label: cell_of[home] for label, home in homes.items() if home in cell_of},
            {label: named[home] for label, home in homes.items() if home in named},
        ),
        np.array([cell_of[label] for label in named], np.int64),
        np.array([joined[label].tokens for label in named], np.int64),
        [census.findings.units[unit] for unit in straddling],
        keeps_units_whole,
    )


def _in_order(names: dict[str, str], by: By | None) -> dict[str, str]:
    """Names by their keys: those that the user listed, or else all that were met."""
    ordered = (by and by.expected) or sorted(names.values(), key=natural_order)
    return {label_key(name): name for name in ordered}


def _groups(
    census: Census, labelling: Labelling, given: Sequence[str]
) -> tuple[list[Group], list[str]]:
    """The groups that hold text, in order, and the names of those that are empty."""
    findings = census.findings
    names = _in_order(findings.names, labelling.by) if labelling.by else {x: x for x in given}
    units, tokens = census.numbered, Counter[str]()
    if labelling.has_unit_column:
        units = Counter(group for group, _ in {(x.group, x.unit) for x in census.extents})
    for label, extent in census.extents.items():
        tokens[label.group] += extent.tokens
    groups = []
    for key, name in names.items():
        first, last = [value for _, value in findings.ranges.get(key, ())] or (None, None)
        if tokens[key]:
            groups.append(Group(key, name, units[key], tokens[key], first, last))
    return groups, [name for key, name in names.items() if not tokens[key]]


def check_two_groups(census: Census, labelling: Labelling, given: Sequence[str]) -> None:
    groups, empty = _groups(census, labelling, given)
    if len(groups) < 2:
        found = f"only {groups[0].name} has any" if groups else "none has any"
        missing = f" (there is none in {listed(empty)})" if empty else ""
        unchosen = census.findings.unchosen
        raise UsageError(
            f"a comparison needs two groups with text, but {found}{missing}; check the corpus "
            "and the values of --by"
            + (
                f". Among the values that were not chosen are {listed(unchosen)}"
                if unchosen
                else ""
            )
        )


def _homes(extents: dict[Label, Extent]) -> tuple[dict[Label, Label], list[str], bool]:
    """The label under which each label's text counts, and the two last fields of `Design`.

    A president who serves across the end of a period is still one unit, not two independent ones.
    """
    parts: dict[tuple[str, str], list[Label]] = defaultdict(list)
    for label in extents:
        if label.unit is not None:
            parts[label.group, label.unit].append(label)
    straddling = {key: labels for key, labels in parts.items() if len(labels) > 1}
    moves: dict[Label, Label] = {}
    for labels in straddling.values():
        home = max(labels, key=lambda label: extents[label].tokens)
        moves |= {label: home for label in labels if label != home}
    moved = sum(extents[label].tokens for label in moves)
    if not (is_whole := moved <= _MOST_MOVED * sum(each.tokens for each in extents.values())):
        moves = {}
    homes = {label: moves.get(label, label) for label in extents}
    return homes, [*dict.fromkeys(unit for _, unit in straddling)], is_whole


def _strata(
    by_cell: dict[tuple[str, int], Extent], names: dict[str, str], groups: int
) -> dict[str, Stratum]:
    units = {key: [0] * groups for key in names}
    for (key, group), extent in by_cell.items():
        units[key][group] = extent.records
    return {
        key: Stratum(names[key], counts, groups - counts.count(0) >= 2)
        for key, counts in units.items()
        if any(counts)
    }


def _no_stratum(labelling: Labelling, strata: list[Stratum], groups: list[Group]) -> UsageError:
    examples = (f"{each.name} has only {groups[np.argmax(each.units)].name}" for each in strata)
    return UsageError(
        f"--within {labelling.within} leaves no stratum with two groups ({listed(examples, 3)}), "
        "so the groups cannot be told from the strata; choose wider strata, such as year/50 for "
        "year/10, or another column"
    )


class Choice(NamedTuple):
    """The targets that are measured. A *word's number* is its place here."""

    targets: Array  # their ids: first those that are tested, and then those that are only peers
    uses: Array  # targets × groups
    peers: Array  # the numbers of each tested word's peers; it may be among them itself

    @property
    def tested(self) -> int:
        return len(self.peers)


def uses_by_group(census: Census, groups: Sequence[Group]) -> scipy.sparse.csr_matrix:
    """targets × groups"""
    return scipy.sparse.vstack([census.uses[group.key] for group in groups]).T.tocsr()


def choose_words(census: Census, groups: Sequence[Group], targets: Targets, known: int) -> Choice:
    """The first `known` targets are the words of the model, and only those can be peers."""
    uses, totals = uses_by_group(census, groups), census.totals()
    is_shared = np.asarray((uses >= LEAST_USES).sum(axis=1)).ravel() >= 2
    tested = np.array(targets.named or np.flatnonzero(is_shared & (totals >= LEAST_TOTAL_USES)))
    if not len(tested):
        raise UsageError(
            f"no word of the model has {LEAST_TOTAL_USES} uses, with {LEAST_USES} in each of two "
            "groups; give more text, make fewer groups, or name the words with --words"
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
