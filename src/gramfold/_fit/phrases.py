"""A phrase layer's input: a sample of n-grams, and the vectors of their pieces side by side.

A uniform sample is the distinct n-grams with the smallest seeded hashes, so it never depends on the
blocks. The other choice is the most frequent n-grams, with ties by hash.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Array
from gramfold._engine.blocks import task
from gramfold._engine.memory import Footprint, check_disk
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import assemble, run_blocks, write_matrix
from gramfold._fit.steps import Sizes, Step, Summary, in_role
from gramfold._linalg.jit import bare
from gramfold._linalg.projection import GRAM_COLUMNS
from gramfold._model import matrices
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._model.stack import Stack
from gramfold._text.kernels import HASH_RANGE, absorb

_PILOT_PLACES = 2**14  # where half of the n-grams are distinct, the estimate is good to 2%
_MOST_STORED_BYTES = 10**9  # of a layer's input, unless the user asks for more
_LOOKUP_BYTES = 80  # for each word, to read the ids

# A part of distinct n-grams, with pairs of a count and how many of the n-grams have it.
_Tallied = tuple[Part, Any]


def sample_step(layer: Layer, sizes: Sizes, seed: int) -> Step:
    """Rows × span: the words of each sampled n-gram, in order of hash."""
    span, is_frequent = layer.span, layer.sampling == "frequent" and layer.samples != "all"

    def write(writer: StageWriter, stack: Stack) -> Summary:
        ngrams = _CorpusNgrams(writer, stack.vocabulary, span, seed)
        distinct = ngrams.estimate_distinct()
        wanted = places_of(stack.vocabulary) if layer.samples == "all" else layer.samples
        needed = 0.9 * min(wanted, distinct) * (12 * span + 4 * layer.dim)  # by the whole layer
        written = writer.scratch.folder.size() + writer.folder.size()
        check_disk(f"span {span}", needed - written, writer.folder.free_space())
        choose = _most_frequent if is_frequent else _smallest_hashes
        parts, lengths = choose(ngrams, wanted, distinct)
        if not (rows := min(sum(lengths), wanted)):
            raise UsageError(
                f"no line has {span} known words in a row; give longer lines, lower `min_count`, "
                "or use a recipe for single words, such as refined"
            )
        target = writer.create("matrix", (rows, span), "int32", ("row", "slot"), 2**16)
        assemble(writer, target, parts, lengths, "ngrams")
        return {"rows": rows}

    shuffled = sizes.tokens if is_frequent else sizes.rows
    disk = 4 * span * (sizes.rows + 2 * shuffled)
    return Step(
        kind="sample",
        parents=lambda stack: [stack.vocabulary],
        parameters={"span": span, "samples": layer.samples, "seed": seed, "frequent": is_frequent},
        footprint=Footprint(f"sample, span {span}", _LOOKUP_BYTES * sizes.words, disk=disk),
        write=write,
        attach=in_role("sample"),
        expected={"rows": sizes.rows},
    )


def inputs_step(layer: Layer, sizes: Sizes) -> Step:
    """The matrix that the layer decomposes, such as the paper's n × 1500."""

    def write(writer: StageWriter, stack: Stack) -> None:
        write_matrix(writer, matrices.inputs_of(stack, writer.budget), "feature", compress=True)

    # Zstd leaves an eighth of the four bytes of a value, and wider rows are sparse.
    disk = sizes.rows * min(sizes.columns, GRAM_COLUMNS) // 2
    return Step(
        kind="inputs",
        parents=lambda stack: [stack.up_to(-1).output, stack.top.stages["sample"]],
        parameters={"weights": layer.weights},
        footprint=Footprint(f"inputs, span {layer.span}", sizes.source_bytes, disk=disk),
        write=write,
        attach=in_role("inputs"),
    )


def stores_inputs(inputs: str, rows: int, columns: int) -> bool:
    if inputs != "auto":
        return inputs == "stored"
    return columns <= GRAM_COLUMNS and 4 * rows * columns <= _MOST_STORED_BYTES


def hash_ngrams(ngrams: Array, seed: int) -> Array:
    hashes = np.empty(len(ngrams), np.uint64)
    _fill_hashes(ngrams, np.uint64(seed % HASH_RANGE), hashes)
    return hashes


@bare
def _fill_hashes(ngrams: Array, seed: np.uint64, hashes: Array) -> None:
    for row in range(len(ngrams)):
        state = absorb(np.uint64(0), seed)
        for slot in range(ngrams.shape[1]):
            state = absorb(state, np.uint64(ngrams[row, slot]))
        hashes[row] = state


def ngrams_up_to(ids: Array, span: int, seed: int, largest: np.uint64) -> Array:
    """Every n-gram of known words within a line whose hash is at most `largest`."""
    ngrams = np.empty((len(ids), span), np.int32)
    return ngrams[: _fill_ngrams(ids, np.uint64(seed % HASH_RANGE), largest, ngrams)]


@bare
def _fill_ngrams(ids: Array, seed: np.uint64, largest: np.uint64, ngrams: Array) -> int:
    span = ngrams.shape[1]
    found = known = 0
    for place in range(len(ids)):
        known = known + 1 if ids[place] >= 0 else 0
        if known >= span:
            state = absorb(np.uint64(0), seed)
            for slot in range(span):
                ngrams[found, slot] = ids[place - span + 1 + slot]
                state = absorb(state, np.uint64(ngrams[found, slot]))
            found += state <= largest
    return found


class Ngrams(NamedTuple):
    """N-grams on their way through the shuffle, in order of hash with ties by ids."""

    ids: Array  # n × span
    counts: Array  # n, or empty where nobody needs them


def add_ngrams(parts: Sequence[Ngrams], seed: int) -> Ngrams:
    """The distinct n-grams of parts in any order, with their counts added."""
    ids, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    hashes = hash_ngrams(ids, seed)
    order = np.argsort(hashes)
    hashes, ordered = hashes[order], ids.take(order, axis=0)
    first = _starts_of_runs(ordered)
    if (first[1:] & (hashes[1:] == hashes[:-1])).any():  # two n-grams share a hash
        order = order[np.lexsort((*ordered.T[::-1], hashes))]
        ordered = ids.take(order, axis=0)
        first = _starts_of_runs(ordered)
    if len(counts):
        counts = np.add.reduceat(counts[order], np.flatnonzero(first))
    return Ngrams(ordered.compress(first, axis=0), counts)


def split_ngrams(ngrams: Ngrams, cuts: Sequence[int], seed: int) -> Iterator[Ngrams]:
    """The n-grams, cut just before each of these hashes."""
    places = np.searchsorted(hash_ngrams(ngrams.ids, seed), np.array(cuts, np.uint64))
    for first, last in itertools.pairwise([0, *places.tolist(), len(ngrams.ids)]):
        yield Ngrams(ngrams.ids[first:last], ngrams.counts[first:last])


def _starts_of_runs(rows: Array) -> Array:
    first: Array = np.arange(len(rows)) == 0
    for column in rows.T:
        first[1:] |= column[1:] != column[:-1]
    return first


@dataclass(frozen=True)
class _CorpusNgrams:
    writer: StageWriter
    vocabulary: Stage
    span: int
    seed: int

    def _blocks(self) -> list[tuple[int, int, int, int]]:
        bounds = self.writer.budget.bounds(places_of(self.vocabulary), 4 * self.span + 16)
        # A block owns the n-grams that start in it, so it reads a little past its end.
        return [
            (start, stop + self.span - 1, self.span, self.seed)
            for start, stop in itertools.pairwise(bounds)
        ]

    def estimate_distinct(self) -> int:
        """From a small share of the hashes. For a short corpus, a guess costs less."""
        if (places := places_of(self.vocabulary)) <= _PILOT_PLACES:
            return places // 2 + 1
        share = _PILOT_PLACES / places
        found = sum(_sizes(self.distinct("pilot", share, _PILOT_PLACES, counted=False)))
        return int(max(found, 1) / share)

    def distinct(self, step: str, share: float, expected: int, counted: bool) -> list[_Tallied]:
        """The n-grams in the lowest `share` of the hashes, in parts of equal ranges of hash."""
        count = -(-expected // self.writer.budget.share(expected, 4 * self.span + 24))
        limit, scratch = int(share * HASH_RANGE), self.writer.scratch
        bounds = [limit * index // count for index in range(count + 1)]
        add = functools.partial(add_ngrams, seed=self.seed)
        split = functools.partial(split_ngrams, seed=self.seed)
        empty = Ngrams(np.empty((0, self.span), np.int32), np.empty(0, np.int64))
        tallies = shuffle(
            self.writer,
            f"{step}-{limit:x}",
            Merging(empty, split, add),
            _collect,
            [(*block, limit, counted) for block in self._blocks()],
            bounds,
            functools.partial(_store_distinct, scratch, self.seed),
            task(token_ids, self.vocabulary),
        )
        parts = [_distinct_part(scratch, *keys) for keys in itertools.pairwise(bounds)]
        return list(zip(parts, tallies, strict=True))


def _collect(
    ids: TokenIds, start: int, stop: int, span: int, seed: int, limit: int, counted: bool
) -> Iterator[Ngrams]:
    found = ngrams_up_to(ids[start:stop], span, seed, np.uint64(limit - 1))
    yield add_ngrams([Ngrams(found, np.ones(len(found) * counted, np.int64))], seed)


def _distinct_part(scratch: Scratch, low: int, high: int) -> Part:
    return scratch.part(f"distinct-{low:x}-{high:x}")


def _store_distinct(
    scratch: Scratch, seed: int, parts: Sequence[Ngrams], low: int, high: int
) -> list[list[int]]:
    ngrams, counts = add_ngrams(parts, seed)
    _distinct_part(scratch, low, high).write(ngrams=ngrams, counts=counts)
    if not len(counts):
        return [[1, len(ngrams)]]
    return list(np.column_stack(np.unique(counts, return_counts=True)).tolist())


def _sizes(found: list[_Tallied]) -> list[int]:
    return [sum(ngrams for _, ngrams in tally) for _, tally in found]


def _smallest_hashes(
    ngrams: _CorpusNgrams, wanted: int, distinct: int
) -> tuple[list[Part], list[int]]:
    # Only the hashes that can make the sample are shuffled; the margin is many standard errors.
    share = min(1.0, (1.15 * wanted + 100) / distinct)
    while True:
        found = ngrams.distinct("ngrams", share, int(share * distinct) + 1, counted=False)
        sizes = _sizes(found)
        if sum(sizes) >= wanted or share == 1:
            return [part for part, _ in found], sizes
        share = min(1.0, 2 * share)


def _most_frequent(
    ngrams: _CorpusNgrams, wanted: int, distinct: int
) -> tuple[list[Part], list[int]]:
    found = ngrams.distinct("ngrams", 1.0, distinct, counted=True)
    tally: Counter[int] = Counter()
    for _, part_tally in found:
        tally.update(dict(part_tally))
    # Find the least count that is taken, and how many n-grams of just that count have room.
    ties = wanted
    for least in sorted(tally, reverse=True):
        if tally[least] >= ties:
            break
        ties -= tally[least]
    else:
        ties = tally[least]
    blocks = []
    for index, (part, part_tally) in enumerate(found):
        taken = min(ties, dict(part_tally).get(least, 0))
        blocks.append((part, least, taken, ngrams.writer.scratch.part(f"frequent-{index}")))
        ties -= taken
    return [block[-1] for block in blocks], run_blocks(ngrams.writer, "choose", _choose, blocks)


def _choose(part: Part, least: int, ties: int, output: Part) -> int:
    counts = part.read("counts")
    chosen = counts > least
    chosen[np.flatnonzero(counts == least)[:ties]] = True
    output.write(ngrams=part.read("ngrams")[chosen])
    return int(chosen.sum())
