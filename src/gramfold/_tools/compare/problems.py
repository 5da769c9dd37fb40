"""What may mislead in a comparison. Each message names its cause, and says what was done.

Here are the problems of labels and metadata. The others are reported where they are found.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import bdtrc

from gramfold._base.errors import warn
from gramfold._base.table import listed
from gramfold._tools.compare.by import label_key, natural_order
from gramfold._tools.compare.metadata import Findings, Input, Metadata, Row
from gramfold._tools.compare.reading import StoredText, hashed

_LEAST_AGREEMENT = 0.6  # beyond chance, as Cohen's κ: a rule with one exception in ten reaches it
_MOST_CHANCE = 0.001
_SORTABLE = re.compile(r"-?\d+(\.\d+)?|\d{4}-\d\d.*")  # a number, or a date with its year first


class Problems(list[str]):
    """The warnings of one comparison."""

    def add(self, text: str, files: str = "") -> None:
        """The user is told the files' names. A report, which others will read, lacks them."""
        if text not in self:  # a repair starts anew
            self.append(text)
            warn(f"{text}: {files}" if files else text)


def check_labels(text: StoredText, inputs: Sequence[Input], problems: Problems) -> None:
    if metadata := text.labelling.metadata:
        _check_rows(metadata, text.findings, problems)
    for column in text.labelling.columns:
        if blank := {file: x[column] for file, x in text.findings.blank.items() if column in x}:
            lines = f"{sum(blank.values()):,} line(s) have no value for {column}"
            problems.add(f"{lines}, and were left out", f"in {listed(blank)}")
    groups_of = Counter((each.file.url, each.file.name) for each in inputs)
    if twice := [name for (_, name), count in groups_of.items() if count > 1]:
        files = f"{len(twice):,} file(s) lie in more than one group"
        problems.add(f"{files}, and count in each, which hides differences", listed(twice))


def _check_rows(metadata: Metadata, findings: Findings, problems: Problems) -> None:
    if unlisted := [file for file, lines in findings.lines.items() if not lines]:
        files = f"{len(unlisted):,} file(s) have no row in the metadata"
        problems.add(f"{files}, and were left out", listed(unlisted))
    matches = Counter(itertools.chain(*findings.lines.values()))
    if unused := [row for row in metadata.rows if row.line not in matches]:
        problems.add(
            f"{len(unused):,} row(s) of the metadata name no file with text, and were ignored",
            listed(f"{row.file} ({metadata.numbering} {row.line})" for row in unused),
        )
    if shared := {line for line, count in matches.items() if count > 1}:
        problems.add(
            f"{len(shared):,} row(s) of the metadata name several files, and were used for each",
            listed(file for file, lines in findings.lines.items() if shared.intersection(lines)),
        )


class _Case(NamedTuple):
    value: str
    group: str


def check_confounding(metadata: Metadata, findings: Findings, problems: Problems) -> None:
    units: dict[tuple[str, str, str | int], Row] = {}  # one row stands for each unit
    for row in metadata.rows:
        if label := findings.labels.get(str(row.line)):
            group, stratum, unit, _ = label
            units.setdefault((group, stratum, unit or row.line), row)
    # So that the order of the table cannot make equal values agree.
    rows = sorted(units.items(), key=lambda item: hashed(item[1].file))
    for column in metadata.rows[0].others:
        strata: dict[str, list[_Case]] = defaultdict(list)
        for (group, stratum, _), row in rows:
            if value := label_key(row.others[column]):
                strata[stratum].append(_Case(value, group))
        values = [case.value for cases in strata.values() for case in cases]
        is_sortable = all(map(_SORTABLE.fullmatch, values))
        if agreement := _agreement([*strata.values()], is_sortable):
            alike, remedy = "the same", f"`within='{column}'`, or make it the `unit`"
            if is_sortable:
                alike, remedy = "the nearest", f"`within='{column}/20'`, or choose a larger `unit`"
            problems.add(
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
