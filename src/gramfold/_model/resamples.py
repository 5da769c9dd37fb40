"""Error bars: what a figure of the word vectors is in each resample, and how far that varies.

A resample is the word layer, fitted again on a random half of the documents (`_fit/resamples.py`).
Over halves drawn without replacement, a figure varies about as much as the whole model's would
over other corpora of the same kind and size. Halves give lower cosines, so an interval takes only
its width from them.

A resample has a row for each of the corpus's words and then for each term. Only a row's direction
matters, so it is stored in a byte for each value. A key that the half lacks has a row of zeros.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.table import Table, quoted
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.contents import Contents, Resample
from gramfold._model.lookup import WordLookup, row_blocks

_ZERO_CODE = 128
_LEVEL = 0.95
STABLE_SHARE = 0.5  # of a word's nearest, that a resample must find again
NEAREST = 10
Interval = tuple[float, float] | tuple[None, None]


def codes_of(rows: Array) -> Array:
    largest = np.abs(rows).max(axis=1, keepdims=True)
    scaled = rows * ((_ZERO_CODE - 1) / np.where(largest > 0, largest, 1))
    return np.asarray(np.rint(scaled) + _ZERO_CODE, np.uint8)


def directions_of(codes: Array) -> Array:
    return normalize_rows(codes.astype(np.float32) - _ZERO_CODE)


def nearest_rows(blocks: Iterable[Array], directions: Array, own: Array, n: int) -> Array:
    """For each direction, the numbers of its `n` nearest unit rows, but for its `own` row.

    They are in no order. A zero row is near nothing, and −1 stands in where too few are left.
    """
    rows = np.full((len(directions), n), -1)
    cosines, start = np.full(rows.shape, -np.inf, np.float32), 0
    for block in blocks:
        numbers = np.arange(start, start + len(block))
        have_vectors = np.outer(directions.any(axis=1), block.any(axis=1))
        is_rival = have_vectors & (numbers != own[:, None])
        cosines = np.hstack([cosines, np.where(is_rival, directions @ block.T, -np.inf)])
        rows = np.hstack([rows, np.where(is_rival, numbers, -1)])
        best = np.argpartition(-cosines, n - 1, axis=1)[:, :n]
        cosines, rows = (np.take_along_axis(each, best, axis=1) for each in (cosines, rows))
        start += len(block)
    return rows


def stability_by_uses(resamples: Sequence[Resample]) -> dict[str, Any]:
    """The share of words' nearest that resamples find again, and from how many uses it is half."""
    bands = np.array([each.stability for each in resamples]).mean(axis=0).reshape(-1, 2).tolist()
    stable_from = None
    for uses, share in reversed(bands):
        if share < STABLE_SHARE:
            break
        stable_from = int(uses)
    return {
        "count": len(resamples),
        "stable_from": stable_from,
        "stability": [{"uses": int(uses), "share": share} for uses, share in bands],
    }


@dataclass(frozen=True)
class Resamples:
    """The resamples of a model, by the keys of its highest word layer. There may be none."""

    contents: Contents
    words: WordLookup

    def __bool__(self) -> bool:
        return bool(self.contents.resamples)

    def neighbors(
        self, query: str, found: Sequence[tuple[str, float]], excluded: Array | None
    ) -> list[tuple[float | None, ...]]:
        """For each (key, cosine): low, high, and the share of resamples that find it as near."""
        keys = [query, *(key for key, _ in found)]
        own, *rows = self._rows(keys)
        cosines, found_again = [], np.zeros(len(found))
        for resample, directions in zip(
            self.contents.resamples, self._directions(keys), strict=True
        ):
            cosines.append(directions[1:] @ directions[0])
            blocks = _directions_in_blocks(resample, excluded)
            found_again += np.isin(
                rows, nearest_rows(blocks, directions[:1], own[None], len(found))
            )
        intervals = _intervals([cosine for _, cosine in found], np.array(cosines), 1)
        shares = (found_again / len(cosines)).tolist()
        return [
            (*interval, share if min(own, row) >= 0 else None)
            for interval, share, row in zip(intervals, shares, rows, strict=True)
        ]

    def similarities(self, keys: list[str], directions: Array) -> Table:
        """Each two keys are a pair. `directions` has their unit vectors."""

        def cosines(rows: Array) -> Array:
            return np.asarray((rows[::2] * rows[1::2]).sum(axis=1))

        pairs = zip(keys[::2], keys[1::2], strict=True)
        figures = self._with_intervals(keys, directions, cosines, 1)
        rows = (pair + each for pair, each in zip(pairs, figures, strict=True))
        return Table(("a", "b", "cosine", "low", "high"), rows)

    def associate(self, sets: list[tuple[str, int]], keys: list[str], directions: Array) -> Table:
        """Each set has a name, and so many of the keys. The last two sets are the poles."""
        ends = np.cumsum([size for _, size in sets])

        def scores(rows: Array) -> Array:
            *targets, first, second = (each.mean(axis=0) for each in np.split(rows, ends[:-1]))
            return np.asarray(np.array(targets) @ (first - second))

        figures = self._with_intervals(keys, directions, scores, 2)
        rows = ((name, *each) for (name, _), each in zip(sets[:-2], figures, strict=True))
        return Table(("word", "score", "low", "high"), rows)

    def _with_intervals(
        self, keys: list[str], directions: Array, figures_of: Callable[[Array], Array], bound: float
    ) -> list[tuple[float | None, ...]]:
        estimates = np.clip(figures_of(directions), -bound, bound).tolist()
        if not self:
            warn(f"low and high are missing, as the model has no resamples; {self._remedy}")
            return [(estimate, None, None) for estimate in estimates]
        resampled = np.array([figures_of(each) for each in self._directions(keys)])
        intervals = _intervals(estimates, resampled, bound)
        return [(estimate, *each) for estimate, each in zip(estimates, intervals, strict=True)]

    @property
    def _remedy(self) -> str:
        if self.contents.is_imported:
            return "build a model from your text, with these vectors as `start` and `resamples=16`"
        return "build it with `resamples=16`"

    @functools.cached_property
    def _corpus_words(self) -> int:
        return len(self.contents.words.keys)

    def _rows(self, keys: Sequence[str]) -> Array:
        """Each key's row in the resamples, or −1."""
        ranks, terms = self.words.ranks_of(keys), self.words.terms
        rows = np.where((ranks >= 0) & (ranks < self._corpus_words), ranks, -1)
        for place, key in enumerate(keys):
            if key in terms:
                rows[place] = self._corpus_words + terms[key]
        return rows

    def _directions(self, keys: Sequence[str]) -> Iterator[Array]:
        """The keys' unit vectors in each resample. A word that is only spelled has NaN."""
        rows, ranks = self._rows(keys), self.words.ranks_of(keys)
        is_of_start = ranks >= self._corpus_words  # so no half of the corpus moves it
        for resample in self.contents.resamples:
            directions = np.full((len(keys), resample.codes.shape[1]), np.nan, np.float32)
            directions[rows >= 0] = directions_of(resample.codes.take(rows[rows >= 0]))
            if is_of_start.any():
                directions[is_of_start] = normalize_rows(self.words.table.take(ranks[is_of_start]))
            yield directions


def _directions_in_blocks(resample: Resample, excluded: Array | None) -> Iterator[Array]:
    start = 0
    for block in row_blocks(resample.codes):
        directions = directions_of(block)
        if excluded is not None:
            directions[excluded[start : start + len(block)]] = 0
        start += len(block)
        yield directions


def _intervals(estimates: Sequence[float], resampled: Array, bound: float) -> list[Interval]:
    """`resampled` has a row for each resample. No figure lies beyond ±`bound`."""
    from scipy.special import stdtrit  # slow to import

    margins = stdtrit(len(resampled) - 1, (1 + _LEVEL) / 2) * resampled.std(axis=0, ddof=1)
    return [
        (None, None) if np.isnan(margin) else (max(at - margin, -bound), min(at + margin, bound))
        for at, margin in zip(estimates, margins.tolist(), strict=True)
    ]


def words_of_pairs(given: Any) -> list[Any]:
    """The pairs' words, one after the other. They may be the first two columns of a DataFrame."""
    rows = given.iloc[:, :2].to_numpy().tolist() if hasattr(given, "iloc") else _listed(given)
    if not rows or any(isinstance(row, str) or len(_listed(row)) != 2 for row in rows):
        raise UsageError('give a list of pairs of words, as in [("war", "peace")]')
    return [word for row in rows for word in row]


def named_sets(words: Any, poles: Any) -> list[tuple[str, list[Any]]]:
    """Each word as a set of one, each named set, and last the two poles."""
    sets: list[tuple[str, Any]] = []
    for each in [words] if isinstance(words, Mapping) else _listed(words):
        sets += each.items() if isinstance(each, Mapping) else [(each, [each])]
    if not sets:
        raise UsageError('name some words, or sets of them as in {"tax": ["tax", "taxes"]}')
    if isinstance(poles, str | Mapping) or len(_listed(poles)) != 2:
        raise UsageError('give two sets to compare with, as in (["he", "man"], ["she", "woman"])')
    sets += zip(("the first pole", "the second pole"), poles, strict=True)
    for name, members in sets:
        if not _listed(members):
            raise UsageError(f"{quoted(str(name))} has no words; give it at least one")
    return [(name, _listed(members)) for name, members in sets]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
