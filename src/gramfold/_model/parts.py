"""What a `Model` is made of. The rest of the package reaches it through `model.parts_of`."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.types import Array
from gramfold._engine.folder import Folder
from gramfold._linalg.projection import GRAM_COLUMNS, normalize_rows
from gramfold._model.keys import Keys, Vocabulary
from gramfold._model.lookup import Rows, WordLookup, row_blocks
from gramfold._model.pooling import TextModel
from gramfold._model.portable import SUFFIX, PortableStore, is_portable
from gramfold._model.stack import Stack
from gramfold._model.store import Store
from gramfold._model.uses import use_map_of
from gramfold._text.tokenizers import TextRules, check_breaker_version


class KeyedRows(NamedTuple):
    keys: Sequence[str]  # a phrase's or term's tokens are joined by one space
    dim: int
    blocks: Iterable[Array]  # can be read once


def open_store(location: str | os.PathLike[str] | Any) -> Store:
    """A store, a portable file or other people's vectors, for reading its models."""
    if is_imported(location):
        from gramfold._model.imported import ImportedStore
        from gramfold._model.vector_files import vector_source

        return ImportedStore(vector_source(location))
    place = Folder.at(location)
    if place.is_file():
        return PortableStore(location)
    if place.name.lower().endswith(SUFFIX) and not place.exists():
        raise UsageError(f"there is no file {place}; gramfold export makes one from a store")
    return Store.open(location)


def is_imported(location: Any) -> bool:
    """Whether this can only be a file of vectors, or an object that holds some."""
    if not isinstance(location, str | os.PathLike):
        return True
    return Folder.at(location).is_file() and not is_portable(location)


class ModelParts:
    """One finished model: its store, record, recipe, stages and look-ups."""

    def __init__(self, location: str | os.PathLike[str] | Any, name: str | None) -> None:
        self.store = open_store(location)
        self.name = self.store.choose_model(name)
        self.record = self.store.model_record(self.name)
        self.recipe = self.record.recipe
        self.stack = Stack.from_record(self.store, self.record)
        check_breaker_version(self.record.versions)
        rules = TextRules(self.recipe.tokenizer, self.recipe.keep_case)
        self.vocabulary = Vocabulary(self.stack.vocabulary, rules, self.stack.blended)
        # Indexed by depth: the word table alone, then each layer with all that lies below it.
        self._stacks = [self.stack.up_to(depth) for depth in range(len(self.recipe.layers) + 1)]
        # Later stacks replace earlier ones. The table serves as word vectors only if it is narrow.
        lowest = 0 if self._stacks[1].span > 1 and self._stacks[0].width <= GRAM_COLUMNS else 1
        self._by_span = {stack.span: stack for stack in self._stacks[lowest:]}
        # These read their stages once, and are kept by the name of the stage that they end in.
        self._lookups: dict[str, WordLookup] = {}
        self._text_models: dict[str, TextModel] = {}
        self._phrase_rows: dict[str, Rows] = {}

    @property
    def spans(self) -> list[int]:
        """The numbers of tokens that a query may have."""
        return list(self._by_span)

    def stack_for(self, layer: int | None, span: int | None = None) -> Stack:
        """The layer asked for, or else the highest of this span, or else the top one."""
        if layer is None:
            return self._by_span.get(span or 0, self.stack)
        count = len(self.recipe.layers)
        if not isinstance(layer, int | np.integer) or not -count <= layer < count:
            raise UsageError(f"layer must be from 0 to {count - 1} in this model, not {layer!r}")
        return self._stacks[layer % count + 1]

    def vocabulary_of(self, stack: Stack) -> Vocabulary:
        """The model's, unless this layer lies below a start and so lacks its words."""
        if self.stack.blended and not stack.blended:
            return Vocabulary(stack.vocabulary, self.vocabulary.rules)
        return self.vocabulary

    def word_lookup(self, layer: int | None = None, purpose: str = "this") -> WordLookup:
        """The vectors of the given layer, by default the highest, whose rows are single words."""
        stack = self.stack_for(layer, 1)
        if not stack.has_word_rows:
            raise UsageError(
                f"{purpose} needs a layer of span 1, not {stack.span}; choose one with `layer`, "
                "or build a recipe for words, such as refined"
            )
        return self._lookup_of(stack)

    def text_model(self, stack: Stack | None = None) -> TextModel:
        """The function from text to the vectors of a stack's top layer, by default the model's."""
        stack = stack or self.stack
        if (name := stack.output.name) not in self._text_models:
            words = self._lookup_of(stack.word_level())
            self._text_models[name] = TextModel(
                words, tuple(stack.phrase_maps()), stack.span, stack.width
            )
        return self._text_models[name]

    def text_model_for(self, pool: str, layer: int | None) -> TextModel:
        """The text model that a pool works on: weighted pooling takes words, the others windows."""
        if pool != "weighted":
            return self.text_model(self.stack_for(layer))
        self.word_lookup(layer, "weighted pooling")
        return self.text_model(self.stack_for(layer, 1))

    @functools.cached_property
    def use_map(self) -> Array:
        """The k × k matrix of `infer`. A portable file holds it, since it lacks the corpus."""
        if name := self.record.stages.get("uses"):
            return self.store.stage(name).array("matrix")[:]
        if self.stack.is_imported:  # there is no corpus to fit on: drop what all contexts share
            common = normalize_rows(self.word_lookup().document_weighting.centre[None])
            matrix: Array = np.eye(self.stack.width, dtype=np.float32) - common.T @ common
            return matrix
        return use_map_of(self.stack, self.word_lookup().table.take)

    def keyed_rows(self, layer: int | None) -> KeyedRows:
        """All the vectors of a layer, by default the top one. A word layer's include its terms."""
        stack = self.stack_for(layer)
        if stack.has_word_rows:
            words = self._lookup_of(stack)
            return KeyedRows(words.keys(), words.dim, words.blocks())
        blocks = (block for _, block in row_blocks(stack.output.matrix()))
        return KeyedRows(Keys(self.vocabulary, stack.ngrams), stack.width, blocks)

    def phrase_rows(self, stack: Stack) -> Rows:
        if (name := stack.output.name) not in self._phrase_rows:
            self._phrase_rows[name] = Rows(stack.output.matrix())
        return self._phrase_rows[name]

    def _lookup_of(self, stack: Stack) -> WordLookup:
        if (name := stack.output.name) not in self._lookups:
            # Terms share the space of the highest word layer only.
            is_highest = stack.output == self.stack.word_level().output
            terms = self.stack.terms if is_highest else None
            self._lookups[name] = WordLookup(
                stack, self.vocabulary_of(stack), terms, self.recipe.whiten
            )
        return self._lookups[name]
