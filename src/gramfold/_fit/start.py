"""A start: its copy in the store, how well it covers a vocabulary, and the blend with it.

With that copy, an update or a repair needs no file. The formulas are in `_model/start.py`.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import Lazy, even_bounds, from_rows, map_rows, shared, task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Workspace, assemble, run_blocks, write_matrix
from gramfold._fit.steps import Sizes, Step, Summary
from gramfold._linalg import svd
from gramfold._linalg.projection import normalize_rows
from gramfold._model.stack import Stack
from gramfold._model.start import Bridge, Words, blend, fit_bridge
from gramfold._model.vector_files import DistinctKeys, VectorSource, as_word
from gramfold._text.tokenizers import TextRules

LACKING = -1
# Shares of the uses of words. Names and loanwords give a start in another language the first.
_LEAST_COVERAGE, _GOOD_COVERAGE = 0.1, 0.7
_LEAST_SHARED_WORDS = 10
_NAMED = 5  # words in a message

_MOST_FITTED = 2**14  # words; a map of a few hundred dimensions needs no more
# Function words are among the first both in a start and in a corpus. "First" is a hundredth of the
# start's rows, up to this number.
_MOST_FUNCTION_WORDS = 150
_LEAST_NAMED_USES, _MOST_NAMED = 20, 10  # of the words that moved most
_COPIED_CHUNKS = 4  # by one task
_WORD_BYTES = 200  # in Python's lists and dicts


@dataclass(frozen=True)
class Start:
    """The vectors that a model starts from, and how much they count."""

    rows: int
    dim: int
    weight: float
    stage: Stage | None = None  # a prediction has none
    uses_factor: int = 1  # the corpus's uses count so many times against the start

    @property
    def stored_stage(self) -> Stage:
        assert self.stage, "a predicted step is never run"
        return self.stage

    @classmethod
    def stored(cls, stage: Stage, weight: float) -> "Start":
        rows, dim = stage.array("matrix").shape
        return cls(rows, dim, weight, stage)

    @classmethod
    def of(cls, stack: Stack) -> "Start | None":
        if not (blended := stack.blended):
            return None
        stage = stack.word_level().top.stages["start"]
        return cls.stored(stage, blended.record.parameters["weight"])

    @classmethod
    def surveyed(cls, source: VectorSource, weight: float) -> "Start":
        shapes = [rows.shape for _, rows in source.blocks()]
        return cls(sum(rows for rows, _ in shapes), shapes[0][1], weight)


def start_fields(source: VectorSource, keep_case: bool) -> dict[str, Any]:
    return {"vectors": source.fingerprint, "keep_case": keep_case}


def start_stage(workspace: Workspace, source: VectorSource, keep_case: bool) -> Stage:
    """`words` and their unit vectors. The source is read here, since a worker may not see it."""

    def write(writer: StageWriter) -> dict[str, Any]:
        distinct = DistinctKeys(TextRules(keep_case=keep_case))
        parts: list[Part] = []
        sizes: list[int] = []
        for keys, vectors in source.blocks():
            # No token holds a space, and a row of zeros says nothing.
            is_usable = vectors.any(axis=1) & np.array([len(key.split()) == 1 for key in keys])
            kept = vectors[is_usable][distinct.take(itertools.compress(keys, is_usable))]
            parts.append(writer.scratch.part(f"rows-{len(parts)}"))
            parts[-1].write(rows=normalize_rows(kept.astype(np.float64)).astype(np.float16))
            sizes.append(len(kept))
            progress.tick(f"{len(distinct.seen):,} vectors")
        writer.write("words", distinct.words(source.name), ("word",))
        distinct.seen.clear()
        shape = sum(sizes), vectors.shape[1]
        target = writer.create("matrix", shape, "float16", ("word", "dimension"))
        assemble(writer, target, parts, sizes, "rows")
        return {"name": source.name}

    parameters = start_fields(source, keep_case)
    return workspace.stage("start", write, parameters=parameters, label="read the start")


class Match:
    """The words of a vocabulary, as found in a start."""

    def __init__(self, vocabulary: Stage, start: Stage) -> None:
        self._name = start.summary["name"]
        self.words: list[str] = vocabulary.array("words")[:].tolist()
        self.counts: Array = vocabulary.array("counts")[:]
        # Where case is kept, "The" may take the vector of "the", which is all that many files have.
        plain = TextRules()
        folded = [as_word(word, plain) for word in self.words]
        wanted, keys = {*self.words, *folded}, start.array("words")
        found: dict[str, int] = {}
        for first in range(0, len(keys), keys.chunk_rows):
            chunk = enumerate(keys[first : first + keys.chunk_rows], first)
            found |= {key: row for row, key in chunk if key in wanted}
        pairs = zip(self.words, folded, strict=True)
        self.rows = np.array([found.get(word, found.get(fold, LACKING)) for word, fold in pairs])
        self.is_in_vocabulary = np.zeros(len(keys), bool)  # for each row of the start
        self.is_in_vocabulary[[found[word] for word in self.words if word in found]] = True
        self.has_letter = np.array([any(map(str.isalpha, word)) for word in self.words])

    @property
    def shared(self) -> int:
        return int((self.rows != LACKING).sum())

    @property
    def coverage(self) -> float:
        """The start's share of the uses. Every language has the same digits and punctuation."""
        uses = self.counts * self.has_letter if self.has_letter.any() else self.counts
        return float(uses[self.rows != LACKING].sum() / uses.sum())

    def check(self) -> None:
        is_hopeless = self.coverage < _LEAST_COVERAGE or self.shared < _LEAST_SHARED_WORDS
        if not is_hopeless and self.coverage >= _GOOD_COVERAGE:
            return
        lacking = np.flatnonzero((self.rows == LACKING) & self.has_letter)[:_NAMED]
        named = ", ".join(quoted(self.words[rank]) for rank in lacking)
        message = (
            f"{self._name} covers {self.coverage:.0%} of the text, with only {self.shared:,} of "
            f"its {len(self.words):,} words{f' (it lacks {named})' if named else ''}; give a "
            "start in the text's language whose keys are plain words, or leave out `start`"
        )
        if is_hopeless:
            raise UsageError(message)
        warn(message)


def check_coverage(vocabulary: Stage, start: Start) -> None:
    """Refuse a start that does not fit the text, before anything is counted."""
    Match(vocabulary, start.stored_stage).check()


def start_footprint(start: Start) -> Footprint:
    disk = 2 * 2 * start.rows * start.dim  # in half precision, and once more as scratch
    remedy = "give a start with fewer rows"
    return Footprint("read the start", 0, _WORD_BYTES * start.rows, disk, remedy, blocks=3)


def blending_step(
    start: Start, recipe: Recipe, layer: Layer, sizes: Sizes, earlier: Stage | None
) -> Step:
    """The layer's vectors in the start's space. docs/formats.md describes the arrays.

    It takes the place of the layer's rotation. An update keeps that of the `earlier` blend.
    """
    earlier = earlier if layer.rotation != "none" else None  # the start itself fixes the axes

    def rotation_of(rows: Lazy) -> Array | None:
        if earlier:
            return earlier.array("rotation")[:]
        if layer.rotation == "none":
            return None
        return svd.fit_rotation(rows, layer.rotation, seed=recipe.seed).matrix.astype(np.float32)

    def write(writer: StageWriter, stack: Stack) -> Summary:
        stored = start.stored_stage
        matrices = stack.top.unrotated.array("matrix"), stored.array("matrix")
        match = Match(stack.vocabulary, stored)
        facts = _facts(match)
        facts["count"] *= start.uses_factor
        fitted = np.flatnonzero(facts["is_fitted"])
        [(bridge, cosines)] = compute([task(_fit, *matrices, facts[fitted], start.weight)])
        writer.write("map", bridge.map, ("own_dimension", "dimension"))
        writer.write("offset", bridge.offset, ("dimension",))

        # Blending holds several arrays of a block's size, some in double precision.
        step = writer.budget.rows(len(facts), 4 * max(each.shape[1] for each in matrices))
        blocks = from_rows(facts[:, None], even_bounds(len(facts), step))
        common = shared((*matrices, bridge, start.weight))
        rows = map_rows(_blend, blocks, common, width=start.dim, dtype=np.float32)
        if (rotation := rotation_of(rows)) is not None:
            writer.write("rotation", rotation, ("start_dimension", "dimension"))
            rows = map_rows(_turned, rows, shared(rotation))
        write_matrix(writer, rows)

        others = np.flatnonzero(~match.is_in_vocabulary)
        if recipe.max_vocab != "all":
            others = others[: recipe.max_vocab - len(facts)]
        _copy_others(writer, stored, others, rotation)
        return {
            "dim": start.dim,
            "start": stored.summary["name"],
            "coverage": match.coverage,
            "shared_words": match.shared,
            "other_words": len(others),
            "most_moved": _most_moved(match, facts[fitted], cosines),
        }

    fitting = 4 * min(sizes.words, _MOST_FITTED) * (3 * sizes.width + 5 * start.dim)
    disk = (4 * sizes.words + 2 * start.rows) * start.dim
    return Step(
        kind="blended",
        parents=lambda stack: [stack.top.unrotated, start.stage, earlier],
        parameters={
            "weight": start.weight,
            "max_vocab": recipe.max_vocab,
            "rotation": layer.rotation,
            "seed": recipe.seed if layer.rotation in svd.SEEDED_ROTATIONS else None,
        },
        footprint=Footprint("blend with the start", fitting, _WORD_BYTES * sizes.words, disk),
        write=write,
        attach=lambda stack, stage: stack.with_stages(start=start.stored_stage, vectors=stage),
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
    bridge = fit_bridge(words)
    return bridge, np.einsum("ij,ij->i", blend(words, bridge, weight), words.start)


def _blend(facts: Array, common: tuple[StoredArray, StoredArray, Bridge, float]) -> Array:
    own, start, bridge, weight = common
    return blend(_words(own, start, facts[:, 0]), bridge, weight)


def _most_moved(match: Match, facts: Array, cosines: Array) -> list[list[Any]]:
    """Pairs of a frequent word and its cosine with its start."""
    is_named = (facts["count"] >= _LEAST_NAMED_USES) & ~facts["is_function_word"]
    places = np.flatnonzero(is_named & (cosines < 0.995))  # more would be printed as 1.00
    places = places[np.argsort(cosines[places], kind="stable")[:_MOST_NAMED]]
    return [[match.words[facts["rank"][at]], float(cosines[at])] for at in places]


def _turned(rows: Array, rotation: Array) -> Array:
    return normalize_rows(rows.astype(np.float32) @ rotation)


def _copy_others(writer: StageWriter, start: Stage, others: Array, rotation: Array | None) -> None:
    """Store these rows of the start, for the words that the corpus lacks."""
    part, dim = writer.scratch.part("others"), start.array("matrix").shape[1]
    part.write(rows=others)
    words = writer.create("other_words", others.shape, "str", ("word",), compress=True)
    matrix = writer.create("other_matrix", (len(others), dim), "float16", ("word", "dimension"))
    for name, target, turn in (("words", words, None), ("matrix", matrix, rotation)):
        bounds = even_bounds(len(others), _COPIED_CHUNKS * target.chunk_rows) if len(others) else []
        blocks = [(start.array(name), part, *at, target) for at in itertools.pairwise(bounds)]
        run_blocks(writer, f"other-{name}", _copy_rows, blocks, shared([turn]))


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
