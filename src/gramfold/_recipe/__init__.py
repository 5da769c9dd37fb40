"""Validated settings: recipes, and the choices that the command and the library share."""

from gramfold._recipe.checks import one_of, real_number, whole_number
from gramfold._recipe.group import GroupSettings
from gramfold._recipe.layer import ROTATIONS, Layer
from gramfold._recipe.recipe import (
    NEEDS_NEWER_READER,
    PRESETS,
    TOKENIZERS,
    Recipe,
    differences,
    from_mapping,
)

SOLVERS = ("auto", "gram", "tsqr", "randomized")
INPUTS = ("auto", "stored", "implicit")
EXPORT_FORMATS = ("npz", "word2vec", "word2vec-binary", "projector", "csv", "parquet", "model2vec")

__all__ = [
    "EXPORT_FORMATS",
    "INPUTS",
    "NEEDS_NEWER_READER",
    "PRESETS",
    "ROTATIONS",
    "SOLVERS",
    "TOKENIZERS",
    "GroupSettings",
    "Layer",
    "Recipe",
    "differences",
    "from_mapping",
    "one_of",
    "real_number",
    "whole_number",
]
