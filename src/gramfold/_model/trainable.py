"""Gather what `Model.to_torch` hands to PyTorch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gramfold._errors import UsageError, missing_extra
from gramfold._model.parts import ModelParts
from gramfold._model.search import row_blocks
from gramfold._svd.limits import GRAM_COLUMNS


def trainable_module(parts: ModelParts, layer: int | None, extra_words: Iterable[str]) -> Any:
    try:
        from gramfold._torch import TrainableModel
    except ModuleNotFoundError as error:
        raise UsageError(missing_extra("to_torch", "torch")) from error

    stack = parts.stack_for(layer)
    text_model = parts.text_model(stack)
    words, known = text_model.words, len(text_model.words.vocabulary)
    if not stack.word_level().layers and words.dim > GRAM_COLUMNS:
        raise UsageError(
            f"this model's words are rows of a sparse table with {words.dim:,} columns, which is "
            "too wide for an embedding; put a layer of span 1 first, as the recipe 2layer does"
        )
    keys = [words.key_of([word]) for word in extra_words]
    vectors = np.empty((known + len(keys), words.dim), np.float32)
    for start, block in row_blocks(words.table.stored):
        vectors[start : start + len(block)] = block
    vectors[known:] = words.look_up(keys).vectors
    return TrainableModel(vectors, text_model.steps, stack.span)
