"""A comparison's tables as CSV files that R and spreadsheets read alike."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from gramfold._compare.report.contents import Contents, Record
from gramfold._compare.tables import COLUMNS
from gramfold._errors import printable
from gramfold._table import as_spreadsheet_text

# The prefix keeps them off a user's own words.csv.
CSV_FILES = {table: f"report-{table}.csv" for table in ("words", *COLUMNS)}


def csv_files(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """An empty table gets its file too, so that none of an earlier report stays."""
    words = sorted(contents.flat_words(), key=lambda row: row["rank"])
    yield CSV_FILES["words"], _encoded(list(words[0]), words)
    for table, columns in COLUMNS.items():
        yield CSV_FILES[table], _encoded(columns, contents.data[table])


def _encoded(columns: Sequence[str], records: list[Record]) -> bytes:
    text = io.StringIO()
    # With all text in quotes, a semicolon or a tab in it cannot start a new cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record[column]) for column in columns] for record in records)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a legacy encoding


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()  # as R and spreadsheets spell it
    return as_spreadsheet_text(printable(value)) if isinstance(value, str) else value
