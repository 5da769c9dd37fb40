"""A phrase layer's input: a sample of n-grams, and the vectors of their pieces side by side.

A uniform sample is the distinct n-grams with the smallest seeded hashes, so it never depends on the
blocks. The other choice is the most frequent n-grams, with ties by hash.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Summary
from gramfold._engine.blocks import task
from gramfold._engine.memory import Footprint, check_disk
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Part, Scratch, Stage, StageWriter
from gramfold._engine.workspace import assemble, run_blocks, write_matrix
from gramfold._fit.steps import Sizes, Step, in_role
from gramfold._linalg.jit import bare
from gramfold._linalg.projection import GRAM_COLUMNS
from gramfold._model import matrices
from gramfold._model.ids import TokenIds, places_of, token_ids
from gramfold._model.stack import Stack
from gramfold._text.kernels import HASH_RANGE, absorb

_MOST_STORED_BYTES = 10**9  # of a layer's input, unless the user asks for more
_LOOKUP_BYTES = 80  # for each word, to read the ids

Tally = dict[int, int]  # for each count, how many n-grams have it


def sample_step(layer: Layer, sizes: Sizes, seed: int) -> Step:
    """Rows × span: the words of each sampled n-gram, in order of hash."""
    span, is_frequent = layer.span, layer.sampling == "frequent" and layer.samples != "all"

    def write(writer: StageWriter, stack: Stack) -> Summary:
        places = places_of(stack.vocabulary)
        wanted = places if layer.samples == "all" else layer.samples
        distinct = functools.partial(_distinct, writer, stack.vocabulary, span, seed, is_frequent)
        if is_frequent:
            parts, lengths = _most_frequent(writer, *distinct(1.0), wanted)
        else:
            parts, lengths = _smallest_hashes(distinct, wanted, places)
        if not (rows := min(sum(lengths), wanted)):
            raise UsageError(
                f"no line has {span} known words in a row; give longer lines, lower `min_count`, "
                "or use a recipe for single words, such as refined"
            )
        needed = 0.9 * rows * (4 * span + 4 * layer.dim)  # by the rest of the layer
        check_disk(f"span {span}", needed - writer.folder.size(), writer.folder.free_space())
        target = writer.create("matrix", (rows, span), "int32", ("row", "slot"), 2**16)
        assemble(writer, parts, ngrams=(target, lengths))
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
    if len(ids) < span:
        return np.empty((0, span), np.int32)
    ngrams = np.lib.stride_tricks.sliding_window_view(ids, span)
    is_kept = hash_ngrams(ngrams, seed) <= largest
    for words in ngrams.T:
        is_kept &= words >= 0
    return np.asarray(ngrams[is_kept])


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


def _distinct(
    writer: StageWriter, vocabulary: Stage, span: int, seed: int, counted: bool, share: float
) -> tuple[list[Part], list[Tally]]:
    """The n-grams in the lowest `share` of the hashes, in parts of equal ranges of hash."""
    places, limit = places_of(vocabulary), int(share * HASH_RANGE)
    most = int(share * places) + 1
    count = -(-most // writer.budget.share(most, 4 * span + 24))
    bounds = [limit * index // count for index in range(count + 1)]
    add = functools.partial(add_ngrams, seed=seed)
    split = functools.partial(split_ngrams, seed=seed)
    empty = Ngrams(np.empty((0, span), np.int32), np.empty(0, np.int64))
    blocks = itertools.pairwise(writer.budget.bounds(places, 4 * span + 16))
    tallies = shuffle(
        writer,
        f"ngrams-{limit:x}",
        Merging(empty, split, add),
        _collect,
        [(*block, span, seed, limit, counted) for block in blocks],
        bounds,
        functools.partial(_store_distinct, writer.scratch, seed),
        task(token_ids, vocabulary),
    )
    parts = [_distinct_part(writer.scratch, *keys) for keys in itertools.pairwise(bounds)]
    return parts, list(map(dict, tallies))


def _collect(
    ids: TokenIds, start: int, stop: int, span: int, seed: int, limit: int, counted: bool
) -> Iterator[Ngrams]:
    # A block owns the n-grams that start in it, so it reads a little past its end.
    found = ngrams_up_to(ids[start : stop + span - 1], span, seed, np.uint64(limit - 1))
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


def _smallest_hashes(
    distinct_in: Callable[[float], tuple[list[Part], list[Tally]]], wanted: int, places: int
) -> tuple[list[Part], list[int]]:
    """Only the hashes that can make the sample are shuffled. A try that finds too few tells better
    how many n-grams are distinct."""
    distinct = places / 2
    while True:
        share = min(1.0, (1.15 * wanted + 100) / distinct)  # the margin is many standard errors
        parts, tallies = distinct_in(share)
        sizes = [sum(tally.values()) for tally in tallies]
        if sum(sizes) >= wanted or share == 1:
            return parts, sizes
        distinct = max(sum(sizes), 1) / share


def _most_frequent(
    writer: StageWriter, parts: list[Part], tallies: list[Tally], wanted: int
) -> tuple[list[Part], list[int]]:
    tally = sum(map(Counter, tallies), Counter[int]())
    # Find the least count that is taken, and how many n-grams of just that count have room.
    ties = wanted
    for least in sorted(tally, reverse=True):
        if tally[least] >= ties:
            break
        ties -= tally[least]
    else:
        least = 0  # all have room
    blocks = []
    for index, (part, own) in enumerate(zip(parts, tallies, strict=True)):
        taken = min(ties, own.get(least, 0))
        blocks.append((part, least, taken, writer.scratch.part(f"frequent-{index}")))
        ties -= taken
    return [block[-1] for block in blocks], run_blocks(writer, "choose", _choose, blocks)


def _choose(part: Part, least: int, ties: int, output: Part) -> int:
    counts = part.read("counts")
    chosen = counts > least
    chosen[np.flatnonzero(counts == least)[:ties]] = True
    output.write(ngrams=part.read("ngrams")[chosen])
    return int(chosen.sum())
