"""Find the texts nearest to a query, in a stream of any length."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gramfold._corpus.reader import joined
from gramfold._corpus.reading import Notes
from gramfold._corpus.records import Record
from gramfold._corpus.source import Source
from gramfold._errors import UsageError, warn
from gramfold._model.pooling import BATCH_BYTES, Tally, WeightedSums, pooled_rows
from gramfold._model.queries import report_origins
from gramfold._model.windows import TextModel
from gramfold._recipe import whole_number
from gramfold._table import Table, quoted
from gramfold._types import Array

_RECORD_COST = 256  # in characters, so that a batch of short records is bounded too


def search(model: TextModel, query: Any, source: Source, n: int, labels: Any = None) -> Table:
    """The `n` records whose weighted vectors have the highest cosine with the query's.

    A record of a file is named by file and line, and any other by its label or its position.
    """
    return search_for_each(model, [query], source, n, labels)[0]


def search_for_each(
    model: TextModel, queries: Sequence[Any], source: Source, n: int, labels: Any = None
) -> list[Table]:
    """`search` for several queries, in one pass over the source."""
    whole_number("n", n)
    source.check_script(model.words.vocabulary.rules.tokenizer)
    directions = [_query_direction(model, query) for query in queries]
    model.words.hold()
    notes, tally = Notes(), Tally()
    best_of_each: list[list[tuple[float, Record]]] = [[] for _ in queries]
    for batch in _batches(source.records(notes)):
        pieces = map(str.encode, joined(record.text for record in batch))
        rows = np.vstack(list(pooled_rows(model, pieces, source.token_lists, "weighted", tally)))
        usable = np.flatnonzero(rows.any(axis=1))
        for direction, best in zip(directions, best_of_each, strict=True):
            # Not BLAS, whose rounding depends on a row's place: equal texts must tie.
            cosines = np.minimum(np.einsum("ij,j->i", rows, direction), 1)
            top = usable[np.argsort(-cosines[usable], kind="stable")[:n]].tolist()
            best += [(float(cosines[place]), batch[place]) for place in top]
            best[:] = sorted(best, key=lambda found: -found[0])[:n]
    notes.warn()
    if not any(best_of_each):
        warn(f"no text in {source.name} has a word that the model can use, so none is found")
    return [_table_of(best, source, labels) for best in best_of_each]


def _table_of(best: list[tuple[float, Record]], source: Source, labels: Any) -> Table:
    if source.files:
        found = [(record.file, record.line, cosine, record.shown) for cosine, record in best]
        return Table(("file", "line", "cosine", "text"), found)
    labels = range(2**63 - 1) if labels is None else labels
    listed = [(labels[record.line - 1], cosine, record.shown) for cosine, record in best]
    return Table(("index", "cosine", "text"), listed)


def _query_direction(model: TextModel, query: Any) -> Array:
    tokens = model.words.vocabulary.tokens(query)
    if not tokens:
        raise UsageError("the query has no words; give some text to search for")
    sums_of = WeightedSums(model.words, tokens)
    (total,) = sums_of(np.arange(len(tokens)), np.array([0, len(tokens)]))
    origins = dict(zip(tokens, sums_of.origins, strict=True))
    report_origins(model.words, origins, True, "the search goes on without")
    if not total.any():
        raise UsageError(f"{quoted(' '.join(tokens))} has a zero vector; search for other words")
    direction: Array = total / np.linalg.norm(total)
    return direction


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Lists of records, each with about one batch of text."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.text) + _RECORD_COST
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
