"""The three loaders of a model: from a store, from a portable file and from a file of vectors."""

import contextlib
import itertools
import os
from typing import Any

import numpy as np

import gramfold
from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.types import Array
from gramfold._engine.folder import Folder
from gramfold._model.contents import Contents
from gramfold._model.embedding import Column
from gramfold._model.portable import SUFFIX, PortableFile, is_portable
from gramfold._model.stack import Group, Stack, StoredLayer
from gramfold._model.store import CorpusRecord, Store
from gramfold._model.vector_files import DistinctKeys, vector_source
from gramfold._text.readers.options import Reading
from gramfold._text.tokenizers import TextRules, has_unspaced_script

# By Zipf's law in Mandelbrot's form, the word of rank r has uses in proportion to 1 / (r + 2.7).
_RANK_OFFSET, _USES_SCALE = 2.7, 10**9
_ALPHABETICAL = 0.9  # the share of rising steps; in a list by frequency it is about a half
_SAMPLED_WORDS = 1000  # the first; later ones often have equal counts, and are sorted for that
_COMMON_WORDS = 200_000
# Of these, the one that comes first shows how the makers of the vectors treated apostrophes.
_TELLING_WORDS = {"n't": "treebank", "don't": "prose", "l'": "standard", "d'un": "prose"}


def load_contents(source: Any, model: str | None) -> Contents:
    if store := store_at(source):
        record = store.model_record(name := store.choose_model(model))
        return Contents.of(name, store.root.url, record, Stack.from_record(store, record))
    contents = _from_vectors(source) if is_imported(source) else PortableFile(source).contents
    if model not in (None, contents.name):
        raise UsageError(
            f"`model` applies to a store, and this is the one model {contents.name!r}; leave it out"
        )
    return contents


def store_at(source: Any) -> Store | None:
    """The store at this place, or None for a file or an object. Anything else is refused."""
    if not isinstance(source, str | os.PathLike) or (place := Folder.at(source)).is_file():
        return None
    if place.name.lower().endswith(SUFFIX) and not place.exists():
        raise UsageError(f"there is no file {place}; gramfold export makes one from a store")
    return Store.open(source)


def is_imported(source: Any) -> bool:
    """Whether this can only be a file of vectors, or an object that holds some."""
    if not isinstance(source, str | os.PathLike):
        return True
    return Folder.at(source).is_file() and not is_portable(source)


@progress.showing_if_long("load")
def _from_vectors(vectors: Any) -> Contents:
    source, distinct = vector_source(vectors), DistinctKeys(TextRules("prose"))
    blocks = source.blocks()
    first, known, own_counts = next(blocks), source.counts, []
    with contextlib.closing(Column(np.float32, first[1].shape[1:], None)) as column:
        for keys, rows in itertools.chain([first], blocks):
            places = distinct.take(keys)
            column.append(rows[places])
            own_counts += [known[keys[place]] for place in places] if known else []
            progress.tick(f"reading {len(distinct.seen):,} vectors")
        matrix = np.asarray(column.to_array())
    matrix.flags.writeable = False  # queries hand out views of it
    words = distinct.words(source.name)
    counts, origin = (np.array(own_counts, np.int64), "source") if known else _estimated(words)
    summary = {"tokens": int(counts.clip(1).sum()), "types": len(words), "counts_from": origin}
    layer = Layer(dim=matrix.shape[1], normalize=False, rotation="none")
    tokenizer = _tokenizer_for(words[:_COMMON_WORDS].tolist())
    return Contents(
        {"tokens": Group({"words": words, "counts": counts}, summary)},
        (StoredLayer(layer, {"vectors": Group({"matrix": matrix})}),),
        name=source.name,
        location=source.file.url if source.file else "",
        # Whitening would rest on frequencies that are only estimated.
        recipe=Recipe(name="imported", tokenizer=tokenizer, layers=(layer,), whiten=False),
        corpus=CorpusRecord(fingerprint=source.fingerprint, reading=Reading()),
        versions={"gramfold": gramfold.__version__},
    )


def _tokenizer_for(words: list[str]) -> str:
    """The tokeniser that splits text as it was split for these words, the commonest first."""
    for word in words:
        if word in _TELLING_WORDS:
            return _TELLING_WORDS[word]
    return "standard" if sum(map(has_unspaced_script, words)) > len(words) / 4 else "prose"


def _estimated(words: Array) -> tuple[Array, str]:
    """Each word's uses, and what they are taken from."""
    steps = list(itertools.pairwise(words[:_SAMPLED_WORDS]))
    if sum(word < following for word, following in steps) > _ALPHABETICAL * len(steps):
        return np.ones(len(words), np.int64), "nothing"
    ranks = np.arange(1, len(words) + 1)
    return (_USES_SCALE / (ranks + _RANK_OFFSET)).astype(np.int64), "order"
