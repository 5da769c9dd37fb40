"""`gramfold.index` and `gramfold.Index`.

The texts that a query found, and how they are shown.
"""

import bisect
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from gramfold._base.errors import UsageError, warn
from gramfold._base.progress import showing
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, quoted, shortened_line
from gramfold._model.model import Model, load
from gramfold._text.readers.files import escaped
from gramfold._text.readers.options import Reading
from gramfold._text.source import Source
from gramfold._tools.search.edition import MODEL_FILE, Edition, index_folder
from gramfold._tools.search.ranking import Ranker
from gramfold._tools.search.words import Stemmer

SHOWN_CHARACTERS = 160
_LEAD_IN = 30  # characters before the first match of a passage
_MOST_WEIGHED = 2000  # matches of one text, in choosing its passage
Span = tuple[int, int]

_LISTED_QUERIES = 3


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


def records_of(hits: Any) -> list[dict[str, Any]]:
    """The hits for programs, each with the places of its matches."""
    pairs = zip(hits.to_records(), matches_of(hits), strict=True)
    return [{**record, "matches": spans} for record, spans in pairs]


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


def index(
    model: Model | str | os.PathLike[str],
    corpus: Any,
    path: str | os.PathLike[str],
    *,
    id_field: str | None = None,
    language: str | None = None,
    encoding: str | None = None,
    errors: str = "strict",
    text_field: str | None = None,
    exclude: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    paragraphs: bool = False,
    progress: bool | None = None,
) -> "Index":
    """Save all that a search of these texts needs in the folder `path`, or add them to it.

    `corpus` is given as to `build`. `id_field` is the column that names each text, and a text
    replaces the one of the same id. `language` picks stems and stop words; by default the text's
    stop words tell it. This needs the search extra.
    """
    from gramfold._tools.search.job import Addition, add_texts

    parts = load(model)
    reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
    with showing(progress):
        add_texts(index_folder(path), parts, Addition(corpus, reading, id_field, language))
    return Index(path)


class Index:
    """Texts that can be searched by their words and their meaning together. `index` makes one.

    It answers from the texts that the folder held when it was opened, or at its own last `add`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._place = index_folder(path)
        edition = Edition.current(self._place)
        self._parts = load((self._place / MODEL_FILE).url)
        self._ranker = Ranker(edition, self._parts._word_layer("search").words)

    @overload
    def search(self, query: str, n: int = 10) -> Table: ...  # type: ignore[overload-overlap]
    @overload
    def search(self, query: Iterable[str], n: int = 10) -> list[Table]: ...
    def search(self, query: str | Iterable[str], n: int = 10) -> Table | list[Table]:
        """The `n` best (id, score, text) rows, or for a list of queries a list of such tables.

        A query is plain text: no sign in it is an operator. Scores compare the hits of one query.
        """
        is_list = isinstance(query, Iterable) and not isinstance(query, str | bytes)
        tables: list[Table] = list(hits_for(self._ranker, list(query) if is_list else [query], n))
        return tables if is_list else tables[0]

    def add(
        self,
        corpus: Any,
        *,
        id_field: str | None = None,
        encoding: str | None = None,
        errors: str = "strict",
        text_field: str | None = None,
        exclude: str | Sequence[str] = (),
        drop: str | Sequence[str] = (),
        paragraphs: bool = False,
        progress: bool | None = None,
    ) -> "Index":
        """Add texts to the folder, all of them or none, as `index` would. Returns this index."""
        from gramfold._tools.search.job import Addition, add_texts, remove_old_editions

        reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
        with showing(progress):
            add_texts(self._place, self._parts, Addition(corpus, reading, id_field))
        self._ranker = Ranker(Edition.current(self._place), self._parts._word_layer("search").words)
        remove_old_editions(self._place, self._ranker.edition.manifest)  # now that we hold none
        return self

    def __len__(self) -> int:
        return self._ranker.edition.manifest.texts

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self._place.url,)

    def __repr__(self) -> str:
        language = self._ranker.edition.manifest.language
        return f"<gramfold.Index {self._place}: {len(self):,} texts, language {language}>"


def search_once(
    parts: Model, queries: list[str], source: Source, n: int, labels: Any = None
) -> list[Hits]:
    """Search through a temporary index. `labels` stand for the positions of the texts."""
    from gramfold._tools.search.job import Addition, add_texts

    whole_number("n", n)
    with tempfile.TemporaryDirectory(prefix="gramfold-", ignore_cleanup_errors=True) as folder:
        place = index_folder(folder)
        add_texts(place, parts, Addition(source, source.reading, is_temporary=True))
        tables = hits_for(
            Ranker(Edition.current(place), parts._word_layer("search").words), queries, n
        )
    if labels is not None:
        for hits in tables:
            hits[:] = [(labels[position], *rest) for position, *rest in hits]
    return tables


def hits_for(ranker: Ranker, queries: list[Any], n: int) -> list[Hits]:
    """The hits of each query, and one warning for all those that match no word."""
    whole_number("n", n)
    tables, unmatched = [], []
    for query in queries:
        if not isinstance(query, str):
            raise UsageError(f"a query must be a string, not {query!r:.60}")
        text = query.encode(errors="replace").decode()  # without halves of surrogate pairs
        ranking = ranker.rank(text, int(n))
        entries = ((ranker.edition.entry(row), score) for row, score in ranking.best)
        rows = [(entry.id, score, entry.text) for entry, score in entries]
        tables.append(Hits(rows, text, ranker.stemmer))
        if not ranking.has_matching_word:
            unmatched.append(quoted(text))
    if unmatched:
        rest = len(unmatched) - _LISTED_QUERIES
        listed = ", ".join(unmatched[:_LISTED_QUERIES]) + (f" and {rest:,} more" * (rest > 0))
        warn(f"no text has a word of {listed}, stop words aside, so any hits are by meaning alone")
    return tables
