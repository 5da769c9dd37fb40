"""Stored matrices, dense and CSR. A chunk that is missing or altered is an error, never zeros.

They are Zarr arrays, whose chunks are rows followed by a CRC-32C. The Zarr library is not used: it
takes a missing chunk for zeros, copies each one three times on its way, and is slow to import.

Zarr groups whose attributes hold one checksummed record.
"""

import hashlib
import itertools
import json
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from gramfold._base.errors import DamageError, ReplacedError, UnseenStoreError
from gramfold._base.types import Array, Sparse
from gramfold._engine.folder import Folder

_ZSTD_LEVEL = -5  # a third quicker than level 1, and still a tenth of the trigram matrix
_ROW_COST = 128  # in entries: a sparse row also costs the dense row that it is projected to


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def write_group(folder: Folder, attributes: dict[str, Any]) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    folder.write_json("zarr.json", metadata)


def write_record(folder: Folder, record: dict[str, Any]) -> None:
    write_group(folder, {**record, "checksum": digest(record)})


def read_record(folder: Folder, stage: str) -> dict[str, Any] | None:
    try:
        metadata = folder.read_json("zarr.json")
        if metadata is None:
            return None
        record = dict(metadata["attributes"])
        if record.pop("checksum") == digest(record):
            return record
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise DamageError(f"{folder / 'zarr.json'} is altered", stage)


def stage_names(record: dict[str, Any]) -> list[str]:
    """Every stage that a model points to."""
    groups = [record["stages"], *record["layers"]]
    names = [name for group in groups for name in group.values()]
    return list(dict.fromkeys([*record.get("segments", []), *names]))


def missing(place: Folder, stage: str, state: str = "is missing") -> DamageError:
    """The error for a stage, or a file in it, that is not there: lost, or pruned on purpose."""
    problem, folder = f"{place} {state}", place
    while folder.name not in (stage, ""):
        folder = folder.parent
    if folder.name and folder.read("zarr.json") is None:
        root = folder.parent.parent
        if not root.exists():
            return UnseenStoreError(f"this process cannot see {root}", stage)
        models = root / "models"
        records = [read_record(models / name, "") for name in models.names()]
        if not any(stage in stage_names(record) for record in records if record):
            return ReplacedError(problem, stage)
    return DamageError(problem, stage)


def _checksum(content: Array | bytes) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(4, "little")


def _compress(chunk: Array) -> bytes:
    import numcodecs

    content = numcodecs.VLenUTF8().encode(chunk) if chunk.dtype == object else chunk
    return bytes(numcodecs.Zstd(_ZSTD_LEVEL).encode(content))


def _decompress(content: Array, out: Array) -> None:
    import numcodecs

    if out.dtype == object:
        out[:] = numcodecs.VLenUTF8().decode(numcodecs.Zstd().decode(content))
    else:
        numcodecs.Zstd().decode(content, out)


def _named(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name, "configuration": configuration}


@dataclass(frozen=True)
class StoredArray:
    """A Zarr array that is chunked by rows. Reads are checked; one writer owns each chunk."""

    folder: Folder
    stage: str
    shape: tuple[int, ...]
    chunk_rows: int
    kind: str  # a NumPy type's name, or "str"
    compressed: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind == "str" else self.kind)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def create(self, dimensions: tuple[str, ...]) -> None:
        """Write the metadata unless it is there: a resumed stage keeps its finished chunks."""
        if self.folder.read("zarr.json") is None:
            self.folder.write_json("zarr.json", self._metadata(dimensions))

    def _metadata(self, dimensions: tuple[str, ...]) -> dict[str, Any]:
        is_text = self.kind == "str"
        as_bytes = _named("vlen-utf8") if is_text else _named("bytes", endian="little")
        compressors = [_named("zstd", level=_ZSTD_LEVEL, checksum=False)] if self.compressed else []
        chunk_shape = [int(length) for length in (self.chunk_rows, *self.shape[1:])]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [int(length) for length in self.shape],
            "data_type": "string" if is_text else self.kind,
            "chunk_grid": _named("regular", chunk_shape=chunk_shape),
            "chunk_key_encoding": _named("default", separator="/"),
            "fill_value": "" if is_text else self.dtype.type(0).item(),
            "codecs": [as_bytes, *compressors, {"name": "crc32c"}],
            "attributes": {},
            "dimension_names": list(dimensions),
        }

    def write(self, start: int, values: Array) -> None:
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != len(self)):
            raise AssertionError("two writers of one chunk would lose each other's rows")
        for first in range(0, len(values), self.chunk_rows):
            chunk = np.ascontiguousarray(values[first : first + self.chunk_rows], self.dtype)
            if missing := self.chunk_rows - len(chunk):
                filler = "" if self.kind == "str" else 0
                chunk = np.r_[chunk, np.full((missing, *self.shape[1:]), filler, self.dtype)]
            content: Any = _compress(chunk) if self.compressed else chunk.reshape(-1).view(np.uint8)
            with self.folder.writing(self._file((start + first) // self.chunk_rows)) as stream:
                stream.write(memoryview(content))
                stream.write(_checksum(content))

    def _file(self, chunk: int) -> str:
        return "/".join(["c", str(chunk)] + ["0"] * (self.ndim - 1))

    def _damage(self, file: str, problem: str) -> DamageError:
        return DamageError(f"{self.folder / file} {problem}", self.stage)

    def __getitem__(self, selection: Any) -> Array:
        rows, *others = selection if type(selection) is tuple else (selection,)
        wanted = range(len(self))[rows]
        if isinstance(wanted, int):
            return np.asarray(self[wanted : wanted + 1][(0, *others)])
        if wanted.step != 1:
            return self.take(np.array(wanted, np.int64))[(slice(None), *others)]
        first, last = wanted.start // self.chunk_rows, -(-wanted.stop // self.chunk_rows)
        chunks = range(first, last if wanted else first)
        out = np.empty((len(chunks), self.chunk_rows, *self.shape[1:]), self.dtype)
        for chunk, place in zip(chunks, out, strict=True):
            self._read_chunk(chunk, place)
        start = wanted.start - first * self.chunk_rows
        return out.reshape(-1, *self.shape[1:])[(slice(start, start + len(wanted)), *others)]

    def _read_chunk(self, chunk: int, out: Array) -> None:
        file = self._file(chunk)
        try:
            stream = self.folder.open_whole(file)
        except FileNotFoundError:
            raise missing(self.folder / file, self.stage) from None
        with stream:
            if self.compressed:
                stored = np.frombuffer(stream.read(), np.uint8)
                content, checksum = stored[:-4], stored[-4:].tobytes()
            else:
                content = out.reshape(-1).view(np.uint8)
                stream.readinto(content)  # type: ignore[attr-defined]
                checksum = stream.read(5)
        if not len(content) or checksum != _checksum(content):
            raise self._damage(file, "is truncated or altered (its checksum fails)")
        if self.compressed:
            _decompress(content, out)

    def take(self, rows: Array) -> Array:
        """The given rows, reading only their chunks, one at a time."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        chunks = rows // self.chunk_rows
        for chunk in np.unique(chunks).tolist():
            start = chunk * self.chunk_rows
            block = self[start : start + self.chunk_rows]
            out[chunks == chunk] = block[rows[chunks == chunk] - start]
        return out

    def damage(self) -> list[DamageError]:
        """Read every chunk, and say what is wrong with each."""
        found, place = [], np.empty((self.chunk_rows, *self.shape[1:]), self.dtype)
        for chunk in range(-(-len(self) // self.chunk_rows)):
            try:
                self._read_chunk(chunk, place)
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

        blocks, places = [self[0:0]], [np.empty(0, np.int64)]
        for start, stop in itertools.pairwise(sparse_bounds([self], self.data.chunk_rows)):
            inside = np.flatnonzero((rows >= start) & (rows < stop))
            if len(inside):
                blocks.append(self[start:stop][rows[inside] - start])
                places.append(inside)
        return scipy.sparse.vstack(blocks, format="csr")[np.argsort(np.concatenate(places))]


def sparse_bounds(matrices: list[StoredSparse], entries: int) -> list[int]:
    """Bounds of row blocks in which the matrices together hold about this many non-zeros."""
    lengths = np.sum([np.diff(matrix.indptr[:]) for matrix in matrices], axis=0)
    return balanced_bounds(lengths + _ROW_COST, entries)


def balanced_bounds(costs: Array, most: float) -> list[int]:
    """Cut a list into stretches of equal cost, each about `most` or less."""
    totals = np.cumsum(costs)
    count = max(1, int(np.ceil(totals[-1] / most)))
    cuts = np.searchsorted(totals, totals[-1] * np.arange(1, count) / count) + 1
    return sorted({0, len(costs), *np.minimum(cuts, len(costs)).tolist()})
