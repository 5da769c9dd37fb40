"""The verbs that search texts."""

from argparse import Namespace

from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_model,
    add_verb,
    show,
)
from gramfold._cli.reading import add_reading, reading_of
from gramfold._table import Table, shortened_line

_SHOWN_CHARACTERS = 160  # of a found text; --json gives all of it


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, search, "find the texts nearest to a query")
    add_model(sub)
    add_corpus(sub, "text")
    sub.add_argument("--query", required=True, metavar="TEXT", help="words to search for")
    sub.add_argument("-n", type=int, default=10, metavar="N", help="how many (default 10)")
    add_reading(sub)


def search(options: Namespace) -> None:
    from gramfold._corpus.source import Paths, Source
    from gramfold._model import retrieval
    from gramfold._model.parts import ModelParts

    parts = ModelParts(options.store, options.model)
    source = Source(Paths(options.text), reading_of(options), parts.store.root.url)
    model = parts.text_model_for("weighted", options.layer)
    found = retrieval.search(model, options.query, source, options.n)
    shortened = [(*row[:-1], shortened_line(row[-1], _SHOWN_CHARACTERS)) for row in found]
    show(options, Table(found.columns, shortened), found.to_records())
