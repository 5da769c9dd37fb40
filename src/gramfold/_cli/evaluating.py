"""The verb that scores word vectors."""

from argparse import Namespace

from gramfold._cli.common import (
    Verbs,
    add_model,
    add_verb,
    show,
)


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, evaluate, "score word vectors on similarity and analogy tests")
    add_model(sub, "STORE|VECTOR_FILE")
    sub.add_argument("tests", nargs="+", metavar="TEST_FILE")
    compared = "also score these vectors, all on the words they share (repeatable)"
    sub.add_argument("--compare", action="append", default=[], metavar="VECTORS", help=compared)
    sub.add_argument("--encoding", metavar="NAME", help="of the test files")
    sub.epilog = "example:\n  gramfold evaluate model.zarr wordsim353.tsv --compare glove.txt"


def evaluate(options: Namespace) -> None:
    from gramfold._evaluate.scores import evaluate as score
    from gramfold._evaluate.vectors import open_vectors

    first = open_vectors(options.store, options.model, options.layer)
    scores = score(first, options.tests, compare=options.compare, encoding=options.encoding)
    show(options, scores, scores.to_records())
