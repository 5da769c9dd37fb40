"""Zarr groups whose attributes hold one checksummed record."""

import hashlib
import json
from typing import Any

from gramfold._errors import DamageError
from gramfold._store.folder import Folder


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
    except (ValueError, KeyError, TypeError):
        pass
    raise DamageError(f"{folder / 'zarr.json'} is altered", stage)
