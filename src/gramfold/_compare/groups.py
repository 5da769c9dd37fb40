"""Settle the groups after the census, and say what was wrong with the labels."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gramfold._compare.by import label_key, natural_order
from gramfold._compare.census import Census
from gramfold._compare.kernels.permuting import smallest_p
from gramfold._compare.labels import FILE, LINE, Findings, Input, Labelling
from gramfold._compare.metadata import Metadata
from gramfold._errors import UsageError

SIGNIFICANT = 0.05
_LISTED = 5
_LEAST_KNOWN = 0.5  # of a group's tokens; with fewer, the model is probably of other text


@dataclass(frozen=True)
class Group:
    key: str
    name: str
    units: int
    tokens: int


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(f"{name:.200}" for name in names[:_LISTED]) + more


def unit_name(unit: str) -> str:
    """Fits after 'each' or 'one'."""
    return unit if unit in (LINE, FILE) else f"value of {unit}"


def settle_groups(
    census: Census, labelling: Labelling, given: Sequence[str]
) -> tuple[list[Group], list[str]]:
    """The groups that hold text, in order, and the names of those that are empty."""
    names = {name: name for name in given}
    if labelling.by:
        found = sorted(census.findings.names.values(), key=natural_order)
        names = {label_key(name): name for name in labelling.by.expected or found}
    units = census.numbered
    if labelling.has_unit_column:
        units = Counter(label.group for label in census.findings.units)
    groups = [Group(key, name, units[key], census.tokens[key]) for key, name in names.items()]
    return [g for g in groups if g.tokens], [g.name for g in groups if not g.tokens]


def check_two_groups(groups: list[Group], empty: list[str]) -> None:
    if len(groups) < 2:
        found = f"only {groups[0].name} has any" if groups else "none has any"
        missing = f" (there is none in {listed(empty)})" if empty else ""
        raise UsageError(
            f"a comparison needs two groups with text, but {found}{missing}; check the corpus "
            "and the values of --by"
        )


def group_problems(census: Census, groups: list[Group], empty: list[str]) -> Iterator[str]:
    if empty:
        yield f"{len(empty):,} group(s) are empty, and were left out: {listed(empty)}"
    if foreign := [g.name for g in groups if census.uses[g.key].sum() < _LEAST_KNOWN * g.tokens]:
        yield (
            f"the model knows fewer than half of the tokens of {listed(foreign)}, and the others "
            "are ignored; build one model on the text of all the groups"
        )


def label_problems(
    findings: Findings, labelling: Labelling, inputs: Sequence[Input]
) -> Iterator[str]:
    """Each names what it is about, and says what was done."""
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
    units = sorted(findings.units, key=lambda label: label.unit or "")
    runs = (list(run) for _, run in itertools.groupby(units, lambda label: label.unit))
    split = [
        f"{findings.units[run[0]]} ({listed(findings.names[label.group] for label in run)})"
        for run in runs
        if len(run) > 1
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
            f"{listed(f'{row.file} (line {row.line})' for row in unused)}"
        )
    if sharing := [files for files in findings.matched.values() if len(set(files)) > 1]:
        yield (
            f"{len(sharing):,} row(s) of {metadata.name} name more than one file, and were used "
            f"for each: {listed(dict.fromkeys(itertools.chain.from_iterable(sharing)))}"
        )


def unit_problems(groups: list[Group], unit: str, words: int) -> Iterator[str]:
    """Whether the units suffice for significance, among so many words."""
    remedy = "choose a smaller --unit, or add text"
    if single := [group.name for group in groups if group.units < 2]:
        yield (
            f"too few units: {len(single):,} group(s) have only one {unit_name(unit)}, and take "
            f"no part in the test of significance: {listed(single)}; {remedy}"
        )
    if len(sizes := [group.units for group in groups if group.units >= 2]) < 2:
        return
    least, counted = smallest_p(sizes), listed(f"{size:,}" for size in sizes)
    if least > SIGNIFICANT:
        yield (
            f"too few units to reach significance: with groups of {counted} units, p cannot fall "
            f"below {least:.2g}; {remedy}"
        )
    elif least * words > SIGNIFICANT:
        yield (
            f"too few units for a single word among {words:,} to reach significance: with groups "
            f"of {counted} units, p cannot fall below {least:.2g}, so q ≤ {SIGNIFICANT} takes "
            f"{-int(-least * words // SIGNIFICANT):,} changed words; name fewer with --words, or "
            f"{remedy}"
        )
