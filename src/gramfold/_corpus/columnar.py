"""Parquet and Arrow, in batches that a small file cannot blow up."""

import io
import re
from collections.abc import Iterator
from typing import Any

from gramfold._corpus.containers import Document
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS, most_held_bytes
from gramfold._errors import UsageError

_BATCH_ROWS = 8  # few, because Parquet does not tell how large its rows are
_MAX_PACKED_BYTES = 2**26  # a page is unpacked whole, and a column may be a single page
_FRAME_START = re.compile(rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")  # of zstd and of LZ4
_MAX_BUFFER_BYTES = 2**48  # more than can be allocated, so these bytes are no length


def read_schema(document: Document) -> Any:
    if document.kind == "Arrow":
        return _arrow_reader(document).schema
    return _parquet_file(document).schema_arrow


def read_batches(document: Document, columns: list[str]) -> Iterator[Any]:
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
