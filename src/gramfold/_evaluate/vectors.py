"""Word vectors to be scored: those of a model, or of anything that `load` opens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gramfold._model.model import Model, parts_of
from gramfold._types import Array


@dataclass(frozen=True)
class WordVectors:
    name: str
    words: list[str]  # the keys, most frequent first
    key: Callable[[str], str]  # the form in which a word is looked up
    has_key: Callable[[str], bool]
    look_up: Callable[[Sequence[str]], Array]  # by keys: known ones, or any if it can spell
    can_spell: bool = False

    def knows(self, word: str) -> bool:
        return self.has_key(self.key(word))

    def vectors_of(self, words: Sequence[str]) -> Array:
        return self.look_up([self.key(word) for word in words])


def open_vectors(source: Any, name: str | None = None, layer: int | None = None) -> WordVectors:
    if isinstance(source, WordVectors):
        return source
    if not isinstance(source, Model):
        source = Model(source, name)
    words = parts_of(source).word_lookup(layer, "evaluate")
    return WordVectors(
        source.name,
        words.keys(),
        words.key_of,
        words.__contains__,
        lambda keys: words.look_up(keys).vectors,
        words.can_spell,
    )
