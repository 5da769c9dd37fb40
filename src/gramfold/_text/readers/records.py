"""The one reader: any file in, clean text out.

In clean text LF ends a record (a line of plain text, or a row of a table), and CR stands for a
line end inside a record.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gramfold._base.batching import in_blocks
from gramfold._base.errors import UsageError
from gramfold._text.readers import headers, options, plain
from gramfold._text.readers.containers import SHEET, Document, chunks_of, open_documents
from gramfold._text.readers.delimited import has_columns
from gramfold._text.readers.files import File, folder_name
from gramfold._text.readers.options import NO_COLUMN, Notes, Origin, Reading, label_text
from gramfold._text.readers.tables import RecordTable, content_of
from gramfold._text.tokenizers import READY_MADE, WHITE_SPACE

_SAMPLE_CHARACTERS = 2**15
_MAX_RUN_BYTES = 1_000_000  # without white space
_MAX_EXPANSION = 2000  # twice what gzip can do, and far beyond any real text
_TAG = r"<(?i:[a-z]+ [\w:-]+=|/[a-z]{2,}>|/?p>|br ?/?>)"  # but not <unk> or </s>
_IDS = r"^(?:[^\s\d]*\d\S*\t|[^\w\s]*\d[\d:._@-]* |__label__\S+)"
_TIMES = r"^\d+$|^.*\d --> \d.*|\d\d:\d\d:\d\d\S*|\[\d\d:[\d.]+\]"
_LISTS = r'^\[u?[\x27"]|[\x27"],? u?[\x27"]|[\x27"]\]$'
# How each kind is found, the share of lines that is too much, and what removes it.
_KINDS = {
    "tags": (re.compile(_TAG), 0.02, "<[^<>]+>"),
    "ids or labels": (re.compile(_IDS), 0.8, _IDS),
    "time codes": (re.compile(r":\d\d(?::\d\d|\.\d+(?: -->|\]))"), 0.2, _TIMES),
    "brackets and quotes": (re.compile(r"""^\[u?['"].*\]$"""), 0.2, _LISTS),
    "quotes of bytes": (re.compile(r"""^b['"].*['"]$"""), 0.8, r'^b[\x27"]|[\x27"]$|\\x..'),
    "tree brackets": (re.compile(r"\([A-Z]+ \([A-Z]"), 0.5, r"\(\S+ |\)"),
    "wiki brackets": (re.compile(r"\[\[\w|\{\{\w"), 0.2, r"\{\{.*?\}\}|\[\[|\]\]"),
}

_ANY_SPACE = re.compile(f"[{WHITE_SPACE}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LABEL_CHARACTERS = 100
SPACE = re.compile(rb"\s")


class Record(NamedTuple):
    file: str
    line: int
    text: str  # clean text, for the tokeniser
    values: tuple[str, ...] = ()  # of the other columns that were asked for
    numbering: str = "line"  # what `line` counts; see `Origin`
    label: str = ""  # a row's id or title, if its table has one
    title: str = ""  # as clean text, if its table has such a column beside the text

    @property
    def place(self) -> str:
        return f"{self.file}, {self.numbering} {self.line}"

    @property
    def shown(self) -> str:
        return self.text.replace(READY_MADE, "").replace("\r", " ")


def record_text(value: Any, place: str) -> str:
    """One record as clean text, from a string, ready-made tokens, or a missing value."""
    if isinstance(value, str):
        return value.replace("\r\n", "\r").replace("\n", "\r")
    if isinstance(value, Iterable) and not isinstance(value, bytes | dict | set):
        value = list(value)
        if all(isinstance(token, str) for token in value):
            tokens = [token for token in value if token.strip(WHITE_SPACE)]
            if _ANY_SPACE.search("".join(tokens)):
                token = next(filter(_ANY_SPACE.search, tokens))[:40]
                raise UsageError(f"{place}: the token {token!r} holds white space; split it")
            return " ".join(tokens)
    elif options.is_null(value):
        return ""
    raise UsageError(f"{place}: expected text or a list of tokens, not {value!r:.60}")


def checked_text(value: Any, line: int, origin: Origin) -> str:
    text = record_text(value, f"{origin.name}, {origin.numbering} {line}")
    if text.isascii() or not _SURROGATE.search(text):
        return text
    if origin.reading.errors == "strict":
        problem = "the text holds an undecodable byte, or half of a surrogate pair"
        raise origin.fault(line, f"{problem}; pass `errors='replace'` to go on")
    origin.note("replaced", len(_SURROGATE.findall(text)))
    return _SURROGATE.sub("\ufffd", text)


def _text_columns(table: RecordTable, origin: Origin) -> list[str]:
    """None for a table without rows, as Spark writes it for an empty partition."""
    has_rows = table.samples if origin.reading.text_field else any(table.samples.values())
    return headers.text_columns(table.samples, origin.reading, origin.name) if has_rows else []


def table_records(
    table: RecordTable,
    origin: Origin,
    columns: Sequence[str] = (),
    as_text: Callable[[Any], str] = label_text,
    with_labels: bool = False,
) -> Iterator[Record]:
    name, reading, names = origin.name, origin.reading, list(table.samples)
    if not (texts := _text_columns(table, origin)):
        return
    if not origin.named:
        origin.note(f"from: column {texts[0].lower()!r} of")
    sample = [each for column in texts for each in table.samples[column] if isinstance(each, str)]
    drop = plain.dropper(origin, bool(origin.path) and plain.has_tags("\n".join(sample)))
    lacking = (each for each in columns if headers.find_column(each, names) is None)
    folders = {c: folder for c in lacking if (folder := folder_name(origin.path, c)) is not None}
    others = [x if x in folders else headers.named_column(x, names, name) for x in columns]
    beside = [each for each in names if each not in texts and with_labels]
    label, title = headers.label_column(beside), headers.find_column("title", beside)

    def text_in(column: str, line: int, row: dict[str, Any]) -> str:
        if column not in row and reading.errors == "strict":
            remedy = "`errors='replace'` reads such records as empty"
            raise origin.fault(line, f"the record has no {column!r}; {remedy}")
        value = row.get(column)
        if column not in row or (isinstance(value, options.Unquoted) and value == "NA"):
            origin.note("NA" if column in row else "no text")
            return ""
        if isinstance(value, options.Merged):  # a label holds for each row, but text counts once
            return ""
        origin.check_length(line, len(text := checked_text(value, line, origin)))
        if not isinstance(value, str):
            return " ".join(READY_MADE + token for token in drop(text).split(" ") if token)
        if reading.paragraphs and "\r" in text:
            origin.note("wrapped")
            paragraphs = plain.paragraphs_of([text.replace("\r", "\n")], drop, origin)
            return "\n".join(each for _, each in paragraphs).replace("\n", "\r")
        return drop(text)

    wanted = [*texts, *others, *filter(None, [label, title])]
    for line, row in table.rows([each for each in wanted if each not in folders]):
        text = "\r".join(filter(None, [text_in(each, line, row) for each in texts]))
        values = tuple([as_text(row.get(each, folders.get(each))) for each in others])
        row_label = options.cell_text(row.get(label))[:_LABEL_CHARACTERS] if label else ""
        row_title = drop(checked_text(label_text(row.get(title)), line, origin)) if title else ""
        yield Record(name, line, text, values, origin.numbering, row_label, row_title)


@dataclass
class Text:
    """The content of a file, of an archive's member or of Python's lines. It can be read once."""

    origin: Origin
    content: RecordTable | plain.Paragraphs
    unpacked: int = 0  # characters so far, with those of the members before it
    start: str = ""  # of what has been read

    def pieces(self) -> Iterator[bytes]:
        """Clean UTF-8, in pieces that end at white space."""
        if isinstance(content := self.content, RecordTable):
            chunks = joined(each.text for each in table_records(content, self.origin))
        else:
            chunks = content.verbatim or joined(text for _, text in content.blocks)
        yield from _cut_at_spaces((self._counted(chunk).encode() for chunk in chunks), self.origin)
        self._note_oddities()

    def records(self, columns: Sequence[str] = ()) -> Iterator[Record]:
        """One record for each LF of the pieces, with the values of the given columns."""
        for record in self._records(columns):
            self._counted(record.text + "\n")
            yield record
        self._note_oddities()

    def _records(self, columns: Sequence[str]) -> Iterator[Record]:
        origin, content = self.origin, self.content
        if isinstance(content, RecordTable):
            return table_records(content, origin, columns, with_labels=True)
        folders = {column: folder_name(origin.path, column) for column in columns}
        if lacking := [column for column, folder in folders.items() if folder is None]:
            hint = ", only 'folder'" if origin.path else ""
            raise UsageError(f"{origin.name}: plain text has no column {lacking[0]!r}{hint}")
        values = tuple(folders[column] or "" for column in columns)
        name, numbering = origin.name, origin.numbering
        return (Record(name, at, text, values, numbering) for at, text in content.numbered())

    def _counted(self, text: str) -> str:
        self.unpacked += len(text)
        if self.origin.file_size:
            remedy = "if it is meant to, save it as a plain file"
            self.origin.check_unpacked(self.unpacked, remedy, _MAX_EXPANSION)
        self.start += text[: _SAMPLE_CHARACTERS - len(self.start)]
        return text

    def _note_oddities(self) -> None:
        if self.origin.reading.text_field == NO_COLUMN:  # the user has said that it is plain text
            return
        start = self.start.replace(READY_MADE, "").replace("\r", "\n")
        lines = list(filter(str.strip, start.split("\n")))
        for kind, (sign, share, remedy) in _KINDS.items():
            if sum(map(bool, map(sign.search, lines))) > max(1, share * len(lines)):
                choice = ", or choose a column with `text_field`" if remedy == _IDS else ""
                advice = f"remove them with `drop` '{remedy}'{choice}"
                self.origin.note(f"not prose: {kind} become words; {advice}")
                return
        if not isinstance(self.content, RecordTable) and has_columns(lines):
            self.origin.note("not prose: columns become words; choose one with `text_field`")


def clean_text(chunks: Iterator[str], name: str, reading: Reading, notes: Notes) -> Text:
    """Lines from Python, which are records whatever they look like."""
    origin = Origin(name, replace(reading, text_field=NO_COLUMN), notes)
    return Text(origin, plain.plain_paragraphs(chunks, "", origin))


def read_texts(file: File, reading: Reading, notes: Notes) -> Iterator[Text]:
    """The text of the file, or of each member of an archive. Read each before taking the next."""
    if file.lines:
        with file.open() as stream:
            chunks = codecs.iterdecode(chunks_of(stream), "utf-8")
            yield clean_text(chunks, file.name, Reading(), Notes())
        return
    unpacked = 0
    for document in open_documents(file, reading, notes):
        try:
            yield (text := Text(document, checked_content(document), unpacked))
            unpacked = text.unpacked
        except options.NotTextError as error:
            document.skip(error)


def checked_content(document: Document) -> RecordTable | plain.Paragraphs:
    if isinstance(content := content_of(document), RecordTable):
        try:
            _text_columns(content, document)
        except UsageError as error:  # a workbook may have a sheet of codes beside that of texts
            raise options.NotTextError(str(error)) if document.kind == SHEET else error from None
        document.note("table")
    elif document.head.strip():
        document.note("text")  # as "table" is, for the check of the options
        if not document.named:
            document.note("from: the plain text of")
    return content


def read_file(file: File, reading: Reading, notes: Notes) -> Iterator[bytes]:
    for member, text in enumerate(read_texts(file, reading, notes)):
        if member or not text.content.verbatim:
            notes.add("other records")  # than the file's lines, so they are cited as records
        yield from text.pieces()


def read_records(
    file: File, reading: Reading, notes: Notes, columns: Sequence[str] = ()
) -> Iterator[Record]:
    return (each for text in read_texts(file, reading, notes) for each in text.records(columns))


def joined(records: Iterable[str]) -> Iterator[str]:
    """Records as chunks of clean text."""
    for block in in_blocks(records, lambda record: len(record) + 1, options.CHUNK_BYTES):
        yield "\n".join([*block, ""])


def _cut_at_spaces(chunks: Iterable[bytes], origin: Origin) -> Iterator[bytes]:
    """Move each cut back to white space, and end the last line."""
    line, rest, text, most = 1, b"", b"\n", _MAX_RUN_BYTES
    for part in (chunk[at : at + most] for chunk in chunks for at in range(0, len(chunk), most)):
        text = rest + part
        if len(text) > most and not SPACE.search(text, 0, most + 1):
            problem = f"more than {most:,} bytes without white space cannot be a word"
            raise origin.fault(line, f"{problem}; remove them, or break the text into lines")
        rest = b"" if text[-1:].isspace() else text.rsplit(None, 1)[-1]
        line += part.count(b"\n")
        yield text.removesuffix(rest)
    if not text.endswith(b"\n"):
        yield rest + b"\n"


def read_range(file: File, start: int, stop: int) -> bytes:
    """The part of a plain file between the first white space at or after each bound."""
    with file.reading(read_ahead=2**12) as stream:
        stream.seek(start)
        text = stream.read(stop - start)
        while not (last := SPACE.search(text, stop - start)) and (more := stream.read(2**12)):
            text += more
    text = text[: last.start()] if last else text
    text = re.sub(rb"\S*", b"", text, count=1) if start else text
    return text + b"\n" if stop >= file.size else text
