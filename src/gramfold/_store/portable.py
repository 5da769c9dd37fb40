"""Read a portable file: one model's part of a store in a zip (docs/portable-format.md)."""

import contextlib
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import IO, Any, NamedTuple

from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.stage import Stage
from gramfold._errors import DamageError, UnseenStoreError, UsageError
from gramfold._files.folder import Folder
from gramfold._files.urls import is_local
from gramfold._store.store import Store

SUFFIX = ".gramfold"
VERSION = 1
# A local file up to this size is checked whole when it is opened, which takes a fifth of a second
# at most. Every file's members are also checked as they are read.
_CHECKED_AT_ONCE = 2**28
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


class DamagedFileError(DamageError):
    def __str__(self) -> str:
        return f"{self.problem}. Get a whole copy, or export the model again"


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

    def array(self, name: str) -> StoredArray:
        if name not in self.record["arrays"]:
            raise lacking(self.file, _LACKED.get(self.record["kind"], "copy of the corpus"))
        return super().array(name)

    def sibling(self, name: str) -> Stage:
        raise lacking(self.file, "copy of the corpus")

    def sparse(self) -> StoredSparse:
        self.array("matrix/data")  # names what is lacking
        return super().sparse()


def lacking(file: Folder, what: str) -> UsageError:
    return UsageError(
        f"{file} has no {what}: a {SUFFIX} file holds only what queries need, and nothing from "
        "which the corpus could be read back; open the model's store for this"
    )


class PortableStore(Store):
    """A portable file, read as a store of one model."""

    root: _Archived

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

    def stage(self, name: str) -> Stage:
        if (found := Stage.find(self.root, name)) is None:
            raise _damaged(self.root.file, f"stages/{name} is missing")
        return _PortableStage(found.folder, name, found.record, self.root.file)

    def damage(self, name: str, thorough: bool = True) -> list[DamageError]:
        folder = self.root / "stages" / name
        try:
            for path in folder.files():
                folder.content(path)
        except DamagedFileError as error:
            return [error]
        return []

    def note_damage(self, name: str) -> None:
        """No build repairs a portable file, so there is nobody to tell."""


def _version_of(root: _Archived) -> int:
    with contextlib.suppress(ValueError, KeyError, TypeError):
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
                f"{file} holds {kind}, not a model; give a store or a {SUFFIX} file. Of the "
                "commands, only evaluate reads a file of vectors"
            )
    if not is_portable(file.url):
        remedy = "unzip it if it holds one" if head[:2] == b"PK" else "gramfold build makes one"
        raise UsageError(f"{file} is not a {SUFFIX} file, and not a gramfold store; {remedy}")


def _list_members(file: Folder) -> dict[str, _Member]:
    try:
        with file.parent.open(file.name) as stream, zipfile.ZipFile(stream) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise _damaged(file, "it has no valid table of contents") from None
    if any(each.header_offset < 0 for each in listed):
        raise _damaged(file, "a part is missing")
    return {each.filename: _Member(each.header_offset, each.file_size, each.CRC) for each in listed}
