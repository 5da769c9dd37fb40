"""Spearman's ρ for word similarity; 3CosAdd and 3CosMul for analogies."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gramfold._errors import UsageError, warn
from gramfold._evaluate.questions import Questions, read_questions
from gramfold._evaluate.vectors import WordVectors, open_vectors
from gramfold._kernels.projection import normalize_rows
from gramfold._kernels.types import Array
from gramfold._table import Table

ANALOGY_WORDS = 30_000
_COLUMNS = ("vectors", "test", "section", "measure", "score", "low", "high", "covered", "total")
_Z = 1.959964  # 95% intervals
_BATCH = 128
_NO_SCORE = (None, None, None)


def evaluate(
    vectors: Any,
    tests: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    compare: Sequence[Any] = (),
    encoding: str | None = None,
) -> Table:
    """Score word vectors on test files, with coverage and 95% intervals.

    `vectors`, and each of `compare`, is a `Model`, a store, or a file in word2vec or GloVe
    format. All are scored on the words that they share. Analogies are answered among the 30,000
    most frequent of those words.
    """
    if isinstance(compare, str | os.PathLike) or not isinstance(compare, Sequence):
        raise UsageError("compare must be a list of models or paths")
    paths = [tests] if isinstance(tests, str | os.PathLike) else tests
    files = [found for path in paths for found in read_questions(path, encoding)]
    contestants = [open_vectors(each) for each in (vectors, *compare)]
    table = Table(_COLUMNS)
    for questions in files:
        rows = list((_similarity if questions.pairs else _analogy)(questions, contestants))
        name = os.path.basename(questions.name)
        table.extend((each.name, name, *rest) for each, *rest in rows)
        if any(row[3] is None for row in rows if row[1] == "all"):
            warn(
                f"{questions.name} has no score: the vocabulary covers only {rows[0][-2]:,} of its "
                f"{rows[0][-1]:,} questions, or their values are all equal"
            )
    return table


def _unit_vectors(
    words: Sequence[str], contestants: list[WordVectors]
) -> tuple[list[str], list[Array]]:
    """The words for which every contestant has a direction, and each one's vectors of them."""
    shared = [w for w in words if all(each.row(w) is not None for each in contestants)]
    found = [each.take(np.array([each.row(w) for w in shared], np.int64)) for each in contestants]
    usable = np.all([matrix.any(axis=1) for matrix in found], axis=0)
    kept = [word for word, is_usable in zip(shared, usable, strict=True) if is_usable]
    return kept, [normalize_rows(matrix[usable]) for matrix in found]


def _similarity(questions: Questions, contestants: list[WordVectors]) -> Iterator[tuple[Any, ...]]:
    words, matrices = _unit_vectors(
        sorted({w for p in questions.pairs for w in p[:2]}), contestants
    )
    place = {word: index for index, word in enumerate(words)}
    covered = [
        (place[a], place[b], gold) for a, b, gold in questions.pairs if {a, b} <= place.keys()
    ]
    for each, matrix in zip(contestants, matrices, strict=True):
        cosines = [float(matrix[a] @ matrix[b]) for a, b, _ in covered]
        score = _spearman(cosines, [gold for _, _, gold in covered])
        yield each, "all", "spearman", *score, len(covered), len(questions.pairs)


def _spearman(first: list[float], second: list[float]) -> tuple[float | None, ...]:
    """ρ with the interval of Bonett and Wright (2000)."""
    from scipy.stats import spearmanr

    if len(first) < 3 or min(len(set(first)), len(set(second))) < 2:
        return _NO_SCORE
    rho = float(spearmanr(first, second).statistic)
    centre = math.atanh(max(min(rho, 1 - 1e-12), -1 + 1e-12))
    reach = _Z * math.sqrt((1 + rho**2 / 2) / (len(first) - 3)) if len(first) > 3 else math.inf
    return rho, math.tanh(centre - reach), math.tanh(centre + reach)


def _accuracy(correct: Array) -> tuple[float | None, ...]:
    """The share that is correct, with Wilson's interval."""
    if not (n := len(correct)):
        return _NO_SCORE
    share = float(correct.mean())
    reach = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n * n))
    return share, *((share + _Z**2 / (2 * n) + s * reach) / (1 + _Z**2 / n) for s in (-1, 1))


def _analogy(questions: Questions, contestants: list[WordVectors]) -> Iterator[tuple[Any, ...]]:
    first, frequent = contestants[0], {}
    for word in first.words:
        if all(each.row(word) is not None for each in contestants):
            frequent[word] = True
            if len(frequent) == ANALOGY_WORDS:
                break
    words, matrices = _unit_vectors(list(frequent), contestants)
    place = {word: index for index, word in enumerate(words)}
    sections = np.array([name for name, group in questions.analogies.items() for _ in group])
    asked = [question for group in questions.analogies.values() for question in group]
    keys = {word: first.key(word) for word in {word for question in asked for word in question}}
    ids = np.array([[place.get(keys[word], -1) for word in question] for question in asked])
    covered = (ids >= 0).all(axis=1)
    for each, matrix in zip(contestants, matrices, strict=True):
        for measure, correct in _answer(matrix, ids[covered]).items():
            yield each, "all", measure, *_accuracy(correct), len(correct), len(asked)
            for section in filter(None, questions.analogies):
                inside = correct[sections[covered] == section]
                total = len(questions.analogies[section])
                yield each, section, measure, *_accuracy(inside), len(inside), total


def _answer(matrix: Array, questions: Array) -> dict[str, Array]:
    """Whether each measure answers each question (a, b, c, d) with d, given a, b and c."""
    correct = {name: np.zeros(len(questions), bool) for name in ("3CosAdd", "3CosMul")}
    for start in range(0, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        words, places = np.unique(batch[:, :3], return_inverse=True)
        # Shifted to [0, 1] for 3CosMul (Levy and Goldberg 2014); 3CosAdd's order is unchanged.
        a, b, c = ((matrix[words] @ matrix.T + 1) / 2)[places.reshape(-1, 3).T]
        for name, scores in (("3CosAdd", b - a + c), ("3CosMul", b * c / (a + 1e-3))):
            np.put_along_axis(scores, batch[:, :3], -np.inf, axis=1)
            correct[name][start : start + _BATCH] = scores.argmax(axis=1) == batch[:, 3]
    return correct
