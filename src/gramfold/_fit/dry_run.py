"""`--dry-run`: estimate a corpus from its first part, and predict each step."""

import math
from collections.abc import Callable

from gramfold._base.errors import UsageError, human_size, warn
from gramfold._base.recipe import Recipe
from gramfold._base.table import Table
from gramfold._engine.memory import CLIENT_BASELINE, Footprint, Resources, check_disk, check_memory
from gramfold._fit.build import BuildJob
from gramfold._fit.pipeline import Pipeline, refuse_idle_settings
from gramfold._fit.start import Start
from gramfold._text.kernels import WordCounts, add_word_counts, count_words
from gramfold._text.readers.containers import kind_of
from gramfold._text.readers.options import HEAD_BYTES, Notes
from gramfold._text.source import Source
from gramfold._text.tokenizers import TextRules

_SAMPLE_BYTES = 2**25
_EXPANSION = 3.5  # typical of compressed text


def dry_run(
    job: BuildJob, resources: Resources, solver: str, inputs: str, show: Callable[..., None]
) -> None:
    """`show` gets the prediction as text and as JSON, before a build too large is refused."""
    job.store.exists()
    job.source.check_script(job.recipe.tokenizer)
    refuse_idle_settings(job.recipe, solver, inputs, job.start is not None)
    start = Start.surveyed(job.start.source, job.start.weight) if job.start else None
    tokens, words, seen_words, is_exact = _estimate(job.source, job.recipe)

    def footprints(words: int) -> list[Footprint]:
        return Pipeline(job.recipe, tokens, max(words, 1), solver, inputs, start=start).footprints()

    steps, free = footprints(words), job.store.root.free_space()
    disk, block_bytes = sum(step.disk for step in steps), resources.budget.block_bytes
    sizes = [
        (step.step, resources.peak(step), int(CLIENT_BASELINE + step.client), int(step.disk))
        for step in steps
    ]
    columns = ("step", "worker memory", "client memory", "disk, with scratch")
    table = Table(columns, [(step, *map(human_size, rest)) for step, *rest in sizes])
    of_free = "" if free is None else f" of {human_size(free)} free"
    text = (
        f"{tokens:,} tokens and {words:,} words"
        f"{'' if is_exact else ', estimated from the first part of the corpus'}\n"
        f"{resources.threads} thread(s) with {human_size(resources.task_memory)} each; "
        f"blocks of {human_size(block_bytes)}\n\n{table}\n\n"
        f"Disk: up to about {human_size(disk)}{of_free}. Nothing was written."
    )
    figures = {
        "tokens": tokens,
        "words": words,
        "exact": is_exact,
        "threads": resources.threads,
        "memory_limit": resources.task_memory,
        "block_bytes": block_bytes,
        "free_disk": free,
        "steps": Table(("step", "worker", "client", "disk"), sizes).to_records(),
    }
    show(text, figures)
    check_memory(footprints(seen_words), resources)
    try:
        check_memory(steps, resources)
    except UsageError as error:
        warn(f"if the corpus has as many words as estimated, then {error}")
    check_disk("the build", disk, free)


def _text_bytes(source: Source) -> float:
    total = 0.0
    for file in source.files:
        if file.version:
            with file.open() as stream:
                is_packed = kind_of(stream.read(HEAD_BYTES)) not in (None, "tar")
            total += file.size * (_EXPANSION if is_packed else 1)
    return total


def _estimate(source: Source, recipe: Recipe) -> tuple[int, int, int, bool]:
    """The tokens, the likely words, those that were really seen, and whether all was read."""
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
    return tokens, int(min(words, most)), int(min(seen, most)), is_exact
