"""Read similarity and analogy files as they are published."""

import itertools
import os
import re
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from gramfold._corpus.containers import Document, open_documents
from gramfold._corpus.delimited import split_lines
from gramfold._corpus.encodings import decode, lines_of
from gramfold._corpus.files import find_files
from gramfold._corpus.headers import Row
from gramfold._corpus.names import DOCUMENTATION
from gramfold._corpus.reading import Notes, Reading
from gramfold._errors import UsageError, warn

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_WORD_HEADING = re.compile(r"(?i)(word|term|token|w|item|concept|wort|mot|palabra)[ _.]?[1-4a-d]")
_LETTER_HEADING = re.compile(r"(?i)[a-d]([ _]?(prime|star|['′*]))?")
_ANSWER_HEADING = re.compile(r"(?i)target|answer|expected|solution")
_SECTION_HEADING = re.compile(r"(?i)type|category|section|relation")
_SCORE_HEADINGS = (  # the surer first
    re.compile(r"(?i)mean|average|\bavg|gold"),
    re.compile(r"(?i)score|sim|human|rating|relatedness"),
    re.compile(r"(?i)^(value|label|y)$"),
)
_NO_SCORE_HEADING = re.compile(
    r"(?i)(?<![a-z])(std|(sd|se|rt|n|num)(?![a-z]))|deviation|variance|assoc|conc|freq|count|time"
)
_ID_OR_TAG = re.compile(r"(?i).*\d.*|[a-z]|nouns?|verbs?|adj(ectives?)?|adv(erbs?)?")
_COMMENT_BEFORE_HEADER = re.compile(r"(?i)^#\s*(?=word.?1[\t,;])")
_MAX_RELATED_PAIRS = 1000  # each is asked about with every other


class Analogy(NamedTuple):
    given: list[str]  # a, b and c of "a is to b as c is to what?"
    answers: list[str]


@dataclass
class Questions:
    name: str
    pairs: list[tuple[str, str, float]] = field(default_factory=list)
    analogies: dict[str, list[Analogy]] = field(default_factory=dict)  # by section


def read_questions(path: str | os.PathLike[str], encoding: str | None) -> list[Questions]:
    """The tests in a file, or in a folder or archive, where other files are skipped."""
    notes, found, faults = Notes(), [], []
    for file in find_files([path], notes=notes):
        for document in open_documents(file, Reading(encoding), notes):
            if not document.named and DOCUMENTATION.search(document.name):
                document.note("not data")
                continue
            try:
                found.append(_parse(document))
            except UsageError as fault:
                faults.append(fault)
    notes.warn()
    if not found:
        raise faults[0] if faults else UsageError(f"there is no test file in {os.fspath(path)}")
    for each in faults:
        warn(f"skipped a file that is no test: {each}")
    return found


def _parse(document: Document) -> Questions:
    name = document.name
    if document.kind:
        raise UsageError(f"{name} is {document.kind}; save the test as plain text")
    lines = [_COMMENT_BEFORE_HEADER.sub("", line) for line in lines_of(decode(document), document)]
    kept = ["" if line.lstrip(' "').startswith(("#", "sep=")) else line for line in lines]
    rows = [row for row in split_lines(kept, 3) if not _is_empty(row[1])]
    if all(len(cells) <= 2 for _, cells in rows):
        rows = [row for row in split_lines(kept, 2) if not _is_empty(row[1])]
    header, rows = _split_header(rows)
    if not header and _starts_with_title(rows):
        warn(f"{name}, line {rows.pop(0)[0]}: skipped as a title")
    data = [cells for _, cells in rows if not cells[0].startswith(":")]
    if not data:
        raise UsageError(f"{name} holds no questions; check the file")
    if all(len(cells) == 2 and not _NUMBER.fullmatch(cells[1]) for _, cells in rows):
        return Questions(name, analogies={"": _from_related_pairs(data, name)})
    scored = sum(any(map(_NUMBER.fullmatch, cells)) for cells in data)
    if len(data) == len(rows) and 2 * scored >= len(data) and len(_word_columns(header)) != 4:
        return Questions(name, pairs=_pairs(rows, header, name))
    return Questions(name, analogies=_analogies(rows, header, name))


def _is_empty(cells: list[str]) -> bool:
    """A spreadsheet's empty row may still have its number."""
    return not cells or (len(cells) == 1 and cells[0].isdigit())


def _word_columns(header: list[str]) -> list[int]:
    """The columns that a header names as words, with the answer of an analogy last."""
    letters = [at for at, cell in enumerate(header) if _LETTER_HEADING.fullmatch(cell)]
    if len({header[at] for at in letters}) == 4:
        return letters
    words = [at for at, cell in enumerate(header) if _WORD_HEADING.fullmatch(cell)]
    answers = [at for at, cell in enumerate(header) if _ANSWER_HEADING.fullmatch(cell)]
    return words + answers if len(words) == 3 else words


def _split_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """A header that says it is one, and the rows below it. A title above it is dropped."""
    for index, (_, cells) in enumerate(rows[:5]):
        below = rows[index + 1 :]
        is_numbers_below = bool(below) and any(map(_NUMBER.fullmatch, below[0][1]))
        has_numbers = any(map(_NUMBER.fullmatch, cells))
        names_score = any(each.search(cell) for each in _SCORE_HEADINGS for cell in cells)
        is_header = names_score and len(cells) >= 3 and is_numbers_below and not has_numbers
        if is_header or (len(_word_columns(cells)) >= 2 and (not has_numbers or len(cells) > 3)):
            # R writes no heading above its row numbers.
            is_shifted = bool(below) and len(below[0][1]) == len(cells) + 1
            return [""] * (is_shifted and below[0][1][0].isdigit()) + cells, below
        if has_numbers and len(cells) == 3 and not any(" " in cell for cell in cells):
            break
    return [], rows


def _starts_with_title(rows: list[Row]) -> bool:
    """Whether a line without a score stands apart, above lines that follow each other."""
    if len(rows) < 3 or any(map(_NUMBER.fullmatch, rows[0][1][1:])) or rows[0][1][0][:1] == ":":
        return False
    (first, title), (second, cells), (third, _) = rows[:3]
    return second > first + 1 and third == second + 1 and len(title) != len(cells)


def _malformed(name: str, row: Row, expected: str) -> UsageError:
    return UsageError(
        f"{name}, line {row[0]}: expected {expected}, but found {' '.join(row[1])!r:.80}; "
        "correct the line, or start it with #"
    )


def _pairs(rows: list[Row], header: list[str], name: str) -> list[tuple[str, str, float]]:
    width = len(header) or max(3, statistics.mode(len(cells) for _, cells in rows))
    numeric = _columns_of(_NUMBER, rows, width)
    textual = [at for at in range(width) if at not in numeric]
    first_score, tags = next(filter(None, numeric), width), _columns_of(_ID_OR_TAG, rows, width)
    untagged = [at for at in textual if at < first_score and at not in tags]
    choices = (_word_columns(header), untagged, textual, [0, 1])
    words = next(each[:2] for each in choices if len(each) >= 2)
    score, *rivals = _score_columns([at for at in numeric if at not in words], words, header)
    pairs = []
    for number, cells in rows:
        first, second, value = ("".join(cells[at : at + 1]) for at in (*words, score))
        # After a final score, a further cell is more likely its decimals than a rating.
        is_too_wide = len(cells) > width == score + 1
        if is_too_wide or not (first and second and _NUMBER.fullmatch(value)):
            raise _malformed(name, (number, cells), "two words and a score")
        pairs.append((first, second, float(value.replace(",", ".").replace("−", "-"))))
    if rivals:
        title = f" ({header[score]!r})" if header else ""
        warn(
            f"{name}: several columns could hold the score, and column {score + 1}{title} is "
            "used; to choose another, give it the heading 'mean'"
        )
    return pairs


def _columns_of(kind: re.Pattern[str], rows: list[Row], width: int) -> list[int]:
    """The columns in which at least half of the cells are of that kind."""
    cells = ((at, cell) for _, row in rows for at, cell in enumerate(row))
    counts = Counter(at for at, cell in cells if kind.fullmatch(cell))
    return [at for at in range(width) if 2 * counts[at] >= len(rows)]


def _score_columns(numeric: list[int], words: list[int], header: list[str]) -> list[int]:
    """The columns that have the best claim to hold the score."""
    titles = {
        at: header[at] for at in numeric if header and not _NO_SCORE_HEADING.search(header[at])
    }
    named = ([at for at in titles if each.search(titles[at])] for each in _SCORE_HEADINGS)
    # Numbers that stand before the words count the rows, unless there are no others.
    choices = next(filter(None, named), [at for at in numeric if at > words[0]] or numeric[-1:])
    return choices or [max(words) + 1]


def _analogies(rows: list[Row], header: list[str], name: str) -> dict[str, list[Analogy]]:
    columns = _word_columns(header)
    width, columns = (len(header), columns) if len(columns) == 4 else (4, [0, 1, 2, 3])
    headings = [at for at, cell in enumerate(header[:width]) if _SECTION_HEADING.fullmatch(cell)]
    sections: dict[str, list[Analogy]] = {}
    section = ""
    for number, cells in rows:
        if cells[0].startswith(":"):
            section = " ".join(cells).lstrip(": ")
            continue
        padded = cells + [""] * width
        words = [padded[at] for at in columns]
        if len(cells) > width or not all(words):
            expected = "the four words of an analogy, or two words and a score"
            raise _malformed(name, (number, cells), expected)
        section = padded[headings[0]] if headings else section
        sections.setdefault(section, []).append(Analogy(words[:3], words[3:]))
    return sections


def _from_related_pairs(rows: list[list[str]], name: str) -> list[Analogy]:
    """As in BATS: every pair is the example for every other, and 'x/y' accepts either word."""
    if not 2 <= len(rows) <= _MAX_RELATED_PAIRS:
        raise UsageError(
            f"{name} has {len(rows):,} pair(s) of words without scores; add the scores, or give "
            f"2 to {_MAX_RELATED_PAIRS:,} pairs of one relation to be asked as analogies"
        )
    pairs = [(word, related.split("/")) for word, related in rows]
    return [Analogy([a, b[0], c], d) for (a, b), (c, d) in itertools.permutations(pairs, 2)]
