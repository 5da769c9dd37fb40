"""A comparison in a terminal or a notebook. It names only the leans that the intervals support.

What a comparison found and how, in sentences.
"""

import html
import statistics
import textwrap
from collections.abc import Iterator, Sequence

from gramfold._base.errors import printable
from gramfold._base.table import Table
from gramfold._tools.compare.contents import Contents, Record
from gramfold._tools.compare.groups import SIGNIFICANT, listed, unit_name
from gramfold._tools.compare.metadata import LINE

_NAMED_GROUPS = 8

_PRINTED_WORDS = 20
_PRINTED_DIFFERENCES = 10  # of frequency, and on each axis
_PRINTED_IN_FULL = 5  # so many named words are printed with all their groups and passages
_PRINTED_NEIGHBORS = 3
_SIDE_BY_SIDE = 3  # groups that fit in a line, each with its columns


def title(contents: Contents) -> str:
    labels, by = list(contents.labels.values()), contents.data["by"]
    if len(labels) == 2:
        return f"How word use differs between “{labels[0]}” and “{labels[1]}”"
    return f"How word use differs {f'by {by}' if by else f'among {len(labels)} groups'}"


def design(contents: Contents) -> dict[str, str]:
    """What was compared, under short headings."""
    data = contents.data
    corpus = data["corpus"]
    files = f" in {corpus['files']:,} files" if corpus["files"] > 1 else ""
    return {
        "Corpus": f"{listed(corpus['names'])}: {corpus['tokens']:,} tokens{files}",
        "Groups": _groups(contents),
        "Unit": (
            f"each {unit_name(data['unit'])} is taken to be independent of the others; "
            f"there are {corpus['units']:,}"
        ),
        "Controlled for": _controls(contents),
    }


def _groups(contents: Contents) -> str:
    labels, by = list(contents.labels.values()), contents.data["by"]
    names = ", ".join(labels)
    if len(labels) > _NAMED_GROUPS:
        is_ordered = contents.data["ordered"]
        names = f"{len(labels)}, from {labels[0]} to {labels[-1]}" if is_ordered else listed(labels)
    return f"{names}, by {by}" if by and "=" not in by else names


def _controls(contents: Contents) -> str:
    within, strata = contents.data["within"], contents.data["strata"]
    if not within:
        return "nothing"
    unused = [stratum["name"] for stratum in strata if not stratum["used"]]
    text = f"{' and '.join(within)}, in {len(strata) - len(unused):,} strata"
    return f"{text}; left out for holding only one group: {listed(unused)}" if unused else text


def findings(contents: Contents) -> Iterator[str]:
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


def cautions(contents: Contents) -> Iterator[str]:
    data = contents.data
    tested = [row for row in data["words"] if row["p"] is not None]
    found = sum(map(contents.is_significant, tested))
    if data["unit"] == LINE and any(map(contents.is_significant, tested + data["frequency"])):
        yield "If lines share a document or an author, p is too low; choose a larger --unit."
    if found > len(tested) / 2 and not data["named"]:
        median = statistics.median(row["relative_change"] for row in tested)
        yield (
            "The groups differ as a whole, so read a word's relative change against the median, "
            f"{median:.3f}."
        )
    if data["too_rare"]:
        yield f"Another {data['too_rare']:,} words have too few uses: {needed_uses(contents)}."


def needed_uses(contents: Contents) -> str:
    limits = contents.data["limits"]
    return f"a word needs {limits['total_uses']}, with {limits['uses']} in each of two groups"


def method(contents: Contents) -> str:
    """A paragraph for a paper."""
    return " ".join(_method_sentences(contents))


def _method_sentences(contents: Contents) -> Iterator[str]:
    data, corpus = contents.data, contents.data["corpus"]
    yield (
        f"We compared {len(contents.labels)} groups of text ({corpus['tokens']:,} tokens in "
        f"{corpus['units']:,} units) with gramfold {data['version']}, the model "
        f"“{data['model']}” and the seed {data['seed']}."
    )
    yield (
        "Each use of a word was represented by the weighted sum of the vectors of the words within "
        "ten places of it. With a and b the mean cosines of two uses within each of two groups, "
        "and c that across them, a word's change is d = a + b − 2c, and its relative change is "
        "d / (|d| + 40c²)."
    )
    yield (
        f"Each {unit_name(data['unit'])} was taken as an independent unit. The change, divided by "
        "its standard error, was tested by permuting the units among the groups "
        f"({data['permutations']:,} permutations; more for words that stood out, fewer once p was "
        "sure to exceed 0.1, and all of them where there were few)."
    )
    if data["within"]:
        yield (
            f"To control for {' and '.join(data['within'])}, all differences were taken, and units "
            "permuted, only within strata."
        )
    yield (
        "Frequencies were compared by Mantel–Haenszel rate ratios, with overdispersion estimated "
        "from the units."
    )
    for name, (first, second) in data["poles"].items():
        yield (
            f"A position on “{name}” is the cosine of a group's uses with the difference between "
            f"the mean vectors of ({', '.join(first)}) and ({', '.join(second)})."
        )
    yield (
        "Intervals are at the 95% level, with errors clustered by unit. We corrected for the "
        f"number of tests by Benjamini and Hochberg's method, and call q ≤ {SIGNIFICANT} "
        "significant."
    )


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
    method = [f"{heading}: {text}." for heading, text in design(contents).items()]
    return [*method, *findings(contents), *cautions(contents)]


def _tables(contents: Contents) -> Iterator[tuple[str, Table]]:
    data, words = contents.data, list(contents.words.values())
    in_full = data["named"] and len(words) <= _PRINTED_IN_FULL
    yield "Groups", _group_table(contents)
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


def _group_table(contents: Contents) -> Table:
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
