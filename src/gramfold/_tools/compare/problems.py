"""What may mislead in a comparison. Each message names its cause, and says what was done.

Notice a column of the metadata that all but decides the groups, and so may explain them.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scipy.special import bdtrc

from gramfold._tools.compare.by import label_key, natural_order
from gramfold._tools.compare.groups import SIGNIFICANT, Design, listed, unit_name
from gramfold._tools.compare.metadata import FILE, Findings, Input, Label, Labelling, Metadata, Row
from gramfold._tools.compare.permutations import smallest_p
from gramfold._tools.compare.reading import Census, hashed

_LEAST_AGREEMENT = 0.6  # beyond chance, as Cohen's κ: a rule with one exception in ten reaches it
_MOST_CHANCE = 0.001
_SORTABLE = re.compile(r"-?\d+(\.\d+)?|\d{4}-\d\d.*")  # a number, or a date with its year first

_LEAST_KNOWN = 0.5  # of a group's tokens; with fewer, the model is probably of other text
# Of the neighbours that a token has in the group with most. Sentences have more than this of what
# paragraphs have, and text that is wrapped at 80 columns has less.
_LEAST_NEIGHBOURS = 0.8


class _Case(NamedTuple):
    value: str
    group: str


def confounding_problems(metadata: Metadata | None, findings: Findings) -> Iterator[str]:
    if metadata is None:
        return
    units: dict[tuple[Label, int], tuple[Row, Label]] = {}  # one row stands for each unit
    for row in metadata.rows:
        if label := findings.labels.get(row.line):
            units.setdefault((label, row.line if label.unit is None else 0), (row, label))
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
            alike, remedy = (
                "the same",
                f"--within {column}, or make it the unit, with --unit {column}",
            )
            if is_sortable:
                alike, remedy = "the nearest", f"--within {column}/20, or choose a larger --unit"
            yield (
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


def label_problems(census: Census, labelling: Labelling, inputs: Sequence[Input]) -> Iterator[str]:
    findings = census.findings
    if labelling.metadata:
        yield from _metadata_problems(findings, labelling.metadata)
    for column in labelling.columns:
        if blank := {file: count for (at, file), count in findings.blank.items() if at == column}:
            yield (
                f"{sum(blank.values()):,} line(s) have no value for {column}, and were left out: "
                f"in {listed(blank)}"
            )
    groups_of = Counter((each.file.url, each.file.name) for each in inputs)
    if labelling.unit != FILE and (twice := [name for (_, name), n in groups_of.items() if n > 1]):
        yield (
            f"{len(twice):,} file(s) lie in more than one group, and count in each, which hides "
            f"differences: {listed(twice)}"
        )
    groups_of_unit: dict[str, dict[str, None]] = {}
    for label in census.extents:
        if label.unit is not None:
            groups_of_unit.setdefault(label.unit, {})[findings.names[label.group]] = None
    split = [
        f"{findings.units[unit]} ({listed(groups)})"
        for unit, groups in sorted(groups_of_unit.items())
        if len(groups) > 1
    ]
    if split:
        yield (
            f"{len(split):,} unit(s) lie in more than one group, and the part in each group "
            f"counts as a unit of its own: {listed(split)}"
        )


def _metadata_problems(findings: Findings, metadata: Metadata) -> Iterator[str]:
    if findings.unlisted:
        yield (
            f"{len(findings.unlisted):,} file(s) have no row in {metadata.name}, and were left "
            f"out: {listed(findings.unlisted)}"
        )
    if unused := [row for row in metadata.rows if row.line not in findings.matched]:
        yield (
            f"{len(unused):,} row(s) of {metadata.name} name no file with text, and were ignored: "
            f"{listed(f'{row.file} ({metadata.numbering} {row.line})' for row in unused)}"
        )
    if sharing := [files for files in findings.matched.values() if len(set(files)) > 1]:
        yield (
            f"{len(sharing):,} row(s) of {metadata.name} name more than one file, and were used "
            f"for each: {listed(dict.fromkeys(itertools.chain.from_iterable(sharing)))}"
        )


def group_problems(census: Census, design: Design) -> Iterator[str]:
    groups = design.groups
    if design.empty:
        yield f"{len(design.empty):,} group(s) are empty, and were left out: {listed(design.empty)}"
    if foreign := [g.name for g in groups if census.uses[g.key].sum() < _LEAST_KNOWN * g.tokens]:
        yield (
            f"the model knows fewer than half of the tokens of {listed(foreign)}, and the others "
            "are ignored; build one model on the text of all the groups"
        )
    neighbours = {group.name: census.neighbours[group.key] / group.tokens for group in groups}
    widest = max(neighbours, key=neighbours.__getitem__)
    if short := [
        name for name, n in neighbours.items() if n < _LEAST_NEIGHBOURS * neighbours[widest]
    ]:
        yield (
            f"the lines of {listed(short)} are shorter: a word has {neighbours[short[0]]:.1f} "
            f"neighbours on its line in {short[0]}, and {neighbours[widest]:.1f} in {widest}. That "
            "alone counts as a change of use; if the text is wrapped, join it with --paragraphs"
        )


def stratum_problems(design: Design) -> Iterator[str]:
    if unused := [stratum.name for stratum in design.strata if not stratum.used]:
        share = 1 - design.cells.tokens.sum() / sum(group.tokens for group in design.groups)
        yield (
            f"{len(unused):,} of the {len(design.strata):,} strata hold one group only, so their "
            f"text ({share:.0%} of all) takes no part in the tests: {listed(unused)}"
        )
    if alone := [g.name for at, g in enumerate(design.groups) if at not in design.cells.group]:
        yield (
            f"{len(alone):,} group(s) share no stratum with another, and take no part in the "
            f"tests: {listed(alone)}; choose wider strata with --within"
        )
    if design.straddling:
        done = "each counts as a whole in the stratum that holds most of its text"
        if not design.keeps_units_whole:
            done = "the part in each counts as a unit of its own, which may make p too low"
        yield (
            f"{len(design.straddling):,} unit(s) lie in more than one stratum, and {done}: "
            f"{listed(design.straddling)}"
        )


def unit_problems(design: Design, unit: str, words: int) -> Iterator[str]:
    """Whether the units suffice for significance, among so many words."""
    has_strata = len(design.strata) > 1
    remedy = f"choose a smaller --unit{' or wider strata' * has_strata}, or add text"
    if single := [group.name for group in design.groups if group.units < 2]:
        yield (
            f"too few units: {len(single):,} group(s) have only one {unit_name(unit)}, and take "
            f"no part in the test of significance: {listed(single)}; {remedy}"
        )
    tested = [at for at, group in enumerate(design.groups) if group.units >= 2]
    if len(tested) < 2:
        return
    sizes = [[each.units[at] for at in tested] for each in design.strata if each.used]
    least, totals = smallest_p(sizes), (f"{sum(each):,}" for each in zip(*sizes, strict=True))
    counted = f"groups of {listed(totals)} units" + f" in {len(sizes):,} strata" * has_strata
    if least > SIGNIFICANT:
        yield (
            f"too few units to reach significance: with {counted}, p cannot fall "
            f"below {least:.2g}; {remedy}"
        )
    elif least * words > SIGNIFICANT:
        yield (
            f"too few units for a single word among {words:,} to reach significance: with "
            f"{counted}, p cannot fall below {least:.2g}, so q ≤ {SIGNIFICANT} takes "
            f"{-int(-least * words // SIGNIFICANT):,} changed words; name fewer with --words, or "
            f"{remedy}"
        )
