"""The portable file: one model's contents in a zip of Zarr groups (docs/formats.md).

People send these files to each other. So the writer passes on only listed fields and picked arrays,
and the reader trusts nothing: a checksum says nothing of whoever wrote it.
"""

import io
import math
import operator
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import IO, Any

import numpy as np

from gramfold._base.errors import DamageError, UnseenStoreError, UsageError
from gramfold._base.table import shortened_line
from gramfold._base.types import Array
from gramfold._engine.arrays import (
    StoredArray,
    StoredSparse,
    kind_of,
    read_group,
    read_record,
    write_group,
    write_record,
)
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._model.contents import Contents, InconsistencyError, for_queries, require
from gramfold._model.describe import describe, overview
from gramfold._model.migrate import FORMAT_VERSION, check_format
from gramfold._model.stack import Group, Layered, Matrix, StoredLayer
from gramfold._model.store import ModelRecord

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIX = ".gramfold"
HOW_TO_REPLACE = "Get a whole copy, or export the model again"

# What is passed on of a store's notes. None of these can hold a path, a pattern or any text.
_VERSIONS = ("gramfold", "python", "unicode", "icu")
_SUMMARIES = {
    "tokens": ("tokens", "types", "counts_from"),
    "svd": ("solver", "residual", "losses", "iterations", "converged"),
    "rotation": ("iterations", "converged"),
    "vectors": ("coverage", "shared_words", "most_moved"),
    "resample": ("stability",),
}
_IMPORTED_NAME = "vectors"  # in place of their file's

_CHUNK_BYTES = 2**22
_SPARSE_PARTS = ("indptr", "indices", "data")
_TYPICAL_STRING_BYTES = 16  # for the length of a chunk
_HELD_STRING_BYTES = 64  # what Python needs for one, beside its letters
_KINDS = ("str", "float16", "float32", "float64", "int8", "int32", "int64", "uint64")
_MOST_PARTS = 1000  # layers and groups; far beyond any use
# A local file up to this size is checked whole when it is opened, which takes a fifth of a second
# at most. Every file's members are also checked as they are read.
_CHECKED_AT_ONCE = 2**28
# Most of a real file is floats, which are not compressed. So this is many times what one needs.
_MEMORY_FOR_ANY_FILE, _MEMORY_PER_BYTE = 2**26, 32
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

_START = re.compile(rb"PK\x03\x04.{26}zarr\.json", re.DOTALL)
# How files of word2vec, GloVe and NumPy begin, which are read as such under any name.
_VECTORS = re.compile(
    rb"(?s)(\xef\xbb\xbf)?\d+ \d+ *\r?\n|\S+( -?\d+\.\d+(e-?\d+)?){3}|PK\x03\x04.{26}\w+\.npy"
)
_MEMBER_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field
_ROOM_FOR_EXTRA = 64  # bytes; ours is a zip64 field of 20


class DamagedFileError(DamageError):
    def __str__(self) -> str:
        return f"{self.problem}. {HOW_TO_REPLACE}"


def _damaged(file: Folder, detail: str) -> DamagedFileError:
    return DamagedFileError(f"{file} is truncated or altered ({detail})", "")


@dataclass(frozen=True, eq=False, repr=False)
class _ZipFolder:
    """A folder in a zip. For reading it keeps no file open, so that tasks can carry it."""

    file: Folder
    members: Mapping[str, zipfile.ZipInfo]  # those that can be read
    archive: zipfile.ZipFile | None = None  # where new ones go
    prefix: str = ""

    @property
    def url(self) -> str:
        return f"{self.file}/{self.prefix}".rstrip("/")

    def __repr__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "_ZipFolder":
        return replace(self, prefix=f"{self.prefix}{name}/")

    def read(self, name: str) -> bytes | None:
        """In one request; `zipfile` would read the table of contents again for every chunk."""
        if (member := self.members.get(path := self.prefix + name)) is None:
            return None
        start = member.header_offset
        most = _MEMBER_HEADER.size + len(path.encode()) + _ROOM_FOR_EXTRA + member.file_size
        if (stored := self.file.parent.read_range(self.file.name, start, start + most)) is None:
            raise UnseenStoreError(f"this process cannot see {self.file}", "")
        header = _MEMBER_HEADER.unpack_from(stored[:64].ljust(_MEMBER_HEADER.size))
        first = _MEMBER_HEADER.size + sum(header)
        content = stored[first : first + member.file_size]
        is_named = stored.startswith(path.encode(), _MEMBER_HEADER.size)
        if not is_named or zlib.crc32(content) != member.CRC:
            raise _damaged(self.file, f"the checksum of {path} fails")
        return content

    def writing(self, name: str) -> IO[bytes]:
        if self.archive is None:
            raise io.UnsupportedOperation(f"{self.file} is open for reading")
        member = zipfile.ZipInfo(self.prefix + name)  # undated, so equal models give equal files
        member.external_attr = 0o644 << 16
        return self.archive.open(member, "w")


def write_portable(contents: Contents, use_map: Array | None, stream: IO[bytes]) -> None:
    """Groups are named by their roles: a stage's key is a digest of settings that may be secret."""
    if use_map is not None:
        contents = replace(contents, stages={**contents.stages, "uses": Group({"matrix": use_map})})
    contents = for_queries(contents)
    recipe, corpus, terms = contents.recipe, contents.corpus, contents.terms
    if recipe.terms != "auto":  # the user's list may have terms that the corpus lacks
        recipe = replace(recipe, terms=tuple(terms.array("keys")[:]) if terms else ())
    groups, layers = dict(contents.stages), [layer.stages for layer in contents.layers]
    record = {
        "format": FORMAT_VERSION,
        "recipe": asdict(recipe),
        "corpus": {"fingerprint": corpus.fingerprint, "files": corpus.files, "bytes": corpus.bytes},
        "versions": _only(_VERSIONS, contents.versions),
        "stages": {role: role for role in groups},
        "layers": [{role: f"{role}-{at}" for role in own} for at, own in enumerate(layers)],
        "start_weight": contents.start_weight,
    }
    groups |= {f"{role}-{at}": own[role] for at, own in enumerate(layers) for role in own}
    name = _IMPORTED_NAME if contents.is_imported else contents.name
    with zipfile.ZipFile(stream, "w") as archive:
        root = _ZipFolder(Folder(""), {}, archive)
        write_group(root, {"gramfold_portable": FORMAT_VERSION})
        write_group(root / "models", {})
        write_record(root / "models" / name, record)
        write_group(root / "stages", {})
        for name, group in groups.items():
            assert isinstance(group, Group)
            summary = _only(_SUMMARIES.get(name.split("-")[0], ()), group.summary)
            _write_group(root / "stages" / name, group.arrays, summary)


def _only(keys: tuple[str, ...], values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


def _write_group(folder: _ZipFolder, arrays: dict[str, Matrix], summary: dict[str, Any]) -> None:
    layouts: dict[str, Any] = {}
    record: dict[str, Any] = {"summary": summary, "arrays": layouts}
    for name, array in arrays.items():
        if not isinstance(array, StoredSparse):
            layouts[name] = _write_array(folder / name, array)
            continue
        encoding = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        write_group(folder / name, {**encoding, "shape": array.shape})
        record["sparse_shape"] = array.shape
        for part in _SPARSE_PARTS:
            layouts[f"{name}/{part}"] = _write_array(folder / name / part, getattr(array, part))
    write_record(folder, record)


def _write_array(folder: _ZipFolder, values: Array | StoredArray) -> dict[str, Any]:
    kind = kind_of(values)
    value_bytes = _TYPICAL_STRING_BYTES if kind == "str" else values.dtype.itemsize
    chunks = math.prod(values.shape) * value_bytes // _CHUNK_BYTES + 1
    rows = max(1, math.ceil(len(values) / chunks))  # all equally long, since Zarr pads the last
    is_compressed = values.dtype.kind != "f"  # floats do not shrink
    target = StoredArray(folder, "", values.shape, rows, kind, is_compressed)
    target.create(("row", "column")[: values.ndim])
    for start in range(0, len(values), rows):
        target.write(start, values[start : start + rows])
    return {"shape": values.shape, "chunk_rows": rows, "kind": kind, "compressed": is_compressed}


@dataclass(frozen=True)
class _UntrustedArray(StoredArray):
    """A chunk unpacks to no more than its share of memory, and holds only possible values."""

    value_bytes: int = 0  # for strings, the most that they may have on average
    below: int | None = None  # for indices into another array, the length of that one

    def damaged(self, key: str, problem: str) -> DamageError:
        return DamagedFileError(f"{self.folder / key} {problem}", "")

    def read_file(self, key: str) -> bytes:
        stored = super().read_file(key)
        if self.compressed and not self._unpacks_to_its_size(stored[:-4]):
            problem = "is truncated or altered (it does not unpack to its stated size)"
            raise self.damaged(key, problem)
        return stored

    def _unpacks_to_its_size(self, packed: bytes) -> bool:
        """Zarr's codecs would allocate whatever the chunk asks for."""
        most = self.chunk_rows * math.prod(self.shape[1:]) * self.value_bytes
        unpacker = zstd.ZstdDecompressor()
        try:
            content = unpacker.decompress(packed, max_length=most + 1)
        except zstd.ZstdError:
            return False
        if not unpacker.eof or unpacker.unused_data:
            return False
        # Strings begin with their number.
        return self.kind != "str" or int.from_bytes(content[:4], "little") == self.chunk_rows

    def read_chunk(self, chunk: int) -> Array:
        rows = super().read_chunk(chunk)
        if not self._has_possible_values(rows):
            problem = "is truncated or altered (a value is impossible)"
            raise self.damaged(self.chunk_key(chunk), problem)
        return rows

    def _has_possible_values(self, rows: Array) -> bool:
        if self.kind in ("str", "int8"):
            return True
        if self.dtype.kind == "f":
            return bool(np.isfinite(rows).all())
        return bool(rows.min() >= 0 and (self.below is None or rows.max() < self.below))


class PortableFile:
    """An opened file, whose records describe one model: its `contents`."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        file = Folder.at(location)
        self._root = _ZipFolder(file, _list_members(file))
        self._size = sum(member.file_size for member in self._root.members.values())
        self._arrays: list[StoredArray] = []
        self._check_version()
        if is_local(file.url) and self._size <= _CHECKED_AT_ONCE:
            self._check_members()
        try:
            self.contents = self._read_model()
        except (DamagedFileError, UnseenStoreError):
            raise
        except DamageError as error:
            raise _damaged(file, error.problem) from None
        except _MALFORMED as error:
            is_worded = isinstance(error, InconsistencyError | UsageError)
            detail = shortened_line(str(error), 200) if is_worded else "a record is malformed"
            raise _damaged(file, detail) from None

    def verify(self) -> None:
        """Read every member and every chunk, and raise for the first that is damaged."""
        self._check_members()
        for array in self._arrays:
            for chunk in array.chunks:
                array.read_chunk(chunk)

    def _check_members(self) -> None:
        for path in self._root.members:
            self._root.read(path)

    def _check_version(self) -> None:
        file = self._root.file
        if (attributes := read_group(self._root)) is None:
            raise _damaged(file, "zarr.json is missing")
        if not isinstance(version := attributes.get("gramfold_portable"), int):
            raise UsageError(
                f"{file} is a zip, but no {SUFFIX} file; if it holds a store, unzip it"
            )
        check_format(file, "portable", version)

    def _record(self, path: str) -> dict[str, Any]:
        if (record := read_record(self._root / path, "")) is None:
            raise InconsistencyError(f"{path} is missing")
        return record

    def _read_model(self) -> Contents:
        found = (re.fullmatch(r"models/([^/]+)/zarr\.json", path) for path in self._root.members)
        names = [match[1] for match in found if match]
        require(len(names) == 1, "it does not hold exactly one model")
        record = ModelRecord.from_json(self._record(f"models/{names[0]}"))
        parts = len(record.layers) + len(record.stages) + len(record.recipe.groups)
        require(parts <= _MOST_PARTS, f"it has more than {_MOST_PARTS:,} layers and groups")
        records = {name: self._record(f"stages/{name}") for name in record.stage_names}

        layouts = [layout for each in records.values() for layout in each["arrays"].values()]
        memory = _MEMORY_FOR_ANY_FILE + _MEMORY_PER_BYTE * self._size
        fits = sum(map(_unpacked_bytes, layouts)) <= memory
        require(fits, "its arrays are far larger than a file of its size can hold")
        string_bytes = memory // sum(each["shape"][0] for each in layouts if each["kind"] == "str")
        [words] = records[record.stages["tokens"]]["arrays"]["words"]["shape"]
        groups = {name: self._group(name, records[name], string_bytes, words) for name in records}

        stages, *of_layers = (
            {role: groups[name] for role, name in roles.items()}
            for roles in (record.stages, *record.layers)
        )
        require(len(of_layers) == len(record.recipe.layers), "its layers are not its recipe's")
        arrays = Layered(stages, tuple(map(StoredLayer, record.recipe.layers, of_layers)))
        contents = for_queries(Contents.of(names[0], self._root.file.url, record, arrays))
        overview(describe(contents))  # which fails for a summary of the wrong types
        return contents

    def _group(self, name: str, record: dict[str, Any], string_bytes: int, words: int) -> Group:
        layouts = record["arrays"]
        require(isinstance(record["summary"], dict), f"stages/{name} has no summary")
        bounds = {"matrix": words}  # a matrix of whole numbers holds ranks
        if is_sparse := "matrix/data" in layouts:
            [entries] = layouts["matrix/data"]["shape"]
            bounds = {"matrix/indices": record["sparse_shape"][1], "matrix/indptr": entries + 1}
        arrays = {
            each: self._array(f"stages/{name}/{each}", layout, string_bytes, bounds.get(each))
            for each, layout in layouts.items()
        }
        if not is_sparse:
            return Group({**arrays}, record["summary"])
        rows, columns = map(operator.index, record["sparse_shape"])
        indptr, indices, data = (arrays[f"matrix/{part}"] for part in _SPARSE_PARTS)
        fits = indptr.shape == (rows + 1,) and indices.shape == data.shape
        is_whole = {indptr.kind, indices.kind} <= {"int32", "int64"}
        require(fits and is_whole, f"stages/{name} has a wrong shape or type")
        require(bool((np.diff(indptr[:]) >= 0).all()), f"the rows of {name} are out of order")
        return Group({"matrix": StoredSparse((rows, columns), indptr, indices, data)})

    def _array(
        self, path: str, layout: dict[str, Any], string_bytes: int, below: int | None
    ) -> StoredArray:
        shape, rows, kind = tuple(layout["shape"]), layout["chunk_rows"], layout["kind"]
        value_bytes = string_bytes if kind == "str" else np.dtype(kind).itemsize
        array = _UntrustedArray(
            self._root / path, "", shape, rows, kind, layout["compressed"], value_bytes, below
        )
        chunk_bytes = rows * math.prod(shape[1:]) * value_bytes + 4  # with its checksum
        for chunk in array.chunks:
            member = self._root.members.get(key := f"{path}/{array.chunk_key(chunk)}")
            if member is None:
                raise InconsistencyError(f"{key} is missing")
            is_whole = bool(array.compressed) or member.file_size == chunk_bytes
            require(is_whole, f"{key} has a wrong size")
        self._arrays.append(array)
        return array


def _unpacked_bytes(layout: dict[str, Any]) -> int:
    """What an array takes in memory. It must have a layout that can be read."""
    shape, rows, kind = layout["shape"], layout["chunk_rows"], layout["kind"]
    problem = "an array has an impossible layout"
    require(all(type(each) is int and each >= 0 for each in [*shape, rows]), problem)
    require(len(shape) == 1 or (len(shape) == 2 and shape[1] > 0 and kind != "str"), problem)
    require(1 <= rows <= max(shape[0], 1) and kind in _KINDS, problem)
    require(layout["compressed"] is not kind.startswith("float"), problem)
    value_bytes = _HELD_STRING_BYTES if kind == "str" else np.dtype(kind).itemsize
    return int(math.prod(shape) * value_bytes)


def is_portable(location: str | os.PathLike[str]) -> bool:
    """Whether this is a file that is named, or begins, as a portable file."""
    file = Folder.at(location)
    if not file.is_file():
        return False
    head = file.parent.read_range(file.name, 0, 256) or b""
    is_named = file.name.lower().endswith(SUFFIX)
    return bool(_START.match(head)) or (is_named and not _VECTORS.match(head))


def _list_members(file: Folder) -> dict[str, zipfile.ZipInfo]:
    try:
        with file.parent.open(file.name) as stream, zipfile.ZipFile(stream) as archive:
            listed, size = archive.infolist(), stream.seek(0, os.SEEK_END)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise _damaged(file, "it has no valid table of contents") from None
    if not all(0 <= each.header_offset < size for each in listed):
        raise _damaged(file, "a part is missing")
    if sum(each.file_size for each in listed) > size:
        raise _damaged(file, "its members are cut short, or were compressed by another program")
    return {each.filename: each for each in listed}
