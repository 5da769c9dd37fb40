"""The one module that knows old formats. It turns an old record into today's, in memory.

A model keeps the rules that it was built with. So a setting that an old record lacks does not get
today's default: it gets the value below, which says what the old release did. To add a setting,
add that value to its table.
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfold._base.errors import UsageError, warn
from gramfold._base.recipe import Recipe

if TYPE_CHECKING:
    from gramfold._engine.stage import Stage
    from gramfold._text.segments import Segment

FORMAT_VERSION = 3  # of stores, of portable files, and of the models' records in both
INDEX_FORMAT = 2

_OLD_RECIPE: dict[str, Any] = {
    "pool_case": False,
    "groups": [],
    "terms": [],
    "whiten": False,
}
_OLD_LAYER: dict[str, Any] = {
    "sweeps": 0,
    "spelling": 0.0,
    "sampling": "uniform",
    "check_spelling": False,
}
_OLD_READING: dict[str, Any] = {  # these stand in the record's `corpus`
    "exclude": [],
    "drop": [],
    "paragraphs": False,
}
# Format 2 put this key into some recipes, so that still older releases would refuse them.
_VERSION_MARK = "this model needs gramfold 0.3 or later"


def as_released(preset: Recipe, versions: dict[str, Any]) -> Recipe:
    """A preset as the release with these `versions` had it, for a repeat of that one's build."""
    if versions.get("format") == FORMAT_VERSION:
        return preset
    layers = [replace(layer, check_spelling=False) for layer in preset.layers]
    return preset.replace(whiten=False, layers=layers)


def check_format(place: object, kind: str, version: int, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise UsageError(
            f"{place} has {kind} format {version}, and this gramfold reads formats up to {newest}; "
            "upgrade gramfold to open it"
        )


def segment_names(vocabulary: "Stage") -> list[str]:
    """In format 1 the vocabulary holds the text itself, and so is its own segment."""
    return list(vocabulary.summary.get("segments", [vocabulary.name]))


def segment_arrays(stage: "Stage") -> dict[str, Any]:
    """Format 1 has its text as one page, whose words are the vocabulary, and lists no files."""
    arrays: dict[str, Any] = {name: stage.array(name) for name in stage.record.arrays}
    if "words" not in arrays:
        return arrays
    letters = np.frombuffer("\n".join([*arrays.pop("words")[:], ""]).encode(), np.uint8)
    return arrays | {
        "letters": letters,
        "pages": np.array([[0, 0, 0], [len(arrays["ids"]), len(arrays["counts"]), len(letters)]]),
        "file_records": np.empty(0, int),
        "file_fingerprints": np.empty(0, object),
    }


def current_segment(stage: "Stage") -> "Segment":
    from gramfold._text.segments import Segment  # it needs numba

    return Segment(stage, **segment_arrays(stage))


def warn_of_lost_words(first: "Stage") -> None:
    """Before text is added to a model whose first segment this is."""
    if "words" in first.record.arrays and (lost := first.summary["types"] - first.summary["words"]):
        uses = first.summary["tokens"] - int(first.array("counts")[:].sum())
        warn(
            f"this model's first text was stored in format 1, without its {lost:,} rarest words "
            f"({uses / first.summary['tokens']:.1%} of its tokens). Their uses there cannot count, "
            "so fewer of them enter the vocabulary than in a full build. To avoid that, build the "
            "model again from its text into a new store"
        )


def lacks_documents(segment: "Stage") -> bool:
    """Whether a release skipped PDF files for want of an extra that is no longer needed."""
    _, reasons = segment.summary.get("notes", {}).get("why skipped", (0, []))
    return any("'documents' extra" in reason for reason in reasons)


def current_record(record: dict[str, Any]) -> dict[str, Any]:
    """A model's record from a store or a portable file, as today's gramfold would have put it."""
    if "format" in record:
        return record
    recipe = _OLD_RECIPE | record["recipe"]
    recipe.pop(_VERSION_MARK, None)
    recipe["layers"] = [_OLD_LAYER | layer for layer in recipe["layers"]]
    return record | {
        "format": FORMAT_VERSION,
        "recipe": recipe,
        "corpus": _OLD_READING | record["corpus"],
        "segments": record.get("segments") or [record["stages"]["tokens"]],
    }


def current_manifest(record: dict[str, Any]) -> dict[str, Any]:
    """An index's manifest. The next change to the index writes all of it in today's format."""
    if record["gramfold_index"] > 1:
        return record
    return record | {
        "stemmer": None,
        "has_forms": False,
        "keep": [],
        "reading": _OLD_READING | {"text_field": record["text_field"]},
        "patterns": {},
        "has_titles": False,
        # The model's file may name paths and patterns. Without a checksum here, it is written anew.
        "checksums": {k: v for k, v in record["checksums"].items() if k != "model.gramfold"},
    }


def current_entry(record: dict[str, Any]) -> dict[str, Any]:
    """A row of an index. In format 1 a removed row is empty, and only an id tells of a file."""
    if not record or "file" in record:
        return record
    place = re.fullmatch(r"(.+?):(?![/\\])(.*:)?\d+(\.\d+)?", str(record["id"]))
    return record | {"file": place[1] if place else None, "kept": {}}
