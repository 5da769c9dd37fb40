"""The word table: its groups of columns, and how counts are weighted (PPMI, tf-idf, CCA).

Every recipe has a window. Positions, suffixes and shapes may stand beside it. Queries come through
here, so it imports no numba.
"""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np

from gramfold._base.recipe import GroupSettings, Recipe
from gramfold._base.types import Array, Sparse
from gramfold._engine.stage import Stage
from gramfold._text.tokenizers import lower_case

# Whole counts add up alike in any order. This many parts make 1/d whole for every d up to 10.
_HARMONIC_UNIT = 2520

_LONGEST_SUFFIX = 4
_TYPICAL_FEATURES = 4  # of a word's string, in one group

# By Unicode category. A letter without case, as in Chinese or Hindi, is an x; a sign is itself.
_SYMBOLS = {"Lu": "A", "Lt": "A", "Ll": "a", "Lo": "x", "Lm": "x", "Nd": "0", "Nl": "0", "No": "0"}
_LONGEST_SHAPE = 6  # longer shapes, such as those of web addresses, are too rare to tell apart


@dataclass(frozen=True)
class Neighbourhood:
    """Which places around a word are counted, how often, and into which columns."""

    left: tuple[int, ...]  # what a word counts at distance 1, 2, ...
    right: tuple[int, ...]
    contexts: int  # only the words of lower rank are contexts
    separate: bool = False  # the right side's columns follow the left side's
    edges: bool = False  # the end of the line is one more context

    @property
    def side_columns(self) -> int:
        return self.contexts + self.edges

    @property
    def columns(self) -> int:
        return self.side_columns * (1 + self.separate)

    @property
    def right_start(self) -> int:
        """The first column of the right side."""
        return self.side_columns * self.separate

    @property
    def reach(self) -> int:
        return max(len(self.left), len(self.right))

    @property
    def value_type(self) -> str:
        """For counts on their way: a byte serves if it holds the weight of many pairs."""
        return "uint8" if max(self.left + self.right) <= 16 else "uint16"


@dataclass(frozen=True)
class Weighting:
    kind: str
    smoothing: float = 1.0
    shift: float = 1.0
    normalized_sides: int = 0  # how many equal parts of a row are each scaled to unit length
    factor: float = 1.0


def column_sums(counts: Sparse, is_binary: bool = False) -> Array:
    """Each column's total; or, `is_binary`, the number of words that have a count in it."""
    sums = counts.getnnz(axis=0) if is_binary else counts.sum(axis=0, dtype=np.float64)
    return np.asarray(sums, np.float64).ravel()


def ppmi(counts: Sparse, columns: Array, weighting: Weighting) -> Array:
    """Positive pointwise mutual information: max(0, ln(n · Σc^α / (r · c^α)) − ln shift)."""
    smoothed = np.maximum(columns, 1) ** weighting.smoothing
    ratios = counts.data * smoothed[columns > 0].sum()
    ratios /= _for_each_entry(counts, _row_sums(counts)) * smoothed[counts.indices]
    return np.asarray(np.maximum(np.log(ratios) - np.log(weighting.shift), 0))


def tfidf(counts: Sparse, words_seen: Array, words: int) -> Array:
    """The paper's weighting: (1 + ln n) · ln(V / df)."""
    rarity = np.log(words / np.maximum(words_seen, 1))
    return np.asarray((1 + np.log(counts.data, dtype=np.float64)) * rarity[counts.indices])


def cca(counts: Sparse, columns: Array, weighting: Weighting) -> Array:
    """√n / (r^¼ · c^(α/4))."""
    values: Array = np.sqrt(counts.data, dtype=np.float64)
    values *= _for_each_entry(counts, _row_sums(counts) ** -0.25)
    values *= (np.maximum(columns, 1) ** (-weighting.smoothing / 4))[counts.indices]
    return values


def _row_sums(counts: Sparse) -> Array:
    return np.asarray(counts.sum(axis=1, dtype=np.float64)).ravel().clip(min=1)


def _for_each_entry(counts: Sparse, of_rows: Array) -> Array:
    return np.repeat(of_rows, np.diff(counts.indptr))


def weigh(counts: Sparse, columns: Array, words: int, weighting: Weighting) -> Sparse:
    """Weigh some rows of the counts of `words` words; `columns` holds their `column_sums`."""
    import scipy.sparse  # slow to import, and a query needs only `Weighting`

    if weighting.kind == "ppmi":
        values = ppmi(counts, columns, weighting)
    elif weighting.kind == "tfidf":
        values = tfidf(counts, columns, words)
    elif weighting.kind == "cca":
        values = cca(counts, columns, weighting)
    else:
        values = counts.data ** (0.5 if weighting.kind == "sqrt" else 1.0)
    if sides := weighting.normalized_sides:
        groups = _for_each_entry(counts, np.arange(counts.shape[0]) * sides)
        groups += counts.indices // (counts.shape[1] // sides)
        norms = np.sqrt(np.bincount(groups, values * values))
        values /= np.where(norms > 0, norms, 1)[groups]
    values *= weighting.factor
    weighted = scipy.sparse.csr_matrix(
        (values.astype(np.float32), counts.indices.copy(), counts.indptr.copy()), counts.shape
    )
    weighted.eliminate_zeros()
    return weighted


@dataclass(frozen=True)
class NeighbourGroup:
    """Counts the words that stand around each use of a word."""

    name: str
    around: Neighbourhood
    weighting: Weighting
    pools_case: bool  # words that differ only in letter case share one row, and one column
    label_forms: tuple[str, ...]  # for the columns of each side
    edge_label: str
    subsample: float = 0.0
    seed: int = 0

    @property
    def most_columns(self) -> int:
        return self.around.columns

    @property
    def unit(self) -> int:
        """The stored count of one occurrence at full weight."""
        return max(self.around.left + self.around.right)

    def key_fields(self) -> dict[str, Any]:
        """Every setting that changes the group's counts, and no other."""
        sampling = {"subsample": self.subsample, "seed": self.seed}
        return asdict(self.around) | sampling | {"pool_case": self.pools_case}

    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        """What each column stands for, given the vocabulary and the group's stored counts."""
        contexts = [*words[: self.around.contexts], *[self.edge_label] * self.around.edges]
        return [form.format(context) for form in self.label_forms for context in contexts]

    def expected_pairs(self, tokens: int) -> float:
        """The pairs of words that are counted. Subsampling drops about half of the tokens."""
        places = np.count_nonzero(self.around.left + self.around.right)
        return float(places * tokens * (0.5 if self.subsample else 1))

    def expected_entries(self, tokens: int, words: int) -> float:
        """In English, a cell holds three pairs or more, and at most one cell in eight is filled."""
        return min(self.expected_pairs(tokens) / 3, words * self.most_columns / 8)


@dataclass(frozen=True)
class StringGroup:
    """Reads features off a word's string, so that an unknown word has a row too."""

    name: str
    most_columns: int
    weighting: Weighting
    features: Callable[[str], list[str]]  # a word's distinct ones
    unit = 1

    def key_fields(self) -> dict[str, Any]:
        return {"group": self.name, "contexts": self.most_columns}

    def labels(self, words: Sequence[str], counts: Stage) -> list[str]:
        return list(counts.array("features")[:])

    def expected_entries(self, tokens: int, words: int) -> float:
        return _TYPICAL_FEATURES * words

    def choose_features(self, words: Sequence[str]) -> list[str]:
        """The features that the most words have, with ties in order of appearance."""
        found = Counter(feature for word in words for feature in self.features(word))
        return [feature for feature, _ in found.most_common(self.most_columns)]

    def rows(self, words: Sequence[str], features: Sequence[str]) -> Sparse:
        """Words × features, with a 1 where the word has the feature."""
        import scipy.sparse  # slow to import, and most queries never come here

        column_of = {feature: column for column, feature in enumerate(features)}
        indptr, indices = [0], []
        for word in words:
            indices += sorted(column_of[each] for each in self.features(word) if each in column_of)
            indptr.append(len(indices))
        entries = (np.ones(len(indices), np.int32), np.array(indices, np.int32), indptr)
        return scipy.sparse.csr_matrix(entries, (len(words), len(features)))


ContextGroup: TypeAlias = NeighbourGroup | StringGroup


def _suffixes(word: str) -> list[str]:
    """A word's last letters, which say much about its part of speech."""
    word = lower_case(word)
    return [f"-{word[-length:]}" for length in range(1, min(_LONGEST_SUFFIX, len(word)) + 1)]


def _shape(word: str) -> list[str]:
    """A word's pattern of capitals, letters, digits and signs, such as Aa, 0.0 or a-a."""
    symbols = (
        _SYMBOLS.get(category, character)
        for character, category in zip(word, map(unicodedata.category, word), strict=True)
        if not category.startswith("M")  # an accent or a vowel sign belongs to its letter
    )
    runs = (symbol for symbol, _ in itertools.groupby(symbols))
    return [f"shape {''.join(itertools.islice(runs, _LONGEST_SHAPE))}"]


def _distance_weights(distance: str, size: int) -> tuple[int, ...]:
    if distance == "harmonic":
        return tuple(round(_HARMONIC_UNIT / d) for d in range(1, size + 1))
    return tuple(range(size, 0, -1)) if distance == "linear" else (1,) * size


def context_groups(recipe: Recipe, words: int) -> list[ContextGroup]:
    """The window and then the recipe's other groups, for a vocabulary of this size."""
    weights = _distance_weights(recipe.distance if recipe.window > 1 else "flat", recipe.window)
    contexts = words if recipe.contexts == "all" else min(recipe.contexts, words)
    separate = recipe.sides == "separate"
    sides = recipe.normalize_table * (1 + separate)
    window = NeighbourGroup(
        "window",
        Neighbourhood(weights, weights, contexts, separate, recipe.edges),
        Weighting(recipe.weighting, recipe.smoothing, recipe.shift, sides),
        pools_case=recipe.keep_case and recipe.pool_case,
        label_forms=("left:{}", "right:{}") if separate else ("{}",),
        edge_label="<EDGE>",
        subsample=recipe.subsample,
        seed=recipe.seed if recipe.subsample else 0,  # so that seeds can share counts
    )
    return [window, *(_further_group(each, recipe, words) for each in recipe.groups)]


def _further_group(settings: GroupSettings, recipe: Recipe, words: int) -> ContextGroup:
    """Suffixes, shapes, or the word at one offset, which is not subsampled."""
    if settings.kind != "position":
        weighting = Weighting("counts", normalized_sides=1, factor=settings.weight)
        features = _suffixes if settings.kind == "suffixes" else _shape
        return StringGroup(settings.kind, settings.contexts, weighting, features)
    weights = (0,) * (abs(settings.offset) - 1) + (1,)
    left, right = (weights, ()) if settings.offset < 0 else ((), weights)
    sides = int(recipe.normalize_table)
    return NeighbourGroup(
        f"position {settings.offset:+}",
        Neighbourhood(left, right, min(settings.contexts, words), edges=recipe.edges),
        Weighting(recipe.weighting, recipe.smoothing, recipe.shift, sides, settings.weight),
        pools_case=recipe.keep_case and recipe.pool_case,
        label_forms=(f"{{}} ({settings.offset:+})",),
        edge_label="<edge>",
    )
