"""A comparison in a terminal or a notebook. It names only the leans that the intervals support."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from gramfold._compare.groups import listed
from gramfold._compare.report import wording
from gramfold._compare.report.contents import Contents, Record
from gramfold._errors import printable
from gramfold._table import Table

_PRINTED_WORDS = 20
_PRINTED_DIFFERENCES = 10  # of frequency, and on each axis
_PRINTED_IN_FULL = 5  # so many named words are printed with all their groups and passages
_PRINTED_NEIGHBORS = 3
_SIDE_BY_SIDE = 3  # groups that fit in a line, each with its columns


def as_text(contents: Contents) -> str:
    lines = [textwrap.fill(line, 100, subsequent_indent="  ") for line in _summary(contents)]
    tables = [f"{title}\n{table}" for title, table in _tables(contents) if table]
    return printable("\n\n".join(["\n".join(lines), *tables]))


def as_html(contents: Contents) -> str:
    lines = "<br>".join(html.escape(printable(line)) for line in _summary(contents))
    tables = [
        f"<h4>{html.escape(printable(title))}</h4>{table._repr_html_()}"
        for title, table in _tables(contents)
        if table
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{"".join(tables)}</div>'


def _summary(contents: Contents) -> list[str]:
    design = [f"{heading}: {text}." for heading, text in wording.design(contents).items()]
    return [*design, *wording.findings(contents), *wording.cautions(contents)]


def _tables(contents: Contents) -> Iterator[tuple[str, Table]]:
    data, words = contents.data, list(contents.words.values())
    in_full = data["named"] and len(words) <= _PRINTED_IN_FULL
    yield "Groups", _groups(contents)
    yield "Sets of words", _matched(contents)
    shown = words if data["named"] else words[:_PRINTED_WORDS]
    title = "Use" if len(shown) == len(words) else f"Use: the first {len(shown)} words"
    yield title, _ranking(contents, shown)
    scope = "" if in_full else ": the clearest differences"
    yield f"Frequency{scope}, with 95% intervals of the log₂ ratio", _frequency(contents, in_full)
    for name, (first, _) in data["poles"].items():
        title = f"Positions on “{name}”{scope}, with 95% intervals (+ is towards {listed(first)})"
        yield title, _positions(contents, name, in_full)
    if in_full and data["trajectory"]:
        yield "The course of the change, with 95% intervals", _trajectory(contents)
    elif in_full:
        yield "Neighbours that a group leans to, with 95% intervals", _neighbors(contents)
        yield "A typical passage of each group", _passages(contents)


def _groups(contents: Contents) -> Table:
    groups = contents.data["groups"]
    rows = [(contents.labels[each["name"]], each["units"], each["tokens"]) for each in groups]
    return Table(("group", "units", "tokens"), rows)


def _matched(contents: Contents) -> Table:
    rows = [
        (name, ", ".join(f"{each['word']} ({each['uses']:,})" for each in members))
        for name, members in contents.data["matched"].items()
    ]
    return Table(("set", "words and their uses"), rows)


def _ranking(contents: Contents, words: list[Record]) -> Table:
    groups = contents.labels if len(contents.labels) <= _SIDE_BY_SIDE else {}
    leans_to = _leans_to(contents)
    columns = {
        "word": [row["word"] for row in words],
        "relative change": [_fixed(row["relative_change"]) for row in words],
        "baseline": [_fixed(row["baseline"]) for row in words],
        "p": [row["p"] for row in words],
        "q": [row["q"] for row in words],
        "uses": [
            " / ".join(f"{count:,}" for count in row["uses"]) if groups else sum(row["uses"])
            for row in words
        ],
    }
    for name, label in groups.items():
        columns[f"{label} leans to"] = [leans_to.get((row["word"], name), "") for row in words]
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
    return _estimates(contents, records, ("per_million", "log_ratio", "low", "high", "p", "q"))


def _positions(contents: Contents, axis: str, in_full: bool) -> Table:
    records = [each for each in contents.data["axes"] if each["axis"] == axis]
    if not in_full:
        ranked = [each for each in contents.by_strength("axes") if each["axis"] == axis]
        records = _clearest(contents, ranked)
    return _estimates(contents, records, ("position", "low", "high", "difference", "p", "q"))


def _trajectory(contents: Contents) -> Table:
    leans_to, labels = _leans_to(contents), contents.labels
    rows = [
        [step["word"], labels[step["group"]], labels[step["start"]]]
        + [_fixed(step[key]) for key in ("from_first", "from_first_low", "from_first_high")]
        + [_fixed(step["baseline"]), leans_to.get((step["word"], step["group"]), "")]
        for step in contents.data["trajectory"]
    ]
    return Table(("word", "group", "from", "change", "low", "high", "baseline", "leans to"), rows)


def _neighbors(contents: Contents) -> Table:
    records = [record for leans in _supported_leans(contents).values() for record in leans]
    return _estimates(contents, records, ("neighbor", "lean", "low", "high"))


def _passages(contents: Contents) -> Table:
    rows = [
        (word, contents.labels[group], "{before}[{use}]{after}".format(**first), first["source"])
        for (word, group), (first,) in _leading(contents.data["passages"], 1).items()
    ]
    return Table(("word", "group", "passage", "source"), rows)


def _estimates(contents: Contents, records: list[Record], columns: Sequence[str]) -> Table:
    def cell(column: str, value: str | float | None) -> str | float | None:
        if isinstance(value, str) or column in ("p", "q"):
            return value
        return _fixed(value, 1 if column == "per_million" else 3)

    rows = [
        [each["word"], contents.labels[each["group"]], *(cell(key, each[key]) for key in columns)]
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
