"""Resamples: the word layers, fitted again on random halves of the documents.

A half is cut from the stored segments, and goes through the same pipeline as the whole, in a
workspace inside the resample's scratch folder. So it resumes as any build does, and only its word
vectors are kept. `_model/resamples.py` turns them into error bars.
"""

import functools
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._base.recipe import Recipe
from gramfold._base.types import Array, Summary
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import shared, task
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Wanted, Workspace, run_blocks
from gramfold._fit.steps import Sizes, Step
from gramfold._model.ids import TokenIds, new_ranks, places_of, segments_of, token_ids, word_list
from gramfold._model.lookup import Nearest, Rows, inverse_lengths, row_blocks
from gramfold._model.resamples import NEAREST
from gramfold._model.stack import Stack
from gramfold._text.segments import PAGE_CODES, Segment, store_pages, write_pages
from gramfold._text.tokenizers import LINE_END

# Lines that lie near each other are not independent, so a document is a whole file. A file that
# is more than an eighth of the corpus is cut into runs, each far longer than most texts in it.
_LARGEST_FILE, _RUN = 1 / 8, 1 / 64
_LINE_END = LINE_END % PAGE_CODES
_PLACE_BYTES = 24  # what a block's arrays take for each place of the corpus
_LARGEST_CODE = 127
_BANDS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)  # the least uses of each band of words
_LEAST_PROBES, _MOST_PROBES = 10, 40  # words of a band whose neighbours are looked up

Cutting = Callable[[Workspace], list[Segment]]  # stores the segments of a half


def resample_step(
    number: int, recipe: Recipe, sizes: Sizes, fit: Callable[[Folder, Cutting, Recipe], Stack]
) -> Step:
    """`sizes` are those of the highest word layer."""

    def write(writer: StageWriter, stack: Stack) -> Summary:
        random = np.random.default_rng([recipe.seed, number])
        kept = _random_half(_documents(stack.vocabulary), random)

        def cut(workspace: Workspace) -> list[Segment]:
            return [_half_segment(workspace, stack.vocabulary, kept)]

        # The whole model has warned of all that the user can change.
        with progress.showing(False), warnings.catch_warnings(action="ignore"):
            try:
                half = fit(writer.scratch.folder, cut, _recipe_for_half(recipe, stack))
            except UsageError as error:
                raise UsageError(
                    f"half of this corpus cannot be fitted ({error}); leave out `resamples`"
                ) from None
        _write_codes(writer, stack, half)
        return {"stability": _stability(writer, stack)}

    label = f"resample {number + 1}/{recipe.resamples}"
    return Step(
        kind="resample",
        parents=lambda stack: [stack.word_level().output, stack.terms],
        parameters={"number": number, "seed": recipe.seed},
        revision=2,
        # A half takes less memory than the whole, and its scratch is gone before the next begins.
        footprint=Footprint(label, 0, disk=sizes.words * sizes.width),
        write=write,
        attach=lambda stack, stage: stack.with_role(f"resample-{number}", stage),
    )


def _recipe_for_half(recipe: Recipe, whole: Stack) -> Recipe:
    """A half has every word and term of the whole that it uses at all."""
    # Fewer sweeps save a third of the time, and the halves vary as much.
    words = [layer for layer in recipe.layers if layer.span == 1]
    layers = [replace(layer, sweeps=math.ceil(layer.sweeps / 2)) for layer in words]
    if whole.blended:  # the start fixes the axes, and the whole's rotation of them is kept
        layers[-1] = replace(layers[-1], rotation="none")
    return replace(
        recipe,
        layers=tuple(layers),
        min_count=1,
        max_vocab=whole.vocabulary.summary["words"],
        terms=tuple(whole.terms.array("keys")[:]) if whole.terms else (),
        resamples=0,
    )


def _random_half(documents: Array, random: np.random.Generator) -> Array:
    shuffled = random.permutation(documents)
    lengths = shuffled[:, 1] - shuffled[:, 0]
    return np.sort(shuffled[np.cumsum(lengths) - lengths / 2 <= lengths.sum() / 2], axis=0)


@functools.lru_cache(maxsize=1)  # every resample asks for the same
def _documents(vocabulary: Stage) -> Array:
    """The start and stop of each, counted through all segments."""
    ends = [0]
    for file_ends in compute([task(_file_ends, each) for each in segments_of(vocabulary)]):
        ends += (ends[-1] + file_ends).tolist()
    bounds, total = [], ends[-1]
    for start, stop in itertools.pairwise(ends):
        runs = round((stop - start) / (_RUN * total)) if stop - start > _LARGEST_FILE * total else 1
        bounds += np.linspace(start, stop, runs + 1, dtype=np.int64).tolist()
    return np.array(list(itertools.pairwise(np.unique(bounds))))


def _file_ends(segment: Segment) -> Array:
    """The place after each file's last line."""
    lines, ends, seen = np.unique(np.cumsum(segment.file_records[:])), [], 0
    for start in range(0, len(segment.ids) if len(lines) > 1 else 0, segment.ids.chunk_rows):
        ids = segment.ids[start : start + segment.ids.chunk_rows]
        line_ends = start + np.flatnonzero(ids == _LINE_END) + 1
        last_lines = lines[(lines > seen) & (lines <= seen + len(line_ends))]
        ends += line_ends[last_lines - seen - 1].tolist()
        seen += len(line_ends)
    return np.unique([*ends, len(segment.ids)])


def _half_segment(workspace: Workspace, vocabulary: Stage, kept: Array) -> Segment:
    """A word that the whole model lacks is unknown here, too."""

    def write(writer: StageWriter) -> Summary:
        bounds = writer.budget.bounds(places_of(vocabulary), _PLACE_BYTES)
        blocks = [
            (start, stop, writer.scratch.part(f"half-{start}"))
            for start, stop in itertools.pairwise(bounds)
        ]
        common = task(token_ids, vocabulary), task(word_list, vocabulary), shared(kept)
        written = run_blocks(writer, "half", _write_kept, blocks, *common)
        store_pages(writer, [block for block in written if block["places"]])
        writer.write("file_records", np.empty(0, np.int64), ("file",))  # a half has no files
        writer.write("file_fingerprints", np.empty(0, object), ("file",))
        return {"tokens": sum(block["tokens"] for block in written), "notes": {}}

    return Segment.of(workspace.stage(Wanted("half", {}, [vocabulary]), write))


def _write_kept(
    all_ids: TokenIds, words: bytes, kept: Array, start: int, stop: int, part: Part
) -> dict[str, Any]:
    ids, stops = all_ids[start:stop], kept[:, 1]
    ids[stops[(stops > start) & (stops <= stop)] - start - 1] = LINE_END  # a run may end mid-line
    stretches = np.diff(np.clip(kept.ravel(), start, stop), prepend=start, append=stop)
    ids = ids[np.repeat(np.arange(len(stretches)) % 2 == 1, stretches)]
    tokens = int(np.count_nonzero(ids != LINE_END))
    return write_pages(ids, words, part) | {"places": len(ids), "tokens": tokens}


def _write_codes(writer: StageWriter, whole: Stack, half: Stack) -> None:
    """The half's vectors, in the order of the whole model's words and terms."""
    sources = [(half.output.array("matrix"), new_ranks(whole.vocabulary, half.vocabulary))]
    if whole.terms and half.terms:
        number_of = dict(zip(half.terms.array("keys")[:], itertools.count()))
        numbers = [number_of.get(key, -1) for key in whole.terms.array("keys")[:]]
        sources.append((half.terms.array("matrix"), np.array(numbers, np.int64)))
    # A start's rotation leads into the space of the words that only the start has.
    rotation = whole.word_level().top.rotation if whole.blended else None
    codes = []
    for matrix, places in sources:
        turned = (block if rotation is None else block @ rotation for block in row_blocks(matrix))
        lacking = np.zeros((1, half.width), np.int8)  # the last row, for keys that the half lacks
        codes.append(np.concatenate([*map(_codes_of, turned), lacking])[np.maximum(places, -1)])
    writer.write("codes", np.concatenate(codes), ("key", "dimension"))


def _codes_of(rows: Array) -> Array:
    largest = np.abs(rows).max(axis=1, keepdims=True)
    return np.asarray(np.rint(rows * (_LARGEST_CODE / np.where(largest > 0, largest, 1))), np.int8)


def _stability(writer: StageWriter, whole: Stack) -> list[list[float]]:
    """For each band of words, its least uses and the share of their nearest that the half finds."""
    bands = np.searchsorted(_BANDS, whole.vocabulary.array("counts")[:], side="right") - 1
    members = {uses: np.flatnonzero(bands == band).tolist() for band, uses in enumerate(_BANDS)}
    probes = {
        uses: ranks[:: len(ranks) // _MOST_PROBES + 1]
        for uses, ranks in members.items()
        if len(ranks) >= _LEAST_PROBES
    }
    words = tuple(itertools.chain(*probes.values()))
    in_whole = _nearest_in_whole(whole.word_level().output.array("matrix"), words)
    in_half = _nearest(writer.array("codes"), words)
    return [
        [uses, float(np.mean([len(in_whole[at] & in_half[at]) / NEAREST for at in ranks]))]
        for uses, ranks in probes.items()
    ]


def _nearest(vectors: StoredArray, rows: tuple[int, ...]) -> dict[int, set[int]]:
    """For each of these rows, the others that are nearest to it. A zero row is near nothing."""
    own = vectors.take(np.array(rows, int)).astype(np.float32)
    directions, found = own * inverse_lengths(own)[:, None], [Nearest(NEAREST + 1) for _ in rows]
    for block in Rows(vectors).blocks():
        cosines = directions @ block.T * inverse_lengths(block)
        for nearest, each in zip(found, cosines, strict=True):
            nearest.add(each)
    return {
        row: set(nearest.rows[nearest.rows != row][:NEAREST].tolist())
        for row, nearest in zip(rows, found, strict=True)
    }


_nearest_in_whole = functools.lru_cache(maxsize=1)(_nearest)  # every resample asks for the same
