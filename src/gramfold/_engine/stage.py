"""A stage's place in the store: a plan, then blocks, and last a completion mark."""

import time
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.memory import Budget
from gramfold._engine.parts import Part
from gramfold._engine.records import digest, missing, read_record, write_group, write_record
from gramfold._errors import DamageError
from gramfold._files.folder import Folder
from gramfold._files.urls import version_of
from gramfold._types import Array

SCRATCH_VERSION = 3  # an unfinished stage of another version is begun again
_CHUNK_BYTES = 2**22
_LAYOUT = ("chunk_rows", "kind", "compressed")
_CSR = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}


def stage_folder(root: Folder, name: str) -> Folder:
    return root / "stages" / name


def discard_stage(root: Folder, name: str) -> None:
    # The mark goes first and the block marks next, so that no crash leaves a false "done".
    (stage_folder(root, name) / "zarr.json").remove()
    (root / "scratch" / name).remove()
    stage_folder(root, name).remove()


def _stamp(folder: Folder) -> str:
    files = folder.files()
    return digest({name: version_of(files[name]) for name in files if name != "zarr.json"})


def _metadata_checksum(folder: Folder, name: str) -> int:
    return zlib.crc32(folder.read(name) or b"")


@dataclass(frozen=True)
class Stage:
    """A finished stage."""

    folder: Folder
    name: str
    record: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def find(cls, root: Folder, name: str) -> "Stage | None":
        record = read_record(stage_folder(root, name), name)
        return (
            cls(stage_folder(root, name), name, record) if record and record["complete"] else None
        )

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.record["summary"])

    def sibling(self, name: str) -> "Stage":
        """Another finished stage of the same store."""
        return finished_stage(self.folder.parent.parent, name)

    def array(self, name: str) -> StoredArray:
        entry = self.record["arrays"][name]
        shape, layout = tuple(entry["shape"]), [entry[key] for key in _LAYOUT]
        return StoredArray(self.folder / name, self.name, shape, *layout)

    def matrix(self) -> StoredArray | StoredSparse:
        """The stage's main result."""
        if "matrix" in self.record["arrays"]:
            return self.array("matrix")
        return self.sparse()

    def sparse(self) -> StoredSparse:
        """The main result of a stage that is known to be sparse."""
        parts = (self.array(f"matrix/{name}") for name in ("indptr", "indices", "data"))
        rows, columns = self.record["sparse_shape"]
        return StoredSparse((rows, columns), *parts)

    def damage(self) -> list[DamageError]:
        found = [error for name in self.record["arrays"] for error in self.array(name).damage()]
        for name, checksum in self.record["metadata"].items():
            if _metadata_checksum(self.folder, name) != checksum:
                found.append(DamageError(f"{self.folder / name} is missing or altered", self.name))
        return found

    def looks_untouched(self) -> bool:
        """Whether every file has the size and time that it had when the stage was finished."""
        return bool(_stamp(self.folder) == self.record["stamp"])


def finished_stage(root: Folder, name: str) -> Stage:
    if (stage := Stage.find(root, name)) is None:
        raise missing(stage_folder(root, name), name, "is missing or unfinished")
    return stage


def suspicion(root: Folder, name: str) -> Folder:
    """A file by which a reader that met damage tells the next writer where to look."""
    return root / "scratch" / name / "damaged"


def stage_damage(root: Folder, name: str, thorough: bool) -> list[DamageError]:
    """What is wrong with a stage. Unless thorough, a large one is read only on suspicion."""
    try:
        stage = finished_stage(root, name)
    except DamageError as error:
        return [error]
    suspected = suspicion(root, name).is_file() or not stage.looks_untouched()
    return stage.damage() if thorough or suspected or stage.folder.size() < 2**24 else []


@dataclass(frozen=True)
class Scratch:
    """What tasks need to leave rebuildable files and block marks for an unfinished stage."""

    folder: Folder
    stage: str

    def part(self, name: str) -> Part:
        return Part(self.folder, name, self.stage)

    def save_state(self, name: str, state: dict[str, Array]) -> None:
        self.part(f"state-{name}").write(**state)

    def load_state(self, name: str) -> dict[str, Array] | None:
        """What an iterative solver last saved, if anything."""
        part = self.part(f"state-{name}")
        return part.read_all() if (self.folder / part.name).is_file() else None

    def mark(self, step: str, block: int, result: Any) -> None:
        write_record(self.folder / f"{step}-done" / str(block), {"result": result})

    def marked(self, step: str) -> dict[int, Any]:
        """The results of the step's finished blocks."""
        marks = self.folder / f"{step}-done"
        records = {int(name): read_record(marks / name, self.stage) for name in marks.names()}
        return {block: record["result"] for block, record in records.items() if record}


class Draft:
    """A stage that is being written, new or resumed."""

    def __init__(self, root: Folder, name: str, identity: dict[str, Any], budget: Budget) -> None:
        self.folder = stage_folder(root, name)
        self.name = name
        self.scratch = Scratch(root / "scratch" / name, name)
        self._started = time.perf_counter()
        plan = (read_record(self.folder, name) or {}).get("plan", {})
        # An earlier plan stands, whatever the workers now are, unless its blocks are far too big.
        if plan.get("scratch") != SCRATCH_VERSION or plan["block_bytes"] > 2 * budget.block_bytes:
            discard_stage(root, name)
            plan = {
                "scratch": SCRATCH_VERSION,
                "block_bytes": budget.block_bytes,
                "threads": budget.threads,
            }
        self.budget = Budget(plan["block_bytes"], plan["threads"])
        self._record = {**identity, "plan": plan, "complete": False, "arrays": {}}
        write_record(self.folder, self._record)

    def create(
        self,
        name: str,
        shape: tuple[int, ...],
        kind: str,
        dimensions: tuple[str, ...],
        most_rows: int = 2**62,
        compress: bool = False,
    ) -> StoredArray:
        """An array whose chunks have a power of two of rows, at most `most_rows`."""
        row_bytes = (64 if kind == "str" else np.dtype(kind).itemsize) * int(np.prod(shape[1:]))
        fitting = min(min(_CHUNK_BYTES, self.budget.block_bytes) // row_bytes, most_rows)
        rows = min(1 << max(fitting, 1).bit_length() - 1, max(shape[0], 1))
        array = StoredArray(self.folder / name, self.name, shape, rows, kind, compress)
        array.create(dimensions)
        self._record["arrays"][name] = {
            "shape": list(shape),
            **{k: getattr(array, k) for k in _LAYOUT},
        }
        return array

    def write(self, name: str, values: Array, dimensions: tuple[str, ...]) -> None:
        """Store an array that is in memory."""
        kind = "str" if values.dtype == object else values.dtype.name
        self.create(name, values.shape, kind, dimensions, compress=kind == "str").write(0, values)

    def create_sparse(self, shape: tuple[int, int], entries: int, kind: str) -> StoredSparse:
        write_group(self.folder / "matrix", {**_CSR, "shape": list(shape)})
        self._record["sparse_shape"] = list(shape)
        return StoredSparse(
            shape,
            self.create("matrix/indptr", (shape[0] + 1,), "int64", ("row_bound",)),
            self.create("matrix/indices", (entries,), "int32", ("entry",)),
            self.create("matrix/data", (entries,), kind, ("entry",)),
        )

    def commit(self, summary: dict[str, Any]) -> Stage:
        metadata = {}
        for name in self.folder.files():
            if name.endswith(".partial"):  # left by a writer that was killed
                (self.folder / name).remove()
            elif name.endswith("/zarr.json"):
                metadata[name] = _metadata_checksum(self.folder, name)
        self._record |= {
            "complete": True,
            "summary": summary,
            "metadata": metadata,
            "seconds": round(time.perf_counter() - self._started, 3),
            "stamp": _stamp(self.folder),
        }
        write_record(self.folder, self._record)
        self.scratch.folder.remove()
        return Stage(self.folder, self.name, self._record)
