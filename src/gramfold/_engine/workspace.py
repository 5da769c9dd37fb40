"""Run stages once, in blocks that a repeated job skips, and write results of any size."""

import bisect
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import DamageError
from gramfold._base.types import Array, Sparse, Summary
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

# From the writers of some stages to their summaries. Both are keyed by the stages' numbers.
WriteTogether = Callable[[dict[int, StageWriter]], dict[int, Summary]]
Slices = list[tuple[Part, int, int]]
# Scratch files or folders, and the only blocks that read them.
Spent = Iterable[tuple[Sequence[Folder], Iterable[int]]]


@dataclass(frozen=True)
class Wanted:
    """A stage that is to be found or written."""

    kind: str
    parameters: dict[str, Any]  # every setting that changes the result, and no other
    parents: Sequence[Stage | None] = ()
    revision: int = 1  # raise it whenever the same parents and parameters give another result
    label: str = ""  # for progress and messages, in place of the kind
    disk: float = 0  # the bytes that must be free

    @property
    def step(self) -> str:
        return self.label or self.kind

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "revision": self.revision,
            "parents": [parent.name for parent in self.parents if parent],
            "parameters": self.parameters,
        }

    @property
    def name(self) -> str:
        return f"{self.kind}-{digest(self.identity)}"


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

    def stage(self, wanted: Wanted, write: Callable[[StageWriter], Summary]) -> Stage:
        """Find a stage, or let `write` fill it and return its summary."""
        return self.stages([wanted], lambda writers: {0: write(writers[0])})[0]

    def stages(self, wanted: Sequence[Wanted], write: WriteTogether) -> list[Stage]:
        """Find several stages, and let `write` fill all the missing ones in one go."""
        names = [each.name for each in wanted]
        missing: dict[int, Wanted] = {}
        stages: dict[str, Stage] = {}
        for name, each in zip(names, wanted, strict=True):
            if stage := self.finished(name):
                (self.root / "scratch" / name).remove()
                progress.already_done(each.step)
                stages[name] = stage
            else:
                missing[names.index(name)] = each  # a stage that is wanted twice has one writer
        if missing:
            stages |= {stage.name: stage for stage in self._write(missing, write)}
        return [stages[name] for name in names]

    def _write(self, wanted: dict[int, Wanted], write: WriteTogether) -> list[Stage]:
        step, budget = wanted[min(wanted)].step, self.resources.budget
        if disk := sum(each.disk for each in wanted.values()):
            written = sum(self._bytes_of(each.name) for each in wanted.values())
            check_disk(step, disk - written, self.root.free_space())
        with progress.step(step):
            self.claim.confirm()
            started = time.perf_counter()
            writers = {
                at: StageWriter(self.root, each.name, each.identity | {"step": each.step}, budget)
                for at, each in wanted.items()
            }
            summaries = write(writers)
            self.claim.confirm()
            seconds = {min(wanted): time.perf_counter() - started}  # counted once
            return [each.commit(summaries[at], seconds.get(at, 0)) for at, each in writers.items()]

    def _bytes_of(self, name: str) -> int:
        return stage_folder(self.root, name).size() + (self.root / "scratch" / name).size()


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


class Blocks(NamedTuple):
    """The tasks of one step, which mark themselves in their stage's scratch."""

    scratch: Scratch
    step: str
    tasks: Sequence[Any]
    spent: Spent = ()  # removed as soon as its blocks are done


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
    """
    return run_marked(blocks_of(writer, step, function, blocks, *common)._replace(spent=spent))[0]


def blocks_of(
    writer: StageWriter,
    step: str,
    function: Callable[..., Any],
    blocks: Sequence[Sequence[Any]],
    *common: Any,
) -> Blocks:
    """The tasks of `run_blocks`, for a graph that they share with other steps."""
    marking = functools.wraps(function)(functools.partial(_run_and_mark, function))
    tasks = [
        task(marking, writer.scratch, step, index, block, after=common)
        for index, block in enumerate(blocks)
    ]
    return Blocks(writer.scratch, step, tasks)


def run_marked(*steps: Blocks) -> list[list[Any]]:
    """Compute independent steps in one graph, except for the tasks that an earlier run marked."""
    return_freed_memory()
    results = [scratch.marked(step) for scratch, step, *_ in steps]
    missing: dict[tuple[int, int], Any] = {}  # by the numbers of the step and of the task
    removals = []
    for number, (_, step, tasks, spent) in enumerate(steps):
        if done := results[number]:
            progress.say(f"resuming {step}: {len(done)} of {len(tasks)} blocks are already done")
        missing |= {(number, at): each for at, each in enumerate(tasks) if at not in done}
        for places, readers in spent:
            unfinished = [tasks[at] for at in readers if at not in done]
            removals.append(task(_remove, places, after=unfinished))
    for (number, at), result in zip(missing, compute([*missing.values(), *removals]), strict=False):
        results[number][at] = result
    return [[found[at] for at in range(len(found))] for found in results]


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
    run_marked(assembly(writer, parts, **targets))


def assembly(
    writer: StageWriter, parts: Sequence[Part], **targets: tuple[StoredArray, Sequence[int]]
) -> Blocks:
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
    return blocks_of(writer, "assemble", _assemble, blocks)._replace(spent=spent)


def _assemble(target: StoredArray, start: int, slices: Slices, name: str) -> None:
    pieces = [part.read(name, first, last) for part, first, last in slices]
    target.write(start, np.concatenate(pieces, dtype=target.dtype, casting="same_kind"))


def sparse_assembly(
    writer: StageWriter, target: StoredSparse, parts: Sequence[Part], sizes: Sequence[int]
) -> tuple[Blocks, Blocks]:
    """Join parts that each hold consecutive rows, as `lengths`, `indices` and `data`.

    The second step removes the parts, so it must run after the first.
    """
    lengths = [task(_row_lengths, wave) for wave in in_waves(parts)]
    joined = task(np.concatenate, after=[lengths])
    return (
        blocks_of(writer, "indptr", _write_indptr, [(target,)], joined),
        assembly(writer, parts, data=(target.data, sizes), indices=(target.indices, sizes)),
    )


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
        tasks = per_block(_write_sparse, matrix, shared(writer.scratch))
        [sizes] = run_marked(Blocks(writer.scratch, "rows", tasks))
        parts = [writer.scratch.part(f"rows/{index}") for index in range(len(sizes))]
        stored = writer.create_sparse(matrix.shape, sum(sizes), matrix.dtype.name)
        for blocks in sparse_assembly(writer, stored, parts, sizes):
            run_marked(blocks)
        return
    step = writer.budget.rows(*matrix.shape)
    target = writer.create("matrix", matrix.shape, "float32", ("row", column), step, compress)
    if any(bound % target.chunk_rows for bound in bounds_of(matrix)[:-1]):
        matrix = matrix.rechunk({0: step}, method="tasks")
    place = shared((writer.scratch, target, np.array(bounds_of(matrix))))
    run_marked(Blocks(writer.scratch, "rows", per_block(_write_dense, matrix, place)))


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
