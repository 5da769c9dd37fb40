"""The verbs that index and search texts."""

from argparse import Namespace
from collections.abc import Sequence

from gramfold._base.errors import UsageError
from gramfold._base.table import Table, quoted
from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_output,
    add_reading,
    add_verb,
    reading_of,
    show,
)
from gramfold._text.readers.options import Notes, Reading

_SHOWN_CHARACTERS = 160  # of a found text; --json gives all of it
_COUNTED = ("added", "replaced", "removed", "unchanged", "empty")
_INDEX_EXAMPLES = """\
examples:
  gramfold index words.zarr posts.csv -o posts.index --id-field id
  gramfold index words.zarr new-posts.csv -o posts.index     # adds them"""
_SEARCH_USAGE = """\
%(prog)s INDEX (--query TEXT | --queries FILE) [options]
       %(prog)s MODEL TEXT... (--query TEXT | --queries FILE) [options]"""
_SEARCH_EXAMPLES = """\
examples:
  gramfold search posts.index --query "late delivery"
  gramfold search posts.index --queries questions.txt -n 3 --json
  gramfold search words.zarr posts.csv --query "late delivery"

The last form indexes the texts anew each time."""


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, index, "save texts in an index for search, or add them to one")
    sub.epilog = _INDEX_EXAMPLES
    sub.add_argument("store", metavar="MODEL", help="its word vectors give the texts their meaning")
    add_corpus(sub)
    add_output(sub, "INDEX", "a folder")
    add = sub.add_argument
    add("--model", metavar="NAME", help="where the store holds several")
    add("--id-field", metavar="NAME", help="the column that names each text (default: FILE:LINE)")
    add("--language", metavar="NAME", help="for stems and stop words (default: the text's)")
    add_reading(sub)

    sub = add_verb(verbs, search, "find the texts that best match a query")
    sub.usage, sub.epilog = _SEARCH_USAGE, _SEARCH_EXAMPLES
    sub.add_argument("store", metavar="INDEX|MODEL")
    sub.add_argument("--model", metavar="NAME", help="where the store holds several")
    # With nargs="*", texts that follow a flag would be refused.
    texts = sub.add_argument("text", nargs="+", metavar="TEXT", help="with a model, what to search")
    texts.required = False
    add = sub.add_mutually_exclusive_group(required=True).add_argument
    add("--query", action="append", metavar="TEXT", help="words to search for (repeatable)")
    add("--queries", action="append", metavar="FILE", help="a query on each line (repeatable)")
    sub.add_argument("-n", type=int, default=10, metavar="N", help="how many (default 10)")
    add_reading(sub)


def index(options: Namespace) -> None:
    from gramfold._model.model import load
    from gramfold._text.source import Paths
    from gramfold._tools.search.edition import index_folder
    from gramfold._tools.search.job import Addition, add_texts

    place, parts = index_folder(options.output), load(options.store, options.model)
    addition = Addition(
        Paths(options.corpus), reading_of(options), options.id_field, options.language
    )
    manifest, changes = add_texts(place, parts, addition)
    counts = {name: getattr(changes, name) for name in _COUNTED}
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    summary = f"{options.output} holds {manifest.texts:,} texts ({listed or 'none added'})"
    facts = {"index": options.output, "texts": manifest.texts, "language": manifest.language}
    show(options, f"{summary}; language: {manifest.language}", facts | counts)


def search(options: Namespace) -> None:
    from gramfold._engine.folder import Folder
    from gramfold._tools.search.edition import index_folder, is_index
    from gramfold._tools.search.index import records_of

    if is_index(Folder.at(options.store)):
        queries = options.query or _queries_in(options.queries, reading_of(options))
        found = _search_index(options, queries)
    elif options.text:
        queries = options.query or _queries_in(options.queries, Reading())
        found = _search_files(options, queries)
    else:
        raise UsageError(
            f"{index_folder(options.store)} is not an index; make one with gramfold index, or if "
            "it is a model, name the texts to search after it"
        )
    results = [(hits, records_of(hits)) for hits in found]
    if options.query and len(queries) == 1:
        show(options, *results[0])
        return
    pairs = list(zip(queries, results, strict=True))
    tables = (f"query: {quoted(query, _SHOWN_CHARACTERS)}\n{table}" for query, (table, _) in pairs)
    records = [{"query": query, **hit} for query, (_, hits) in pairs for hit in hits]
    show(options, "\n\n".join(tables), records)


def _queries_in(paths: Sequence[str], reading: Reading) -> list[str]:
    from gramfold._text.source import Paths, Source

    source, notes = Source(Paths(paths), reading), Notes()
    queries = [query for record in source.records(notes) if (query := record.shown.strip())]
    notes.warn()
    if not queries:
        raise UsageError(f"there is no query in {source.name}; write one on each line")
    return queries


def _search_index(options: Namespace, queries: list[str]) -> Sequence[Table]:
    from gramfold._tools.search.index import Index

    if options.text:
        raise UsageError(
            f"{options.store} is an index, and holds its texts; leave out "
            f"{quoted(options.text[0])}, or put a query of several words in quotes"
        )
    if options.model is not None:
        raise UsageError("an index holds one model; leave out --model")
    if options.query and reading_of(options) != Reading():
        raise UsageError("no file is read here; give the options for reading to gramfold index")
    return Index(options.store).search(queries, options.n)


def _search_files(options: Namespace, queries: list[str]) -> Sequence[Table]:
    from gramfold._model.model import load
    from gramfold._text.source import Paths, Source
    from gramfold._tools.search.index import search_once

    parts = load(options.store, options.model)
    source = Source(Paths(options.text), reading_of(options))
    return search_once(parts, queries, source, options.n)
