"""Read a portable file: one model's part of a store in a zip (docs/portable-format.md)."""

import contextlib
import json
import math
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import IO, Any, NamedTuple, cast

import numpy as np

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.records import stage_names
from gramfold._engine.stage import Stage
from gramfold._errors import DamageError, UnseenStoreError, UsageError
from gramfold._files.folder import Folder
from gramfold._files.urls import is_local
from gramfold._recipe import from_mapping
from gramfold._store.portable_arrays import HOW_TO_REPLACE, DamagedFileError, PortableArray
from gramfold._store.portable_checks import (
    MOST_PARTS,
    InconsistencyError,
    check_model,
    require,
    unpacked_bytes,
)
from gramfold._store.store import Store
from gramfold._table import shortened_line

SUFFIX = ".gramfold"
VERSION = 2  # the highest that can be read
# A local file up to this size is checked whole when it is opened, which takes a fifth of a second
# at most. Every file's members are also checked as they are read.
_CHECKED_AT_ONCE = 2**28
# Most of a real file is floats, which are not compressed. So this is many times what one needs.
_MEMORY_FOR_ANY_FILE, _MEMORY_PER_BYTE = 2**26, 32
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)

_START = re.compile(rb"PK\x03\x04.{26}zarr\.json", re.DOTALL)
_VECTOR_FILES = {
    "word vectors in word2vec format": rb"(\xef\xbb\xbf)?\d+ \d+ *\r?\n",
    "word vectors in GloVe format": rb"\S+( -?\d+\.\d+(e-?\d+)?){3}",
    "NumPy arrays": rb"(?s)PK\x03\x04.{26}\w+\.npy",
}
_MEMBER_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field
_ROOM_FOR_EXTRA = 64  # bytes; ours is a zip64 field of 20
_LACKED = {
    "counts": "co-occurrence counts",
    "table": "weighted co-occurrence counts",
    "inputs": "input matrix",
    "svd": "context vectors",
    "refined": "context vectors",
    "svd1": "rows before rotation",
}


def _damaged(file: Folder, detail: str) -> DamagedFileError:
    return DamagedFileError(f"{file} is truncated or altered ({detail})", "")


class _Member(NamedTuple):
    offset: int  # of its header
    size: int
    checksum: int


@dataclass(frozen=True, repr=False)
class _Archived(Folder):
    """A folder inside the file, for reading. It keeps no file open, so tasks can carry it."""

    file: Folder
    members: Mapping[str, _Member] = field(compare=False)
    prefix: str = ""

    def __truediv__(self, name: str) -> "_Archived":
        return replace(self, url=super().__truediv__(name).url, prefix=f"{self.prefix}{name}/")

    def read(self, name: str) -> bytes | None:
        return bytes(self.content(name)) if self.prefix + name in self.members else None

    def open_whole(self, name: str) -> IO[bytes]:
        return BytesIO(self.content(name))

    def content(self, name: str) -> memoryview:
        path = self.prefix + name
        if (member := self.members.get(path)) is None:
            raise _damaged(self.file, f"{path} is missing")
        most = _MEMBER_HEADER.size + len(path.encode()) + _ROOM_FOR_EXTRA + member.size
        stored = self.file.parent.read_range(self.file.name, member.offset, member.offset + most)
        if stored is None:
            raise UnseenStoreError(f"this process cannot see {self.file}", "")
        header = _MEMBER_HEADER.unpack_from(stored[:64].ljust(_MEMBER_HEADER.size))
        content = memoryview(stored)[_MEMBER_HEADER.size + sum(header) :][: member.size]
        is_named = stored.startswith(path.encode(), _MEMBER_HEADER.size)
        if not is_named or zlib.crc32(content) != member.checksum:
            raise _damaged(self.file, f"the checksum of {path} fails")
        return content

    def files(self) -> dict[str, dict[str, Any]]:
        return {
            path.removeprefix(self.prefix): {"size": member.size}
            for path, member in self.members.items()
            if path.startswith(self.prefix)
        }

    def names(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.files()})


@dataclass(frozen=True)
class _PortableStage(Stage):
    """A stage of which the file may hold only the record."""

    file: Folder
    letters_per_string: int = 0
    words: int = 0  # of the model

    def array(self, name: str) -> StoredArray:
        if name not in self.record["arrays"]:
            raise lacking(self.file, _LACKED.get(self.record["kind"], "copy of the corpus"))
        array = vars(super().array(name))
        return PortableArray(
            **array, letters_per_string=self.letters_per_string, below=self._bound(name)
        )

    def _bound(self, name: str) -> int | None:
        """For an array of indices, the length of what they point into."""
        if name == "matrix/indices":
            return int(self.record["sparse_shape"][1])
        if name == "matrix/indptr":
            return int(self.record["arrays"]["matrix/data"]["shape"][0]) + 1
        is_sample = name == "matrix" and self.record["arrays"][name]["kind"].startswith("int")
        return self.words if is_sample else None

    def sibling(self, name: str) -> Stage:
        raise lacking(self.file, "copy of the corpus")

    def sparse(self) -> StoredSparse:
        self.array("matrix/data")  # names what is lacking
        matrix = super().sparse()
        if (np.diff(matrix.indptr[:]) < 0).any():
            raise _damaged(self.file, f"the rows of {self.name} are out of order")
        return matrix


def lacking(file: Folder, what: str) -> UsageError:
    return UsageError(
        f"{file} has no {what}: a {SUFFIX} file holds only what queries need, and nothing from "
        "which the corpus could be read back; open the model's store for this"
    )


class PortableStore(Store):
    """A portable file, read as a store of one model."""

    root: _Archived
    how_to_repair = HOW_TO_REPLACE

    def __init__(self, location: str | os.PathLike[str]) -> None:
        file = Folder.at(location)
        _refuse_other_kinds(file)
        self.root = _Archived(file.url, file, _list_members(file))
        if (version := _version_of(self.root)) > VERSION:
            raise UsageError(
                f"{file} has portable format {version}, and this gramfold reads formats up to "
                f"{VERSION}; upgrade gramfold to open it"
            )
        if is_local(file.url) and self.root.size() <= _CHECKED_AT_ONCE:
            for path in self.root.members:
                self.root.content(path)
        try:
            self._stages = self._checked_stages()
        except DamagedFileError:
            raise
        except DamageError as error:
            raise _damaged(file, error.problem) from None
        except _MALFORMED as error:
            is_worded = isinstance(error, InconsistencyError | UsageError)
            detail = shortened_line(str(error), 200) if is_worded else "a record is malformed"
            raise _damaged(file, detail) from None

    def _checked_stages(self) -> dict[str, Stage]:
        names = self.model_names()
        require(len(names) == 1, "it does not hold exactly one model")
        record = self.model_record(names[0]) or {}
        parts = len(record["layers"]) + len(record["stages"])
        require(parts <= MOST_PARTS, f"it has more than {MOST_PARTS:,} layers and groups")
        require("segments" not in record, "it names a corpus")
        stages = {name: self._find_stage(name) for name in stage_names(record)}
        memory = _MEMORY_FOR_ANY_FILE + _MEMORY_PER_BYTE * self.root.size()
        fits = sum(map(unpacked_bytes, stages.values())) <= memory
        require(fits, "its arrays are far larger than a file of its size can hold")
        arrays = [stage.array(name) for stage in stages.values() for name in stage.record["arrays"]]
        for array in arrays:
            require(array.ndim == 1 or array.kind != "str", "it has a table of strings")
            self._require_chunks(array)
        check_model(record, from_mapping(record["recipe"]), stages)
        letters = memory // sum(len(array) for array in arrays if array.kind == "str")
        words = stages[record["stages"]["tokens"]].summary["words"]
        return {
            name: _PortableStage(stage.folder, name, stage.record, self.root.file, letters, words)
            for name, stage in stages.items()
        }

    def _find_stage(self, name: str) -> Stage:
        if (found := Stage.find(self.root, name)) is None:
            raise _damaged(self.root.file, f"stages/{name} is missing")
        return found

    def _require_chunks(self, array: StoredArray) -> None:
        chunk_bytes = array.chunk_rows * math.prod(array.shape[1:]) * array.dtype.itemsize
        for chunk in range(-(-len(array) // array.chunk_rows)):
            path = f"{cast(_Archived, array.folder).prefix}c/{chunk}" + "/0" * (array.ndim - 1)
            require(path in self.root.members, f"{path} is missing")
            has_its_size = array.compressed or self.root.members[path].size == chunk_bytes + 4
            require(has_its_size, f"{path} has a wrong size")

    def stage(self, name: str) -> Stage:
        return self._stages[name]

    def damage(self, name: str, thorough: bool = True) -> list[DamageError]:
        stage, folder = self.stage(name), self.root / "stages" / name
        try:
            for path in folder.files():
                folder.content(path)
            if "matrix/data" in stage.record["arrays"]:
                stage.sparse()
        except DamagedFileError as error:
            return [error]
        return [error for each in stage.record["arrays"] for error in stage.array(each).damage()]

    def note_damage(self, name: str) -> None:
        """No build repairs a portable file, so there is nobody to tell."""


def _version_of(root: _Archived) -> int:
    with contextlib.suppress(*_MALFORMED, OverflowError):
        return int(json.loads(bytes(root.content("zarr.json")))["attributes"]["gramfold_portable"])
    raise UsageError(f"{root} is a zip, but no {SUFFIX} file; if it holds a store, unzip it")


def _head(file: Folder) -> bytes:
    return file.parent.read_range(file.name, 0, 256) or b""


def is_portable(location: str | os.PathLike[str]) -> bool:
    """Whether this is a file that is named, or begins, as a portable file."""
    file = Folder.at(location)
    if not file.is_file():
        return False
    return file.name.lower().endswith(SUFFIX) or bool(_START.match(_head(file)))


def _refuse_other_kinds(file: Folder) -> None:
    head = _head(file)
    for kind, start in _VECTOR_FILES.items():
        if re.match(start, head):
            raise UsageError(
                f"{file} holds {kind}, not a model; give a store or a {SUFFIX} file, or "
                "give the file the ending of its format"
            )
    if not is_portable(file.url):
        remedy = "unzip it if it holds one" if head[:2] == b"PK" else "gramfold build makes one"
        raise UsageError(f"{file} is not a {SUFFIX} file, and not a gramfold store; {remedy}")


def _list_members(file: Folder) -> dict[str, _Member]:
    try:
        with file.parent.open(file.name) as stream, zipfile.ZipFile(stream) as archive:
            listed, size = archive.infolist(), stream.seek(0, os.SEEK_END)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise _damaged(file, "it has no valid table of contents") from None
    if not all(0 <= each.header_offset < size for each in listed):
        raise _damaged(file, "a part is missing")
    if sum(each.file_size for each in listed) > size:
        raise _damaged(file, "its members are cut short, or were compressed by another program")
    return {each.filename: _Member(each.header_offset, each.file_size, each.CRC) for each in listed}
