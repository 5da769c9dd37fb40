"""The arrays of a portable file. A chunk unpacks to no more than its share of memory."""

import sys
from dataclasses import dataclass

import google_crc32c
import numpy as np

from gramfold._engine.arrays import StoredArray
from gramfold._errors import DamageError
from gramfold._types import Array

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


HOW_TO_REPLACE = "Get a whole copy, or export the model again"


class DamagedFileError(DamageError):
    def __str__(self) -> str:
        return f"{self.problem}. {HOW_TO_REPLACE}"


@dataclass(frozen=True)
class PortableArray(StoredArray):
    letters_per_string: int = 0  # the most that a chunk's strings may have on average
    below: int | None = None  # for indices into another array, the length of that one

    def _damage(self, file: str, problem: str) -> DamageError:
        return DamagedFileError(f"{self.folder / file} {problem}", "")

    def _read_chunk(self, chunk: int, out: Array) -> None:
        if self.compressed:
            self._unpack(self._file(chunk), out)
        else:
            super()._read_chunk(chunk, out)
        if not self._has_possible_values(out):
            raise self._damage(self._file(chunk), "is truncated or altered (a value is impossible)")

    def _has_possible_values(self, chunk: Array) -> bool:
        if self.kind == "str":
            return True
        if self.dtype.kind == "f":
            return bool(np.isfinite(chunk).all())
        return bool(chunk.min() >= 0 and (self.below is None or chunk.max() < self.below))

    def _unpack(self, file: str, out: Array) -> None:
        import numcodecs

        with self.folder.open_whole(file) as stream:
            stored = stream.read()
        packed, checksum = stored[:-4], int.from_bytes(stored[-4:], "little")
        most = len(out) * self.letters_per_string if self.kind == "str" else out.nbytes
        try:
            unpacker = zstd.ZstdDecompressor()
            content = unpacker.decompress(packed, max_length=most + 1)
            if not unpacker.eof or google_crc32c.value(packed) != checksum:
                raise ValueError
            if self.kind != "str":
                out[:] = np.frombuffer(content, self.dtype).reshape(out.shape)
            elif int.from_bytes(content[:4], "little") == len(out):  # the number of strings
                out[:] = numcodecs.VLenUTF8().decode(content)
            else:
                raise ValueError
        except (ValueError, zstd.ZstdError):
            problem = "is truncated or altered (it does not unpack to its stated size)"
            raise self._damage(file, problem) from None
