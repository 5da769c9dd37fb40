"""A comparison's result: as data, as text, and as one HTML file that works offline."""

import html
import json
import statistics
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gramfold
from gramfold._compare.groups import SIGNIFICANT, unit_name
from gramfold._compare.labels import LINE
from gramfold._compare.tables import COLUMNS
from gramfold._errors import UsageError, printable
from gramfold._files.folder import Folder
from gramfold._output import Location, output_folder
from gramfold._recipe import one_of
from gramfold._table import Table

REPORT_FILES = ("report.json", "report.html")
_PRINTED_WORDS = 20
_PRINTED_IN_FULL = 5  # so many named words are printed with their neighbours and passages
_PRINTED_NEIGHBORS = 3
_SIDE_BY_SIDE = 3  # groups that fit in a line, each with its columns


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. `data` is what report.json holds."""

    data: dict[str, Any]
    _model: Location
    _inputs: tuple[Location, ...]
    _command: tuple[str, ...] | None = None  # repeats the comparison, but for --words and -o
    _find_uses: Callable[[str], Any] | None = None

    def to_pandas(self, table: str = "words") -> Any:
        """The ranking of the "words", or their "neighbors", "passages" or "trajectory"."""
        import pandas

        if one_of("table", table, ("words", *COLUMNS)) != "words":
            return pandas.DataFrame(self.data[table], columns=COLUMNS[table])
        frame = pandas.DataFrame(self.data["words"]).drop(columns="units")
        uses = pandas.DataFrame(frame["uses"].tolist(), columns=self._names)
        frame = frame.astype(dict.fromkeys(("change", "p", "q"), float)).assign(
            uses=uses.sum(axis=1)
        )
        return frame.join(uses.add_prefix("uses_"))

    def uses(self, word: str) -> Any:
        """A DataFrame with a row for each use of a word: group, unit, source and vector.

        It reads the corpus again.
        """
        if self._find_uses is None:
            raise UsageError("this result has no text to read; get one from gramfold.compare")
        return self._find_uses(word)

    def save(self, directory: Location) -> None:
        """Write report.html and report.json. Each appears whole or not at all."""
        with output_folder(directory, self._model, self._inputs, REPORT_FILES) as output:
            self._write(output.staged)

    def _write(self, folder: Folder) -> None:
        contents = [json.dumps(self.data), self._page()]
        for name, content in zip(REPORT_FILES, contents, strict=True):
            with folder.writing(name) as stream:
                stream.write(content.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        tables = [f"{printable(title)}\n{table}" for title, table in self._tables()]
        summary = "\n".join(textwrap.fill(printable(line), 100) for line in self._summary())
        return "\n\n".join([summary, *tables])

    def _repr_html_(self) -> str:
        summary = html.escape(" ".join(self._summary()))
        tables = [f"<h4>{html.escape(k)}</h4>{table._repr_html_()}" for k, table in self._tables()]
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{summary}</p>{"".join(tables)}</div>'

    @property
    def _names(self) -> list[str]:
        return [group["name"] for group in self.data["groups"]]

    def _summary(self) -> Iterator[str]:
        data = self.data
        scored = [row for row in data["words"] if row["p"] is not None]
        found = sum(row["q"] <= SIGNIFICANT for row in scored)
        yield (
            f"Words whose use differs between the groups (q ≤ {SIGNIFICANT}): {found:,} of the "
            f"{len(scored):,} that were tested."
        )
        yield (
            f"The unit is the {data['unit']}: the test takes each {unit_name(data['unit'])} to be "
            f"independent of the others, and shuffles them {data['permutations']:,} times."
        )
        if data["unit"] == LINE and found:
            yield "If lines share a document or an author, p is too low; choose a larger --unit."
        if found > len(scored) / 2 and not data["named"]:
            median = statistics.median(row["change"] for row in scored)
            yield (
                "The groups differ as a whole, so read a word's change against the median, "
                f"{median:.3f}."
            )
        if data["too_rare"]:
            yield f"Another {data['too_rare']:,} words have too few uses."

    def _tables(self) -> Iterator[tuple[str, Table]]:
        words = self.data["words"]
        yield "Groups", self._groups()
        shown = words if self.data["named"] else words[:_PRINTED_WORDS]
        title = "Words" if len(shown) == len(words) else f"The first {len(shown)} words"
        yield title, self._ranking(shown)
        if not self.data["named"] or len(words) > _PRINTED_IN_FULL:
            return
        if self.data["trajectory"]:
            yield "The change since the first group, with 95% intervals", self._trajectory()
        elif self.data["passages"]:
            yield "Neighbours that each group leans to, with 95% intervals", self._neighbors()
            yield "A typical passage of each group", self._passages()

    def _groups(self) -> Table:
        rows = [(each["name"], each["units"], each["tokens"]) for each in self.data["groups"]]
        return Table(("group", "units", "tokens"), rows)

    def _ranking(self, words: list[dict[str, Any]]) -> Table:
        names = self._names if len(self._names) <= _SIDE_BY_SIDE else []
        columns = ["word", "change", "p", "q", "uses", *(f"{name} leans to" for name in names)]
        leans_to, has_reasons, rows = self._leans_to(), any(row["reason"] for row in words), []
        for row in words:
            uses = " / ".join(f"{count:,}" for count in row["uses"]) if names else sum(row["uses"])
            cells = [row["word"], _fixed(row["change"]), row["p"], row["q"], uses]
            cells += [leans_to.get((row["word"], name), "") for name in names]
            rows.append([*cells, row["reason"] or ""] if has_reasons else cells)
        return Table([*columns, "reason"] if has_reasons else columns, rows)

    def _neighbors(self) -> Table:
        leading = self._leading("neighbors", _PRINTED_NEIGHBORS).values()
        return Table(COLUMNS["neighbors"], [[*row.values()] for rows in leading for row in rows])

    def _trajectory(self) -> Table:
        leans_to = self._leans_to()
        rows = [
            [row[key] for key in ("word", "group")]
            + [_fixed(row[key]) for key in ("from_first", "from_first_low", "from_first_high")]
            + [leans_to.get((row["word"], row["group"]), "")]
            for row in self.data["trajectory"]
        ]
        return Table(("word", "group", "change", "low", "high", "leans to"), rows)

    def _leans_to(self) -> dict[tuple[str, str], str]:
        leading = self._leading("neighbors", _PRINTED_NEIGHBORS)
        return {key: " ".join(row["neighbor"] for row in rows) for key, rows in leading.items()}

    def _passages(self) -> Table:
        rows = [
            (row["word"], row["group"], f"{row['before']}[{row['use']}]{row['after']}")
            for (row,) in self._leading("passages", 1).values()
        ]
        return Table(("word", "group", "passage"), rows)

    def _leading(self, table: str, count: int) -> dict[tuple[str, str], list[dict[str, Any]]]:
        """A table's first records for each word and group."""
        leading: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for record in self.data[table]:
            if len(records := leading.setdefault((record["word"], record["group"]), [])) < count:
                records.append(record)
        return leading

    def _page(self) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
        )
        environment.filters["printable"] = printable
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        tables = {name: _compact(self.data.get(name, [])) for name in ("words", *COLUMNS)}
        return environment.get_template("report.html.jinja").render(
            data=self.data,
            summary=list(self._summary()),
            script_data={"groups": self.data["groups"], "level": SIGNIFICANT, "tables": tables},
            version=gramfold.__version__,
        )


def _fixed(change: float | None) -> str | None:
    """A change near 0 is only noise, so it gets no exponent."""
    return None if change is None else f"{change:.3f}"


def _compact(records: list[dict[str, Any]]) -> dict[str, Any]:
    """The column names once, and no more digits than a page shows."""

    def short(key: str, value: Any) -> Any:
        is_rounded = isinstance(value, float) and key != "q"  # q decides what is significant
        return float(f"{value:.4g}") if is_rounded else value

    rows = [[short(*item) for item in record.items()] for record in records]
    return {"columns": list(records[0]) if records else [], "rows": rows}
