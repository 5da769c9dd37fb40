"""Stored matrices, dense and CSR. A chunk that is missing or altered is an error, never zeros."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from gramfold._errors import DamageError
from gramfold._kernels.types import Array, Sparse
from gramfold._store.folder import Folder
from gramfold._urls import is_local

_CONFIG: Any = {"write_empty_chunks": True}  # so that an absent chunk always means damage
_ROW_COST = 128  # in entries: a sparse row also costs the dense row that it is projected to


class _StrictStore(WrapperStore[Any]):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await self._store.get(key, prototype, byte_range)
        if value is None and key.startswith("c/"):
            raise KeyError(key)
        return value

    def get_sync(self, key: str, **options: Any) -> Any:  # the path of newer Zarr releases
        value = self._store.get_sync(key, **options)
        if value is None and key.startswith("c/"):
            raise KeyError(key)
        return value


def _zarr_store(folder: Folder, read_only: bool) -> Any:
    if is_local(folder.url):
        return LocalStore(folder.url, read_only=read_only)
    return _remote_store(folder.url, read_only)


@functools.lru_cache(maxsize=256)
def _remote_store(url: str, read_only: bool) -> Any:
    return FsspecStore.from_url(url, read_only=read_only)


@dataclass(frozen=True)
class StoredArray:
    """A Zarr array that is chunked by rows. Reads are checked; one writer owns each chunk."""

    folder: Folder
    stage: str
    shape: tuple[int, ...]
    chunk_rows: int
    kind: str  # a NumPy type's name, or "str"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind == "str" else self.kind)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def create(self, dimensions: tuple[str, ...], compress: bool = False) -> None:
        """Write the metadata unless it is there: a resumed stage keeps its finished chunks."""
        if self.folder.read("zarr.json") is None:
            zarr.create_array(
                _zarr_store(self.folder, read_only=False),
                shape=self.shape,
                chunks=(self.chunk_rows, *self.shape[1:]),
                dtype=str if self.kind == "str" else self.kind,
                compressors=[ZstdCodec(level=1), Crc32cCodec()] if compress else [Crc32cCodec()],
                dimension_names=dimensions,
                zarr_format=3,
            )

    def write(self, start: int, values: Array) -> None:
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != len(self)):
            raise AssertionError("two writers of one chunk would lose each other's rows")
        array = zarr.open_array(_zarr_store(self.folder, False), mode="r+", zarr_format=3)
        zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, _CONFIG))[start:stop] = values

    def _open(self) -> Any:
        store = _StrictStore(_zarr_store(self.folder, read_only=True))
        try:
            array = zarr.open_array(store, mode="r", zarr_format=3)
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise self._damage("zarr.json", "is missing or altered") from error
        same_type = self.kind == "str" or array.dtype == self.dtype
        if (array.shape, array.chunks[0]) != (self.shape, self.chunk_rows) or not same_type:
            raise self._damage("zarr.json", "is altered")
        return array

    def _damage(self, file: str, problem: str) -> DamageError:
        return DamageError(f"{self.folder / file} {problem}", self.stage)

    def __getitem__(self, selection: Any) -> Array:
        try:
            return np.asarray(self._open()[selection], self.dtype)
        except (KeyError, ValueError, RuntimeError) as error:
            rows = np.arange(len(self))[selection[0] if type(selection) is tuple else selection]
            found = self.damage(np.unique(rows // self.chunk_rows).tolist())
            raise (found[0] if found else error) from None

    def take(self, rows: Array) -> Array:
        """The given rows, reading only their chunks, one at a time."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        chunks = rows // self.chunk_rows
        for chunk in np.unique(chunks).tolist():
            start = chunk * self.chunk_rows
            block = self[start : start + self.chunk_rows]
            out[chunks == chunk] = block[rows[chunks == chunk] - start]
        return out

    def damage(self, chunks: list[int] | None = None) -> list[DamageError]:
        """Read the given chunks, or all, and say what is wrong with each."""
        try:
            array = self._open()
        except DamageError as error:
            return [error]
        found = []
        for chunk in range(-(-len(self) // self.chunk_rows)) if chunks is None else chunks:
            file = "/".join(["c", str(chunk)] + ["0"] * (self.ndim - 1))
            try:
                array[chunk * self.chunk_rows : (chunk + 1) * self.chunk_rows]
            except KeyError:
                found.append(self._damage(file, "is missing"))
            except (ValueError, RuntimeError):
                found.append(self._damage(file, "is truncated or altered (its checksum fails)"))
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
        wanted = range(len(self))[rows]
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
        is_whole = range(self.shape[1])[columns] == range(self.shape[1])
        return block if is_whole else block[:, columns]

    def take(self, rows: Array) -> Sparse:
        import scipy.sparse

        blocks, places = [self[0:0]], [np.empty(0, np.int64)]
        for start, stop in itertools.pairwise(self.bounds(self.data.chunk_rows)):
            inside = np.flatnonzero((rows >= start) & (rows < stop))
            if len(inside):
                blocks.append(self[start:stop][rows[inside] - start])
                places.append(inside)
        return scipy.sparse.vstack(blocks, format="csr")[np.argsort(np.concatenate(places))]

    def bounds(self, entries: int) -> list[int]:
        """Bounds of row blocks that hold about this many non-zeros each."""
        return balanced_bounds(np.diff(self.indptr[:]) + _ROW_COST, entries)


def balanced_bounds(costs: Array, most: float) -> list[int]:
    """Cut a list into stretches of equal cost, each about `most` or less."""
    totals = np.cumsum(costs)
    count = max(1, int(np.ceil(totals[-1] / most)))
    cuts = np.searchsorted(totals, totals[-1] * np.arange(1, count) / count) + 1
    return sorted({0, len(costs), *np.minimum(cuts, len(costs)).tolist()})
