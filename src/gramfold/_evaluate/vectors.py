"""Word vectors to be scored: a model's, or a file's in word2vec, GloVe or .npz format."""

import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gramfold._corpus.containers import Document, blaming, open_documents
from gramfold._corpus.encodings import decode, lines_of
from gramfold._corpus.files import DOCUMENTATION, File, find_files
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError
from gramfold._files.folder import Folder
from gramfold._model.model import Model, parts_of
from gramfold._store.portable import is_portable
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

_FORMATS = "give a model, a file in word2vec or GloVe format, or an .npz with keys and vectors"
_OTHER_FORMATS = {
    b"\xba\x16\x4f\x2f": "a fastText model; give the .vec file that comes with it",
    b"\x80": "a pickle, such as gensim saves; write it out with save_word2vec_format",
    b"\x93NUMPY": f"a NumPy array without words; {_FORMATS}",
}


@dataclass(frozen=True)
class WordVectors:
    name: str
    words: list[str]  # the keys, most frequent first
    key: Callable[[str], str]  # the form in which a word is looked up
    has_key: Callable[[str], bool]
    look_up: Callable[[Sequence[str]], Array]  # by keys: known ones, or any if it can spell
    can_spell: bool = False

    def knows(self, word: str) -> bool:
        return self.has_key(self.key(word))

    def vectors_of(self, words: Sequence[str]) -> Array:
        return self.look_up([self.key(word) for word in words])


def open_vectors(source: Any, name: str | None = None, layer: int | None = None) -> WordVectors:
    if isinstance(source, WordVectors):
        return source
    if not isinstance(source, Model):
        if Folder.at(source).is_file() and not is_portable(source):
            if name is not None or layer is not None:
                raise UsageError("--model and --layer apply to a model, not to a vector file")
            return _from_file(source)
        source = Model(source, name)
    words = parts_of(source).word_lookup(layer, "evaluate")
    return WordVectors(
        source.name,
        words.keys(),
        words.key_of,
        words.__contains__,
        lambda keys: words.look_up(keys).vectors,
        words.can_spell,
    )


def _from_file(path: str | os.PathLike[str]) -> WordVectors:
    (file,), notes = find_files([path]), Notes()
    members = [each.name.removeprefix(f"{file.name}:") for each in _documents(file, Notes())]
    if {"keys.npy", "vectors.npy"} <= set(members):
        words, matrix = _from_npz(file, notes)
    elif any(member.endswith(".npy") for member in members):
        raise UsageError(f"{file.name} does not hold both keys and vectors; {_FORMATS}")
    elif len(members) > 1:
        raise UsageError(
            f"{file.name} is an archive of several files ({', '.join(members[:5])}); "
            "unpack it, and name the one to score"
        )
    else:
        entries = [entry for each in _documents(file, notes) for entry in _entries(each)]
        words, matrix = [word for word, _ in entries], np.array([row for _, row in entries])
    notes.warn()
    if not matrix.size:
        raise UsageError(f"{file.name} holds no vectors; {_FORMATS}")
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        word = words[int(is_finite.argmin())]
        raise UsageError(f"{file.name}: the vector of {word!r} holds NaN or infinity; remove it")
    # Capitals are folded, and of two spellings the first, more frequent one stands, as in gensim.
    fold, rows = TextRules().normalize, dict[str, int]()
    for row, word in enumerate(words):
        rows.setdefault(fold(word), row)
    name = os.path.basename(file.name)
    return WordVectors(
        name, [*rows], fold, rows.__contains__, lambda keys: matrix[[rows[key] for key in keys]]
    )


def _documents(file: File, notes: Notes) -> Iterator[Document]:
    # word2vec cuts long words at a fixed number of bytes, even inside a character.
    found = open_documents(file, Reading(errors="replace"), notes)
    return (each for each in found if each.named or not DOCUMENTATION.search(each.name))


def _from_npz(file: File, notes: Notes) -> tuple[list[str], Array]:
    with blaming(file.name, MemoryError):
        try:
            keys, vectors = (
                np.load(io.BytesIO(each.stream.read()), allow_pickle=False)
                for each in _documents(file, notes)
                if each.name.endswith((":keys.npy", ":vectors.npy"))
            )
            if keys.ndim != 1 or vectors.ndim != 2 or len(keys) != len(vectors):
                raise ValueError("it needs one row of vectors for each of its keys")
            return keys.astype(str).tolist(), vectors.astype(np.float32, copy=False)
        except ValueError as error:
            raise UsageError(f"cannot read {file.name}: {error}") from None


def _entries(document: Document) -> Iterator[tuple[str, Array]]:
    for magic, problem in _OTHER_FORMATS.items():
        if document.head.startswith(magic):
            raise UsageError(f"{document.name} is {problem}")
    if document.kind:
        raise UsageError(f"{document.name} is {document.kind}; {_FORMATS}")
    header = re.match(rb"(\d+) (\d+)\n[^ ]* ", document.head)
    if header and re.search(
        rb"[^-+.\w \t\r]", document.head[header.end() :][: 2 * int(header[2]) - 1]
    ):
        return _binary_entries(document.stream, int(header[1]), int(header[2]), document.name)
    return _text_entries(lines_of(decode(document), document), document.name)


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
    promised, dim, count, word = None, 0, 0, ""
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
        count, word = count + 1, " ".join(fields[:-dim])
        yield word, vector
    if promised not in (None, count, count - (word == "<unk>")):  # GloVe adds it uncounted
        raise UsageError(f"{name} has {count:,} vectors, not {promised:,}; get a whole copy")
