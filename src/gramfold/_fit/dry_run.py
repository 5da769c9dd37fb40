"""`--dry-run`: estimate a corpus from its first part, and predict each step."""

import math
from dataclasses import dataclass

from gramfold._base.errors import UsageError, human_size, warn
from gramfold._base.recipe import Recipe
from gramfold._base.table import Table
from gramfold._engine.memory import CLIENT_BASELINE, Footprint, Resources, check_disk, check_memory
from gramfold._fit.pipeline import Pipeline, refuse_idle_settings
from gramfold._fit.start import Start
from gramfold._text.kernels import WordCounts, add_word_counts, count_words
from gramfold._text.readers.containers import kind_of
from gramfold._text.readers.options import HEAD_BYTES, Notes
from gramfold._text.source import Source
from gramfold._text.tokenizers import TextRules

_SAMPLE_BYTES = 2**25
_EXPANSION = 3.5  # typical of compressed text


@dataclass(frozen=True)
class Plan:
    tokens: int
    words: int
    is_exact: bool
    steps: list[Footprint]
    least: list[Footprint]  # for the words that were really seen
    resources: Resources
    free_disk: int | None

    @property
    def disk(self) -> float:
        return sum(step.disk for step in self.steps)

    def check(self) -> None:
        check_memory(self.least, self.resources)
        try:
            check_memory(self.steps, self.resources)
        except UsageError as error:
            warn(f"if the corpus has as many words as estimated, then {error}")
        check_disk("the build", self.disk, self.free_disk)

    def to_json(self) -> dict[str, object]:
        return {
            "tokens": self.tokens,
            "words": self.words,
            "exact": self.is_exact,
            "threads": self.resources.threads,
            "memory_limit": self.resources.task_memory,
            "block_bytes": self.resources.budget.block_bytes,
            "free_disk": self.free_disk,
            "steps": Table(("step", "worker", "client", "disk"), self._sizes()).to_records(),
        }

    def _sizes(self) -> list[tuple[str, int, int, int]]:
        peak = self.resources.peak
        return [(s.step, peak(s), int(CLIENT_BASELINE + s.client), int(s.disk)) for s in self.steps]

    def __str__(self) -> str:
        columns = ("step", "worker memory", "client memory", "disk, with scratch")
        table = Table(columns, [(step, *map(human_size, rest)) for step, *rest in self._sizes()])
        free = "" if self.free_disk is None else f" of {human_size(self.free_disk)} free"
        return (
            f"{self.tokens:,} tokens and {self.words:,} words"
            f"{'' if self.is_exact else ', estimated from the first part of the corpus'}\n"
            f"{self.resources.threads} thread(s) with {human_size(self.resources.task_memory)} "
            f"each; blocks of {human_size(self.resources.budget.block_bytes)}\n\n{table}\n\n"
            f"Disk: up to about {human_size(self.disk)}{free}. Nothing was written."
        )


def _text_bytes(source: Source) -> float:
    total = 0.0
    for file in source.files:
        if file.version:
            with file.open() as stream:
                is_packed = kind_of(stream.read(HEAD_BYTES)) not in (None, "tar")
            total += file.size * (_EXPANSION if is_packed else 1)
    return total


def make_plan(
    source: Source,
    recipe: Recipe,
    resources: Resources,
    solver: str,
    inputs: str,
    free: int | None,
    start: Start | None = None,
) -> Plan:
    refuse_idle_settings(recipe, solver, inputs, start is not None)
    rules, size, is_exact = TextRules(recipe.tokenizer, recipe.keep_case), 0, True
    blocks: list[WordCounts] = []
    for piece in source.pieces(Notes()):
        if size >= _SAMPLE_BYTES:
            is_exact = False
            break
        blocks.append(count_words(piece, rules))
        size += len(piece)
    if not any(len(block.counts) for block in blocks):
        raise source.empty()
    counts = add_word_counts(blocks).counts
    scale = 1 if is_exact else max(1, _text_bytes(source) / size)
    words = float((counts >= math.ceil(recipe.min_count / scale)).sum())
    if recipe.min_count < scale:
        # Heaps' law: types grow as a power of the tokens, and a minimum count divides the tokens.
        half = add_word_counts(blocks[: len(blocks) // 2 + 1]).counts
        growth = math.log(len(counts) / max(len(half), 1)) / math.log(
            max(counts.sum() / max(half.sum(), 1), 1.01)
        )
        words *= (scale / recipe.min_count) ** growth
    most = math.inf if recipe.max_vocab == "all" else recipe.max_vocab
    tokens, seen = int(counts.sum() * scale), (counts >= recipe.min_count).sum()
    likely, certain = (int(min(each, most)) for each in (words, seen))
    steps, least = (
        Pipeline(recipe, tokens, max(n, 1), solver, inputs, start=start).footprints()
        for n in (likely, certain)
    )
    return Plan(tokens, likely, is_exact, steps, least, resources, free)
