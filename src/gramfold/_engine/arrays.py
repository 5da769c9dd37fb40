"""Zarr on our folders: groups that hold checksummed records, and dense and CSR matrices.

A chunk that is missing or altered is an error, never zeros.
"""

import asyncio
import contextlib
import functools
import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, Literal, NoReturn, Protocol, Self

import numpy as np
import zarr
import zarr.abc.store
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.storage import StorePath

from gramfold._base.errors import DamageError, GramfoldError, ReplacedError, UnseenStoreError
from gramfold._base.types import Array, Sparse
from gramfold._engine.event_loops import result_of
from gramfold._engine.folder import Folder

METADATA = "zarr.json"
# What Zarr raises for metadata that it cannot parse.
_MALFORMED = (AssertionError, AttributeError, KeyError, RecursionError, TypeError, ValueError)
_ZSTD_LEVEL = -5  # a third quicker than level 1, and still a tenth of the trigram matrix
# True is zstd. Blosc halves counts and their columns, about as quickly as a disk would take them.
Compression = bool | Literal["blosc"]
ROW_COST = 128  # in entries: a sparse row also costs the dense row that it is projected to


class Files(Protocol):
    """Where Zarr's files lie: a `Folder`, or a folder in an archive."""

    @property
    def url(self) -> str: ...
    def __truediv__(self, name: str) -> Self: ...
    def read(self, name: str) -> bytes | None: ...
    def writing(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]: ...


class _FolderStore(zarr.abc.store.Store):
    """A store whose files appear whole, and whose `read` may refuse a missing or altered one.

    Zarr's own stores answer None for a missing chunk, which it then takes for zeros.
    """

    supports_writes = True
    supports_deletes = supports_listing = False

    def __init__(self, folder: Files, read: Callable[[str], bytes | None]) -> None:
        super().__init__()
        self._folder, self._read = folder, read
        self._writing, self._is_closed = threading.Lock(), False

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: object = None
    ) -> Buffer | None:
        assert byte_range is None, "only shards are read in parts"
        content = await asyncio.to_thread(self._read, key)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def set(self, key: str, value: Buffer) -> None:
        def write() -> None:
            with self._writing:
                if not self._is_closed:
                    with self._folder.writing(key) as stream:
                        stream.write(value.as_numpy_array().data)

        await asyncio.to_thread(write)

    def close(self) -> None:
        """Zarr works on threads of its own, which must write nothing after Ctrl-C."""
        with self._writing:
            self._is_closed = True

    def _unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a record names every file, so nothing is searched for")

    exists = get_partial_values = delete = list = list_prefix = list_dir = _unsupported


def write_group(folder: Files, attributes: dict[str, Any]) -> None:
    """Make a group, or replace its attributes in one step. Its members stay."""
    with _FolderStore(folder, folder.read) as store:
        zarr.Group(zarr.AsyncGroup.from_dict(StorePath(store), {})).update_attributes(attributes)


def read_group(folder: Files) -> dict[str, Any] | None:
    """A group's attributes, or None if it is absent. Those of a malformed group are empty."""
    if (metadata := folder.read(METADATA)) is None:
        return None
    try:
        return zarr.Group.open(_FolderStore(folder, {METADATA: metadata}.get)).attrs.asdict()
    except _MALFORMED:
        return {}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def write_record(folder: Files, record: dict[str, Any]) -> None:
    write_group(folder, {**record, "checksum": digest(record)})


def read_record(folder: Files, stage: str) -> dict[str, Any] | None:
    """The record, or None if it is absent. `stage` is the one to blame if it is altered."""
    record = read_group(folder)
    if record is not None and record.pop("checksum", None) != digest(record):
        raise DamageError(f"{folder / METADATA} is altered", stage)
    return record


def missing(place: Folder, stage: str, state: str = "is missing") -> DamageError:
    """The error for a stage, or a file in it, that is not there: lost, or pruned on purpose."""
    problem, folder = f"{place} {state}", place
    while folder.name not in (stage, ""):
        folder = folder.parent
    if folder.name and folder.read(METADATA) is None:
        root = folder.parent.parent
        if not root.exists():
            return UnseenStoreError(f"this process cannot see {root}", stage)
        models = root / "models"
        if stage not in json.dumps([read_record(models / name, "") for name in models.names()]):
            return ReplacedError(problem, stage)
    return DamageError(problem, stage)


def kind_of(values: Any) -> str:
    """The name by which a record knows an array's type."""
    return "str" if values.dtype == object else str(values.dtype.name)


@functools.lru_cache(maxsize=256)
def _zarr_metadata(
    shape: tuple[int, ...], chunk_rows: int, kind: str, compressed: Compression
) -> Any:
    """Zarr's metadata for this layout, from an empty array that it makes in memory."""
    compressors: dict[Compression, list[Any]] = {
        False: [],
        True: [ZstdCodec(level=_ZSTD_LEVEL)],
        "blosc": [BloscCodec(cname="lz4", shuffle="shuffle")],
    }
    return zarr.create_array(
        {},
        shape=tuple(map(int, shape)),
        chunks=tuple(map(int, (chunk_rows, *shape[1:]))),
        dtype=kind,
        compressors=[*compressors[compressed], Crc32cCodec()],
        zarr_format=3,
    ).metadata


@dataclass(frozen=True)
class StoredArray:
    """A Zarr array that is chunked by rows. Reads are checked; one writer owns each chunk.

    Zarr gets the layout from here, and not from the array's own metadata, which has no checksum.
    It is asked for one chunk at a time, so that its copies stay small beside a block.
    """

    folder: Files
    stage: str
    shape: tuple[int, ...]
    chunk_rows: int
    kind: str  # a NumPy type's name, or "str"
    compressed: Compression = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind == "str" else self.kind)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def chunks(self) -> range:
        return range(-(-len(self) // self.chunk_rows))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def _metadata(self) -> Any:
        return _zarr_metadata(self.shape, self.chunk_rows, self.kind, self.compressed)

    @contextlib.contextmanager
    def _opened(self, metadata: Any) -> Iterator["zarr.AsyncArray[Any]"]:
        with _FolderStore(self.folder, self.read_file) as store:
            config: Any = {"write_empty_chunks": True}
            yield zarr.AsyncArray(metadata, StorePath(store), config)

    def create(self, dimensions: tuple[str, ...]) -> None:
        """Write the metadata alone, so that a resumed stage keeps its finished chunks."""
        with self._opened(replace(self._metadata, dimension_names=dimensions)) as array:
            result_of(array.update_attributes({}))

    def write(self, start: int, values: Array) -> None:
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != len(self)):
            raise AssertionError("two writers of one chunk would lose each other's rows")
        with self._opened(self._metadata) as array:
            for first in range(start, stop, self.chunk_rows):
                chunk = np.asarray(values[first - start :][: self.chunk_rows], self.dtype)
                result_of(array.setitem(slice(first, first + len(chunk)), chunk))

    def chunk_key(self, chunk: int) -> str:
        """The name of a chunk's file."""
        return str(self._metadata.encode_chunk_key((chunk, 0)[: self.ndim]))

    def damaged(self, key: str, problem: str) -> DamageError:
        return DamageError(f"{self.folder / key} {problem}", self.stage)

    def read_file(self, key: str) -> bytes:
        """A chunk as it is stored."""
        if (content := self.folder.read(key)) is None:
            raise missing(Folder((self.folder / key).url), self.stage)
        return content

    def read_chunk(self, chunk: int) -> Array:
        wanted = slice(chunk * self.chunk_rows, (chunk + 1) * self.chunk_rows)
        try:
            with self._opened(self._metadata) as array:
                rows = result_of(array.getitem(wanted))
        except GramfoldError:
            raise
        except ValueError:  # from a codec
            problem = "is truncated or altered (its checksum fails)"
            raise self.damaged(self.chunk_key(chunk), problem) from None
        return np.asarray(rows, self.dtype)

    def __getitem__(self, selection: Any) -> Array:
        rows, *others = selection if type(selection) is tuple else (selection,)
        wanted = range(len(self))[rows]
        if isinstance(wanted, int):
            return np.asarray(self[wanted : wanted + 1][(0, *others)])
        if wanted.step != 1:
            return self.take(np.array(wanted, np.int64))[(slice(None), *others)]
        out, filled = np.empty((len(wanted), *self.shape[1:]), self.dtype), 0
        while filled < len(out):
            chunk, skipped = divmod(wanted.start + filled, self.chunk_rows)
            found = self.read_chunk(chunk)[skipped:][: len(out) - filled]
            out[filled : filled + len(found)] = found
            filled += len(found)
        return out[(slice(None), *others)]

    def take(self, rows: Array) -> Array:
        """The given rows, reading only their chunks."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")  # which is quick for rows that are in order
        rows, first = np.asarray(rows)[order], 0
        while first < len(rows):
            chunk = int(rows[first]) // self.chunk_rows
            start = chunk * self.chunk_rows
            last = int(np.searchsorted(rows, start + self.chunk_rows))
            out[order[first:last]] = self.read_chunk(chunk)[rows[first:last] - start]
            first = last
        return out

    def damage(self) -> list[DamageError]:
        """Read every chunk, and say what is wrong with each."""
        found = []
        for chunk in self.chunks:
            try:
                self.read_chunk(chunk)
            except DamageError as error:
                found.append(error)
        return found


@dataclass(frozen=True)
class StoredSparse:
    """A CSR matrix in anndata's encoding."""

    shape: tuple[int, int]
    indptr: StoredArray
    indices: StoredArray
    data: StoredArray
    ndim = 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: Any) -> Sparse:
        import scipy.sparse

        rows, columns = selection if type(selection) is tuple else (selection, slice(None))
        wanted: Any = range(len(self))[rows]
        if isinstance(wanted, int):
            wanted = range(wanted, wanted + 1)
        first, last = (min(wanted), max(wanted) + 1) if wanted else (0, 0)
        indptr = self.indptr[first : last + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        block = scipy.sparse.csr_matrix(
            (self.data[entries], self.indices[entries], indptr - indptr[0]),
            (last - first, self.shape[1]),
        )
        block = block if wanted.step == 1 else block[:: wanted.step]
        is_whole = columns in (slice(None), slice(0, self.shape[1]))
        return block if is_whole else block[:, columns]

    def take(self, rows: Array) -> Sparse:
        import scipy.sparse

        starts, stops = np.split(self.indptr.take(np.r_[rows, rows + 1]), 2)
        indptr = np.r_[0, np.cumsum(stops - starts)]
        entries = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], stops - starts)
        arrays = self.data.take(entries), self.indices.take(entries), indptr
        return scipy.sparse.csr_matrix(arrays, (len(rows), self.shape[1]))


def sparse_bounds(matrices: list[StoredSparse], entries: int) -> list[int]:
    """Bounds of row blocks in which the matrices together hold about this many non-zeros."""
    lengths = np.sum([np.diff(matrix.indptr[:]) for matrix in matrices], axis=0)
    return balanced_bounds(lengths + ROW_COST, entries)


def balanced_bounds(costs: Array, most: float) -> list[int]:
    """Cut a list into stretches of equal cost, each about `most` or less."""
    totals = np.cumsum(costs)
    count = max(1, int(np.ceil(totals[-1] / most)))
    cuts = np.searchsorted(totals, totals[-1] * np.arange(1, count) / count) + 1
    return sorted({0, len(costs), *np.minimum(cuts, len(costs)).tolist()})
