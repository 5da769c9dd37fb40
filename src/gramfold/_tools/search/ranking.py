"""Rank an index's texts for a query: BM25 and the cosine together, and then again with feedback.

Feedback takes the best hits for relevant, and moves the query towards their stems and their
vectors (Rocchio 1971; Lavrenko and Croft 2001). That finds texts which say it in other words.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict

import numpy as np

from gramfold._base.types import Array
from gramfold._model.model import Model
from gramfold._tools.search.edition import Edition
from gramfold._tools.search.words import STEMS, Filter, Phrase, Scored, Stemmer

CANDIDATES = 100  # from the words, and as many from the vectors
COSINE_SHARE = 0.2
PAIR_WEIGHT = 0.15  # of two stems that follow each other as in the query; one stem has 1
FEEDBACK_TEXTS, FEEDBACK_STEMS = 10, 30
FEEDBACK_FALL = 0.1  # a hit that is this far below the best counts 1/e as much
FEEDBACK_STEM_SHARE, FEEDBACK_VECTOR_WEIGHT = 0.4, 2.0
_FEEDBACK_CHARACTERS = 20_000  # of each text, so that a book costs no more than an article
_REMEMBERED_RARITIES = 2**17


class Ranker:
    def __init__(self, edition: Edition, model: Model) -> None:
        self.edition, self._lookup = edition, model._word_layer("search").words
        manifest, rules = edition.manifest, self._lookup.vocabulary.rules
        self.stemmer = Stemmer(manifest.language, rules, manifest.has_forms)
        rarity = functools.partial(_rarity, edition)
        self._rarity = functools.lru_cache(_REMEMBERED_RARITIES)(rarity)

    def rank(self, query: str, n: int, keys: Filter, passing: Array | None) -> tuple[Scored, bool]:
        """The best rows among those that pass a filter, and whether a word of the query matched."""
        rows_in_all = len(self.edition.vectors if passing is None else passing)
        if not (depth := min(max(n, CANDIDATES), rows_in_all)):
            return (np.empty(0), np.empty(0)), True  # the words are not what is lacking
        stems, direction = self.stemmer.stems(query), self._direction(query)
        phrases: dict[Phrase, float] = defaultdict(float, Counter(self.stemmer.query(query)))
        for pair in itertools.pairwise(stems):
            phrases[STEMS, *pair] += PAIR_WEIGHT
        by_words = self.edition.words.best(phrases, depth, keys)
        near = self._nearest(direction, depth, passing)
        rows, scores = self._fused(by_words, near, direction)
        has_matching_word = len(by_words[0]) > 0
        if has_matching_word:  # or else the best hits are too unsure to learn from
            best, weights = rows[:FEEDBACK_TEXTS], np.exp(scores[:FEEDBACK_TEXTS] / FEEDBACK_FALL)
            weights /= weights.sum()
            added = max(len(stems), 1) * FEEDBACK_STEM_SHARE / (1 - FEEDBACK_STEM_SHARE)
            for stem, share in self._telling_stems(best, weights).items():
                phrases[STEMS, stem] += share * added
            direction = direction + FEEDBACK_VECTOR_WEIGHT * weights @ self.edition.vectors[best]
            # A second product with all the vectors would double the time, and finds no more.
            by_words = self.edition.words.best(phrases, depth, keys)
            rows, scores = self._fused(by_words, near, direction)
        return (rows[:n], scores[:n]), has_matching_word

    def _direction(self, query: str) -> Array:
        """The query's weighted vector, or zeros. Pooling's own code is slow to import."""
        tokens = self._lookup.vocabulary.tokens(query)
        total = self._lookup.text_rows(tokens).sum(axis=0)
        direction: Array = total / (np.linalg.norm(total) or 1)
        return direction

    def _nearest(self, direction: Array, count: int, passing: Array | None) -> Array:
        cosines = self.edition.vectors @ direction.astype(np.float32)
        rows = np.argpartition(cosines if passing is None else cosines[passing], -count)[-count:]
        rows = rows if passing is None else passing[rows]
        return rows[cosines[rows] > 0]  # a text without a vector is zeros

    def _fused(self, by_words: Scored, near: Array, direction: Array) -> Scored:
        """The candidates and their scores, best first. Each part is divided by its best."""
        matching, word_scores = by_words
        rows = np.union1d(matching, near)
        # Not BLAS, whose rounding depends on a row's place: equal texts must tie.
        cosines = np.einsum("ij,j->i", self.edition.vectors[rows], direction, dtype=float)
        scores = COSINE_SHARE * _of_the_best(cosines.clip(0))
        scores[np.searchsorted(rows, matching)] += (1 - COSINE_SHARE) * _of_the_best(word_scores)
        order = np.argsort(-scores, kind="stable")
        return rows[order], scores[order]

    def _telling_stems(self, rows: Array, weights: Array) -> dict[str, float]:
        """The stems that are frequent in these texts and rare in others, and their shares."""
        shares: dict[str, float] = defaultdict(float)
        for row, weight in zip(rows.tolist(), weights.tolist(), strict=True):
            stems = self.stemmer.stems(self.edition.entry(row).text[:_FEEDBACK_CHARACTERS])
            for stem, uses in Counter(stems).items():
                shares[stem] += uses * weight / len(stems)
        weighed = ((share * self._rarity(stem), stem) for stem, share in shares.items())
        heaviest = sorted(weighed)[-FEEDBACK_STEMS:]
        total = sum(weight for weight, _ in heaviest)
        return {stem: weight / total for weight, stem in heaviest}


def _rarity(edition: Edition, stem: str) -> float:
    """BM25's inverse document frequency."""
    return math.log((len(edition.vectors) + 1) / (edition.words.texts_with(stem) + 0.5))


def _of_the_best(scores: Array) -> Array:
    shares: Array = scores / (scores.max(initial=0) or 1)
    return shares
