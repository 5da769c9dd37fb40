"""Other people's vectors as a stream of blocks, from a file or from gensim's KeyedVectors."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gramfold import _progress
from gramfold._corpus.containers import Document, open_documents
from gramfold._corpus.files import File, find_files
from gramfold._corpus.names import DOCUMENTATION
from gramfold._corpus.reading import CHUNK_BYTES, Notes, Reading
from gramfold._errors import UsageError
from gramfold._pretrained.word2vec import FORMATS, KeyedBlock, block_rows, finite, word2vec_blocks
from gramfold._tokens.rules import TextRules
from gramfold._types import Array

_OTHER_FORMATS = {
    b"\xba\x16\x4f\x2f": "a fastText model; give the .vec file that comes with it",
    b"\x80": "a pickle, such as gensim saves; write it out with save_word2vec_format",
    b"\x93NUMPY": f"a NumPy array without words; {FORMATS}",
}
_NPY_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class VectorSource:
    name: str
    blocks: Callable[[], Iterator[KeyedBlock]]  # each call starts again
    file: File | None = None
    counts: dict[str, int] | None = None  # of the keys in the corpus that they were trained on

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the content. A file is hashed as it is, which is quicker than parsing it."""
        digest = hashlib.sha256()
        if self.file:
            with self.file.reading() as stream:
                while content := stream.read(CHUNK_BYTES):
                    digest.update(content)
        else:
            for keys, vectors in self.blocks():
                digest.update(ascii(keys).encode() + vectors.tobytes())
        return digest.hexdigest()[:20]


class DistinctKeys:
    """Gives keys the form that text rules give to words.

    Of those that then agree, the first stands. In a file ordered by frequency it is the commonest.
    """

    def __init__(self, rules: TextRules) -> None:
        self._rules = rules
        self.seen: dict[str, None] = {}  # in order
        self.repeated = 0

    def take(self, keys: Iterable[str]) -> list[int]:
        """The places of the keys that are new. A blank key names no word, and is passed over."""
        places = []
        for place, key in enumerate(keys):
            word = " ".join(self._rules.normalize(key).split())
            if word in self.seen:
                self.repeated += 1
            elif word:
                self.seen[word] = None
                places.append(place)
        return places

    def words(self, name: str) -> Array:
        """The keys that were taken, once all of the source with this name has been read."""
        if not self.seen:
            raise UsageError(f"{name} holds no vectors of words; {FORMATS}")
        if self.repeated:
            case = "" if self._rules.keep_case else ", in any letter case,"
            _progress.say(
                f"{name}: {self.repeated:,} key(s) repeat an earlier one{case} and are left out"
            )
        return np.array(list(self.seen), object)


def is_location(vectors: Any) -> bool:
    return isinstance(vectors, str | os.PathLike)


def vector_source(vectors: Any) -> VectorSource:
    """The vectors of a file, or of gensim's KeyedVectors. Nothing is read yet."""
    if is_location(vectors):
        (file,) = find_files([vectors])
        return VectorSource(os.path.basename(file.name), lambda: _file_blocks(file), file)
    if not hasattr(vectors, "index_to_key"):
        remedy = "give its .wv" if hasattr(vectors, "wv") else FORMATS
        raise UsageError(f"expected a path or URL, or KeyedVectors, not {vectors!r:.60}; {remedy}")
    keys, name = list(map(str, vectors.index_to_key)), type(vectors).__name__
    if not keys:
        raise UsageError(f"the {name} are empty; train or load them first")
    counts = np.asarray(vectors.expandos.get("count", [])[: len(keys)])
    # Where a file had no counts, gensim makes them up by counting down to 1.
    has_counts = counts.any() and (counts != np.arange(len(counts), 0, -1)).any()
    return VectorSource(
        name,
        lambda: keyed_blocks(keys, [vectors.vectors[: len(keys)]], name),
        counts=dict(zip(keys, counts.tolist(), strict=True)) if has_counts else None,
    )


def keyed_blocks(keys: list[str], matrices: Iterable[Array], name: str) -> Iterator[KeyedBlock]:
    """Checked blocks of the matrices, whose rows together belong to the keys."""
    done = 0
    for matrix in matrices:
        step = block_rows(matrix.shape[1], name)
        for start in range(0, len(matrix), step):
            with np.errstate(over="ignore"):  # infinity is refused below
                vectors = np.asarray(matrix[start : start + step], np.float32)
            block = KeyedBlock(keys[done : done + len(vectors)], vectors)
            yield finite(block, name, "row", range(done + 1, done + 1 + step))
            done += len(vectors)


def _file_blocks(file: File) -> Iterator[KeyedBlock]:
    members = [each.name.removeprefix(f"{file.name}:") for each in _documents(file, Notes())]
    notes, is_empty = Notes(), True
    if {"keys.npy", "vectors.npy"} <= set(members):
        blocks = _npz_blocks(file)
    elif any(member.endswith(".npy") for member in members):
        raise UsageError(f"{file.name} does not hold both keys and vectors; {FORMATS}")
    elif len(members) > 1:
        raise UsageError(
            f"{file.name} is an archive of several files ({', '.join(members[:5])}); "
            "unzip it, and name the one to use"
        )
    else:
        blocks = (block for each in _documents(file, notes) for block in _document_blocks(each))
    for block in blocks:
        is_empty = False
        yield block
    notes.warn()
    if is_empty:
        raise UsageError(f"{file.name} holds no vectors; {FORMATS}")


def _documents(file: File, notes: Notes) -> Iterator[Document]:
    # word2vec cuts long words at a fixed number of bytes, even inside a character.
    found = open_documents(file, Reading(errors="replace"), notes)
    return (each for each in found if each.named or not DOCUMENTATION.search(each.name))


def _document_blocks(document: Document) -> Iterator[KeyedBlock]:
    for magic, problem in _OTHER_FORMATS.items():
        if document.head.startswith(magic):
            raise UsageError(f"{document.name} is {problem}")
    if document.kind:
        raise UsageError(f"{document.name} is {document.kind}; {FORMATS}")
    return word2vec_blocks(document)


def _npz_blocks(file: File) -> Iterator[KeyedBlock]:
    keys: list[str] = []
    try:
        for member in _documents(file, Notes()):  # in the order of their names
            if member.name.endswith(":keys.npy"):
                keys = [
                    key.decode(errors="replace") if isinstance(key, bytes) else str(key)
                    for block in _npy_blocks(member.stream, 1, "USiu")
                    for key in block.tolist()
                ]
            elif member.name.endswith(":vectors.npy"):
                matrices = _npy_blocks(member.stream, 2, "fiu", len(keys))
                yield from keyed_blocks(keys, matrices, file.name)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"cannot read {file.name}: {error}") from None


def _npy_blocks(
    stream: IO[bytes], ndim: int, kinds: str, rows: int | None = None
) -> Iterator[Array]:
    """The rows of an array with so many axes, whose type is of one of NumPy's `kinds`."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_by_columns, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects; save the keys as np.array(keys, str)")
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    is_as_expected = len(shape) == ndim and dtype.kind in kinds and rows in (None, shape[0])
    if not is_as_expected or not 0 < row_bytes <= _NPY_BLOCK_BYTES:
        raise ValueError("it needs a list of keys, and a row of numbers for each of them")
    step = max(shape[0], 1) if is_by_columns else _NPY_BLOCK_BYTES // row_bytes
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        if len(content := stream.read(count * row_bytes)) < count * row_bytes:
            raise ValueError("an array is cut short; get a whole copy")
        order: Any = "F" if is_by_columns else "C"
        yield np.frombuffer(content, dtype).reshape((count, *shape[1:]), order=order)
