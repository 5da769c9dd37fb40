"""Copy a start into the store, and see how much of a vocabulary it covers.

With that copy, an update or a repair needs no file.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold import _progress
from gramfold._engine.parts import Part
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace
from gramfold._engine.writing import assemble
from gramfold._errors import UsageError, warn
from gramfold._kernels.projection import normalize_rows
from gramfold._pretrained.sources import DistinctKeys, VectorSource
from gramfold._stack.stack import Stack
from gramfold._table import quoted
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

START = Kind("start", revision=1)
LACKING = -1
# Shares of the uses of words. Names and loanwords give a start in another language the first.
_LEAST_COVERAGE, _GOOD_COVERAGE = 0.1, 0.7
_LEAST_SHARED_WORDS = 10
_NAMED = 5  # words in a message


@dataclass(frozen=True)
class Start:
    """The vectors that a model starts from, and how much they count."""

    rows: int
    dim: int
    weight: float
    stage: Stage | None = None  # a prediction has none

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
        if stack.blended is None:
            return None
        return cls.stored(stack.word_level().top.stages["start"], stack.start_weight)

    @classmethod
    def surveyed(cls, source: VectorSource, weight: float) -> "Start":
        shapes = [block.vectors.shape for block in source.blocks()]
        return cls(sum(rows for rows, _ in shapes), shapes[0][1], weight)


def start_stage_name(record: dict[str, Any]) -> str | None:
    """That of the model with this record, if it has a start."""
    return next((layer["start"] for layer in record["layers"] if "start" in layer), None)


def start_fields(source: VectorSource, keep_case: bool) -> dict[str, Any]:
    return {"vectors": source.fingerprint, "keep_case": keep_case}


def start_stage(workspace: Workspace, source: VectorSource, keep_case: bool) -> Stage:
    """`words` and their unit vectors. The source is read here, since a worker may not see it."""

    def write(draft: Draft) -> dict[str, Any]:
        distinct = DistinctKeys(TextRules(keep_case=keep_case))
        parts: list[Part] = []
        sizes: list[int] = []
        for keys, vectors in source.blocks():
            # No token holds a space, and a row of zeros says nothing.
            is_usable = vectors.any(axis=1) & np.array([len(key.split()) == 1 for key in keys])
            kept = vectors[is_usable][distinct.take(itertools.compress(keys, is_usable))]
            parts.append(draft.scratch.part(f"rows-{len(parts)}"))
            parts[-1].write(rows=normalize_rows(kept.astype(np.float64)).astype(np.float16))
            sizes.append(len(kept))
            _progress.tick(f"{len(distinct.seen):,} vectors")
        draft.write("words", distinct.words(source.name), ("word",))
        distinct.seen.clear()
        shape = sum(sizes), vectors.shape[1]
        target = draft.create("matrix", shape, "float16", ("word", "dimension"))
        assemble(draft, target, parts, sizes, "rows")
        return {"name": source.name}

    parameters = start_fields(source, keep_case)
    return workspace.stage(START, write, parameters=parameters, label="read the start")


class Match:
    """The words of a vocabulary, as found in a start."""

    def __init__(self, vocabulary: Stage, start: Stage) -> None:
        self._name = start.summary["name"]
        self.words: list[str] = vocabulary.array("words")[:].tolist()
        self.counts: Array = vocabulary.array("counts")[:]
        # Where case is kept, "The" may take the vector of "the", which is all that many files have.
        folded = list(map(TextRules().normalize, self.words))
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
            "start in the text's language whose keys are plain words, or leave out --start"
        )
        if is_hopeless:
            raise UsageError(message)
        warn(message)
