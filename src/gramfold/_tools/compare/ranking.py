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
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from gramfold._base.progress import step
from gramfold._base.table import listed
from gramfold._base.types import Array
from gramfold._tools.compare.concordance import Concordance, Word
from gramfold._tools.compare.groups import LEAST_UNITS, LEAST_USES, SIGNIFICANT, Design
from gramfold._tools.compare.kernels import Units, pair_changes
from gramfold._tools.compare.permutations import PermutationTest, smallest_p
from gramfold._tools.compare.problems import Problems
from gramfold._tools.compare.reading import hashed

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
    groups: list[int]  # that took part
    units: list[int]  # of each of those,
    uses: list[int]  # and the uses in these
    change: float = math.nan
    relative_change: float = math.nan
    baseline: float = math.nan
    percentile: float = math.nan
    statistic: float = 0  # the change in standard errors
    p: float = math.nan
    least_p: float = 0
    q: float = math.nan
    permutations: int = 0  # none where the word was not tested
    is_settled: bool = True  # some permutation reached it, or all were tried


@step("permute")
def score_words(concordance: Concordance, words: list[int], permutations: int) -> dict[int, Score]:
    """In the order of their `rank`."""
    found = concordance.map("permute", functools.partial(_score, permutations), words)
    scores = {word: Score(**fields) for word, fields in found.items()}
    _go_on(concordance, scores, permutations)
    tested = [score for score in scores.values() if score.permutations]
    for score, q in zip(tested, false_discovery_control([x.p for x in tested]), strict=True):
        score.q = float(q)

    peers = np.setdiff1d(concordance.counts.peers(words), words).tolist()
    found |= concordance.map("peers", functools.partial(_score, 0), peers)
    changes = {word: fields["relative_change"] for word, fields in found.items()}
    own = np.array([changes[word] for word in words])
    standings = among_peers(own, concordance.counts.of_peers(changes, words))
    for score, standing in zip(scores.values(), standings.T.tolist(), strict=True):
        score.baseline, score.percentile = standing
    return dict(sorted(scores.items(), key=lambda item: _place(concordance, *item)))


def _go_on(concordance: Concordance, scores: dict[int, Score], drawn: int) -> None:
    tested = sum(score.permutations > 0 for score in scores.values())
    while unsettled := [word for word, score in scores.items() if not score.is_settled]:
        needed = math.ceil(tested / (_CLEAR_Q * len(unsettled))) - 1
        if drawn >= needed:
            return
        needed = max(needed, 2 * drawn)  # so that the rounds are few
        going_on = functools.partial(_further_p, drawn, needed)
        for word, found in concordance.map(f"permute-{needed}", going_on, unsettled).items():
            score = scores[word]
            p, score.permutations, score.is_settled = found
            score.p = max(p, score.least_p)
        drawn = needed


def _score(permutations: int, word: Word) -> dict[str, Any]:
    units = word.units
    sizes = (np.bincount(units.groups, each) for each in (units.sizes, units.by_cell(units.uses)))
    score = Score(word.groups, *(each.astype(int).tolist() for each in sizes))
    if len(word.groups) >= 2 and (changes := pair_changes(units).overall()):
        score.change, score.relative_change = changes
        if permutations:
            _test(score, units, permutations, word.seed)
    return vars(score)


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


def _place(concordance: Concordance, word: int, score: Score) -> tuple[float, ...]:
    """A sort key: significant words first, then other tested ones, and the most telling of each."""
    kind = int(score.q > SIGNIFICANT) if score.permutations else 2
    change, relative = (score.change, score.relative_change) if score.permutations else (0, 0)
    if concordance.text.targets.named:  # they are of interest, however common
        return kind, -relative
    # The change alone favours words of set phrases, and the relative change function words. So
    # this is their geometric mean, less what luck may have added for a word with few uses.
    errors = max(score.statistic, 0)
    interest = math.sqrt(max(change, 0) * max(relative, 0)) * errors / (errors + _CAUTION)
    frequency = concordance.counts.totals[word] / concordance.design.corpus["tested_tokens"]
    is_number_or_sign = not _LETTER.search(concordance.text.targets.name(word))
    return kind, is_number_or_sign, -interest / (1 + frequency / _FUNCTION_WORD), -relative


def word_rows(
    concordance: Concordance, scores: dict[int, Score], described: Container[int]
) -> Iterator[tuple[Any, ...]]:
    counts = concordance.counts.uses[list(scores)].toarray().tolist()
    for rank, ((word, score), uses) in enumerate(zip(scores.items(), counts, strict=True), 1):
        tested = np.zeros((2, len(uses)), int)
        tested[:, score.groups] = score.units, score.uses
        test = score.change, score.p, score.q, uses, *tested.tolist(), score.permutations
        standing = score.relative_change, score.baseline, score.percentile, rank
        yield word, *test, _reason(score, uses, concordance.design), *standing, word in described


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
    if score.permutations:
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


def check_units(design: Design, words: int, problems: Problems) -> None:
    """Whether the units suffice for significance, among so many words."""
    has_strata = len(design.strata) > 1
    remedy = f"choose a smaller `unit`{' or wider strata' * has_strata}, or add text"
    if single := [group.name for group in design.groups if group.units < 2]:
        problems.add(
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
        problems.add(
            f"too few units to reach significance: with {counted}, p cannot fall "
            f"below {least:.2g}; {remedy}"
        )
    elif least * words > SIGNIFICANT:
        problems.add(
            f"too few units for a single word among {words:,} to reach significance: with "
            f"{counted}, p cannot fall below {least:.2g}, so q ≤ {SIGNIFICANT} takes "
            f"{-int(-least * words // SIGNIFICANT):,} changed words; name fewer with `words`, or "
            f"{remedy}"
        )
