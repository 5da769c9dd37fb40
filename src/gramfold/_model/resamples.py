"""Error bars: what a figure of the word vectors is in each resample, and how far that varies.

A resample is the word layer, fitted again on a random half of the documents (`_fit/resamples.py`).
Over halves drawn without replacement, a figure varies about as much as the whole model's would
over other corpora of the same kind and size. Halves give lower cosines, so an interval takes only
its width from them.

A resample has a row for each of the corpus's words and then for each term. Only a row's direction
matters, so it is stored in a signed byte for each value. A key that the half lacks has zeros.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.layer import NEIGHBOR_COLUMNS, FittedLayer, Neighbors
from gramfold._model.lookup import Rows, WordLookup

_LEVEL = 0.95
NEAREST = 10  # of a word's neighbours, by which a build measures their stability
Interval = tuple[float, float] | tuple[None, None]


def with_error_bars(
    layer: FittedLayer, query: str, found: Neighbors, min_count: int | None
) -> Neighbors:
    """Add low, high, and the share of resamples that find each neighbour among the nearest."""
    keys, vocabulary = [query, *(key for key, _ in found)], layer.words.vocabulary
    own, *rows = _rows_in_half(layer.words, keys)
    of_start = slice(vocabulary.corpus_words, len(vocabulary))
    is_rare = np.delete(layer.words.rarer_than(min_count), of_start) if min_count else None
    cosines, found_again = [], np.zeros(len(found))
    for codes, directions in zip(layer.resamples, _directions(layer, keys), strict=True):
        cosines.append(directions[1:] @ directions[0])
        if directions[0].any():
            nearest = Rows(codes, may_hold=False).nearest(directions[0], len(keys), is_rare).rows
            found_again += np.isin(rows, nearest[nearest != own][: len(found)])
    intervals = _intervals([cosine for _, cosine in found], np.array(cosines), 1)
    shares = (found_again / len(cosines)).tolist()
    table = [
        (*plain, *interval, share if min(own, row) >= 0 else None)
        for plain, interval, share, row in zip(
            found.in_full(), intervals, shares, rows, strict=True
        )
    ]
    return Neighbors(table, (*NEIGHBOR_COLUMNS, "low", "high", "stability"))


def similarities(layer: FittedLayer, given: Any) -> Table:
    def cosines(rows: Array) -> Array:
        return np.asarray((rows[::2] * rows[1::2]).sum(axis=1))

    keys, figures = _with_intervals(layer, _words_of_pairs(given), cosines, 1)
    rows = ((a, b, *each) for a, b, each in zip(keys[::2], keys[1::2], figures, strict=True))
    return Table(("a", "b", "cosine", "low", "high"), rows)


def associate(layer: FittedLayer, words: Any, poles: Any) -> Table:
    names, sets = zip(*_named_sets(words, poles), strict=True)
    ends = np.cumsum([len(each) for each in sets])

    def scores(rows: Array) -> Array:
        *targets, first, second = (each.mean(axis=0) for each in np.split(rows, ends[:-1]))
        return np.asarray(np.array(targets) @ (first - second))

    _, figures = _with_intervals(layer, [word for each in sets for word in each], scores, 2)
    rows = ((name, *each) for name, each in zip(names[:-2], figures, strict=True))
    return Table(("word", "score", "low", "high"), rows)


def _with_intervals(
    layer: FittedLayer, words: list[Any], figures_of: Callable[[Array], Array], bound: float
) -> tuple[list[str], list[tuple[float | None, ...]]]:
    """The words' keys, and each figure of their unit vectors with its low and high."""
    keys, directions = layer.keys_and_directions(words)
    estimates = np.clip(figures_of(directions), -bound, bound).tolist()
    if not layer.resamples:
        remedy = "build it with"
        if layer.words.vocabulary.is_imported:
            remedy = "build a model from your text, with these vectors as `start` and"
        warn(f"low and high are missing, as the model has no resamples; {remedy} `resamples=16`")
        return keys, [(estimate, None, None) for estimate in estimates]
    resampled = np.array([figures_of(each) for each in _directions(layer, keys)])
    intervals = _intervals(estimates, resampled, bound)
    return keys, [(estimate, *each) for estimate, each in zip(estimates, intervals, strict=True)]


def _rows_in_half(words: WordLookup, keys: Sequence[str]) -> Array:
    """Negative for a word that is only spelled, or that only a start has."""
    rows, own, known = words.rows_of(keys), words.vocabulary.corpus_words, len(words.vocabulary)
    return np.asarray(np.select([rows < own, rows >= known], [rows, rows - known + own], -1))


def _directions(layer: FittedLayer, keys: Sequence[str]) -> Iterator[Array]:
    """The keys' unit vectors in each resample. A word that is only spelled has NaN."""
    rows, in_half = layer.words.rows_of(keys), _rows_in_half(layer.words, keys)
    is_of_start = (rows >= 0) & (in_half < 0)  # so no half of the corpus moves it
    for codes in layer.resamples:
        vectors = np.full((len(keys), codes.shape[1]), np.nan, np.float32)
        vectors[in_half >= 0] = codes.take(in_half[in_half >= 0])
        if is_of_start.any():
            vectors[is_of_start] = layer.rows.take(rows[is_of_start])
        yield normalize_rows(vectors)


def _intervals(estimates: Sequence[float], resampled: Array, bound: float) -> list[Interval]:
    """`resampled` has a row for each resample. No figure lies beyond ±`bound`."""
    from scipy.special import stdtrit  # slow to import

    margins = stdtrit(len(resampled) - 1, (1 + _LEVEL) / 2) * resampled.std(axis=0, ddof=1)
    return [
        (None, None) if np.isnan(margin) else (max(at - margin, -bound), min(at + margin, bound))
        for at, margin in zip(estimates, margins.tolist(), strict=True)
    ]


def _words_of_pairs(given: Any) -> list[Any]:
    """The pairs' words, one after the other. They may be the first two columns of a DataFrame."""
    rows = given.iloc[:, :2].to_numpy().tolist() if hasattr(given, "iloc") else _listed(given)
    pairs = list(map(_listed, rows))
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise UsageError('give a list of pairs of words, as in [("war", "peace")]')
    return [word for pair in pairs for word in pair]


def _named_sets(words: Any, poles: Any) -> list[tuple[str, list[Any]]]:
    """Each word as a set of one, each named set, and last the two poles."""
    sets: list[tuple[str, Any]] = []
    for each in [words] if isinstance(words, Mapping) else _listed(words):
        sets += each.items() if isinstance(each, Mapping) else [(each, [each])]
    if not sets:
        raise UsageError('name some words, or sets of them as in {"tax": ["tax", "taxes"]}')
    if isinstance(poles, str | Mapping) or len(poles := _listed(poles)) != 2:
        raise UsageError('give two sets to compare with, as in (["he", "man"], ["she", "woman"])')
    sets += zip(("the first pole", "the second pole"), poles, strict=True)
    sets = [(name, _listed(members)) for name, members in sets]
    for name, members in sets:
        if not members:
            raise UsageError(f"{quoted(str(name))} has no words; give it at least one")
    return sets


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
