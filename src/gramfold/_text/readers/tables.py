"""What a document holds: a table, numbered paragraphs, or plain lines.

The tables are JSON Lines, CSV, TSV, Excel, Parquet, Arrow and CoNLL-U.
"""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from gramfold._base.errors import UsageError
from gramfold._text.readers import containers, delimited, options
from gramfold._text.readers.containers import Document, blaming, decode, lines_of, open_documents
from gramfold._text.readers.files import find_files
from gramfold._text.readers.headers import Header, Row, find_column, find_header, named_column
from gramfold._text.readers.markup import is_markup, markup_paragraphs
from gramfold._text.readers.options import Notes, Numbered, Origin, Reading, cell_text
from gramfold._text.readers.pdf import read_pdf
from gramfold._text.readers.plain import Paragraphs, dropped, plain_paragraphs

_BATCH_ROWS = 8  # few, because Parquet does not tell how large its rows are
_MAX_PACKED_BYTES = 2**26  # a page is unpacked whole, and a column may be a single page
_FRAME_START = re.compile(rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")  # of zstd and of LZ4
_MAX_BUFFER_BYTES = 2**48  # more than can be allocated, so these bytes are no length

Item = TypeVar("Item")
Rows = Iterator[tuple[int, dict[str, Any]]]  # each record with its line or row number
_SAMPLE_LINES = 500
_SUFFIXES = {"csv": ",", "tsv": "\t", "conllu": "conllu"}
_SUFFIXES |= dict.fromkeys(["json", "jsonl", "ndjson"], "json")
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*")
_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")


@dataclass(frozen=True)
class RecordTable:
    samples: dict[str, list[Any]]  # the first values of each column
    rows: Callable[[Sequence[str]], Rows]  # with at least the given columns; to be called once
    verbatim = None  # as in `Paragraphs`


def content_of(document: Document) -> RecordTable | Paragraphs:
    name, kind, field = document.name, document.kind, document.reading.text_field
    if kind in ("Parquet", "Arrow"):
        return _columnar_table(document)
    if kind == containers.SHEET:
        return _sheet_table(document)
    if kind in (containers.PDF, containers.WORD_FILE):
        numbered = _pdf_pages(document) if kind == containers.PDF else iter(document.rows)
        return _started(numbered, document)
    if kind:
        raise options.ForeignError(f"{name} is {kind}; convert it to plain text first")
    chunks = decode(document)
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if field != options.NO_COLUMN and is_markup(name, head):
        return _started(markup_paragraphs(chunks, head, document), document)
    if kind := format_of_lines(name, head.split("\n", _SAMPLE_LINES)[:-1] or [head], field):
        return text_table(lines_of(chunks, document), kind, document)
    return plain_paragraphs(chunks, head, document)


def _started(numbered: Numbered, origin: Origin) -> Paragraphs:
    """Read the first paragraph now, so that a file that is unreadable can still be passed over."""
    if not (first := list(itertools.islice(numbered, 1))):
        origin.note("no words")
    return dropped(itertools.chain(first, numbered), origin)


def _pdf_pages(document: Document) -> Numbered:
    document.numbering = "page"
    pdf = read_pdf(document.stream)
    if pdf.problem:
        raise options.NotTextError(f"{document.name} is a PDF that cannot be read: {pdf.problem}")
    if pdf.unmapped:
        document.note("unmapped", pdf.unmapped)
    elif 0 < 2 * sum(map(bool, pdf.pages)) < len(pdf.pages):
        document.note("scanned pages")
    return ((number, text) for number, text in enumerate(pdf.pages, 1) if text)


def lines_or_table(document: Document) -> RecordTable | list[str]:
    """A small document in memory: its lines, unless it is Excel, Parquet or Arrow."""
    if document.kind is None:
        return list(lines_of(decode(document), document))
    content = content_of(document)
    return content if isinstance(content, RecordTable) else [x for _, x in content.numbered()]


def format_by_name(name: str) -> str | None:
    bare = re.sub(r"(\.(gz|bz2|xz|zst|zstd))*(\?\*\*\*)?$", "", name.lower(), count=1)
    return _SUFFIXES.get(bare.rpartition(".")[2]) if "." in bare else None


def format_of_lines(name: str, lines: list[str], field: Any) -> str | None:
    """The kind of table that starts so, by content first and then by name; None for prose."""
    lines = lines[:_SAMPLE_LINES]
    filled = [line for line in lines if line.strip()]
    if not filled or field == options.NO_COLUMN:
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
    header, names = layout.header, layout.header.names
    are_headings = len(names) > 1 and all(len(each.split()) <= 3 for each in names)
    # With tabs and a header it is a table even if the column is misspelt, so that this is told.
    is_misspelt = field and layout.delimiter == "\t" and not all(map(str.isdigit, names))
    is_evident = are_headings and (header.is_named or field in names or is_misspelt)
    is_asked_for = field and header.is_named
    return layout.delimiter if header.is_table and (is_evident or is_asked_for) else None


def text_table(lines: Iterator[str], kind: str, origin: Origin) -> RecordTable:
    if kind in ("json", "conllu"):
        return sampled((_json_rows if kind == "json" else _conllu_rows)(lines, origin))
    head, lines = _peeked(delimited.without_backslashes(*_peeked(lines)))
    layout = delimited.find_layout(head, _heading(head, origin.reading), kind)
    return _headed_table(layout.header, delimited.read_rows(lines, layout, origin), origin)


def _heading(head: list[Any], reading: Reading) -> str:
    """What the header is known by. The column that a model was built from need not be there."""
    is_inherited = "text_field" in reading.inherited and not reading.heading.isdigit()
    is_absent = is_inherited and reading.heading.lower() not in str(head[:20]).lower()
    return "text" if is_absent else reading.heading


def _headed_table(header: Header, rows: Iterable[Row], origin: Origin) -> RecordTable:
    def noting_doubts(columns: Sequence[str]) -> Rows:
        """Empty rows and a row of totals are read, but may not be meant as records."""
        place, last_line, last_cell = f"{origin.name}, {origin.numbering}", 0, ""
        if header.doubt:
            origin.notes.add(header.doubt, f"{place} {header.first_line}")
        for line, row in table.rows(columns):
            if first_cell := next(filter(None, row.values()), ""):
                last_line, last_cell = line, first_cell
            elif len(names) > 1:
                origin.note("empty rows")
            yield line, row
        if len(names) > 1 and _TOTAL.fullmatch(last_cell):
            origin.notes.add("totals", f"{place} {last_line}")

    twice = _repeated_names(header.names, origin)
    names = [f"{n} ({at})" if n in twice else n for at, n in enumerate(header.names, 1)]
    table = sampled(((line, dict(zip(names, row, strict=True))) for line, row in rows), names)
    return RecordTable(table.samples, noting_doubts)


def _repeated_names(names: list[str], origin: Origin) -> list[str]:
    """They are refused if the text is among them."""
    twice = [each for each, count in Counter(names).items() if count > 1]
    if found := find_column(origin.reading.heading, twice):
        raise UsageError(f"{origin.name} has two columns named {found!r}; rename one")
    return twice


def _sheet_table(sheet: Document) -> RecordTable:
    head, filled = _peeked(iter(sheet.rows))
    if not head:  # it has only spaces and errors
        return sampled(iter(()))
    width = max(len(cells) for _, cells in head[:20])  # a later cell may lie far outside
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in head)

    def evened(row: Row) -> Row:
        return row[0], (row[1] + [""] * width)[margin:width]

    def rows() -> Iterator[Row]:
        """An empty row between others is a record, as it is for pandas and R."""
        expected = 0  # gaps count only from the first record on
        for number, cells in map(evened, filled):
            if number >= header.first_line and any(cells):
                yield from (evened((gap, [])) for gap in range(expected or number, number))
                yield number, cells
                expected = number + 1

    within = [row for row in map(evened, head) if any(row[1])]
    header = find_header(within, _heading(within, sheet.reading), ",")
    return _headed_table(header, rows(), sheet)


def _peeked(items: Iterator[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first items, fewer if they are long, and then all."""
    taken, size = [], 0
    for item in itertools.islice(items, _SAMPLE_LINES):
        taken.append(item)
        size += len(str(item))
        if size > (2**22 if len(taken) > 3 else options.MAX_RECORD_CHARACTERS):
            break
    return taken, itertools.chain(taken, items)


def sampled(rows: Rows, names: Iterable[str] = ()) -> RecordTable:
    head, rows = _peeked(rows)
    samples: dict[str, list[Any]] = {name: [] for name in names}
    for _, record in head:
        for key, value in record.items():
            samples.setdefault(key, []).append(value)
    return RecordTable(samples, lambda _: rows)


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
            ways = f"`exclude` leaves the file out, and {options.AS_PLAIN_TEXT}"
            raise origin.fault(number, f"not a JSON object; {rule}, {ways}")


def _conllu_rows(lines: Iterator[str], origin: Origin) -> Rows:
    forms, tags, size = list[str](), list[str](), 0
    for number, line in enumerate(itertools.chain(map(str.strip, lines), [""]), 1):
        origin.check_length(number - len(forms), size := size + len(line))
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
        if isinstance(value, bytes) and not containers.looks_binary(value[:1000]):
            return value.decode(document.reading.encoding or "utf-8", "gramfold-mark")
        return list(map(as_text, value)) if isinstance(value, list) else value

    def rows(columns: Sequence[str]) -> Rows:
        binary = [column for column in columns if "binary" in types[column]]
        with blaming(document.name, pyarrow.ArrowException, UnicodeError, OverflowError):
            _, batches = open_table(document, list(dict.fromkeys(columns)))
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield number, row | {c: as_text(row[c]) for c in binary} if binary else row

    document.numbering = "row"
    open_table = _open_arrow if document.kind == "Arrow" else _open_parquet
    with blaming(document.name, pyarrow.ArrowException):
        schema, _ = open_table(document, [])
    _repeated_names(schema.names, document)
    types = {field.name: str(field.type) for field in schema}
    heavy = r"struct|map|timestamp|date|\w*list<\w+: (?!\w*(string|binary))"
    light = [column for column in types if not re.match(heavy, types[column])]
    return RecordTable(sampled(rows(light), types).samples, rows)


def _open_parquet(document: Document, columns: list[str]) -> tuple[Any, Iterator[Any]]:
    """The schema, and the columns in small batches."""
    from pyarrow import parquet

    file = parquet.ParquetFile(document.stream, buffer_size=2**20, pre_buffer=False)
    packed = 0  # the largest part of a column that is packed a hundredfold; it may be one record
    for group in map(file.metadata.row_group, range(file.num_row_groups if columns else 0)):
        for part in map(group.column, range(group.num_columns)):
            size = part.total_uncompressed_size + 8 * (part.num_values - group.num_rows)
            is_wanted = part.path_in_schema.partition(".")[0] in columns
            if is_wanted and size > 100 * part.total_compressed_size:
                packed = max(packed, size)
    if packed > _MAX_PACKED_BYTES:
        raise UsageError(
            f"{document.name} packs {packed:,} bytes into one small piece; save it with smaller "
            f"row groups, and records under {options.MAX_RECORD_CHARACTERS:,} characters"
        )
    rows = 1 if packed * _BATCH_ROWS > _MAX_PACKED_BYTES else _BATCH_ROWS
    return file.schema_arrow, file.iter_batches(rows, columns=columns, use_threads=False)


def _open_arrow(document: Document, columns: list[str]) -> tuple[Any, Iterator[Any]]:
    from pyarrow import ipc

    def read(size: int) -> bytes:
        """Arrow reads a batch in one call, and then unpacks it all. This looks at it in between."""
        remedy = "save it in smaller batches of records, or get a copy that is not corrupt"
        document.check_unpacked(size, remedy)
        content = document.stream.read(size)
        # A compressed buffer is aligned, and starts with the length to which it unpacks.
        starts = (found.start() for found in _FRAME_START.finditer(content, 8))
        lengths = (int.from_bytes(content[at - 8 : at], "little") for at in starts if at % 8 == 0)
        document.check_unpacked(sum(x for x in lengths if x < _MAX_BUFFER_BYTES), remedy)
        return content

    document.stream.seek(8 if document.head.startswith(b"ARROW1") else 0)  # a file wraps a stream
    reader = ipc.open_stream(SimpleNamespace(read=read, closed=False))
    batches = (x.slice(at, _BATCH_ROWS) for x in reader for at in range(0, len(x), _BATCH_ROWS))
    return reader.schema, (batch.select(columns) for batch in batches)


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
    tables = [_small_table(document, expected or "") for document in found]
    fitting = [table for table in tables if find_column(expected or "", table.names)]
    if len(tables) != 1 and len(fitting) != 1:
        listed = ", ".join(table.name for table in tables)
        problem = f"{len(fitting)} of {len(tables)} tables have a column {expected!r} ({listed})"
        raise UsageError(f"{os.fspath(path)}: {problem}; save the one that is meant by itself")
    notes.warn()
    return (fitting or tables)[0]


def _small_table(document: Document, expected: str) -> SmallTable:
    table = lines_or_table(document)
    if not isinstance(table, RecordTable):
        kind = format_of_lines(document.name, table, None)
        table = text_table(iter(table), kind or "\t", document)
    document.notes = Notes()  # a list needs no header, so doubts about it are not told
    names = list(table.samples)
    rows = [(line, [cell_text(row.get(n)) for n in names]) for line, row in table.rows(names)]
    if len(names) == 1 and names[0].lower() not in ("1", expected.lower()):
        names, rows = ["1"], [(1, names), *rows]
    filled = [row for row in rows if any(row[1])]
    return SmallTable(document.name, names, filled, document.numbering)
