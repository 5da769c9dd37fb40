"""Stream vectors into the formats of other tools."""

import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from gramfold._corpus.source import Source
from gramfold._errors import UsageError, human_size, warn
from gramfold._kernels.types import Array
from gramfold._model.layer import keys_of
from gramfold._model.model import Model, parts_of
from gramfold._model.parts import ModelParts
from gramfold._model.search import row_blocks
from gramfold._output import Location, add_to_npz, check_output, output_file, output_folder
from gramfold._recipe import EXPORT_FORMATS, one_of
from gramfold._store.arrays import StoredArray
from gramfold._store.folder import Folder
from gramfold._store.records import write_group
from gramfold._urls import is_local

_BY_SUFFIX = {".txt": "word2vec", ".vec": "word2vec", ".bin": "word2vec-binary"}
_PADDED_BYTES = 2**30
_ROWS = 2**13
_PROJECTOR_FILES = ("vectors.tsv", "metadata.tsv", "projector_config.pbtxt")
_PROJECTOR_CONFIG = (
    'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
)


@dataclass(frozen=True)
class _Rows:
    keys: Sequence[str]
    dim: int
    blocks: Iterable[Array]  # can be read once
    are_phrases: bool = False


def export(
    model: Model,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    layer: int | None = None,
    context: bool = False,
) -> int:
    """Write a layer's vectors, by default the top one's, and return how many there are.

    `format` is "npz", "word2vec", "word2vec-binary" or "projector" (a folder). Without it, .txt
    and .vec mean word2vec, .bin its binary form, and any other name npz. `context` writes the
    context vectors instead.
    """
    parts = parts_of(model)
    suffix = os.path.splitext(os.fspath(path))[1].lower()
    format = one_of("format", format or _BY_SUFFIX.get(suffix, "npz"), EXPORT_FORMATS)
    if suffix in (".gz", ".bz2", ".xz", ".zst"):
        raise UsageError(f"exports are not compressed; drop {suffix} from the name")
    check_output(path, parts.store.root.url)
    rows = _context_rows(model, layer) if context else _layer_rows(parts, layer)
    rows = replace(rows, blocks=_noting_zeros(rows))
    if format == "projector":
        _write_projector(rows, output_folder(path, parts.store.root.url, names=_PROJECTOR_FILES))
    else:
        with output_file(path, parts.store.root.url) as stream:
            if format == "npz":
                _write_npz(rows, stream)
            else:
                _write_word2vec(rows, stream, binary=format == "word2vec-binary")
    return len(rows.keys)


def _noting_zeros(rows: _Rows) -> Iterator[Array]:
    zeros = 0
    for block in rows.blocks:
        zeros += len(block) - int(block.any(axis=1).sum())
        yield block
    if zeros:
        warn(
            f"{zeros:,} of the {len(rows.keys):,} vectors are zero, for want of contexts, and "
            "other tools give NaN for their cosines; a higher --min-count leaves fewer"
        )


def _layer_rows(parts: ModelParts, layer: int | None) -> _Rows:
    stack = parts.stack_for(layer)
    if stack.span == 1:
        words = parts.word_lookup(layer)
        return _Rows(words.keys(), words.dim, words.blocks())
    return _Rows(
        keys_of(stack, parts.vocabulary),
        stack.width,
        (block for _, block in row_blocks(stack.output.matrix())),
        are_phrases=True,
    )


def _context_rows(model: Model, layer: int | None) -> _Rows:
    if layer not in (None, 0):
        raise UsageError("context vectors belong to layer 0; leave out --layer")
    vectors, recipe = model.context_vectors, model.recipe
    sides = ("left:", "right:") if recipe.sides == "separate" else ("",)
    words = [*model.words[: len(vectors) // len(sides) - recipe.edges], *["<EDGE>"] * recipe.edges]
    return _Rows([side + word for side in sides for word in words], vectors.shape[1], [vectors])


def _string_type(strings: Iterable[str], rows: int) -> np.dtype[Any]:
    """NumPy's fixed-width strings, unless they would lose or bloat the text."""
    longest = ""
    for string in strings:
        if string.endswith("\0"):
            raise UsageError(f"NumPy would drop the NUL from {string!r:.40}; use another format")
        longest = max(longest, string, key=len)
    if len(longest) > 1000 and (size := 4 * len(longest) * rows) > _PADDED_BYTES:
        raise UsageError(
            f".npz pads every key to the longest, {longest[:30]!r}..., and would take "
            f"{human_size(size)} to load; use another format, or drop such tokens with --min-count"
        )
    return np.dtype(f"<U{max(len(longest), 1)}")


def _write_npz(rows: _Rows, stream: IO[bytes]) -> None:
    count = len(rows.keys)
    kind, keys = _string_type(rows.keys, count), iter(rows.keys)
    batches = iter(lambda: list(itertools.islice(keys, 2**24 // kind.itemsize + 1)), [])
    with zipfile.ZipFile(stream, "w") as archive:
        add_to_npz(archive, "keys", (count,), kind, (np.array(each, kind) for each in batches))
        add_to_npz(archive, "vectors", (count, rows.dim), "<f4", rows.blocks)


def _joined(phrase: str) -> str:
    """A phrase without spaces, from which the tokens can be told again."""
    return phrase.replace("\\", "\\\\").replace("_", "\\_").replace(" ", "_")


def _numbers(rows: _Rows, separator: str) -> Iterator[bytes]:
    template = separator.join(["%.9g"] * rows.dim)  # nine digits give back the same float32
    return ((template % tuple(row.tolist())).encode() for block in rows.blocks for row in block)


def _write_word2vec(rows: _Rows, stream: IO[bytes], binary: bool) -> None:
    stream.write(f"{len(rows.keys)} {rows.dim}\n".encode())
    packed = (row.astype("<f4").tobytes() for block in rows.blocks for row in block)
    keys = map(_joined, rows.keys) if rows.are_phrases else rows.keys
    for key, values in zip(keys, packed if binary else _numbers(rows, " "), strict=True):
        stream.write(b"%b %b\n" % (key.encode(), values))


def _write_projector(rows: _Rows, folder: Folder) -> None:
    with folder.writing("vectors.tsv") as vectors, folder.writing("metadata.tsv") as labels:
        for key, values in zip(rows.keys, _numbers(rows, "\t"), strict=True):
            labels.write(key.encode() + b"\n")
            vectors.write(values + b"\n")
    with folder.writing("projector_config.pbtxt") as config:
        config.write(_PROJECTOR_CONFIG.encode())


def export_embedding(
    model: Model, source: Source, path: Location, pool: str, layer: int | None
) -> dict[str, Any]:
    """Embed text into a .npz file or a .zarr folder, and say how it went."""
    from gramfold._model.embedding import OutputColumns

    place = Folder.at(path)
    parts = parts_of(model)
    store, inputs = parts.store.root.url, [file.url for file in source.files]
    check_output(path, store, inputs)
    is_zarr = place.name.endswith(".zarr")
    if not is_zarr and os.path.splitext(place.name)[1] not in (".npz", ""):
        raise UsageError(f"cannot tell the format of {place}; end its name with .npz or .zarr")
    if is_zarr and (place.names() or place.is_file()):
        raise UsageError(f"{place} already exists; remove it, or choose another -o")
    text_model = parts.text_model(parts.stack_for(layer))
    beside = place.parent.url if is_local(place.url) and place.parent.exists() else None
    with OutputColumns(text_model.dim, pool, beside) as embedded:
        embedded.fill(text_model, source)
        words = np.array(list(embedded.words), object)
        arrays: dict[str, tuple[tuple[int, ...], Any, Iterable[Array]]] = {}
        for name, column in embedded.columns.items():
            arrays[name] = column.shape, column.dtype, column.blocks(_ROWS)
        if "tokens" in arrays:
            shape, _, ids = arrays["tokens"]
            kind = object if is_zarr else _string_type(words, shape[0])
            arrays["tokens"] = shape, kind, (words[block] for block in ids)
        if is_zarr:
            _write_zarr(place, arrays)
        else:
            with (
                output_file(path, store, inputs) as stream,
                zipfile.ZipFile(stream, "w") as archive,
            ):
                for name, array in arrays.items():
                    add_to_npz(archive, name, *array)
    counts = {key: getattr(embedded, key) for key in ("tokens", "unknown", "unknown_rate")}
    return {"rows": arrays["vectors"][0][0], "dim": text_model.dim, **counts}


def _write_zarr(place: Folder, arrays: dict[str, tuple[tuple[int, ...], Any, Any]]) -> None:
    try:
        for name, (shape, dtype, blocks) in arrays.items():
            kind = "str" if dtype is object else dtype.name
            target = StoredArray(place / name, "", shape, _ROWS, kind, compressed=kind == "str")
            target.create(("row", "dimension")[: len(shape)])
            for index, block in enumerate(blocks):
                target.write(index * _ROWS, block)
        write_group(place, {})  # last, so that a half-written folder does not open
    except BaseException:
        place.remove()
        raise
