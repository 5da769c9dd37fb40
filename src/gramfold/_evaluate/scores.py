"""Spearman's ρ for word similarity; 3CosAdd and 3CosMul for analogies."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gramfold._errors import UsageError, warn
from gramfold._evaluate.questions import Questions, read_questions
from gramfold._evaluate.vectors import WordVectors, open_vectors
from gramfold._kernels.projection import normalize_rows
from gramfold._table import Table
from gramfold._types import Array

ANALOGY_WORDS = 30_000
_COLUMNS = ("vectors", "test", "section", "measure", "score", "low", "high", "covered", "total")
_Z = 1.959964  # 95% intervals
_BATCH = 128
_LEMMA_ENDING = re.compile(r"-[nvj]$")  # in the lemma form of MEN
_NO_SCORE = (None, None, None)


def evaluate(
    vectors: Any,
    tests: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    compare: Sequence[Any] = (),
    encoding: str | None = None,
) -> Table:
    """Score word vectors on test files, with coverage and 95% intervals.

    `vectors`, and each of `compare`, is a `Model`, a store, a .gramfold file, or a file in
    word2vec, GloVe or .npz format. All are scored on the words that they share. A model with
    spelling is also scored on "all pairs" of a similarity test. Analogies are answered among the
    30,000 most frequent shared words.
    """
    if isinstance(compare, str | os.PathLike) or not isinstance(compare, Sequence):
        raise UsageError("compare must be a list of models or paths")
    paths = [tests] if isinstance(tests, str | os.PathLike) else tests
    files = [found for path in paths for found in read_questions(path, encoding)]
    contestants = [open_vectors(each) for each in (vectors, *compare)]
    table = Table(_COLUMNS)
    for questions in files:
        questions = _without_lemma_endings(questions, contestants[0])
        rows = list((_similarity if questions.pairs else _analogy)(questions, contestants))
        name = os.path.basename(questions.name)
        table.extend((each.name, name, *rest) for each, *rest in rows)
        if any(row[3] is None for row in rows if row[1] == "all"):
            warn(
                f"{questions.name} has no score: the vocabulary covers only {rows[0][-2]:,} of its "
                f"{rows[0][-1]:,} questions, or their values are all equal"
            )
    return table


def _without_lemma_endings(questions: Questions, vectors: WordVectors) -> Questions:
    words = {word for pair in questions.pairs for word in pair[:2]}
    if not words or not all(map(_LEMMA_ENDING.search, words)):
        return questions
    if sum(map(vectors.knows, words)) >= sum(vectors.knows(word[:-2]) for word in words):
        return questions
    warn(f"{questions.name}: the endings -n, -v and -j are taken for tags, and left off the words")
    pairs = [(first[:-2], second[:-2], gold) for first, second, gold in questions.pairs]
    return dataclasses.replace(questions, pairs=pairs)


def _unit_vectors(
    words: Sequence[str], contestants: list[WordVectors]
) -> tuple[list[str], list[Array]]:
    """The words for which every contestant has a direction, and each one's vectors of them."""
    shared = [word for word in words if all(each.knows(word) for each in contestants)]
    found = [each.vectors_of(shared) for each in contestants]
    usable = np.all([matrix.any(axis=1) for matrix in found], axis=0)
    kept = [word for word, is_usable in zip(shared, usable, strict=True) if is_usable]
    return kept, [normalize_rows(matrix[usable]) for matrix in found]


def _similarity(questions: Questions, contestants: list[WordVectors]) -> Iterator[tuple[Any, ...]]:
    asked = sorted({word for pair in questions.pairs for word in pair[:2]})
    words, matrices = _unit_vectors(asked, contestants)
    place = {word: index for index, word in enumerate(words)}
    covered = [
        (place[a], place[b], gold) for a, b, gold in questions.pairs if {a, b} <= place.keys()
    ]
    for each, matrix in zip(contestants, matrices, strict=True):
        cosines = [float(matrix[a] @ matrix[b]) for a, b, _ in covered]
        score = _spearman(cosines, [gold for _, _, gold in covered])
        yield each, "all", "spearman", *score, len(covered), len(questions.pairs)
    for each in (each for each in contestants if each.can_spell):
        # A word that even its spelling says nothing about has zeros, and so a cosine of 0.
        unit = dict(zip(asked, normalize_rows(each.vectors_of(asked)), strict=True))
        cosines = [float(unit[a] @ unit[b]) for a, b, _ in questions.pairs]
        score = _spearman(cosines, [gold for _, _, gold in questions.pairs])
        count = sum(bool(unit[a].any() and unit[b].any()) for a, b, _ in questions.pairs)
        yield each, "all pairs", "spearman", *score, count, len(questions.pairs)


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
        if all(each.knows(word) for each in contestants):
            frequent[word] = True
            if len(frequent) == ANALOGY_WORDS:
                break
    words, matrices = _unit_vectors(list(frequent), contestants)
    place = {word: index for index, word in enumerate(words)}
    sections = np.array([name for name, group in questions.analogies.items() for _ in group])
    asked = [question for group in questions.analogies.values() for question in group]
    spellings = {word for question in asked for word in question.given + question.answers}
    ids = {word: place.get(first.key(word), -1) for word in spellings}
    given = np.array([[ids[word] for word in question.given] for question in asked])
    accepted = [{ids[word] for word in question.answers} - {-1} for question in asked]
    covered = (given >= 0).all(axis=1) & np.array(list(map(bool, accepted)))
    for each, matrix in zip(contestants, matrices, strict=True):
        for measure, answers in _answer(matrix, given[covered]).items():
            correct = np.zeros(len(asked), bool)
            for at, answer in zip(np.flatnonzero(covered), answers.tolist(), strict=True):
                correct[at] = answer in accepted[at]
            for part, names in _parts(list(questions.analogies)):
                inside = np.isin(sections, names)
                scored = correct[inside & covered]
                yield each, part, measure, *_accuracy(scored), len(scored), int(inside.sum())


def _parts(sections: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The groups of sections that get a score. Google's syntactic ones are gram1 to gram9."""
    yield "all", sections
    syntactic = [name for name in sections if re.match(r"gram\d", name)]
    if 0 < len(syntactic) < len(sections):
        yield "semantic", [name for name in sections if name not in syntactic]
        yield "syntactic", syntactic
    yield from ((name, [name]) for name in sections if name)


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
