"""Read similarity and analogy files as they are published."""

import csv
import os
import re
from collections import Counter
from dataclasses import dataclass, field

from gramfold._corpus.containers import Document, open_documents
from gramfold._corpus.encodings import decode
from gramfold._corpus.files import find_files
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_WORD_HEADING = re.compile(r"(?i)(word|term|token|w|item|concept)[ _]?[1-4a-d]")
_SCORE_HEADING = re.compile(r"(?i).*(score|sim|human|mean|rating|gold|relatedness).*")
Row = tuple[int, list[str]]


@dataclass
class Questions:
    name: str
    pairs: list[tuple[str, str, float]] = field(default_factory=list)
    analogies: dict[str, list[list[str]]] = field(default_factory=dict)  # by section


def read_questions(path: str | os.PathLike[str], encoding: str | None) -> list[Questions]:
    notes = Notes()
    found = [
        _parse(_text(document, Reading(encoding), notes), document.name)
        for file in find_files([path])
        for document in open_documents(file, (), notes)
    ]
    notes.warn()
    if not found:
        raise UsageError(f"there is no test file in {os.fspath(path)}; check the path")
    return found


def _text(document: Document, reading: Reading, notes: Notes) -> str:
    if document.kind:
        raise UsageError(f"{document.name} is {document.kind}; save the test as plain text")
    return "".join(decode(document, reading, notes)).replace("\ufeff", "")


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None or delimiter not in line:
        return line.split()
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _parse(text: str, name: str) -> Questions:
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.lstrip(' "').startswith(("#", "sep="))
    ]
    common = (d for d in "\t;,|" if 2 * sum(line.count(d) >= 2 for _, line in lines) > len(lines))
    delimiter = next(common, None)
    rows = [(number, cells) for number, line in lines if (cells := _cells(line, delimiter))]
    data = [row for row in rows if not row[1][0].startswith(":")]
    scored = sum(len(cells) >= 3 and any(map(_NUMBER.fullmatch, cells[2:])) for _, cells in data)
    is_similarity = 2 * scored >= len(data) and not any(c[0].startswith(":") for _, c in rows)
    rows = _without_header(rows, is_similarity)
    if not any(not cells[0].startswith(":") for _, cells in rows):
        raise UsageError(f"{name} holds no questions; check the file")
    if is_similarity:
        return Questions(name, pairs=_pairs(rows, name))
    return Questions(name, analogies=_analogies(rows, name))


def _without_header(rows: list[Row], is_similarity: bool) -> list[Row]:
    """Drop a header that says it is one, and any title above it."""
    for index, (_, cells) in enumerate(rows[:5]):
        if any(map(_NUMBER.fullmatch, cells[2:])) and is_similarity and len(cells) <= 3:
            break
        names_words = sum(bool(_WORD_HEADING.fullmatch(cell)) for cell in cells) >= 2
        names_score = (
            is_similarity and len(cells) >= 3 and any(map(_SCORE_HEADING.match, cells[2:]))
        )
        is_next_data = index + 1 < len(rows) and any(map(_NUMBER.fullmatch, rows[index + 1][1]))
        if names_words or (names_score and is_next_data and not _NUMBER.fullmatch(cells[-1])):
            return rows[index + 1 :]
        if [cell.lower() for cell in cells] == list("abcd"):
            return rows[index + 1 :]
    return rows


def _pairs(rows: list[Row], name: str) -> list[tuple[str, str, float]]:
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    usual = [cells for _, cells in rows if len(cells) == width]
    is_numeric = [
        2 * sum(bool(_NUMBER.fullmatch(cells[at])) for cells in usual) >= len(usual)
        for at in range(width)
    ]
    first = int(width > 3 and is_numeric[0])  # after a column of row numbers
    score = next((at for at in range(first + 2, width) if is_numeric[at]), 2)
    pairs = []
    for number, cells in rows:
        words = cells[first : first + 2]
        if len(cells) != max(width, 3) or not all(words) or not _NUMBER.fullmatch(cells[score]):
            raise UsageError(
                f"{name}, line {number}: expected two words and a score, but found "
                f"{' '.join(cells)!r:.80}; correct the line, or start it with #"
            )
        pairs.append((words[0], words[1], float(cells[score].replace(",", ".").replace("−", "-"))))
    return pairs


def _analogies(rows: list[Row], name: str) -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    section = ""
    for number, cells in rows:
        if cells[0].startswith(":"):
            section = " ".join(cells).lstrip(": ")
        elif len(cells) == 4 and all(cells):
            sections.setdefault(section, []).append(cells)
        else:
            raise UsageError(
                f"{name}, line {number}: expected the four words of an analogy, or two words and "
                f"a score, but found {' '.join(cells)!r:.80}; correct the line, or start it with #"
            )
    return sections
