"""Labelled text for probes: tagged tokens, or labelled sentences."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gramfold._corpus.columns import find_column, is_prose, text_column
from gramfold._corpus.containers import Document
from gramfold._corpus.encodings import decode, lines_of
from gramfold._corpus.files import find_files
from gramfold._corpus.reader import content_of, open_documents, record_text
from gramfold._corpus.reading import MAX_RECORD_CHARACTERS, Notes, Reading
from gramfold._corpus.tables import Records, table_format, text_records
from gramfold._corpus.tagged import tagged_sentences, two_columns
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
    for file in find_files([path]):
        for document in open_documents(file):
            for sentence, labels in _examples(document, reading, notes):
                labelled.sentences.append(sentence)
                labelled.labels += [unicodedata.normalize("NFC", label) for label in labels]
    notes.warn()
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


def _examples(
    document: Document, reading: Reading, notes: Notes
) -> Iterator[tuple[Any, list[str]]]:
    name, wanted = document.name, reading.text_field
    if document.kind is not None:
        records = content_of(document, reading, notes)
        assert isinstance(records, Records)  # any other kind has been refused
        return _from_table(records, name, wanted)
    text = "".join(decode(document, reading, notes))
    lines = list(lines_of(iter([text]), name, MAX_RECORD_CHARACTERS))
    kind = table_format(name, text[: 2**20], wanted)
    if kind not in ("json", "conllu") and not wanted and (rows := two_columns(lines)):
        return tagged_sentences(rows, name)
    return _from_table(text_records(iter([text]), kind or "\t", name, wanted), name, wanted)


def _from_table(records: Records, name: str, wanted: str | None) -> Iterator[tuple[Any, list[str]]]:
    if list(records.samples) == ["text", "upos"]:
        yield from ((record["text"], record["upos"]) for _, record in records.rows)
        return
    text = text_column(records.samples, wanted, name)
    others = [column for column in records.samples if column != text]
    label = find_column("label", others)
    if label is None and len(others) == 1 and not is_prose(records.samples[others[0]]):
        label = others[0]
    if label is None:
        raise UsageError(
            f"{name}: it is not evident which column holds the label; name one of "
            f"{', '.join(map(repr, others)) or 'its columns'} 'label'"
        )
    for line, record in records.rows:
        sentence = record_text(record.get(text), f"{name}, line {line}")
        value = "" if record.get(label) is None else str(record[label]).strip()
        if value:
            yield sentence, [value]
        elif sentence.strip():
            raise UsageError(f"{name}, line {line}: the label is empty; fill it or drop the row")
