"""What a document holds: a table, numbered paragraphs, or plain lines.

The tables are JSON Lines, CSV, TSV, Excel, Parquet, Arrow and CoNLL-U.
"""

import io
import itertools
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from gramfold._base.errors import UsageError
from gramfold._text.readers import delimited
from gramfold._text.readers.containers import (
    PDF,
    SHEET,
    WORD_FILE,
    Document,
    blaming,
    decode,
    lines_of,
    looks_binary,
    open_documents,
)
from gramfold._text.readers.files import find_files
from gramfold._text.readers.headers import (
    TITLE_ROWS,
    Header,
    Row,
    find_column,
    find_header,
    named_column,
)
from gramfold._text.readers.markup import is_markup, markup_paragraphs
from gramfold._text.readers.office import word_paragraphs
from gramfold._text.readers.options import (
    AS_PLAIN_TEXT,
    MAX_RECORD_CHARACTERS,
    NO_COLUMN,
    ForeignError,
    Notes,
    NotTextError,
    Numbered,
    Origin,
    Reading,
    cell_text,
    most_held_bytes,
)
from gramfold._text.readers.pdf import read_pdf
from gramfold._text.readers.plain import has_tags, plain_records

_BATCH_ROWS = 8  # few, because Parquet does not tell how large its rows are
_MAX_PACKED_BYTES = 2**26  # a page is unpacked whole, and a column may be a single page
_FRAME_START = re.compile(rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")  # of zstd and of LZ4
_MAX_BUFFER_BYTES = 2**48  # more than can be allocated, so these bytes are no length

Item = TypeVar("Item")
Rows = Iterator[tuple[int, dict[str, Any]]]  # each record with its line or row number
_SAMPLE_LINES = 500
_SUFFIXES = {
    "jsonl": "json",
    "ndjson": "json",
    "json": "json",
    "csv": ",",
    "tsv": "\t",
    "conllu": "conllu",
}
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*")
_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")


@dataclass(frozen=True)
class RecordTable:
    samples: dict[str, list[Any]]  # the first values of each column
    rows: Callable[[Sequence[str]], Rows]  # with at least the given columns; to be called once


@dataclass(frozen=True)
class Paragraphs:
    numbered: Numbered


Content = RecordTable | Paragraphs | Iterator[str]  # the last is plain lines, in chunks


def content_of(document: Document) -> Content:
    name, kind, field = document.name, document.kind, document.reading.text_field
    if kind in ("Parquet", "Arrow"):
        return _columnar_table(document)
    if kind == SHEET:
        return _sheet_table(document)
    if kind == PDF:
        document.numbering = "page"
        return _paragraphs(_pdf_pages(document), document)
    if kind == WORD_FILE:
        document.numbering = "paragraph"
        return _paragraphs(_word_paragraphs(document), document)
    if kind:
        raise ForeignError(f"{name} is {kind}; convert it to plain text first")
    chunks = decode(document)
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if field != NO_COLUMN and is_markup(name, head):
        return _paragraphs(markup_paragraphs(chunks, head, document), document)
    if kind := table_format(name, head.replace("\ufeff", "").split("\n", _SAMPLE_LINES), field):
        return text_table(lines_of(chunks, document), kind, document)
    document.has_tags = has_tags(head, document.reading)
    records = plain_records(chunks, head, document)
    return chunks if records is None else Paragraphs(records)


def _paragraphs(numbered: Numbered, origin: Origin) -> Paragraphs:
    """Read the first paragraph now, so that a file that is unreadable can still be passed over."""

    def blamed() -> Numbered:
        with blaming(origin.name):
            yield from numbered

    rest = blamed()
    if not (first := list(itertools.islice(rest, 1))):
        origin.note("no words")
    return Paragraphs(itertools.chain(first, rest))


def _word_paragraphs(document: Document) -> Numbered:
    with zipfile.ZipFile(document.stream) as archive:
        yield from enumerate(word_paragraphs(archive, document), 1)


def _pdf_pages(document: Document) -> Numbered:
    pdf = read_pdf(document.stream)
    if pdf.problem:
        raise NotTextError(f"{document.name} is a PDF that cannot be read: {pdf.problem}")
    if pdf.unmapped:
        document.note("unmapped", pdf.unmapped)
    elif 0 < 2 * sum(map(bool, pdf.pages)) < len(pdf.pages):
        document.note("scanned pages")
    return ((number, text) for number, text in enumerate(pdf.pages, 1) if text)


def lines_or_table(document: Document) -> RecordTable | list[str]:
    """A small document in memory: its lines, unless it is Excel, Parquet or Arrow."""
    if document.kind is None:
        return list(lines_of(decode(document), document))
    content: Any = content_of(document)
    return content if isinstance(content, RecordTable) else [text for _, text in content.numbered]


def format_by_name(name: str) -> str | None:
    bare = re.sub(r"(\.(gz|bz2|xz|zst|zstd))*(\?\*\*\*)?$", "", name.lower(), count=1)
    return _SUFFIXES.get(bare.rpartition(".")[2]) if "." in bare else None


def table_format(name: str, lines: list[str], field: Any) -> str | None:
    """The kind of table that starts so, by content first and then by name; None for prose."""
    lines = lines[: min(_SAMPLE_LINES, len(lines) - 1)] or lines  # the last may be cut
    filled = [line for line in lines if line.strip()]
    if not filled or field == NO_COLUMN:
        return None
    if re.match(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', "\n".join(filled[:3])):
        return "json"
    rows = [line for line in filled if not line.startswith("#")]
    if rows and all(map(_CONLLU_ROW.fullmatch, rows[:5])):
        return "conllu"
    field = field[0] if isinstance(field, list) else field
    has_text = re.search(r'(?im)(^|[,;\t|]) *"?text"?\s*([,;\t|]|$)', "\n".join(filled[:5]))
    if format_by_name(name) or not (field or has_text):
        return format_by_name(name)
    layout = delimited.find_layout(lines, field or "text", "\t")
    names = layout.header.names
    if layout.header.is_named and field:
        return layout.delimiter if layout.is_table else None
    if not layout.is_table or len(names) == 1 or any(len(each.split()) > 3 for each in names):
        return None
    # With tabs and a header it is a table even if the column is misspelt, so that this is told.
    is_misspelt = field and layout.delimiter == "\t" and not all(map(str.isdigit, names))
    return layout.delimiter if layout.header.is_named or field in names or is_misspelt else None


def format_of_lines(name: str, lines: list[str], field: Any) -> str | None:
    return table_format(name, [*lines[:_SAMPLE_LINES], ""], field)


def text_table(lines: Iterator[str], kind: str, origin: Origin) -> RecordTable:
    if kind in ("json", "conllu"):
        return sampled((_json_rows if kind == "json" else _conllu_rows)(lines, origin))
    lines = delimited.without_backslashes(_first(lines), lines)
    head = _first(lines)
    layout = delimited.find_layout(head, origin.reading.heading, kind)
    rows = delimited.read_rows(itertools.chain(head, lines), layout, origin)
    return _headed_table(layout.header, rows, origin)


def _headed_table(header: Header, rows: Iterable[Row], origin: Origin) -> RecordTable:
    if header.doubt:
        origin.notes.add(header.doubt, f"{origin.name}, {origin.numbering} {header.first_line}")
    twice = [each for each, count in Counter(header.names).items() if count > 1]
    if origin.reading.heading.lower() in map(str.lower, twice):
        raise UsageError(f"{origin.name} has two columns named {twice[0]!r}; rename one")
    names = [f"{n} ({at})" if n in twice else n for at, n in enumerate(header.names, 1)]
    rows = _noting_odd_rows(rows, origin) if len(names) > 1 else rows
    return sampled(((line, dict(zip(names, row, strict=True))) for line, row in rows), names)


def _noting_odd_rows(rows: Iterable[Row], origin: Origin) -> Iterator[Row]:
    """Empty rows and a row of totals are read, but may not be meant as records."""
    last: Row = (0, [""])
    for row in rows:
        if any(row[1]):
            last = row
        else:
            origin.note("empty rows")
        yield row
    if _TOTAL.fullmatch(next(filter(None, last[1]), "")):
        origin.notes.add("totals", f"{origin.name}, {origin.numbering} {last[0]}")


def _sheet_table(sheet: Document) -> RecordTable:
    filled = iter(sheet.sheet_rows)
    head = _first(filled)
    width = max(len(cells) for _, cells in head[:TITLE_ROWS])  # a later cell may lie far outside
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in head)

    def evened(row: Row) -> Row:
        return row[0], (row[1] + [""] * width)[margin:width]

    def rows() -> Iterator[Row]:
        """An empty row between others is a record, as it is for pandas and R."""
        expected = 0  # gaps count only from the first record on
        for number, cells in map(evened, itertools.chain(head, filled)):
            if number >= header.first_line and any(cells):
                yield from (evened((gap, [])) for gap in range(expected or number, number))
                yield number, cells
                expected = number + 1

    within = [row for row in map(evened, head) if any(row[1])]
    header = find_header(within, sheet.reading.heading, ",")
    return _headed_table(header, rows(), sheet)


def _first(items: Iterator[Item]) -> list[Item]:
    """The first items, fewer if they are long."""
    taken, size = [], 0
    for item in itertools.islice(items, _SAMPLE_LINES):
        taken.append(item)
        size += len(str(item))
        if size > (2**22 if len(taken) > 3 else MAX_RECORD_CHARACTERS):
            break
    return taken


def sampled(rows: Rows, names: Iterable[str] = ()) -> RecordTable:
    head = _first(rows)
    samples: dict[str, list[Any]] = {name: [] for name in names}
    for _, record in head:
        for key, value in record.items():
            samples.setdefault(key, []).append(value)
    return RecordTable(samples, lambda _: itertools.chain(head, rows))


def _json_rows(lines: Iterator[str], origin: Origin) -> Rows:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield number, record
        elif line.strip():
            rule = "JSON Lines has one on each line (jq -c '.[]' makes that from an array)"
            ways = f"`exclude` leaves the file out, and {AS_PLAIN_TEXT}"
            raise origin.fault(number, f"not a JSON object; {rule}, {ways}")


def _conllu_rows(lines: Iterator[str], origin: Origin) -> Rows:
    forms, tags, size = list[str](), list[str](), 0
    for number, line in enumerate(itertools.chain(map(str.strip, lines), [""]), 1):
        if (size := size + len(line)) > MAX_RECORD_CHARACTERS:
            raise origin.too_long(number - len(forms))
        if not line:
            yield from [(number - len(forms), {"text": forms, "upos": tags})] if forms else []
            forms, tags, size = [], [], 0
        elif _CONLLU_ROW.fullmatch(line):
            if (cells := line.split("\t"))[0].isdigit():  # not a range or an empty node
                # CoNLL-U allows a space in a form, as in "10 000"; no token here may hold one.
                forms.append("_".join(cells[1].split()) or "_")
                tags.append(cells[3])
        elif not line.startswith("#"):
            raise origin.fault(number, "CoNLL-U needs ten tab-separated columns")


def _columnar_table(document: Document) -> RecordTable:
    import pyarrow

    def as_text(value: Any) -> Any:
        """Hive, Impala and older Spark store text as bytes."""
        if isinstance(value, bytes) and not looks_binary(value[:1000]):
            return value.decode(document.reading.encoding or "utf-8", "gramfold-mark")
        return list(map(as_text, value)) if isinstance(value, list) else value

    def rows(columns: Sequence[str]) -> Rows:
        binary = [column for column in columns if "binary" in types[column]]
        with blaming(document.name, pyarrow.ArrowException):
            batches = _batches(document, list(dict.fromkeys(columns)))
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield number, row | {c: as_text(row[c]) for c in binary} if binary else row

    with blaming(document.name, pyarrow.ArrowException):
        types = {field.name: str(field.type) for field in _schema(document)}
    document.numbering = "row"
    heavy = r"struct|map|timestamp|\w*list<\w+: (?!\w*(string|binary))"
    light = [column for column in types if not re.match(heavy, types[column])]
    return RecordTable(sampled(rows(light), types).samples, rows)


def _schema(document: Document) -> Any:
    if document.kind == "Arrow":
        return _arrow_reader(document).schema
    return _parquet_file(document).schema_arrow


def _batches(document: Document, columns: list[str]) -> Iterator[Any]:
    if document.kind == "Arrow":
        for batch in _arrow_reader(document):
            starts = range(0, len(batch), _BATCH_ROWS)
            yield from (batch.slice(start, _BATCH_ROWS).select(columns) for start in starts)
        return
    file = _parquet_file(document)
    packed = _largest_packed_part(file.metadata, columns)
    if packed > _MAX_PACKED_BYTES:
        raise UsageError(
            f"{document.name} packs {packed:,} bytes into one small piece; save it with smaller "
            f"row groups, and records under {MAX_RECORD_CHARACTERS:,} characters"
        )
    rows = 1 if packed * _BATCH_ROWS > _MAX_PACKED_BYTES else _BATCH_ROWS
    yield from file.iter_batches(rows, columns=columns, use_threads=False)


def _parquet_file(document: Document) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(document.stream, buffer_size=2**20, pre_buffer=False)


def _largest_packed_part(metadata: Any, columns: list[str]) -> int:
    """The largest part of a column that is packed a hundredfold. It may be one record."""
    packed = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for part in map(group.column, range(group.num_columns)):
            size = part.total_uncompressed_size + 8 * (part.num_values - group.num_rows)
            is_wanted = part.path_in_schema.partition(".")[0] in columns
            if is_wanted and size > 100 * part.total_compressed_size:
                packed = max(packed, size)
    return packed


def _arrow_reader(document: Document) -> Any:
    from pyarrow import ipc

    document.stream.seek(8 if document.head.startswith(b"ARROW1") else 0)  # a file wraps a stream
    return ipc.open_stream(_BoundedBatches(document))


class _BoundedBatches(io.RawIOBase):
    """Arrow reads a batch in one call, and then unpacks all of it. This looks at it in between."""

    def __init__(self, document: Document) -> None:
        self._document = document

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        self._check(size)
        content = self._document.stream.read(size)
        # A compressed buffer is aligned, and starts with the length to which it unpacks.
        starts = (found.start() for found in _FRAME_START.finditer(content, 8))
        lengths = (int.from_bytes(content[at - 8 : at], "little") for at in starts if at % 8 == 0)
        self._check(sum(length for length in lengths if length < _MAX_BUFFER_BYTES))
        return content

    def _check(self, size: int) -> None:
        if size > most_held_bytes(self._document.file_size):
            raise UsageError(
                f"{self._document.name} packs {size:,} bytes into one batch of records, or is "
                "corrupt; save it in smaller batches, or without compression"
            )


@dataclass(frozen=True)
class SmallTable:
    name: str
    names: list[str]
    rows: list[Row]
    numbering: str = "line"

    def column(self, wanted: str) -> int:
        return self.names.index(named_column(wanted, self.names, self.name))


def read_table(
    path: str | os.PathLike[str], expected: str | None = None, encoding: str | None = None
) -> SmallTable:
    """A table as text, in memory. A single column has no header, unless that is `expected`.

    `encoding` applies only if the table is not UTF-8.
    """
    notes, reading = Notes(), Reading(encoding, text_field=expected)
    found = (each for file in find_files([path]) for each in open_documents(file, reading, notes))
    tables = [(document.kind, _small_table(document)) for document in found]
    if len(tables) > 1 and all(kind == SHEET for kind, _ in tables):
        sheets = ", ".join(table.name for _, table in tables)
        tables = [each for each in tables if find_column(expected or "", each[1].names)]
        if len(tables) != 1:
            problem = f"{len(tables)} sheets have a column {expected!r}, among {sheets}"
            raise UsageError(f"{problem}; save the sheet that is meant as a file of its own")
    if len(tables) != 1:
        raise UsageError(f"{os.fspath(path)} holds {len(tables)} files; name one table")
    notes.warn()
    return tables[0][1]


def _small_table(document: Document) -> SmallTable:
    expected = "".join(document.reading.text_columns)
    unheard = replace(document, notes=Notes())  # a list needs no header
    table = lines_or_table(unheard if document.kind == SHEET else document)
    if not isinstance(table, RecordTable):
        kind = format_of_lines(document.name, table, None)
        table = text_table(iter(table), kind or "\t", unheard)
    names = list(table.samples)
    rows = [(line, [cell_text(row.get(n)) for n in names]) for line, row in table.rows(names)]
    if len(names) == 1 and names[0].lower() not in ("1", (expected or "").lower()):
        names, rows = ["1"], [(1, names), *rows]
    numbering = "line" if document.kind is None else "row"
    return SmallTable(document.name, names, [row for row in rows if any(row[1])], numbering)
