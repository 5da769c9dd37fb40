"""A stage's place in the store: a plan, then blocks and scratch files, and last its record."""

import contextlib
import copy
import io
import json
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import IO, Any

import google_crc32c
import numpy as np

from gramfold._base.errors import DamageError
from gramfold._base.types import Array
from gramfold._engine.arrays import (
    METADATA,
    Compression,
    StoredArray,
    StoredSparse,
    digest,
    kind_of,
    missing,
    read_record,
    write_group,
    write_record,
)
from gramfold._engine.folder import Folder
from gramfold._engine.memory import Budget
from gramfold._engine.urls import version_of

_PAGE, _READ_AHEAD = 2**16, 2**14
_PREFIX = struct.Struct("<II")

SCRATCH_VERSION = 8  # an unfinished stage of another version is begun again
_CHUNK_BYTES = 2**22
_STRING_COST = 256  # in bytes of numbers, which take as long to read
_CSR = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}


def _checksums(content: Array) -> list[int]:
    return [google_crc32c.value(content[at : at + _PAGE]) for at in range(0, len(content), _PAGE)]


def write_arrays(stream: IO[bytes], arrays: dict[str, Array]) -> None:
    """Append arrays in the one form that scratch files have.

    That is two uint32 (the header's length and checksum), a JSON header, and the arrays' bytes.
    The header lists each array's type, shape and offset, and a checksum for each of its pages.
    """
    contents = [np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in arrays.values()]
    listing, offset = {}, 0
    for (name, array), content in zip(arrays.items(), contents, strict=True):
        listing[name] = [array.dtype.str, array.shape, offset, _checksums(content)]
        offset += len(content)
    header = json.dumps(listing).encode()
    stream.write(_PREFIX.pack(len(header), google_crc32c.value(header)) + header)
    for content in contents:
        stream.write(content.data)


class _ArrayReader:
    """Called with an array's name, it reads and checks only the pages of the rows asked for."""

    def __init__(self, stream: IO[bytes], damage: Callable[[], DamageError]) -> None:
        length, checksum = _PREFIX.unpack(stream.read(_PREFIX.size).ljust(_PREFIX.size, b"\1"))
        header = stream.read(length)
        if not header or google_crc32c.value(header) != checksum:
            raise damage()
        self._stream, self._damage, self._base = stream, damage, _PREFIX.size + length
        self.listing: dict[str, Any] = json.loads(header)

    def __call__(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        dtype, shape, offset, checksums = self.listing[name]
        start, stop, _ = slice(start, stop).indices(shape[0])
        row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        first, last = start * row_bytes // _PAGE, -(-stop * row_bytes // _PAGE)
        content = np.empty(min(last * _PAGE, shape[0] * row_bytes) - first * _PAGE, np.uint8)
        self._stream.seek(self._base + offset + first * _PAGE)
        size = self._stream.readinto(content)  # type: ignore[attr-defined]
        if size != len(content) or _checksums(content) != checksums[first:last]:
            raise self._damage()
        wanted = content[start * row_bytes - first * _PAGE : stop * row_bytes - first * _PAGE]
        return np.asarray(wanted.view(dtype).reshape(stop - start, *shape[1:]))


@dataclass(frozen=True)
class Part:
    """A scratch file, or a stretch of one, that carries one task's arrays to others."""

    folder: Folder
    name: str
    stage: str
    stretch: tuple[int, int] | None = None  # in bytes; it is fetched in one request

    @property
    def file(self) -> Folder:
        return self.folder / self.name

    def write(self, **arrays: Array) -> None:
        with self.folder.writing(self.name) as stream:
            write_arrays(stream, arrays)

    @contextlib.contextmanager
    def reading(self) -> Iterator[_ArrayReader]:
        """A function `read(name, start=0, stop=None)` over the open file."""
        try:
            if self.stretch:
                content = self.folder.read_range(self.name, *self.stretch)
                stream: IO[bytes] = io.BytesIO(content or b"")
            else:
                # With a buffer, one request brings the header, and all of a small file.
                stream = io.BufferedReader(self.folder.open(self.name), _READ_AHEAD)  # type: ignore[type-var]
        except FileNotFoundError:
            raise self._damage() from None
        with stream:
            yield _ArrayReader(stream, self._damage)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        with self.reading() as read:
            return read(name, start, stop)

    def read_all(self) -> dict[str, Array]:
        with self.reading() as read:
            return {name: read(name) for name in read.listing}

    def _damage(self) -> DamageError:
        return DamageError(f"{self.file} is missing or altered", self.stage)


def stage_folder(root: Folder, name: str) -> Folder:
    return root / "stages" / name


def discard_stage(root: Folder, name: str) -> None:
    # The mark goes first and the block marks next, so that no crash leaves a false "done".
    (stage_folder(root, name) / METADATA).remove()
    (root / "scratch" / name).remove()
    stage_folder(root, name).remove()


def _stamp(folder: Folder) -> str:
    """It changes with any file's size or time."""
    files = folder.files()
    return digest({name: version_of(files[name]) for name in files if name != METADATA})


def _metadata_checksum(folder: Folder, name: str) -> int:
    return zlib.crc32(folder.read(name) or b"")


@dataclass(frozen=True)
class Layout:
    """How an array is stored. These are the last fields of a `StoredArray`."""

    shape: tuple[int, ...]
    chunk_rows: int
    kind: str
    compressed: Compression


@dataclass(frozen=True)
class StageRecord:
    """What a stage's group says of it (docs/formats.md)."""

    kind: str
    revision: int = 0
    parents: Sequence[str] = ()
    parameters: dict[str, Any] = field(default_factory=dict)
    step: str = ""
    plan: dict[str, int] = field(default_factory=dict)
    complete: bool = False
    arrays: dict[str, Layout] = field(default_factory=dict)
    sparse_shape: Sequence[int] = ()
    summary: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, int] = field(default_factory=dict)  # the CRC-32 of each inner zarr.json
    seconds: float = 0
    stamp: str = ""

    @classmethod
    def read(cls, root: Folder, name: str) -> "StageRecord | None":
        if (fields := read_record(stage_folder(root, name), name)) is None:
            return None
        arrays = {
            array: Layout(**layout | {"shape": tuple(layout["shape"])})
            for array, layout in fields["arrays"].items()
        }
        return replace(cls(**fields), arrays=arrays)


@dataclass(frozen=True)
class Stage:
    """A finished stage."""

    folder: Folder
    name: str
    record: StageRecord = field(repr=False, compare=False)

    @classmethod
    def find(cls, root: Folder, name: str) -> "Stage | None":
        record = StageRecord.read(root, name)
        return cls(stage_folder(root, name), name, record) if record and record.complete else None

    @property
    def summary(self) -> dict[str, Any]:
        return self.record.summary

    def __contains__(self, name: str) -> bool:
        """Whether it has this array."""
        return name in self.record.arrays

    def sibling(self, name: str) -> "Stage":
        """Another finished stage of the same store."""
        return finished_stage(self.folder.parent.parent, name)

    def array(self, name: str) -> StoredArray:
        return StoredArray(self.folder / name, self.name, **vars(self.record.arrays[name]))

    def matrix(self) -> StoredArray | StoredSparse:
        """The stage's main result."""
        return self.array("matrix") if "matrix" in self else self.sparse()

    def sparse(self) -> StoredSparse:
        """The main result of a stage that is known to be sparse."""
        parts = (self.array(f"matrix/{name}") for name in ("indptr", "indices", "data"))
        rows, columns = self.record.sparse_shape
        return StoredSparse((rows, columns), *parts)

    def damage(self) -> list[DamageError]:
        found = [error for name in self.record.arrays for error in self.array(name).damage()]
        for name, checksum in self.record.metadata.items():
            if _metadata_checksum(self.folder, name) != checksum:
                found.append(DamageError(f"{self.folder / name} is missing or altered", self.name))
        return found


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
    suspected = suspicion(root, name).is_file() or _stamp(stage.folder) != stage.record.stamp
    return stage.damage() if thorough or suspected or stage.folder.size() < 2**24 else []


@dataclass(frozen=True)
class Scratch:
    """What tasks need to leave rebuildable files and block marks for an unfinished stage."""

    folder: Folder
    stage: str

    def part(self, name: str) -> Part:
        return Part(self.folder, name, self.stage)

    def mark(self, step: str, block: int, result: Any) -> None:
        self.folder.write_json(f"{step}-done/{block}", [result, digest(result)])

    def marked(self, step: str) -> dict[int, Any]:
        """The results of the step's finished blocks."""
        names = filter(str.isdigit, (self.folder / f"{step}-done").names())
        return {int(name): self._result(f"{step}-done/{name}") for name in names}

    def _result(self, mark: str) -> Any:
        with contextlib.suppress(TypeError, ValueError):
            result, checksum = self.folder.read_json(mark)
            if checksum == digest(result):
                return result
        raise DamageError(f"{self.folder / mark} is altered", self.stage)


class StageWriter:
    """A stage that is being written, new or resumed."""

    def __init__(self, root: Folder, name: str, identity: dict[str, Any], budget: Budget) -> None:
        self.folder = stage_folder(root, name)
        self.name = name
        self.scratch = Scratch(root / "scratch" / name, name)
        plan = earlier.plan if (earlier := StageRecord.read(root, name)) else {}
        # An earlier plan stands, whatever the workers now are, unless its blocks are far too big.
        if plan.get("scratch") != SCRATCH_VERSION or plan["block_bytes"] > 2 * budget.block_bytes:
            discard_stage(root, name)
            plan = {"scratch": SCRATCH_VERSION, **asdict(budget)}
        self.budget = Budget(plan["block_bytes"], plan["threads"])
        self._record = StageRecord(**identity, plan=plan)
        write_record(self.folder, asdict(self._record))

    def on_behalf_of(self, writers: Iterable["StageWriter"]) -> "StageWriter":
        """This writer, with a scratch folder for the work that serves just these stages."""
        joint, key = copy.copy(self), digest([each.name for each in writers])
        joint.scratch = Scratch(self.scratch.folder / key, self.name)
        return joint

    def create(
        self,
        name: str,
        shape: tuple[int, ...],
        kind: str,
        dimensions: tuple[str, ...],
        most_rows: int = 2**62,
        compress: Compression = False,
    ) -> StoredArray:
        """An array whose chunks have a power of two of rows, at most `most_rows`."""
        row_bytes = (
            _STRING_COST if kind == "str" else np.dtype(kind).itemsize * math.prod(shape[1:])
        )
        fitting = min(min(_CHUNK_BYTES, self.budget.block_bytes) // row_bytes, most_rows)
        rows = min(1 << max(fitting, 1).bit_length() - 1, max(shape[0], 1))
        self._record.arrays[name] = Layout(shape, rows, kind, compress)
        array = self.array(name)
        array.create(dimensions)
        return array

    def array(self, name: str) -> StoredArray:
        return Stage(self.folder, self.name, self._record).array(name)

    def write(self, name: str, values: Array, dimensions: tuple[str, ...]) -> None:
        """Store an array that is in memory."""
        kind = kind_of(values)
        self.create(name, values.shape, kind, dimensions, compress=kind == "str").write(0, values)

    def create_sparse(
        self, shape: tuple[int, int], entries: int, kind: str, index_kind: str = "int32"
    ) -> StoredSparse:
        write_group(self.folder / "matrix", {**_CSR, "shape": list(shape)})
        self._record = replace(self._record, sparse_shape=shape)
        most = max(entries // 64, 2**17)  # many tasks each read a small part of a small matrix
        compress: Compression = "blosc" if kind.startswith("int") else False
        return StoredSparse(
            shape,
            self.create("matrix/indptr", (shape[0] + 1,), "int64", ("row_bound",)),
            self.create("matrix/indices", (entries,), index_kind, ("entry",), most, compress),
            self.create("matrix/data", (entries,), kind, ("entry",), most, compress),
        )

    def commit(self, summary: dict[str, Any], seconds: float) -> Stage:
        metadata = {}
        for name in self.folder.files():
            if name.endswith(".partial"):  # left by a writer that was killed
                (self.folder / name).remove()
            elif name.endswith(f"/{METADATA}"):
                metadata[name] = _metadata_checksum(self.folder, name)
        record = replace(
            self._record,
            complete=True,
            summary=summary,
            metadata=metadata,
            seconds=round(seconds, 3),
            stamp=_stamp(self.folder),
        )
        write_record(self.folder, asdict(record))
        self.scratch.folder.remove()
        return Stage(self.folder, self.name, record)
