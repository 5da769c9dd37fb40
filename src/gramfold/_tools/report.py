"""Results as data, as text and as one offline page; and what the two studies of focality share."""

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
from types import SimpleNamespace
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

_LEAST_ROWS = 5  # of a word in the sample, so that each fold can hold one
SIGNIFICANCE = 0.01  # of a sign test, as in the paper
_EDGES = np.linspace(-8, 0, 65)
_PANEL_INCHES = 3.3  # at which a plot's text has its natural size on a telephone


def correlation_summary(vectors: Lazy) -> dict[str, Any] | None:
    """The mean and histogram of log10 |c| off the diagonal; None for a single dimension."""
    matrix = diagnostics.correlations(vectors)
    values = np.log10(np.maximum(np.abs(matrix[np.triu_indices(len(matrix), 1)]), 1e-16))
    if not len(values):
        return None
    counts = np.histogram(np.clip(values, _EDGES[0], 0), _EDGES)[0]
    return {"mean": float(values.mean()), "counts": counts.tolist(), "edges": _EDGES.tolist()}


def is_sampled(word_ids: Lazy, words: int) -> Array:
    """Whether each word is the centre of enough sampled phrases to be one of a pair."""
    return np.asarray(sum_blocks(_count_centres, word_ids, words) >= _LEAST_ROWS)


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


def is_better(compared: dict[str, Any]) -> bool:
    """Whether the first side of a `comparison` wins by more than chance."""
    return bool(compared["wins"] > compared["losses"] and compared["p"] < SIGNIFICANCE)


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
    _template: str
    _page_values: dict[str, Any] = field(default_factory=dict)

    def to_pandas(self) -> Any:
        """The main table, as a DataFrame."""
        return next(iter(self.tables.values())).to_pandas()

    def _summary(self) -> list[str]:
        return [self.title, self.data["answer"], *self.data["notes"]]

    def _tables(self) -> list[tuple[str, Table]]:
        return [(title, _without_blanks(table)) for title, table in self.tables.items()]

    def _page(self) -> str:
        values = {"title": self.title, "data": self.data, **self._page_values}
        values["tables"] = {title: table for title, table in self._tables() if table}
        return render_page(
            Path(__file__).with_name("pages") / self._template,
            **values,
            plots=_panels(self.data),
            significance=SIGNIFICANCE,
            version=gramfold.__version__,
        )


def _without_blanks(table: Table) -> Table:
    """The table without the rows and columns that hold no figure."""
    rows = [row for row in table if any(value is not None for value in row[1:])]
    kept = [at for at in range(len(table.columns)) if any(row[at] is not None for row in rows)]
    return Table([table.columns[at] for at in kept], [[row[at] for at in kept] for row in rows])


def _panels(data: dict[str, Any]) -> dict[str, list[str]]:
    """Each panel of each plot as a drawing of its own, so that a narrow page can stack them."""
    from gramfold import plots

    def drawn(plot: Any, key: str, parts: Iterable[Any]) -> list[str]:
        figures = (plot(SimpleNamespace(data={key: part})) for part in parts if part)
        return [_svg(figure, f"{key}{at}") for at, figure in enumerate(figures)]

    histograms = ({name: each} for name, each in data["correlations"].items())
    return {
        "curves": drawn(plots.dimension_curves, "curves", [data.get("curves")]),
        "comparisons": drawn(plots.pair_by_pair, "comparisons", zip(data["comparisons"])),
        "correlations": drawn(plots.correlation_histograms, "correlations", histograms),
    }


def _svg(figure: Any, salt: str) -> str:
    import matplotlib

    drawing = io.StringIO()
    figure.set_size_inches(_PANEL_INCHES, _PANEL_INCHES)
    # Text stays text: the browser has fonts for scripts that matplotlib lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": salt, "text.usetex": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", metadata=blank)
    svg = re.sub(r'<g id="[^"]*"', "<g", drawing.getvalue())  # every drawing has the same ids
    return re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
