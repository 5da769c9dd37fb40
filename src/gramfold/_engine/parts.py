"""Scratch files that carry one task's arrays to others, which read only the rows they need.

Layout: two uint32 (the header's length and checksum), a JSON header, then the arrays' bytes.
The header lists each array's type, shape and offset, and a checksum for each of its pages.
"""

import contextlib
import json
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import google_crc32c
import numpy as np

from gramfold._errors import DamageError
from gramfold._files.folder import Folder
from gramfold._types import Array

_PAGE = 2**16
_PREFIX = struct.Struct("<II")


def _checksums(content: Array) -> list[int]:
    return [google_crc32c.value(content[at : at + _PAGE]) for at in range(0, len(content), _PAGE)]


@dataclass(frozen=True)
class Part:
    folder: Folder
    name: str
    stage: str

    def write(self, **arrays: Array) -> None:
        contents = [np.ascontiguousarray(a).reshape(-1).view(np.uint8) for a in arrays.values()]
        listing, offset = {}, 0
        for (name, array), content in zip(arrays.items(), contents, strict=True):
            listing[name] = [array.dtype.str, array.shape, offset, _checksums(content)]
            offset += len(content)
        header = json.dumps(listing).encode()
        with self.folder.writing(self.name) as stream:
            stream.write(_PREFIX.pack(len(header), google_crc32c.value(header)) + header)
            for content in contents:
                stream.write(content.data)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        with self.reading() as read:
            return read(name, start, stop)

    def read_all(self) -> dict[str, Array]:
        with self._opened() as (names, read):
            return {name: read(name) for name in names}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[..., Array]]:
        """A function `read(name, start=0, stop=None)` over the open file."""
        with self._opened() as (_, read):
            yield read

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[list[str], Callable[..., Array]]]:
        try:
            stream = self.folder.open(self.name)
        except FileNotFoundError:
            raise self._damage() from None
        with stream:
            length, checksum = _PREFIX.unpack(stream.read(_PREFIX.size).ljust(_PREFIX.size, b"\1"))
            header = stream.read(length)
            if google_crc32c.value(header) != checksum or not header:
                raise self._damage()
            listing = json.loads(header)

            def read(name: str, start: int = 0, stop: int | None = None) -> Array:
                return self._rows(stream, _PREFIX.size + length, listing[name], slice(start, stop))

            yield list(listing), read

    def _rows(self, stream: IO[bytes], base: int, entry: list[Any], rows: slice) -> Array:
        dtype, shape, offset, checksums = entry
        start, stop, _ = rows.indices(shape[0])
        row_bytes = np.dtype(dtype).itemsize * math.prod(shape[1:])
        first, last = start * row_bytes // _PAGE, -(-stop * row_bytes // _PAGE)
        content = np.empty(min(last * _PAGE, shape[0] * row_bytes) - first * _PAGE, np.uint8)
        stream.seek(base + offset + first * _PAGE)
        size = stream.readinto(content)  # type: ignore[attr-defined]
        if size != len(content) or _checksums(content) != checksums[first:last]:
            raise self._damage()
        wanted = content[start * row_bytes - first * _PAGE : stop * row_bytes - first * _PAGE]
        return np.asarray(wanted.view(dtype).reshape(stop - start, *shape[1:]))

    def _damage(self) -> DamageError:
        return DamageError(f"{self.folder / self.name} is missing or altered", self.stage)
