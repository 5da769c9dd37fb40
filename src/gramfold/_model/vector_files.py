"""Other people's vectors as a stream of blocks, from a file or from gensim's KeyedVectors."""

import contextlib
import functools
import hashlib
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._text.readers.containers import Document, chunks_of, decode, lines_of, open_documents
from gramfold._text.readers.files import DOCUMENTATION, File, find_files
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.tokenizers import TextRules

_FORMATS = "give a model, a file in word2vec or GloVe format, or an .npz with keys and vectors"
_OTHER_FORMATS = {
    b"\xba\x16\x4f\x2f": "a fastText model; give the .vec file that comes with it",
    b"\x80": "a pickle, such as gensim saves; write it out with save_word2vec_format",
    b"\x93NUMPY": f"a NumPy array without words; {_FORMATS}",
}
_MOST_DIMENSIONS = 2**14
_BLOCK_VALUES, _NPY_BLOCK_BYTES = 2**19, 2**22
_LONGEST_KEY = 2**16  # bytes, in the binary form
_HEADER = re.compile(r"\s*([0-9]{1,18})[ \t]+([0-9]{1,18})\s*")
_NUMBER = re.compile(r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)")
_SKEWED = 4  # the largest count over the median; counting down gives 2

KeyedBlock = tuple[list[str], Array]  # with a float32 row for each key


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
                for content in chunks_of(stream):
                    digest.update(content)
        else:
            for keys, vectors in self.blocks():
                digest.update(ascii(keys).encode() + vectors.tobytes())
        return digest.hexdigest()[:20]


def vector_source(vectors: Any) -> VectorSource:
    """The vectors of a file, or of gensim's KeyedVectors. Nothing is read yet."""
    if isinstance(vectors, str | os.PathLike):
        (file,) = find_files([vectors])
        return VectorSource(os.path.basename(file.name), lambda: _file_blocks(file), file)
    if not hasattr(vectors, "index_to_key"):
        remedy = "give its .wv" if hasattr(vectors, "wv") else _FORMATS
        raise UsageError(f"expected a path or URL, or KeyedVectors, not {vectors!r:.60}; {remedy}")
    return _gensim_source(vectors, type(vectors).__name__)


def as_word(key: str, rules: TextRules) -> str:
    """A key in the form that these rules give to words."""
    parts = rules.normalize(key).split()
    if "\u2019" in key or not key.isprintable() or not unicodedata.is_normalized("NFKC", key):
        # No text would find a curly apostrophe, soft hyphen or ligature that the rules undo.
        parts = ["".join(rules.tokenize(part)) for part in parts]
    return " ".join(filter(None, parts))


class DistinctKeys:
    """Of keys that are one word, the first stands. In a usual file it is the commonest."""

    def __init__(self, rules: TextRules) -> None:
        self._rules = rules
        self.seen: dict[str, None] = {}  # in order
        self.repeated = 0

    def take(self, keys: Iterable[str]) -> list[int]:
        """The places of the keys that are new. A blank key names no word, and is passed over."""
        places = []
        for place, key in enumerate(keys):
            word = as_word(key, self._rules)
            if word in self.seen:
                self.repeated += 1
            elif word:
                self.seen[word] = None
                places.append(place)
        return places

    def words(self, name: str) -> Array:
        """The keys that were taken, once all of the source with this name has been read."""
        if not self.seen:
            raise UsageError(f"{name} holds no vectors of words; {_FORMATS}")
        if self.repeated:
            case = "" if self._rules.keep_case else ", in any letter case,"
            progress.say(
                f"{name}: {self.repeated:,} key(s) repeat an earlier one{case} and are left out"
            )
        return np.array(list(self.seen), object)


def keyed_blocks(keys: list[str], matrices: Iterable[Array], name: str) -> Iterator[KeyedBlock]:
    """Checked blocks of the matrices, whose rows together belong to the keys."""
    done = 0
    for matrix in matrices:
        step = _block_rows(matrix.shape[1], name)
        for start in range(0, len(matrix), step):
            with np.errstate(over="ignore"):  # infinity is refused below
                rows = np.asarray(matrix[start : start + step], np.float32)
            numbers = range(done + 1, done + 1 + step)
            yield _finite(keys[done : done + len(rows)], rows, f"{name}, row", numbers)
            done += len(rows)


def _block_rows(dim: int, name: str) -> int:
    if not 0 < dim <= _MOST_DIMENSIONS:
        raise UsageError(
            f"{name} has vectors of {dim:,} numbers; give ones of 1 to {_MOST_DIMENSIONS:,}"
        )
    return _BLOCK_VALUES // dim


def _finite(keys: list[str], rows: Array, place: str, numbers: Sequence[int]) -> KeyedBlock:
    """A row is cited by `place` and its number, as in "glove.txt, line 7"."""
    is_finite = np.isfinite(rows).all(axis=1)
    if not is_finite.all():
        row = int(is_finite.argmin())
        problem = f"the vector of {quoted(keys[row])} holds NaN or infinity"
        raise UsageError(f"{place} {numbers[row]}: {problem}; remove it")
    return keys, rows


def _gensim_source(vectors: Any, name: str) -> VectorSource:
    # A file's repeated keys leave slots without one.
    rows = np.flatnonzero([key is not None for key in vectors.index_to_key])
    if not len(rows):
        raise UsageError(f"the {name} are empty; train or load them first")
    counts = np.asarray(vectors.expandos.get("count", np.zeros(rows[-1] + 1)))
    rows = rows[np.argsort(-counts[rows], kind="stable")]  # even made-up counts tell the order
    keys, counts = [str(vectors.index_to_key[row]) for row in rows], counts[rows]
    batches = np.array_split(rows, len(rows) // _block_rows(vectors.vector_size, name) + 1)
    return VectorSource(
        name,
        lambda: keyed_blocks(keys, (vectors.vectors[batch] for batch in batches), name),
        counts=dict(zip(keys, counts.tolist(), strict=True)) if _are_real(counts) else None,
    )


def _are_real(counts: Array) -> bool:
    """Where a file has no counts, gensim makes them up by counting down, and copies pass them on.

    Such numbers all differ and are evenly spread. Real counts have ties, or a few far above most.
    """
    counts = counts[counts > 0]
    has_ties = len(np.unique(counts)) < len(counts)
    return has_ties or (len(counts) > 0 and bool(counts.max() > _SKEWED * np.median(counts)))


def _file_blocks(file: File) -> Iterator[KeyedBlock]:
    members = [each.name.removeprefix(f"{file.name}:") for each in _documents(file, Notes())]
    if {"keys.npy", "vectors.npy"} <= set(members):
        blocks = _npz_blocks(file)
    elif any(member.endswith(".npy") for member in members):
        raise UsageError(f"{file.name} does not hold both keys and vectors; {_FORMATS}")
    elif len(members) > 1:
        raise UsageError(
            f"{file.name} is an archive of several files ({', '.join(members[:5])}); "
            "unzip it, and name the one to use"
        )
    else:
        blocks = _word2vec_blocks(file)
    if (first := next(blocks, None)) is None:
        raise UsageError(f"{file.name} holds no vectors; {_FORMATS}")
    return itertools.chain([first], blocks)


def _documents(file: File, notes: Notes) -> Iterator[Document]:
    # word2vec cuts long words at a fixed number of bytes, even inside a character.
    found = open_documents(file, Reading(errors="replace"), notes)
    return (each for each in found if each.named or not DOCUMENTATION.search(each.name))


def _word2vec_blocks(file: File) -> Iterator[KeyedBlock]:
    notes = Notes()
    for document in _documents(file, notes):
        name, head = document.name, document.head
        for magic, problem in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise UsageError(f"{name} is {problem}")
        if document.kind:
            raise UsageError(f"{name} is {document.kind}; {_FORMATS}")
        header = re.match(rb"(\d{1,18}) (\d{1,18})\n[^ \t]*[ \t]", head)
        # As text, the first row's values would take at least so much.
        values = head[header.end() :][: 2 * int(header[2]) - 1].rstrip(b"\n") if header else b""
        if re.search(rb"[^-+.,\w \t\r]", values):
            yield from _binary_blocks(document.stream, name)
        else:
            yield from _text_blocks(lines_of(decode(document), document), name)
    notes.kinds.pop("not data", None)  # nobody expects vectors from a README
    notes.warn()


def _binary_blocks(stream: Any, name: str) -> Iterator[KeyedBlock]:
    count, dim = map(int, stream.readline().split())
    step = _block_rows(dim, name)
    for start in range(0, count, step):
        keys: list[str] = []
        rows = np.empty((min(step, count - start), dim), "<f4")
        for row in rows:
            key = b"".join(itertools.islice(iter(lambda: stream.read(1), b" "), _LONGEST_KEY))
            if len(key) == _LONGEST_KEY or stream.readinto(row) < row.nbytes:
                done = start + len(keys)
                raise UsageError(f"{name} ends after {done:,} of {count:,} rows; get a whole copy")
            keys.append(key.lstrip(b"\n").decode(errors="replace"))
        yield _finite(keys, rows, f"{name}, row", range(start + 1, count + 1))
    if stream.read(2**10).strip():
        raise UsageError(f"{name} goes on after its {count:,} vectors; check its first line")


def _text_blocks(lines: Iterator[str], name: str) -> Iterator[KeyedBlock]:
    numbered: Iterator[tuple[int, str]]
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    if (first := next(numbered, None)) is None:
        return
    if header := _HEADER.fullmatch(first[1]):
        promised, dim = int(header[1]), int(header[2])
    else:
        promised, dim = None, _count_values(*first, name)
        numbered = itertools.chain([first], numbered)
    step, count, keys = _block_rows(dim, name), 0, [""]
    while batch := list(itertools.islice(numbered, step)):
        keys, rows = _parsed(batch, dim, name)
        count += len(batch)
        yield _finite(keys, rows, f"{name}, line", [number for number, _ in batch])
    if promised not in (None, count, count - (keys[-1] == "<unk>")):  # GloVe adds it uncounted
        raise UsageError(
            f"{name} has {count:,} vectors, not {promised:,} as line {first[0]} says; get a whole "
            "copy, or remove that line if you changed the file yourself"
        )


def _fields(line: str) -> list[str]:
    """The first is blank if the line is indented. A no-break space may be part of a key."""
    return re.split("[ \t]+", line.rstrip(" \t"))


def _count_values(number: int, line: str, name: str) -> int:
    """The numbers that end the first row. Its key may be a number too, or hold spaces."""
    if dim := len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(_fields(line)[1:])))):
        return dim
    raise UsageError(
        f"{name} is not a gramfold store or a file of vectors (line {number}: expected a word and "
        f"its numbers, but found {quoted(line, 40)}); {_FORMATS}"
    )


def _parsed(batch: list[tuple[int, str]], dim: int, name: str) -> KeyedBlock:
    """Nearly every line is one key and its values, so a closer look is taken only on failure."""
    with contextlib.suppress(ValueError):
        keys, rows = _block_of(line.split(None, 1) for _, line in batch)
        if rows.shape == (len(batch), dim):
            return keys, rows
    return _block_of(_checked_entry(number, line, dim, name) for number, line in batch)


def _block_of(entries: Iterable[Sequence[str]]) -> KeyedBlock:
    keys, rows = zip(*entries, strict=True)
    return list(keys), np.loadtxt(rows, np.float32, comments=None, ndmin=2)


def _checked_entry(number: int, line: str, dim: int, name: str) -> tuple[str, str]:
    """A line's key, and its values with single spaces."""
    fields = _fields(line)
    key, values = " ".join(fields[:-dim]).lstrip(" "), fields[-dim:]
    # A few keys hold a space. A number there means that the row is too long.
    if len(fields) <= dim or (" " in key and _NUMBER.fullmatch(fields[-dim - 1])):
        problem = f"found {len(fields) - 1:,}"
    elif others := list(itertools.filterfalse(_NUMBER.fullmatch, values)):
        problem = f"found {quoted(others[0], 20)} among them"
    else:
        return key, " ".join(values)
    raise UsageError(
        f"{name}, line {number}: expected a word and {dim} numbers, but {problem}; "
        "correct the line, or get a whole copy"
    )


def _npz_blocks(file: File) -> Iterator[KeyedBlock]:
    keys: list[str] = []
    for member in _documents(file, Notes()):  # in the order of their names
        if member.name.endswith(":keys.npy"):
            keys = [
                key.decode(errors="replace") if isinstance(key, bytes) else str(key)
                for block in _npy_blocks(member, 1, "USiu")
                for key in block.tolist()
            ]
        elif member.name.endswith(":vectors.npy"):
            yield from keyed_blocks(keys, _npy_blocks(member, 2, "fiu", len(keys)), file.name)


def _npy_blocks(
    member: Document, ndim: int, kinds: str, rows: int | None = None
) -> Iterator[Array]:
    """The rows of an array with so many axes, whose type is of one of NumPy's `kinds`."""
    npy, stream = np.lib.format, member.stream
    try:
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
                raise ValueError("it is cut short; get a whole copy")
            yield np.ndarray(
                (count, *shape[1:]), dtype, content, order="F" if is_by_columns else "C"
            )
    except ValueError as error:
        raise UsageError(f"cannot read {member.name}: {error}") from None
