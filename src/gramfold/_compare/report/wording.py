"""What a comparison found and how, in sentences."""

import statistics
from collections.abc import Iterator, Sequence

from gramfold._compare.groups import SIGNIFICANT, listed, unit_name
from gramfold._compare.labels import LINE
from gramfold._compare.report.contents import Contents, Record

_NAMED_GROUPS = 8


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
