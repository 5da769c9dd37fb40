"""The tables of a comparison beside its ranking, and their columns. Columns may only be added."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from gramfold._types import Array

MOST_ROWS = 500_000  # of a table with a row for each word and group; each takes 600 bytes here
COLUMNS = {
    "neighbors": ("word", "group", "neighbor", "lean", "low", "high"),
    "passages": (
        *("word", "group", "before", "use", "after", "file", "line"),
        *("source", "unit", "label", "numbering"),
    ),
    "trajectory": (
        *("word", "group", "from_first", "from_first_low", "from_first_high"),
        *("from_previous", "from_previous_low", "from_previous_high", "start", "baseline"),
    ),
    "gaps": ("word", "group", "reason"),
    "frequency": ("word", "group", "per_million", "log_ratio", "low", "high", "p", "q"),
    "axes": (
        *("word", "axis", "group", "position", "low", "high", "p", "q"),
        *("difference", "difference_low", "difference_high"),
    ),
}


def records(table: str, rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(COLUMNS[table], row, strict=True)) for row in rows]


def plain(values: Array) -> list[float | None]:
    """Numbers as JSON can hold them: None stands for NaN."""
    return [value if math.isfinite(value) else None for value in values.tolist()]
