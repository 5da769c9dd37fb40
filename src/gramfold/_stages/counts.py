"""Token ids → co-occurrence counts → the weighted word table."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._arrays.blocks import even_bounds, map_rows, shared, sum_blocks
from gramfold._errors import UsageError
from gramfold._kernels.counting import Rows, Window, add_runs, count_run, no_counts
from gramfold._kernels.sampling import keep_chances, subsample
from gramfold._kernels.types import LINE_END, Array
from gramfold._kernels.weighting import Weighting, column_statistic, weigh
from gramfold._memory import context_count, counts_disk
from gramfold._recipe import Recipe
from gramfold._stages.lazy import read_matrix
from gramfold._stages.workspace import Workspace, run_blocks
from gramfold._stages.writing import assemble_sparse, write_matrix
from gramfold._store.arrays import StoredArray, balanced_bounds
from gramfold._store.parts import Part
from gramfold._store.stage import Draft, Stage


def _count_tokens(ids: Array) -> int:
    return int(np.count_nonzero(ids != LINE_END))


@dataclass(frozen=True)
class _KeptTokens:
    """The stored ids as they are after subsampling."""

    ids: StoredArray
    counts: StoredArray
    tokens: int
    threshold: float
    seed: int

    def chances(self) -> Array:
        return keep_chances(self.counts[:], self.tokens, self.threshold)

    def with_margins(self, start: int, stop: int, index: int, reach: int) -> list[Array]:
        """Before, inside and after a range whose first token has this index in the corpus.

        A margin reaches a line end or holds `reach` tokens, however many are dropped.
        """
        chances, margin = self.chances(), 64 * reach
        while True:
            first, last = max(start - margin, 0), min(stop + margin, len(self.ids))
            before, inside, after = np.split(self.ids[first:last], [start - first, stop - first])
            indices = (index - _count_tokens(before), index, index + _count_tokens(inside))
            if self.threshold:
                before, inside, after = (
                    subsample(ids, at, chances, self.seed)
                    for ids, at in zip((before, inside, after), indices, strict=True)
                )
            end = np.array([LINE_END], np.int32)
            before = np.r_[end, before] if first == 0 else before
            after = np.r_[after, end] if last == len(self.ids) else after
            if all(len(ids) >= reach or LINE_END in ids for ids in (before, after)):
                return [before, inside, after]
            margin *= 8


def counts_stage(workspace: Workspace, tokens: Stage, recipe: Recipe) -> Stage:
    words = tokens.summary["words"]
    window = Window(
        words=words,
        contexts=context_count(recipe, words),
        size=recipe.window,
        linear=recipe.distance == "linear",
        separate=recipe.sides == "separate",
        edges=recipe.edges,
    )
    seed = recipe.seed if recipe.subsample else 0  # so that seeds share counts where they can
    ids, counts = tokens.array("ids"), tokens.array("counts")
    kept = _KeptTokens(ids, counts, tokens.summary["tokens"], recipe.subsample, seed)

    def write(draft: Draft) -> dict[str, Any]:
        runs = _count_runs(draft, kept, window)
        # The most entries that each row can have; the merged rows of one task must fit.
        entries = np.minimum(2 * window.size * counts[:] * kept.chances(), window.columns) + 1
        most = draft.budget.share(int(entries.sum()), 6)
        bounds = balanced_bounds(entries, most)
        parts = [draft.scratch.part(f"rows-{start}") for start in bounds[:-1]]
        tasks = [
            (runs, *rows, window.columns, most, part)
            for rows, part in zip(itertools.pairwise(bounds), parts, strict=True)
        ]
        sizes, largest = zip(*run_blocks(draft, "merge", _merge, tasks), strict=True)
        if not sum(sizes):
            raise UsageError(
                "no word has a neighbour: the corpus needs lines of two or more words"
                + (", or more text to outlast subsampling" if recipe.subsample else "")
            )
        kind = "int32" if max(largest) < 2**31 else "int64"
        assemble_sparse(draft, (words, window.columns), parts, sizes, kind)
        return {"entries": sum(sizes)}

    parameters = {**vars(window), "subsample": recipe.subsample, "seed": seed}
    disk = counts_disk(recipe, tokens.summary["tokens"], words) / 2  # refuse only a clear miss
    return workspace.stage(
        "counts", write, revision=1, parents=[tokens], parameters=parameters, disk=disk
    )


def _count_runs(draft: Draft, kept: _KeptTokens, window: Window) -> list[Part]:
    step = draft.budget.share(len(kept.ids), 4 + 2 * window.size)
    ranges = list(itertools.pairwise(even_bounds(len(kept.ids), step)))
    indices = [0] * len(ranges)
    if kept.threshold:
        sizes = run_blocks(draft, "number", _number, [(kept.ids, *each) for each in ranges])
        indices = [0, *itertools.accumulate(sizes[:-1])]
    runs = [draft.scratch.part(f"run-{start}") for start, _ in ranges]
    blocks = zip(ranges, indices, runs, strict=True)
    run_blocks(draft, "count", _count, [(kept, window, *at, *rest) for at, *rest in blocks])
    return runs


def _number(ids: StoredArray, start: int, stop: int) -> int:
    return _count_tokens(ids[start:stop])


def _count(kept: _KeptTokens, window: Window, start: int, stop: int, index: int, run: Part) -> None:
    before, inside, after = kept.with_margins(start, stop, index, window.size)
    ids = np.concatenate([before, inside, after])
    run.write(**count_run(ids, len(before), len(before) + len(inside), window)._asdict())


def _merge(
    runs: list[Part], start: int, stop: int, columns: int, most: int, output: Part
) -> list[int]:
    total, waiting, entries = no_counts(stop - start), [], 0
    for run in runs:
        with run.reading() as read:
            indptr = read("indptr", start, stop + 1)
            indices, data = (read(name, indptr[0], indptr[-1]) for name in ("indices", "data"))
        waiting.append(Rows(indptr - indptr[0], indices, data))
        entries += len(data) + 2 * len(indptr)
        if entries >= most or run is runs[-1]:
            total, waiting, entries = add_runs(total, waiting, columns), [], 0
    largest = int(total.data.max(initial=0))
    data = total.data.astype(np.min_scalar_type(-largest - 1))
    output.write(lengths=np.diff(total.indptr), indices=total.indices, data=data)
    return [len(data), largest]


def table_stage(workspace: Workspace, counts: Stage, recipe: Recipe) -> Stage:
    sides = recipe.normalize_table * (2 if recipe.sides == "separate" else 1)
    weighting = Weighting(recipe.weighting, recipe.smoothing, recipe.shift, sides)

    def write(draft: Draft) -> dict[str, Any]:
        matrix = read_matrix(counts.matrix(), draft.budget, entry_bytes=16)
        columns = shared(sum_blocks(column_statistic, matrix, weighting.kind))
        arguments = (columns, matrix.shape[0], shared(weighting))
        write_matrix(draft, map_rows(weigh, matrix, *arguments, dtype=np.float32, sparse=True))
        return {}

    return workspace.stage(
        "table",
        write,
        revision=1,
        parents=[counts],
        parameters=vars(weighting),
        label="weighting",
        disk=8 * counts.summary["entries"],
    )
