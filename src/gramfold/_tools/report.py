"""A study's results: as data, as text, and as one HTML file that works offline.

What both studies measure, in the form that reports and plots hold.
"""

import abc
import base64
import gzip
import html
import io
import json
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import gramfold
from gramfold import diagnostics
from gramfold._base.errors import printable
from gramfold._base.table import Table, format_cell
from gramfold._base.types import Array
from gramfold._engine.blocks import Lazy, sum_blocks
from gramfold._engine.folder import Folder
from gramfold._tools.outputs import Location, output_folder

LEAST_ROWS = 5  # of a word in the sample, so that each fold can hold one
_EDGES = np.linspace(-8, 0, 65)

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


@dataclass(frozen=True, repr=False)
class Report(abc.ABC):
    """What `compare`, `focality` or `reproduce` found. `data` is what report.json holds.

    A subclass gives the sentences, the tables and the page. This class prints and saves them.
    """

    FILES: ClassVar[tuple[str, ...]] = ("report.json", "report.html")  # the page appears last

    data: dict[str, Any]
    # What was read, and what `save` therefore refuses to replace.
    _model: Location | None = None
    _inputs: tuple[Location, ...] = ()

    @abc.abstractmethod
    def to_pandas(self) -> Any:
        """The main table, as a DataFrame."""

    @abc.abstractmethod
    def _summary(self) -> Iterable[str]:
        """The sentences that are printed above the tables."""

    @abc.abstractmethod
    def _tables(self) -> Iterable[tuple[str, Table]]:
        """The tables to print, each after its title. An empty one is left out."""

    @abc.abstractmethod
    def _page(self) -> str:
        """The content of report.html, from `render_page`."""

    def _files(self) -> Iterator[tuple[str, bytes]]:
        """The name and the content of each of `FILES`."""
        yield "report.json", json.dumps(self.data).encode()
        yield "report.html", self._page().encode()

    def save(self, directory: Location) -> None:
        """Write report.html and report.json, and any CSV files, whole or not at all."""
        with output_folder(directory, self._model, self._inputs, self.FILES) as output:
            self._write(output.staged)

    def _write(self, folder: Folder) -> None:
        for name, content in self._files():
            with folder.writing(name) as stream:
                stream.write(content)

    def __repr__(self) -> str:
        lines = [textwrap.fill(line, 100, subsequent_indent="  ") for line in self._summary()]
        tables = [f"{title}\n{table}" for title, table in self._tables() if table]
        return printable("\n\n".join(["\n".join(lines), *tables]))

    def _repr_html_(self) -> str:
        lines = "<br>".join(html.escape(printable(line)) for line in self._summary())
        tables = "".join(
            f"<h4>{html.escape(printable(title))}</h4>{table._repr_html_()}"
            for title, table in self._tables()
            if table
        )
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{tables}</div>'


def render_page(template: Path, **values: Any) -> str:
    """Fill a Jinja template, which may include its neighbours. Users' text stays text."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["cell"] = format_cell
    return environment.get_template(template.name).render(values)


def packed(data: Any) -> str:
    """JSON for a page's script, compressed so that the page can be mailed. It holds no markup."""
    text = json.dumps(data, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=4, mtime=0)).decode()


@dataclass(frozen=True, repr=False, kw_only=True)
class Study(Report):
    """The result of `focality` or `reproduce`. `tables` are its summaries, the main one first."""

    title: str
    tables: dict[str, Table]
    notes: list[str]
    details: dict[str, Table] = field(default_factory=dict)
    _main: Table | None = None  # the main table with its blank columns, which programs may expect
    # A report that has these leads with its dimensions: a few in text, and all in the HTML file.
    _previews: dict[str, Table] = field(default_factory=dict)

    def to_pandas(self) -> Any:
        """The main table, as a DataFrame."""
        return (self._main or next(iter(self.tables.values()))).to_pandas()

    def _summary(self) -> list[str]:
        return self.notes

    def _tables(self) -> list[tuple[str, Table]]:
        return [*self._previews.items(), *self.tables.items()]

    def _page(self) -> str:
        figures = {
            title: _svg(getattr(gramfold.plots, function)(self), key)
            for key, (function, title) in _PLOTS.items()
            if self.data.get(key)
        }
        return render_page(
            Path(__file__).with_name("report.html.jinja"),
            report=self,
            previews=self._previews,
            figures=figures,
            version=gramfold.__version__,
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
