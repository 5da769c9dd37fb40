"""The words, phrases and sets that may be compared, and how their uses are found among ids."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._model.keys import Vocabulary
from gramfold._model.uses import starts_of

Run = tuple[int, ...]  # the ids of a word or a phrase
Compound = tuple[Run, ...]  # one phrase, or the members of a set
_MOST_PHRASES = 200  # that one pattern stands for; each takes a pass over the text


class WordSet(NamedTuple):
    """Words, phrases or patterns that count as one word."""

    name: str
    members: Sequence[str]


@dataclass(frozen=True)
class Targets:
    """A target's id is its place among the `words` and then the `compounds`.

    The `known` first words are the model's, by rank. Then come any that the user named and the
    model lacks: only a word's contexts need vectors.
    """

    words: list[str]
    known: int
    compounds: list[Compound] = field(default_factory=list)
    named: list[int] = field(default_factory=list)
    sets: Mapping[int, str] = field(default_factory=dict)  # the name of each set and pattern

    @classmethod
    def of(cls, vocabulary: Vocabulary, named: Sequence[str | WordSet]) -> "Targets":
        if not named:
            return cls(vocabulary.words.tolist(), len(vocabulary))
        ranks = dict(vocabulary.ranks)

        def runs_of(texts: Sequence[str]) -> Compound:
            found = (tokens for text in texts for tokens in matches(text, vocabulary))
            runs = (tuple(ranks.setdefault(token, len(ranks)) for token in each) for each in found)
            return tuple(dict.fromkeys(runs))

        plain: list[Run] = []
        sets: dict[str, Compound] = {}
        for each in named:
            if not isinstance(each, WordSet) and not is_pattern(each, vocabulary):
                plain += runs_of([each])
                continue
            name, members = each if isinstance(each, WordSet) else (each, [each])
            if sets.setdefault(name, runs := runs_of(members)) != runs:
                raise _named_twice(name)

        # The members of sets are counted too, so that the result can list them.
        phrases = [(run,) for run in itertools.chain(plain, *sets.values()) if len(run) > 1]
        compounds = [*dict.fromkeys(phrases), *sets.values()]
        names = dict(enumerate(sets, len(ranks) + len(compounds) - len(sets)))
        targets = cls([*ranks], len(vocabulary), compounds, sets=names)
        chosen = sorted(map(targets.id_of, dict.fromkeys(plain)), key=lambda at: at >= len(ranks))
        if twice := [name for name in map(targets.name, chosen) if name in sets]:
            raise _named_twice(twice[0])
        return replace(targets, named=[*chosen, *names])

    def __len__(self) -> int:
        return len(self.words) + len(self.compounds)

    def id_of(self, run: Run) -> int:
        return run[0] if len(run) == 1 else len(self.words) + self.compounds.index((run,))

    def runs(self, target: int) -> Compound:
        if target < len(self.words):
            return ((target,),)
        return self.compounds[target - len(self.words)]

    def spelling(self, run: Run) -> str:
        return " ".join(self.words[word] for word in run)

    def name(self, target: int) -> str:
        return self.sets.get(target) or self.spelling(self.runs(target)[0])

    def finder(self) -> Callable[[Array], "Uses"]:
        """A function from ids to the uses among them. It is small enough to send to workers."""
        return functools.partial(_find_uses, len(self.words), self.compounds)


def _named_twice(name: str) -> UsageError:
    return UsageError(
        f"{quoted(name)} names two different things to compare; give the set another name"
    )


def is_pattern(text: str, vocabulary: Vocabulary) -> bool:
    return isinstance(text, str) and any(_has_wildcard(run, vocabulary) for run in text.split())


def _has_wildcard(run: str, vocabulary: Vocabulary) -> bool:
    """A lone star is only a token, and so is a word of the model such as "*nix"."""
    is_starred = "*" in run and bool(run.strip("*"))
    return is_starred and vocabulary.rules.normalize(run) not in vocabulary.ranks


def matches(text: str, vocabulary: Vocabulary) -> list[tuple[str, ...]]:
    """The tokens of a word or a phrase, or of each one that a pattern such as immigra* matches."""
    if not is_pattern(text, vocabulary):
        if not (tokens := vocabulary.tokens(text)):
            raise UsageError(f"{quoted(str(text))} holds no word; name a word or a phrase")
        return [tuple(tokens)]
    choices: list[list[str]] = []
    for run in text.split():
        if _has_wildcard(run, vocabulary):
            choices.append(_matching_words(run, vocabulary))
        else:
            choices += [[token] for token in vocabulary.tokens(run)]
    if len(choices) > 1 and (count := math.prod(map(len, choices))) > _MOST_PHRASES:
        raise UsageError(
            f"{quoted(text)} stands for {count:,} phrases, and {_MOST_PHRASES} are the most; "
            "put more letters beside the *"
        )
    return list(itertools.product(*choices))


def _matching_words(pattern: str, vocabulary: Vocabulary) -> list[str]:
    first, *middle, last = map(re.escape, vocabulary.rules.normalize(pattern).split("*"))
    # Each inner piece is taken where it first fits, so that many stars cannot take long.
    expression = re.compile(first + "".join(f"(?>.*?{piece})" for piece in middle) + f".*{last}")
    if not (found := list(filter(expression.fullmatch, vocabulary.ranks))):
        raise UsageError(
            f"the pattern {quoted(pattern)} matches no word of the model; check its spelling, "
            "or name the words in full, as words that are too rare for the model match no pattern"
        )
    return found


class Uses(NamedTuple):
    """Each target's uses are in the order of the text."""

    places: Array
    targets: Array
    lengths: Array  # in tokens


def _find_uses(words: int, compounds: Sequence[Compound], ids: Array) -> Uses:
    places = np.flatnonzero(ids >= 0)
    found = [Uses(places, ids[places], np.ones(len(places), np.int32))]
    for target, compound in enumerate(compounds, words):
        places, lengths = _find_compound(ids, compound)
        found.append(Uses(places, np.full(len(places), target, np.int32), lengths))
    return Uses(*map(np.concatenate, zip(*found, strict=True)))


def _find_compound(ids: Array, compound: Compound) -> tuple[Array, Array]:
    """Where one member lies inside another, as "tax" in "income tax", that is one use."""
    lengths = np.isin(ids, [run[0] for run in compound if len(run) == 1]).astype(np.int32)
    for run in sorted((run for run in compound if len(run) > 1), key=len):
        lengths[starts_of(ids, run)] = len(run)
    places = np.flatnonzero(lengths)
    stops = places + lengths[places]
    places = places[stops > np.maximum.accumulate(np.r_[0, stops])[:-1]]
    return places, lengths[places]
