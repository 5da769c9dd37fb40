"""Token ids → the distinct n-grams with the smallest seeded hashes, in order of hash."""

import itertools
from typing import Any

import numpy as np

from gramfold._arrays.blocks import even_bounds, task, tree
from gramfold._arrays.execute import compute
from gramfold._errors import UsageError
from gramfold._kernels import sampling
from gramfold._kernels.sampling import HASH_RANGE, distinct_by_hash
from gramfold._kernels.types import Array
from gramfold._memory import check_disk
from gramfold._recipe import Layer
from gramfold._stages.workspace import Workspace, run_blocks
from gramfold._stages.writing import assemble
from gramfold._store.arrays import StoredArray
from gramfold._store.parts import Part
from gramfold._store.stage import Draft, Stage


def sample_stage(workspace: Workspace, tokens: Stage, layer: Layer, seed: int) -> Stage:
    ids, span = tokens.array("ids"), layer.span

    def write(draft: Draft) -> dict[str, Any]:
        step = draft.budget.share(len(ids), 4 * span + 16)
        # A block owns the n-grams that start in it, so it reads a little past its end.
        ranges = [
            (ids, a, b + span - 1) for a, b in itertools.pairwise(even_bounds(len(ids), step))
        ]
        sketches = [task(_sketch, *each, span, seed) for each in ranges]
        distinct = sampling.estimate_distinct(compute([tree(sketches, _join_sketches)])[0])
        if not distinct:
            raise UsageError(
                f"no line has {span} known words in a row; give longer lines, lower --min-count, "
                "or use a recipe for single words, such as words"
            )
        wanted = len(ids) if layer.samples == "all" else layer.samples
        needed = 0.9 * min(wanted, distinct) * (12 * span + 4 * layer.dim)
        written = draft.scratch.folder.size() + draft.folder.size()
        check_disk(f"span {span}", needed - written, draft.folder.free_space())
        # Only the hashes that can make the sample are shuffled; the margin is many standard errors.
        share = min(1.0, (1.15 * wanted + 100) / distinct)
        while True:
            parts, sizes = _distinct(draft, ranges, span, seed, share, int(share * distinct) + 1)
            if sum(sizes) >= wanted or share == 1:
                break
            share = min(1.0, 2 * share)
        rows = min(sum(sizes), wanted)
        target = draft.create("matrix", (rows, span), "int32", ("row", "slot"), 2**16)
        assemble(draft, target, parts, sizes, "ngrams")
        return {"rows": rows}

    parameters = {"span": span, "samples": layer.samples, "seed": seed}
    label = f"sample, span {span}"
    return workspace.stage(
        "sample", write, revision=1, parents=[tokens], parameters=parameters, label=label
    )


def _sketch(ids: StoredArray, start: int, stop: int, span: int, seed: int) -> Array:
    return sampling.sketch_ngrams(ids[start:stop], span, seed)


def _join_sketches(first: Array, second: Array) -> Array:
    return sampling.smallest_hashes(np.concatenate([first, second]))


def _distinct(
    draft: Draft, ranges: list[Any], span: int, seed: int, share: float, expected: int
) -> tuple[list[Part], list[int]]:
    """The distinct n-grams in the lowest `share` of the hashes, in parts of equal hash ranges."""
    most = draft.budget.share(expected, 4 * span + 24)
    count, limit = -(-expected // most), int(share * HASH_RANGE)
    uppers = np.array([limit * (index + 1) // count - 1 for index in range(count)], np.uint64)
    runs = [draft.scratch.part(f"run-{limit}-{index}") for index in range(len(ranges))]
    blocks = [(*each, span, seed, uppers, run) for each, run in zip(ranges, runs, strict=True)]
    run_blocks(draft, f"ngrams-{limit:x}", _collect, blocks)
    parts = [draft.scratch.part(f"distinct-{limit}-{index}") for index in range(count)]
    merges = [(runs, index, seed, most, part) for index, part in enumerate(parts)]
    return parts, run_blocks(draft, f"distinct-{limit:x}", _deduplicate, merges)


def _collect(
    ids: StoredArray, start: int, stop: int, span: int, seed: int, uppers: Array, run: Part
) -> None:
    found = sampling.ngrams_up_to(ids[start:stop], span, seed, uppers[-1])
    ngrams, hashes = distinct_by_hash(found, seed)
    run.write(ngrams=ngrams, bounds=np.r_[0, np.searchsorted(hashes, uppers, side="right")])


def _deduplicate(runs: list[Part], index: int, seed: int, most: int, output: Part) -> int:
    found, waiting = [], 0
    for run in runs:
        with run.reading() as read:
            found.append(read("ngrams", *read("bounds", index, index + 2)))
        waiting += len(found[-1])
        if waiting >= 1.5 * most or run is runs[-1]:
            found, waiting = [distinct_by_hash(np.concatenate(found), seed)[0]], 0
    output.write(ngrams=found[0])
    return len(found[0])
