"""The one reader: any file in, clean text out.

In clean text LF ends a record (a line of plain text, or a row of a table), and CR stands for a
line end inside a record.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gramfold._corpus.containers import MARKUP, PDF, SHEET, WORD_FILE, kind_of, open_documents
from gramfold._corpus.documents import Paragraphs, is_markup
from gramfold._corpus.encodings import lines_of, looks_binary
from gramfold._corpus.files import File
from gramfold._corpus.names import DOCUMENTATION
from gramfold._corpus.oddities import Watch
from gramfold._corpus.reading import (
    CHUNK_BYTES,
    MAX_RUN_BYTES,
    NO_COLUMN,
    Notes,
    NotTextError,
    Origin,
    Reading,
)
from gramfold._corpus.records import (
    Record,
    paragraph_records,
    table_records,
    text_records,
    with_folders,
)
from gramfold._corpus.tables import Content, RecordTable, content_of, table_format

_SPACES = [bytes([byte]) for byte in b" \n\t\r\v\f"]


class Text(NamedTuple):
    """The content of a file, of an archive's member or of Python's lines. It can be read once."""

    origin: Origin
    content: Content
    watch: Watch

    def pieces(self) -> Iterator[bytes]:
        """Clean UTF-8, in pieces that end at white space."""
        chunks, reading = self.content, self.origin.reading
        if isinstance(chunks, RecordTable | Paragraphs) or reading.drop or reading.paragraphs:
            chunks = joined(record.text for record in self._records())
        pieces = _cut_at_spaces(map(str.encode, chunks), self.origin)
        return self.watch.over(pieces, bytes, self.origin)

    def records(self, columns: Sequence[str] = ()) -> Iterator[Record]:
        """One record for each LF of the pieces, with the values of the given columns."""
        records = self._records(columns, with_labels=True)
        return self.watch.over(records, lambda each: f"{each.shown}\n".encode(), self.origin)

    def _records(self, columns: Sequence[str] = (), with_labels: bool = False) -> Iterator[Record]:
        if isinstance(self.content, RecordTable):
            return table_records(self.content, self.origin, columns, with_labels=with_labels)
        if isinstance(self.content, Paragraphs):
            records = paragraph_records(self.content.numbered, self.origin)
        else:
            records = text_records(lines_of(self.content, self.origin), self.origin)
        return with_folders(records, self.origin, columns)


def read_texts(file: File, reading: Reading, notes: Notes) -> Iterator[Text]:
    """The text of the file, or of each member of an archive. Read each before taking the next."""
    watch = Watch(file.name, file.size)
    if file.lines:
        with file.open() as stream:
            chunks = codecs.iterdecode(iter(lambda: stream.read(CHUNK_BYTES), b""), "utf-8")
            yield Text(Origin(file.name, Reading(text_field=NO_COLUMN)), chunks, watch)
        return
    for document in open_documents(file, reading, notes):
        try:
            content = content_of(document)
        except NotTextError as error:
            document.skip(error, explain=document.kind in (MARKUP, PDF, SHEET, WORD_FILE))
            continue
        document.is_table = isinstance(content, RecordTable)
        if document.head.strip():
            note_kind(document)
        yield Text(document, content, watch)


def note_kind(origin: Origin) -> None:
    """Note a table or a text, for the checks of options and of mixed folders."""
    origin.notes.add(kind := "table" if origin.is_table else "text")
    if not origin.named:
        origin.note(f"{kind} in a folder")
        if DOCUMENTATION.search(origin.name):
            origin.note("documentation")


def read_file(file: File, reading: Reading, notes: Notes) -> Iterator[bytes]:
    return (piece for text in read_texts(file, reading, notes) for piece in text.pieces())


def read_records(
    file: File, reading: Reading, notes: Notes, columns: Sequence[str] = ()
) -> Iterator[Record]:
    return (each for text in read_texts(file, reading, notes) for each in text.records(columns))


def joined(records: Iterable[str]) -> Iterator[str]:
    """Records as chunks of clean text."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record) + 1
        if size >= CHUNK_BYTES:
            yield "\n".join([*batch, ""])
            batch, size = [], 0
    yield "\n".join([*batch, ""])


def _after_last_space(text: bytes, start: int, stop: int) -> int:
    last = text.rfind(b" ", start, stop)
    return max(last, *(text.rfind(space, max(start, last), stop) for space in _SPACES[1:])) + 1


def _overlong_run(text: bytes) -> int | None:
    """Where the first run past the limit starts, if there is one."""
    start = 0
    while len(text) - start > MAX_RUN_BYTES:
        following = _after_last_space(text, start, start + MAX_RUN_BYTES + 1)
        if not following:
            return start
        start = following
    return None


def _cut_at_spaces(chunks: Iterable[bytes], origin: Origin) -> Iterator[bytes]:
    """Move each cut back to white space, and end the last line."""
    line, rest, is_ended = 1, b"", True
    for chunk in filter(None, chunks):
        text = rest + chunk
        if (start := _overlong_run(text)) is not None:
            problem = f"more than {MAX_RUN_BYTES:,} bytes without white space cannot be a word"
            line += text.count(b"\n", 0, start)
            raise origin.fault(line, f"{problem}; remove them, or break the text into lines")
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
        and (reading.text_field == NO_COLUMN or not is_markup(file.name, text))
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
    if _overlong_run(text) is not None:
        for _ in read_file(file, Reading(), Notes()):  # raises, with the line's number
            pass
    if start:
        first = re.search(rb"\s", text)
        text = text[first.start() :] if first else b""
    return text + b"\n" if stop >= file.size else text
