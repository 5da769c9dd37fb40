"""The last stage of a word layer that has a start: its vectors, in the start's space."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import even_bounds, from_rows, map_rows, shared, task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Need
from gramfold._engine.parts import Part
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, run_blocks
from gramfold._engine.writing import write_matrix
from gramfold._kernels.projection import normalize_rows
from gramfold._layers.sizes import Sizes
from gramfold._layers.steps import ModelWorkspace, Step, checking
from gramfold._pretrained import kernels
from gramfold._pretrained.kernels import Bridge, Words
from gramfold._pretrained.start import LACKING, Match, Start
from gramfold._stack.stack import Stack
from gramfold._svd import decompose as svd
from gramfold._types import Array

BLENDED = Kind("blended", revision=1)
_LABEL = "blend with the start"
_MOST_FITTED = 2**14  # words; a map of a few hundred dimensions needs no more
# Function words are among the first both in a start and in a corpus. "First" is a hundredth of the
# start's rows, up to this number.
_MOST_FUNCTION_WORDS = 150
_LEAST_NAMED_USES, _MOST_NAMED = 20, 10  # of the words that moved most
_COPIED_CHUNKS = 4  # by one task
_WORD_BYTES = 200  # in Python's lists and dicts


@dataclass(frozen=True)
class Blending:
    """The settings of the stage."""

    start: Start
    most_words: int | None  # in all, with those of the corpus
    rotation: str
    seed: int
    earlier: Stage | None  # in an update, the stage whose rotation is kept


def blending_step(blending: Blending, own: Sizes) -> Step:
    """It takes the place of a layer's rotation. `own` describes its rows so far."""

    def blend(workspace: ModelWorkspace, stack: Stack) -> Stack:
        blended = _blended_stage(workspace, stack, blending)
        return stack.with_stages(start=blending.start.stored_stage, vectors=blended)

    start = blending.start
    fitting = 4 * min(own.words, _MOST_FITTED) * (3 * own.width + 5 * start.dim)
    disk = (4 * own.words + 2 * start.rows) * start.dim
    return Step(blend, Need(_LABEL, fitting, _WORD_BYTES * own.words, disk))


def coverage_step(start: Start) -> Step:
    """A start that does not fit the text is met before anything is counted."""
    return checking(lambda stack: Match(stack.vocabulary, start.stored_stage).check())


def start_need(start: Start) -> Need:
    disk = 2 * 2 * start.rows * start.dim  # in half precision, and once more as scratch
    remedy = "give a start with fewer rows"
    return Need("read the start", 0, _WORD_BYTES * start.rows, disk, remedy, blocks=3)


def _blended_stage(workspace: ModelWorkspace, stack: Stack, blending: Blending) -> Stage:
    """From the top layer's SVD1 rows. docs/portable-format.md describes the arrays."""
    own, start, weight = stack.top.unrotated, blending.start.stored_stage, blending.start.weight
    matrices = own.array("matrix"), start.array("matrix")

    def write(draft: Draft) -> dict[str, Any]:
        match = Match(stack.vocabulary, start)
        facts = _facts(match)
        fitted = np.flatnonzero(facts["is_fitted"])
        [(bridge, cosines)] = compute([task(_fit, *matrices, facts[fitted], weight)])
        draft.write("map", bridge.map, ("own_dimension", "dimension"))
        draft.write("offset", bridge.offset, ("dimension",))

        # Blending holds several arrays of a block's size, some in double precision.
        step = draft.budget.rows(len(facts), 4 * max(each.shape[1] for each in matrices))
        blocks = from_rows(facts[:, None], even_bounds(len(facts), step))
        common = shared((*matrices, bridge, weight))
        rows = map_rows(_blend, blocks, common, width=blending.start.dim, dtype=np.float32)
        if (rotation := _rotation(rows, blending, workspace.solver)) is not None:
            draft.write("rotation", rotation, ("start_dimension", "dimension"))
            rows = map_rows(_turned, rows, shared(rotation))
        write_matrix(draft, rows)

        others = np.flatnonzero(~match.is_in_vocabulary)
        if blending.most_words:
            others = others[: blending.most_words - len(facts)]
        _copy_others(draft, start, others, rotation)
        return {
            "dim": blending.start.dim,
            "start": start.summary["name"],
            "coverage": match.coverage,
            "shared_words": match.shared,
            "other_words": len(others),
            "most_moved": _most_moved(match, facts[fitted], cosines),
        }

    parameters: dict[str, Any] = {"weight": weight, "most_words": blending.most_words}
    if blending.rotation != "none":
        parameters |= {"rotation": blending.rotation, "seed": blending.seed}
    return workspace.stage(
        BLENDED,
        write,
        parents=[own, start, blending.earlier],
        parameters=parameters,
        label=_LABEL,
        disk=4 * stack.rows * blending.start.dim,
    )


def _facts(match: Match) -> Array:
    """A record for each word of the corpus."""
    ranks, has_start = np.arange(len(match.rows)), match.rows != LACKING
    # The commonest words are all fitted, and the rarer ones in even steps.
    common, rare = np.split(ranks[has_start], [_MOST_FITTED // 2])
    fitted = np.r_[common, rare[:: len(rare) // (_MOST_FITTED // 2) + 1]]
    function_words = min(len(match.is_in_vocabulary) // 100, _MOST_FUNCTION_WORDS)
    columns = {
        "rank": ranks,
        "row": match.rows,
        "count": match.counts,
        "is_fitted": np.isin(ranks, fitted),
        "is_function_word": (np.maximum(match.rows, ranks) < function_words) | ~match.has_letter,
    }
    fields = [(name, column.dtype) for name, column in columns.items()]
    return np.asarray(np.rec.fromarrays(list(columns.values()), dtype=fields))


def _words(own: StoredArray, start: StoredArray, facts: Array) -> Words:
    has_start = facts["row"] != LACKING
    vectors = np.zeros((len(facts), start.shape[1]), np.float32)
    vectors[has_start] = start.take(facts["row"][has_start])
    marks = facts["is_fitted"], facts["is_function_word"]
    return Words(own.take(facts["rank"]), vectors, facts["count"], *marks)


def _fit(own: StoredArray, start: StoredArray, facts: Array, weight: float) -> tuple[Bridge, Array]:
    """The bridge, and the cosine of each fitted word's new vector with its start."""
    words = _words(own, start, facts)
    bridge = kernels.fit_bridge(words)
    return bridge, np.einsum("ij,ij->i", kernels.blend(words, bridge, weight), words.start)


def _blend(facts: Array, common: tuple[StoredArray, StoredArray, Bridge, float]) -> Array:
    own, start, bridge, weight = common
    return kernels.blend(_words(own, start, facts[:, 0]), bridge, weight)


def _most_moved(match: Match, facts: Array, cosines: Array) -> list[list[Any]]:
    """Pairs of a frequent word and its cosine with its start."""
    is_named = (facts["count"] >= _LEAST_NAMED_USES) & ~facts["is_function_word"]
    places = np.flatnonzero(is_named & (cosines < 0.995))  # more would be printed as 1.00
    places = places[np.argsort(cosines[places], kind="stable")[:_MOST_NAMED]]
    return [[match.words[facts["rank"][at]], float(cosines[at])] for at in places]


def _rotation(rows: Any, blending: Blending, solver: str) -> Array | None:
    if blending.earlier:
        return blending.earlier.array("rotation")[:]
    if blending.rotation == "none":
        return None
    return svd.fit_rotation(rows, blending.rotation, solver, blending.seed).matrix.astype("f4")


def _turned(rows: Array, rotation: Array) -> Array:
    return normalize_rows(rows.astype(np.float32) @ rotation)


def _copy_others(draft: Draft, start: Stage, others: Array, rotation: Array | None) -> None:
    """Store these rows of the start, for the words that the corpus lacks."""
    part, dim = draft.scratch.part("others"), start.array("matrix").shape[1]
    part.write(rows=others)
    words = draft.create("other_words", others.shape, "str", ("word",), compress=True)
    matrix = draft.create("other_matrix", (len(others), dim), "float16", ("word", "dimension"))
    for name, target, turn in (("words", words, None), ("matrix", matrix, rotation)):
        bounds = even_bounds(len(others), _COPIED_CHUNKS * target.chunk_rows) if len(others) else []
        blocks = [(start.array(name), part, *at, target) for at in itertools.pairwise(bounds)]
        run_blocks(draft, f"other-{name}", _copy_rows, blocks, shared([turn]))


def _copy_rows(
    common: list[Array | None],
    source: StoredArray,
    part: Part,
    first: int,
    last: int,
    target: StoredArray,
) -> None:
    [rotation], values = common, source.take(part.read("rows", first, last))
    target.write(first, values if rotation is None else _turned(values, rotation))
