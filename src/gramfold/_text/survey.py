"""Before tokenising: spool what can be read only once, and fingerprint the corpus's content."""

import codecs
import contextlib
import copy
import hashlib
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask

from gramfold._base.errors import UsageError
from gramfold._engine.arrays import digest
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._engine.workspace import batches
from gramfold._text.readers.containers import Document, kind_of
from gramfold._text.readers.files import File, file_at
from gramfold._text.readers.headers import find_column
from gramfold._text.readers.options import CHUNK_BYTES, HEAD_BYTES, Notes, Origin, Reading
from gramfold._text.readers.records import Watch, text_of
from gramfold._text.readers.tables import format_by_name
from gramfold._text.source import LINES, TABLE, Source, read_items

_RANGE_BYTES = 2**25  # fixed, because the fingerprint depends on it
_DECODED_BYTES = 2**14
_STRETCH_BYTES = 2**18  # any run past the limit covers a whole one
_SPACE = re.compile(rb"\s")
_SPOOLED_CHARACTERS = 2**22  # of a table in memory, in one row group


@dataclass(frozen=True)
class Corpus:
    files: list[File]
    splittable: list[bool]  # plain UTF-8, which any number of tasks can read by byte ranges
    fingerprint: str
    reading: Reading
    file_fingerprints: list[str] = field(default_factory=list)  # of the bytes, whatever the name
    notes: dict[str, Any] = field(default_factory=dict)  # of the splittable files


@dataclass(frozen=True)
class _Surveyed:
    checksum: str
    is_plain: bool
    notes: Notes  # of a file's start


def spool(source: Source, folder: Folder, columns: Sequence[str] = ()) -> list[File]:
    """The source as files that every worker can read. A table in memory keeps these columns."""
    if columns and source.items is not None:
        return [_spool_table(source, columns, folder)]
    if source.items is not None:
        arguments = source.token_lists, source.reading, folder
        if source.collection is None:
            spooled = [_spool_lines(source.items, *arguments, None)]
        else:
            parts, spooling = enumerate(source.collection.to_delayed()), dask.delayed(_spool_lines)
            spooled = compute([spooling(part, *arguments, at) for at, part in parts])
        Notes(notes.kinds for _, notes in spooled).warn()
        return [file for file, _ in spooled]
    files = [f if f.version else _spool_pipe(f, folder, at) for at, f in enumerate(source.files)]
    if files != source.files:
        source.check_readable(files)
    return files


def _spool_lines(
    items: Iterable[Any], tokens: bool, reading: Reading, folder: Folder, part: int | None
) -> tuple[File, Notes]:
    name, notes = LINES if part is None else f"partition {part} of {LINES}", Notes()
    with folder.writing(f"lines-{part or 0}") as spooled:
        for piece in read_items(items, tokens, Origin(name, reading, notes)).pieces():
            spooled.write(piece)
    return file_at((folder / f"lines-{part or 0}").url, name, lines=True), notes


def _spool_table(source: Source, columns: Sequence[str], folder: Folder) -> File:
    import pyarrow
    from pyarrow import parquet

    notes, names = Notes(), [source.reading.heading, *columns]
    label = find_column("id", names) or "id"
    schema = pyarrow.schema(
        dict.fromkeys([*names, *source.reading.text_columns, label], pyarrow.string())
    )
    source = copy.copy(source)  # `drop` and `paragraphs` apply when the file is read
    source.reading = replace(source.reading, drop=(), paragraphs=False)
    rows, size = [], 0
    with (
        folder.writing("table") as stream,
        parquet.ParquetWriter(stream, schema, use_dictionary=False, compression="none") as writer,
    ):
        for record in source.records(notes, columns):
            cells = zip(names, (record.text, *record.values), strict=True)
            rows.append({label: record.label, **dict(cells)})
            if (size := size + len(record.text) + 100) > _SPOOLED_CHARACTERS:
                writer.write_table(pyarrow.Table.from_pylist(rows, schema))
                rows, size = [], 0
        writer.write_table(pyarrow.Table.from_pylist(rows, schema))
    notes.kinds = {kind: found for kind, found in notes.kinds.items() if "not prose" not in kind}
    notes.warn()
    return file_at((folder / "table").url, TABLE)


def _spool_pipe(file: File, folder: Folder, index: int) -> File:
    with file.open() as pipe, folder.writing(f"pipe-{index}") as spooled:
        while chunk := pipe.read(CHUNK_BYTES):
            spooled.write(chunk)
    return file_at((folder / f"pipe-{index}").url, file.name, file.named)


def signature(files: Sequence[File]) -> str | None:
    """Changes whenever a file may have: it spares a repeated build reading the corpus again."""
    if not files or not all(file.version for file in files):
        return None
    changed = [(file.details() or {}).get("ctime") if is_local(file.url) else 0 for file in files]
    if any(file.version.endswith(":") for file in files):  # a server that tells only sizes
        return None
    places = [file.url.partition("://")[2].rpartition("@")[2] or file.url for file in files]
    return digest([places, [file.version for file in files], changed])


def survey(files: list[File], reading: Reading) -> Corpus:
    starts = [range(0, max(file.size, 1), _RANGE_BYTES) for file in files]
    ranges = [(file, start) for file, each in zip(files, starts, strict=True) for start in each]
    sizes = [min(_RANGE_BYTES, file.size - start) for file, start in ranges]
    tasks = [task(_survey, batch, reading) for batch in batches(ranges, sizes, _RANGE_BYTES)]
    results = itertools.chain.from_iterable(compute(tasks))
    by_file = [list(itertools.islice(results, len(each))) for each in starts]
    contents = [
        [format_by_name(file.name), file.lines, [each.checksum for each in found]]
        for file, found in zip(files, by_file, strict=True)
    ]
    splittable = [all(each.is_plain for each in found) for found in by_file]
    notes = Notes(found[0].notes.kinds for found in itertools.compress(by_file, splittable))
    of_files = [digest([each.checksum for each in found]) for found in by_file]
    return Corpus(files, splittable, digest(contents), reading, of_files, notes.kinds)


def _survey(ranges: list[tuple[File, int]], reading: Reading) -> list[_Surveyed]:
    return [_survey_range(file, start, reading) for file, start in ranges]


def _is_verbatim(file: File, start: bytes, reading: Reading, notes: Notes) -> bool:
    """Whether a file that starts so is already clean text, if it is valid UTF-8 throughout."""
    if file.lines or reading.encoding not in (None, "utf-8") or kind_of(start):
        return file.lines
    lines = io.BytesIO(start.decode(errors="ignore").encode())
    document = Document(
        file.name, reading, notes, file.named, stream=lines, head=start[:HEAD_BYTES]
    )
    with contextlib.suppress(UsageError):  # reported when the file is read
        if (text := text_of(document, Watch(file.name))).is_verbatim:
            return bool(list(text.pieces()))  # for the notes, which its ranges are read without
    return False


def _survey_range(file: File, start: int, reading: Reading) -> _Surveyed:
    checksum, decoder = hashlib.sha256(), codecs.getincrementaldecoder("utf-8")()
    is_plain, notes = file.size > HEAD_BYTES, Notes()
    with file.open() as stream:
        stream.seek(start)
        for index in range(_RANGE_BYTES // CHUNK_BYTES):
            if not (chunk := stream.read(CHUNK_BYTES)):
                break
            checksum.update(chunk)
            if index == 0 and start == 0:
                is_plain = is_plain and _is_verbatim(file, chunk, reading, notes)
            elif index == 0:  # the range before this one checks the character that was cut
                chunk = chunk[_continuation(chunk) :]
            is_plain = is_plain and b"\0" not in chunk and _decodes(decoder, chunk, False)
            is_plain = is_plain and _has_spaces(chunk)
        following = stream.read(3)
        is_plain = is_plain and _decodes(decoder, following[: _continuation(following)], True)
    return _Surveyed(checksum.hexdigest(), is_plain, notes)


def _has_spaces(chunk: bytes) -> bool:
    """False where a run may pass the limit, so that one task refuses it before storing a block."""
    starts = range(0, len(chunk) - _STRETCH_BYTES + 1, _STRETCH_BYTES)
    return all(_SPACE.search(chunk, start, start + _STRETCH_BYTES) for start in starts)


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
