"""The other side of a first word layer: its context vectors, and the table that the two rebuild."""

from collections.abc import Sequence

import numpy as np

from gramfold._errors import UsageError
from gramfold._model.parts import KeyedRows, ModelParts
from gramfold._stack.stack import StoredLayer
from gramfold._table import quoted
from gramfold._types import Array


def _first_word_layer(parts: ModelParts, purpose: str) -> StoredLayer:
    if parts.stack.layers[0].settings.span > 1:
        raise UsageError(
            f"for {purpose}, the first layer must have span 1; use a recipe such as words"
        )
    return parts.stack.built().layers[0]


def context_vectors(parts: ModelParts) -> Array:
    if parts.stack.up_to(1).ends_in_start:
        raise UsageError(
            "the context vectors do not lie in the space of the start; build without --start"
        )
    projection = _first_word_layer(parts, "context vectors").projection()
    contexts = projection.components.T
    if projection.rotation is not None:
        contexts = contexts @ np.linalg.inv(projection.rotation).T.astype(contexts.dtype)
    return contexts


def keyed_context_vectors(parts: ModelParts) -> KeyedRows:
    """The window's columns are named as other tools expect, and the rest by their groups."""
    vectors, around = context_vectors(parts), parts.stack.window.around
    words = [*parts.vocabulary.words[: around.contexts], *["<EDGE>"] * around.edges]
    sides = ("left:", "right:") if around.separate else ("",)
    keys = [side + word for side in sides for word in words]
    return KeyedRows(
        [*keys, *parts.stack.column_labels()[len(keys) :]], vectors.shape[1], [vectors]
    )


def reconstruct(parts: ModelParts, rows: Sequence[str], columns: Sequence[str]) -> Array:
    stored, around = _first_word_layer(parts, "a reconstruction"), parts.stack.window.around
    components = stored.stages["svd"].array("components")[:]
    if around.separate:
        raise UsageError('reconstruct needs one column for each word: sides = "joined"')
    vocabulary = parts.vocabulary_of(parts.stack.up_to(0))
    words, contexts = (
        np.array([vocabulary.id_of(word) for word in group], np.int64) for group in (rows, columns)
    )
    if (rare := contexts >= around.contexts).any():
        raise UsageError(
            f"{quoted(columns[int(rare.argmax())])} is not one of the {around.contexts} "
            'context words; build with contexts = "all"'
        )
    if stored.settings.sweeps:  # refined rows are fitted, and are no projection of the table
        factors = stored.stages["svd"].array("matrix").take(words)
    else:
        factors = parts.stack.table.matrix().take(words) @ components.T
    return np.asarray(factors @ components[:, contexts])
