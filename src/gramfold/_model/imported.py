"""Other people's vectors, read as a store of one model that has only words and their vectors."""

import contextlib
import functools
import itertools
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

import gramfold
from gramfold._base import progress
from gramfold._base.errors import DamageError, UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, kind_of
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Layout, Stage, StageRecord
from gramfold._model.embedding import Column
from gramfold._model.record import CorpusRecord, ModelRecord
from gramfold._model.store import Store
from gramfold._model.vector_files import DistinctKeys, VectorSource
from gramfold._text.readers.options import Reading
from gramfold._text.tokenizers import TextRules

_RULES = TextRules("prose")
# By Zipf's law in Mandelbrot's form, the word of rank r has uses in proportion to 1 / (r + 2.7).
_RANK_OFFSET, _USES_SCALE = 2.7, 10**9
_ALPHABETICAL = 0.9  # the share of rising steps; in a list by frequency it is about a half
_SAMPLED_WORDS = 1000  # the first; later ones often have equal counts, and are sorted for that


@dataclass(frozen=True)
class _HeldArray:
    """An array in memory, or mapped from a temporary file, that is read like a stored one."""

    values: Array

    def __post_init__(self) -> None:
        self.values.flags.writeable = False  # queries hand out views of it

    shape = property(lambda self: self.values.shape)
    dtype = property(lambda self: self.values.dtype)
    ndim = property(lambda self: self.values.ndim)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: Any) -> Any:
        # The very same array, so that a pickle holds it once.
        return self.values if selection == slice(None) else self.values[selection]

    def take(self, rows: Array) -> Array:
        return self.values.take(rows, axis=0)


@dataclass(frozen=True)
class _HeldStage(Stage):
    arrays: dict[str, _HeldArray] = field(repr=False, compare=False)

    def array(self, name: str) -> StoredArray:
        return cast(StoredArray, self.arrays[name])


class ImportedStore(Store):
    """The vectors are read when the model's record is first asked for."""

    def __init__(self, source: VectorSource) -> None:
        self.root = Folder(source.file.url if source.file else "")
        self._source = source

    def model_names(self) -> list[str]:
        """None was built here, so none has a corpus that an output could replace."""
        return []

    def choose_model(self, name: str | None) -> str:
        if name not in (None, self._source.name):
            raise UsageError("--model applies to a store, not to a file of vectors")
        return self._source.name

    def find_model(self, name: str) -> ModelRecord:
        vocabulary, vectors = self._stages.values()
        layer = Layer(dim=vectors.summary["dim"], normalize=False, rotation="none")
        # Whitening would rest on frequencies that are only estimated.
        recipe = Recipe(name="imported", tokenizer=_RULES.tokenizer, layers=(layer,), whiten=False)
        return ModelRecord(
            recipe=recipe,
            corpus=CorpusRecord(fingerprint=self._source.fingerprint, reading=Reading()),
            versions={"gramfold": gramfold.__version__},
            segments=[],
            stages={"tokens": vocabulary.name},
            layers=[{"vectors": vectors.name}],
        )

    def stage(self, name: str) -> Stage:
        return self._stages[name]

    def damage(self, name: str, thorough: bool = True) -> list[DamageError]:
        return []  # reading the vectors has checked them

    @functools.cached_property
    def _stages(self) -> dict[str, Stage]:
        words, matrix, counts = self._read()
        counts, counts_from = (counts, "source") if len(counts) else _estimated_counts(words)
        summary = {
            "tokens": int(counts.sum()),
            "types": len(words),
            "words": len(words),
            "counts_from": counts_from,
        }
        vocabulary = self._held("tokens", summary, words=words, counts=counts)
        vectors = self._held("vectors", {"dim": matrix.shape[1]}, matrix=matrix)
        return {stage.name: stage for stage in (vocabulary, vectors)}

    def _read(self) -> tuple[Array, Array, Array]:
        """The words, their vectors, and their counts if the source has any."""
        distinct, blocks = DistinctKeys(_RULES), self._source.blocks()
        first, known, counts = next(blocks), self._source.counts, []
        with contextlib.closing(Column(np.float32, first.vectors.shape[1:], None)) as column:
            for keys, vectors in itertools.chain([first], blocks):
                places = distinct.take(keys)
                column.append(vectors[places])
                counts += [known[keys[place]] for place in places] if known else []
                progress.tick(f"reading {len(distinct.seen):,} vectors")
            matrix = np.asarray(column.to_array())
        return distinct.words(self._source.name), matrix, np.array(counts, np.int64)

    def _held(self, kind: str, summary: dict[str, Any], **arrays: Array) -> Stage:
        layouts = {
            name: Layout(array.shape, len(array), kind_of(array), False)
            for name, array in arrays.items()
        }
        record = StageRecord(kind, complete=True, summary=summary, arrays=layouts)
        held = {name: _HeldArray(array) for name, array in arrays.items()}
        return _HeldStage(self.root, f"{kind}-{self._source.fingerprint}", record, held)


def _estimated_counts(words: Array) -> tuple[Array, str]:
    """Each word's uses, and what they are taken from."""
    steps = list(itertools.pairwise(words[:_SAMPLED_WORDS]))
    if sum(word < following for word, following in steps) > _ALPHABETICAL * len(steps):
        return np.ones(len(words), np.int64), "nothing"
    ranks = np.arange(1, len(words) + 1)
    return (_USES_SCALE / (ranks + _RANK_OFFSET)).astype(np.int64), "order"
