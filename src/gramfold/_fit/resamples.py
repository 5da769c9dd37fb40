"""Resamples: the word layers, fitted again on random halves of the documents.

A half is cut from the stored segments, and goes through the same pipeline as the whole, in a
workspace inside the resample's scratch folder. So it resumes as any build does, and only its word
vectors are kept. `_model/resamples.py` turns them into error bars.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._base.recipe import Recipe
from gramfold._base.types import Array
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import Workspace, batches, run_blocks
from gramfold._fit.steps import Sizes, Step, Summary
from gramfold._linalg.projection import normalize_rows
from gramfold._model.ids import new_ranks, segments_of, word_list
from gramfold._model.lookup import row_blocks
from gramfold._model.resamples import NEAREST, codes_of, directions_of, nearest_rows
from gramfold._model.stack import Stack
from gramfold._text.kernels import RankTable
from gramfold._text.segments import PAGE_CODES, PAGE_WORDS, Segment, store_pages
from gramfold._text.tokenizers import LINE_END

# Lines that lie near each other are not independent, so a document is a whole file. A file that
# is more than an eighth of the corpus is cut into runs, each far longer than most texts in it.
_LARGEST_FILE, _RUN = 1 / 8, 1 / 64
_LINE_END = LINE_END % PAGE_CODES
_BANDS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)  # the least uses of each band of words
_LEAST_PROBES, _MOST_PROBES = 10, 40  # words of a band whose neighbours are looked up

Cutting = Callable[[Workspace], list[Segment]]  # stores the segments of a half


def resample_step(
    number: int, recipe: Recipe, sizes: Sizes, fit: Callable[[Folder, Cutting, Recipe], Stack]
) -> Step:
    """`sizes` are those of the highest word layer."""

    def write(writer: StageWriter, stack: Stack) -> Summary:
        random = np.random.default_rng([recipe.seed, number])
        kept = _random_half(segments_of(stack.vocabulary), random)

        def cut(workspace: Workspace) -> list[Segment]:
            return [_half_segment(workspace, stack.vocabulary, *each) for each in kept]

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
        # A half takes less memory than the whole, and its scratch is gone before the next begins.
        footprint=Footprint(label, 0, disk=sizes.words * sizes.width),
        write=write,
        attach=lambda stack, stage: replace(stack, resamples=(*stack.resamples, stage)),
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


def _random_half(
    segments: list[Segment], random: np.random.Generator
) -> list[tuple[Segment, Array]]:
    """Each segment of which something is kept, with the start and stop of its kept documents."""
    total = sum(len(segment.ids) for segment in segments)
    documents = [
        (at, *places)
        for at, file_ends in enumerate(compute([task(_file_ends, each) for each in segments]))
        for places in _documents(file_ends, total)
    ]
    shuffled = random.permutation(np.array(documents))
    lengths = shuffled[:, 2] - shuffled[:, 1]
    kept = shuffled[np.cumsum(lengths) - lengths / 2 <= total / 2]
    kept = kept[np.argsort(kept[:, 1])]
    return [(segments[at], kept[kept[:, 0] == at, 1:]) for at in np.unique(kept[:, 0])]


def _file_ends(segment: Segment) -> Array:
    """The place after each file's last line."""
    lines, ends, seen = np.unique(np.cumsum(segment.file_records[:])), [], 0
    for start in range(0, len(segment.ids) if len(lines) > 1 else 0, segment.ids.chunk_rows):
        ids = segment.ids[start : start + segment.ids.chunk_rows]
        line_ends = start + np.flatnonzero(ids == _LINE_END) + 1
        ends += line_ends[
            lines[(lines > seen) & (lines <= seen + len(line_ends))] - seen - 1
        ].tolist()
        seen += len(line_ends)
    return np.unique([*ends, len(segment.ids)])


def _documents(file_ends: Array, total: int) -> Iterator[tuple[int, int]]:
    for start, stop in itertools.pairwise([0, *file_ends.tolist()]):
        runs = round((stop - start) / (_RUN * total)) if stop - start > _LARGEST_FILE * total else 1
        yield from itertools.pairwise(np.unique(np.linspace(start, stop, runs + 1, dtype=np.int64)))


def _half_segment(workspace: Workspace, vocabulary: Stage, whole: Segment, kept: Array) -> Segment:
    def write(writer: StageWriter) -> Summary:
        pages = whole.pages[:]
        sizes = 2 * np.diff(pages[:, 0]) + np.diff(pages[:, 2])
        runs = batches(range(len(sizes)), sizes, writer.budget.share(int(sizes.sum()), 4))
        blocks = [
            (whole, pages[run[0] : run[-1] + 2], writer.scratch.part(f"half-{run[0]}"))
            for run in runs
        ]
        written = run_blocks(writer, "half", _write_pages, blocks, task(_rules, vocabulary, kept))
        store_pages(writer, [block for block in written if block["pages"]])
        for name in ("file_records", "file_fingerprints"):  # a half has no files of its own
            writer.write(name, getattr(whole, name)[:0], ("file",))
        return {"tokens": sum(block["tokens"] for block in written), "notes": {}}

    return Segment.of(workspace.stage("half", write, parents=[whole.stage], parameters={}))


def _rules(vocabulary: Stage, kept: Array) -> tuple[RankTable, Array]:
    return RankTable(word_list(vocabulary)), kept.ravel()


def _write_pages(
    rules: tuple[RankTable, Array], whole: Segment, bounds: Array, part: Part
) -> dict[str, Any]:
    """The kept places of some pages. A word that the whole model lacks is counted as unused."""
    ranking, edges = rules
    all_ids, all_counts, all_letters = (
        array[low:high]
        for array, low, high in zip(
            (whole.ids, whole.counts, whole.letters), bounds[0], bounds[-1], strict=True
        )
    )
    own_edges = np.clip(edges - bounds[0, 0], 0, len(all_ids))
    stretches = np.diff(own_edges, prepend=0, append=len(all_ids))
    is_kept = np.repeat(np.arange(len(stretches)) % 2 == 1, stretches)
    stops = edges[1::2] - bounds[0, 0]
    all_ids = all_ids.copy()
    all_ids[stops[(stops > 0) & (stops <= len(all_ids))] - 1] = _LINE_END  # a run may end mid-line
    is_known = ranking.ranks(all_letters.tobytes()) >= 0

    pages, tokens = [], 0
    for first, last in itertools.pairwise(bounds - bounds[0]):
        places, words, letters = map(slice, first, last)
        if len(ids := all_ids[places][is_kept[places]]):
            counts = np.bincount(ids[ids < PAGE_WORDS], minlength=len(all_counts[words]))
            pages.append((ids, (counts * is_known[words]).astype(np.int32), all_letters[letters]))
            tokens += int(counts.sum())
    if pages:
        joined = map(np.concatenate, zip(*pages, strict=True))
        part.write(**dict(zip(("ids", "counts", "letters"), joined, strict=True)))
    return {"part": part.name, "pages": [list(map(len, page)) for page in pages], "tokens": tokens}


def _write_codes(writer: StageWriter, whole: Stack, half: Stack) -> None:
    """The half's vectors, in the order of the whole model's words and terms."""
    sources = [(half.output.array("matrix"), new_ranks(whole.vocabulary, half.vocabulary))]
    if whole.terms and half.terms:
        number_of = dict(zip(half.terms.array("keys")[:], itertools.count()))
        numbers = [number_of.get(key, -1) for key in whole.terms.array("keys")[:]]
        sources.append((half.terms.array("matrix"), np.array(numbers, np.int64)))
    rotation = _start_rotation(whole)
    codes = []
    for matrix, places in sources:
        # The last row is for the keys that the half lacks.
        coded = np.empty((len(matrix) + 1, half.width), np.uint8)
        blocks = itertools.chain(row_blocks(matrix), [np.zeros((1, half.width), np.float32)])
        turned = (block if rotation is None else block @ rotation for block in blocks)
        np.concatenate(list(map(codes_of, turned)), out=coded)
        codes.append(coded[np.maximum(places, -1)])
    writer.write("codes", np.concatenate(codes), ("key", "dimension"))


def _start_rotation(whole: Stack) -> Array | None:
    """It leads into the space of the words that only the start has."""
    if whole.blended and "rotation" in whole.blended.record.arrays:
        return whole.blended.array("rotation")[:]
    return None


def _stability(writer: StageWriter, whole: Stack) -> list[list[float]]:
    """For each band of words, its least uses and the share of their nearest that the half finds."""
    counts, vectors = whole.vocabulary.array("counts")[:], whole.word_level().output.array("matrix")
    bands = np.searchsorted(_BANDS, counts, side="right") - 1
    members = {uses: np.flatnonzero(bands == band) for band, uses in enumerate(_BANDS)}
    probes = {
        uses: ranks[:: len(ranks) // _MOST_PROBES + 1]
        for uses, ranks in members.items()
        if len(ranks) >= _LEAST_PROBES
    }
    if not probes:
        return []
    own, codes = np.concatenate(list(probes.values())), writer.array("codes")
    in_whole = map(normalize_rows, row_blocks(vectors))
    nearest = nearest_rows(in_whole, normalize_rows(vectors.take(own)), own, NEAREST)
    in_half = map(directions_of, row_blocks(codes))
    again = nearest_rows(in_half, directions_of(codes.take(own)), own, NEAREST)
    shares = ((nearest[:, :, None] == again[:, None]).any(axis=2) & (nearest >= 0)).mean(axis=1)
    return [[uses, float(shares[np.isin(own, ranks)].mean())] for uses, ranks in probes.items()]
