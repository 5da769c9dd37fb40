"""A model's words, and the keys of its rows."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from gramfold._base.errors import UsageError, suggestion, warn
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._model.contents import Contents
from gramfold._model.stack import Matrix
from gramfold._model.uses import frequency_weights
from gramfold._text.readers.records import record_text
from gramfold._text.tokenizers import TextRules

_SUGGESTED_FROM = 200_000  # the most frequent words
# What stands in for the counts that a file of vectors lacks.
_ESTIMATES = {
    "order": "each word's frequency is estimated from its row, as the commonest usually come first",
    "nothing": "their words are in alphabetical order, so all are taken to be equally frequent",
}


class Vocabulary:
    """A model's words, most frequent first. A word's place in that order is its rank.

    The words that only a start has come last, and have the count 0.
    """

    def __init__(self, contents: Contents) -> None:
        stored, blended = contents.vocabulary, contents.blended
        self.rules = TextRules(contents.recipe.tokenizer, contents.recipe.keep_case)
        self._lists = [stored.array("words"), *([blended.array("other_words")] if blended else [])]
        self._counts = stored.array("counts")
        self.corpus_words = len(self._counts)
        self.corpus_tokens: int = stored.summary["tokens"]  # with those that were too rare to keep
        self.is_imported = contents.is_imported
        self.has_counts = contents.counts_from not in _ESTIMATES
        self._unsaid = _ESTIMATES.get(contents.counts_from)

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    @functools.cached_property
    def words(self) -> Array:
        return np.concatenate([each[:] for each in self._lists])

    @functools.cached_property
    def ranks(self) -> dict[str, int]:
        return dict(zip(self.words.tolist(), range(len(self)), strict=True))

    @functools.cached_property
    def counts(self) -> Array:
        return np.pad(self._counts[:], (0, len(self) - self.corpus_words))

    def warn_of_estimates(self) -> None:
        if self._unsaid:
            warn(f"the vectors come without counts; {self._unsaid}")
            self._unsaid = None

    def weights(self, scale: float) -> Array:
        """Each word's weight in a sum of word vectors; see `frequency_weights`."""
        self.warn_of_estimates()
        return frequency_weights(self.counts, self.corpus_tokens, scale)

    def tokens(self, phrase: str | Sequence[str]) -> list[str]:
        """A query's tokens by the model's own rules; a list is taken as ready-made tokens."""
        if isinstance(phrase, str) and phrase in self.ranks:
            return [phrase]
        if isinstance(phrase, str) and (key := self.rules.normalize(phrase)) in self.ranks:
            return [key]  # a key of other people's vectors may hold spaces
        runs = self.rules.for_token_lists().tokenize(record_text(phrase, "the query"))
        if not isinstance(phrase, str):
            return runs
        # A corpus of ready-made tokens may hold words, such as "u.s.", that the rules would split.
        split = ([run] if run in self.ranks else self.rules.tokenize(run) for run in runs)
        return [self._known_spelling(token) for tokens in split for token in tokens]

    def _known_spelling(self, token: str) -> str:
        """German's ß is written ss in capitals, in Switzerland, and on many keyboards."""
        plain = token.replace("ß", "ss")
        if token in self.ranks or "ss" not in plain:
            return token
        return plain if plain in self.ranks else self._with_sharp_s.get(plain, token)

    @functools.cached_property
    def _with_sharp_s(self) -> dict[str, str]:
        return {word.replace("ß", "ss"): word for word in self.words[::-1] if "ß" in word}

    def unknown(self, word: str) -> str:
        close = suggestion(word, self.words[:_SUGGESTED_FROM])
        return f"{quoted(word)} is not in the vocabulary{close}{self.rules.spacing_advice(word)}"

    def id_of(self, word: str) -> int:
        tokens = self.tokens(word)
        if len(tokens) != 1:
            raise UsageError(f"expected one word, but {quoted(word)} has {len(tokens)} tokens")
        if tokens[0] not in self.ranks:
            raise UsageError(self.unknown(tokens[0]))
        return self.ranks[tokens[0]]


class KeyList(list[str]):
    """A few keys in one cell of a table."""

    def __str__(self) -> str:
        return " · ".join(self)  # a key may hold spaces and commas


class Keys(Sequence[str]):
    """The word or phrase of each row, tokens joined by one space. Read only when asked for."""

    def __init__(self, vocabulary: Vocabulary, ngrams: Matrix | None = None) -> None:
        self._vocabulary, self._ngrams = vocabulary, ngrams

    def __len__(self) -> int:
        return len(self._vocabulary if self._ngrams is None else self._ngrams)

    def take(self, rows: Array) -> list[str]:
        if self._ngrams is None:
            return list(self._vocabulary.words[rows])
        return list(map(" ".join, self._vocabulary.words[self._ngrams.take(rows)].tolist()))

    @overload
    def __getitem__(self, rows: int) -> str: ...
    @overload
    def __getitem__(self, rows: slice | Array | Sequence[int]) -> list[str]: ...
    def __getitem__(self, rows: Any) -> str | list[str]:
        if isinstance(rows, slice):
            return self.take(np.arange(*rows.indices(len(self))))
        if np.ndim(rows) == 0:
            return self.take(np.array([range(len(self))[rows]]))[0]
        return self.take(np.arange(len(self))[list(rows)])

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 2**16):
            yield from self[start : start + 2**16]

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        start, stop, _ = slice(start, stop).indices(len(self))
        return start + operator.indexOf(itertools.islice(self, start, stop), value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype or object)

    def __repr__(self) -> str:
        return f"<{len(self):,} keys: {', '.join(map(repr, self[:3]))}, ...>"
