"""Tables in memory.

pandas, polars, Dask, Arrow and a dict of lists all have named columns that `table[name]` gives, and
nothing more is asked of them. A Hugging Face data set needs nothing here: it yields dicts.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gramfold._corpus.columns import named_column
from gramfold._errors import UsageError

TABLE = "the given table"
_ARROW_ROWS = 1024


class Frame:
    def __init__(self, table: Any, keys: Iterable[Any]) -> None:
        self._table, self._keys = table, list(keys)
        self.names = [str(key) for key in self._keys]

    @classmethod
    def of(cls, table: Any) -> "Frame | None":
        """None if it is no table."""
        if hasattr(type(table), "collect_schema") and hasattr(type(table), "collect"):
            table = table.collect()  # polars' LazyFrame
        if isinstance(table, Mapping):
            return cls(table, table) if _has_equal_columns(table) else None
        if not hasattr(table, "columns") or getattr(table, "ndim", 2) == 1:  # Dask's Series
            return None
        is_arrow = hasattr(type(table), "column_names")  # whose `columns` are not their names
        return cls(table, table.column_names if is_arrow else table.columns)

    def _key(self, name: str) -> Any:
        found = named_column(name, self.names, TABLE)
        if self.names.count(found) > 1:
            raise UsageError(f"{TABLE} has two columns named {found!r}; rename one")
        return self._keys[self.names.index(found)]

    def column(self, name: str) -> Any:
        return self._table[self._key(name)]

    def index_labels(self) -> Iterable[Any] | None:
        """pandas' index, unless it only counts the rows."""
        if not hasattr(self._table, "iloc") or hasattr(type(self._table), "to_delayed"):
            return None
        index = self._table.index
        return None if index.equals(self._table.iloc[:, :0].reset_index(drop=True).index) else index

    def rows(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        keys, parts = list(map(self._key, names)), [self._table]
        if hasattr(type(self._table), "to_delayed"):
            parts = computed_parts(self._table[list(dict.fromkeys(keys))])  # type: ignore[assignment]
        for part in parts:
            for row in zip(*(values_of(part[key]) for key in keys), strict=True):
                yield dict(zip(names, row, strict=True))


def _has_equal_columns(table: Mapping[Any, Any]) -> bool:
    def is_column(values: Any) -> bool:
        is_listed = isinstance(values, Collection) or hasattr(values, "__array__")
        return is_listed and not isinstance(values, str | bytes | set)

    return all(map(is_column, table.values())) and len(set(map(len, table.values()))) == 1


def computed_parts(collection: Any) -> Iterator[Any]:
    return (part.compute() for part in collection.to_delayed())


def values_of(column: Any) -> Any:
    """A column's values as Python's own. Anything else is returned as it is."""
    if hasattr(type(column), "to_pylist"):  # Arrow would give scalars of its own
        starts = range(0, len(column), _ARROW_ROWS)
        slices = (column.slice(start, _ARROW_ROWS).to_pylist() for start in starts)
        return itertools.chain.from_iterable(slices)
    if getattr(column, "shape", ())[1:] == (1,):  # as scikit-learn passes a column on
        return column.reshape(-1)
    return column


def only_column(texts: Any) -> Iterator[Any]:
    """The texts of a list, a column, or a table that has only one column."""
    if frame := Frame.of(texts):
        if len(frame.names) > 1:
            listed = ", ".join(map(repr, frame.names[:10]))
            raise UsageError(f"expected one column of texts, not a table of {listed}; pass one")
        texts = frame.column(frame.names[0])
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        kind = "a string" if isinstance(texts, str) else type(texts).__name__
        raise UsageError(f"expected a list or one column of texts, not {kind}")
    values: Iterable[Any] = values_of(texts)
    return iter(values)  # an iterator, so that no text is taken for a path
