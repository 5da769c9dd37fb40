"""The one module that knows old formats. It turns an old record into today's, in memory.

A model keeps the rules that it was built with. So a setting that an old record lacks does not get
today's default: it gets the value below, which says what the old release did. To add a setting,
add that value to its table.
"""

import re
from typing import Any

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
}
_OLD_READING: dict[str, Any] = {  # these stand in the record's `corpus`
    "exclude": [],
    "drop": [],
    "paragraphs": False,
}
# Format 2 put this key into some recipes, so that still older releases would refuse them.
_VERSION_MARK = "this model needs gramfold 0.3 or later"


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
        # In format 1 the vocabulary holds the text itself, and so is its own segment.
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
    }


def current_entry(record: dict[str, Any]) -> dict[str, Any]:
    """A row of an index. In format 1 a removed row is empty, and only an id tells of a file."""
    if not record or "file" in record:
        return record
    place = re.fullmatch(r"(.+?):(?![/\\])(.*:)?\d+(\.\d+)?", str(record["id"]))
    return record | {"file": place[1] if place else None, "kept": {}}
