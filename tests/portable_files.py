"""Take a portable file apart and put it together, as docs/formats.md describes it."""

import hashlib
import json
import zipfile


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {path: archive.read(path) for path in archive.namelist()}


def save(members, file="m.gramfold"):
    with zipfile.ZipFile(file, "w") as archive:
        for path, content in members.items():
            archive.writestr(path, content)
    return file


def records_of(members):
    return [path for path in members if path.count("/") == 2 and path.endswith("zarr.json")]


def with_record(members, path, change):
    """The members after `change(record)`, with a checksum that holds."""
    metadata = json.loads(members[path])
    record = metadata["attributes"]
    del record["checksum"]
    change(record)
    content = json.dumps(record, sort_keys=True).encode()
    record["checksum"] = hashlib.sha256(content).hexdigest()[:20]
    return members | {path: json.dumps(metadata).encode()}
