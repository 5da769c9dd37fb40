"""Write a model, its vectors, or the vectors of new text, in the formats of other tools."""

import contextlib
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from gramfold._base.errors import UsageError, human_size, printable, warn
from gramfold._base.recipe import EXPORT_FORMATS, one_of
from gramfold._base.table import as_spreadsheet_text
from gramfold._engine.arrays import StoredArray, write_group
from gramfold._engine.claim import WORK_FOLDER
from gramfold._engine.folder import Folder
from gramfold._engine.urls import is_local
from gramfold._model.embedding import Column, OutputColumns
from gramfold._model.layer import KeyedRows, keyed_context_vectors
from gramfold._model.model import Model, load
from gramfold._model.pooling import merged
from gramfold._model.portable import SUFFIX
from gramfold._text.readers.options import Notes
from gramfold._text.source import Source
from gramfold._tools import model2vec
from gramfold._tools.outputs import (
    Location,
    Streamed,
    check_output,
    output_file,
    output_folder,
    write_npy,
)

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
    if format in ("projector", "word2vec", "word2vec-binary"):
        rows = _without_zeros(rows)
    if format == "projector":
        with output_folder(path, store, names=_PROJECTOR_FILES) as output:
            _write_projector(rows, output.staged)
        return len(rows.keys)
    with output_file(path, store) as stream:
        if format == "npz":
            vectors = (len(rows.keys), rows.dim), "<f4", rows.blocks()
            _write_npz({"keys": _strings(rows.keys), "vectors": vectors}, stream)
        elif format in ("csv", "parquet"):
            _write_table(rows, stream, is_csv=format == "csv")
        else:
            _write_word2vec(rows, stream, binary=format == "word2vec-binary")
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


def _strings(strings: Sequence[str], ids: Column | None = None, padded: bool = True) -> Streamed:
    """The strings, or those that `ids` picks. NumPy pads them, which must lose or bloat nothing."""
    rows = len(strings) if ids is None else ids.shape[0]
    kind, step = np.dtype(object), _ROWS
    if padded:
        if string := next((each for each in strings if each.endswith("\0")), None):
            raise UsageError(f"NumPy would drop the NUL from {string!r:.40}; use another format")
        longest = max(strings, key=len, default="")
        kind = np.dtype(f"<U{max(len(longest), 1)}")
        if len(longest) > 1000 and kind.itemsize * rows > _PADDED_BYTES:
            raise UsageError(
                f".npz pads every key to the longest, {longest[:30]!r}..., and would take "
                f"{human_size(kind.itemsize * rows)} to load; use another format, or drop such "
                "tokens with `min_count`"
            )
        step = 2**24 // kind.itemsize + 1
    if ids is None:
        return (rows,), kind, (strings[at : at + step] for at in range(0, rows, step))
    return (rows,), kind, map(np.array(strings, object).take, ids.blocks(step))


def _write_npz(arrays: dict[str, Streamed], stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.external_attr = 0o644 << 16
            if np.dtype(array[1]).kind == "U":  # padding shrinks a great deal, and floats do not
                member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as content:
                write_npy(content, array)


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


def _write_table(rows: KeyedRows, stream: IO[bytes], is_csv: bool) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    values = ((f"d{at}", "float32") for at in range(rows.dim))  # R would rename a bare number
    schema = pyarrow.schema([("key", "string"), *values])
    if is_csv:
        writer = pyarrow.csv.CSVWriter(stream, schema)
    else:
        writer = pyarrow.parquet.ParquetWriter(stream, schema, use_dictionary=False)
    keys = map(as_spreadsheet_text if is_csv else str, rows.keys)
    with writer:
        for block in rows.blocks():
            columns = [list(itertools.islice(keys, len(block))), *block.T]
            writer.write_table(pyarrow.table(columns, schema=schema))


def _write_projector(rows: KeyedRows, folder: Folder) -> None:
    with folder.writing("vectors.tsv") as vectors, folder.writing("metadata.tsv") as labels:
        for key, values in zip(rows.keys, _numbers(rows, "\t"), strict=True):
            label = as_spreadsheet_text(key)
            if label.startswith('"'):  # a CSV reader would take it for a cell of many lines
                label = '"' + label.replace('"', '""') + '"'
            labels.write(f"{label}\n".encode())
            vectors.write(values + b"\n")
    with folder.writing("projector_config.pbtxt") as config:
        config.write(_PROJECTOR_CONFIG.encode())


def export_embedding(
    model: Model, source: Source, path: Location, pool: str, layer: int | None, per: str = "line"
) -> dict[str, Any]:
    """Embed text into a .npz file or a .zarr folder, and say how it went."""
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
    pieces = (
        merged(_files_as_lines(source, notes, files)) if per == "file" else source.pieces(notes)
    )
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
        arrays: dict[str, Streamed] = {
            name: (column.shape, column.dtype, column.blocks(_ROWS))
            for name, column in output.columns.items()
        }
        if pool == "none":
            arrays["tokens"] = _strings(list(output.words), output.columns["tokens"], not is_zarr)
        if per == "file":
            arrays["files"] = _strings(files, padded=not is_zarr)
        if is_zarr:
            _write_zarr(arrays, folder.staged)
        else:
            _write_npz(arrays, stream)
    rows, dim = output.columns["vectors"].shape
    unknown_rate = output.tally.unknown / max(output.tally.tokens, 1)
    return {"rows": rows, "dim": dim, **asdict(output.tally), "unknown_rate": unknown_rate}


def _is_taken(place: Folder) -> bool:
    names = place.names()
    is_unfinished = WORK_FOLDER in names and "zarr.json" not in names
    return place.is_file() or bool(names and not is_unfinished)


def _files_as_lines(source: Source, notes: Notes, names: list[str]) -> Iterator[bytes]:
    """The text with one record for each file, whose name is added to `names`."""
    for text in source.texts(notes):
        names.append(printable(text.origin.name))
        for piece in text.pieces():
            yield piece.replace(b"\n", b"\r")  # which ends a line, but not a record
        yield b"\n"


def _write_zarr(arrays: dict[str, Streamed], place: Folder) -> None:
    for name, (shape, dtype, blocks) in arrays.items():
        kind = "str" if dtype.hasobject else dtype.name
        target = StoredArray(place / name, "", shape, _ROWS, kind, compressed=kind == "str")
        target.create(("row", "dimension")[: len(shape)])
        for index, block in enumerate(blocks):
            target.write(index * _ROWS, block)
    write_group(place, {})
