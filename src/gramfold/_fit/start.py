"""A start: its copy in the store, how well it covers a vocabulary, and the blend with it.

With that copy, an update or a repair needs no file. docs/method.md has the formulas.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.table import quoted
from gramfold._base.types import Array, Summary
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import Lazy, even_ranges, from_ranges, map_rows, shared, task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Wanted, Workspace, assemble, run_blocks, write_matrix
from gramfold._fit.steps import Sizes, Step
from gramfold._linalg import svd
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import around_mean
from gramfold._model.stack import Stack
from gramfold._model.vector_files import DistinctKeys, VectorSource, as_word
from gramfold._text.tokenizers import TextRules

DEFAULT_WEIGHT = 0.5
LACKING = -1
# Shares of the uses of words. Names and loanwords give a start in another language the first.
_LEAST_COVERAGE, _GOOD_COVERAGE = 0.1, 0.7
_LEAST_SHARED_WORDS = 10
_NAMED = 5  # words in a message

_PENALTY = 1.0
_PULL, _HALF_PULL_USES = 0.7, 50  # what the corpus adds to a frequent word, and where half of it
_DOUBT_USES = 30  # with so few uses, the corpus can take away only half of a word's start
_NO_TRUST, _FULL_TRUST = 0.55, 0.85  # a word's agreement, as a share of what is usual
_BAND_WORDS = 200  # words of like frequency, whose median agreement is the usual one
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


def wanted_start(source: VectorSource, keep_case: bool) -> Wanted:
    fields = {"vectors": source.fingerprint, "keep_case": keep_case}
    return Wanted("start", fields, label="read the start")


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
        assemble(writer, parts, rows=(target, sizes))
        return {"name": source.name}

    return workspace.stage(wanted_start(source, keep_case), write)


class Match:
    """The words of a vocabulary, as found in a start."""

    def __init__(self, vocabulary: Stage, start: Stage) -> None:
        self._name = start.summary["name"]
        self.words: list[str] = vocabulary.array("words")[:].tolist()
        self.counts: Array = vocabulary.array("counts")[:]
        # Where case is kept, "The" may take the vector of "the", which is all that many files have.
        plain = TextRules()
        folded = [as_word(word, plain) for word in self.words]
        wanted, keys = {*self.words, *folded}, start.array("words")[:]
        found = {key: row for row, key in enumerate(keys) if key in wanted}
        pairs = zip(self.words, folded, strict=True)
        self.rows = np.array([found.get(word, found.get(fold, LACKING)) for word, fold in pairs])
        self.is_in_vocabulary = np.zeros(len(keys), bool)  # for each row of the start
        self.is_in_vocabulary[[found[word] for word in self.words if word in found]] = True
        self.has_letter = np.array([any(map(str.isalpha, word)) for word in self.words])
        self.shared = np.flatnonzero(self.rows != LACKING)
        # Every language has the same digits and punctuation.
        uses = self.counts * self.has_letter if self.has_letter.any() else self.counts
        self.coverage = float(uses[self.shared].sum() / uses.sum())

    def check_coverage(self) -> None:
        is_hopeless = self.coverage < _LEAST_COVERAGE or len(self.shared) < _LEAST_SHARED_WORDS
        if not is_hopeless and self.coverage >= _GOOD_COVERAGE:
            return
        lacking = np.flatnonzero((self.rows == LACKING) & self.has_letter)[:_NAMED]
        named = ", ".join(quoted(self.words[rank]) for rank in lacking)
        message = (
            f"{self._name} covers {self.coverage:.0%} of the text, with only {len(self.shared):,} "
            f"of its {len(self.words):,} words{f' (it lacks {named})' if named else ''}; give a "
            "start in the text's language whose keys are plain words, or leave out `start`"
        )
        if is_hopeless:
            raise UsageError(message)
        warn(message)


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
        if layer.rotation == "none":
            return None
        if earlier:
            return earlier.array("rotation")[:]
        return svd.fit_rotation(rows, layer.rotation, seed=recipe.seed).matrix.astype(np.float32)

    def write(writer: StageWriter, stack: Stack) -> Summary:
        stored = start.stored_stage
        match = Match(stack.vocabulary, stored)
        words = _Words.of(match, stack.top.unrotated, start)
        [(bridge, cosines)] = compute([task(_fit, words, start.weight)])
        writer.write("map", bridge.map, ("own_dimension", "dimension"))
        writer.write("offset", bridge.offset, ("dimension",))

        # Blending holds several arrays of a block's size, some in double precision.
        step = writer.budget.rows(stack.rows, 4 * max(stack.width, start.dim))
        ranges = even_ranges(stack.rows, step)
        rows = from_ranges(_blended, ranges, start.dim, shared((words, bridge, start.weight)))
        if (rotation := rotation_of(rows)) is not None:
            writer.write("rotation", rotation, ("start_dimension", "dimension"))
            rows = map_rows(_turned, rows, shared(rotation))
        write_matrix(writer, rows)

        others = np.flatnonzero(~match.is_in_vocabulary)
        if recipe.max_vocab != "all":
            others = others[: recipe.max_vocab - stack.rows]
        _copy_others(writer, stored, others, rotation)
        return {
            "dim": start.dim,
            "start": stored.summary["name"],
            "coverage": match.coverage,
            "shared_words": len(match.shared),
            "other_words": len(others),
            "most_moved": _most_moved(match.words, words, cosines),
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


class _Words(NamedTuple):
    """The corpus's words. Each array has an entry for each of them."""

    own: StoredArray  # their vectors from the corpus alone
    start: StoredArray
    rows: Array  # in the start, or LACKING
    counts: Array
    weights: Array  # in the fit of the bridge; 0 for those that are left out of it
    is_function_word: Array

    @classmethod
    def of(cls, match: Match, own: Stage, start: Start) -> "_Words":
        counts, ranks = match.counts * start.uses_factor, np.arange(len(match.rows))
        # The commonest words are all fitted, and the rarer ones in even steps.
        common, rare = np.split(match.shared, [_MOST_FITTED // 2])
        is_fitted = np.isin(ranks, np.r_[common, rare[:: len(rare) // (_MOST_FITTED // 2) + 1]])
        weights = (np.log1p(counts) * is_fitted).astype(np.float32)
        is_first = np.maximum(match.rows, ranks) < min(start.rows // 100, _MOST_FUNCTION_WORDS)
        matrices = own.array("matrix"), start.stored_stage.array("matrix")
        return cls(*matrices, match.rows, counts, weights, is_first | ~match.has_letter)

    def vectors(self, ranks: Array) -> tuple[Array, Array]:
        """Unit vectors from the corpus alone, and those in the start or zeros."""
        rows, in_start = self.rows[ranks], np.zeros((len(ranks), self.start.shape[1]), np.float32)
        in_start[rows != LACKING] = self.start.take(rows[rows != LACKING])
        return normalize_rows(self.own.take(ranks)), in_start


class _Bridge:
    """The regression of the start's vectors on the corpus's own, for words most frequent first."""

    def __init__(self, own: Array, start: Array, counts: Array, weights: Array) -> None:
        self.mean = np.average(start, axis=0, weights=weights).astype(np.float32)
        self.spread = max(float(np.linalg.norm(start - self.mean, axis=1).mean()), 1e-3)
        self.offset = self.mean / np.float32(self.spread)  # on the scale of a unit prediction
        weighted, ridge = own.T * weights, _PENALTY * np.eye(own.shape[1])
        self._inverse_gram = np.linalg.inv(weighted @ own + ridge).astype(np.float32)
        self.map = self._inverse_gram @ (weighted @ self._centred(start))
        _, cosines = self._predicted(own, start, weights)
        bands = np.array_split(np.arange(len(own))[::-1], max(len(own) // _BAND_WORDS, 1))
        # Bands of equal counts are joined, since a word's count must decide its band.
        typical = [np.median(counts[at]) for at in bands]
        self._band_counts, band_of = np.unique(typical, return_inverse=True)
        medians = [np.median(cosines[at]) for at in bands]
        self._band_cosines = np.bincount(band_of, medians) / np.bincount(band_of)

    def _centred(self, start: Array) -> Array:
        return normalize_rows((start - self.mean) * start.any(axis=1, keepdims=True))

    def _predicted(self, own: Array, start: Array, weights: Array) -> tuple[Array, Array]:
        """What the corpus says of each word, as a unit vector from the start's mean, and its cosine
        with what the start says.

        A word's own part in the fit is taken out, or a wrong start vector would vouch for itself.
        """
        centred = self._centred(start)
        leverage = weights * np.einsum("ij,ij->i", own @ self._inverse_gram, own)
        predicted = normalize_rows(own @ self.map - leverage[:, None] * centred)
        return predicted, np.einsum("ij,ij->i", predicted, centred)

    def _trust(self, cosines: Array, counts: Array) -> Array:
        """From 1 down to 0, for a frequent word whose uses say something else than the start."""
        usual = np.interp(np.log(counts), np.log(self._band_counts), self._band_cosines)
        agreement = np.divide(cosines, usual, out=np.ones_like(usual), where=usual > 0)
        doubt = np.interp(agreement, [_NO_TRUST, _FULL_TRUST], [1, 0])
        return np.asarray(1 - doubt / (1 + (_DOUBT_USES / counts) ** 2))

    def blend(self, words: _Words, ranks: Array, weight: float) -> Array:
        """Unit rows: from the corpus alone at weight 0, and the start's own at weight 1."""
        (own, start), counts = words.vectors(ranks), words.counts[ranks]
        predicted, cosines = self._predicted(own, start, words.weights[ranks])
        from_corpus = around_mean(predicted, self.offset)
        # The company of a function word says little of it, so it would always be doubted.
        trust = np.where(words.is_function_word[ranks], 1, self._trust(cosines, counts))[:, None]
        pull = (_PULL * self.spread * counts / (counts + _HALF_PULL_USES))[:, None]
        both = normalize_rows(trust * start + (1 - trust) * self.mean + pull * predicted)
        end = start if weight > DEFAULT_WEIGHT else from_corpus
        share = abs(weight - DEFAULT_WEIGHT) / DEFAULT_WEIGHT
        rows = normalize_rows(share * end + (1 - share) * both)
        rows = np.where(predicted.any(axis=1, keepdims=True), rows, start)
        return np.where(start.any(axis=1, keepdims=True), rows, from_corpus).astype(np.float32)


def _fit(words: _Words, weight: float) -> tuple[_Bridge, Array]:
    """The bridge, and the cosine of each fitted word's new vector with its start."""
    fitted = np.flatnonzero(words.weights)
    own, start = words.vectors(fitted)
    bridge = _Bridge(own, start, words.counts[fitted], words.weights[fitted])
    return bridge, np.einsum("ij,ij->i", bridge.blend(words, fitted, weight), start)


def _blended(common: tuple[_Words, _Bridge, float], first: int, last: int) -> Array:
    words, bridge, weight = common
    return bridge.blend(words, np.arange(first, last), weight)


def _most_moved(keys: list[str], words: _Words, cosines: Array) -> list[list[Any]]:
    """Pairs of a frequent word and its cosine with its start."""
    fitted = np.flatnonzero(words.weights)
    is_named = (words.counts >= _LEAST_NAMED_USES) & ~words.is_function_word
    places = np.flatnonzero(is_named[fitted] & (cosines < 0.995))  # more would be printed as 1.00
    places = places[np.argsort(cosines[places], kind="stable")[:_MOST_NAMED]]
    return [[keys[fitted[at]], float(cosines[at])] for at in places]


def _turned(rows: Array, rotation: Array) -> Array:
    return normalize_rows(rows.astype(np.float32) @ rotation)


def _copy_others(writer: StageWriter, start: Stage, others: Array, rotation: Array | None) -> None:
    """Store these rows of the start, for the words that the corpus lacks."""
    writer.write("other_words", start.array("words").take(others), ("word",))
    source = start.array("matrix")
    shape = len(others), source.shape[1]
    target = writer.create("other_matrix", shape, "float16", ("word", "dimension"))
    step = _COPIED_CHUNKS * target.chunk_rows
    blocks = [(source, others[at : at + step], target, at) for at in range(0, len(others), step)]
    run_blocks(writer, "others", _copy_rows, blocks, shared(rotation))


def _copy_rows(
    rotation: Array | None, source: StoredArray, rows: Array, target: StoredArray, first: int
) -> None:
    values = source.take(rows)
    target.write(first, values if rotation is None else _turned(values, rotation))
