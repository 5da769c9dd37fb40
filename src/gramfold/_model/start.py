"""Blend a corpus's own word vectors with a start's. docs/method.md has the formulas."""

from typing import NamedTuple

import numpy as np

from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.lookup import around_mean

DEFAULT_WEIGHT = 0.5
_PENALTY = 1.0
_PULL, _HALF_PULL_USES = 0.7, 50  # what the corpus adds to a frequent word, and where half of it
_DOUBT_USES = 30  # with so few uses, the corpus can take away only half of a word's start
_NO_TRUST, _FULL_TRUST = 0.55, 0.85  # a word's agreement, as a share of what is usual
_BAND_WORDS = 200  # words of like frequency, whose median agreement is the usual one


class Words(NamedTuple):
    """What is known of some words of the corpus, with a row or an entry for each."""

    own: Array  # their vectors from the corpus alone
    start: Array  # their unit vectors in the start, or zeros
    counts: Array
    is_fitted: Array  # whether they are among the words that the bridge is fitted on
    is_function_word: Array


class Bridge(NamedTuple):
    """The regression of the start's vectors on the corpus's own."""

    map: Array  # k × d
    mean: Array  # of the start's vectors
    spread: float  # their usual distance from that mean
    inverse_gram: Array  # k × k
    band_counts: Array  # rising: the typical count in each band of frequency
    band_cosines: Array  # the median agreement there

    @property
    def offset(self) -> Array:
        """The mean, on the scale of a unit prediction."""
        return self.mean / np.float32(self.spread)


def fit_bridge(words: Words) -> Bridge:
    """The words are in the start, and come most frequent first."""
    own, weights = normalize_rows(words.own), _fitting_weights(words)
    mean = np.average(words.start, axis=0, weights=weights).astype(np.float32)
    spread = max(float(np.linalg.norm(words.start - mean, axis=1).mean()), 1e-3)
    weighted = own.T * weights
    inverse_gram = np.linalg.inv(weighted @ own + _PENALTY * np.eye(own.shape[1])).astype("f4")
    map = inverse_gram @ (weighted @ _centred(words, mean))
    bridge = Bridge(map, mean, spread, inverse_gram, np.empty(0), np.empty(0))
    cosines = np.einsum("ij,ij->i", _predicted(words, bridge), _centred(words, mean))
    bands = np.array_split(np.arange(len(own))[::-1], max(len(own) // _BAND_WORDS, 1))
    # Bands of equal counts are joined, since a word's count must decide its band.
    counts, band_of = np.unique([np.median(words.counts[at]) for at in bands], return_inverse=True)
    medians = np.array([np.median(cosines[at]) for at in bands])
    usual = np.bincount(band_of, medians) / np.bincount(band_of)
    return bridge._replace(band_counts=counts, band_cosines=usual)


def _fitting_weights(words: Words) -> Array:
    weights: Array = (np.log1p(words.counts) * words.is_fitted).astype(np.float32)
    return weights


def _centred(words: Words, mean: Array) -> Array:
    return normalize_rows((words.start - mean) * words.start.any(axis=1, keepdims=True))


def _predicted(words: Words, bridge: Bridge) -> Array:
    """What the corpus says of each word, as a unit vector from the start's mean.

    A word's own part in the fit is taken out, or a wrong start vector would vouch for itself.
    """
    own = normalize_rows(words.own)
    leverage = _fitting_weights(words) * np.einsum("ij,ij->i", own @ bridge.inverse_gram, own)
    return normalize_rows(own @ bridge.map - leverage[:, None] * _centred(words, bridge.mean))


def blend(words: Words, bridge: Bridge, weight: float) -> Array:
    """Unit rows: from the corpus alone at weight 0, and the start's own at weight 1."""
    predicted = _predicted(words, bridge)
    from_corpus = around_mean(predicted, bridge.offset)
    trust = _trust(words, predicted, bridge)[:, None]
    pull = (_PULL * bridge.spread * words.counts / (words.counts + _HALF_PULL_USES))[:, None]
    both = normalize_rows(trust * words.start + (1 - trust) * bridge.mean + pull * predicted)
    end = words.start if weight > DEFAULT_WEIGHT else from_corpus
    share = abs(weight - DEFAULT_WEIGHT) / DEFAULT_WEIGHT
    rows = normalize_rows(share * end + (1 - share) * both)
    rows = np.where(predicted.any(axis=1, keepdims=True), rows, words.start)
    return np.where(words.start.any(axis=1, keepdims=True), rows, from_corpus).astype(np.float32)


def _trust(words: Words, predicted: Array, bridge: Bridge) -> Array:
    """From 1 down to 0, for a frequent word whose uses say something else than the start does."""
    cosines = np.einsum("ij,ij->i", predicted, _centred(words, bridge.mean))
    usual = np.interp(np.log(words.counts), np.log(bridge.band_counts), bridge.band_cosines)
    agreement = np.divide(cosines, usual, out=np.ones_like(usual), where=usual > 0)
    doubt = np.interp(agreement, [_NO_TRUST, _FULL_TRUST], [1, 0])
    sure = 1 / (1 + (_DOUBT_USES / words.counts) ** 2)
    # The company of a function word says little of it, so it would always be doubted.
    return np.where(words.is_function_word, 1, 1 - sure * doubt)
