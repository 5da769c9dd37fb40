"""Notice a column of the metadata that all but decides the groups, and so may explain them."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from scipy.special import bdtrc

from gramfold._compare.by import label_key, natural_order
from gramfold._compare.census import hashed
from gramfold._compare.labels import Findings, Label
from gramfold._compare.metadata import Metadata, Row

_LEAST_AGREEMENT = 0.6  # beyond chance, as Cohen's κ: a rule with one exception in ten reaches it
_MOST_CHANCE = 0.001
_SORTABLE = re.compile(r"-?\d+(\.\d+)?|\d{4}-\d\d.*")  # a number, or a date with its year first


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
