"""Stream the formats of word2vec. GloVe and fastText write its text form too."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from gramfold._corpus.containers import Document
from gramfold._corpus.encodings import decode, lines_of
from gramfold._errors import UsageError
from gramfold._table import quoted
from gramfold._types import Array

FORMATS = "give a model, a file in word2vec or GloVe format, or an .npz with keys and vectors"
MOST_DIMENSIONS = 2**14
_BLOCK_VALUES = 2**19
_LONGEST_KEY = 2**16  # bytes, in the binary form
_HEADER = re.compile(r"\s*([0-9]{1,18})[ \t]+([0-9]{1,18})\s*")
_NUMBER = re.compile(r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)")


class KeyedBlock(NamedTuple):
    keys: list[str]
    vectors: Array  # float32, with a row for each key


def block_rows(dim: int, name: str) -> int:
    """How many vectors of this size make a block."""
    if not 0 < dim <= MOST_DIMENSIONS:
        raise UsageError(
            f"{name} has vectors of {dim:,} numbers; give ones of 1 to {MOST_DIMENSIONS:,}"
        )
    return _BLOCK_VALUES // dim


def finite(block: KeyedBlock, name: str, unit: str, numbers: Sequence[int]) -> KeyedBlock:
    """`numbers` are the places of the block's vectors in the file, each a `unit` such as "line"."""
    is_finite = np.isfinite(block.vectors).all(axis=1)
    if not is_finite.all():
        row = int(is_finite.argmin())
        raise UsageError(
            f"{name}, {unit} {numbers[row]}: the vector of {quoted(block.keys[row])} holds NaN or "
            "infinity; remove it"
        )
    return block


def word2vec_blocks(document: Document) -> Iterator[KeyedBlock]:
    header = re.match(rb"(\d{1,18}) (\d{1,18})\n[^ \t]*[ \t]", document.head)
    if header:
        count, dim = int(header[1]), int(header[2])
        first_values = document.head[header.end() :][: 2 * dim - 1]  # text takes at least so much
        if re.search(rb"[^-+.,\w \t\r]", first_values.rstrip(b"\n")):
            return _binary_blocks(document.stream, count, dim, document.name)
    return _text_blocks(lines_of(decode(document), document), document.name)


def _binary_blocks(stream: IO[bytes], count: int, dim: int, name: str) -> Iterator[KeyedBlock]:
    step, entries = block_rows(dim, name), _binary_entries(stream, count, 4 * dim, name)
    first = 1
    while batch := list(itertools.islice(entries, step)):
        keys, values = zip(*batch, strict=True)
        vectors = np.frombuffer(b"".join(values), "<f4").reshape(-1, dim)
        yield finite(KeyedBlock(list(keys), vectors), name, "vector", range(first, first + step))
        first += step


def _binary_entries(
    stream: IO[bytes], count: int, size: int, name: str
) -> Iterator[tuple[str, bytes]]:
    stream.readline()
    content, start = b"", 0
    for index in range(count):
        if len(content) - start <= _LONGEST_KEY + size:
            content, start = content[start:] + stream.read(4 * _BLOCK_VALUES), 0
        space = content.find(b" ", start, start + _LONGEST_KEY)
        if space < 0 or space + size >= len(content):
            raise UsageError(f"{name} ends after {index:,} of {count:,} vectors; get a whole copy")
        # word2vec cuts long words at a fixed number of bytes, even inside a character.
        key = content[start:space].lstrip(b"\n").decode(errors="replace")
        start = space + 1 + size
        yield key, content[space + 1 : start]
    if (content[start:] + stream.read(16)).strip():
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
    step, count, last_key = block_rows(dim, name), 0, ""
    while batch := list(itertools.islice(numbered, step)):
        block = _parsed(batch, dim, name)
        count, last_key = count + len(batch), block.keys[-1]
        yield finite(block, name, "line", [number for number, _ in batch])
    if promised not in (None, count, count - (last_key == "<unk>")):  # GloVe adds it uncounted
        raise UsageError(
            f"{name} has {count:,} vectors, not {promised:,} as line {first[0]} says; get a whole "
            "copy, or remove that line if you changed the file yourself"
        )


def _fields(line: str) -> list[str]:
    # Not str.split: a no-break space may be part of a key.
    return [field for field in line.replace("\t", " ").split(" ") if field]


def _count_values(number: int, line: str, name: str) -> int:
    """The numbers that end the first row. Its key may be a number too, or hold spaces."""
    if dim := len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(_fields(line)[1:])))):
        return dim
    raise UsageError(
        f"{name} is not a gramfold store or a file of vectors (line {number}: expected a word and "
        f"its numbers, but found {quoted(line, 40)}); {FORMATS}"
    )


def _parsed(batch: list[tuple[int, str]], dim: int, name: str) -> KeyedBlock:
    """Nearly every line is one key and its values, so a closer look is taken only on failure."""
    with contextlib.suppress(ValueError):
        block = _block_of(line.split(None, 1) for _, line in batch)
        if block.vectors.shape == (len(batch), dim):
            return block
    return _block_of(_checked_entry(number, line, dim, name) for number, line in batch)


def _block_of(entries: Iterable[Sequence[str]]) -> KeyedBlock:
    keys, rows = zip(*entries, strict=True)
    return KeyedBlock(list(keys), np.loadtxt(rows, np.float32, comments=None, ndmin=2))


def _checked_entry(number: int, line: str, dim: int, name: str) -> tuple[str, str]:
    """A line's key, and its values with single spaces."""
    fields = _fields(line)
    key, values = fields[:-dim], fields[-dim:]
    # A few keys hold a space. A number there means that the row is too long.
    is_too_long = len(key) > 1 and _NUMBER.fullmatch(key[-1])
    if is_too_long or not key:
        problem = f"found {len(fields) - 1:,}"
    elif others := list(itertools.filterfalse(_NUMBER.fullmatch, values)):
        problem = f"found {quoted(others[0], 20)} among them"
    else:
        return " ".join(key), " ".join(values)
    raise UsageError(
        f"{name}, line {number}: expected a word and {dim} numbers, but {problem}; "
        "correct the line, or get a whole copy"
    )
