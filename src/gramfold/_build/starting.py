"""What a user gives as the start of a build, checked before any work."""

from dataclasses import dataclass
from typing import Any

from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._files.folder import Folder
from gramfold._files.urls import canonical
from gramfold._model.model import Model, parts_of
from gramfold._model.parts import is_imported, open_store
from gramfold._pretrained.kernels import DEFAULT_WEIGHT
from gramfold._pretrained.sources import VectorSource, keyed_blocks, vector_source
from gramfold._pretrained.start import START, start_fields, start_stage_name
from gramfold._recipe import Recipe, real_number


@dataclass(frozen=True)
class GivenStart:
    source: VectorSource
    weight: float

    @classmethod
    def of(cls, start: Any, weight: Any, recipe: Recipe, corpus: Source) -> "GivenStart | None":
        if start is None:
            if weight is not None:
                raise UsageError("--start-weight needs --start; name a file of vectors with it")
            return None
        weight = real_number("--start-weight", DEFAULT_WEIGHT if weight is None else weight, 0, 1)
        if recipe.layers[0].span > 1:
            raise UsageError(
                f"--start needs a layer of single words, and the recipe {recipe.name!r} has none; "
                "use one such as refined or 2layer"
            )
        source = _source_of(start)
        if (file := source.file) and canonical(file.url) in _places_of(corpus):
            raise UsageError(
                f"the start {file.name} would also be read as text; move it out of the corpus, or "
                f"add --exclude {source.name}"
            )
        return cls(source, weight)


def _places_of(corpus: Source) -> set[str]:
    return {canonical(file.url) for file in corpus.files if file.version}


def _source_of(start: Any) -> VectorSource:
    if not isinstance(start, Model):
        if is_imported(start):
            return vector_source(start)
        if not (place := Folder.at(start)).exists():
            raise UsageError(
                f"the start {place} does not exist; give the path of a downloaded file"
            )
        if len(open_store(start).model_names()) > 1:
            raise UsageError(
                f"the start {place} holds several models; export the one to start from as a "
                ".gramfold file"
            )
        start = Model(start)
    name, words = start.name, parts_of(start).word_lookup(None, "a start")
    return VectorSource(name, lambda: keyed_blocks(words.keys(), words.blocks(), name))


def start_differences(record: dict[str, Any], given: GivenStart | None) -> list[str]:
    """How a stored model's start differs from the given one, in words."""
    stored = start_stage_name(record)
    if stored is None:
        return ["it has no start"] if given else []
    if given is None:
        return ["it has a start"]
    if record["start_weight"] != given.weight:
        return [f"start_weight is {record['start_weight']}, not {given.weight}"]
    is_same = stored == START.key([], start_fields(given.source, record["recipe"]["keep_case"]))
    return [] if is_same else ["it has another start"]
