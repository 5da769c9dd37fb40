"""Before tokenising: spool what can be read only once, and fingerprint the corpus's content."""

import codecs
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import dask

from gramfold._arrays.blocks import task
from gramfold._arrays.execute import compute
from gramfold._corpus.files import File, file_at
from gramfold._corpus.reader import is_plain_text
from gramfold._corpus.reading import CHUNK_BYTES, HEAD_BYTES, Reading
from gramfold._corpus.source import LINES, Source, read_lines
from gramfold._corpus.tables import format_by_name
from gramfold._store.folder import Folder
from gramfold._store.records import digest

_RANGE_BYTES = 2**25  # fixed, because the fingerprint depends on it
_FILES_IN_A_TASK = 1000
_DECODED_BYTES = 2**14
Item = TypeVar("Item")


@dataclass(frozen=True)
class Corpus:
    files: list[File]
    splittable: list[bool]  # plain UTF-8, which any number of tasks can read by byte ranges
    fingerprint: str
    reading: Reading


def spool(source: Source, folder: Folder) -> list[File]:
    """The source as files that every worker can read."""
    if source.collection is not None:
        parts = enumerate(source.collection.to_delayed())
        spooling = dask.delayed(_spool_lines)
        return compute([spooling(part, source.token_lists, folder, at) for at, part in parts])
    if source.items is not None:
        return [_spool_lines(source.items, source.token_lists, folder, None)]
    return [
        file if file.version else _spool_pipe(file, folder, index)
        for index, file in enumerate(source.files)
    ]


def _spool_lines(items: Iterable[Any], tokens: bool, folder: Folder, part: int | None) -> File:
    name = LINES if part is None else f"partition {part} of {LINES}"
    with folder.writing(f"lines-{part or 0}") as spooled:
        for piece in read_lines(items, tokens, name):
            spooled.write(piece)
    return file_at((folder / f"lines-{part or 0}").url, name, lines=True)


def _spool_pipe(file: File, folder: Folder, index: int) -> File:
    with file.open() as pipe, folder.writing(f"pipe-{index}") as spooled:
        while chunk := pipe.read(CHUNK_BYTES):
            spooled.write(chunk)
    return file_at((folder / f"pipe-{index}").url, file.name)


def signature(files: Sequence[File]) -> str | None:
    """Changes whenever a file may have: it spares a repeated build reading the corpus again."""
    if not files or not all(file.version for file in files):
        return None
    changed = [
        (file.details() or {}).get("ctime") if "://" not in file.url else 0 for file in files
    ]
    if any(file.version.endswith(":") for file in files):  # a server that tells only sizes
        return None
    places = [file.url.partition("://")[2].rpartition("@")[2] or file.url for file in files]
    return digest([places, [file.version for file in files], changed])


def batches(items: Iterable[Item], sizes: Iterable[int], most: int) -> Iterator[list[Item]]:
    """Consecutive items, as many to a batch as fit."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if batch and (total + size > most or len(batch) == _FILES_IN_A_TASK):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def survey(files: list[File], reading: Reading) -> Corpus:
    starts = [range(0, max(file.size, 1), _RANGE_BYTES) for file in files]
    ranges = [(file, start) for file, each in zip(files, starts, strict=True) for start in each]
    sizes = [min(_RANGE_BYTES, file.size - start) for file, start in ranges]
    tasks = [task(_survey, batch, reading) for batch in batches(ranges, sizes, _RANGE_BYTES)]
    results = itertools.chain.from_iterable(compute(tasks))
    by_file = [list(itertools.islice(results, len(each))) for each in starts]
    contents = [
        [format_by_name(file.name), file.lines, [checksum for checksum, _ in found]]
        for file, found in zip(files, by_file, strict=True)
    ]
    splittable = [all(is_plain for _, is_plain in found) for found in by_file]
    return Corpus(files, splittable, digest(contents), reading)


def _survey(ranges: list[tuple[File, int]], reading: Reading) -> list[tuple[str, bool]]:
    return [_survey_range(file, start, reading) for file, start in ranges]


def _survey_range(file: File, start: int, reading: Reading) -> tuple[str, bool]:
    checksum, decoder = hashlib.sha256(), codecs.getincrementaldecoder("utf-8")()
    is_plain = file.size > HEAD_BYTES
    with file.open() as stream:
        stream.seek(start)
        for index in range(_RANGE_BYTES // CHUNK_BYTES):
            if not (chunk := stream.read(CHUNK_BYTES)):
                break
            checksum.update(chunk)
            if index == 0 and start == 0:
                is_plain = is_plain and is_plain_text(file, chunk, reading)
            elif index == 0:  # the range before this one checks the character that was cut
                chunk = chunk[_continuation(chunk) :]
            is_plain = is_plain and b"\0" not in chunk and _decodes(decoder, chunk, False)
        following = stream.read(3)
        is_plain = is_plain and _decodes(decoder, following[: _continuation(following)], True)
    file.check_unchanged()
    return checksum.hexdigest(), is_plain


def _continuation(content: bytes) -> int:
    """How many of the first three bytes continue an earlier UTF-8 character."""
    return len(content[:3]) - len(content[:3].lstrip(bytes(range(0x80, 0xC0))))


def _decodes(decoder: codecs.IncrementalDecoder, content: bytes, final: bool) -> bool:
    try:
        # In small pieces: decoding large ones left the heap fragmented by hundreds of megabytes.
        for start in range(0, len(content), _DECODED_BYTES):
            decoder.decode(content[start : start + _DECODED_BYTES])
        decoder.decode(b"", final)
    except UnicodeDecodeError:
        return False
    return True
