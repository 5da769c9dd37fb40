"""The verbs that read a finished model: neighbors, word, embed, export and evaluate."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import gramfold
from gramfold._base.errors import UsageError
from gramfold._base.recipe import EXPORT_FORMATS
from gramfold._base.table import Table
from gramfold._cli.common import Options, Parser
from gramfold._text.readers.options import Reading

if TYPE_CHECKING:
    from gramfold._model.model import Model

_MOST_COUNTED = 2000


def add_verbs(parser: Parser) -> None:
    sub = parser.add_verb(neighbors, "list the nearest words or phrases")
    sub.add_model()
    query = "a phrase or term of the model, or else several words, each of which is answered"
    sub.add_argument("query", nargs="+", metavar="QUERY", help=query)
    sub.add_argument("-n", type=int, default=10, metavar="N", help="how many (default 10)")
    sub.add_argument("--min-count", type=int, metavar="N", help="leave out words that are rarer")
    sub.epilog = "example:\n  gramfold neighbors model.zarr freedom tax --min-count 20"

    sub = parser.add_verb(word, "show a word's count, neighbours, senses and uses")
    sub.add_model("MODEL", layer=False)
    sub.add_argument("word", nargs="+", metavar="WORD", help="a word, or the words of a term")
    sub.add_argument("-n", type=int, default=8, metavar="N", help="neighbours and uses (default 8)")
    sub.add_argument("--sense", type=int, metavar="N", help="show only the uses of this sense")
    sub.add_argument("--near", metavar="WORD", help="show the uses that are most like this word")
    sub.epilog = "example:\n  gramfold word model.zarr liberty --near property"

    sub = parser.add_verb(embed, "turn new text into vectors")
    sub.add_model()
    sub.add_corpus("text")
    sub.add_output("OUT", "a .npz file, or a .zarr folder")
    pools = (
        "none (the default) gives a row for each token; the others give one for each text, and "
        "weighted is the best of them for classifying and comparing texts"
    )
    pool_names = ("none", "max", "mean", "weighted")
    sub.add_argument("--pool", choices=pool_names, default="none", help=pools)
    texts = "what counts as one text when pooling (default: line)"
    sub.add_argument("--per", choices=("line", "file"), default="line", help=texts)
    sub.add_reading()
    sub.epilog = "example:\n  gramfold embed model.zarr texts.txt -o texts.npz --pool weighted"

    sub = parser.add_verb(export, "write a portable model, or vectors for other tools")
    sub.add_model()
    sub.add_output("FILE", "NAME.gramfold, a file of vectors, or a folder")
    sub.add_argument("--format", choices=EXPORT_FORMATS, help="(default: by the name's ending)")
    sub.add_argument("--context", action="store_true", help="the context vectors instead")
    sub.epilog = (
        "examples:\n"
        "  gramfold export model.zarr -o model.gramfold\n"
        "  gramfold export model.zarr -o vectors.csv\n"
        "  gramfold export model.zarr -o shipped --format model2vec"
    )

    sub = parser.add_verb(evaluate, "score word vectors on similarity and analogy tests")
    sub.add_model("STORE|VECTOR_FILE")
    sub.add_argument("tests", nargs="+", metavar="TEST_FILE")
    compared = "also score these vectors, all on the words they share (repeatable)"
    sub.add_argument("--compare", action="append", default=[], metavar="VECTORS", help=compared)
    sub.add_argument("--encoding", metavar="NAME", help="of the test files")
    sub.epilog = "example:\n  gramfold evaluate model.zarr wordsim353.tsv --compare glove.txt"


def neighbors(options: Options) -> None:
    from gramfold._model.layer import NoVectorError

    model, phrase = gramfold.load(options.store, options.model), " ".join(options.query)
    nearest = functools.partial(
        model.neighbors, n=options.n, layer=options.layer, min_count=options.min_count
    )

    def is_taken(text: str) -> bool:
        """Whether this is one word, term or phrase of a length that the model has vectors for."""
        try:
            return bool(model._layer_for([model._vocabulary.tokens(text)], options.layer))
        except NoVectorError:
            return False

    found: Table
    if is_taken(phrase) or not all(map(is_taken, options.query)):
        found = nearest(phrase)
    else:
        tables = {query: nearest(query).in_full() for query in options.query}
        rows = [(query, *row) for query, table in tables.items() for row in table]
        found = Table(("query", *tables[options.query[0]].columns), rows)
    options.show(found, found.to_records())


def word(options: Options) -> None:
    model, asked = gramfold.load(options.store, options.model), " ".join(options.word)
    key = " ".join(model._vocabulary.tokens(asked))
    questions: dict[str, Callable[[], Table]] = {
        "neighbors": lambda: model.neighbors(asked, options.n),
        "senses": lambda: model.senses(asked),
        "uses": lambda: model.uses(asked, options.n, sense=options.sense, near=options.near),
    }
    answers, refusals = {}, {}
    for name, ask in questions.items():
        try:
            answers[name] = ask()
        except UsageError as error:
            refusals[name] = error
    if "uses" in refusals and (options.sense is not None or options.near is not None):
        raise refusals["uses"]
    if not answers:
        raise refusals["neighbors"]

    count = _count_of(model, key) if key in model or "uses" in answers else None
    parts = [key if count is None else f"{key}: {count:,} use(s)"]
    parts += [
        str(answers[name]) if name in answers else f"No {name}: {refusals[name]}"
        for name in questions
    ]
    tables = {name: answers[name].to_records() if name in answers else None for name in questions}
    missing = {name: str(error) for name, error in refusals.items()}
    options.show("\n\n".join(parts), {"word": key, "count": count, **tables, "missing": missing})


def _count_of(model: "Model", key: str) -> int | None:
    """None where it is not known, or would take a reading of all the text."""
    words = model.layers[-1].words
    if (row := words.rows_of([key])[0]) >= 0:
        return int(words.counts[row]) if row < len(words.counts) else None
    count = len(model._text.uses(key, _MOST_COUNTED))
    return count if count < _MOST_COUNTED else None


def embed(options: Options) -> None:
    from gramfold._text.source import Paths, Source
    from gramfold._tools.export import export_embedding

    model = gramfold.load(options.store, options.model)
    source = Source(Paths(options.text), Reading.of(options.reading), model._contents.location)
    result = export_embedding(
        model, source, options.output, options.pool, options.layer, options.per
    )
    text = (
        f"{result['rows']:,} rows of {result['dim']} dimensions in {options.output}; "
        f"{result['unknown']:,} of {result['tokens']:,} tokens are unknown "
        f"({result['unknown_rate']:.1%})"
    )
    if result["spelled"]:
        text += f", and {result['spelled']:,} of those have vectors from spelling alone"
    if result["empty"]:
        text += f"; {result['empty']:,} row(s) are zeros, as their text has no usable word"
    options.show(text, result)


def export(options: Options) -> None:
    from gramfold._tools.export import advice_on

    model = gramfold.load(options.store, options.model)
    rows = gramfold.export(
        model, options.output, options.format, layer=options.layer, context=options.context
    )
    advice = advice_on(model, options.output, options.format, options.layer)
    options.show(f"{rows:,} vectors in {options.output}\n{advice}".rstrip(), {"rows": rows})


def evaluate(options: Options) -> None:
    scores = gramfold.evaluate(
        gramfold.load(options.store, options.model),
        options.tests,
        compare=options.compare,
        encoding=options.encoding,
        layer=options.layer,
    )
    options.show(scores, scores.to_records())
