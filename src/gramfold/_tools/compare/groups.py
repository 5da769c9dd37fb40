"""What is compared with what: the units, the groups and the strata, and then the words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from gramfold._base.errors import UsageError
from gramfold._base.progress import step
from gramfold._base.table import listed, quoted
from gramfold._base.types import Array, Sparse
from gramfold._text.tokenizers import LINE_END
from gramfold._tools.compare.by import By, label_key, natural_order
from gramfold._tools.compare.kernels import SIDE_PLACES
from gramfold._tools.compare.metadata import FILE, Label
from gramfold._tools.compare.problems import Problems
from gramfold._tools.compare.reading import Block, StoredText, Tokens, numbered

SIGNIFICANT = 0.05
LEFT_OUT = -1  # in place of a cell, for a copy, or where a stratum holds one group only
_MOST_MOVED = 0.25  # of the text, to keep units whole; any more would undo the strata

RUN = "run"  # the unit that is taken where none is given and the files are too few
_LEAST_FILES = 4  # in a group; with fewer, p could not reach SIGNIFICANT
# A run should outlast a document. But a small group needs enough runs for a test, and a large one
# gains nothing by more.
_RUN_TOKENS, _LEAST_RUNS, _MOST_RUNS = 24_000, 16, 64

LEAST_USES, LEAST_UNITS = 5, 2  # for a group to take part in a word's test
# Unless it is named, a rarer word is not tested: it could hardly be found, but would raise every q.
LEAST_TOTAL_USES = 20
LIMITS = {"uses": LEAST_USES, "units": LEAST_UNITS, "total_uses": LEAST_TOTAL_USES}
_PEERS = 100

_LEAST_KNOWN = 0.5  # of a group's tokens; with fewer, the model is probably of other text
# Of the neighbours that a token has in the group with most. Sentences have more than this of what
# paragraphs have, and text that is wrapped at 80 columns has less.
_LEAST_NEIGHBOURS = 0.8
# Sums over the records of one label. Only the two last count copies.
_SIZES = ["records", "tokens", "squared_tokens", "neighbours", "copies", "copied_tokens"]


class Group(NamedTuple):
    name: str
    units: int
    tokens: int  # with those of copies
    first: str | None  # the least and the greatest value of a period that were met
    last: str | None
    tested_units: int
    tested_tokens: int


class Cells(NamedTuple):
    """A cell is the text of one group in one stratum. Each array has an item for each cell."""

    group: Array
    stratum: Array
    units: Array
    tokens: Array
    squared_tokens: Array  # the sum over the units

    def by_group(self, values: Array) -> Array:
        """From rows with a value for each cell to rows with the total of each group."""
        places = np.arange(len(self.group))
        in_group = scipy.sparse.csr_matrix((np.ones(len(places)), (places, self.group)))
        return np.asarray(values @ in_group)

    def in_stratum(self, values: Array) -> Array:
        """For each cell, the total of its stratum. The cells are in order of stratum."""
        _, starts, stratum = np.unique(self.stratum, return_index=True, return_inverse=True)
        return np.asarray(np.add.reduceat(values, starts, axis=-1)[..., stratum])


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
    groups: list[Group]
    strata: list[Stratum]
    corpus: dict[str, int]  # its size, for the report
    cells: Cells  # of the strata that are used
    placement: Placement
    unit_cells: Array  # for each unit that has a number in the placement
    unit_tokens: Array


def number_of(group: str, names: dict[str, str]) -> int:
    """A group by its name, or a period by its first value, as 1900 for 1900–1949."""
    for keys in ([*map(label_key, names.values())], [*map(label_key, names)]):
        for spellings in (keys, [key.partition("–")[0] for key in keys]):
            if label_key(group) in spellings:
                return spellings.index(label_key(group))
    raise UsageError(
        f"`reference` {quoted(group)} is no group with text; choose one of "
        f"{listed(names.values(), 30)}"
    )


def with_safe_units(text: StoredText, has_files: bool) -> StoredText:
    """Files, if each lies in one cell and most groups have enough; otherwise runs of records."""
    labels = _sizes(text)[0]
    files = Counter(label.group for label in labels)
    enough = sum(count >= _LEAST_FILES for count in files.values())
    are_whole = len({label.file for label in labels}) == len(labels)
    if has_files and are_whole and enough >= max(2, len(files) / 2):
        return text._replace(unit=FILE)
    lengths = {
        group: max(count, 1) / min(max(count // _RUN_TOKENS, _LEAST_RUNS), _MOST_RUNS)
        for group, count in text.tokens.items()
    }
    return text._replace(unit=RUN, blocks=[replace(x, run_tokens=lengths) for x in text.blocks])


def _sizes(text: StoredText) -> tuple[list[Label], Any]:
    """The labels that have text, and a data frame with a row of `_SIZES` for each."""

    def add(first: dict[Label, Array], second: dict[Label, Array]) -> dict[Label, Array]:
        return first | {label: first.get(label, 0) + sizes for label, sizes in second.items()}

    found = text.total(_block_sizes, add)
    labels = [Label(*label) for label in found]  # a cluster sends them as plain tuples
    return labels, pd.DataFrame(np.array([*found.values()]), columns=_SIZES)


def _block_sizes(block: Block) -> dict[Label, Array]:
    tokens = block.tokens()
    lengths, is_own = tokens.lengths(), ~tokens.is_copy
    line_ends = np.flatnonzero(tokens.ids == LINE_END)  # a record may have several lines
    line_lengths = np.diff(line_ends, prepend=-1) - 1
    reach = np.minimum(line_lengths, SIDE_PLACES)
    in_lines = reach * (2 * line_lengths - reach - 1)  # the neighbours of all a line's tokens
    neighbours = np.bincount(tokens.ends.searchsorted(line_ends), in_lines)
    columns = [each * is_own for each in (lengths > 0, lengths, lengths**2, neighbours)]
    columns += [tokens.is_copy, lengths * tokens.is_copy]
    sums = np.column_stack([np.bincount(tokens.label_numbers, each) for each in columns])
    # The labels come in the order of the text, so that no block's end affects the units' numbers.
    order = dict.fromkeys(tokens.label_numbers[lengths > 0].tolist())
    return {tokens.labels[at]: sums[at].astype(np.int64) for at in order}


def _in_order(names: dict[str, str], by: By | None) -> dict[str, str]:
    """Names by their keys: those that the user listed, or else all that were met."""
    ordered = (by and by.expected) or sorted(names.values(), key=natural_order)
    return {label_key(name): name for name in ordered}


def with_groups(text: StoredText, given: Sequence[str], problems: Problems) -> StoredText:
    """With the names of the groups that hold text, in order."""
    findings, by = text.findings, text.labelling.by
    names = _in_order(findings.groups, by) if by else {name: name for name in given}
    empty = [names.pop(key) for key in list(names) if not text.tokens[key]]
    for at, (key, name) in enumerate(names.items()):
        ends, period = findings.ranges.get(key), re.fullmatch(r"(-?\d+)–(-?\d+)", name)
        if ends and period:
            # The outer periods reach only as far as the text does.
            start = int(ends[0][0] // 1) if at == 0 else int(period[1])
            stop = int(ends[1][0] // 1) if at == len(names) - 1 else int(period[2])
            names[key] = f"{start}–{stop}" if start < stop else str(start)
    if len(names) < 2:
        found = f"only {listed(names.values())} has any" if names else "none has any"
        missing = f" (there is none in {listed(empty)})" if empty else ""
        others = f". Among the values that were not chosen are {listed(findings.unchosen)}"
        raise UsageError(
            f"a comparison needs two groups with text, but {found}{missing}; check the corpus "
            f"and the values of `by`{others if findings.unchosen else ''}"
        )
    if empty:
        problems.add(f"{len(empty):,} group(s) are empty, and were left out: {listed(empty)}")
    return text._replace(groups=names)


def settle_design(text: StoredText, problems: Problems) -> Design:
    labels, sizes = _sizes(text)
    stratum_names = _in_order(text.findings.strata, text.labelling.within)
    sizes["group"] = _places([label.group for label in labels], text.groups)
    sizes["stratum"] = _places([label.stratum for label in labels], stratum_names)
    sizes["unit"] = numbered([(label.group, label.unit or label.stratum) for label in labels])[0]
    sizes["file"] = numbered([label.file for label in labels])[0]
    own, moved, are_whole = _with_whole_units(sizes[sizes.tokens > 0])
    if are_named := labels[0].unit is not None:  # such a unit is like one long line
        is_first, tokens = ~own.unit.duplicated(), own.groupby("unit").tokens.transform("sum")
        own = own.assign(records=1 * is_first, squared_tokens=is_first * tokens**2.0)

    units = own.pivot_table("records", "stratum", "group", "sum", fill_value=0)
    is_used = (units > 0).sum(axis=1) >= 2
    titles = list(stratum_names.values())
    strata = [Stratum(titles[at], row.tolist(), bool(is_used[at])) for at, row in units.iterrows()]
    tested = own[own.stratum.map(is_used)]
    of_groups = tested.groupby("group").sum().reindex(units.columns, fill_value=0)
    groups = []
    for at, (key, name) in enumerate(text.groups.items()):
        first, last = [value for _, value in text.findings.ranges.get(key, ())] or (None, None)
        part = int(of_groups.records[at]), int(of_groups.tokens[at])
        groups.append(Group(name, int(units[at].sum()), text.tokens[key], first, last, *part))
    _check_strata(text, strata, groups, problems)
    _check_lines(groups, of_groups.neighbours.tolist(), problems)
    _check_split_units(text, labels, [labels[at] for at in moved], are_whole, problems)

    corpus = {
        "files": sizes.file.nunique(),
        "tokens": text.tokens.total(),
        "units": int(own.records.sum()),
        "copies": int(sizes.copies.sum()),
        "copied_tokens": int(sizes.copied_tokens.sum()),
        "tested_files": tested.file.nunique(),
        "tested_tokens": int(tested.tokens.sum()),
        "tested_units": int(tested.records.sum()),
    }
    unit = "run of neighbouring lines or rows" if text.unit == RUN else text.unit
    unit = f"value of {unit}" if text.labelling.unit_column else unit
    return Design(unit, groups, strata, corpus, *_numbered_cells(tested, labels, are_named))


def _numbered_cells(
    tested: Any, labels: list[Label], are_named: bool
) -> tuple[Cells, Placement, Array, Array]:
    """The last fields of `Design`, from the sizes of the tested labels."""
    by_cell = tested.groupby(["stratum", "group"], as_index=False)
    cell_of, unit_of = by_cell.ngroup(), tested.groupby("unit", sort=False).ngroup()
    sums = by_cell.sum()
    amounts = sums[["records", "tokens", "squared_tokens"]].to_numpy(float).T
    cells = Cells(sums.group.to_numpy(), pd.factorize(sums.stratum)[0], *amounts)
    placement = Placement(
        {labels[at]: cell for at, cell in cell_of.items()},
        {labels[at]: unit for at, unit in unit_of.items() if are_named},
    )
    unit_cells, unit_tokens = cell_of.groupby(unit_of).first(), tested.tokens.groupby(unit_of).sum()
    return cells, placement, unit_cells.to_numpy(), unit_tokens.to_numpy()


def _places(keys: list[str], order: Iterable[str]) -> list[int]:
    places = {key: at for at, key in enumerate(order)}
    return [places[key] for key in keys]


def _with_whole_units(sizes: Any) -> tuple[Any, list[int], bool]:
    """The sizes with each unit in one stratum, a row of each that moved, and whether all is kept.

    A president who serves across the end of a period is still one unit, not two independent ones.
    So a unit belongs to the stratum that holds most of its text.
    """
    in_stratum = sizes.groupby(["unit", "stratum"]).tokens.transform("sum")
    largest = in_stratum.groupby(sizes.unit).idxmax()
    main = sizes.stratum[largest[sizes.unit]].to_numpy()
    moved = sizes[sizes.stratum != main]
    are_whole = moved.tokens.sum() <= _MOST_MOVED * sizes.tokens.sum()
    kept = sizes.assign(stratum=main) if are_whole else sizes.drop(moved.index)
    return kept, moved.drop_duplicates("unit").index, are_whole


def _check_strata(
    text: StoredText, strata: list[Stratum], groups: list[Group], problems: Problems
) -> None:
    unused = [stratum.name for stratum in strata if not stratum.used]
    if (within := text.labelling.within) and len(unused) == len(strata):
        examples = (f"{each.name} has only {groups[np.argmax(each.units)].name}" for each in strata)
        raise UsageError(
            f"`within` {', '.join(within.texts)} leaves no stratum with two groups "
            f"({listed(examples, 3)}), so the groups cannot be told from the strata; choose wider "
            "strata, such as year/50 for year/10, or another column"
        )
    if unused:
        problems.add(
            f"{len(unused):,} of the {len(strata):,} strata hold one group only, so their "
            f"text takes no part in the tests: {listed(unused)}"
        )
    if alone := [group.name for group in groups if not group.tested_tokens]:
        problems.add(
            f"{len(alone):,} group(s) share no stratum with another, and take no part in the "
            f"tests: {listed(alone)}; choose wider strata with `within`"
        )


def _check_lines(groups: list[Group], totals: list[int], problems: Problems) -> None:
    neighbours = {
        group.name: total / group.tested_tokens
        for group, total in zip(groups, totals, strict=True)
        if group.tested_tokens
    }
    widest = max(neighbours, key=neighbours.__getitem__)
    least = _LEAST_NEIGHBOURS * neighbours[widest]
    if short := [name for name, count in neighbours.items() if count < least]:
        problems.add(
            f"the lines of {listed(short)} are shorter: a word has {neighbours[short[0]]:.1f} "
            f"neighbours on its line in {short[0]}, and {neighbours[widest]:.1f} in {widest}. That "
            "alone counts as a change of use; if the text is wrapped, join it with `paragraphs`"
        )


def _check_split_units(
    text: StoredText, labels: list[Label], moved: list[Label], are_whole: bool, problems: Problems
) -> None:
    def report(what: str, units: list[str]) -> None:
        problem = f"{len(units):,} unit(s) lie in more than one {what}"
        if text.unit == FILE:
            problems.add(problem, listed(units))
        else:
            problems.add(f"{problem}: {listed(units)}")

    groups_of: dict[str, dict[str, None]] = defaultdict(dict)
    for label in labels:
        if unit := text.findings.unit_name(label.unit):
            groups_of[unit][text.groups[label.group]] = None
    if split := [f"{unit} ({listed(own)})" for unit, own in groups_of.items() if len(own) > 1]:
        report("group, and the part in each group counts as a unit of its own", split)
    if straddling := [str(text.findings.unit_name(label.unit)) for label in moved]:
        how = "as a whole" if are_whole else "only with its part"
        what = f"stratum, and each counts {how} in the stratum that holds most of its text"
        report(what, straddling)


class Counts:
    """The uses of each target in the tested text."""

    def __init__(self, uses: Sparse, known: int) -> None:
        self.uses, self.totals = uses, np.asarray(uses.sum(axis=1)).ravel()  # by group, and in all
        self._is_shared = np.asarray((uses >= LEAST_USES).sum(axis=1)).ravel() >= 2
        pool = np.flatnonzero(self._is_shared[:known])  # only words of the model are peers
        self._pool = pool[np.argsort(self.totals[pool], kind="stable")]

    def frequent(self) -> list[int]:
        """The words that are tested where none is named."""
        words = np.flatnonzero(self._is_shared & (self.totals >= LEAST_TOTAL_USES))
        if not len(words):
            raise UsageError(
                f"no word of the model has {LEAST_TOTAL_USES} uses, with {LEAST_USES} in each of "
                "two groups; give more text, make fewer groups, or name the words with `words`"
            )
        return list(map(int, words))

    def commonest_first(self, words: Iterable[int]) -> list[int]:
        return sorted(words, key=lambda word: -self.totals[word])

    def peers(self, words: Sequence[int]) -> Array:
        """For each word, a row of those nearest in frequency. It may be among them itself."""
        totals, count = self.totals[self._pool], min(_PEERS, len(self._pool))
        low, high = (totals.searchsorted(self.totals[words], side) for side in ("left", "right"))
        firsts = np.clip((low + high - count) // 2, 0, len(totals) - count)
        peers: Array = self._pool[firsts[:, None] + np.arange(count)]
        return peers

    def of_peers(self, values: Any, words: Sequence[int]) -> Array:
        """From a mapping by word: for each word a row of its peers' values, with NaN for itself."""
        peers, known = self.peers(words), np.full(len(self.totals), np.nan)
        known[list(values)] = list(values.values())
        return np.where(peers == np.array(words)[:, None], np.nan, known[peers])


@step("count")
def count_uses(text: StoredText, design: Design, problems: Problems) -> Counts:
    placement, cell_groups, find_uses = design.placement, design.cells.group, text.targets.finder()
    shape = len(text.targets), len(design.groups)

    def count(block: Block) -> Sparse:
        tokens = block.tokens()
        uses = find_uses(tokens.ids)
        cells = placement.cells_of(tokens)[tokens.records()[uses.places]]
        kept = cells != LEFT_OUT
        places = uses.targets[kept], cell_groups[cells[kept]]
        return scipy.sparse.csr_matrix((np.ones(kept.sum(), np.int64), places), shape)

    uses = text.total(count)
    known = zip(design.groups, np.asarray(uses.sum(axis=0)).ravel(), strict=True)
    if foreign := [each.name for each, count in known if count < _LEAST_KNOWN * each.tested_tokens]:
        problems.add(
            f"the model knows fewer than half of the tokens of {listed(foreign)}, and the others "
            "are ignored; build one model on the text of all the groups"
        )
    return Counts(uses, text.targets.known)
