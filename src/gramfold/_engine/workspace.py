"""Run stages once, in blocks that a repeated job skips, and write results of any size."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import DamageError
from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredArray, StoredSparse, digest
from gramfold._engine.blocks import (
    Lazy,
    bounds_of,
    even_bounds,
    is_sparse,
    per_block,
    shared,
    task,
)
from gramfold._engine.claim import Claim
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Resources, check_disk, return_freed_memory
from gramfold._engine.stage import (
    Part,
    Scratch,
    Stage,
    StageWriter,
    discard_stage,
    stage_damage,
    stage_folder,
)

Item = TypeVar("Item")
_MOST_IN_A_BATCH = 1000  # so that a task over many tiny files still ends soon

_WAVES = 8  # in which large scratch files are used up and removed, so that their disk serves again

Slices = list[tuple[Part, int, int]]
# Scratch files or folders, and the only blocks that read them.
Spent = Iterable[tuple[Sequence[Folder], Iterable[int]]]


def stage_name(
    kind: str, parameters: dict[str, Any], parents: Sequence[Stage | None] = (), revision: int = 1
) -> str:
    return f"{kind}-{digest(_identity(kind, parameters, parents, revision))}"


def _identity(
    kind: str, parameters: dict[str, Any], parents: Sequence[Stage | None], revision: int
) -> dict[str, Any]:
    names = [parent.name for parent in parents if parent]
    return {"kind": kind, "revision": revision, "parents": names, "parameters": parameters}


@dataclass
class Workspace:
    """The claimed folder in which one job keeps its stages, and what its workers offer."""

    root: Folder
    claim: Claim
    resources: Resources
    _checked: set[str] = field(default_factory=set, init=False)

    def repairing(self, work: Callable[[], Item], kept: Sequence[str] = ()) -> Item:
        """Run the work; where it meets a damaged stage, drop that stage and run it again.

        Damage to one of the `kept` stages is an error instead.
        """
        repaired = {"", *kept}
        while True:
            try:
                return work()
            except DamageError as error:
                if error.stage in repaired:
                    raise
                progress.say(f"repairing: {error.problem}")
                repaired.add(error.stage)
                discard_stage(self.root, error.stage)

    def finished(self, name: str) -> Stage | None:
        """The stage of this name, if it is finished and whole. A damaged one is removed."""
        stage = Stage.find(self.root, name)
        if stage and name not in self._checked and (found := stage_damage(self.root, name, False)):
            progress.say(f"repairing: {found[0].problem}")
            discard_stage(self.root, name)
            stage = None
        self._checked.add(name)
        return stage

    def stage(
        self,
        kind: str,
        write: Callable[[StageWriter], dict[str, Any]],
        *,
        parents: Sequence[Stage | None] = (),
        parameters: dict[str, Any],
        label: str | None = None,
        disk: float = 0,
        revision: int = 1,
    ) -> Stage:
        """Find or write a stage. `parameters` states every setting that changes it, and no other.

        `write` fills the stage, and returns the stage's summary. Raise `revision` whenever the
        same parents and parameters would give another result.
        """
        root, label = self.root, label or kind
        name = stage_name(kind, parameters, parents, revision)
        if stage := self.finished(name):
            (root / "scratch" / name).remove()
            progress.already_done(label)
            return stage
        if disk:
            written = stage_folder(root, name).size() + (root / "scratch" / name).size()
            check_disk(label, disk - written, root.free_space())
        with progress.step(label):
            self.claim.confirm()
            record = {**_identity(kind, parameters, parents, revision), "step": label}
            writer = StageWriter(root, name, record, self.resources.budget)
            summary = write(writer)
            self.claim.confirm()
            return writer.commit(summary)


def batches(items: Iterable[Item], sizes: Iterable[int], most: int) -> Iterator[list[Item]]:
    """Consecutive items, as many to a batch as fit."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if batch and (total + size > most or len(batch) == _MOST_IN_A_BATCH):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def run_blocks(
    writer: StageWriter,
    step: str,
    function: Callable[..., Any],
    blocks: Sequence[Sequence[Any]],
    *common: Any,
    spent: Spent = (),
) -> list[Any]:
    """Call `function(*common, *block)` for each block that is not marked; results are small JSON.

    `common` are tasks that load something large which all blocks need. Each runs once.
    What is `spent` is removed as soon as its blocks are done.
    """
    marking = functools.wraps(function)(functools.partial(_run_and_mark, function))
    tasks = [
        task(marking, writer.scratch, step, index, block, after=common)
        for index, block in enumerate(blocks)
    ]
    return run_marked(writer, step, tasks, spent)


def run_marked(
    writer: StageWriter, step: str, tasks: Sequence[Any], spent: Spent = ()
) -> list[Any]:
    """Compute the tasks, which mark themselves, except those that an earlier run marked."""
    return_freed_memory()
    results = writer.scratch.marked(step)
    if results:
        progress.say(f"resuming {step}: {len(results)} of {len(tasks)} blocks are already done")
    missing = {index: each for index, each in enumerate(tasks) if index not in results}
    removals = [
        task(_remove, places, after=[missing[index] for index in readers if index in missing])
        for places, readers in spent
    ]
    results.update(zip(missing, compute([*missing.values(), *removals]), strict=False))
    return [results[index] for index in range(len(tasks))]


def _remove(places: Sequence[Folder], *_results: Any) -> None:
    for place in places:
        place.remove()


def _run_and_mark(
    function: Callable[..., Any],
    scratch: Scratch,
    step: str,
    index: int,
    block: Sequence[Any],
    *common: Any,
) -> Any:
    try:
        result = function(*common, *block)
    except DamageError:
        # Dask repeats the finished tasks of a worker that has died, whose input may be spent.
        if index not in (results := scratch.marked(step)):
            raise
        return results[index]
    scratch.mark(step, index, result)
    return result


def assemble(
    writer: StageWriter, parts: Sequence[Part], **targets: tuple[StoredArray, Sequence[int]]
) -> None:
    """Join the parts' arrays into regular chunks, and remove the parts.

    Each keyword names an array of the parts, and gives its target and its length in each part.
    """
    blocks: list[tuple[StoredArray, int, Slices, str]] = []
    readers: list[list[int]] = [[] for _ in parts]
    for name, (target, sizes) in targets.items():
        starts = [0, *itertools.accumulate(sizes)]
        chunk_bytes = target.chunk_rows * target.dtype.itemsize * int(np.prod(target.shape[1:]))
        step = target.chunk_rows * writer.budget.share(len(target.chunks), chunk_bytes)
        bounds = even_bounds(len(target), step) if len(target) else []
        for start, stop in itertools.pairwise(bounds):
            slices = []
            for at in range(bisect.bisect(starts, start) - 1, bisect.bisect_left(starts, stop)):
                slices.append((parts[at], max(start - starts[at], 0), stop - starts[at]))
                readers[at].append(len(blocks))
            blocks.append((target, start, slices, name))
    spent = [
        ([parts[at].file for at in wave], {block for at in wave for block in readers[at]})
        for wave in in_waves(range(len(parts)))
    ]
    run_blocks(writer, "assemble", _assemble, blocks, spent=spent)


def _assemble(target: StoredArray, start: int, slices: Slices, name: str) -> None:
    pieces = [part.read(name, first, last) for part, first, last in slices]
    target.write(start, np.concatenate(pieces, dtype=target.dtype, casting="same_kind"))


def assemble_sparse(
    writer: StageWriter, target: StoredSparse, parts: Sequence[Part], sizes: Sequence[int]
) -> None:
    """Join parts that each hold consecutive rows, as `lengths`, `indices` and `data`."""
    lengths = [task(_row_lengths, wave) for wave in in_waves(parts)]
    run_blocks(writer, "indptr", _write_indptr, [(target,)], task(np.concatenate, after=[lengths]))
    assemble(writer, parts, data=(target.data, sizes), indices=(target.indices, sizes))


def in_waves(items: Sequence[Item]) -> list[Sequence[Item]]:
    """The items in a few runs of about equal length."""
    size = len(items) // _WAVES + 1
    return [items[first : first + size] for first in range(0, len(items), size)]


def _row_lengths(parts: Sequence[Part]) -> Array:
    return np.concatenate([part.read("lengths") for part in parts])


def _write_indptr(lengths: Array, target: StoredSparse) -> None:
    target.indptr.write(0, np.r_[0, np.cumsum(lengths, dtype=np.int64)])


def write_strings(writer: StageWriter, name: str, dimension: str, count: int, strings: Any) -> None:
    """Store the array that the task `strings` makes. Zarr takes a microsecond for each string."""
    target = writer.create(name, (count,), "str", (dimension,), compress=True)
    blocks = [(target, chunk * target.chunk_rows) for chunk in target.chunks]
    run_blocks(writer, f"{name}-strings", _write_chunk, blocks, strings)


def _write_chunk(values: Array, target: StoredArray, start: int) -> None:
    target.write(start, values[start : start + target.chunk_rows])


def write_matrix(
    writer: StageWriter, matrix: Lazy, column: str = "dimension", compress: bool = False
) -> None:
    """Store a lazy matrix, dense or sparse, as the stage's main result."""
    if is_sparse(matrix):
        sizes = run_marked(writer, "rows", per_block(_write_sparse, matrix, shared(writer.scratch)))
        parts = [writer.scratch.part(f"rows/{index}") for index in range(len(sizes))]
        stored = writer.create_sparse(matrix.shape, sum(sizes), matrix.dtype.name)
        assemble_sparse(writer, stored, parts, sizes)
        return
    step = writer.budget.rows(*matrix.shape)
    target = writer.create("matrix", matrix.shape, "float32", ("row", column), step, compress)
    if any(bound % target.chunk_rows for bound in bounds_of(matrix)[:-1]):
        matrix = matrix.rechunk({0: step}, method="tasks")
    place = shared((writer.scratch, target, np.array(bounds_of(matrix))))
    run_marked(writer, "rows", per_block(_write_dense, matrix, place))


def _write_dense(
    block: Array, place: tuple[Scratch, StoredArray, Array], block_id: tuple[int, int] = (0, 0)
) -> None:
    scratch, target, bounds = place
    target.write(int(bounds[block_id[0]]), block)
    scratch.mark("rows", block_id[0], None)


def _write_sparse(block: Sparse, scratch: Scratch, block_id: tuple[int, int] = (0, 0)) -> int:
    part = scratch.part(f"rows/{block_id[0]}")
    part.write(lengths=np.diff(block.indptr), indices=block.indices, data=block.data)
    scratch.mark("rows", block_id[0], int(block.nnz))
    return int(block.nnz)
