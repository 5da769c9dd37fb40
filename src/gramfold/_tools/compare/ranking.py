"""Each word's change, its p by permuting whole units, its q among all the words, and their order.

With N permutations p cannot fall below 1 / (N + 1), which is too high for one changed word among
thousands. So a word that none of them reached goes on until one does. If that is the t-th, p is
1 / t (Besag and Clifford 1991). Stopping earlier can only raise p, so it is honest to stop
as soon as the word is clearly significant. Where there are few ways to regroup the units, all are
tried instead, and p is exact.
"""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

from gramfold._base.types import Array
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import Workspace
from gramfold._tools.compare.concordance import Concordance, Word
from gramfold._tools.compare.contents import plain
from gramfold._tools.compare.groups import (
    LEAST_UNITS,
    LEAST_USES,
    SIGNIFICANT,
    Choice,
    Design,
    listed,
)
from gramfold._tools.compare.kernels import Units, pair_changes
from gramfold._tools.compare.permutations import PermutationTest, smallest_p
from gramfold._tools.compare.reading import hashed
from gramfold._tools.compare.targets import Targets

_CLEAR_Q = 0.025  # further permutations aim at this, so that a word is not left on the edge of 0.05
# Where so few permutations reach a word, their luck would decide whether it is significant.
_FEW_REACHED = 10
# A word stops early once its p is sure to be above _DULL_P, and is known to about a tenth.
_DULL_P, _ENOUGH_REACHED = 0.1, 100
_QUICKLY_TRIED, _MOST_TRIED = 20_000, 200_000  # regroupings: for such a word, and for going on

_LETTER = re.compile(r"[^\W\d_]")
# A word of this frequency counts half in the ranking: its change is mostly that of the whole text.
_FUNCTION_WORD = 1e-3
_CAUTION = 4  # standard errors: a change of this many counts half in the ranking


@dataclass
class Score:
    groups: list[int] = field(default_factory=list)  # that took part
    units: list[int] = field(default_factory=list)  # of each of those,
    uses: list[int] = field(default_factory=list)  # and the uses in these
    change: float | None = None
    relative_change: float | None = None
    statistic: float = 0  # the change in standard errors
    p: float | None = None
    least_p: float = 0
    q: float | None = None
    permutations: int = 0
    is_settled: bool = True  # some permutation reached it, or all were tried


def score_words(
    workspace: Workspace, concordance: Concordance, choice: Choice, permutations: int
) -> list[Score]:
    """A score for each word of the choice. Those that are only peers get no p."""

    def write(writer: StageWriter) -> dict[str, Any]:
        counts = {at: [permutations * (at < choice.tested)] for at in range(len(choice.targets))}
        found = concordance.map_with(writer, "permute", _score, counts)
        scores = [Score(*values) for values in found.values()]
        _go_on(writer, concordance, scores, permutations)
        scored = [score for score in scores if score.p is not None]
        for score, q in zip(scored, false_discovery_control([s.p for s in scored]), strict=True):
            score.q = float(q)
        return {"scores": list(map(_values, scores))}

    stage = workspace.stage(
        "scores",
        write,
        parents=[concordance.stage],
        parameters={"permutations": permutations},
        label="permute",
    )
    return [Score(*values) for values in stage.summary["scores"]]


def _values(score: Score) -> list[Any]:
    return list(vars(score).values())


def _go_on(writer: StageWriter, concordance: Concordance, scores: list[Score], drawn: int) -> None:
    scored = sum(score.p is not None for score in scores)
    while unsettled := [at for at, score in enumerate(scores) if not score.is_settled]:
        needed = math.ceil(scored / (_CLEAR_Q * len(unsettled))) - 1
        if drawn >= needed:
            return
        needed = max(needed, 2 * drawn)  # so that the rounds are few
        going_on = functools.partial(_further_p, drawn, needed)
        for at, found in concordance.map(writer, f"permute-{needed}", going_on, unsettled).items():
            score, (p, permutations, is_settled) = scores[at], found
            score.p = max(p, score.least_p)
            score.permutations, score.is_settled = permutations, is_settled
        drawn = needed


def _score(word: Word, permutations: int) -> list[Any]:
    units = word.units
    sizes = (np.bincount(units.groups, each) for each in (units.sizes, units.by_cell(units.uses)))
    score = Score(word.groups, *(each.astype(int).tolist() for each in sizes))
    if len(word.groups) >= 2 and (changes := pair_changes(units).overall()):
        score.change, score.relative_change = changes
        if permutations:
            _test(score, units, permutations, word.seed)
    return _values(score)


def _test(score: Score, units: Units, permutations: int, seed: int) -> None:
    test = PermutationTest(units)
    sizes = np.zeros((units.strata[-1] + 1, len(score.groups)), int)
    sizes[units.strata, units.groups] = units.sizes
    score.statistic, score.least_p = test.statistic, smallest_p(sizes.tolist())
    tries_all = test.regroupings <= min(permutations + 1, _MOST_TRIED)
    if not tries_all:
        enough = max(_ENOUGH_REACHED, math.ceil(_DULL_P * permutations))
        reached, drawn = test.draw(permutations, seed, enough)
        tries_all = reached <= _FEW_REACHED and test.regroupings <= _QUICKLY_TRIED
    if tries_all:
        p, score.permutations = test.exact_p(), test.regroupings
    else:
        p = reached / drawn if reached == enough else (1 + reached) / (1 + drawn)
        score.permutations, score.is_settled = drawn, bool(reached)
    score.p = max(p, score.least_p)


def _further_p(drawn: int, needed: int, word: Word) -> tuple[float, int, bool]:
    """With the number of permutations that it took, and whether that settles it."""
    test = PermutationTest(word.units)
    if test.regroupings <= min(2 * needed, _MOST_TRIED):
        return test.exact_p(), test.regroupings, True
    reached, more = test.draw(needed - drawn, hashed(f"{word.seed} {drawn}"), enough=1)
    if reached:
        return 1 / (drawn + more), drawn + more, True
    return 1 / (needed + 1), needed, False


class Ranked(NamedTuple):
    number: int  # in the choice
    row: dict[str, Any]


def rank_words(
    choice: Choice, scores: Sequence[Score], targets: Targets, design: Design
) -> list[Ranked]:
    """In the order of their `rank`: significant words first, and the most telling of those."""
    relative = np.array([score.relative_change for score in scores], float)
    standing = among_peers(relative[: choice.tested], of_peers(relative, choice.peers))
    baselines, percentiles = map(plain, standing)
    ranking = []
    for number, target in enumerate(choice.targets[: choice.tested].tolist()):
        score, uses = scores[number], choice.uses[number].tolist()
        tested = np.zeros((2, len(uses)), int)
        tested[:, score.groups] = score.units, score.uses
        row = {
            "word": targets.name(target),
            "change": score.change,
            "p": score.p,
            "q": score.q,
            "uses": uses,
            "units": tested[0].tolist(),
            "uses_in_units": tested[1].tolist(),
            "permutations": score.permutations,
            "reason": _reason(score, uses, design),
            "relative_change": score.relative_change,
            "baseline": baselines[number],
            "percentile": percentiles[number],
        }
        ranking.append(Ranked(number, row))

    tokens = design.cells.tokens.sum()

    def place(word: Ranked) -> tuple[int, bool, float, float]:
        score = scores[word.number]
        size = score.relative_change or 0
        if targets.named is not None:  # they are of interest, however common
            return _class_of(score), False, 0, -size
        is_number_or_sign = not _LETTER.search(word.row["word"])
        weight = 1 / (1 + sum(word.row["uses"]) / tokens / _FUNCTION_WORD)
        return _class_of(score), is_number_or_sign, -weight * _interest(score), -size

    ranking.sort(key=place)
    for rank, word in enumerate(ranking, 1):
        word.row["rank"] = rank
    return ranking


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


def of_peers(values: Array, peers: Array) -> Array:
    """For each of the first words, a row of its peers' values, with NaN in place of its own."""
    return np.where(peers == np.arange(len(peers))[:, None], np.nan, values[peers])


def among_peers(own: Array, others: Array) -> Array:
    """Two rows: each word's peers' median, and the percentage of them that lie below it."""
    counts = np.isfinite(others).sum(axis=1)
    percentiles = 100 * (others < own[:, None]).sum(axis=1) / np.maximum(counts, 1)
    return np.where((counts > 0) & np.isfinite(own), [medians(others), percentiles], np.nan)


def medians(rows: Array) -> Array:
    """Of each row's numbers, or NaN if it has none."""
    ordered = np.sort(np.c_[rows, np.full(len(rows), np.nan)], axis=1)
    counts, at = np.isfinite(ordered).sum(axis=1), np.arange(len(rows))
    found: Array = (ordered[at, (counts - 1) // 2] + ordered[at, counts // 2]) / 2
    return found


def _reason(score: Score, uses: list[int], design: Design) -> str | None:
    """Why a word has no score, or cannot be significant."""
    if score.p is not None:
        if score.least_p > SIGNIFICANT:
            return f"too few units to reach significance: p cannot fall below {score.least_p:.2g}"
        return None
    if not any(uses):
        return "too few uses: it does not occur in the tested text"
    names = [group.name for group in design.groups]
    if sum(count >= LEAST_USES for count in uses) < 2:
        counts = (f"{count:,} in {name}" for name, count in zip(names, uses, strict=True) if count)
        return f"too few uses ({listed(counts)}): two groups need {LEAST_USES} each"
    short = [n for at, n in enumerate(names) if uses[at] >= LEAST_USES and at not in score.groups]
    return f"too few units in {listed(short or names)}: {_needs(design)}"


def why_left_out(uses: int, design: Design) -> str:
    """Why a group with so many uses of a word takes no part in its test."""
    if uses < LEAST_USES:
        return f"{uses or 'no'} use{'s' * (uses != 1)}, and {LEAST_USES} are needed"
    return f"too few units: {_needs(design)}"


def _needs(design: Design) -> str:
    needs = (
        f"a group needs {LEAST_USES} uses beside known words, in {LEAST_UNITS} units or more, "
        f"where a unit is one {design.unit}"
    )
    has_strata = len(design.strata) > 1
    return needs + ", and only strata count where another group uses the word too" * has_strata
