"""A study's results: as data, as text, and as one HTML file that works offline."""

import html
import io
import os
import re
import textwrap
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gramfold
from gramfold._files.folder import Folder
from gramfold._output import Location, output_folder
from gramfold._table import Table, format_cell

REPORT_FILES = ("report.html", "report.json")
_PLOTS = {
    "curves": ("dimension_curves", "Accuracy against the number of dimensions"),
    "correlations": ("correlation_histograms", "Correlations between dimensions"),
    "comparisons": ("pair_by_pair", "Word pair by word pair"),
}


@dataclass(repr=False)
class Report:
    """`data` is what report.json holds. `tables` are its summaries, the main one first."""

    title: str
    data: dict[str, Any]
    tables: dict[str, Table]
    notes: list[str]
    details: dict[str, Table] = field(default_factory=dict)
    _main: Table | None = None  # the main table with its blank columns, which programs may expect
    # A report that has these leads with its dimensions: a few in text, and all in the HTML file.
    _previews: dict[str, Table] = field(default_factory=dict)
    # What the study read, and what `save` therefore refuses to replace.
    _model: Location | None = None
    _inputs: tuple[Location, ...] = ()

    def to_pandas(self) -> Any:
        """The main table."""
        return (self._main or next(iter(self.tables.values()))).to_pandas()

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write report.html and report.json."""
        with output_folder(directory, self._model, self._inputs, REPORT_FILES) as output:
            self._write(output.staged)

    def _write(self, folder: Folder) -> None:
        folder.write_json("report.json", self.data)
        with folder.writing("report.html") as stream:
            stream.write(self._page().encode())

    def __repr__(self) -> str:
        tables = [f"{title}\n{table}" for title, table in self._in_text()]
        notes = [textwrap.fill(f"- {note}", 96, subsequent_indent="  ") for note in self.notes]
        return "\n\n".join([*tables, "\n".join(notes)])

    def _repr_html_(self) -> str:
        tables = [f"<h4>{html.escape(k)}</h4>{v._repr_html_()}" for k, v in self._in_text()]
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}<ul>{notes}</ul></div>'

    def _in_text(self) -> list[tuple[str, Table]]:
        return [*self._previews.items(), *self.tables.items()]

    def _page(self) -> str:
        import jinja2

        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters["cell"] = format_cell
        template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
        figures = {
            title: _svg(getattr(gramfold.plots, function)(self), key)
            for key, (function, title) in _PLOTS.items()
            if self.data.get(key)
        }
        return environment.from_string(template).render(
            report=self, previews=self._previews, figures=figures, version=gramfold.__version__
        )


def _svg(figure: Any, salt: str) -> str:
    import matplotlib

    drawing = io.StringIO()
    # Text stays text: the browser has fonts for scripts that matplotlib lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": salt, "text.usetex": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", metadata=blank)
    svg = drawing.getvalue()
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
