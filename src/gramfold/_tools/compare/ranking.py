"""Where a word lies between two poles, such as war and peace, for each group.

The rows of the compared words, and their order.

Each word's change, its p by permuting whole units, and its q among all the words.

With N permutations p cannot fall below 1 / (N + 1), which is too high for one changed word among
thousands. So a word that none of them reached goes on until one does. If that is the t-th, p is
1 / t (Besag and Clifford 1991). Stopping earlier can only raise p, so it is honest to stop
as soon as the word is clearly significant. Where there are few ways to regroup the units, all are
tried instead, and p is exact.
"""

import functools
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError, suggestion
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import Workspace
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.model import Model
from gramfold._model.uses import USE_REACH, USE_SCALE, context_sums
from gramfold._tools.compare.concordance import HALF_WEIGHT, Concordance, Word
from gramfold._tools.compare.contents import plain, records
from gramfold._tools.compare.groups import (
    LEAST_UNITS,
    LEAST_USES,
    LEFT_OUT,
    SIGNIFICANT,
    Choice,
    Design,
    Group,
    listed,
    unit_name,
)
from gramfold._tools.compare.intervals import GroupMeans, positions, q_values
from gramfold._tools.compare.kernels import SIDE_PLACES, Units, pair_changes
from gramfold._tools.compare.permutations import PermutationTest, smallest_p
from gramfold._tools.compare.reading import hashed
from gramfold._tools.compare.targets import Targets, matches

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

Poles = tuple[Sequence[str], Sequence[str]]
_NEAR_SLOTS = np.r_[:USE_REACH, SIDE_PLACES : SIDE_PLACES + USE_REACH]  # those that `infer` reads


@dataclass
class Score:
    groups: list[int] = field(default_factory=list)  # that took part
    units: list[int] = field(default_factory=list)  # of each of those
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
        for score, q in zip(scored, q_values(np.array([s.p for s in scored])), strict=True):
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
    score = Score(word.groups, np.bincount(units.groups, units.sizes).astype(int).tolist())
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
    footprints = (
        f"a group needs {LEAST_USES} uses beside known words, in {LEAST_UNITS} units or more, "
        f"where a unit is one {unit_name(unit)}"
    )
    has_strata = len(design.strata) > 1
    return footprints + ", and only strata count where another group uses the word too" * has_strata


class Axis(NamedTuple):
    name: str
    poles: list[list[str]]  # the words that the model knows
    unknown: list[str]
    direction: Array  # towards the first pole, at unit length


def make_axes(asked: Mapping[str, Poles], lookup: WordLookup) -> list[Axis]:
    axes = []
    for name, poles in asked.items():
        keys = [_keys(pole, lookup) for pole in poles]
        known = [[key for key in pole if key in lookup] for pole in keys]
        for pole, found in zip(keys, known, strict=True):
            if not found:
                close = suggestion(pole[0], lookup.vocabulary.words[:50_000])
                raise UsageError(
                    f"the axis {quoted(name)} has a pole without a word that the model knows: "
                    f"{listed(map(quoted, pole))}{close}; name commoner words for it"
                )
        first, second = (normalize_rows(lookup.look_up(x).vectors).mean(axis=0) for x in known)
        if (length := np.linalg.norm(first - second)) < 1e-6:
            raise UsageError(f"the poles of the axis {quoted(name)} are alike; name opposites")
        unknown = [key for pole in keys for key in pole if key not in lookup]
        axes.append(Axis(name, known, unknown, (first - second) / length))
    return axes


def _keys(pole: Sequence[str], lookup: WordLookup) -> list[str]:
    found = (" ".join(tokens) for text in pole for tokens in matches(text, lookup.vocabulary))
    return list(dict.fromkeys(found))


def axis_problems(axes: Sequence[Axis]) -> list[str]:
    return [
        f"the model lacks {listed(map(quoted, axis.unknown))}, so the axis {quoted(axis.name)} "
        "was made without"
        for axis in axes
        if axis.unknown
    ]


def axes_table(
    workspace: Workspace,
    concordance: Concordance,
    model: Model,
    axes: Sequence[Axis],
    words: Sequence[Ranked],
    groups: Sequence[Group],
) -> list[dict[str, Any]]:
    if not axes:
        return []
    directions, use_map = np.array([axis.direction for axis in axes]), model._use_map
    vocabulary, numbers = model._vocabulary, [word.number for word in words]
    # The concordance's vectors have weights already, but not those of `infer`.
    weights = vocabulary.weights(USE_SCALE) / vocabulary.weights(HALF_WEIGHT)
    place = functools.partial(_place, directions, use_map, weights[concordance.context_ranks])

    def write(writer: StageWriter) -> dict[str, Any]:
        found = concordance.map(writer, "place", place, numbers)
        return {"rows": [found[number] for number in numbers]}

    checksum = hashlib.sha256(directions.tobytes() + use_map.tobytes()).hexdigest()
    parameters = {"vectors": checksum, "words": numbers}
    stage = workspace.stage("axes", write, parents=[concordance.stage], parameters=parameters)
    table = records(
        "axes",
        (
            (word.row["word"], axes[axis].name, groups[group].name, *position, p, None, *difference)
            for word, rows in zip(words, stage.summary["rows"], strict=True)
            for axis, group, position, p, difference in rows
        ),
    )
    for row, q in zip(table, q_values(np.array([row["p"] for row in table])), strict=True):
        row["q"] = float(q)
    return table


def _place(directions: Array, use_map: Array, weights: Array, word: Word) -> list[Any]:
    takes_part = word.owners != LEFT_OUT
    around = word.uses["contexts"][takes_part][:, _NEAR_SLOTS].astype(np.int32)
    around[around == 0] = -1

    def rows_of(contexts: Array) -> Array:
        return word.table[contexts, : len(use_map)]

    sums = context_sums(around, word.owners[takes_part], len(word.units.uses), weights, rows_of)
    found = positions(GroupMeans(word.units._replace(sums=sums @ use_map)), directions)
    position, difference = np.stack(found.position, -1), np.stack(found.difference, -1)
    return [
        (
            axis,
            group,
            position[at, axis].tolist(),
            float(found.p[at, axis]),
            difference[at, axis].tolist(),
        )
        for axis in range(len(directions))
        for at, group in enumerate(word.groups)
    ]
