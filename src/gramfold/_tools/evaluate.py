"""Score word vectors: Spearman's ρ on similarity tests, and 3CosAdd and 3CosMul on analogies.

The first half reads the tests as they are published, and the second half scores.
"""

import functools
import itertools
import math
import os
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest, spearmanr

from gramfold._base.errors import UsageError, warn
from gramfold._base.table import Table
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import WordLookup
from gramfold._model.model import load
from gramfold._text.readers.containers import Document, decode, lines_of, open_documents
from gramfold._text.readers.delimited import split_lines
from gramfold._text.readers.files import DOCUMENTATION, find_files
from gramfold._text.readers.headers import Row, find_header
from gramfold._text.readers.options import Notes, Reading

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
_HEAD_ROWS = 30  # among which the header is sought
_MAX_RELATED_PAIRS = 1000  # each is asked about with every other

ANALOGY_WORDS = 30_000
_COLUMNS = ("vectors", "test", "section", "measure", "score", "low", "high", "covered", "total")
_Z = 1.959964  # 95% intervals
_BATCH = 128
_LEMMA_ENDING = re.compile(r"-[nvj]$")  # in the lemma form of MEN
_NO_SCORE = (None, None, None)


class Analogy(NamedTuple):
    given: list[str]  # a, b and c of "a is to b as c is to what?"
    answers: list[str]
    section: str = ""


Pair = tuple[str, str, float]  # two words, and how similar people have rated them


def _read_tests(path: str | os.PathLike[str], encoding: str | None) -> list[tuple[str, list[Any]]]:
    """The name and questions of each test. In a folder or archive, other files are skipped."""
    notes, found, faults = Notes(), [], []
    for file in find_files([path], notes=notes):
        for document in open_documents(file, Reading(encoding), notes):
            if not document.named and DOCUMENTATION.search(document.name):
                document.note("not data")
                continue
            try:
                found.append((document.name, _questions(document)))
            except UsageError as fault:
                faults.append(fault)
    notes.warn()
    if not found:
        raise faults[0] if faults else UsageError(f"there is no test file in {os.fspath(path)}")
    for each in faults:
        warn(f"skipped a file that is no test: {each}")
    return found


def _questions(document: Document) -> list[Pair] | list[Analogy]:
    name = document.name
    if document.kind:
        raise UsageError(f"{name} is {document.kind}; save the test as plain text")
    lines = [_COMMENT_BEFORE_HEADER.sub("", line) for line in lines_of(decode(document), document)]
    kept = ["" if line.lstrip(' "').startswith(("#", "sep=")) else line for line in lines]
    rows = [row for row in split_lines(kept, 3) if not _is_empty(row[1])]
    if all(len(cells) <= 2 for _, cells in rows):
        rows = [row for row in split_lines(kept, 2) if not _is_empty(row[1])]
    header, rows = _split_header(rows, name) if rows else ([], [])
    data = [cells for _, cells in rows if not cells[0].startswith(":")]
    if not data:
        raise UsageError(f"{name} holds no questions; check the file")
    if all(len(cells) == 2 and not _has_number(cells[1:]) for _, cells in rows):
        return _from_related_pairs(data, name)
    is_scored = len(data) == len(rows) <= 2 * sum(map(_has_number, data))
    read = _pairs if is_scored and len(_word_columns(header)) != 4 else _analogies
    return read(rows, header, name)


def _is_empty(cells: list[str]) -> bool:
    """A spreadsheet's empty row may still have its number."""
    return not cells or (len(cells) == 1 and cells[0].isdigit())


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _word_columns(header: list[str]) -> list[int]:
    """The columns that a header names as words, in their order, with an analogy's answer last."""
    letters = [at for at, cell in enumerate(header) if _LETTER_HEADING.fullmatch(cell)]
    if len({header[at] for at in letters}) == 4:
        return sorted(letters, key=lambda at: header[at].lower())
    words = [at for at, cell in enumerate(header) if _WORD_HEADING.fullmatch(cell)]
    words.sort(key=lambda at: header[at][-1].lower())
    answers = [at for at, cell in enumerate(header) if _ANSWER_HEADING.fullmatch(cell)]
    return words + answers if len(words) == 3 else words


def _sought_heading(head: list[Row]) -> str | None:
    """A cell of the first rows that names a test's words, or else its score."""
    rows = [cells for _, cells in head]
    # A header cannot stand below a row of just two words and a score.
    top = list(itertools.takewhile(lambda row: len(row) != 3 or not _has_number(row), rows[:5]))
    found = [row[words[0]] for row in top if len(words := _word_columns(row)) >= 2]
    if 2 * sum(map(_has_number, rows)) >= len(rows):
        cells = (cell for row in top[::-1] if row[2:] and not _has_number(row) for cell in row)
        found += [cell for cell in cells if any(each.search(cell) for each in _SCORE_HEADINGS)]
    return found[0] if found else None


def _split_header(rows: list[Row], name: str) -> tuple[list[str], list[Row]]:
    """The header, if it names a test's columns, and the rows below it. A title is dropped."""
    head = [row for row in rows[:_HEAD_ROWS] if not row[1][0].startswith(":")] or rows
    if heading := _sought_heading(head):
        header = find_header(head, heading, "\t")
        return header.names, [row for row in rows if row[0] >= header.first_line]
    (line, first), below = rows[0], rows[1:]
    stands_apart = below and below[0][0] > line + 1 and len(first) != len(below[0][1])
    if stands_apart and rows[0] == head[0] and not _has_number(first[1:]):
        warn(f"{name}, line {line}: skipped as a title")
        return [], below
    return [], rows


def _malformed(name: str, row: Row, expected: str) -> UsageError:
    return UsageError(
        f"{name}, line {row[0]}: expected {expected}, but found {' '.join(row[1])!r:.80}; "
        "correct the line, or start it with #"
    )


def _pairs(rows: list[Row], header: list[str], name: str) -> list[Pair]:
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
    choices = next(filter(None, named), [at for at in numeric if at > min(words)] or numeric[-1:])
    return choices or [max(words) + 1]


def _analogies(rows: list[Row], header: list[str], name: str) -> list[Analogy]:
    columns = _word_columns(header)
    width, columns = (len(header), columns) if len(columns) == 4 else (4, [0, 1, 2, 3])
    headings = [at for at, cell in enumerate(header[:width]) if _SECTION_HEADING.fullmatch(cell)]
    analogies, section = [], ""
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
        analogies.append(Analogy(words[:3], words[3:], section))
    return analogies


def _from_related_pairs(rows: list[list[str]], name: str) -> list[Analogy]:
    """As in BATS: every pair is the example for every other, and 'x/y' accepts either word."""
    if not 2 <= len(rows) <= _MAX_RELATED_PAIRS:
        raise UsageError(
            f"{name} has {len(rows):,} pair(s) of words without scores; add the scores, or give "
            f"2 to {_MAX_RELATED_PAIRS:,} pairs of one relation to be asked as analogies"
        )
    pairs = [(word, related.split("/")) for word, related in rows]
    return [Analogy([a, b[0], c], d) for (a, b), (c, d) in itertools.permutations(pairs, 2)]


def evaluate(
    vectors: Any,
    tests: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    compare: Sequence[Any] = (),
    encoding: str | None = None,
    layer: int | None = None,
) -> Table:
    """Score word vectors on test files, with coverage and 95% intervals.

    `vectors`, and each of `compare`, is a `Model`, a store, a .gramfold file, or a file in
    word2vec, GloVe or .npz format. All are scored on the words that they share. A model with
    spelling is also scored on "all pairs" of a similarity test. Analogies are answered among the
    30,000 most frequent shared words. `layer` chooses among the word layers of `vectors`.

    Returns
    -------
    Table
        Rows of (vectors, test, section, measure, score, low, high, covered, total).
    """
    if isinstance(compare, str | os.PathLike) or not isinstance(compare, Sequence):
        raise UsageError("`compare` must be a list of models or paths")
    paths = [tests] if isinstance(tests, str | os.PathLike) else tests
    files = [found for path in paths for found in _read_tests(path, encoding)]
    models = [load(each) for each in (vectors, *compare)]
    contestants = [models[0]._word_layer("evaluate", layer).words]
    contestants += [model._word_layer("evaluate").words for model in models[1:]]
    table = Table(_COLUMNS)
    for name, questions in files:
        if isinstance(questions[0], Analogy):
            rows = list(_analogy(questions, contestants))
        else:
            rows = list(_similarity(_untagged(questions, contestants[0], name), contestants))
        table.extend((models[at].name, os.path.basename(name), *rest) for at, *rest in rows)
        if any(row[3] is None for row in rows if row[1] == "all"):
            warn(
                f"{name} has no score: the vocabulary covers only {rows[0][-2]:,} of its "
                f"{rows[0][-1]:,} questions, or their values are all equal"
            )
    return table


def _knows(vectors: WordLookup, word: str) -> bool:
    return vectors.key_of(word) in vectors


def _unit_rows(vectors: WordLookup, words: Sequence[str]) -> Array:
    """A word that even its spelling says nothing about has zeros, and so a cosine of 0."""
    return normalize_rows(vectors.look_up(list(map(vectors.key_of, words))).vectors)


def _untagged(pairs: list[Pair], vectors: WordLookup, name: str) -> list[Pair]:
    words = {word for pair in pairs for word in pair[:2]}
    is_tagged = all(map(_LEMMA_ENDING.search, words))
    if not is_tagged or sum(_knows(vectors, x[:-2]) - _knows(vectors, x) for x in words) <= 0:
        return pairs
    warn(f"{name}: the endings -n, -v and -j are taken for tags, and left off the words")
    return [(first[:-2], second[:-2], gold) for first, second, gold in pairs]


def _shared_rows(
    words: Iterable[str], contestants: list[WordLookup], most: int | None = None
) -> tuple[dict[str, int], list[Array]]:
    """The row of each word that has a direction for every contestant, and each one's matrix."""
    known = (word for word in words if all(_knows(each, word) for each in contestants))
    shared = list(itertools.islice(known, most))
    matrices = [_unit_rows(each, shared) for each in contestants]
    is_usable = np.all([matrix.any(axis=1) for matrix in matrices], axis=0)
    place = {word: row for row, word in enumerate(itertools.compress(shared, is_usable))}
    return place, [matrix[is_usable] for matrix in matrices]


def _similarity(pairs: list[Pair], contestants: list[WordLookup]) -> Iterator[tuple[Any, ...]]:
    asked = sorted({word for pair in pairs for word in pair[:2]})
    place, matrices = _shared_rows(asked, contestants)
    covered = [(place[a], place[b], gold) for a, b, gold in pairs if {a, b} <= place.keys()]
    for at, matrix in enumerate(matrices):
        yield at, "all", "spearman", *_spearman(matrix, covered), len(covered), len(pairs)
    for at, each in enumerate(contestants):
        if each.can_spell:
            unit = dict(zip(asked, _unit_rows(each, asked), strict=True))
            count = sum(bool(unit[a].any() and unit[b].any()) for a, b, _ in pairs)
            yield at, "all pairs", "spearman", *_spearman(unit, pairs), count, len(pairs)


def _spearman(rows: Any, pairs: Sequence[tuple[Any, Any, float]]) -> tuple[float | None, ...]:
    """ρ of the pairs' cosines and ratings, with the interval of Bonett and Wright (2000)."""
    cosines, ratings = [float(rows[a] @ rows[b]) for a, b, _ in pairs], [pair[2] for pair in pairs]
    if len(pairs) < 3 or min(len(set(cosines)), len(set(ratings))) < 2:
        return _NO_SCORE
    rho = float(spearmanr(cosines, ratings).statistic)
    centre = math.atanh(max(min(rho, 1 - 1e-12), -1 + 1e-12))
    reach = _Z * math.sqrt((1 + rho**2 / 2) / (len(pairs) - 3)) if len(pairs) > 3 else math.inf
    return rho, math.tanh(centre - reach), math.tanh(centre + reach)


def _accuracy(correct: Array) -> tuple[float | None, ...]:
    """The share that is correct, with Wilson's interval."""
    if not len(correct):
        return _NO_SCORE
    interval = binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson")
    return float(correct.mean()), *map(float, interval)


def _analogy(asked: list[Analogy], contestants: list[WordLookup]) -> Iterator[tuple[Any, ...]]:
    place, matrices = _shared_rows(contestants[0].keys, contestants, ANALOGY_WORDS)
    row_of = functools.cache(lambda word: place.get(contestants[0].key_of(word), -1))
    given = np.array([list(map(row_of, question.given)) for question in asked])
    accepted = np.array([set(map(row_of, question.answers)) - {-1} for question in asked])
    covered = (given >= 0).all(axis=1) & accepted.astype(bool)
    for at, matrix in enumerate(matrices):
        for measure, answers in _answer(matrix, given[covered]).items():
            correct = np.array([x in y for x, y in zip(answers, accepted[covered], strict=True)])
            for part, inside in _parts([question.section for question in asked]):
                scored = correct[inside[covered]]
                yield at, part, measure, *_accuracy(scored), len(scored), int(inside.sum())


def _parts(sections: list[str]) -> Iterator[tuple[str, Array]]:
    """Which questions get a score together. Google's syntactic sections are gram1 to gram9."""
    yield "all", np.ones(len(sections), bool)
    syntactic = np.array([bool(re.match(r"gram\d", name)) for name in sections])
    if syntactic.any() and not syntactic.all():
        yield from [("semantic", ~syntactic), ("syntactic", syntactic)]
    yield from ((name, np.equal(sections, name)) for name in dict.fromkeys(sections) if name)


def _answer(matrix: Array, questions: Array) -> dict[str, Array]:
    """The row with which each measure answers each question (a, b, c)."""
    answers = {name: np.zeros(len(questions), np.int64) for name in ("3CosAdd", "3CosMul")}
    for start in range(0, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        words, places = np.unique(batch, return_inverse=True)
        # Shifted to [0, 1] for 3CosMul (Levy and Goldberg 2014); 3CosAdd's order is unchanged.
        a, b, c = ((matrix[words] @ matrix.T + 1) / 2)[places.reshape(-1, 3).T]
        for name, scores in (("3CosAdd", b - a + c), ("3CosMul", b * c / (a + 1e-3))):
            np.put_along_axis(scores, batch, -np.inf, axis=1)
            answers[name][start : start + _BATCH] = scores.argmax(axis=1)
    return answers
