"""Read a portable file: one model's part of a store in a zip (docs/portable-format.md).

Check that the records of a portable file describe one model, before a query trusts them.

People send these files to each other, and a checksum says nothing of whoever wrote it.

The arrays of a portable file. A chunk unpacks to no more than its share of memory.
"""

import contextlib
import json
import math
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from gramfold._base.errors import DamageError, UnseenStoreError, UsageError
from gramfold._base.recipe import Layer, Recipe
from gramfold._base.table import shortened_line
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, StoredSparse
from gramfold._engine.folder import Folder
from gramfold._engine.stage import Stage
from gramfold._engine.urls import is_local
from gramfold._model.migrate import FORMAT_VERSION
from gramfold._model.store import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


HOW_TO_REPLACE = "Get a whole copy, or export the model again"

MOST_PARTS = 1000  # layers and groups; far beyond any use
_STRING_BYTES = 64  # what Python needs for one, beside its letters
_VALUE_BYTES = {"float16": 2, "float32": 4, "float64": 8, "int32": 4, "int64": 8, "uint64": 8}
_NUMBER = (int, float)
_UPDATE = {"of": str, "added_tokens": int, "new_words": int, "moved": dict}

SUFFIX = ".gramfold"
# A local file up to this size is checked whole when it is opened, which takes a fifth of a second
# at most. Every file's members are also checked as they are read.
_CHECKED_AT_ONCE = 2**28
# Most of a real file is floats, which are not compressed. So this is many times what one needs.
_MEMORY_FOR_ANY_FILE, _MEMORY_PER_BYTE = 2**26, 32
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)

_START = re.compile(rb"PK\x03\x04.{26}zarr\.json", re.DOTALL)
_VECTOR_FILES = {
    "word vectors in word2vec format": rb"(\xef\xbb\xbf)?\d+ \d+ *\r?\n",
    "word vectors in GloVe format": rb"\S+( -?\d+\.\d+(e-?\d+)?){3}",
    "NumPy arrays": rb"(?s)PK\x03\x04.{26}\w+\.npy",
}
_MEMBER_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field
_ROOM_FOR_EXTRA = 64  # bytes; ours is a zip64 field of 20
_LACKED = {
    "counts": "co-occurrence counts",
    "table": "weighted co-occurrence counts",
    "inputs": "input matrix",
    "svd": "context vectors",
    "refined": "context vectors",
    "svd1": "rows before rotation",
}


class DamagedFileError(DamageError):
    def __str__(self) -> str:
        return f"{self.problem}. {HOW_TO_REPLACE}"


@dataclass(frozen=True)
class PortableArray(StoredArray):
    letters_per_string: int = 0  # the most that a chunk's strings may have on average
    below: int | None = None  # for indices into another array, the length of that one

    def damaged(self, key: str, problem: str) -> DamageError:
        return DamagedFileError(f"{self.folder / key} {problem}", "")

    def read_file(self, key: str) -> bytes:
        stored = super().read_file(key)
        if self.compressed and not self._unpacks_to_its_size(stored[:-4]):
            problem = "is truncated or altered (it does not unpack to its stated size)"
            raise self.damaged(key, problem)
        return stored

    def _unpacks_to_its_size(self, packed: bytes) -> bool:
        """Zarr's codecs would allocate whatever the chunk asks for."""
        value_bytes = self.letters_per_string if self.kind == "str" else self.dtype.itemsize
        most = self.chunk_rows * math.prod(self.shape[1:]) * value_bytes
        unpacker = zstd.ZstdDecompressor()
        try:
            content = unpacker.decompress(packed, max_length=most + 1)
        except zstd.ZstdError:
            return False
        if not unpacker.eof or unpacker.unused_data:
            return False
        # Strings begin with their number.
        return self.kind != "str" or int.from_bytes(content[:4], "little") == self.chunk_rows

    def read_chunk(self, chunk: int) -> Array:
        rows = super().read_chunk(chunk)
        if not self._has_possible_values(rows):
            problem = "is truncated or altered (a value is impossible)"
            raise self.damaged(self.chunk_key(chunk), problem)
        return rows

    def _has_possible_values(self, chunk: Array) -> bool:
        if self.kind == "str":
            return True
        if self.dtype.kind == "f":
            return bool(np.isfinite(chunk).all())
        return bool(chunk.min() >= 0 and (self.below is None or chunk.max() < self.below))


class InconsistencyError(ValueError):
    pass


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise InconsistencyError(problem)


def _require_fields(record: Any, **types: Any) -> None:
    for key, kind in types.items():
        require(isinstance(record.get(key), kind), f"a record lacks a valid {key!r}")


def unpacked_bytes(stage: Stage) -> int:
    """What the stage's arrays take in memory. Each must have a layout that can be read."""
    total = 0
    for name, entry in stage.record.arrays.items():
        shape, rows, kind = entry.shape, entry.chunk_rows, entry.kind
        is_counted = all(type(each) is int and each >= 0 for each in [*shape, rows])
        is_valid = is_counted and len(shape) in (1, 2) and 1 <= rows <= max(shape[0], 1)
        is_valid = is_valid and entry.compressed is not kind.startswith("float")
        require(is_valid and all(shape[1:]), f"{stage.name}/{name} has an impossible layout")
        total += math.prod(shape) * (_STRING_BYTES if kind == "str" else _VALUE_BYTES[kind])
    return total


def _shape(stage: Stage, name: str, kind: str, *expected: int | None) -> tuple[int, ...]:
    """The shape of an array that must be there. None stands for any length."""
    require(name in stage.record.arrays, f"{stage.name}/{name} is missing")
    array = stage.array(name)
    pairs = zip(array.shape, expected, strict=False)
    fits = array.ndim == len(expected) and all(want in (None, has) for has, want in pairs)
    require(fits and array.kind.startswith(kind), f"{stage.name}/{name} has a wrong shape or type")
    return array.shape


def check_model(record: dict[str, Any], recipe: Recipe, stages: dict[str, Stage]) -> None:
    _require_fields(record, recipe=dict, corpus=dict, versions=dict)
    _require_fields(record["recipe"], name=str, seed=int)
    _require_fields(record["corpus"], fingerprint=str)
    if "update" in record["corpus"]:
        _require_fields(record["corpus"]["update"], **_UPDATE)
    for stage in stages.values():
        _require_fields(vars(stage.record), kind=str, summary=dict, seconds=_NUMBER)
    by_role = {role: stages[name] for role, name in record["stages"].items()}
    words = _check_vocabulary(by_role["tokens"])
    if "counts" not in by_role:
        _check_imported(record, recipe, stages, words)
        return
    has_features = not any(layer.sweeps for layer in recipe.layers) and any(
        group.kind != "position" for group in recipe.groups
    )
    width = word_width = _check_columns(by_role, recipe, words, has_features)
    span = 1
    for depth, (layer, names) in enumerate(zip(recipe.layers, record["layers"], strict=True)):
        own = {role: stages[name] for role, name in names.items()}
        projects = depth > 0 or layer.span > 1 or has_features
        width = _check_layer(layer, own, words, layer.span // span * width if projects else None)
        if "start" in own:
            is_highest = layer.span == 1 and all(
                each.span > 1 for each in recipe.layers[depth + 1 :]
            )
            require(is_highest, "its start is in the wrong layer")
            width = _check_blended(own, words, width, has_features)
        span, word_width = layer.span, width if layer.span == 1 else word_width
    if terms := by_role.get("terms"):
        _require_fields(terms.summary, terms=int)
        _shape(terms, "keys", "str", terms.summary["terms"])
        _shape(terms, "matrix", "float", terms.summary["terms"], word_width)
    if recipe.layers[0].span == 1 or "uses" in by_role:
        _shape(by_role["uses"], "matrix", "float", word_width, word_width)


def _check_imported(
    record: dict[str, Any], recipe: Recipe, stages: dict[str, Stage], words: int
) -> None:
    """Other people's vectors have no counts of contexts, and one layer without an SVD."""
    roles = [sorted(each) for each in (record["stages"], *record["layers"])]
    spans = [layer.span for layer in recipe.layers]
    require(roles == [["tokens", "uses"], ["vectors"]] and spans == [1], "a stage is missing")
    counts_from = stages[record["stages"]["tokens"]].summary.get("counts_from")
    require(counts_from in ("source", "order", "nothing"), "its counts have no origin")
    vectors = stages[record["layers"][0]["vectors"]]
    _require_fields(vectors.summary, dim=int)
    _, dim = _shape(vectors, "matrix", "float", words, vectors.summary["dim"])
    _shape(stages[record["stages"]["uses"]], "matrix", "float", dim, dim)


def _check_vocabulary(vocabulary: Stage) -> int:
    summary = vocabulary.summary
    _require_fields(summary, tokens=int, types=int, words=int)
    require(0 < summary["words"] <= summary["tokens"] < 2**63, "its counts of words are impossible")
    _shape(vocabulary, "words", "str", summary["words"])
    return _shape(vocabulary, "counts", "int", summary["words"])[0]


def _check_columns(
    by_role: dict[str, Stage], recipe: Recipe, words: int, has_features: bool
) -> int:
    """Return the width of the word table."""
    width = 0
    for index, group in enumerate([None, *recipe.groups]):
        counts = by_role[f"counts-{index}" if index else "counts"]
        rows, columns = counts.record.sparse_shape
        is_valid = rows == words and type(columns) is int and 0 <= columns < 2**31
        require(is_valid, f"{counts.name} has a wrong shape")
        if has_features and group and group.kind != "position":
            _shape(counts, "features", "str", columns)
        width += columns
    if recipe.layers[0].span > 1:  # the table's rows are then the word vectors
        table = by_role["table"]
        require([*table.record.sparse_shape] == [words, width], f"{table.name} has a wrong shape")
        _shape(table, "matrix/indptr", "int", words + 1)
        _shape(table, "matrix/data", "float", *_shape(table, "matrix/indices", "int", None))
    return width


def _check_layer(layer: Layer, own: dict[str, Stage], words: int, inputs: int | None) -> int:
    """Return the layer's width. `inputs` is that of its input, if queries pass through it."""
    summary = own["svd"].summary
    _require_fields(summary, dim=int, solver=str)
    require(all(isinstance(each, _NUMBER) for each in summary.get("losses", [])), "a loss is wrong")
    require("losses" in summary or "residual" in summary, "a layer lacks its residual")
    [dim] = _shape(own["svd"], "singular_values", "float", summary["dim"])
    if inputs is not None:
        _shape(own["svd"], "components", "float", dim, inputs)
    rows = words
    if layer.span > 1:
        rows, _ = _shape(own["sample"], "matrix", "int", None, layer.span)
    if "rotation" in own:
        _require_fields(own["rotation"].summary, iterations=int, converged=bool)
        _shape(own["rotation"], "matrix", "float", dim, dim)
    if "spelling" in own:
        [ngrams] = _shape(own["spelling"], "keys", "uint64", None)
        _shape(own["spelling"], "ngram_vectors", "float", ngrams, dim)
    if "start" not in own:
        _shape(own["vectors"], "matrix", "float", rows, dim)
    return dim


def _check_blended(own: dict[str, Stage], words: int, own_dim: int, has_features: bool) -> int:
    """Return the width of a layer that has a start."""
    blended, summary = own["vectors"], own["vectors"].summary
    _require_fields(
        summary, dim=int, start=str, coverage=_NUMBER, shared_words=int, other_words=int
    )
    _require_fields(blended.record.parameters, weight=_NUMBER)
    for word, cosine in summary["most_moved"]:
        require(isinstance(word, str) and isinstance(cosine, _NUMBER), "a moved word is wrong")
    _, dim = _shape(blended, "matrix", "float", words, summary["dim"])
    _shape(blended, "other_words", "str", summary["other_words"])
    _shape(blended, "other_matrix", "float", summary["other_words"], dim)
    _shape(blended, "map", "float", own_dim, dim)
    _shape(blended, "offset", "float", dim)
    if "rotation" in blended.record.arrays:
        _shape(blended, "rotation", "float", dim, dim)
    require("svd1" in own, "a stage is missing")
    if has_features:
        _shape(own["svd1"], "matrix", "float", words, own_dim)
    return dim


def _damaged(file: Folder, detail: str) -> DamagedFileError:
    return DamagedFileError(f"{file} is truncated or altered ({detail})", "")


class _Member(NamedTuple):
    offset: int  # of its header
    size: int
    checksum: int


@dataclass(frozen=True, repr=False)
class _Archived(Folder):
    """A folder inside the file, for reading. It keeps no file open, so tasks can carry it."""

    file: Folder
    members: Mapping[str, _Member] = field(compare=False)
    prefix: str = ""

    def __truediv__(self, name: str) -> "_Archived":
        return replace(self, url=super().__truediv__(name).url, prefix=f"{self.prefix}{name}/")

    def read(self, name: str) -> bytes | None:
        return bytes(self.content(name)) if self.prefix + name in self.members else None

    def content(self, name: str) -> memoryview:
        path = self.prefix + name
        if (member := self.members.get(path)) is None:
            raise _damaged(self.file, f"{path} is missing")
        most = _MEMBER_HEADER.size + len(path.encode()) + _ROOM_FOR_EXTRA + member.size
        stored = self.file.parent.read_range(self.file.name, member.offset, member.offset + most)
        if stored is None:
            raise UnseenStoreError(f"this process cannot see {self.file}", "")
        header = _MEMBER_HEADER.unpack_from(stored[:64].ljust(_MEMBER_HEADER.size))
        content = memoryview(stored)[_MEMBER_HEADER.size + sum(header) :][: member.size]
        is_named = stored.startswith(path.encode(), _MEMBER_HEADER.size)
        if not is_named or zlib.crc32(content) != member.checksum:
            raise _damaged(self.file, f"the checksum of {path} fails")
        return content

    def files(self) -> dict[str, dict[str, Any]]:
        return {
            path.removeprefix(self.prefix): {"size": member.size}
            for path, member in self.members.items()
            if path.startswith(self.prefix)
        }

    def names(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.files()})


@dataclass(frozen=True)
class _PortableStage(Stage):
    """A stage of which the file may hold only the record."""

    file: Folder
    letters_per_string: int = 0
    words: int = 0  # of the model

    def array(self, name: str) -> StoredArray:
        if name not in self.record.arrays:
            raise lacking(self.file, _LACKED.get(self.record.kind, "copy of the corpus"))
        array = vars(super().array(name))
        return PortableArray(
            **array, letters_per_string=self.letters_per_string, below=self._bound(name)
        )

    def _bound(self, name: str) -> int | None:
        """For an array of indices, the length of what they point into."""
        if name == "matrix/indices":
            return int(self.record.sparse_shape[1])
        if name == "matrix/indptr":
            return int(self.record.arrays["matrix/data"].shape[0]) + 1
        is_sample = name == "matrix" and self.record.arrays[name].kind.startswith("int")
        return self.words if is_sample else None

    def sibling(self, name: str) -> Stage:
        raise lacking(self.file, "copy of the corpus")

    def sparse(self) -> StoredSparse:
        self.array("matrix/data")  # names what is lacking
        matrix = super().sparse()
        if (np.diff(matrix.indptr[:]) < 0).any():
            raise _damaged(self.file, f"the rows of {self.name} are out of order")
        return matrix


def lacking(file: Folder, what: str) -> UsageError:
    return UsageError(
        f"{file} has no {what}: a {SUFFIX} file holds only what queries need, and nothing from "
        "which the corpus could be read back; open the model's store for this"
    )


class PortableStore(Store):
    """A portable file, read as a store of one model."""

    root: _Archived
    how_to_repair = HOW_TO_REPLACE

    def __init__(self, location: str | os.PathLike[str]) -> None:
        file = Folder.at(location)
        _refuse_other_kinds(file)
        self.root = _Archived(file.url, file, _list_members(file))
        if (version := _version_of(self.root)) > FORMAT_VERSION:
            raise UsageError(
                f"{file} has portable format {version}, and this gramfold reads formats up to "
                f"{FORMAT_VERSION}; upgrade gramfold to open it"
            )
        if is_local(file.url) and self.root.size() <= _CHECKED_AT_ONCE:
            for path in self.root.members:
                self.root.content(path)
        try:
            self._stages = self._checked_stages()
        except DamagedFileError:
            raise
        except DamageError as error:
            raise _damaged(file, error.problem) from None
        except _MALFORMED as error:
            is_worded = isinstance(error, InconsistencyError | UsageError)
            detail = shortened_line(str(error), 200) if is_worded else "a record is malformed"
            raise _damaged(file, detail) from None

    def _checked_stages(self) -> dict[str, Stage]:
        names = self.model_names()
        require(len(names) == 1, "it does not hold exactly one model")
        parsed = self.model_record(names[0])
        record = json.loads(json.dumps(parsed.to_json()))
        parts = len(record["layers"]) + len(record["stages"])
        require(parts <= MOST_PARTS, f"it has more than {MOST_PARTS:,} layers and groups")
        require(record["segments"] == [record["stages"]["tokens"]], "it names a corpus")
        stages = {name: self._find_stage(name) for name in parsed.stage_names}
        memory = _MEMORY_FOR_ANY_FILE + _MEMORY_PER_BYTE * self.root.size()
        fits = sum(map(unpacked_bytes, stages.values())) <= memory
        require(fits, "its arrays are far larger than a file of its size can hold")
        arrays = [stage.array(name) for stage in stages.values() for name in stage.record.arrays]
        for array in arrays:
            require(array.ndim == 1 or array.kind != "str", "it has a table of strings")
            self._require_chunks(array)
        check_model(record, parsed.recipe, stages)
        letters = memory // sum(len(array) for array in arrays if array.kind == "str")
        words = stages[record["stages"]["tokens"]].summary["words"]
        return {
            name: _PortableStage(stage.folder, name, stage.record, self.root.file, letters, words)
            for name, stage in stages.items()
        }

    def _find_stage(self, name: str) -> Stage:
        if (found := Stage.find(self.root, name)) is None:
            raise _damaged(self.root.file, f"stages/{name} is missing")
        return found

    def _require_chunks(self, array: StoredArray) -> None:
        chunk_bytes = array.chunk_rows * math.prod(array.shape[1:]) * array.dtype.itemsize
        for chunk in range(-(-len(array) // array.chunk_rows)):
            path = f"{cast(_Archived, array.folder).prefix}c/{chunk}" + "/0" * (array.ndim - 1)
            require(path in self.root.members, f"{path} is missing")
            has_its_size = array.compressed or self.root.members[path].size == chunk_bytes + 4
            require(has_its_size, f"{path} has a wrong size")

    def stage(self, name: str) -> Stage:
        return self._stages[name]

    def damage(self, name: str, thorough: bool = True) -> list[DamageError]:
        stage, folder = self.stage(name), self.root / "stages" / name
        try:
            for path in folder.files():
                folder.content(path)
            if "matrix/data" in stage.record.arrays:
                stage.sparse()
        except DamagedFileError as error:
            return [error]
        return [error for each in stage.record.arrays for error in stage.array(each).damage()]

    def note_damage(self, name: str) -> None:
        """No build repairs a portable file, so there is nobody to tell."""


def _version_of(root: _Archived) -> int:
    with contextlib.suppress(*_MALFORMED, OverflowError):
        return int(json.loads(bytes(root.content("zarr.json")))["attributes"]["gramfold_portable"])
    raise UsageError(f"{root} is a zip, but no {SUFFIX} file; if it holds a store, unzip it")


def _head(file: Folder) -> bytes:
    return file.parent.read_range(file.name, 0, 256) or b""


def is_portable(location: str | os.PathLike[str]) -> bool:
    """Whether this is a file that is named, or begins, as a portable file."""
    file = Folder.at(location)
    if not file.is_file():
        return False
    return file.name.lower().endswith(SUFFIX) or bool(_START.match(_head(file)))


def _refuse_other_kinds(file: Folder) -> None:
    head = _head(file)
    for kind, start in _VECTOR_FILES.items():
        if re.match(start, head):
            raise UsageError(
                f"{file} holds {kind}, not a model; give a store or a {SUFFIX} file, or "
                "give the file the ending of its format"
            )
    if not is_portable(file.url):
        remedy = "unzip it if it holds one" if head[:2] == b"PK" else "gramfold build makes one"
        raise UsageError(f"{file} is not a {SUFFIX} file, and not a gramfold store; {remedy}")


def _list_members(file: Folder) -> dict[str, _Member]:
    try:
        with file.parent.open(file.name) as stream, zipfile.ZipFile(stream) as archive:
            listed, size = archive.infolist(), stream.seek(0, os.SEEK_END)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise _damaged(file, "it has no valid table of contents") from None
    if not all(0 <= each.header_offset < size for each in listed):
        raise _damaged(file, "a part is missing")
    if sum(each.file_size for each in listed) > size:
        raise _damaged(file, "its members are cut short, or were compressed by another program")
    return {each.filename: _Member(each.header_offset, each.file_size, each.CRC) for each in listed}
