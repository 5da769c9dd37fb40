"""The verbs that index and search texts."""

from argparse import ArgumentTypeError
from typing import Any

from gramfold._base.errors import UsageError
from gramfold._base.table import Table, quoted
from gramfold._cli.common import Options, Parser
from gramfold._text.readers.options import Notes, Reading

_INDEX_USAGE = """\
%(prog)s MODEL CORPUS... -o INDEX [options]
       %(prog)s -o INDEX --remove ID"""
_INDEX_EXAMPLES = """\
examples:
  gramfold index words.zarr posts.csv -o posts.index --id-field id --keep author
  gramfold index words.zarr new-posts.csv -o posts.index     # adds them
  gramfold index -o posts.index --remove 4711

Indexing a file or folder again makes the index agree with it."""
_SEARCH_USAGE = """\
%(prog)s INDEX (--query TEXT | --queries FILE) [options]
       %(prog)s MODEL TEXT... (--query TEXT | --queries FILE) [options]"""
_SEARCH_EXAMPLES = """\
examples:
  gramfold search posts.index --query "late delivery" --where author=Kim
  gramfold search posts.index --queries questions.txt -n 3 --json
  gramfold search words.zarr posts.csv --query "late delivery"

The last form indexes the texts anew each time."""


def add_verbs(parser: Parser) -> None:
    sub = parser.add_verb(index, "save texts in an index for search, or bring one up to date")
    sub.usage, sub.epilog = _INDEX_USAGE, _INDEX_EXAMPLES
    add = sub.add_argument
    # With nargs="?" or "*", names that follow a flag would be refused.
    add("store", metavar="MODEL", help="its vectors give the texts their meaning").required = False
    add(
        "corpus", nargs="+", metavar="CORPUS", help="files, folders, globs, URLs, or -"
    ).required = False
    sub.add_output("INDEX", "a folder")
    add("--model", metavar="NAME", help="where the store holds several")
    add("--id-field", metavar="NAME", help="the column that names each text (default: FILE:LINE)")
    add("--language", metavar="NAME", help="for stems and stop words (default: the text's)")
    kept = "store a column, which hits show and --where filters by (repeatable)"
    add("--keep", action="append", default=[], metavar="COLUMN", help=kept)
    removed = "remove a text, or those of a file or folder (repeatable)"
    add("--remove", action="append", default=[], metavar="ID", help=removed)
    sub.add_reading()

    sub = parser.add_verb(search, "find the texts that best match a query")
    sub.usage, sub.epilog = _SEARCH_USAGE, _SEARCH_EXAMPLES
    add = sub.add_argument
    add("store", metavar="INDEX|MODEL")
    add("text", nargs="+", metavar="TEXT", help="with a model, what to search").required = False
    add("--model", metavar="NAME", help="where the store holds several")
    add_query = sub.add_mutually_exclusive_group(required=True).add_argument
    add_query("--query", action="append", metavar="TEXT", help="words to search for (repeatable)")
    add_query(
        "--queries", action="append", metavar="FILE", help="a query on each line (repeatable)"
    )
    add("-n", type=int, default=10, metavar="N", help="how many (default 10)")
    where = "only texts with this value in a kept column (repeatable)"
    add("--where", action="append", default=[], type=_condition, metavar="COLUMN=VALUE", help=where)
    sub.add_reading()


def _condition(text: str) -> list[str]:
    if "=" not in text:
        raise ArgumentTypeError(f"expected COLUMN=VALUE, not {text!r}")
    return [part.strip() for part in text.split("=", 1)]


def index(options: Options) -> None:
    from gramfold._model.model import load
    from gramfold._text.source import Paths
    from gramfold._tools.search.edition import index_folder
    from gramfold._tools.search.job import NO_CORPUS, Request, change_index

    reading = options.reading
    if not options.corpus and (reading or options.keep or options.id_field):
        raise UsageError("these options apply as files are read; name a model, and then the files")
    if options.store and not (options.corpus or options.remove):
        raise UsageError("name a model, and then the texts to index")
    request = Request(
        Paths(options.corpus) if options.corpus else NO_CORPUS,
        reading,
        options.id_field,
        options.language,
        options.keep,
        options.remove,
    )
    model = load(options.store, options.model) if options.store else None
    manifest, changes = change_index(index_folder(options.output), model, request)
    counts = vars(changes) | {"removed": len(changes.removed)}
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    summary = f"{options.output} holds {manifest.texts:,} texts ({listed or 'none added'})"
    facts = {"index": options.output, "texts": manifest.texts, "language": manifest.language}
    facts |= counts | {"removed_ids": list(changes.removed)}
    options.show(f"{summary}; language: {manifest.language}", facts)


def search(options: Options) -> None:
    from gramfold._tools.search.index import SHOWN_CHARACTERS, records_of

    queries, found = _queries_and_hits(options)
    if options.query and len(queries) == 1:
        options.show(found[0], records_of(found[0]))
        return
    pairs = list(zip(queries, found, strict=True))
    tables = (f"query: {quoted(query, SHOWN_CHARACTERS)}\n{hits}" for query, hits in pairs)
    records = [{"query": query, **hit} for query, hits in pairs for hit in records_of(hits)]
    options.show("\n\n".join(tables), records)


def _queries_and_hits(options: Options) -> tuple[list[str], list[Table]]:
    from gramfold._engine.folder import Folder
    from gramfold._model.model import load
    from gramfold._text.source import Paths
    from gramfold._tools.search.edition import index_folder, is_index
    from gramfold._tools.search.index import Index, search_once

    reading = options.reading
    where: dict[str, list[str]] = {}
    for column, value in options.where:
        where.setdefault(column, []).append(value)
    if not is_index(Folder.at(options.store)):
        if not options.text:
            raise UsageError(
                f"{index_folder(options.store)} is not an index; make one with gramfold index, or "
                "if it is a model, name the texts to search after it"
            )
        queries = options.query or _queries_in(options.queries, {})
        model = load(options.store, options.model)
        return queries, search_once(model, queries, Paths(options.text), options.n, where, reading)
    if options.text:
        raise UsageError(
            f"{options.store} is an index, and holds its texts; leave out "
            f"{quoted(options.text[0])}, or put a query of several words in quotes"
        )
    if options.model is not None:
        raise UsageError("an index holds one model; leave out --model")
    if options.query and reading:
        raise UsageError("no file is read here; give the options for reading to gramfold index")
    queries = options.query or _queries_in(options.queries, reading)
    return queries, Index(options.store).search(queries, options.n, where=where)


def _queries_in(paths: list[str], reading: dict[str, Any]) -> list[str]:
    from gramfold._text.source import Paths, Source

    source, notes = Source(Paths(paths), Reading.of({"paragraphs": False} | reading)), Notes()
    queries = [query for record in source.records(notes) if (query := record.shown.strip())]
    notes.warn()
    if not queries:
        raise UsageError(f"there is no query in {source.name}; write one on each line")
    return queries
