"""The one shuffle: blocks produce records in order of key, and each range of keys gets its own.

If every partition read a slice of every block, the reads would grow as the square of the blocks.
So records travel in rounds, as in a radix sort. A task of one round takes a blockful of records
from one range of partitions, combines them, and cuts them into a bounded number of narrower ranges.
The cost is the blocks times the rounds, and the rounds are a logarithm of the blocks.

Records pass through the stage's scratch folder, and each task is marked. Dask's own shuffle would
keep them on the workers, and start over when one dies.
"""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from gramfold._base.types import Array
from gramfold._engine.stage import Part, StageWriter, write_arrays
from gramfold._engine.workspace import batches, in_waves, run_blocks

# A named tuple of arrays, in order of key. The first array has an item for each record.
Records = TypeVar("Records", bound=tuple[Array, ...])
Partitions = tuple[int, int]  # the first, and one past the last

_WORTHWHILE_PIECE = 2**17  # in bytes; for smaller pieces, the requests cost more than a round
_LEAST_FAN, _MOST_FAN = 6, 128
_LEAST_FOR_WAVES = 16  # partitions; fewer hold too little to be worth more files


@dataclass(frozen=True)
class Merging(Generic[Records]):
    """How one kind of record is cut apart and put together."""

    empty: Records
    split: Callable[[Records, Sequence[int]], Iterable[Records]]  # cuts just before these keys
    combine: Callable[[Sequence[Records]], Records]  # merges the records of equal keys


def split_by_key(records: Records, cuts: Sequence[int]) -> Iterator[Records]:
    """The `split` of records whose first array is their keys, and that have a row in each array."""
    keys = records[0]
    wide_type = np.uint64 if keys.dtype == np.uint64 else np.int64
    places = np.searchsorted(keys, np.array(cuts, wide_type)).tolist()
    for start, stop in itertools.pairwise([0, *places, len(keys)]):
        yield type(records)(*(array[start:stop] for array in records))


def shuffle(
    writer: StageWriter,
    step: str,
    merging: Merging[Records],
    produce: Callable[..., Iterable[Records]],
    blocks: Sequence[Sequence[Any]],
    bounds: Sequence[int],
    finish: Callable[[Sequence[Records], int, int], Any],
    *common: Any,
) -> list[Any]:
    """Bring each partition's records together, and return what `finish` says of each.

    `produce(*block)` yields records in portions that fit a block of memory. `common` is as in
    `run_blocks`. Partition i has the keys from `bounds[i]` up to `bounds[i + 1]`.
    `finish(records, low, high)` gets them partly combined, stores them, and returns small JSON.
    """
    scratch, block_bytes = writer.scratch, writer.budget.block_bytes
    fan = min(max(block_bytes // _WORTHWHILE_PIECE, _LEAST_FAN), _MOST_FAN)
    pieces: dict[Partitions, list[Part]] = defaultdict(list)
    # Each wave of partitions has its own files, which are removed once it is merged.
    numbers = range(len(bounds) - 1)
    waves = in_waves(numbers) if len(numbers) >= _LEAST_FOR_WAVES else [numbers]
    folders = [f"{step}/{wave[0]}" for wave in waves for _ in wave]

    def run_round(
        name: str,
        source: Callable[..., Iterable[Records]],
        work: dict[Partitions, Sequence[Sequence[Any]]],
        *common: Any,
    ) -> None:
        senders: list[_Sender[Records]] = []
        for partitions, inputs in work.items():
            ranges = _narrower(partitions, len(inputs), fan)
            cuts = [bounds[first] for first, _ in ranges[1:]]
            for block in inputs:
                files = [f"{folders[first]}/{name}-{len(senders)}" for first, _ in ranges]
                senders.append(_Sender(source, block, merging, ranges, cuts, files))
        work_of_senders = [(scratch.folder, each) for each in senders]
        sent = run_blocks(writer, name, _send, work_of_senders, *common)
        for sender, stretches in zip(senders, sent, strict=True):
            for index, start, stop in stretches:
                piece = Part(scratch.folder, sender.files[index], scratch.stage, (start, stop))
                pieces[sender.ranges[index]].append(piece)

    run_round(step, produce, {(0, len(numbers)): blocks}, *common)
    round_numbers = itertools.count(1)
    while wide := [(first, last) for first, last in pieces if last - first > 1]:
        work: dict[Partitions, Sequence[Sequence[Any]]] = {}
        for partitions in wide:
            waiting = pieces.pop(partitions)
            loads = batches(waiting, map(_size, waiting), block_bytes)
            work[partitions] = [(merging, load) for load in loads]
        run_round(f"{step}-round-{next(round_numbers)}", _combined, work)
    merges = [
        (merging, pieces[index, index + 1], block_bytes, finish, *keys)
        for index, keys in enumerate(itertools.pairwise(bounds))
    ]
    spent = [([scratch.folder / folders[wave[0]]], wave) for wave in waves]
    return run_blocks(writer, f"{step}-merge", _merge, merges, spent=spent)


def _narrower(partitions: Partitions, senders: int, fan: int) -> list[Partitions]:
    """The ranges into which these senders cut their records, so that all rounds cost the same."""
    first, last = partitions
    size = count = last - first
    # With few senders or few partitions, all can read from all at a linear cost.
    if min(senders, size) > fan:
        rounds = math.ceil(math.log(min(senders, size), fan))
        count = min(fan, math.ceil(size ** (1 / rounds)))
    return list(itertools.pairwise(first + size * index // count for index in range(count + 1)))


@dataclass(frozen=True)
class _Sender(Generic[Records]):
    """A task that cuts the records of `source(*block)` into pieces, and writes them to files."""

    source: Callable[..., Iterable[Records]]
    block: Sequence[Any]
    merging: Merging[Records]
    ranges: list[Partitions]
    cuts: list[int]  # the first key of each range but the first
    files: list[str]  # for each range; those of one wave share a file


def _send(*arguments: Any) -> list[tuple[int, int, int]]:
    """Say to which range each piece belongs, and where in its file it starts and stops."""
    *common, folder, sender = arguments
    stretches = []
    with contextlib.ExitStack() as stack:
        streams = {name: stack.enter_context(folder.writing(name)) for name in set(sender.files)}
        for portion in sender.source(*common, *sender.block):
            for index, records in enumerate(sender.merging.split(portion, sender.cuts)):
                if len(records[0]):
                    stream = streams[sender.files[index]]
                    start = stream.tell()
                    write_arrays(stream, {str(at): array for at, array in enumerate(records)})
                    stretches.append((index, start, stream.tell()))
    return stretches


def _size(piece: Part) -> int:
    start, stop = piece.stretch or (0, 0)
    return stop - start


def _read(merging: Merging[Records], piece: Part) -> Records:
    return type(merging.empty)(*piece.read_all().values())


def _combined(merging: Merging[Records], load: list[Part]) -> Iterator[Records]:
    yield merging.combine([_read(merging, piece) for piece in load])


def _merge(
    merging: Merging[Records],
    pieces: list[Part],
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
        held.append(_read(merging, piece))
        waiting += _size(piece)
    return finish(held, low, high)
