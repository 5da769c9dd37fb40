"""`gramfold.index` and `gramfold.Index`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, overload

from gramfold import _progress
from gramfold._corpus.reading import Reading
from gramfold._errors import UsageError, warn
from gramfold._model.model import Model, parts_of
from gramfold._model.parts import ModelParts
from gramfold._recipe import whole_number
from gramfold._search.edition import Edition
from gramfold._search.hits import Hits
from gramfold._search.manifest import MODEL_FILE, index_folder
from gramfold._search.ranking import Ranker
from gramfold._table import Table, quoted

_LISTED_QUERIES = 3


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
    from gramfold._search.job import Addition, add_texts

    parts = parts_of(model if isinstance(model, Model) else Model(model))
    reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
    with _progress.showing(progress):
        add_texts(index_folder(path), parts, Addition(corpus, reading, id_field, language))
    return Index(path)


class Index:
    """Texts that can be searched by their words and their meaning together. `index` makes one.

    It answers from the texts that the folder held when it was opened, or at its own last `add`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._place = index_folder(path)
        edition = Edition.current(self._place)
        self._parts = ModelParts((self._place / MODEL_FILE).url, None)
        self._ranker = Ranker(edition, self._parts.word_lookup())

    @overload
    def search(self, query: str, n: int = 10) -> Table: ...  # type: ignore[overload-overlap]
    @overload
    def search(self, query: Iterable[str], n: int = 10) -> list[Table]: ...
    def search(self, query: str | Iterable[str], n: int = 10) -> Table | list[Table]:
        """The `n` best (id, score, text) rows, or for a list of queries a list of such tables.

        A query is plain text: no sign in it is an operator. Scores compare the hits of one query.
        """
        is_list = isinstance(query, Iterable) and not isinstance(query, str | bytes)
        tables: list[Table] = list(hits_for(self, list(query) if is_list else [query], n))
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
        from gramfold._search.job import Addition, add_texts, remove_old_editions

        reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
        with _progress.showing(progress):
            add_texts(self._place, self._parts, Addition(corpus, reading, id_field))
        self._ranker = Ranker(Edition.current(self._place), self._parts.word_lookup())
        remove_old_editions(self._place, self._ranker.edition.manifest)  # now that we hold none
        return self

    def __len__(self) -> int:
        return self._ranker.edition.manifest.texts

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self._place.url,)

    def __repr__(self) -> str:
        language = self._ranker.edition.manifest.language
        return f"<gramfold.Index {self._place}: {len(self):,} texts, language {language}>"


def hits_for(index: Index, queries: list[Any], n: int) -> list[Hits]:
    """The hits of each query, and one warning for all those that match no word."""
    whole_number("n", n)
    ranker, tables, unmatched = index._ranker, [], []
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
