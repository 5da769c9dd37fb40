"""A model's function as a trainable PyTorch module. Only `Model.to_torch` imports this."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from gramfold._base.errors import UsageError
from gramfold._base.types import Array
from gramfold._linalg.projection import GRAM_COLUMNS, Projection
from gramfold._model.lookup import Rows
from gramfold._model.pooling import TextModel

Tensor: TypeAlias = Any  # torch is optional, so its types are not checked


def _linear(matrix: Array) -> Any:
    """The map from x to x·matrix."""
    # skip_init leaves the user's stream of random numbers where it was.
    linear = torch.nn.utils.skip_init(torch.nn.Linear, *matrix.shape, bias=False)
    linear.weight = torch.nn.Parameter(torch.tensor(matrix.T, dtype=torch.float32).contiguous())
    return linear


def _unit_rows(rows: Tensor, floor: float = 0.0) -> Tensor:
    """Rows no longer than `floor` become zero and pass back no gradient, rather than a huge one."""
    lengths = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows / torch.where(lengths > floor, lengths, torch.inf)


class PhraseModule(torch.nn.Module):  # type: ignore[misc]
    """Set pieces side by side, project, renormalise, rotate and renormalise."""

    def __init__(self, fitted: Projection) -> None:
        super().__init__()
        self.normalize, self.floor = fitted.normalize, fitted.noise_floor
        self.projection = _linear(fitted.matrix(np.float32))
        self.rotation = None if fitted.rotation is None else _linear(fitted.rotation)

    def forward(self, pieces: Tensor) -> Tensor:
        """From (..., n·pieces, d) to (..., n, k)."""
        rows = self.projection(pieces.flatten(-2).unflatten(-1, (-1, self.projection.in_features)))
        if self.normalize:
            rows = _unit_rows(rows, self.floor)
        if self.rotation is not None:
            rows = self.rotation(rows)
            if self.normalize:
                rows = _unit_rows(rows)
        return rows


class TrainableModel(torch.nn.Module):  # type: ignore[misc]
    """Token ids to vectors: an embedding of the words, and the phrase layers above it.

    A word model maps ids of any shape (...) to (..., dim), as `torch.nn.Embedding` does. A phrase
    model maps (..., span) to (..., dim). A negative id is a slot of zeros.
    """

    def __init__(self, word_vectors: Array, steps: Sequence[Projection], span: int) -> None:
        """The module takes over `word_vectors`, and training changes them in place."""
        super().__init__()
        self.span = span
        self.words = torch.nn.Embedding.from_pretrained(
            torch.from_numpy(word_vectors), freeze=False
        )
        self.layers = torch.nn.Sequential(*map(PhraseModule, steps))

    def forward(self, ids: Tensor) -> Tensor:
        if self.span > 1 and ids.shape[-1:] != (self.span,):
            raise UsageError(
                f"this module takes phrases of {self.span} token ids, so the last axis must have "
                f"length {self.span}, but the ids have the shape {tuple(ids.shape)}"
            )
        vectors = self.words(ids.clamp(min=0)) * (ids >= 0).unsqueeze(-1)
        return self.layers(vectors).squeeze(-2) if self.span > 1 else vectors


def trainable_module(model: TextModel, extra_words: Iterable[str]) -> Any:
    words = model.words
    if words.table.is_sparse and words.dim > GRAM_COLUMNS:
        raise UsageError(
            f"this model's words are rows of a sparse table with {words.dim:,} columns, which is "
            "too wide for an embedding; put a layer of span 1 first, as the recipe 2layer does"
        )
    extra = words.look_up([words.key_of([word]) for word in extra_words]).vectors
    vectors = Rows(*words.word_parts, extra).copy()
    return TrainableModel(vectors, model.steps, model.span)
