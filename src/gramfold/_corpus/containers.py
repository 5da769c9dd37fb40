"""Recognise compression and archives by content, and stream the documents inside."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from gramfold._corpus.files import is_hidden
from gramfold._corpus.reading import CHUNK_BYTES, HEAD_BYTES
from gramfold._errors import UsageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_DEPTH = 6
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb".{257}ustar(?:\x00|  \x00)",
    "parquet": rb"PAR1[\x00-\x1f]",
    "a PDF": rb"%PDF-\d",
    "an Office document": rb"\xd0\xcf\x11\xe0",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,16}\x00|II\*\x00|MM\x00\*|RIFF.{4}WEBP",
    "an RTF document": rb"\{\\rtf1",
    "HTML or XML": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml |!doctype html|html[ >]|mediawiki )",
}
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": zstd.open,
}
_BROKEN = (
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


def kind_of(head: bytes) -> str | None:
    """The format that the first bytes announce; None for what may be text."""
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, head, re.S)), None)


@dataclass(frozen=True)
class Document:
    name: str
    head: bytes
    stream: IO[bytes]  # from the start, head included
    kind: str | None
    named: bool


class _Replayed(io.RawIOBase):
    """A stream's head and then its rest, with faults in either named as the file's."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name
        self.head = self._unread = self._read(HEAD_BYTES)

    def _read(self, size: int) -> bytes:
        with _blaming(self._name):
            return self._stream.read(size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._unread:
            content, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        else:
            content = self._read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (*_BROKEN, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:  # the disk, not the content
            raise
        raise UsageError(f"{name} is truncated or corrupt ({error}); get a whole copy") from None


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a cut or broken header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tarfile_: Any) -> Any:
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError("the archive has no end mark") from None


@contextlib.contextmanager
def _seekable(original: IO[bytes], replayed: IO[bytes], depth: int) -> Iterator[IO[bytes]]:
    if depth == 0 and original.seekable():
        original.seek(0)
        yield original
    else:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(replayed, copy)
            copy.seek(0)
            yield copy


def documents(source: IO[bytes], name: str, named: bool, depth: int = 0) -> Iterator[Document]:
    """Each document must be read to its end, or dropped, before the next is asked for."""
    if depth > _MAX_DEPTH:
        raise UsageError(f"{name} is packed more than {_MAX_DEPTH} times over; unpack it first")
    replayed = _Replayed(source, name)
    stream, kind = io.BufferedReader(replayed, CHUNK_BYTES), kind_of(replayed.head)
    if kind in _DECOMPRESSORS:
        unpacked = _DECOMPRESSORS[kind](stream)
        yield from documents(unpacked, name, named, depth + 1)
        with _blaming(name):
            # bz2 and lzma stop without a word at a later stream whose header is damaged.
            if not unpacked.read(1) and stream.read(CHUNK_BYTES).strip(b"\0"):
                raise EOFError("unreadable data follows the first stream")
    elif kind == "tar":
        with _blaming(name), tarfile.open(fileobj=stream, mode="r|", tarinfo=_WholeHeader) as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() else None
                if content and not is_hidden(member.name):
                    yield from documents(content, f"{name}:{member.name}", False, depth + 1)
            while stream.read(CHUNK_BYTES):  # a compressor's checksum comes last
                pass
    elif kind == "zip":
        with _seekable(source, stream, depth) as whole, _blaming(name), zipfile.ZipFile(whole) as z:
            if {"[Content_Types].xml", "mimetype"} & set(z.namelist()):
                yield Document(name, replayed.head, whole, "an Office document", named)
            else:
                yield from _zip_members(z, name, depth)
    elif kind == "parquet":
        with _seekable(source, stream, depth) as whole:
            yield Document(name, replayed.head, whole, kind, named)
    else:
        yield Document(name, replayed.head, stream, kind, named)


def _zip_members(archive: zipfile.ZipFile, name: str, depth: int) -> Iterator[Document]:
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if member.is_dir() or is_hidden(member.filename):
            continue
        try:
            content = archive.open(member)
        except RuntimeError:
            raise UsageError(
                f"{name} is encrypted, or packed by an unusual method; unpack it first"
            ) from None
        with content:
            yield from documents(content, f"{name}:{member.filename}", False, depth + 1)
