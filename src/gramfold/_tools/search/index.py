"""`gramfold.index` and `gramfold.Index`, and how their hits are shown."""

import bisect
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from gramfold._base.errors import UsageError, warn
from gramfold._base.progress import showing, showing_if_long
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table, listed, quoted, shortened_line
from gramfold._model.embedding import labels_of
from gramfold._model.model import Model, load
from gramfold._text.readers.files import escaped
from gramfold._text.readers.headers import named_column
from gramfold._text.readers.options import Reading, ReadingOptions, cell_text
from gramfold._tools.search.edition import MODEL_FILE, Edition, TextId, index_folder, kept_key
from gramfold._tools.search.ranking import Ranker
from gramfold._tools.search.words import STEMMER_VERSION, Filter, Stemmer

MOST_LISTED = 3  # names in a warning
SHOWN_CHARACTERS = 160
_LEAD_IN = 30  # characters before the first match of a passage
_MOST_WEIGHED = 2000  # matches of one text, in choosing its passage
_OWN_NAMES = ("id", "score", "text", "matches", "query")  # a kept column such as score is score_

Span = tuple[int, int]
Where = Mapping[str, Any] | None


def index(
    model: Model | str | os.PathLike[str],
    corpus: Any,
    path: str | os.PathLike[str],
    *,
    id_field: str | None = None,
    language: str | None = None,
    keep: str | Sequence[str] = (),
    progress: bool | None = None,
    **reading: Unpack[ReadingOptions],
) -> "Index":
    """Save all that a search of these texts needs in the folder `path`, or bring it up to date.

    `corpus` is given as to `build`, and is read as the index's or else the model's text was.
    `id_field` is the column that names each text, and a text replaces the one of the same id.
    `keep` names columns that hits show, and can be filtered by. `language` picks stems and stop
    words; by default the text's stop words tell it.

    Returns
    -------
    Index
        The index, open for searching.
    """
    from gramfold._tools.search.job import Request, change_index

    request = Request(corpus, reading, id_field, language, _strings(keep))
    with showing(progress):
        change_index(index_folder(path), load(model), request)
    return Index(path)


class Index:
    """Texts that can be searched by their words and their meaning together. `index` makes one.

    It answers from the texts that the folder held when it was opened, or at its own last change.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._place = index_folder(path)
        self._open()
        if (version := self._ranker.edition.manifest.stemmer) not in (None, STEMMER_VERSION):
            warn(
                f"the index's stems were made by {version!s:.40}, but {STEMMER_VERSION} is "
                f"installed, so a few words may not match; gramfold index -o {self._place} makes "
                "them again"
            )

    def _open(self) -> None:
        edition = Edition.current(self._place)
        model = load((self._place / MODEL_FILE).url)
        if not edition.manifest.has_final_model:  # a change may replace the file under this reader
            model._word_layer("search").words.hold()
        self._ranker = Ranker(edition, model)

    @overload
    def search(self, query: str, n: int = 10, *, where: Where = None) -> Table: ...  # type: ignore[overload-overlap]
    @overload
    def search(self, query: Iterable[str], n: int = 10, *, where: Where = None) -> list[Table]: ...
    def search(
        self, query: str | Iterable[str], n: int = 10, *, where: Where = None
    ) -> Table | list[Table]:
        """Find the `n` best texts. A query is plain text: no sign in it is an operator.

        `where` maps kept columns to the value that a text must have, or to a list of such values.

        Returns
        -------
        Table or list of Table
            Rows of id, score, text and the kept columns, best first. A list of queries gives a
            table for each. Scores only compare the hits of one query.
        """
        if _is_list(query):
            return _hits_for(self._ranker, list(query), n, where)
        return _hits_for(self._ranker, [query], n, where)[0]

    def add(
        self,
        corpus: Any,
        *,
        id_field: str | None = None,
        keep: str | Sequence[str] = (),
        progress: bool | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> "Index":
        """Add texts, all of them or none, as `index` would.

        Returns
        -------
        Index
            This index.
        """
        return self._change(
            progress, corpus=corpus, reading=reading, id_field=id_field, keep=_strings(keep)
        )

    def remove(self, ids: TextId | Iterable[TextId], *, progress: bool | None = None) -> "Index":
        """Remove texts by their ids, or by the file or folder that their ids begin with.

        Returns
        -------
        Index
            This index.
        """
        return self._change(progress, remove=_strings(ids))

    def _change(self, progress: bool | None, **request: Any) -> "Index":
        from gramfold._tools.search.job import Request, change_index

        with showing(progress):
            change_index(self._place, None, Request(**request), reopen=self._open)
        return self

    def __len__(self) -> int:
        return self._ranker.edition.manifest.texts

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self._place.url,)

    def __repr__(self) -> str:
        language = self._ranker.edition.manifest.language
        return f"<gramfold.Index {self._place}: {len(self):,} texts, language {language}>"

    def _repr_html_(self) -> str:
        edition = self._ranker.edition
        manifest = edition.manifest
        columns = Reading.of({}, manifest.reading).text_columns
        facts = {
            "texts": f"{manifest.texts:,}",
            "language": manifest.language,
            "vectors": f"{edition.vectors.shape[1]} dimensions",
            "id column": manifest.id_field,
            "text columns": ", ".join(columns),
            "kept columns": ", ".join(manifest.keep),
        }
        if manifest.texts:
            _, first = next(edition.entries())
            facts["first text"] = shortened_line(f"{first.id}: {first.text}", SHOWN_CHARACTERS)
        rows = [(name, fact) for name, fact in facts.items() if fact]
        return Table(("index", str(self._place)), rows)._repr_html_()


@showing_if_long("search")
def search_once(
    model: Model, queries: list[str], texts: Any, n: int, where: Where, reading: Mapping[str, Any]
) -> list[Table]:
    """Search through a temporary index."""
    from gramfold._tools.search.job import Request, change_index

    whole_number("n", n)
    request = Request(texts, reading, keep=_strings(where or ()), is_temporary=True)
    with tempfile.TemporaryDirectory(prefix="gramfold-", ignore_cleanup_errors=True) as folder:
        change_index(place := index_folder(folder), model, request)
        tables = _hits_for(Ranker(Edition.current(place), model), queries, n, where)
    if (labels := labels_of(texts)) is not None:  # unlike ids, they may repeat or be of any type
        for hits in tables:
            hits[:] = [(labels[position], *rest) for position, *rest in hits]
    return tables


def _hits_for(ranker: Ranker, queries: list[Any], n: int, where: Where) -> list[Table]:
    """The hits of each query, and one warning for all those that match no word."""
    whole_number("n", n)
    edition, kept = ranker.edition, ranker.edition.manifest.keep
    keys = _filter_for(edition, where)
    passing = edition.words.rows_with(keys) if keys else None
    tables: list[Table] = []
    unmatched = []
    for query in queries:
        if not isinstance(query, str):
            raise UsageError(f"a query must be a string, not {query!r:.60}")
        text = query.encode(errors="replace").decode()  # no lone surrogates
        (best, scores), has_matching_word = ranker.rank(text, int(n), keys, passing)
        entries = zip(map(edition.entry, best), scores.tolist(), strict=True)
        rows = [(each.id, score, each.text, *map(each.kept.get, kept)) for each, score in entries]
        tables.append(Hits(rows, kept, text, ranker.stemmer))
        if not has_matching_word:
            unmatched.append(text)
    if unmatched:
        among = " among those that `where` selects" if where else ""
        named = listed(map(quoted, unmatched), MOST_LISTED)
        warn(f"no text has a word of {named}{among}, so any hits are by meaning alone")
    return tables


def _filter_for(edition: Edition, where: Where) -> Filter:
    if not isinstance(where, Mapping | None):
        raise UsageError(f"`where` must map columns to values, not be {where!r:.60}")
    kept, keys = edition.manifest.keep, []
    for name, wanted in (where or {}).items():
        if not kept:
            raise UsageError(f"the index has no column {name!r}; index the texts with `keep`")
        column, values = named_column(str(name), kept, "the index"), _strings(wanted)
        keys.append([kept_key(column, value) for value in values])
        if lacking := [v for v in values if not edition.words.count(kept_key(column, v))]:
            warn(
                f"no text has {listed(map(quoted, lacking), MOST_LISTED)} in the column {column!r}"
            )
    return keys


def _is_list(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes)


def _strings(values: Any) -> list[str]:
    """One value or several, each as a table's cell would be read."""
    values = values if _is_list(values) else [values]
    return [each if isinstance(each, str) else cell_text(each) for each in values]


class Hits(Table):
    """The rows hold whole texts, and print the passage that matches best."""

    def __init__(
        self, rows: Iterable[tuple[Any, ...]], kept: Sequence[str], query: str, stemmer: Stemmer
    ) -> None:
        names = (f"{name}_" if name in _OWN_NAMES else name for name in kept)
        super().__init__(("id", "score", "text", *names), rows)
        self._query, self._stemmer = query, stemmer

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, list(self))  # a stemmer cannot be pickled

    def _matches(self) -> Iterator[list[Span]]:
        return (list(self._stemmer.matches(row[2], self._query)) for row in self)

    def _cells(self) -> list[list[str]]:
        """The long passage comes last. An id is a name, so it gets no commas."""
        rows = []
        for (name, score, text, *kept), spans in zip(self, self._matches(), strict=True):
            values = (value and shortened_line(value, SHOWN_CHARACTERS) for value in kept)
            rows.append((escaped(str(name)), score, *values, _marked_passage(text, spans)))
        return Table(("id", "score", *self.columns[3:], "text"), rows)._cells()


def records_of(hits: Any) -> list[dict[str, Any]]:
    """The hits for programs, each with the places of its matches."""
    pairs = zip(hits.to_records(), hits._matches(), strict=True)
    return [{**record, "matches": spans} for record, spans in pairs]


def _marked_passage(text: str, spans: list[Span]) -> str:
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
