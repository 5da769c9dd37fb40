"""Word vectors to be scored: a model's, or a file's in word2vec or GloVe format."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gramfold._corpus.containers import Document, open_documents
from gramfold._corpus.encodings import decode, lines_of
from gramfold._corpus.files import find_files
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError
from gramfold._kernels.projection import dense
from gramfold._kernels.text import TextRules
from gramfold._kernels.types import Array
from gramfold._model.model import Model
from gramfold._store.folder import Folder

_FORMATS = "give a store, or a file in word2vec or GloVe format"


@dataclass(frozen=True)
class WordVectors:
    name: str
    words: list[str]  # most frequent first
    take: Callable[[Array], Array]
    key: Callable[[str], str]  # the form in which a word is looked up

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        return {word: row for row, word in reversed(list(enumerate(self.words)))}

    def row(self, word: str) -> int | None:
        return self.rows.get(self.key(word))


def open_vectors(source: Any, name: str | None = None, layer: int | None = None) -> WordVectors:
    if isinstance(source, WordVectors):
        return source
    if not isinstance(source, Model):
        if Folder.at(source).is_file():
            if name is not None or layer is not None:
                raise UsageError("--model and --layer apply to a store, not to a vector file")
            return _from_file(source)
        source = Model(source, name)
    stack = source._level(layer, ["word"])
    if stack.span > 1:
        raise UsageError(
            f"word tests need a layer of span 1, not {stack.span}; choose one with --layer, "
            "or build the words recipe"
        )
    matrix, vocabulary = stack.output.matrix(), source._vocabulary
    return WordVectors(
        source.name,
        vocabulary.words.tolist(),
        lambda rows: dense(matrix.take(rows)),
        lambda word: " ".join(vocabulary.rules.tokenize(word)),
    )


def _from_file(path: str | os.PathLike[str]) -> WordVectors:
    (file,), notes = find_files([path]), Notes()
    entries: list[tuple[str, Array]] = []
    for document in open_documents(file, (), notes):
        if entries or document.kind or document.name.endswith(".npy"):
            raise UsageError(f"{file.name} is not one list of word vectors; {_FORMATS}")
        entries = list(_entries(document, notes))
    notes.warn()
    if not entries:
        raise UsageError(f"{file.name} holds no vectors; {_FORMATS}")
    # Capitals are folded, and of two spellings the first, more frequent one stands, as in gensim.
    fold, matrix = TextRules().normalize, np.stack([vector for _, vector in entries])
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        word = entries[int(is_finite.argmin())][0]
        raise UsageError(f"{file.name}: the vector of {word!r} holds NaN or infinity; remove it")
    words = [fold(word) for word, _ in entries]
    return WordVectors(os.path.basename(file.name), words, matrix.__getitem__, fold)


def _entries(document: Document, notes: Notes) -> Iterator[tuple[str, Array]]:
    header = re.match(rb"(\d+) (\d+)\n[^ ]* ", document.head)
    if header and re.search(
        rb"[^-+.\w \t\r]", document.head[header.end() :][: 2 * int(header[2]) - 1]
    ):
        return _binary_entries(document.stream, int(header[1]), int(header[2]), document.name)
    lines = lines_of(decode(document, Reading(), notes), document.name)
    return _text_entries(lines, document.name)


def _binary_entries(
    stream: IO[bytes], count: int, dim: int, name: str
) -> Iterator[tuple[str, Array]]:
    stream.readline()
    for index in range(count):
        word = b"".join(itertools.takewhile(b" ".__ne__, iter(lambda: stream.read(1), b"")))
        if len(values := stream.read(4 * dim)) < 4 * dim:
            raise UsageError(f"{name} ends after {index:,} of {count:,} vectors; get a whole copy")
        yield word.lstrip(b"\n").decode(errors="replace"), np.frombuffer(values, "<f4")
    if stream.read(16).strip():
        raise UsageError(f"{name} goes on after its {count:,} vectors; check its first line")


def _text_entries(lines: Iterator[str], name: str) -> Iterator[tuple[str, Array]]:
    promised, dim, count = None, 0, 0
    for number, line in enumerate(lines, 1):
        if not (fields := [field for field in line.replace("\t", " ").split(" ") if field]):
            continue
        if not dim and len(fields) == 2 and all(field.isdecimal() for field in fields):
            promised, dim = int(fields[0]), int(fields[1])
            continue
        dim = dim or len(fields) - 1
        try:
            vector = np.array(fields[-dim:], np.float32)
            # A few GloVe keys hold a space; a number there means that the row is too long.
            if len(fields) <= dim or (
                len(fields) > dim + 1 and re.search(r"\d$", fields[-dim - 1])
            ):
                raise ValueError
        except ValueError:
            raise UsageError(
                f"{name}, line {number}: expected a word and {dim or 'its'} numbers; {_FORMATS}"
            ) from None
        count += 1
        yield " ".join(fields[:-dim]), vector
    if promised not in (None, count):
        raise UsageError(f"{name} has {count:,} vectors, not {promised:,}; get a whole copy")
