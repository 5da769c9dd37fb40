"""Context groups. A group is one kind of column of the word table, and each kind is one module."""

import importlib

from gramfold._contexts.group import ContextGroup
from gramfold._contexts.window import Window
from gramfold._recipe import Recipe


def context_groups(recipe: Recipe, words: int) -> list[ContextGroup]:
    """The window and then the recipe's other groups, for a vocabulary of this size."""
    others = [
        importlib.import_module(f"{__name__}.{settings.kind}").Group(settings, recipe, words)
        for settings in recipe.groups
    ]
    return [Window(recipe, words), *others]
