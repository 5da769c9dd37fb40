"""The verb that compares the use of words between groups of text."""

import contextlib
from argparse import Namespace

from gramfold import _progress
from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_output,
    add_running,
    add_verb,
    cluster_of,
    show,
)
from gramfold._cli.reading import add_reading, reading_of
from gramfold._errors import without_credentials

_THREADS_SUFFICE = 2**24  # bytes of text; below this, workers take longer to start than they save


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, compare, "find the words that periods or groups use differently")
    sub.add_argument("store", metavar="MODEL", help="one model for all the groups")
    add_corpus(sub)
    add_output(sub, "DIR", "for report.html and report.json")
    add = sub.add_argument
    add("--model", metavar="NAME", help="where the store holds several")
    add(
        "--by",
        metavar="COLUMN",
        help="the column that makes the groups, as party, party=Whig,Democratic, year:1900 "
        "(before and from 1900) or year/10 (decades); without it, each CORPUS is a group",
    )
    add("--metadata", metavar="TABLE", help="a row for each file, with columns for --by or --unit")
    add(
        "--unit",
        default="line",
        metavar="line|file|COLUMN",
        help="what is independent, and so is shuffled as a whole (default line)",
    )
    add(
        "--words",
        nargs="+",
        action="extend",
        metavar="WORD",
        help="compare only these words or quoted phrases (default: all with enough uses)",
    )
    add("--permutations", type=int, default=999, metavar="N", help="for each word (default 999)")
    add("--seed", type=int, default=0, metavar="N", help="for all that is random (default 0)")
    add_reading(sub)
    add_running(sub, inputs=None)


def compare(options: Namespace) -> None:
    from gramfold._compare.job import CompareJob, Question
    from gramfold._corpus.source import Paths
    from gramfold._model.model import load

    cluster = cluster_of(options)
    corpora: list[tuple[str | None, Paths]] = [(None, Paths(options.corpus))]
    if options.by is None:
        corpora = [(without_credentials(name), Paths([name])) for name in options.corpus]
    question = Question(
        options.words,
        options.unit,
        options.permutations,
        options.seed,
        options.by,
        options.metadata,
    )
    model = load(options.store, options.model)
    job = CompareJob(model, corpora, reading_of(options), question, options.output)
    is_large = job.text_bytes > _THREADS_SUFFICE
    is_asked = options.workers or options.memory_limit or options.scheduler
    comparison = job.run(cluster.connect if is_large or is_asked else contextlib.nullcontext)
    show(options, comparison, comparison.data)
    _progress.say(f"wrote {options.output}/report.html and report.json")
