"""What may mislead in a comparison. Each message names its cause, and says what was done."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from gramfold._compare.census import Census
from gramfold._compare.groups import SIGNIFICANT, Design, listed, unit_name
from gramfold._compare.kernels.dealing import smallest_p
from gramfold._compare.labels import FILE, Findings, Input, Labelling
from gramfold._compare.metadata import Metadata

_LEAST_KNOWN = 0.5  # of a group's tokens; with fewer, the model is probably of other text
# Of the neighbours that a token has in the group with most. Sentences have more than this of what
# paragraphs have, and text that is wrapped at 80 columns has less.
_LEAST_NEIGHBOURS = 0.8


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
