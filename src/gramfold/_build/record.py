"""The last step of a build or an update: the record that makes finished stages a model."""

import dataclasses
import importlib.metadata
import platform
import unicodedata
from typing import Any

import gramfold
from gramfold._build.session import Session
from gramfold._corpus.files import File
from gramfold._recipe import NEEDS_NEWER_READER, Recipe
from gramfold._stack.stack import Stack
from gramfold._store.sources import note_sources
from gramfold._store.store import FORMAT_VERSION
from gramfold._tokens.icu import breaker_version

_LIBRARIES = ("numpy", "scipy", "dask", "dask-ml", "zarr", "regex")


def model_record(recipe: Recipe, corpus: dict[str, Any], stack: Stack) -> dict[str, Any]:
    return {
        "recipe": dataclasses.asdict(recipe)
        | ({NEEDS_NEWER_READER: True} if stack.blended else {}),
        "corpus": corpus,
        "versions": {
            "gramfold": gramfold.__version__,
            "format": FORMAT_VERSION,
            "python": platform.python_version(),
            "unicode": unicodedata.unidata_version,
            **{name: importlib.metadata.version(name) for name in _LIBRARIES},
            **breaker_version(recipe.tokenizer),
        },
        **stack.to_record(),
    }


def save_model(
    session: Session,
    name: str,
    record: dict[str, Any],
    extends: str | None = None,
    start: File | None = None,
) -> None:
    """`extends` names the model whose text this one holds too. `start` is a file of vectors."""
    session.check_corpus_unchanged()
    session.claim.confirm()
    session.store.raise_format()
    sources = [(file.url, file.version) for file in [*session.source.files, start] if file]
    note_sources(session.store, name, sources, extends)
    session.store.save_model(name, record)
