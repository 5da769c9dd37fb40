"""A comparison's result: as data, as text, and as files.

Fill the page's template with the wording, the scripts and the packed data.
"""

import base64
import functools
import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gramfold._base.errors import UsageError, printable
from gramfold._base.recipe import one_of
from gramfold._engine.folder import Folder
from gramfold._engine.local import for_shell
from gramfold._tools.compare import wording
from gramfold._tools.compare.contents import COLUMNS, CSV_FILES, Contents, Record, csv_files
from gramfold._tools.compare.groups import SIGNIFICANT
from gramfold._tools.outputs import Location, output_folder

_FOR_SCRIPTS = ("by", "within", "unit", "named", "ordered", "matched", "rare_words", "poles")

REPORT_FILES = (*CSV_FILES.values(), "report.json", "report.html")
# Where no row has a value for one of these, pandas would not know it for a number.
_MEASURES = (
    *("change", "relative_change", "baseline", "percentile", "p", "q", "low", "high"),
    *("log_ratio", "position", "difference", "difference_low", "difference_high"),
)


def render_page(contents: Contents, command: Sequence[str] | None) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    return environment.get_template("report.html.jinja").render(
        data=contents.data,
        labels=contents.labels,
        title=wording.title(contents),
        design=wording.design(contents),
        findings=wording.findings(contents),
        cautions=wording.cautions(contents),
        method=wording.method(contents),
        packed=_packed(_script_data(contents, command)),
    )


def _script_data(contents: Contents, command: Sequence[str] | None) -> dict[str, Any]:
    data = contents.data
    leans = [each | {"supported": contents.is_supported(each)} for each in data["neighbors"]]
    tables = {
        "words": list(contents.words.values()),
        "neighbors": leans,
        **{name: data[name] for name in ("passages", "trajectory", "gaps")},
        **{name: contents.by_strength(name) for name in ("frequency", "axes")},
    }
    return {key: data[key] for key in _FOR_SCRIPTS} | {
        "groups": [group | {"label": contents.labels[group["name"]]} for group in data["groups"]],
        "level": SIGNIFICANT,
        "needed_uses": wording.needed_uses(contents),
        "command": command and for_shell(*command),
        "tables": {name: _compact(records) for name, records in tables.items()},
    }


def _compact(records: list[Record]) -> dict[str, Any]:
    """The column names once, and no more digits than a page shows."""
    columns = list(records[0]) if records else []
    return {"columns": columns, "rows": [[_short(each[c]) for c in columns] for each in records]}


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.4g}")
    return value if rounded == SIGNIFICANT else rounded  # rounding must not make a q significant


def _packed(data: dict[str, Any]) -> str:
    """Compressed, so that the page can be sent by mail. It then holds no markup either."""
    text = json.dumps(data, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=4, mtime=0)).decode()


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
        return wording.as_text(self._contents)

    def _repr_html_(self) -> str:
        return wording.as_html(self._contents)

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
