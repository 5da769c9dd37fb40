"""Where a word lies between two poles, such as war and peace, for each group."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._compare.concordance import HALF_WEIGHT, Concordance, Word
from gramfold._compare.groups import LEFT_OUT, Group, listed
from gramfold._compare.kernels.intervals import GroupMeans, positions
from gramfold._compare.kernels.occurrences import SIDE_PLACES
from gramfold._compare.kernels.q_values import q_values
from gramfold._compare.ranking import Ranked
from gramfold._compare.tables import records
from gramfold._compare.targets import matches
from gramfold._engine.stage import Draft
from gramfold._engine.workspace import Kind, Workspace
from gramfold._errors import UsageError, suggestion
from gramfold._kernels.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.parts import ModelParts
from gramfold._table import quoted
from gramfold._types import Array
from gramfold._uses.kernels import USE_REACH, USE_SCALE, context_sums

AXES = Kind("axes", 1)
Poles = tuple[Sequence[str], Sequence[str]]
_NEAR_SLOTS = np.r_[:USE_REACH, SIDE_PLACES : SIDE_PLACES + USE_REACH]  # those that `infer` reads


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
    model: ModelParts,
    axes: Sequence[Axis],
    words: Sequence[Ranked],
    groups: Sequence[Group],
) -> list[dict[str, Any]]:
    if not axes:
        return []
    directions, use_map = np.array([axis.direction for axis in axes]), model.use_map
    vocabulary, numbers = model.vocabulary, [word.number for word in words]
    # The concordance's vectors have weights already, but not those of `infer`.
    weights = vocabulary.weights(USE_SCALE) / vocabulary.weights(HALF_WEIGHT)
    place = functools.partial(_place, directions, use_map, weights[concordance.context_ranks])

    def write(draft: Draft) -> dict[str, Any]:
        found = concordance.map(draft, "place", place, numbers)
        return {"rows": [found[number] for number in numbers]}

    checksum = hashlib.sha256(directions.tobytes() + use_map.tobytes()).hexdigest()
    parameters = {"vectors": checksum, "words": numbers}
    stage = workspace.stage(AXES, write, parents=[concordance.stage], parameters=parameters)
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
