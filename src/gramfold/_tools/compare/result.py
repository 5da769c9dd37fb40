"""A comparison's result: its sentences, its printed tables and its page.

They name only the leans that the intervals support.
"""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gramfold._base.errors import UsageError
from gramfold._base.recipe import one_of
from gramfold._base.table import Table
from gramfold._tools.compare.contents import CSV_FILES, Contents, Record, csv_files
from gramfold._tools.compare.groups import RUN, SIGNIFICANT, listed
from gramfold._tools.compare.metadata import LINE
from gramfold._tools.report import Report, packed, render_page

_FOR_SCRIPTS = (
    *("by_columns", "groups", "within", "named", "ordered", "matched", "rare_words", "poles"),
)
# Where no row has a value for one of these, pandas would not know it for a number.
_MEASURES = (
    *("change", "relative_change", "baseline", "percentile", "p", "q", "low", "high"),
    *("log_ratio", "position", "difference", "difference_low", "difference_high", "share"),
)
_LISTED_GROUPS = 8
_PRINTED_WORDS = 20
_PRINTED_DIFFERENCES = 10  # of frequency, and on each axis
_PRINTED_IN_FULL = 5  # so many named words are printed with all their groups and passages
_PRINTED_NEIGHBORS = 3
_SIDE_BY_SIDE = 3  # groups that fit in a line, each with its columns


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` found. `data` is what report.json holds."""

    FILES = (*CSV_FILES.values(), *Report.FILES)

    _find_uses: Callable[[str], Any] | None = field(default=None, compare=False)

    def to_pandas(self, table: str = "words") -> Any:
        """One table as a DataFrame. That of the words is in the order of their `rank`.

        The others are "frequency", "axes", "senses", "neighbors", "passages", "trajectory" and
        "gaps".
        """
        import pandas

        columns, rows = self._contents.table(one_of("table", table, tuple(CSV_FILES)))
        frame = pandas.DataFrame(rows, columns=columns)
        return frame.astype({column: float for column in frame if column in _MEASURES})

    def uses(self, word: str) -> Any:
        """A DataFrame with a row for each use of a word: group, unit, source and vector.

        It reads the corpus again. Copies are left out, but no stratum is.
        """
        if self._find_uses is None:
            raise UsageError("this result has no text to read; get one from gramfold.compare")
        return self._find_uses(word)

    @functools.cached_property
    def _contents(self) -> Contents:
        return Contents(self.data)

    def _summary(self) -> list[str]:
        design = [f"{heading}: {text}." for heading, text in _design(self._contents).items()]
        return [*design, *_findings(self._contents), *_cautions(self._contents)]

    def _tables(self) -> Iterator[tuple[str, Table]]:
        return _printed_tables(self._contents)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        yield from csv_files(self._contents)
        yield from super()._files()

    def _page(self) -> str:
        contents = self._contents
        return render_page(
            Path(__file__).with_name("page") / "report.html.jinja",
            data=self.data,
            title=f"How word use differs {contents.subject}",
            design=_design(contents),
            groups=_group_table(contents),
            findings=_findings(contents),
            cautions=_cautions(contents),
            method=" ".join(_method(contents)),
            packed=packed(_script_data(contents)),
        )


def _script_data(contents: Contents) -> dict[str, Any]:
    data = contents.data
    leans = [each | {"supported": contents.is_supported(each)} for each in data["neighbors"]]
    tables = {
        "words": list(contents.words.values()),
        "neighbors": leans,
        **{name: data[name] for name in ("passages", "trajectory", "gaps", "senses")},
        **{name: contents.by_strength(name) for name in ("frequency", "axes")},
    }
    return {key: data[key] for key in _FOR_SCRIPTS} | {
        "subject": contents.subject,
        "level": SIGNIFICANT,
        "needed_uses": _needed_uses(contents),
        "tables": {name: _compact(records) for name, records in tables.items()},
    }


def _compact(records: list[Record]) -> dict[str, Any]:
    """The column names once, and no more digits than a page shows."""
    columns = list(records[0]) if records else []
    return {"columns": columns, "rows": [[_short(each[c]) for c in columns] for each in records]}


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.4g}") if abs(value) < 100 else round(value, 1)
    return value if rounded == SIGNIFICANT else rounded  # rounding must not make a q significant


def _design(contents: Contents) -> dict[str, str]:
    """What was compared, under short headings."""
    data, corpus = contents.data, contents.data["corpus"]
    unit = f"each {data['unit_name']} is taken to be independent of the others"
    if data["unit_is_default"]:
        unit = f"none was given, so {unit}"
    design = {
        "Corpus": _amount(corpus["tokens"], corpus["files"]),
        "Groups": _groups(contents),
        "Unit": f"{unit}; there are {corpus['units']:,}",
        "Controlled for": _controls(contents),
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


def _groups(contents: Contents) -> str:
    groups, columns = contents.groups, " and ".join(contents.data["by_columns"])
    names = ("; " if "," in "".join(groups) else ", ").join(groups)
    if len(groups) > _LISTED_GROUPS:
        is_ordered = contents.data["ordered"]
        names = f"{len(groups)}, from {groups[0]} to {groups[-1]}" if is_ordered else listed(groups)
    return f"{names}, by {columns}" if columns else names


def _controls(contents: Contents) -> str:
    within, strata = contents.data["within"], contents.data["strata"]
    if not within:
        return "nothing"
    unused = [stratum["name"] for stratum in strata if not stratum["used"]]
    text = f"{' and '.join(within)}, in {len(strata) - len(unused):,} strata"
    return f"{text}; left out for holding only one group: {listed(unused)}" if unused else text


def _findings(contents: Contents) -> Iterator[str]:
    """One sentence for each kind of test."""
    data = contents.data
    yield _count(contents, data["words"], "whose use differs between the groups")
    yield _count(contents, data["frequency"], "whose frequency differs")
    for name in data["poles"]:
        records = [record for record in data["axes"] if record["axis"] == name]
        yield _count(contents, records, f"whose position on “{name}” differs")


def _count(contents: Contents, records: Sequence[Record], kind: str) -> str:
    tested = {record["word"] for record in records if record["p"] is not None}
    found = {record["word"] for record in records if contents.is_significant(record)}
    return f"Words {kind} (q ≤ {SIGNIFICANT}): {len(found):,} of {len(tested):,} tested."


def _cautions(contents: Contents) -> Iterator[str]:
    data = contents.data
    tested = [row for row in data["words"] if row["p"] is not None]
    found = sum(map(contents.is_significant, tested))
    if data["unit"] == LINE and any(map(contents.is_significant, tested + data["frequency"])):
        yield "If lines share a document or an author, p is too low; choose a larger unit."
    if data["unit"] == RUN and any(map(contents.is_significant, tested + data["frequency"])):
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
        yield f"Another {data['too_rare']:,} words have too few uses: {_needed_uses(contents)}."


def _needed_uses(contents: Contents) -> str:
    limits = contents.data["limits"]
    return f"a word needs {limits['total_uses']}, with {limits['uses']} in each of two groups"


def _method(contents: Contents) -> Iterator[str]:
    """The sentences of a paragraph for a paper."""
    data, corpus = contents.data, contents.data["corpus"]
    yield (
        f"We compared {len(contents.groups)} groups of text "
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
    if tested := _design(contents).get("Tested"):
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


def _printed_tables(contents: Contents) -> Iterator[tuple[str, Table]]:
    data, words = contents.data, list(contents.words.values())
    in_full = data["named"] and len(words) <= _PRINTED_IN_FULL
    yield "Groups", _group_table(contents)
    yield "Sets of words", _matched(contents)
    shown = words if data["named"] else words[:_PRINTED_WORDS]
    title = "Use" if len(shown) == len(words) else f"Use: the first {len(shown)} words"
    yield title, _ranking(contents, shown)
    scope = "" if in_full else ": the clearest differences"
    within = f" within {' and '.join(data['within'])}" if data["within"] else ""
    yield (
        f"Frequency{within}{scope}, with 95% intervals of the log₂ ratio",
        _frequency(contents, in_full),
    )
    for name, (first, _) in data["poles"].items():
        title = f"Positions on “{name}”{scope}, with 95% intervals (+ is towards {listed(first)})"
        yield title, _positions(contents, name, in_full)
    if in_full:
        yield "The share of each sense, with 95% intervals", _senses(contents)
    if in_full and data["trajectory"]:
        yield (
            "The relative change from one group to each other, with 95% intervals",
            _trajectory(contents),
        )
    elif in_full:
        yield "Neighbours that a group leans to, with 95% intervals", _neighbors(contents)
        yield "A typical passage of each group", _passages(contents)


def _group_table(contents: Contents) -> Table:
    groups = contents.data["groups"]
    columns = ["name", "units", "tokens"]
    if any(group["tested_tokens"] < group["tokens"] for group in groups):
        columns += ["tested_units", "tested_tokens"]
    headings = ["group", *(column.replace("_", " ") for column in columns[1:])]
    return Table(headings, [[group[column] for column in columns] for group in groups])


def _matched(contents: Contents) -> Table:
    rows = [
        (name, ", ".join(f"{each['word']} ({each['uses']:,})" for each in members))
        for name, members in contents.data["matched"].items()
    ]
    return Table(("set", "words and their uses"), rows)


def _ranking(contents: Contents, words: list[Record]) -> Table:
    groups = contents.groups if len(contents.groups) <= _SIDE_BY_SIDE else []
    leans_to = _leans_to(contents)
    columns = {
        "word": [row["word"] for row in words],
        "relative change": [_fixed(row["relative_change"]) for row in words],
        "baseline": [_fixed(row["baseline"]) for row in words],
        "percentile": [_fixed(row["percentile"], 0) for row in words],
        "p": [row["p"] for row in words],
        "q": [row["q"] for row in words],
        "uses": [
            " / ".join(f"{count:,}" for count in row["uses"]) if groups else sum(row["uses"])
            for row in words
        ],
    }
    for name in groups:
        columns[f"{name} leans to"] = [leans_to.get((row["word"], name), "") for row in words]
    columns["reason"] = [row["reason"] or "" for row in words]
    filled = {name: cells for name, cells in columns.items() if any(c != "" for c in cells)}
    return Table(list(filled), zip(*filled.values(), strict=True))


def _clearest(contents: Contents, records: list[Record]) -> list[Record]:
    significant = list(filter(contents.is_significant, records))
    return significant[:_PRINTED_DIFFERENCES]


def _frequency(contents: Contents, in_full: bool) -> Table:
    records = contents.data["frequency"]
    if not in_full:
        more = [each for each in contents.by_strength("frequency") if (each["log_ratio"] or 0) > 0]
        records = _clearest(contents, more)
    return _estimates(records, ("per_million", "log_ratio", "low", "high", "p", "q"))


def _positions(contents: Contents, axis: str, in_full: bool) -> Table:
    records = [each for each in contents.data["axes"] if each["axis"] == axis]
    if not in_full:
        ranked = [each for each in contents.by_strength("axes") if each["axis"] == axis]
        records = _clearest(contents, ranked)
    return _estimates(records, ("position", "low", "high", "difference", "baseline", "p", "q"))


def _trajectory(contents: Contents) -> Table:
    leans_to = _leans_to(contents)
    rows = [
        [step["word"], step["group"], step["start"]]
        + [_fixed(step[key]) for key in ("from_first", "from_first_low", "from_first_high")]
        + [_fixed(step["baseline"]), leans_to.get((step["word"], step["group"]), "")]
        for step in contents.data["trajectory"]
    ]
    return Table(("word", "group", "from", "change", "low", "high", "baseline", "leans to"), rows)


def _senses(contents: Contents) -> Table:
    """Of many groups, the first, the middle one and the last."""
    names = contents.groups
    shown = list(dict.fromkeys([names[0], names[len(names) // 2], names[-1]]))
    cells: dict[tuple[str, int, str], dict[str, str]] = {}
    for each in contents.data["senses"]:
        own = cells.setdefault((each["word"], each["sense"], each["words"]), {})
        own[each["group"]] = "{share:.2f} ({low:.2f} to {high:.2f})".format(**each)
    rows = [(word, sense, *map(own.get, shown), near) for (word, sense, near), own in cells.items()]
    return Table(("word", "sense", *shown, "nearest words"), rows)


def _neighbors(contents: Contents) -> Table:
    records = [record for leans in _supported_leans(contents).values() for record in leans]
    return _estimates(records, ("neighbor", "lean", "low", "high"))


def _passages(contents: Contents) -> Table:
    rows = [
        (word, group, "{before}[{use}]{after}".format(**first), first["source"])
        for (word, group), (first,) in _leading(contents.data["passages"], 1).items()
    ]
    return Table(("word", "group", "passage", "source"), rows)


def _estimates(records: list[Record], columns: Sequence[str]) -> Table:
    def cell(column: str, value: str | float | None) -> str | float | None:
        if isinstance(value, str) or column in ("p", "q"):
            return value
        return _fixed(value, 1 if column == "per_million" else 3)

    rows = [
        [each["word"], each["group"], *(cell(key, each[key]) for key in columns)]
        for each in records
    ]
    return Table(("word", "group", *(column.replace("_", " ") for column in columns)), rows)


def _supported_leans(contents: Contents) -> dict[tuple[str, str], list[Record]]:
    supported = list(filter(contents.is_supported, contents.data["neighbors"]))
    return _leading(supported, _PRINTED_NEIGHBORS)


def _leans_to(contents: Contents) -> dict[tuple[str, str], str]:
    return {
        key: " ".join(lean["neighbor"] for lean in leans)
        for key, leans in _supported_leans(contents).items()
    }


def _leading(records: list[Record], count: int) -> dict[tuple[str, str], list[Record]]:
    """The first records of each word and group."""
    leading: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if len(kept := leading.setdefault((record["word"], record["group"]), [])) < count:
            kept.append(record)
    return leading


def _fixed(value: float | None, digits: int = 3) -> str | None:
    """A value near 0 is only noise, so it gets neither an exponent nor a sign."""
    return None if value is None else f"{value:z,.{digits}f}"
