"""Rows of results that read well in a terminal and in a notebook."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from gramfold._base.errors import printable

# A spreadsheet removes a cell's quotes first. A lone sign, such as the token "-", is only text.
_FORMULA = re.compile(r'[\s"]*[=+\-@＝＋－＠].', re.DOTALL)


def format_cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return printable(str(value))


def shortened_line(text: str, most: int) -> str:
    """A text on one line, cut short if it is long."""
    line = re.sub(r"[\t\r\n]+", " ", text[:most])
    return line if len(text) <= most else f"{line}..."


def quoted(text: str, most: int = 60) -> str:
    """A user's text for a message: in quotes, and cut short if it is long."""
    return repr(shortened_line(text, most))


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name:.200}" for name in names[:most]) + more


def as_spreadsheet_text(cell: str) -> str:
    """A cell of a CSV or TSV file, with an apostrophe before what would be read as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def display_width(text: str) -> int:
    spacing = [char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf")]
    return len(spacing) + sum(unicodedata.east_asian_width(char) in "WF" for char in spacing)


class Table(list[tuple[Any, ...]]):
    """A list of tuples with column names."""

    def __init__(self, columns: Sequence[str], rows: Iterable[Sequence[Any]] = ()) -> None:
        super().__init__(map(tuple, rows))
        self.columns = tuple(columns)

    def to_records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(list(self), columns=list(self.columns))

    def _cells(self) -> list[list[str]]:
        return [list(map(format_cell, row)) for row in (self.columns, *self)]

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]
        return "\n".join(
            "  ".join(
                c + " " * (w - display_width(c)) for c, w in zip(row, widths, strict=True)
            ).rstrip()
            for row in cells
        )

    def _repr_html_(self) -> str:
        # The classes keep MathJax, in old and new versions, from reading $x$ as a formula.
        rows = [
            "".join(f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in row)
            for tag, row in zip(["th"] + ["td"] * len(self), self._cells(), strict=True)
        ]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
