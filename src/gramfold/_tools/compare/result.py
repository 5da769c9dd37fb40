"""A comparison's result: its tables and their CSV files, its sentences, and its page.

They name only the leans that the intervals support. Columns may only be added.
"""

import csv
import functools
import io
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from gramfold._base.errors import UsageError, printable
from gramfold._base.recipe import one_of
from gramfold._base.table import Table, as_spreadsheet_text, listed
from gramfold._tools.compare.groups import LIMITS, RUN, SIGNIFICANT
from gramfold._tools.compare.metadata import LINE
from gramfold._tools.report import Report, packed, render_page

Record = dict[str, Any]
_COLUMNS = {
    "words": (
        *("word", "change", "p", "q", "uses", "units", "uses_in_units", "permutations", "reason"),
        *("relative_change", "baseline", "percentile", "rank", "described"),
    ),
    "neighbors": ("word", "group", "neighbor", "lean", "low", "high"),
    "passages": (
        *("word", "group", "before", "use", "after", "file", "line"),
        *("source", "unit", "label", "numbering"),
    ),
    "trajectory": (
        *("word", "group", "from_first", "from_first_low", "from_first_high"),
        *("from_previous", "from_previous_low", "from_previous_high", "start", "baseline"),
    ),
    "senses": ("word", "sense", "group", "share", "low", "high", "words"),
    "gaps": ("word", "group", "reason"),
    "frequency": ("word", "group", "per_million", "log_ratio", "low", "high", "p", "q", "uses"),
    "axes": (
        *("word", "axis", "group", "position", "low", "high", "p", "q"),
        *("difference", "difference_low", "difference_high", "baseline", "percentile", "towards"),
    ),
}
_INTERVALS = {"frequency": ("low", "high"), "axes": ("difference_low", "difference_high")}
_FOR_SCRIPTS = ("by_columns", "groups", "within", "named", "ordered", "matched", "rare_words")
# Where no row has a value for one of these, pandas would not know it for a number.
_MEASURES = (
    *("change", "relative_change", "baseline", "percentile", "p", "q", "low", "high"),
    *("log_ratio", "position", "difference", "difference_low", "difference_high", "share"),
)
_HEADINGS = {"name": "group", "start": "from", "from_first": "change"}
_DIGITS = {"per_million": 1, "percentile": 0}
_NEEDED_USES = "a word needs {total_uses}, with {uses} in each of two groups".format(**LIMITS)
_NAMED_GROUPS = 4  # in a title
_LISTED_GROUPS = 8
_PRINTED_WORDS = 20
_PRINTED_DIFFERENCES = 10  # of frequency, and on each axis
_PRINTED_IN_FULL = 5  # so many named words are printed with all their groups and passages
_PRINTED_NEIGHBORS = 3
_SIDE_BY_SIDE = 3  # groups that fit in a line, each with its columns


def records(
    table: str, rows: Iterable[Sequence[Any]], spellings: Mapping[str, Any]
) -> list[Record]:
    """Rows as JSON holds them. `spellings` turn the numbers of some columns into names."""
    columns = [(name, spellings.get(name, _plain)) for name in _COLUMNS[table]]
    return [
        {name: spell(value) for (name, spell), value in zip(columns, row, strict=True)}
        for row in rows
    ]


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` found. `data` is what report.json holds."""

    # The prefix keeps the tables off a user's own words.csv.
    FILES = (*(f"report-{table}.csv" for table in _COLUMNS), *Report.FILES)

    _find_uses: Callable[[str], Any] | None = field(default=None, compare=False)

    def to_pandas(self, table: str = "words") -> Any:
        """One table as a DataFrame. That of the words is in the order of their `rank`.

        The others are "frequency", "axes", "senses", "neighbors", "passages", "trajectory" and
        "gaps".
        """
        columns, rows = self._saved(one_of("table", table, tuple(_COLUMNS)))
        frame = pd.DataFrame(rows, columns=columns)
        return frame.astype({column: float for column in frame if column in _MEASURES})

    def uses(self, word: str) -> Any:
        """A DataFrame with a row for each use of a word: group, unit, source and vector.

        It reads the corpus again. Copies are left out, but no stratum is.
        """
        if self._find_uses is None:
            raise UsageError("this result has no text to read; get one from gramfold.compare")
        return self._find_uses(word)

    # Printing, the page and the plots all read the data through these, so they agree.

    @functools.cached_property
    def _words(self) -> dict[str, Record]:
        """The rows of the ranking, best first."""
        return {row["word"]: row for row in self.data["words"]}

    @functools.cached_property
    def _groups(self) -> list[str]:
        return [group["name"] for group in self.data["groups"]]

    @property
    def _subject(self) -> str:
        """What was compared, in words that can follow "differs" or a title."""
        groups, columns = self._groups, " and ".join(self.data["by_columns"])
        if len(groups) <= _NAMED_GROUPS:
            names = [f"“{name}”" for name in groups]
            return f"between {', '.join(names[:-1])} and {names[-1]}"
        subject = f"by {columns}" if columns else f"among {len(groups)} groups"
        return f"{subject}, from {groups[0]} to {groups[-1]}" if self.data["ordered"] else subject

    def _by_strength(self, table: str) -> list[Record]:
        """Frequencies or axes: significant ones first, then by the interval's distance from 0."""

        def weakness(record: Record) -> tuple[bool, float]:
            low, high = (record[end] for end in _INTERVALS[table])
            distance = max(-math.inf if low is None else low, -math.inf if high is None else -high)
            return not self._is_significant(record), -distance

        return sorted(self.data[table], key=weakness)

    @staticmethod
    def _is_significant(record: Record) -> bool:
        return record["q"] is not None and record["q"] <= SIGNIFICANT

    def _is_supported(self, lean: Record) -> bool:
        """A lean is a finding only if the word's uses differ, and its interval excludes 0."""
        p, low = self._words[lean["word"]]["p"], lean["low"]
        return bool(p <= SIGNIFICANT and low is not None and low > 0)

    def _saved(self, table: str) -> tuple[list[str], list[Record]]:
        """The columns and rows as they are saved. They name the groups, and any control."""
        columns, rows = list(_COLUMNS[table]), self.data[table]
        if table == "words":
            names = [f"uses_{name}" for name in self._groups]
            columns = [name for name in columns if name not in ("units", "uses_in_units")] + names
            rows = [
                row | {"uses": sum(row["uses"])} | dict(zip(names, row["uses"], strict=True))
                for row in rows
            ]
        if within := " and ".join(self.data["within"]):
            return [*columns, "within"], [row | {"within": within} for row in rows]
        return columns, rows

    def _summary(self) -> list[str]:
        design = [f"{heading}: {text}." for heading, text in _design(self).items()]
        return [*design, *_findings(self), *_cautions(self)]

    def _tables(self) -> Iterator[tuple[str, Table]]:
        return _printed_tables(self)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        # An empty table gets its file too, so that none of an earlier report stays.
        for table, name in zip(_COLUMNS, self.FILES, strict=False):
            yield name, _csv(*self._saved(table))
        yield from super()._files()

    def _page(self) -> str:
        return render_page(
            Path(__file__).with_name("page") / "report.html.jinja",
            data=self.data,
            title=f"How word use differs {self._subject}",
            design=_design(self),
            groups=_group_table(self.data["groups"]),
            findings=_findings(self),
            cautions=_cautions(self),
            method=" ".join(_method(self)),
            packed=packed(_script_data(self)),
        )


def _csv(columns: Sequence[str], rows: list[Record]) -> bytes:
    text = io.StringIO()
    # With all text in quotes, a semicolon or a tab in it cannot start a new cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a legacy encoding


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()  # as R and spreadsheets spell it
    return as_spreadsheet_text(printable(value)) if isinstance(value, str) else value


def _script_data(result: Comparison) -> dict[str, Any]:
    data = result.data
    tables = {name: data[name] for name in _COLUMNS}
    tables |= {name: result._by_strength(name) for name in _INTERVALS}
    tables["neighbors"] = [x | {"supported": result._is_supported(x)} for x in data["neighbors"]]
    return {key: data[key] for key in (*_FOR_SCRIPTS, "poles")} | {
        "subject": result._subject,
        "level": SIGNIFICANT,
        "needed_uses": _NEEDED_USES,
        "tables": {name: _compact(rows) for name, rows in tables.items()},
    }


def _compact(rows: list[Record]) -> dict[str, Any]:
    """The column names once, and no more digits than a page shows."""
    columns = list(rows[0]) if rows else []
    return {"columns": columns, "rows": [[_short(row[name]) for name in columns] for row in rows]}


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.4g}") if abs(value) < 100 else round(value, 1)
    return value if rounded == SIGNIFICANT else rounded  # rounding must not make a q significant


def _design(result: Comparison) -> dict[str, str]:
    """What was compared, under short headings."""
    data, corpus = result.data, result.data["corpus"]
    unit = f"each {data['unit_name']} is taken to be independent of the others"
    if data["unit_is_default"]:
        unit = f"none was given, so {unit}"
    design = {
        "Corpus": _amount(corpus["tokens"], corpus["files"]),
        "Groups": _group_list(result),
        "Unit": f"{unit}; there are {corpus['units']:,}",
        "Controlled for": _controls(result),
    }
    if corpus["copies"]:
        design["Copies"] = f"{_copies(corpus)} are left out"
    if corpus["tested_tokens"] + corpus["copied_tokens"] < corpus["tokens"]:
        design["Tested"] = _tested(corpus)
    return design


def _amount(tokens: int, files: int) -> str:
    return f"{tokens:,} tokens" + f" in {files:,} files" * (files > 1)


def _copies(corpus: Record) -> str:
    return (
        f"{corpus['copies']:,} line(s) or row(s) with {corpus['copied_tokens']:,} tokens that copy "
        "an earlier one of their group, exactly or nearly,"
    )


def _tested(corpus: Record) -> str:
    share, units = 1 - corpus["tested_tokens"] / corpus["tokens"], corpus["units"]
    return (
        f"{_amount(corpus['tested_tokens'], corpus['tested_files'])}, so {share:.0%} of the text "
        f"and {units - corpus['tested_units']:,} of the {units:,} units took no part"
    )


def _group_list(result: Comparison) -> str:
    groups, columns = result._groups, " and ".join(result.data["by_columns"])
    names = ("; " if "," in "".join(groups) else ", ").join(groups)
    if len(groups) > _LISTED_GROUPS:
        is_ordered = result.data["ordered"]
        names = f"{len(groups)}, from {groups[0]} to {groups[-1]}" if is_ordered else listed(groups)
    return f"{names}, by {columns}" if columns else names


def _controls(result: Comparison) -> str:
    within, strata = result.data["within"], result.data["strata"]
    if not within:
        return "nothing"
    unused = [stratum["name"] for stratum in strata if not stratum["used"]]
    text = f"{' and '.join(within)}, in {len(strata) - len(unused):,} strata"
    return f"{text}; left out for holding only one group: {listed(unused)}" if unused else text


def _findings(result: Comparison) -> Iterator[str]:
    """One sentence for each kind of test."""
    data = result.data
    yield _count(result, data["words"], "whose use differs between the groups")
    yield _count(result, data["frequency"], "whose frequency differs")
    for name in data["poles"]:
        rows = [record for record in data["axes"] if record["axis"] == name]
        yield _count(result, rows, f"whose position on “{name}” differs")


def _count(result: Comparison, rows: Sequence[Record], kind: str) -> str:
    tested = {record["word"] for record in rows if record["p"] is not None}
    found = {record["word"] for record in rows if result._is_significant(record)}
    return f"Words {kind} (q ≤ {SIGNIFICANT}): {len(found):,} of {len(tested):,} tested."


def _cautions(result: Comparison) -> Iterator[str]:
    data = result.data
    tested = [row for row in data["words"] if row["p"] is not None]
    found = sum(map(result._is_significant, tested))
    has_findings = found or any(map(result._is_significant, data["frequency"]))
    if data["unit"] == LINE and has_findings:
        yield "If lines share a document or an author, p is too low; choose a larger unit."
    if data["unit"] == RUN and has_findings:
        yield (
            "Runs stand in for documents, so a finding may hold only for these very texts. If a "
            "column names the document or its author, make that the unit."
        )
    if found > len(tested) / 2 and not data["named"]:
        median = statistics.median(row["relative_change"] for row in tested)
        yield (
            "The groups differ as a whole, so read a word's relative change against the median, "
            f"{median:.3f}."
        )
    if data["too_rare"]:
        yield f"Another {data['too_rare']:,} words have too few uses: {_NEEDED_USES}."


def _method(result: Comparison) -> Iterator[str]:
    """The sentences of a paragraph for a paper."""
    data, corpus = result.data, result.data["corpus"]
    yield (
        f"We compared {len(result._groups)} groups of text "
        f"({_amount(corpus['tokens'], corpus['files'])}) with gramfold {data['version']}, "
        f"the model “{data['model']}” and the seed {data['seed']}."
    )
    if corpus["copies"]:
        yield f"The {_copies(corpus)} were left out."
    yield (
        "Each use of a word was represented by the weighted sum of the vectors of the words within "
        "ten places of it. With a and b the mean cosines of two uses within each of two groups, "
        "and c that across them, a word's change is d = a + b − 2c, and its relative change is "
        "d / (|d| + 40c²)."
    )
    yield (
        f"Each {data['unit_name']} was taken as an independent unit, and there were "
        f"{corpus['units']:,}. The change, divided by "
        "its standard error, was tested by permuting the units among the groups "
        f"({data['permutations']:,} permutations; more for words that stood out, fewer once p was "
        "sure to exceed 0.1, and all of them where there were few)."
    )
    if data["within"]:
        yield (
            f"To control for {' and '.join(data['within'])}, all differences were taken, and units "
            "permuted, only within strata that hold two groups or more."
        )
    if tested := _design(result).get("Tested"):
        yield f"The tests covered {tested}."
    yield (
        "Frequencies were compared by Mantel–Haenszel rate ratios, with overdispersion estimated "
        "from the units."
    )
    if data["senses"]:
        yield "Senses are clusters of a word's uses in all groups together."
    for name, (first, second) in data["poles"].items():
        yield (
            f"A position on “{name}” is the cosine of a group's uses with the difference between "
            f"the mean vectors of ({', '.join(first)}) and ({', '.join(second)}), after the "
            "difference between the groups' mean uses of all words was taken off, and then the "
            "median difference of the words nearest in frequency."
        )
    yield (
        "Intervals are at the 95% level, with errors clustered by unit. We corrected for the "
        f"number of tests by Benjamini and Hochberg's method, and call q ≤ {SIGNIFICANT} "
        "significant."
    )


def _printed_tables(result: Comparison) -> Iterator[tuple[str, Table]]:
    data, words = result.data, result.data["words"]
    in_full = data["named"] and len(words) <= _PRINTED_IN_FULL
    scope, most = ("", None) if in_full else (": the clearest differences", _PRINTED_DIFFERENCES)

    def strongest(table: str) -> Iterable[Record]:
        return (
            data[table] if in_full else filter(result._is_significant, result._by_strength(table))
        )

    yield "Groups", _group_table(data["groups"])
    sets = [
        (name, ", ".join("{word} ({uses:,})".format(**each) for each in members))
        for name, members in data["matched"].items()
    ]
    yield "Sets of words", Table(("set", "words and their uses"), sets)
    shown = words if data["named"] else words[:_PRINTED_WORDS]
    title = "Use" if len(shown) == len(words) else f"Use: the first {len(shown)} words"
    leans = _leading(filter(result._is_supported, data["neighbors"]), _PRINTED_NEIGHBORS)
    leans_to = {key: " ".join(lean["neighbor"] for lean in own) for key, own in leans.items()}
    yield title, _ranking(shown, result._groups, leans_to)

    within = f" within {' and '.join(data['within'])}" if data["within"] else ""
    title = f"Frequency{within}{scope}, with 95% intervals of the log₂ ratio"
    rates = [each for each in strongest("frequency") if in_full or each["log_ratio"] > 0][:most]
    yield title, _printed(rates, "word group per_million log_ratio low high p q")
    for name, (first, _) in data["poles"].items():
        title = f"Positions on “{name}”{scope}, with 95% intervals (+ is towards {listed(first)})"
        placed = [each for each in strongest("axes") if each["axis"] == name][:most]
        yield title, _printed(placed, "word group position low high difference baseline p q")
    if not in_full:
        return
    yield "The share of each sense, with 95% intervals", _senses(data["senses"], result._groups)
    if data["trajectory"]:
        steps = [
            each
            | {"low": each["from_first_low"], "high": each["from_first_high"]}
            | {"leans_to": leans_to.get((each["word"], each["group"]), "")}
            for each in data["trajectory"]
        ]
        title = "The relative change from one group to each other, with 95% intervals"
        yield title, _printed(steps, "word group start from_first low high baseline leans_to")
        return
    title = "Neighbours that a group leans to, with 95% intervals"
    yield title, _printed(itertools.chain(*leans.values()), "word group neighbor lean low high")
    passages = [
        (word, group, "{before}[{use}]{after}".format(**first), first["source"])
        for (word, group), (first,) in _leading(data["passages"], 1).items()
    ]
    yield "A typical passage of each group", Table(("word", "group", "passage", "source"), passages)


def _printed(rows: Iterable[Record], columns: str) -> Table:
    names = columns.split()
    headings = [_HEADINGS.get(name, name.replace("_", " ")) for name in names]
    return Table(headings, ([_fixed(name, row[name]) for name in names] for row in rows))


def _fixed(column: str, value: Any) -> Any:
    """A value near 0 is only noise, so it gets neither an exponent nor a sign."""
    is_estimate = isinstance(value, float) and column not in ("p", "q")
    return f"{value:z,.{_DIGITS.get(column, 3)}f}" if is_estimate else value


def _group_table(groups: list[Record]) -> Table:
    is_partial = any(group["tested_tokens"] < group["tokens"] for group in groups)
    return _printed(groups, "name units tokens" + " tested_units tested_tokens" * is_partial)


def _ranking(words: list[Record], groups: list[str], leans_to: dict[Any, str]) -> Table:
    names = ("word", "relative_change", "baseline", "percentile", "p", "q")
    columns = {name.replace("_", " "): [_fixed(name, row[name]) for row in words] for name in names}
    columns["uses"] = [sum(row["uses"]) for row in words]
    if len(groups) <= _SIDE_BY_SIDE:
        columns["uses"] = [" / ".join(f"{count:,}" for count in row["uses"]) for row in words]
        for name in groups:
            columns[f"{name} leans to"] = [leans_to.get((row["word"], name), "") for row in words]
    columns["reason"] = [row["reason"] or "" for row in words]
    filled = {name: cells for name, cells in columns.items() if any(c != "" for c in cells)}
    return Table(list(filled), zip(*filled.values(), strict=True))


def _senses(senses: list[Record], names: list[str]) -> Table:
    """Of many groups, the first, the middle one and the last."""
    shown = list(dict.fromkeys([names[0], names[len(names) // 2], names[-1]]))
    cells: dict[tuple[str, int, str], dict[str, str]] = {}
    for each in senses:
        own = cells.setdefault((each["word"], each["sense"], each["words"]), {})
        own[each["group"]] = "{share:.2f} ({low:.2f} to {high:.2f})".format(**each)
    rows = [(word, sense, *map(own.get, shown), near) for (word, sense, near), own in cells.items()]
    return Table(("word", "sense", *shown, "nearest words"), rows)


def _leading(rows: Iterable[Record], count: int) -> dict[tuple[str, str], list[Record]]:
    """The first records of each word and group."""
    leading: dict[tuple[str, str], list[Record]] = {}
    for record in rows:
        if len(kept := leading.setdefault((record["word"], record["group"]), [])) < count:
            kept.append(record)
    return leading
