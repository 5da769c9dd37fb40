"""Before tokenising: spool what can be read only once, and fingerprint the corpus's content."""

import codecs
import contextlib
import copy
import hashlib
import io
import itertools
import json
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
from gramfold._text.readers.containers import Document, chunks_of, kind_of
from gramfold._text.readers.files import File, file_at
from gramfold._text.readers.headers import find_column
from gramfold._text.readers.options import CHUNK_BYTES, HEAD_BYTES, Notes, Reading
from gramfold._text.readers.records import SPACE, Record, Text, checked_content
from gramfold._text.readers.tables import format_by_name
from gramfold._text.source import LINES, TABLE, Source

_RANGE_BYTES = 2**25  # fixed, because the fingerprint depends on it
_MANY_FILES, _SMALL_FILE = 256, 2**22
_DECODED_BYTES = 2**14
_STRETCH_BYTES = 2**18  # any run past the limit covers a whole one


@dataclass(frozen=True)
class Corpus:
    files: list[File]
    splittable: list[bool]  # plain UTF-8, which any number of tasks can read by byte ranges
    fingerprint: str
    reading: Reading
    file_fingerprints: list[str] = field(default_factory=list)  # of the bytes, whatever the name
    notes: dict[str, Any] = field(default_factory=dict)  # of the splittable files


def spool(source: Source, folder: Folder, columns: Sequence[str] = ()) -> list[File]:
    """The source as files that every worker can read. A table in memory keeps these columns."""
    if source.items is None:
        files = [f if f.version else _spool_pipe(f, folder, n) for n, f in enumerate(source.files)]
        if files != source.files:
            source.check_readable(files)
        return files
    if columns:
        return [_spool_table(source, columns, folder)]
    if source.collection is None:
        spooled = [_spool_lines(source, folder, 0)]
    else:
        arguments = replace(source.reading, text_field=source.columns), source.token_lists, folder
        parts, spooling = enumerate(source.collection.to_delayed()), dask.delayed(_spool_part)
        spooled = compute([spooling(part, *arguments, at) for at, part in parts])
    Notes(notes.kinds for _, notes in spooled).warn()
    return [file for file, _ in spooled]


def _written(folder: Folder, key: str, chunks: Iterable[bytes]) -> str:
    with folder.writing(key) as spooled:
        spooled.writelines(chunks)
    return (folder / key).url


def _spool_pipe(file: File, folder: Folder, index: int) -> File:
    with file.open() as pipe:
        return file_at(_written(folder, f"pipe-{index}", chunks_of(pipe)), file.name, file.named)


def _spool_part(part: Any, reading: Reading, tokens: bool, folder: Folder, index: int) -> Any:
    source = Source(part, reading, guess_paths=False, check_options=False)
    source.name, source.token_lists = f"partition {index} of {LINES}", tokens
    return _spool_lines(source, folder, index)


def _spool_lines(source: Source, folder: Folder, index: int) -> tuple[File, Notes]:
    url = _written(folder, f"lines-{index}", source.pieces(notes := Notes()))
    return file_at(url, source.name, lines=True), notes


def _spool_table(source: Source, columns: Sequence[str], folder: Folder) -> File:
    notes, names = Notes(), [source.reading.heading, *columns]
    label, emptied = find_column("id", names) or "id", dict.fromkeys(source.reading.text_columns)
    source = copy.copy(source)  # `drop` and `paragraphs` apply when the file is read
    source.reading = replace(source.reading, drop=(), paragraphs=False)

    def line(record: Record) -> bytes:
        cells = dict(zip(names, (record.text, *record.values), strict=True))
        return json.dumps(emptied | {label: record.label} | cells).encode() + b"\n"

    url = _written(folder, "table", map(line, source.records(notes, columns)))
    notes.kinds = {kind: found for kind, found in notes.kinds.items() if "not prose" not in kind}
    notes.warn()
    return replace(file_at(url, TABLE), numbering="row")


def signature(files: Sequence[File]) -> str | None:
    """Changes whenever a file may have: it spares a repeated build reading the corpus again."""
    if not files or any(file.version[-1:] in ("", ":") for file in files):
        return None  # a pipe, or a server that tells only sizes
    changed = [(file.details() or {}).get("ctime") if is_local(file.url) else 0 for file in files]
    places = [file.url.partition("://")[2].rpartition("@")[2] or file.url for file in files]
    return digest([places, [file.version for file in files], changed])


def survey(files: list[File], reading: Reading) -> Corpus:
    starts = [range(0, max(file.size, 1), _RANGE_BYTES) for file in files]
    ranges = [(file, start) for file, each in zip(files, starts, strict=True) for start in each]
    sizes = [min(_RANGE_BYTES, file.size - start) for file, start in ranges]
    # Among many, a small file is read whole by one task, so nothing need be known of its text.
    small = min(max(sum(sizes) // _MANY_FILES, HEAD_BYTES), _SMALL_FILE)
    tasks = [task(_survey, batch, reading, small) for batch in batches(ranges, sizes, _RANGE_BYTES)]
    results = itertools.chain.from_iterable(compute(tasks))
    contents, splittable, notes = [], [], Notes()
    for file, each in zip(files, starts, strict=True):
        checksums, are_plain, found = zip(*itertools.islice(results, len(each)), strict=True)
        contents.append([format_by_name(file.name), file.lines, list(checksums)])
        splittable.append(all(are_plain))
        notes.merge(found[0].kinds if all(are_plain) else {})
    of_files = [digest(checksums) for *_, checksums in contents]
    return Corpus(files, splittable, digest(contents), reading, of_files, notes.kinds)


def _survey(ranges: list[tuple[File, int]], reading: Reading, small: int) -> list[Any]:
    return [_survey_range(file, start, reading, small) for file, start in ranges]


def _is_verbatim(file: File, start: bytes, reading: Reading, notes: Notes) -> bool:
    """Whether a file that starts so is already clean text, if it is valid UTF-8 throughout."""
    if file.lines or reading.encoding not in (None, "utf-8") or kind_of(start):
        return file.lines
    lines, head = io.BytesIO(start.decode(errors="ignore").encode()), start[:HEAD_BYTES]
    document = Document(file.name, reading, notes, file.named, stream=lines, head=head)
    with contextlib.suppress(UsageError):  # reported when the file is read
        if (content := checked_content(document)).verbatim:
            return bool(list(Text(document, content).pieces()))  # for the notes that it adds
    return False


def _survey_range(file: File, start: int, reading: Reading, small: int) -> tuple[str, bool, Notes]:
    """Its checksum, whether it is plain text to be split, and the notes of a file's start."""
    checksum, is_plain, notes = hashlib.sha256(), file.size > small, Notes()
    with file.open() as stream:
        stream.seek(max(0, start - 3))
        before = stream.read(min(start, 3))  # where a character may have begun
        for chunk in itertools.islice(chunks_of(stream), _RANGE_BYTES // CHUNK_BYTES):
            checksum.update(chunk)
            is_plain = is_plain and (bool(before) or _is_verbatim(file, chunk, reading, notes))
            is_plain = is_plain and _is_plain(before, chunk, stream.tell() == file.size)
            before = chunk[-3:]
    return checksum.hexdigest(), is_plain, notes


def _is_plain(before: bytes, chunk: bytes, is_last: bool) -> bool:
    """Whether it is UTF-8 text. A run that may pass the limit is left for one task to refuse."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(before)
    decoder.errors = "strict"
    try:
        # In small pieces: decoding large ones left the heap fragmented by hundreds of megabytes.
        for at in range(0, len(chunk), _DECODED_BYTES):
            decoder.decode(chunk[at : at + _DECODED_BYTES])
        decoder.decode(b"", is_last)
    except UnicodeDecodeError:
        return False
    if b"\n" not in chunk and b"\r" in chunk:  # only the reader takes a lone CR for a line's end
        return False
    starts = range(0, len(chunk) - _STRETCH_BYTES + 1, _STRETCH_BYTES)
    return 0 not in chunk and all(SPACE.search(chunk, at, at + _STRETCH_BYTES) for at in starts)
