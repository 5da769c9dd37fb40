"""New text's vectors: collected on disk as it is made, and then handed over or written out."""

import math
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from gramfold._corpus.reading import Notes
from gramfold._corpus.source import Source
from gramfold._kernels.types import Array
from gramfold._model.lookup import Origin
from gramfold._model.pooling import POOLS, Pooler
from gramfold._model.windows import TextModel
from gramfold._recipe import one_of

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

    def __init__(self, dim: int, pool: str, folder: str | None = None) -> None:
        self._pooler = None if one_of("pool", pool, POOLS) == "none" else Pooler(pool, dim)
        self.columns = {"vectors": Column(np.float32, (dim,), folder)}
        if self._pooler is None:
            kinds = {"tokens": np.int32, "lines": np.int64, "unknown": bool}
            self.columns |= {name: Column(kind, (), folder) for name, kind in kinds.items()}
        self.words: dict[str, int] = {}
        self.tokens = self.unknown = 0

    def __enter__(self) -> "OutputColumns":
        return self

    def __exit__(self, *_: object) -> None:
        for column in self.columns.values():
            column.close()

    @property
    def unknown_rate(self) -> float:
        return self.unknown / max(self.tokens, 1)

    def fill(self, model: TextModel, source: Source) -> None:
        notes = Notes()
        model.words.hold()
        for block in model.token_rows(source.pieces(notes), source.token_lists):
            self.tokens += len(block.tokens)
            unknown = block.origins != Origin.TABLE
            self.unknown += int(unknown.sum())
            if self._pooler:
                self.columns["vectors"].append(self._pooler.add(block))
                continue
            ids = [self.words.setdefault(token, len(self.words)) for token in block.tokens]
            self.columns["tokens"].append(np.array(ids))
            self.columns["unknown"].append(unknown)
            for name in ("vectors", "lines"):
                self.columns[name].append(getattr(block, name))
        notes.warn()


class Embedding(np.ndarray):
    """Vectors of tokens or lines: a NumPy array that also says what its rows are.

    `unknown_rate` is the share of tokens outside the vocabulary. Without pooling, `tokens`,
    `lines` (counted from 0) and `unknown` describe each row. Slices and results are plain arrays.
    """

    unknown_rate: float
    lines: Array
    unknown: Array
    _words: Array
    _token_ids: Array

    @property
    def tokens(self) -> Array:
        return self._words[self._token_ids]

    def __getitem__(self, selection: Any) -> Any:
        return np.asarray(self)[selection]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else np.asarray(array)

    def to_pandas(self) -> Any:
        import pandas

        frame = pandas.DataFrame(np.asarray(self))
        if not hasattr(self, "lines"):
            return frame.rename_axis("line")
        labels = {"line": self.lines, "token": self.tokens, "unknown": self.unknown}
        return frame.set_axis(pandas.MultiIndex.from_frame(pandas.DataFrame(labels)))


def embed(model: TextModel, source: Source, pool: str) -> Embedding:
    with OutputColumns(model.dim, pool) as output:
        output.fill(model, source)
        arrays = {name: column.to_array() for name, column in output.columns.items()}
    result = arrays["vectors"].view(Embedding)
    result.unknown_rate = output.unknown_rate
    if pool == "none":
        result.lines, result.unknown = arrays["lines"], arrays["unknown"]
        result._words, result._token_ids = np.array(list(output.words), object), arrays["tokens"]
    return result
