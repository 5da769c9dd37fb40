"""Write a model, its vectors, or the vectors of new text, in the formats of other tools."""

import contextlib
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from gramfold._base.errors import UsageError, human_size, printable, warn
from gramfold._base.recipe import EXPORT_FORMATS, one_of
from gramfold._base.table import as_spreadsheet_text
from gramfold._base.types import Array
from gramfold._engine.arrays import StoredArray, write_group
from gramfold._engine.claim import WORK_FOLDER
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._model.layer import KeyedRows
from gramfold._model.model import Model, load
from gramfold._model.portable import SUFFIX
from gramfold._model.queries import keyed_context_vectors
from gramfold._text.readers.options import CHUNK_BYTES, Notes
from gramfold._text.source import Source
from gramfold._tools import model2vec
from gramfold._tools.outputs import Location, add_to_npz, check_output, output_file, output_folder

if TYPE_CHECKING:
    from gramfold._model.embedding import OutputColumns

_Arrays = dict[str, tuple[tuple[int, ...], Any, Iterable[Array]]]  # shape, type and blocks, by name
_BY_SUFFIX = {
    "": "npz",
    SUFFIX: SUFFIX,
    ".npz": "npz",
    ".txt": "word2vec",
    ".vec": "word2vec",
    ".bin": "word2vec-binary",
    ".csv": "csv",
    ".parquet": "parquet",
}
_PADDED_BYTES = 2**30
_ROWS = 2**13
_PROJECTOR_FILES = ("vectors.tsv", "metadata.tsv", "projector_config.pbtxt")
_PROJECTOR_CONFIG = (
    'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
)


def export(
    model: Any,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    layer: int | None = None,
    context: bool = False,
) -> int:
    """Write a layer's vectors, by default the top one's. `model` is a Model, or what `load` opens.

    A name that ends in .gramfold gives the portable file: the whole model, which `load` opens,
    without the corpus. Otherwise `format` is "npz", "word2vec", "word2vec-binary", "csv" or
    "parquet". Without it the name's ending decides: .txt and .vec mean word2vec, and .bin its
    binary form. `context` writes the context vectors instead.

    Two formats are folders. "projector" is for TensorBoard. "model2vec" gives weighted pooling of
    the known words in model2vec and sentence-transformers, without spelling, terms or phrases.

    Returns
    -------
    int
        The number of vectors that were written.
    """
    model = load(model)
    store, format = model._contents.location, _format_of(path, format)
    if format == SUFFIX:
        if layer is not None or context:
            raise UsageError(
                f"a {SUFFIX} file holds the whole model; leave out `layer` and `context`"
            )
        with output_file(path, store) as stream:
            model._write_portable(stream)
        return len(model.layers[-1].keyed_rows().keys)
    if format == "model2vec":
        if context:
            raise UsageError("model2vec pools word vectors; leave out `context`")
        words = model._word_layer("model2vec", layer).words
        with output_folder(path, store, names=model2vec.FILES) as output:
            model2vec.write_model2vec(words, output.staged)
        return len(words.vocabulary)
    if context and layer not in (None, 0):
        raise UsageError("context vectors belong to layer 0; leave out `layer`")
    rows = keyed_context_vectors(model._contents) if context else model._layer(layer).keyed_rows()
    if format == "projector":
        with output_folder(path, store, names=_PROJECTOR_FILES) as output:
            rows = _without_zeros(rows)
            _write_projector(rows, output.staged)
        return len(rows.keys)
    with output_file(path, store) as stream:
        if format in ("word2vec", "word2vec-binary"):
            rows = _without_zeros(rows)
            _write_word2vec(rows, stream, binary=format == "word2vec-binary")
        else:
            {"npz": _write_npz, "csv": _write_csv, "parquet": _write_parquet}[format](rows, stream)
    return len(rows.keys)


def _format_of(path: Location, format: str | None) -> str:
    suffix = os.path.splitext(Folder.at(path).name)[1].lower()
    if suffix in (".gz", ".bz2", ".xz", ".zst"):
        raise UsageError(f"exports are not compressed; drop {suffix} from the name")
    if format is not None:
        return one_of("format", format, EXPORT_FORMATS)
    if suffix not in _BY_SUFFIX:
        raise UsageError(
            f"{suffix} names no format of vectors; end the name with one of "
            f"{', '.join(filter(None, _BY_SUFFIX))}, or give `format`"
        )
    return _BY_SUFFIX[suffix]


def advice_on(model: Model, path: Location, format: str | None, layer: int | None) -> str:
    """What the user of an export should know of it, if anything."""
    if format == "model2vec":
        words = model._word_layer("model2vec", layer).words
        return model2vec.advice_on(words, has_phrases=model.layers[-1].span > 1)
    if _format_of(path, format) == "word2vec" and not model.recipe.keep_case:
        return "Its words are in lower case, so spaCy's `init vectors` needs --attr LOWER."
    return ""


def _without_zeros(rows: KeyedRows) -> KeyedRows:
    """For tools that take cosines. They would give NaN for a word that has no contexts."""
    is_kept = np.concatenate([block.any(axis=1) for block in rows.blocks()])
    if is_kept.all():
        return rows
    warn(
        f"{np.count_nonzero(~is_kept):,} of the {len(is_kept):,} vectors are zero, for want of "
        "contexts, and are left out"
    )
    keys = list(itertools.compress(rows.keys, is_kept))
    return KeyedRows(keys, rows.dim, lambda: (block[block.any(axis=1)] for block in rows.blocks()))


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
            f"{human_size(size)} to load; use another format, or drop such tokens with `min_count`"
        )
    return np.dtype(f"<U{max(len(longest), 1)}")


def _write_npz(rows: KeyedRows, stream: IO[bytes]) -> None:
    count = len(rows.keys)
    kind, keys = _string_type(rows.keys, count), iter(rows.keys)
    batches = iter(lambda: list(itertools.islice(keys, 2**24 // kind.itemsize + 1)), [])
    with zipfile.ZipFile(stream, "w") as archive:
        add_to_npz(archive, "keys", (count,), kind, (np.array(each, kind) for each in batches))
        add_to_npz(archive, "vectors", (count, rows.dim), "<f4", rows.blocks())


def _without_spaces(keys: Iterable[str]) -> Iterator[str]:
    """Words as they are, and each phrase or term in a form from which its tokens can be told."""
    words = set()  # all of them come before the first term
    for key in keys:
        if " " not in key:
            words.add(key)
            yield key
            continue
        joined = key.replace("\\", "\\\\").replace("_", "\\_").replace(" ", "_")
        while joined in words:
            joined += "_"
        yield joined


def _numbers(rows: KeyedRows, separator: str) -> Iterator[bytes]:
    template = separator.join(["%.9g"] * rows.dim)  # nine digits give back the same float32
    return ((template % tuple(row.tolist())).encode() for block in rows.blocks() for row in block)


def _write_word2vec(rows: KeyedRows, stream: IO[bytes], binary: bool) -> None:
    stream.write(f"{len(rows.keys)} {rows.dim}\n".encode())
    packed = (row.astype("<f4").tobytes() for block in rows.blocks() for row in block)
    keys = _without_spaces(rows.keys)
    for key, values in zip(keys, packed if binary else _numbers(rows, " "), strict=True):
        stream.write(b"%b %b\n" % (key.encode(), values))


def _column_names(dim: int) -> list[str]:
    return ["key", *(f"d{index}" for index in range(dim))]  # R would rename a bare number


def _in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _write_csv(rows: KeyedRows, stream: IO[bytes]) -> None:
    stream.write(",".join(_column_names(rows.dim)).encode() + b"\n")
    for key, values in zip(rows.keys, _numbers(rows, ","), strict=True):
        stream.write(b"%b,%b\n" % (_in_quotes(as_spreadsheet_text(key)).encode(), values))


def _write_parquet(rows: KeyedRows, stream: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    types = [pyarrow.string(), *[pyarrow.float32()] * rows.dim]
    schema, keys = pyarrow.schema(zip(_column_names(rows.dim), types, strict=True)), iter(rows.keys)
    with pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=False) as writer:
        for block in rows.blocks():
            columns = [list(itertools.islice(keys, len(block))), *block.T]
            writer.write_table(pyarrow.table(columns, schema=schema))


def _write_projector(rows: KeyedRows, folder: Folder) -> None:
    with folder.writing("vectors.tsv") as vectors, folder.writing("metadata.tsv") as labels:
        for key, values in zip(rows.keys, _numbers(rows, "\t"), strict=True):
            label = as_spreadsheet_text(key)
            # A CSV reader takes an opening quote for the start of a cell of many lines.
            labels.write((_in_quotes(label) if label.startswith('"') else label).encode() + b"\n")
            vectors.write(values + b"\n")
    with folder.writing("projector_config.pbtxt") as config:
        config.write(_PROJECTOR_CONFIG.encode())


def export_embedding(
    model: Model, source: Source, path: Location, pool: str, layer: int | None, per: str = "line"
) -> dict[str, Any]:
    """Embed text into a .npz file or a .zarr folder, and say how it went."""
    from gramfold._model.embedding import OutputColumns

    place = Folder.at(path)
    store, inputs = model._contents.location, [file.url for file in source.files]
    check_output(path, store, inputs)
    is_zarr = place.name.endswith(".zarr")
    if not is_zarr and os.path.splitext(place.name)[1] not in (".npz", ""):
        raise UsageError(f"cannot tell the format of {place}; end its name with .npz or .zarr")
    if is_zarr and _is_taken(place):
        raise UsageError(f"{place} already exists; remove it, or choose another output")
    if per == "file" and pool == "none":
        raise UsageError("`per='file'` needs a way to pool; add `pool='weighted'`")
    source.check_script(model.recipe.tokenizer)
    text_model, notes = model._text_model(pool, layer), Notes()
    files: list[str] = []
    pieces = _files_as_lines(source, notes, files) if per == "file" else source.pieces(notes)
    beside = place.parent.url if is_local(place.url) and place.parent.exists() else None
    with contextlib.ExitStack() as opened:
        # The place is claimed first, so that one that cannot be written is refused at once.
        if is_zarr:
            folder = opened.enter_context(output_folder(path, store, inputs, ["zarr.json"]))
        else:
            stream = opened.enter_context(output_file(path, store, inputs))
        output = opened.enter_context(OutputColumns(text_model, pool, beside))
        output.fill(pieces, source.token_lists)
        notes.warn()
        if pool != "none" and per == "line":
            notes.warn_of_empty_rows()
        arrays = _arrays_of(output, files if per == "file" else None, is_zarr)
        if is_zarr:
            _write_zarr(folder.staged, arrays)
        else:
            with zipfile.ZipFile(stream, "w") as archive:
                for name, array in arrays.items():
                    add_to_npz(archive, name, *array)
    rows, dim = output.columns["vectors"].shape
    unknown_rate = output.tally.unknown / max(output.tally.tokens, 1)
    return {"rows": rows, "dim": dim, **asdict(output.tally), "unknown_rate": unknown_rate}


def _is_taken(place: Folder) -> bool:
    names = place.names()
    is_unfinished = WORK_FOLDER in names and "zarr.json" not in names
    return place.is_file() or bool(names and not is_unfinished)


def _files_as_lines(source: Source, notes: Notes, names: list[str]) -> Iterator[bytes]:
    """The text with one record for each file, whose name is added to `names`."""
    batch = bytearray()  # many small files are tokenised together
    for text in source.texts(notes):
        names.append(text.origin.name)
        for piece in text.pieces():
            batch += piece.replace(b"\n", b"\r")  # which ends a line, but not a record
            if len(batch) >= CHUNK_BYTES:
                yield bytes(batch)
                batch.clear()
        batch += b"\n"
    yield bytes(batch)


def _arrays_of(output: "OutputColumns", files: list[str] | None, is_zarr: bool) -> _Arrays:
    arrays: _Arrays = {
        name: (column.shape, column.dtype, column.blocks(_ROWS))
        for name, column in output.columns.items()
    }
    if "tokens" in arrays:
        shape, _, ids = arrays["tokens"]
        words = np.array(list(output.words), object)
        kind = object if is_zarr else _string_type(words, shape[0])
        arrays["tokens"] = shape, kind, (words[block] for block in ids)
    if files is not None:
        names = np.array(list(map(printable, files)), object)
        kind = object if is_zarr else _string_type(names, len(names))
        blocks = (names[start : start + _ROWS] for start in range(0, len(names), _ROWS))
        arrays["files"] = names.shape, kind, blocks
    return arrays


def _write_zarr(place: Folder, arrays: _Arrays) -> None:
    for name, (shape, dtype, blocks) in arrays.items():
        kind = "str" if dtype is object else dtype.name
        target = StoredArray(place / name, "", shape, _ROWS, kind, compressed=kind == "str")
        target.create(("row", "dimension")[: len(shape)])
        for index, block in enumerate(blocks):
            target.write(index * _ROWS, block)
    write_group(place, {})
