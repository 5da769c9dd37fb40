"""Token ids → a phrase layer's n-grams, in order of their seeded hashes.

A uniform sample is the distinct n-grams with the smallest hashes. The other choice is the most
frequent n-grams, with ties by hash.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._engine.blocks import task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Need, check_disk
from gramfold._engine.parts import Part
from gramfold._engine.shuffle import Merging, shuffle
from gramfold._engine.stage import Draft, Scratch, Stage
from gramfold._engine.workspace import Kind, Workspace, run_blocks
from gramfold._engine.writing import assemble
from gramfold._errors import UsageError
from gramfold._phrases import kernels
from gramfold._phrases.kernels import Ngrams
from gramfold._recipe import Layer
from gramfold._text.ids import TokenIds, places_of, token_ids
from gramfold._tokens.sampling import HASH_RANGE
from gramfold._types import Array

SAMPLE = Kind("sample", revision=1)
_LOOKUP_BYTES = 80  # for each word, to read the ids


def sample_need(layer: Layer, rows: int, tokens: int, words: int) -> Need:
    shuffled = tokens if layer.sampling == "frequent" else rows
    disk = 4 * layer.span * (rows + 2 * shuffled)
    return Need(f"sample, span {layer.span}", _LOOKUP_BYTES * words, disk=disk)


def sample_stage(workspace: Workspace, vocabulary: Stage, layer: Layer, seed: int) -> Stage:
    span, is_frequent = layer.span, layer.sampling == "frequent" and layer.samples != "all"

    def write(draft: Draft) -> dict[str, Any]:
        ngrams = _CorpusNgrams(draft, vocabulary, span, seed)
        distinct = ngrams.estimate_distinct()
        if not distinct:
            raise UsageError(
                f"no line has {span} known words in a row; give longer lines, lower --min-count, "
                "or use a recipe for single words, such as words"
            )
        wanted = places_of(vocabulary) if layer.samples == "all" else layer.samples
        needed = 0.9 * min(wanted, distinct) * (12 * span + 4 * layer.dim)
        written = draft.scratch.folder.size() + draft.folder.size()
        check_disk(f"span {span}", needed - written, draft.folder.free_space())
        choose = _most_frequent if is_frequent else _smallest_hashes
        parts, sizes = choose(ngrams, wanted, distinct)
        rows = min(sum(sizes), wanted)
        target = draft.create("matrix", (rows, span), "int32", ("row", "slot"), 2**16)
        assemble(draft, target, parts, sizes, "ngrams")
        return {"rows": rows}

    parameters: dict[str, Any] = {"span": span, "samples": layer.samples, "seed": seed}
    parameters |= {"sampling": "frequent"} if is_frequent else {}
    label = f"sample, span {span}"
    return workspace.stage(SAMPLE, write, parents=[vocabulary], parameters=parameters, label=label)


@dataclass(frozen=True)
class _CorpusNgrams:
    draft: Draft
    vocabulary: Stage
    span: int
    seed: int

    def _blocks(self) -> list[tuple[int, int, int, int]]:
        bounds = self.draft.budget.bounds(places_of(self.vocabulary), 4 * self.span + 16)
        # A block owns the n-grams that start in it, so it reads a little past its end.
        return [
            (start, stop + self.span - 1, self.span, self.seed)
            for start, stop in itertools.pairwise(bounds)
        ]

    def estimate_distinct(self) -> int:
        ids = task(token_ids, self.vocabulary)
        sketches = [task(_sketch, *block, after=[ids]) for block in self._blocks()]
        return kernels.estimate_distinct(compute([tree(sketches, _join_sketches)])[0])

    def distinct(self, share: float, expected: int, counted: bool) -> list[tuple[Part, Any]]:
        """The n-grams in the lowest `share` of the hashes, in parts of equal ranges of hash.

        With each part comes a tally: pairs of a count, and how many of its n-grams have it.
        """
        count = -(-expected // self.draft.budget.share(expected, 4 * self.span + 24))
        limit, scratch = int(share * HASH_RANGE), self.draft.scratch
        bounds = [limit * index // count for index in range(count + 1)]
        add = functools.partial(kernels.add_ngrams, seed=self.seed)
        split = functools.partial(kernels.split_ngrams, seed=self.seed)
        tallies = shuffle(
            self.draft,
            f"ngrams-{limit:x}",
            Merging(kernels.no_ngrams(self.span), split, add),
            _collect,
            [(*block, limit, counted) for block in self._blocks()],
            bounds,
            functools.partial(_store_distinct, scratch, self.seed),
            task(token_ids, self.vocabulary),
        )
        parts = [_distinct_part(scratch, *keys) for keys in itertools.pairwise(bounds)]
        return list(zip(parts, tallies, strict=True))


def _sketch(start: int, stop: int, span: int, seed: int, ids: TokenIds) -> Array:
    return kernels.sketch_ngrams(ids[start:stop], span, seed)


def _join_sketches(first: Array, second: Array) -> Array:
    return kernels.smallest_hashes(np.concatenate([first, second]))


def _collect(
    ids: TokenIds, start: int, stop: int, span: int, seed: int, limit: int, counted: bool
) -> Iterator[Ngrams]:
    found = kernels.ngrams_up_to(ids[start:stop], span, seed, np.uint64(limit - 1))
    yield kernels.add_ngrams([Ngrams(found, np.ones(len(found) * counted, np.int64))], seed)


def _distinct_part(scratch: Scratch, low: int, high: int) -> Part:
    return scratch.part(f"distinct-{low:x}-{high:x}")


def _store_distinct(
    scratch: Scratch, seed: int, parts: Sequence[Ngrams], low: int, high: int
) -> list[list[int]]:
    ngrams, counts = kernels.add_ngrams(parts, seed)
    _distinct_part(scratch, low, high).write(ngrams=ngrams, counts=counts)
    if not len(counts):
        return [[1, len(ngrams)]]
    return list(np.column_stack(np.unique(counts, return_counts=True)).tolist())


def _smallest_hashes(
    ngrams: _CorpusNgrams, wanted: int, distinct: int
) -> tuple[list[Part], list[int]]:
    # Only the hashes that can make the sample are shuffled; the margin is many standard errors.
    share = min(1.0, (1.15 * wanted + 100) / distinct)
    while True:
        found = ngrams.distinct(share, int(share * distinct) + 1, counted=False)
        sizes = [size for _, [[_, size]] in found]
        if sum(sizes) >= wanted or share == 1:
            return [part for part, _ in found], sizes
        share = min(1.0, 2 * share)


def _most_frequent(
    ngrams: _CorpusNgrams, wanted: int, distinct: int
) -> tuple[list[Part], list[int]]:
    found = ngrams.distinct(1.0, distinct, counted=True)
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
        blocks.append((part, least, taken, ngrams.draft.scratch.part(f"frequent-{index}")))
        ties -= taken
    return [block[-1] for block in blocks], run_blocks(ngrams.draft, "choose", _choose, blocks)


def _choose(part: Part, least: int, ties: int, output: Part) -> int:
    counts = part.read("counts")
    chosen = counts > least
    chosen[np.flatnonzero(counts == least)[:ties]] = True
    output.write(ngrams=part.read("ngrams")[chosen])
    return int(chosen.sum())
