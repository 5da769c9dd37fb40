"""Labelled text for probes: tagged tokens, or labelled sentences."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gramfold._corpus.cells import cell_text
from gramfold._corpus.columns import find_column, is_prose, text_column
from gramfold._corpus.containers import Document, open_documents
from gramfold._corpus.reading import Notes, Origin, Reading
from gramfold._corpus.records import table_records
from gramfold._corpus.source import Source, check_options
from gramfold._corpus.tables import RecordTable, format_of_lines, lines_or_table, text_table
from gramfold._corpus.tagged import tagged_sentences, token_rows
from gramfold._errors import UsageError, warn


@dataclass
class Labelled:
    """Token lists with a label for each token, or strings with a label for each."""

    sentences: list[Any] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    @property
    def by_token(self) -> bool:
        return isinstance(self.sentences[0], list)


def read_labelled(path: str | os.PathLike[str], reading: Reading) -> Labelled:
    labelled, notes = Labelled(), Notes()
    source = Source(path, reading)
    for file in source.files:
        for document in open_documents(file, reading, notes):
            for sentence, labels in _examples(document):
                labelled.sentences.append(sentence)
                labelled.labels += [unicodedata.normalize("NFC", label) for label in labels]
    notes.warn()
    check_options([source], notes)
    if not labelled.labels:
        raise UsageError(f"there are no labelled examples in {os.fspath(path)}; check the file")
    if len({type(sentence) for sentence in labelled.sentences}) > 1:
        raise UsageError(f"{os.fspath(path)} mixes labels of tokens and of sentences; use one kind")
    _warn_of_lookalikes(labelled.labels, os.fspath(path))
    return labelled


def _warn_of_lookalikes(labels: list[str], name: str) -> None:
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label
        if (other := seen.setdefault(plain, label)) != label:
            warn(f"{name}: {other!r} and {label!r} count as two labels; if one, spell them alike")
            return


def _examples(document: Document) -> Iterator[tuple[Any, list[str]]]:
    name, wanted, table = document.name, document.reading.text_field, lines_or_table(document)
    document.note("table")
    if not isinstance(table, RecordTable):
        kind = format_of_lines(name, table, wanted)
        if kind not in ("json", "conllu") and not wanted and (rows := token_rows(table)):
            return _unedited(tagged_sentences(rows, name), document)
        table = text_table(iter(table), kind or "\t", document)
    if list(table.samples) == ["text", "upos"]:
        tagged = ((row["text"], row["upos"]) for _, row in table.rows(["text", "upos"]))
        return _unedited(tagged, document)
    return _labelled_sentences(table, document)


def _unedited(examples: Iterator[Any], origin: Origin) -> Iterator[Any]:
    if origin.reading.drop:
        raise UsageError(f"{origin.name} labels each token, so --drop cannot apply; leave it out")
    return examples


def _labelled_sentences(table: RecordTable, origin: Origin) -> Iterator[tuple[Any, list[str]]]:
    if not any(table.samples.values()):
        return
    text = text_column(table.samples, origin.reading.text_field, origin.name)
    others = [column for column, sample in table.samples.items() if column != text and sample]
    label = find_column("label", others)
    if label is None and len(others) == 1 and not is_prose(table.samples[others[0]]):
        label = others[0]
    if label is None:
        raise UsageError(
            f"{origin.name}: it is not evident which column holds the label; name one of "
            f"{', '.join(map(repr, others)) or 'its columns'} 'label'"
        )
    for record in table_records(table, origin, [label], cell_text):
        if record.values[0]:
            yield record.text, [*record.values]
        elif record.text.strip():
            raise origin.fault(record.line, "the label is empty; fill it or drop the row")
