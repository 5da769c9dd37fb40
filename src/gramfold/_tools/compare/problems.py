"""What may mislead in a comparison. Each message names its cause, and says what was done."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scipy.special import bdtrc

from gramfold._tools.compare.by import label_key, natural_order
from gramfold._tools.compare.groups import SIGNIFICANT, Counts, Design, listed
from gramfold._tools.compare.metadata import FILE, Findings, Input, Label, Labelling, Metadata, Row
from gramfold._tools.compare.permutations import smallest_p
from gramfold._tools.compare.reading import hashed

_LEAST_AGREEMENT = 0.6  # beyond chance, as Cohen's κ: a rule with one exception in ten reaches it
_MOST_CHANCE = 0.001
_SORTABLE = re.compile(r"-?\d+(\.\d+)?|\d{4}-\d\d.*")  # a number, or a date with its year first

_LEAST_KNOWN = 0.5  # of a group's tokens; with fewer, the model is probably of other text
# Of the neighbours that a token has in the group with most. Sentences have more than this of what
# paragraphs have, and text that is wrapped at 80 columns has less.
_LEAST_NEIGHBOURS = 0.8


class Problem(NamedTuple):
    """The user is told the files' names. A report, which others will read, lacks them."""

    text: str
    files: str = ""


class _Case(NamedTuple):
    value: str
    group: str


def confounding_problems(metadata: Metadata | None, findings: Findings) -> Iterator[Problem]:
    if metadata is None:
        return
    units: dict[tuple[Label, int], tuple[Row, Label]] = {}  # one row stands for each unit
    for row in metadata.rows:
        if label := findings.labels.get(row.line):
            unit = label._replace(file=""), row.line if label.unit is None else 0
            units.setdefault(unit, (row, label))
    # So that the order of the table cannot make equal values agree.
    rows = sorted(units.values(), key=lambda each: hashed(each[0].file))
    for column in metadata.rows[0].others if metadata.rows else ():
        strata: dict[str, list[_Case]] = defaultdict(list)
        for row, label in rows:
            if value := label_key(row.others[column]):
                strata[label.stratum].append(_Case(value, label.group))
        values = [case.value for cases in strata.values() for case in cases]
        is_sortable = all(map(_SORTABLE.fullmatch, values))
        if agreement := _agreement([*strata.values()], is_sortable):
            alike, remedy = "the same", f"`within='{column}'`, or make it the `unit`"
            if is_sortable:
                alike, remedy = "the nearest", f"`within='{column}/20'`, or choose a larger `unit`"
            yield Problem(
                f"{column} all but decides the groups: {agreement:.0%} of the units are in the "
                f"same group as another with {alike} {column}. So a difference may be one of "
                f"{column}; control for it, as with {remedy}"
            )


def _agreement(strata: list[list[_Case]], is_sortable: bool) -> float | None:
    """How often neighbours in the order of the values share a group, if that is striking."""
    pairs = agreeing = 0
    by_chance = 0.0
    for cases in strata:
        cases = sorted(cases, key=lambda case: natural_order(case.value))
        sizes = Counter(case.group for case in cases).values()
        chance = sum(size * (size - 1) for size in sizes) / max(len(cases) * (len(cases) - 1), 1)
        for one, other in itertools.pairwise(cases):
            if len(sizes) > 1 and (is_sortable or one.value == other.value):
                pairs, by_chance = pairs + 1, by_chance + chance
                agreeing += one.group == other.group
    is_common = 3 * pairs > sum(map(len, strata))  # or else the column mostly holds ids
    is_strong = agreeing - by_chance >= _LEAST_AGREEMENT * (pairs - by_chance)
    if is_common and is_strong and bdtrc(agreeing - 1, pairs, by_chance / pairs) < _MOST_CHANCE:
        return agreeing / pairs
    return None


def label_problems(
    findings: Findings, labelling: Labelling, inputs: Sequence[Input]
) -> Iterator[Problem]:
    if labelling.metadata:
        yield from _metadata_problems(findings, labelling.metadata)
    for column in labelling.columns:
        if blank := {file: count for (at, file), count in findings.blank.items() if at == column}:
            lines = f"{sum(blank.values()):,} line(s) have no value for {column}"
            yield Problem(f"{lines}, and were left out", f"in {listed(blank)}")
    groups_of = Counter((each.file.url, each.file.name) for each in inputs)
    if twice := [name for (_, name), count in groups_of.items() if count > 1]:
        files = f"{len(twice):,} file(s) lie in more than one group"
        yield Problem(f"{files}, and count in each, which hides differences", listed(twice))


def _metadata_problems(findings: Findings, metadata: Metadata) -> Iterator[Problem]:
    if unlisted := findings.unlisted:
        files = f"{len(unlisted):,} file(s) have no row in the metadata"
        yield Problem(f"{files}, and were left out", listed(unlisted))
    if unused := [row for row in metadata.rows if row.line not in findings.matched]:
        yield Problem(
            f"{len(unused):,} row(s) of the metadata name no file with text, and were ignored",
            listed(f"{row.file} ({metadata.numbering} {row.line})" for row in unused),
        )
    if sharing := [files for files in findings.matched.values() if len(set(files)) > 1]:
        yield Problem(
            f"{len(sharing):,} row(s) of the metadata name several files, and were used for each",
            listed(dict.fromkeys(itertools.chain.from_iterable(sharing))),
        )


def group_problems(design: Design, counts: Counts) -> Iterator[Problem]:
    if empty := design.empty:
        yield Problem(f"{len(empty):,} group(s) are empty, and were left out: {listed(empty)}")
    tested = [(at, group) for at, group in enumerate(design.groups) if group.tested_tokens]
    known = counts.uses.sum(axis=0)
    if foreign := [g.name for at, g in tested if known[0, at] < _LEAST_KNOWN * g.tested_tokens]:
        yield Problem(
            f"the model knows fewer than half of the tokens of {listed(foreign)}, and the others "
            "are ignored; build one model on the text of all the groups"
        )
    neighbours = {group.name: counts.neighbours[at] / group.tested_tokens for at, group in tested}
    widest = max(neighbours, key=neighbours.__getitem__)
    least = _LEAST_NEIGHBOURS * neighbours[widest]
    if short := [name for name, count in neighbours.items() if count < least]:
        yield Problem(
            f"the lines of {listed(short)} are shorter: a word has {neighbours[short[0]]:.1f} "
            f"neighbours on its line in {short[0]}, and {neighbours[widest]:.1f} in {widest}. That "
            "alone counts as a change of use; if the text is wrapped, join it with `paragraphs`"
        )


def stratum_problems(design: Design) -> Iterator[Problem]:
    if unused := [stratum.name for stratum in design.strata if not stratum.used]:
        yield Problem(
            f"{len(unused):,} of the {len(design.strata):,} strata hold one group only, so their "
            f"text takes no part in the tests: {listed(unused)}"
        )
    if alone := [group.name for group in design.groups if not group.tested_tokens]:
        yield Problem(
            f"{len(alone):,} group(s) share no stratum with another, and take no part in the "
            f"tests: {listed(alone)}; choose wider strata with `within`"
        )


def split_unit_problems(design: Design, findings: Findings) -> Iterator[Problem]:
    def problem(text: str, names: list[str]) -> Problem:
        text = f"{len(names):,} unit(s) lie in more than one {text}"
        is_of_files = design.unit == FILE
        return Problem(text, listed(names)) if is_of_files else Problem(f"{text}: {listed(names)}")

    names = {group.key: group.name for group in design.groups}
    groups_of: dict[str, dict[str, None]] = defaultdict(dict)
    for label in design.sizes:
        if unit := findings.unit_name(label):
            groups_of[unit][names[label.group]] = None
    if split := [f"{unit} ({listed(own)})" for unit, own in groups_of.items() if len(own) > 1]:
        yield problem("group, and the part in each group counts as a unit of its own", split)
    if straddling := [str(findings.unit_name(label)) for label in design.straddling]:
        done = "as a whole" if design.keeps_units_whole else "only with its part"
        done = f"each counts {done} in the stratum that holds most of its text"
        yield problem(f"stratum, and {done}", straddling)


def unit_problems(design: Design, words: int) -> Iterator[Problem]:
    """Whether the units suffice for significance, among so many words."""
    has_strata = len(design.strata) > 1
    remedy = f"choose a smaller `unit`{' or wider strata' * has_strata}, or add text"
    if single := [group.name for group in design.groups if group.units < 2]:
        yield Problem(
            f"too few units: {len(single):,} group(s) have only one {design.unit}, and take "
            f"no part in the test of significance: {listed(single)}; {remedy}"
        )
    tested = [at for at, group in enumerate(design.groups) if group.units >= 2]
    if len(tested) < 2:
        return
    sizes = [[each.units[at] for at in tested] for each in design.strata if each.used]
    least, totals = smallest_p(sizes), (f"{sum(each):,}" for each in zip(*sizes, strict=True))
    counted = f"groups of {listed(totals)} units" + f" in {len(sizes):,} strata" * has_strata
    if least > SIGNIFICANT:
        yield Problem(
            f"too few units to reach significance: with {counted}, p cannot fall "
            f"below {least:.2g}; {remedy}"
        )
    elif least * words > SIGNIFICANT:
        yield Problem(
            f"too few units for a single word among {words:,} to reach significance: with "
            f"{counted}, p cannot fall below {least:.2g}, so q ≤ {SIGNIFICANT} takes "
            f"{-int(-least * words // SIGNIFICANT):,} changed words; name fewer with `words`, or "
            f"{remedy}"
        )
