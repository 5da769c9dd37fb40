"""A comparison's result: as data, as text, and as files."""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gramfold._compare.page.render import render_page
from gramfold._compare.report import printing
from gramfold._compare.report.contents import Contents
from gramfold._compare.report.csv_files import CSV_FILES, csv_files
from gramfold._compare.tables import COLUMNS
from gramfold._errors import UsageError
from gramfold._files.folder import Folder
from gramfold._output import Location, output_folder
from gramfold._recipe import one_of

REPORT_FILES = (*CSV_FILES.values(), "report.json", "report.html")
# Where no row has a value for one of these, pandas would not know it for a number.
_MEASURES = (
    *("change", "relative_change", "baseline", "percentile", "p", "q", "low", "high"),
    *("log_ratio", "position", "difference", "difference_low", "difference_high"),
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. `data` is what report.json holds."""

    data: dict[str, Any]
    _model: Location
    _inputs: tuple[Location, ...]
    _command: tuple[str, ...] | None = field(default=None, compare=False)  # lacks --words and -o
    _find_uses: Callable[[str], Any] | None = field(default=None, compare=False)

    def to_pandas(self, table: str = "words") -> Any:
        """One table as a DataFrame.

        They are "words", "frequency", "axes", "neighbors", "passages", "trajectory" and "gaps".
        """
        import pandas

        if one_of("table", table, ("words", *COLUMNS)) == "words":
            frame = pandas.DataFrame(self._contents.flat_words())
        else:
            frame = pandas.DataFrame(self.data[table], columns=COLUMNS[table])
        return frame.astype({column: float for column in frame if column in _MEASURES})

    def uses(self, word: str) -> Any:
        """A DataFrame with a row for each use of a word: group, unit, source and vector.

        It reads the corpus again.
        """
        if self._find_uses is None:
            raise UsageError("this result has no text to read; get one from gramfold.compare")
        return self._find_uses(word)

    def save(self, directory: Location) -> None:
        """Write report.html, report.json and a CSV file of each table, whole or not at all."""
        with output_folder(directory, self._model, self._inputs, REPORT_FILES) as output:
            self._write(output.staged)

    def __repr__(self) -> str:
        return printing.as_text(self._contents)

    def _repr_html_(self) -> str:
        return printing.as_html(self._contents)

    @functools.cached_property
    def _contents(self) -> Contents:
        return Contents(self.data)

    def _write(self, folder: Folder) -> None:
        for name, content in self._files():
            with folder.writing(name) as stream:
                stream.write(content)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        yield from csv_files(self._contents)
        yield "report.json", json.dumps(self.data).encode()
        yield "report.html", render_page(self._contents, self._command).encode()
