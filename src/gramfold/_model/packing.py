"""Choose what of a model goes into its portable file.

Write a portable file (docs/portable-format.md).
"""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, digest, write_group, write_record
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Stage, StageRecord, stage_folder
from gramfold._model.contexts import StringGroup
from gramfold._model.lookup import has_features
from gramfold._model.migrate import FORMAT_VERSION
from gramfold._model.parts import ModelParts
from gramfold._model.stack import PhraseLayer, Stack

_CHUNK_BYTES = 2**22
_STRING_BYTES = 16  # a guess at a word's size, for the length of its chunks


@dataclass(frozen=True)
class Packed:
    """A stage as the file holds it: its record, and the arrays that are kept."""

    record: StageRecord
    arrays: Mapping[str, StoredArray | Array]


@dataclass(frozen=True, repr=False)
class _Zipping(Folder):
    """A folder in a zip that is being written. Its url is its path in the zip, from a slash."""

    archive: zipfile.ZipFile

    def __truediv__(self, name: str) -> "_Zipping":
        return replace(self, url=f"{self.url}/{name}")

    def read(self, name: str) -> None:
        """Nothing is there yet: each member is written once."""

    @contextlib.contextmanager
    def writing(self, name: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
        member = zipfile.ZipInfo((self / name).url[1:])  # undated, so equal models give equal files
        member.external_attr = 0o644 << 16
        with self.archive.open(member, "w") as stream:
            yield stream


def write_portable(
    stream: IO[bytes], version: int, name: str, record: dict[str, Any], stages: Mapping[str, Packed]
) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        root = _Zipping("", archive)
        write_group(root, {"gramfold_portable": version})
        for group in ("models", "stages"):
            write_group(root / group, {})
        write_record(root / "models" / name, record)
        for stage_name, stage in sorted(stages.items()):
            _write_stage(stage_folder(root, stage_name), stage)


def _write_stage(folder: Folder, stage: Packed) -> None:
    # The other fields describe the files of the store.
    dropped = ("plan", "stamp", "metadata")
    record = {key: value for key, value in stage.record.to_json().items() if key not in dropped}
    arrays = {name: _write_array(folder / name, values) for name, values in stage.arrays.items()}
    if "matrix/data" in arrays:
        encoding = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        write_group(folder / "matrix", {**encoding, "shape": record["sparse_shape"]})
    write_record(folder, {**record, "arrays": arrays})


def _write_array(folder: Folder, values: StoredArray | Array) -> dict[str, Any]:
    kind = "str" if values.dtype == object else values.dtype.name
    size = math.prod(values.shape) * (_STRING_BYTES if kind == "str" else values.dtype.itemsize)
    # Zarr pads the last chunk, so the chunks are made equally long.
    rows = max(1, math.ceil(len(values) / (size // _CHUNK_BYTES + 1)))
    is_compressed = values.dtype.kind != "f"  # floats do not shrink
    target = StoredArray(folder, "", values.shape, rows, kind, is_compressed)
    target.create(("row", "column")[: values.ndim])
    for start in range(0, len(values), rows):
        target.write(start, values[start : start + rows])
    layout = {"chunk_rows": rows, "kind": kind, "compressed": is_compressed}
    return {"shape": list(values.shape), **layout}


def write_model(parts: ModelParts, stream: IO[bytes]) -> None:
    """Every stage keeps its record. An array is left out unless it is named here."""
    record: dict[str, Any] = parts.record.to_json() | {"segments": [parts.stack.vocabulary.name]}
    groups = [record["stages"], *record["layers"]]
    names = dict.fromkeys(name for group in groups for name in group.values())
    stages = {name: Packed(parts.store.stage(name).record, {}) for name in names}
    for stage, arrays in _needed(parts.stack):
        kept = {name: stage.array(name) for name in arrays or stage.record.arrays}
        stages[stage.name] = Packed(stage.record, kept)
    if 1 in parts.spans and "uses" not in record["stages"]:
        identity = {"kind": "uses", "parents": [parts.stack.word_level().output.name]}
        record["stages"] = {**record["stages"], "uses": f"uses-{digest(identity)}"}
    if name := record["stages"].get("uses"):
        stages[name] = Packed(StageRecord("uses", complete=True), {"matrix": parts.use_map})
    write_portable(stream, FORMAT_VERSION, parts.name, record, stages)


def _needed(stack: Stack) -> list[tuple[Stage, tuple[str, ...]]]:
    """The stages that queries read, each with the arrays that they need, or () for all."""
    needed: list[tuple[Stage, tuple[str, ...]]] = [(stack.vocabulary, ("words", "counts"))]
    if isinstance(stack.layers[0], PhraseLayer):  # the table's rows are then the word vectors
        needed.append((stack.table, ()))
    if has_features(stack):
        string_groups = (each for each in stack.groups if isinstance(each.group, StringGroup))
        needed += [(each.counts, ("features",)) for each in string_groups]
    if stack.terms:
        needed.append((stack.terms, ()))
    for depth, stored in enumerate(stack.layers):
        # A first word layer's components are its context vectors, as large as its word vectors.
        projects = depth > 0 or isinstance(stored, PhraseLayer) or has_features(stack)
        if not stack.is_imported:
            needed.append((stored.stages["svd"], () if projects else ("singular_values",)))
        if "start" in stored.stages and has_features(stack):
            needed.append((stored.unrotated, ("matrix",)))  # for the case variants of a word
        roles = ("sample", "spelling", "rotation", "vectors")
        needed += [(stored.stages[role], ()) for role in roles if role in stored.stages]
    return needed
