"""The one reader: any file in, clean text out.

In clean text LF ends a record (a line of plain text, or a row of a table), and CR stands for a
line end inside a record.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gramfold._corpus import encodings, tables
from gramfold._corpus.columns import text_column
from gramfold._corpus.containers import Document, documents, kind_of
from gramfold._corpus.files import File
from gramfold._corpus.reading import CHUNK_BYTES, MAX_RUN_BYTES, Notes, NotTextError, Reading
from gramfold._errors import UsageError
from gramfold._kernels.text import WHITE_SPACE

_SPACES = [bytes([byte]) for byte in b" \n\t\r\v\f"]
_ANY_SPACE = re.compile(f"[{WHITE_SPACE}]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def open_documents(file: File) -> Iterator[Document]:
    file.check_unchanged()
    with file.open() as stream:
        yield from documents(stream, file.name, file.named)
    file.check_unchanged()


def content_of(
    document: Document, reading: Reading, notes: Notes
) -> Iterator[str] | tables.Records:
    """A table's records, or else the text in chunks."""
    if document.kind == "parquet":
        return tables.parquet_records(document)
    if document.kind is not None:
        raise NotTextError(f"{document.name} is {document.kind}; convert it to plain text first")
    chunks = encodings.decode(document, reading, notes)
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    kind = tables.table_format(document.name, head, reading.text_field)
    return tables.text_records(chunks, kind, document.name, reading.text_field) if kind else chunks


def read_file(file: File, reading: Reading, notes: Notes) -> Iterator[bytes]:
    """Clean UTF-8, in pieces that end at white space."""
    if file.lines:
        with file.open() as stream:
            yield from cut_at_spaces(iter(lambda: stream.read(CHUNK_BYTES), b""), file.name)
        return
    for document in open_documents(file):
        try:
            content = content_of(document, reading, notes)
        except NotTextError:
            if document.named:
                raise
            notes.add("skipped", document.name)
            continue
        if isinstance(content, tables.Records):
            chunks = joined(_record_texts(content, document.name, reading, notes))
        else:
            chunks = (chunk.encode() for chunk in content)
        yield from cut_at_spaces(chunks, document.name)


def _record_texts(
    records: tables.Records, name: str, reading: Reading, notes: Notes
) -> Iterator[str]:
    if not records.samples:
        return
    column = text_column(records.samples, reading.text_field, name)
    for line, record in records.rows:
        if column not in record:
            raise UsageError(f"{name}, line {line}: the record has no {column!r}; add or drop it")
        text = record_text(record[column], f"{name}, line {line}")
        if not text.isascii() and reading.errors == "replace" and _SURROGATE.search(text):
            text, count = _SURROGATE.subn("\ufffd", text)
            notes.add("replaced", name, count)
        yield checked_unicode(text, f"{name}, line {line}")


def record_text(value: Any, place: str) -> str:
    """One record as clean text, from a string, ready-made tokens, or a missing value."""
    if isinstance(value, str):
        return value.replace("\r\n", "\r").replace("\n", "\r")
    if value is None or str(value) in ("nan", "<NA>"):
        return ""
    if isinstance(value, Iterable) and not isinstance(value, bytes | dict | set):
        tokens = list(value)
        if all(isinstance(token, str) for token in tokens):
            if _ANY_SPACE.search("".join(tokens)):
                token = next(filter(_ANY_SPACE.search, tokens))
                raise UsageError(
                    f"{place}: the token {token[:40]!r} holds white space; split it, or join "
                    "its parts with '_'"
                )
            return " ".join(tokens)
    raise UsageError(f"{place}: expected text or a list of tokens, not {value!r:.60}")


def checked_unicode(text: str, place: str) -> str:
    if not text.isascii() and _SURROGATE.search(text):
        raise UsageError(
            f"{place}: the text holds half of a surrogate pair, which is no character; remove "
            "it, or for a file pass --errors replace"
        )
    return text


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
    return file.lines or (
        reading.encoding in (None, "utf-8")
        and kind_of(head) is None
        and not encodings.looks_binary(head)
        and not tables.table_format(
            file.name, re.sub("\r\n?", "\n", head.decode(errors="ignore")), reading.text_field
        )
    )


def read_range(file: File, start: int, stop: int) -> bytes:
    """The part of a plain file between the first white space at or after each bound."""
    file.check_unchanged()
    with file.open() as stream:
        stream.seek(start)
        text, tail = stream.read(stop - start), b""
        while not (space := re.search(rb"\s", tail)) and len(tail) <= MAX_RUN_BYTES:
            if not (more := stream.read(4096 + len(tail))):
                break
            tail += more
    file.check_unchanged()
    text += tail[: space.start()] if space else tail
    if overlong_run(text) is not None:
        for _ in read_file(file, Reading(), Notes()):  # raises, with the line's number
            pass
    if start:
        first = re.search(rb"\s", text)
        text = text[first.start() :] if first else b""
    return text + b"\n" if stop >= file.size else text
