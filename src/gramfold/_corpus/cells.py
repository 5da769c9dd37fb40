"""The value of a table's cell as text, and what counts as missing."""

from typing import Any

# As R, pandas, Excel and databases write a missing value.
MISSING_WORDS = frozenset(["NA", "#N/A", "N/A", "n/a", "NaN", "nan", "<NA>", "NaT", "NULL"])


class Unquoted(str):
    """One of the `MISSING_WORDS`, written without the quotes that would make it a text."""


def is_null(value: Any) -> bool:
    """None, or the missing value of NumPy or pandas."""
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Unquoted) else value.strip()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # a column of whole numbers turns into floats once one is missing
    return "" if is_null(value) else str(value).strip()


def label_text(value: Any) -> str:
    """As `cell_text`, but empty for a word that stands for a missing value."""
    return "" if isinstance(value, Unquoted) else cell_text(value)
