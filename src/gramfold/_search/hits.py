"""The texts that a query found, and how they are shown."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from gramfold._corpus.names import escaped
from gramfold._search.stems import Stemmer
from gramfold._table import Table, shortened_line

SHOWN_CHARACTERS = 160
_LEAD_IN = 30  # characters before the first match of a passage
_MOST_WEIGHED = 2000  # matches of one text, in choosing its passage
Span = tuple[int, int]


class Hits(Table):
    """Rows of (id, score, text). They hold whole texts, and print the passage that matches best."""

    def __init__(self, rows: Iterable[tuple[Any, ...]], query: str, stemmer: Stemmer) -> None:
        super().__init__(("id", "score", "text"), rows)
        self._query, self._stemmer = query, stemmer

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, list(self))  # a stemmer cannot be pickled

    def _cells(self) -> list[list[str]]:
        return passages_of(self)._cells()


def matches_of(hits: Hits) -> Iterator[list[Span]]:
    """For each hit, where the query's words stand in its text."""
    wanted = set(hits._stemmer.stems(hits._query))
    return (list(hits._stemmer.matches(text, wanted)) for _, _, text in hits)


def passages_of(hits: Hits) -> Table:
    """The rows for people. An id is a name, so it gets no commas."""
    pairs = zip(hits, matches_of(hits), strict=True)
    rows = [
        (escaped(str(name)), score, marked_passage(text, spans))
        for (name, score, text), spans in pairs
    ]
    return Table(hits.columns, rows)


def marked_passage(text: str, spans: list[Span]) -> str:
    """One line of the text, with each match between pairs of asterisks."""
    start = _passage_start(text, spans[:_MOST_WEIGHED])
    stop = start + SHOWN_CHARACTERS
    shown = [(first, last) for first, last in spans if start <= first and last <= stop]
    # Where one match ends and the next begins, the two marks cancel.
    marks = {first for first, _ in shown} ^ {last for _, last in shown}
    bounds = itertools.pairwise([start, *sorted(marks), stop])
    passage = "**".join(text[first:last] for first, last in bounds)
    before, after = "..." if start else "", "..." if stop < len(text) else ""
    return before + shortened_line(passage, len(passage)) + after


def _passage_start(text: str, spans: list[Span]) -> int:
    """The start of the first passage with the most different matching words."""
    ends = [last for _, last in spans]

    def variety(place: int) -> int:
        beyond = bisect.bisect(ends, spans[place][0] + SHOWN_CHARACTERS - _LEAD_IN)
        return len({text[first:last].lower() for first, last in spans[place:beyond]})

    if not spans:
        return 0
    first_match = spans[max(range(len(spans)), key=variety)][0]
    start = min(first_match - _LEAD_IN, len(text) - SHOWN_CHARACTERS)
    if start <= 0:
        return 0
    return max(text.find(" ", start, first_match) + 1, start)
