"""New text's vectors: collected on disk as they are made, and then handed over or written out."""

import glob
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._base.recipe import one_of
from gramfold._base.table import quoted
from gramfold._base.types import Array
from gramfold._model.pooling import POOLS, Tally, TextModel, pooled_rows
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source

_IN_MEMORY_BYTES = 2**28


class Column:
    """An array that grows on disk."""

    def __init__(self, dtype: Any, row_shape: tuple[int, ...], folder: str | None) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = (0, *row_shape)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, rows: Array) -> None:
        self._file.write(np.ascontiguousarray(rows, self.dtype).tobytes())
        self.shape = (self.shape[0] + len(rows), *self.shape[1:])

    def blocks(self, rows: int) -> Iterator[Array]:
        self._file.seek(0)
        while content := self._file.read(rows * self.dtype.itemsize * math.prod(self.shape[1:])):
            yield np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])

    def to_array(self) -> Array:
        """In memory if it is small, and otherwise mapped from the file."""
        self._file.seek(0)
        if self.dtype.itemsize * math.prod(self.shape) > _IN_MEMORY_BYTES:
            return np.memmap(self._file, self.dtype, "r+", shape=self.shape)
        return np.fromfile(self._file, self.dtype).reshape(self.shape)

    def close(self) -> None:
        self._file.close()


class OutputColumns:
    """The columns of an embedded text. Without pooling, `tokens` holds indices into `words`."""

    def __init__(self, model: TextModel, pool: str, folder: str | None = None) -> None:
        self._model, self._pool = model, one_of("pool", pool, POOLS)
        self.columns = {"vectors": Column(np.float32, (model.dim,), folder)}
        if pool == "none":
            kinds = {"tokens": np.int32, "lines": np.int64, "unknown": bool}
            kinds |= {"spelled": bool} if model.words.can_spell else {}
            self.columns |= {name: Column(kind, (), folder) for name, kind in kinds.items()}
        self.words: dict[str, int] = {}
        self.tally = Tally()

    def __enter__(self) -> "OutputColumns":
        return self

    def __exit__(self, *_: object) -> None:
        for column in self.columns.values():
            column.close()

    def fill(self, pieces: Iterable[bytes], token_lists: bool) -> None:
        model, tally = self._model, self.tally
        model.words.hold()
        if self._pool != "none":
            for rows in pooled_rows(model, pieces, token_lists, self._pool, tally):
                self.columns["vectors"].append(rows)
                progress.tick(f"{tally.tokens:,} tokens")
            return
        for block in model.token_rows(pieces, model.rules(token_lists), tally):
            ids = [self.words.setdefault(token, len(self.words)) for token in block.tokens]
            for name, column in self.columns.items():
                column.append(np.array(ids) if name == "tokens" else getattr(block, name))
            progress.tick(f"{tally.tokens:,} tokens")


class Embedding(np.ndarray):
    """Vectors of tokens or lines: a NumPy array that also says what its rows are.

    `unknown_rate` is the share of tokens outside the vocabulary, and `spelled_rate` the share that
    got a vector from spelling alone. With pooling, `empty_rows` counts the rows of zeros, which
    stand for texts without a usable word. Without it, `tokens`, `lines` (counted from 0),
    `unknown` and `spelled` describe each row. Slices and results are plain arrays.
    """

    unknown_rate: float
    spelled_rate: float
    empty_rows: int
    lines: Array
    unknown: Array
    spelled: Array
    _labels: Any = None  # the index of the pandas object that held the texts
    _words: Array
    _token_ids: Array

    @property
    def tokens(self) -> Array:
        return self._words[self._token_ids]

    def __getitem__(self, selection: Any) -> Any:
        return np.asarray(self)[selection]

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Embedding) and source.shape == self.shape:  # a copy
            vars(self).update(vars(source))

    def __reduce__(self) -> Any:
        return _described, (np.asarray(self), vars(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else np.asarray(array)

    def to_pandas(self) -> Any:
        """A DataFrame of the rows. Texts that came from pandas keep their index."""
        import pandas

        frame = pandas.DataFrame(np.asarray(self))
        labels = self._labels
        if not hasattr(self, "lines"):
            return frame.rename_axis("line") if labels is None else frame.set_axis(labels)
        lines = pandas.Index(self.lines) if labels is None else labels[self.lines]
        levels = [lines.get_level_values(level) for level in range(lines.nlevels)]
        names = lines.names if any(lines.names) or len(levels) > 1 else ["line"]
        index = pandas.MultiIndex.from_arrays([*levels, self.tokens, self.unknown])
        return frame.set_axis(index.set_names([*names, "token", "unknown"]))


def _described(vectors: Array, attributes: dict[str, Any]) -> Embedding:
    embedding = vectors.view(Embedding)
    vars(embedding).update(attributes)
    return embedding


@progress.showing_if_long("embed")
def embed(model: TextModel, source: Source, pool: str, labels: Any = None) -> Embedding:
    """`labels` is a pandas index with an entry for each line."""
    source.check_script(model.words.vocabulary.rules.tokenizer)
    notes = Notes()
    with OutputColumns(model, pool) as output:
        output.fill(source.pieces(notes), source.token_lists)
        arrays = {name: column.to_array() for name, column in output.columns.items()}
    notes.warn()
    result, tally = arrays["vectors"].view(Embedding), output.tally
    result.unknown_rate = tally.unknown / max(tally.tokens, 1)
    result.spelled_rate = tally.spelled / max(tally.tokens, 1)
    result.empty_rows, result._labels = tally.empty, labels
    if pool == "none":
        result.lines, result.unknown = arrays["lines"], arrays["unknown"]
        result.spelled = arrays.get("spelled", np.broadcast_to(False, len(result)))
        result._words, result._token_ids = np.array(list(output.words), object), arrays["tokens"]
    return result


def refuse_single_line(texts: Any) -> None:
    is_text = isinstance(texts, str) and " " in texts and "://" not in texts
    if is_text and not glob.glob(os.path.expanduser(texts)) and not os.path.exists(texts):
        raise UsageError(f"there is no file {quoted(texts)}; put a line of text in a list")


def source_of(texts: Any, reading: Reading) -> Source:
    refuse_single_line(texts)
    return Source(texts, reading, guess_paths=False)


def labels_of(texts: Any) -> Any:
    """The index of a pandas Series or DataFrame, and None for anything else."""
    pandas = sys.modules.get("pandas")  # if it is not loaded, `texts` is none of its kinds
    return texts.index if pandas and isinstance(texts, pandas.Series | pandas.DataFrame) else None
