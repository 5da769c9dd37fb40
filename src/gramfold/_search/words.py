"""The word index: tantivy holds each row's stems, and scores rows by BM25."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gramfold._files.folder import Folder
from gramfold._search.library import tantivy
from gramfold._types import Array

WRITER_BYTES = 100_000_000
Phrase = tuple[str, ...]  # one stem, or several in a row


def _schema() -> Any:
    builder = tantivy().SchemaBuilder()
    builder.add_text_field("stems", tokenizer_name="whitespace")
    builder.add_unsigned_field("row", indexed=True, fast=True)
    builder.add_unsigned_field("key", indexed=True)
    return builder.build()


class WordWriter:
    def __init__(self, writer: Any, schema: Any) -> None:
        self._writer, self._schema = writer, schema
        self._new_document = tantivy().Document

    def add(self, row: int, keys: Sequence[int], stems: str) -> None:
        document = self._new_document()
        document.add_text("stems", stems)
        document.add_unsigned("row", row)
        for key in keys:
            document.add_unsigned("key", key)
        self._writer.add_document(document)

    def remove(self, rows: list[int]) -> None:
        if rows:
            query = tantivy().Query.term_set_query(self._schema, "row", rows)
            self._writer.delete_documents_by_query(query)


@contextlib.contextmanager
def writing_words(folder: Folder) -> Iterator[WordWriter]:
    """One commit to the word index in this folder, which may be new."""
    os.makedirs(folder.system_path, exist_ok=True)
    try:
        index = tantivy().Index(_schema(), folder.system_path)
        index.config_reader("manual")  # or a thread would watch the folder, and hold its files
        writer = index.writer(WRITER_BYTES, num_threads=1)
        try:
            yield WordWriter(writer, index.schema)
            writer.commit()
        finally:
            writer.wait_merging_threads()
    except ValueError as error:  # tantivy's only exception, for a full disk too
        raise OSError(f"cannot write the word index in {folder} ({error})") from error


class WordIndex:
    def __init__(self, folder: Folder) -> None:
        open_index = tantivy().Index.open
        try:
            index = open_index(folder.system_path)
        except ValueError:  # even a reader writes a lock file, which a read-only folder refuses
            copy = tempfile.mkdtemp(prefix="gramfold-")
            weakref.finalize(self, shutil.rmtree, copy, ignore_errors=True)
            copy_words(folder, Folder(copy))
            index = open_index(copy)
        index.config_reader("manual")
        self._searcher, self._schema = index.searcher(), index.schema

    def best(self, weights: Mapping[Phrase, float], count: int) -> tuple[Array, Array]:
        """The rows with the highest weighted sums of these phrases' BM25 scores, and the sums."""
        queries, optional = tantivy().Query, tantivy().Occur.Should
        parts = [
            (optional, queries.boost_query(self._query_for(phrase), weight))
            for phrase, weight in weights.items()
        ]
        hits = self._searcher.search(queries.boolean_query(parts), count, count=False).hits
        return np.array(self._rows_of(hits), np.int64), np.array([score for score, _ in hits])

    def rows_with(self, key: int) -> list[int]:
        query = tantivy().Query.term_query(self._schema, "key", key, "basic")
        return self._rows_of(self._searcher.search(query, count=False).hits)

    def texts_with(self, stem: str) -> int:
        return int(self._searcher.doc_freq("stems", stem))

    def _query_for(self, phrase: Phrase) -> Any:
        if len(phrase) == 1:
            return tantivy().Query.term_query(self._schema, "stems", phrase[0], "freq")
        return tantivy().Query.phrase_query(self._schema, "stems", list(phrase))

    def _rows_of(self, hits: list[tuple[float, Any]]) -> list[int]:
        return list(self._searcher.fast_field_values("row", [address for _, address in hits]))


def copy_words(source: Folder, target: Folder) -> None:
    """Copy a word index without its locks, and without its files' permissions."""
    os.makedirs(target.system_path, exist_ok=True)
    for name in os.listdir(source.system_path):
        if not name.endswith(".lock"):
            shutil.copyfile((source / name).system_path, (target / name).system_path)
