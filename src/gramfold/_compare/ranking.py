"""The rows of the compared words, and their order."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._compare.choice import LEAST_UNITS, LEAST_USES, Choice
from gramfold._compare.groups import SIGNIFICANT, Design, listed, unit_name
from gramfold._compare.scores import Score
from gramfold._compare.tables import plain
from gramfold._compare.targets import Targets
from gramfold._types import Array

_LETTER = re.compile(r"[^\W\d_]")
# A word of this frequency counts half in the ranking: its change is mostly that of the whole text.
_FUNCTION_WORD = 1e-3
_CAUTION = 4  # standard errors: a change of this many counts half in the ranking


class Ranked(NamedTuple):
    number: int  # in the choice
    row: dict[str, Any]


def rank_words(
    choice: Choice, scores: Sequence[Score], targets: Targets, design: Design, unit: str
) -> list[Ranked]:
    """In the order that programs get: significant words first, then by change, descending.

    People read them in the order of their `rank`.
    """
    relative = np.array([score.relative_change for score in scores], float)
    baselines, percentiles = _among_peers(relative, choice.peers)
    ranking = []
    for number, target in enumerate(choice.targets[: choice.tested].tolist()):
        score, uses = scores[number], choice.uses[number].tolist()
        units = dict(zip(score.groups, score.units, strict=True))
        row = {
            "word": targets.name(target),
            "change": score.change,
            "p": score.p,
            "q": score.q,
            "uses": uses,
            "units": [units.get(group, 0) for group in range(len(uses))],
            "permutations": score.permutations,
            "reason": _reason(score, uses, design, unit),
            "relative_change": score.relative_change,
            "baseline": baselines[number],
            "percentile": percentiles[number],
        }
        ranking.append(Ranked(number, row))

    tokens = sum(group.tokens for group in design.groups)

    def for_programs(word: Ranked) -> tuple[int, float]:
        return _class_of(scores[word.number]), -(scores[word.number].change or 0)

    def for_people(word: Ranked) -> tuple[int, bool, float]:
        score = scores[word.number]
        is_number_or_sign = targets.named is None and not _LETTER.search(word.row["word"])
        weight = 1 / (1 + sum(word.row["uses"]) / tokens / _FUNCTION_WORD)
        return _class_of(score), is_number_or_sign, -weight * _interest(score)

    for rank, word in enumerate(sorted(ranking, key=for_people), 1):
        word.row["rank"] = rank
    return sorted(ranking, key=for_programs)


def _class_of(score: Score) -> int:
    """Significant words, then other tested ones, then the rest."""
    return 2 if score.q is None else int(score.q > SIGNIFICANT)


def _interest(score: Score) -> float:
    """The change alone favours words of set phrases, and the relative change function words.

    So this is their geometric mean, less what luck may have added for a word with few uses.
    """
    errors = max(score.statistic, 0)
    size = math.sqrt(max(score.change or 0, 0) * max(score.relative_change or 0, 0))
    return size * errors / (errors + _CAUTION)


def _among_peers(values: Array, peers: Array) -> tuple[list[Any], list[Any]]:
    """For each tested word, its peers' median, and the percentage of them that lie below it."""
    own = values[: len(peers), None]
    others = np.where(peers == np.arange(len(peers))[:, None], np.nan, values[peers])
    counts = np.isfinite(others).sum(axis=1)
    percentiles = 100 * (others < own).sum(axis=1) / np.maximum(counts, 1)
    is_known = (counts > 0) & np.isfinite(own[:, 0])
    return plain(np.where(is_known, medians(others), np.nan)), plain(
        np.where(is_known, percentiles, np.nan)
    )


def medians(rows: Array) -> Array:
    """Of each row's numbers, or NaN if it has none."""
    ordered = np.sort(np.c_[rows, np.full(len(rows), np.nan)], axis=1)
    counts, at = np.isfinite(ordered).sum(axis=1), np.arange(len(rows))
    found: Array = (ordered[at, (counts - 1) // 2] + ordered[at, counts // 2]) / 2
    return found


def _reason(score: Score, uses: list[int], design: Design, unit: str) -> str | None:
    """Why a word has no score, or cannot be significant."""
    if score.p is not None:
        if score.least_p > SIGNIFICANT:
            return f"too few units to reach significance: p cannot fall below {score.least_p:.2g}"
        return None
    if not any(uses):
        return "too few uses: it does not occur in the text"
    names = [group.name for group in design.groups]
    if sum(count >= LEAST_USES for count in uses) < 2:
        counts = (f"{count:,} in {name}" for name, count in zip(names, uses, strict=True) if count)
        return f"too few uses ({listed(counts)}): two groups need {LEAST_USES} each"
    short = [n for at, n in enumerate(names) if uses[at] >= LEAST_USES and at not in score.groups]
    return f"too few units in {listed(short or names)}: {_needs(design, unit)}"


def why_left_out(uses: int, design: Design, unit: str) -> str:
    """Why a group with so many uses of a word takes no part in its test."""
    if uses < LEAST_USES:
        return f"{uses or 'no'} use{'s' * (uses != 1)}, and {LEAST_USES} are needed"
    return f"too few units: {_needs(design, unit)}"


def _needs(design: Design, unit: str) -> str:
    needs = (
        f"a group needs {LEAST_USES} uses beside known words, in {LEAST_UNITS} units or more, "
        f"where a unit is one {unit_name(unit)}"
    )
    has_strata = len(design.strata) > 1
    return needs + ", and only strata count where another group uses the word too" * has_strata
