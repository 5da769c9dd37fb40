"""Records from the lines of a text or the rows of a table, with --drop and --paragraphs applied."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from gramfold._corpus.cells import Unquoted, cell_text, is_null, label_text
from gramfold._corpus.columns import find_column, label_column, named_column, text_column
from gramfold._corpus.names import folder_name
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS, Origin
from gramfold._corpus.tables import RecordTable
from gramfold._errors import UsageError
from gramfold._tokens.rules import READY_MADE, WHITE_SPACE

_ANY_SPACE = re.compile(f"[{WHITE_SPACE}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LABEL_CHARACTERS = 100
_DROP_SECONDS = 5  # for one line: only a pattern that backtracks without end takes so long


class Record(NamedTuple):
    file: str
    line: int
    text: str  # clean text, for the tokeniser
    values: tuple[str, ...] = ()  # of the other columns that were asked for
    numbering: str = "line"  # what `line` counts; see `Origin`
    label: str = ""  # a row's id or title, if its table has one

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
        raise origin.fault(line, f"{problem}; pass --errors replace to go on")
    origin.note("replaced", len(_SURROGATE.findall(text)))
    return _SURROGATE.sub("\ufffd", text)


def dropper(origin: Origin) -> Callable[[str], str]:
    """The function that puts a space for each match of --drop, line by line."""
    name, patterns = origin.name, origin.reading.drop
    try:
        unmatched = dict(compiled := {each: regex.compile(each) for each in patterns})
    except regex.error as error:
        raise UsageError(f"--drop {error.pattern!r} is no regular expression: {error}") from None
    origin.notes.merge({f"dropped: {pattern}": (0, [name]) for pattern in patterns})

    def drop(text: str) -> str:
        if "\r" in text:
            return "\r".join(map(drop, text.split("\r")))
        for pattern, expression in compiled.items():
            try:
                text, count = expression.subn(
                    lambda match: " " if match[0] else "", text, timeout=_DROP_SECONDS
                )
            except TimeoutError:
                raise UsageError(f"--drop {pattern!r} is too slow on {name}; simplify it") from None
            if count and unmatched.pop(pattern, None):
                origin.note(f"dropped: {pattern}")
        return text

    return drop if patterns else str


def text_records(lines: Iterable[str], origin: Origin) -> Iterator[Record]:
    name, drop, numbered = origin.name, dropper(origin), enumerate(lines, 1)
    if not origin.reading.paragraphs:
        yield from (Record(name, number, drop(line)) for number, line in numbered)
        return
    for first, line in (each for each in numbered if each[1].strip()):
        parts, size = [line], len(line)
        for _, line in itertools.takewhile(lambda each: each[1].strip(), numbered):
            parts.append(line)
            if (size := size + len(line)) > MAX_RECORD_CHARACTERS:
                raise origin.too_long(first)
        yield Record(name, first, " ".join(map(drop, parts)))


def paragraph_records(numbered: Iterable[tuple[int, str]], origin: Origin) -> Iterator[Record]:
    drop = dropper(origin)
    return (Record(origin.name, at, drop(text), (), origin.numbering) for at, text in numbered)


def with_folders(
    records: Iterator[Record], origin: Origin, columns: Sequence[str]
) -> Iterator[Record]:
    """Records of text that is no table. Its only columns are the names of its folders."""
    folders = {column: folder_name(origin.path, column) for column in columns}
    if lacking := [column for column, folder in folders.items() if folder is None]:
        hint = ", only 'folder'" if origin.path else ""
        raise UsageError(f"{origin.name}: plain text has no column {lacking[0]!r}{hint}")
    values = tuple(folders[column] or "" for column in columns)
    return (record._replace(values=values) for record in records) if columns else records


def table_records(
    table: RecordTable,
    origin: Origin,
    columns: Sequence[str] = (),
    as_text: Callable[[Any], str] = label_text,
    with_labels: bool = False,
) -> Iterator[Record]:
    if not (table.samples if origin.reading.text_field else any(table.samples.values())):
        return  # Spark writes a file even for a partition without rows
    name, reading, drop = origin.name, origin.reading, dropper(origin)
    column = text_column(table.samples, reading.text_field, name)
    if not origin.named:
        origin.note(f"column: {column.lower()}")
    names = list(table.samples)
    lacking = (each for each in columns if find_column(each, names) is None)
    folders = {c: folder for c in lacking if (folder := folder_name(origin.path, c)) is not None}
    others = [each if each in folders else named_column(each, names, name) for each in columns]
    label = label_column([each for each in names if each != column]) if with_labels else None
    wanted = [column, *others, *filter(None, [label])]
    for line, row in table.rows([each for each in wanted if each not in folders]):
        if column not in row and reading.errors == "strict":
            remedy = "--errors replace reads such records as empty"
            raise origin.fault(line, f"the record has no {column!r}; {remedy}")
        if column not in row or (isinstance(row[column], Unquoted) and row[column] == "NA"):
            origin.note("NA" if column in row else "no text")
            row[column] = None
        text = checked_text(row[column], line, origin)
        if len(text) > MAX_RECORD_CHARACTERS:
            raise origin.too_long(line)
        if reading.paragraphs and "\r" in text:
            origin.note("wrapped")
            text = "\r".join(each.text for each in text_records(text.split("\r"), origin))
        elif isinstance(row[column], list):
            text = " ".join(READY_MADE + token for token in drop(text).split(" ") if token)
        else:
            text = drop(text)
        values = tuple([as_text(row.get(each, folders.get(each))) for each in others])
        row_label = cell_text(row.get(label))[:_LABEL_CHARACTERS] if label else ""
        yield Record(name, line, text, values, origin.numbering, row_label)
