"""The one reader: any file in, clean text out.

In clean text LF ends a record (a line of plain text, or a row of a table), and CR stands for a
line end inside a record.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import regex

from gramfold._base.errors import UsageError
from gramfold._text.readers.containers import SHEET, Document, lines_of, open_documents
from gramfold._text.readers.delimited import has_columns
from gramfold._text.readers.files import File, folder_name
from gramfold._text.readers.headers import find_column, label_column, named_column, text_columns
from gramfold._text.readers.options import (
    CHUNK_BYTES,
    MAX_RECORD_CHARACTERS,
    MAX_RUN_BYTES,
    NO_COLUMN,
    Merged,
    Notes,
    NotTextError,
    Origin,
    Reading,
    Unquoted,
    cell_text,
    is_null,
    label_text,
)
from gramfold._text.readers.plain import LAYOUT_TAG, has_tags, paragraphs_of, unwrapped
from gramfold._text.readers.tables import Content, Paragraphs, RecordTable, content_of
from gramfold._text.tokenizers import READY_MADE, WHITE_SPACE

Part = TypeVar("Part")
_SAMPLE_BYTES = 2**15
_MAX_EXPANSION = 2000  # twice what gzip can do, and far beyond any real text
_FREE_EXPANSION_BYTES = 2**28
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
_DROP_SECONDS = 5  # for one line: only a pattern that backtracks without end takes so long

_SPACES = [bytes([byte]) for byte in b" \n\t\r\v\f"]


def _note_oddities(start: bytes, origin: Origin) -> None:
    """Judge a document by its first lines of clean text."""
    if origin.reading.text_field == NO_COLUMN:  # the user has said that it is plain text
        return
    sample = start[:_SAMPLE_BYTES].decode(errors="ignore").replace("\r", "\n")
    lines = [line for line in sample.split("\n") if line.strip()]
    for kind, (sign, share, remedy) in _KINDS.items():
        if sum(map(bool, map(sign.search, lines))) > max(1, share * len(lines)):
            choice = ", or choose a column with `text_field`" if remedy == _IDS else ""
            advice = f"remove them with `drop` '{remedy}'{choice}"
            origin.note(f"not prose: {kind} become words; {advice}")
            return
    if not origin.is_table and has_columns(lines):
        origin.note("not prose: columns become words; choose one with `text_field`")


@dataclass
class Watch:
    """Checks that the text of one file is prose, in a believable amount, as it passes."""

    name: str
    size: int = 0  # 0 where it is not known
    unpacked: int = 0

    def over(
        self, parts: Iterable[Part], text_of: Callable[[Part], bytes], origin: Origin
    ) -> Iterator[Part]:
        start, limit = b"", max(_FREE_EXPANSION_BYTES, _MAX_EXPANSION * self.size)
        for part in parts:
            self.unpacked += len(text := text_of(part))
            start += text[: _SAMPLE_BYTES - len(start)]
            if self.size and self.unpacked > limit:
                raise UsageError(
                    f"{self.name} unpacks to over {_MAX_EXPANSION:,} times its size, as no "
                    "real text does; if it is meant to, save it as a plain file"
                )
            yield part
        _note_oddities(start, origin)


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
    elif is_null(value):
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


def dropper(origin: Origin) -> Callable[[str], str]:
    """The function that puts a space for each match of `drop`, line by line, and for tags."""
    name, patterns = origin.name, origin.reading.drop
    try:
        unmatched = dict(compiled := {each: regex.compile(each) for each in patterns})
    except regex.error as error:
        raise UsageError(f"`drop` {error.pattern!r} is no regular expression: {error}") from None
    if "drop" not in origin.reading.inherited:
        origin.notes.merge({f"dropped: {pattern}": (0, [name]) for pattern in patterns})
    if origin.has_tags:
        origin.note("tags")

    def drop(text: str) -> str:
        if "\r" in text:
            return "\r".join(map(drop, text.split("\r")))
        for pattern, expression in compiled.items():
            try:
                text, count = expression.subn(
                    lambda match: " " if match[0] else "", text, timeout=_DROP_SECONDS
                )
            except TimeoutError:
                raise UsageError(f"`drop` {pattern!r} is too slow on {name}; simplify it") from None
            if count and unmatched.pop(pattern, None):
                origin.note(f"dropped: {pattern}")
        return LAYOUT_TAG.sub(" ", text) if origin.has_tags else text

    return drop if patterns or origin.has_tags else str


def _joined_lines(paragraph: str, drop: Callable[[str], str]) -> str:
    if "\n" not in paragraph:
        return drop(paragraph)
    return unwrapped("\n".join(map(drop, paragraph.split("\n"))))


def table_records(
    table: RecordTable,
    origin: Origin,
    columns: Sequence[str] = (),
    as_text: Callable[[Any], str] = label_text,
    with_labels: bool = False,
) -> Iterator[Record]:
    if _is_empty(table, origin.reading):
        return
    name, reading = origin.name, origin.reading
    texts = text_columns(table.samples, reading, name)
    if not origin.named:
        origin.note(f"column: {texts[0].lower()}")
    sample = [each for column in texts for each in table.samples[column] if isinstance(each, str)]
    origin.has_tags = bool(origin.path) and has_tags("\n".join(sample), reading)
    drop = dropper(origin)
    names = list(table.samples)
    lacking = (each for each in columns if find_column(each, names) is None)
    folders = {c: folder for c in lacking if (folder := folder_name(origin.path, c)) is not None}
    others = [each if each in folders else named_column(each, names, name) for each in columns]
    beside = [each for each in names if each not in texts and with_labels]
    label, title = label_column(beside), find_column("title", beside)

    def text_in(column: str, line: int, row: dict[str, Any]) -> str:
        if column not in row and reading.errors == "strict":
            remedy = "`errors='replace'` reads such records as empty"
            raise origin.fault(line, f"the record has no {column!r}; {remedy}")
        if column not in row or (isinstance(row[column], Unquoted) and row[column] == "NA"):
            origin.note("NA" if column in row else "no text")
            return ""
        if isinstance(row[column], Merged):  # a label holds for each row, but text counts once
            return ""
        text = checked_text(row[column], line, origin)
        if len(text) > MAX_RECORD_CHARACTERS:
            raise origin.too_long(line)
        if reading.paragraphs and "\r" in text:
            origin.note("wrapped")
            paragraphs = paragraphs_of(enumerate(text.split("\r"), 1), origin)
            return "\r".join(_joined_lines(each, drop) for _, each in paragraphs)
        if isinstance(row[column], list):
            return " ".join(READY_MADE + token for token in drop(text).split(" ") if token)
        return drop(text)

    wanted = [*texts, *others, *filter(None, [label, title])]
    for line, row in table.rows([each for each in wanted if each not in folders]):
        text = "\r".join(filter(None, [text_in(each, line, row) for each in texts]))
        values = tuple([as_text(row.get(each, folders.get(each))) for each in others])
        row_label = cell_text(row.get(label))[:_LABEL_CHARACTERS] if label else ""
        row_title = drop(checked_text(label_text(row.get(title)), line, origin)) if title else ""
        yield Record(name, line, text, values, origin.numbering, row_label, row_title)


def _is_empty(table: RecordTable, reading: Reading) -> bool:
    """Spark writes a file even for a partition without rows."""
    return not (table.samples if reading.text_field else any(table.samples.values()))


@dataclass(frozen=True)
class Text:
    """The content of a file, of an archive's member or of Python's lines. It can be read once."""

    origin: Origin
    content: Content
    watch: Watch

    @property
    def is_verbatim(self) -> bool:
        """Whether its lines are its records, with nothing left out."""
        is_edited = self.origin.reading.drop or self.origin.has_tags
        return not (is_edited or isinstance(self.content, RecordTable | Paragraphs))

    def pieces(self) -> Iterator[bytes]:
        """Clean UTF-8, in pieces that end at white space."""
        chunks: Any = self.content
        if not self.is_verbatim:
            chunks = joined(record.text for record in self._records((), False))
        pieces = _cut_at_spaces(map(str.encode, chunks), self.origin)
        return self.watch.over(pieces, bytes, self.origin)

    def records(self, columns: Sequence[str] = ()) -> Iterator[Record]:
        """One record for each LF of the pieces, with the values of the given columns."""
        records = self._records(columns, True)
        return self.watch.over(records, lambda each: f"{each.shown}\n".encode(), self.origin)

    def _records(self, columns: Sequence[str], with_labels: bool) -> Iterator[Record]:
        origin, content = self.origin, self.content
        if isinstance(content, RecordTable):
            return table_records(content, origin, columns, label_text, with_labels)
        folders = {column: folder_name(origin.path, column) for column in columns}
        if lacking := [column for column, folder in folders.items() if folder is None]:
            hint = ", only 'folder'" if origin.path else ""
            raise UsageError(f"{origin.name}: plain text has no column {lacking[0]!r}{hint}")
        values, drop = tuple(folders[column] or "" for column in columns), dropper(origin)
        if not isinstance(content, Paragraphs):
            content = Paragraphs(enumerate(lines_of(content, origin), 1))
        return (
            Record(origin.name, number, _joined_lines(text, drop), values, origin.numbering)
            for number, text in content.numbered
        )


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
            text = text_of(document, watch)
        except NotTextError as error:
            document.skip(error)
        else:
            yield text


def text_of(document: Document, watch: Watch) -> Text:
    notes = document.notes
    document = replace(document, notes=Notes())  # those of a table that is passed over are idle
    content = content_of(document)
    if isinstance(content, RecordTable) and not _is_empty(content, document.reading):
        try:
            text_columns(content.samples, document.reading, document.name)
        except UsageError as error:  # a workbook may have a sheet of codes beside that of texts
            raise NotTextError(str(error)) if document.kind == SHEET else error from None
    notes.merge(document.notes.kinds)
    document.notes, document.is_table = notes, isinstance(content, RecordTable)
    if document.head.strip():  # for the checks of options and of mixed folders
        notes.add(kind := "table" if document.is_table else "text")
        if not document.named:
            document.note(f"{kind} in a folder")
    return Text(document, content, watch)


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
