"""The one shuffle: blocks produce records in order of key, and each range of keys gets its own.

If every partition read a slice of every block, the reads would grow as the square of the blocks.
So records travel in rounds, as in a radix sort. A task of one round takes a blockful of records
from one range of partitions, combines them, and cuts them into a bounded number of narrower ranges.
The cost is the blocks times the rounds, and the rounds are a logarithm of the blocks.

Records pass through the stage's scratch folder, and each task is marked. Dask's own shuffle would
keep them on the workers, and start over when one dies.

Scratch files of many pieces, of which a reader fetches its own in one request.

A piece is a few arrays: a uint32 (the header's length), a JSON header with their types and
shapes, and their bytes. The file has no index. Its writer reports where each piece lies.
"""

import contextlib
import itertools
import json
import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import google_crc32c
import numpy as np

from gramfold._base.errors import DamageError
from gramfold._base.types import Array
from gramfold._engine.stage import Scratch, StageWriter
from gramfold._engine.workspace import batches, run_blocks

_PREFIX = struct.Struct("<I")
_ALIGNMENT = 8  # so that arrays can be used where they lie

# A named tuple of arrays, in order of key. The first array has an item for each record.
Records = TypeVar("Records", bound=tuple[Array, ...])
Partitions = tuple[int, int]  # the first, and one past the last

_WORTHWHILE_PIECE = 2**19  # in bytes; for smaller pieces, the requests cost more than a round
_LEAST_FAN, _MOST_FAN = 6, 64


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


@dataclass(frozen=True)
class Merging(Generic[Records]):
    """How one kind of record is cut apart and put together."""

    empty: Records
    split: Callable[[Records, Sequence[int]], Iterable[Records]]  # cuts just before these keys
    combine: Callable[[Sequence[Records]], Records]  # merges the records of equal keys


def shuffle(
    writer: StageWriter,
    step: str,
    merging: Merging[Records],
    produce: Callable[..., Iterable[Records]],
    blocks: Sequence[Sequence[Any]],
    bounds: Sequence[int],
    finish: Callable[[Sequence[Records], int, int], Any],
    common: Any = None,
) -> list[Any]:
    """Bring each partition's records together, and return what `finish` says of each.

    `produce(*block)` yields records in portions that fit a block of memory. `common` is as in
    `run_blocks`. Partition i has the keys from `bounds[i]` up to `bounds[i + 1]`.
    `finish(records, low, high)` gets them partly combined, stores them, and returns small JSON.
    """
    scratch, block_bytes = writer.scratch, writer.budget.block_bytes
    fan = min(max(block_bytes // _WORTHWHILE_PIECE, _LEAST_FAN), _MOST_FAN)
    pieces: dict[Partitions, list[Piece]] = defaultdict(list)

    def run_round(
        name: str,
        source: Callable[..., Iterable[Records]],
        work: dict[Partitions, Sequence[Sequence[Any]]],
        common: Any = None,
    ) -> None:
        tasks: list[Any] = []
        targets: list[list[Partitions]] = []
        for partitions, inputs in work.items():
            ranges = _narrower(partitions, len(inputs), fan)
            cuts = [bounds[first] for first, _ in ranges[1:]]
            for block in inputs:
                tasks.append((source, block, merging, cuts, scratch, f"{name}/{len(targets)}"))
                targets.append(ranges)
        sender = _send if common is None else _send_with
        for ranges, sent in zip(
            targets, run_blocks(writer, name, sender, tasks, common), strict=True
        ):
            for index, piece in sent:
                pieces[ranges[index]].append(Piece(*piece))

    rounds = [step]
    run_round(step, produce, {(0, len(bounds) - 1): blocks}, common)
    while wide := [(first, last) for first, last in pieces if last - first > 1]:
        work: dict[Partitions, Sequence[Sequence[Any]]] = {}
        for partitions in wide:
            waiting = pieces.pop(partitions)
            loads = batches(waiting, [piece.size for piece in waiting], block_bytes)
            work[partitions] = [(scratch, merging, load) for load in loads]
        rounds.append(f"{step}-round-{len(rounds)}")
        run_round(rounds[-1], _combined, work)
    merges = [
        (scratch, merging, pieces[index, index + 1], block_bytes, finish, *keys)
        for index, keys in enumerate(itertools.pairwise(bounds))
    ]
    results = run_blocks(writer, f"{step}-merge", _merge, merges)
    for name in rounds:
        (scratch.folder / name).remove()
    return results


def _narrower(partitions: Partitions, senders: int, fan: int) -> list[Partitions]:
    """The ranges into which these senders cut their records, so that all rounds cost the same."""
    first, last = partitions
    size = count = last - first
    # With few senders or few partitions, all can read from all at a linear cost.
    if min(senders, size) > fan:
        rounds = math.ceil(math.log(min(senders, size), fan))
        count = min(fan, math.ceil(size ** (1 / rounds)))
    return list(itertools.pairwise(first + size * index // count for index in range(count + 1)))


def _send(
    source: Callable[..., Iterable[Records]],
    arguments: Sequence[Any],
    merging: Merging[Records],
    cuts: Sequence[int],
    scratch: Scratch,
    file: str,
) -> list[tuple[int, Piece]]:
    """Write the source's records to one file, and say which range each piece belongs to."""
    with writing_pieces(scratch, file) as append:
        return [
            (index, append(records))
            for portion in source(*arguments)
            for index, records in enumerate(merging.split(portion, cuts))
            if len(records[0])
        ]


def _send_with(common: Any, source: Any, arguments: Sequence[Any], *rest: Any) -> Any:
    return _send(source, (common, *arguments), *rest)


def _read(scratch: Scratch, merging: Merging[Records], piece: Piece) -> Records:
    return type(merging.empty)(*read_piece(scratch, piece))


def _combined(scratch: Scratch, merging: Merging[Records], load: list[Piece]) -> Iterator[Records]:
    yield merging.combine([_read(scratch, merging, piece) for piece in load])


def _merge(
    scratch: Scratch,
    merging: Merging[Records],
    pieces: list[Piece],
    block_bytes: int,
    finish: Callable[[Sequence[Records], int, int], Any],
    low: int,
    high: int,
) -> Any:
    held, waiting = [merging.empty], 0
    for piece in pieces:
        # Waiting for as much as is already combined keeps the work linear.
        if waiting > max(block_bytes, sum(array.nbytes for array in held[0])):
            held, waiting = [merging.combine(held)], 0
        held.append(_read(scratch, merging, piece))
        waiting += piece.size
    return finish(held, low, high)
