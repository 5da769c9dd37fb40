"""A study's results: as data, as text, and as one HTML file that works offline.

What both studies measure, in the form that reports and plots hold.
"""

import html
import io
import os
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import gramfold
from gramfold import diagnostics
from gramfold._base.table import Table, format_cell
from gramfold._base.types import Array
from gramfold._engine.blocks import Lazy, sum_blocks
from gramfold._engine.folder import Folder
from gramfold._tools.outputs import Location, output_folder

LEAST_ROWS = 5  # of a word in the sample, so that each fold can hold one
_EDGES = np.linspace(-8, 0, 65)

REPORT_FILES = ("report.html", "report.json")
_PLOTS = {
    "curves": ("dimension_curves", "Accuracy against the number of dimensions"),
    "correlations": ("correlation_histograms", "Correlations between dimensions"),
    "comparisons": ("pair_by_pair", "Word pair by word pair"),
}


def correlation_summary(vectors: Lazy) -> dict[str, Any] | None:
    """The mean and histogram of log10 |c| off the diagonal; None for a single dimension."""
    matrix = diagnostics.correlations(vectors)
    values = np.log10(np.maximum(np.abs(matrix[np.triu_indices(len(matrix), 1)]), 1e-16))
    if not len(values):
        return None
    counts = np.histogram(np.clip(values, _EDGES[0], 0), _EDGES)[0]
    return {"mean": float(values.mean()), "counts": counts.tolist(), "edges": _EDGES.tolist()}


def centre_counts(word_ids: Lazy, words: int) -> Array:
    """How many sampled n-grams are centred on each word."""
    counts: Array = sum_blocks(_count_centres, word_ids, words)
    return counts


def _count_centres(ngrams: Array, words: int) -> Array:
    return np.bincount(ngrams[:, ngrams.shape[1] // 2], minlength=words)


def comparison(
    first: str, second: str, scores: dict[str, Array], pairs: Sequence[Sequence[str]]
) -> dict[str, Any]:
    return {
        "first": first,
        "second": second,
        **diagnostics.sign_test(scores[first], scores[second])._asdict(),
        "gain": float(100 * (scores[first] - scores[second]).mean()),
        "pairs": [list(pair) for pair in pairs],
        "first_scores": scores[first].tolist(),
        "second_scores": scores[second].tolist(),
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
