"""The one reader: any file in, clean text out.

In clean text LF ends a record (a line of plain text, or a row of a table), and CR stands for a
line end inside a record.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from gramfold._corpus.containers import kind_of, open_documents
from gramfold._corpus.encodings import lines_of, looks_binary
from gramfold._corpus.files import File
from gramfold._corpus.oddities import Watch
from gramfold._corpus.reading import CHUNK_BYTES, MAX_RUN_BYTES, Notes, NotTextError, Reading
from gramfold._corpus.records import Record as Record
from gramfold._corpus.records import record_text as record_text
from gramfold._corpus.records import table_records, text_records
from gramfold._corpus.tables import Table, content_of, table_format
from gramfold._errors import UsageError

_SPACES = [bytes([byte]) for byte in b" \n\t\r\v\f"]


def _contents(
    file: File, reading: Reading, notes: Notes
) -> Iterator[tuple[str, Table | Iterator[str]]]:
    for document in open_documents(file, reading.exclude, notes):
        try:
            content = content_of(document, reading, notes)
        except NotTextError:
            if document.named:
                raise
            notes.add("skipped", document.name)
            continue
        if document.head.strip():
            kind = "table" if isinstance(content, Table) else "text"
            note_kind(kind, document.name, document.named, notes)
        yield document.name, content


def note_kind(kind: str, name: str, named: bool, notes: Notes) -> None:
    """Note a table or a text, for the checks of options and of mixed folders."""
    notes.add(kind)
    if not named:
        notes.add(f"{kind} in a folder", name)


def read_records(
    file: File, reading: Reading, notes: Notes, columns: Sequence[str] = ()
) -> Iterator[Record]:
    """One record for each LF of the file's clean text."""
    if file.lines:
        lines = lines_of(map(bytes.decode, read_file(file, reading, notes)), file.name)
        yield from text_records(lines, file.name, Reading(), notes, columns)
        return
    watch = Watch(file, notes)
    for name, content in _contents(file, reading, notes):
        records = _records(content, name, reading, notes, columns)
        yield from watch.over(records, lambda record: f"{record.shown}\n".encode(), name)


def _records(
    content: Table | Iterator[str],
    name: str,
    reading: Reading,
    notes: Notes,
    columns: Sequence[str],
) -> Iterator[Record]:
    if isinstance(content, Table):
        return table_records(content, name, reading, notes, columns)
    return text_records(lines_of(content, name), name, reading, notes, columns)


def read_documents(
    file: File, reading: Reading, notes: Notes
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """The name and the pieces of the file, or of each member of an archive."""
    watch = Watch(file, notes)
    for name, content in _contents(file, reading, notes):
        if isinstance(content, Table) or reading.drop or reading.paragraphs:
            chunks = joined(record.text for record in _records(content, name, reading, notes, ()))
        else:
            chunks = map(str.encode, content)
        yield name, watch.over(cut_at_spaces(chunks, name), bytes, name)


def read_file(file: File, reading: Reading, notes: Notes) -> Iterator[bytes]:
    """Clean UTF-8, in pieces that end at white space."""
    if file.lines:
        with file.open() as stream:
            yield from cut_at_spaces(iter(lambda: stream.read(CHUNK_BYTES), b""), file.name)
    else:
        yield from itertools.chain.from_iterable(p for _, p in read_documents(file, reading, notes))


def joined(records: Iterable[str]) -> Iterator[bytes]:
    """Records as chunks of clean UTF-8."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record) + 1
        if size >= CHUNK_BYTES:
            yield "\n".join([*batch, ""]).encode()
            batch, size = [], 0
    yield "\n".join([*batch, ""]).encode()


def _after_last_space(text: bytes, start: int, stop: int) -> int:
    last = text.rfind(b" ", start, stop)
    return max(last, *(text.rfind(space, max(start, last), stop) for space in _SPACES[1:])) + 1


def overlong_run(text: bytes) -> int | None:
    """Where the first run past the limit starts, if there is one."""
    start = 0
    while len(text) - start > MAX_RUN_BYTES:
        following = _after_last_space(text, start, start + MAX_RUN_BYTES + 1)
        if not following:
            return start
        start = following
    return None


def cut_at_spaces(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Move each cut back to white space, and end the last line."""
    line, rest, is_ended = 1, b"", True
    for chunk in filter(None, chunks):
        text = rest + chunk
        if (start := overlong_run(text)) is not None:
            line += text.count(b"\n", 0, start)
            raise UsageError(
                f"{name}, line {line}: more than {MAX_RUN_BYTES:,} bytes without white space "
                "cannot be a word; remove them, or break the text into lines"
            )
        cut = _after_last_space(text, 0, len(text))
        line, rest, is_ended = line + chunk.count(b"\n"), text[cut:], text.endswith(b"\n")
        yield text[:cut]
    if not is_ended:
        yield rest + b"\n"


def is_plain_text(file: File, head: bytes, reading: Reading) -> bool:
    """Whether a file that is valid UTF-8 throughout is already clean, apart from its CRs."""
    text = head.decode(errors="ignore").replace("\r\n", "\n").replace("\r", "\n")
    return file.lines or (
        reading.encoding in (None, "utf-8")
        and not (reading.drop or reading.paragraphs or kind_of(head) or looks_binary(head))
        and not table_format(file.name, text, reading.text_field)
    )


def read_range(file: File, start: int, stop: int) -> bytes:
    """The part of a plain file between the first white space at or after each bound."""
    with file.reading(read_ahead=2**12) as stream:
        stream.seek(start)
        text, tail = stream.read(stop - start), b""
        while not (space := re.search(rb"\s", tail)) and len(tail) <= MAX_RUN_BYTES:
            if not (more := stream.read(256 + len(tail))):
                break
            tail += more
    text += tail[: space.start()] if space else tail
    if overlong_run(text) is not None:
        for _ in read_file(file, Reading(), Notes()):  # raises, with the line's number
            pass
    if start:
        first = re.search(rb"\s", text)
        text = text[first.start() :] if first else b""
    return text + b"\n" if stop >= file.size else text
