"""The words and phrases that may be compared, and how their uses are found among token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfold._compare.kernels.occurrences import find_phrase
from gramfold._errors import UsageError
from gramfold._model.keys import Vocabulary
from gramfold._table import quoted
from gramfold._types import Array


@dataclass(frozen=True)
class Targets:
    """A target's id is its place among the `words` and then the `phrases`.

    The words are the model's, by rank, and then any that the user named and the model lacks:
    only a word's contexts need vectors.
    """

    words: list[str]
    phrases: list[tuple[int, ...]]
    named: list[int] | None

    @classmethod
    def of(cls, vocabulary: Vocabulary, named: Sequence[str] | None) -> "Targets":
        if named is None:
            return cls(vocabulary.words.tolist(), [], None)
        if not named:
            raise UsageError(
                "the list of words is empty; name some, or leave it out to compare all"
            )
        ranks, found = dict(vocabulary.ranks), []
        for text in named:
            if not (tokens := vocabulary.tokens(text)):
                raise UsageError(f"{quoted(str(text))} holds no word; name a word or a phrase")
            found.append(tuple(ranks.setdefault(token, len(ranks)) for token in tokens))
        found = list(dict.fromkeys(found))
        phrases = [ids for ids in found if len(ids) > 1]
        singles = [ids[0] for ids in found if len(ids) == 1]
        return cls(list(ranks), phrases, [*singles, *range(len(ranks), len(ranks) + len(phrases))])

    def __len__(self) -> int:
        return len(self.words) + len(self.phrases)

    def tokens(self, target: int) -> list[str]:
        if target < len(self.words):
            return [self.words[target]]
        return [self.words[word] for word in self.phrases[target - len(self.words)]]


class Choice(NamedTuple):
    """The targets that are compared."""

    targets: Array  # their ids
    uses: Array  # targets × groups
    too_rare: int  # words that occur, but were not chosen


def find_uses(ids: Array, words: int, phrases: list[tuple[int, ...]]) -> tuple[Array, Array]:
    """The place and the target of every use. Each target's uses are in the order of the text."""
    places = [np.flatnonzero(ids >= 0), *(find_phrase(ids, phrase) for phrase in phrases)]
    of_phrases = [np.full(len(each), words + at, np.int32) for at, each in enumerate(places[1:])]
    return np.concatenate(places), np.concatenate([ids[places[0]], *of_phrases])
