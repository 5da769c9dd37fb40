"""Zarr groups whose attributes hold one checksummed record."""

import hashlib
import json
from typing import Any

from gramfold._errors import DamageError, ReplacedError, UnseenStoreError
from gramfold._files.folder import Folder


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def write_group(folder: Folder, attributes: dict[str, Any]) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    folder.write_json("zarr.json", metadata)


def write_record(folder: Folder, record: dict[str, Any]) -> None:
    write_group(folder, {**record, "checksum": digest(record)})


def read_record(folder: Folder, stage: str) -> dict[str, Any] | None:
    try:
        metadata = folder.read_json("zarr.json")
        if metadata is None:
            return None
        record = dict(metadata["attributes"])
        if record.pop("checksum") == digest(record):
            return record
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise DamageError(f"{folder / 'zarr.json'} is altered", stage)


def stage_names(record: dict[str, Any]) -> list[str]:
    """Every stage that a model points to."""
    groups = [record["stages"], *record["layers"]]
    names = [name for group in groups for name in group.values()]
    return list(dict.fromkeys([*record.get("segments", []), *names]))


def missing(place: Folder, stage: str, state: str = "is missing") -> DamageError:
    """The error for a stage, or a file in it, that is not there: lost, or pruned on purpose."""
    problem, folder = f"{place} {state}", place
    while folder.name not in (stage, ""):
        folder = folder.parent
    if folder.name and folder.read("zarr.json") is None:
        root = folder.parent.parent
        if not root.exists():
            return UnseenStoreError(f"this process cannot see {root}", stage)
        models = root / "models"
        records = [read_record(models / name, "") for name in models.names()]
        if not any(stage in stage_names(record) for record in records if record):
            return ReplacedError(problem, stage)
    return DamageError(problem, stage)
