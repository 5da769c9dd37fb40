"""Scratch files of many pieces, of which a reader fetches its own in one request.

A piece is a few arrays: a uint32 (the header's length), a JSON header with their types and
shapes, and their bytes. The file has no index. Its writer reports where each piece lies.
"""

import contextlib
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np

from gramfold._engine.stage import Scratch
from gramfold._errors import DamageError
from gramfold._types import Array

_PREFIX = struct.Struct("<I")
_ALIGNMENT = 8  # so that arrays can be used where they lie


class Piece(NamedTuple):
    file: str
    offset: int
    size: int
    checksum: int


@contextlib.contextmanager
def writing_pieces(scratch: Scratch, file: str) -> Iterator[Callable[[Sequence[Array]], Piece]]:
    """A function that appends one piece to the file."""
    with scratch.folder.writing(file) as stream:
        written = 0

        def append(arrays: Sequence[Array]) -> Piece:
            nonlocal written
            header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode()
            sections = [np.frombuffer(_PREFIX.pack(len(header)) + header, np.uint8)]
            sections += [np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in arrays]
            offset, checksum = written, 0
            for section in sections:
                for content in (section, np.zeros(-len(section) % _ALIGNMENT, np.uint8)):
                    stream.write(content.data)
                    checksum = google_crc32c.extend(checksum, content)
                    written += len(content)
            return Piece(file, offset, written - offset, checksum)

        yield append


def read_piece(scratch: Scratch, piece: Piece) -> list[Array]:
    """The piece's arrays, which are read-only."""
    content = scratch.folder.read_range(piece.file, piece.offset, piece.offset + piece.size)
    if not content or google_crc32c.value(content) != piece.checksum:
        raise DamageError(f"{scratch.folder / piece.file} is missing or altered", scratch.stage)
    offset = _PREFIX.size + _PREFIX.unpack_from(content)[0]
    arrays = []
    for dtype, shape in json.loads(content[_PREFIX.size : offset]):
        offset += -offset % _ALIGNMENT
        arrays.append(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape))
        offset += arrays[-1].nbytes
    return arrays
