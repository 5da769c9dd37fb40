"""Documents made of records: JSON Lines, CSV, TSV, Parquet and CoNLL-U."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gramfold._corpus import delimited
from gramfold._corpus.containers import Document
from gramfold._corpus.encodings import lines_of
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS
from gramfold._errors import UsageError

_SAMPLE_LINES = 500
_SUFFIXES = {
    "jsonl": "json",
    "ndjson": "json",
    "json": "json",
    "csv": ",",
    "tsv": "\t",
    "conllu": "conllu",
}
_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")


@dataclass(frozen=True)
class Records:
    """Columns with a sample of each, and then every record with its line or row number."""

    samples: dict[str, list[Any]]
    rows: Iterator[tuple[int, dict[str, Any]]]


def format_by_name(name: str) -> str | None:
    bare = re.sub(r"(\.(gz|bz2|xz|zst|zstd))*(\?\*\*\*)?$", "", name.lower(), count=1)
    return _SUFFIXES.get(bare.rpartition(".")[2]) if "." in bare else None


def table_format(name: str, head: str, field: str | None) -> str | None:
    """The kind of table that a text holds, by content first and then by name; None for prose."""
    lines = head.replace("\ufeff", "").split("\n", _SAMPLE_LINES)
    lines = lines[:-1] or lines
    filled = [line for line in lines if line.strip()]
    if not filled:
        return None
    if re.match(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', "\n".join(filled[:3])):
        return "json"
    rows = [line for line in filled if not line.startswith("#")]
    if rows and all(map(_CONLLU_ROW.fullmatch, rows[:5])):
        return "conllu"
    if by_name := format_by_name(name):
        return by_name
    wanted = rf"(?im)(^|[,;\t|])\s*\"?{re.escape(field or 'text')}\"?\s*([,;\t|]|$)"
    if not re.search(wanted, "\n".join(filled[:5])):
        return None
    layout = delimited.find_layout(lines, field, "\t")
    if layout and layout.is_named and layout.sample and layout.consistency > 0.9:
        is_header = all(len(column.split()) <= 3 for column in layout.names)
        return layout.delimiter if is_header and (len(layout.names) > 1 or field) else None
    return None


def text_records(chunks: Iterator[str], kind: str, name: str, field: str | None) -> Records:
    lines = lines_of(chunks, name, MAX_RECORD_CHARACTERS)
    if kind in ("json", "conllu"):
        return _sampled(_json_rows(lines, name) if kind == "json" else _conllu_rows(lines, name))
    head = _first(lines, len)
    layout = delimited.find_layout(head, field, kind)
    if layout is None:
        raise UsageError(f"{name} is not a well-formed table; check the quotes in its first row")
    names = layout.names
    twice = [each for each in names if names.count(each) > 1]
    if (field or "text").lower() in map(str.lower, twice):
        raise UsageError(f"{name} has two columns named {twice[0]!r}; rename one")
    names = [f"{each} ({at + 1})" if each in twice else each for at, each in enumerate(names)]
    rows = delimited.read_rows(itertools.chain(head, lines), layout, name)
    return _sampled(((line, dict(zip(names, row, strict=True))) for line, row in rows), names)


def _first(items: Iterator[Any], size: Any) -> list[Any]:
    """The first items, fewer if they are long."""
    taken, total = [], 0
    for item in items:
        taken.append(item)
        total += size(item)
        if len(taken) == _SAMPLE_LINES or (total > 2**22 and len(taken) > 3):
            break
    return taken


def _sampled(rows: Iterator[tuple[int, dict[str, Any]]], names: list[str] | None = None) -> Records:
    head = _first(rows, lambda row: len(str(row)))
    samples: dict[str, list[Any]] = {name: [] for name in names or ()}
    for _, record in head:
        for key, value in record.items():
            samples.setdefault(key, []).append(value)
    return Records(samples, itertools.chain(head, rows))


def _json_rows(lines: Iterator[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UsageError(
                f"{name}, line {number}: not a JSON object; JSON Lines has one whole object "
                "on each line (jq -c '.[]' makes that from a JSON array)"
            )
        yield number, record


def _conllu_rows(lines: Iterator[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    words: list[list[str]] = []
    for number, line in enumerate(itertools.chain(lines, [""]), 1):
        if not line.strip():
            if words:
                # CoNLL-U allows a space in a form, as in "10 000"; no token here may hold one.
                forms = ["_".join(word[1].split()) or "_" for word in words]
                yield number - len(words), {"text": forms, "upos": [word[3] for word in words]}
            words = []
        elif not line.startswith("#"):
            if not _CONLLU_ROW.fullmatch(line := line.strip()):
                raise UsageError(f"{name}, line {number}: CoNLL-U needs ten tab-separated columns")
            if (cells := line.split("\t"))[0].isdigit():  # not a range or an empty node
                words.append(cells)


def parquet_records(document: Document) -> Records:
    import pyarrow
    import pyarrow.parquet

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        try:
            file = pyarrow.parquet.ParquetFile(document.stream)
            nested = ("struct", "map", "binary", "timestamp", "list<element: float")
            names = [f.name for f in file.schema_arrow if not str(f.type).startswith(nested)]
            batches = file.iter_batches(batch_size=1024, columns=names, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, OSError) as error:
            raise UsageError(
                f"{document.name} is truncated or corrupt ({error}); get a whole copy"
            ) from None

    return _sampled(rows())
