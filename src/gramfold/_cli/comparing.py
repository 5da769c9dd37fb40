"""The verb that compares the use of words between groups of text."""

import functools
from argparse import Namespace

from gramfold._base import progress
from gramfold._base.errors import without_credentials
from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_output,
    add_reading,
    add_running,
    add_verb,
    cluster_of,
    reading_of,
    show,
)

_EXAMPLES = """examples:
  gramfold compare model.zarr early.txt late.txt -o report
  gramfold compare model.zarr speeches/ --metadata metadata.csv -o report \\
      --by party=Democratic,Republican --within year/20 --unit president \\
      --words tax=tax,taxes 'immigra*' freedom --axis war,battle:peace,treaty"""
# The options that a command must repeat to compare other words in the same way.
_REPEATED = (
    *("model", "metadata", "by", "within", "unit", "reference", "axis", "permutations", "seed"),
    *("encoding", "errors", "text_field", "exclude", "drop", "paragraphs"),
)


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, compare, "find the words that periods or groups use differently")
    sub.epilog = _EXAMPLES
    sub.set_defaults(default_of=sub.get_default)
    sub.add_argument("store", metavar="MODEL", help="one model for all the groups")
    add_corpus(sub)
    add_output(sub, "DIR", "for report.html, report.json and the tables as CSV")
    add = sub.add_argument
    add("--model", metavar="NAME", help="where the store holds several")
    add(
        "--by",
        action="append",
        metavar="COLUMN",
        help="the column that makes the groups, as party, party=Whig,Democratic, year:1900 "
        "(before and from 1900), year/10 (decades), date/month or folder; repeat it to cross "
        "columns; without it, each CORPUS is a group",
    )
    add(
        "--within",
        action="append",
        metavar="COLUMN",
        help="control for this column, written as for --by: groups are compared only inside its "
        "strata, such as year/20 (repeatable)",
    )
    add("--metadata", metavar="TABLE", help="a row for each file, with its columns")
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
        help="compare only these words, quoted phrases, patterns such as 'immigra*', or sets "
        "such as tax=tax,taxes (default: all words with enough uses)",
    )
    add(
        "--axis",
        action="append",
        metavar="WORDS:WORDS",
        help="place each word between two poles, as war,battle:peace,treaty (repeatable)",
    )
    add("--reference", metavar="GROUP", help="the group that the curves of change start from")
    add("--permutations", type=int, default=999, metavar="N", help="for each word (default 999)")
    add("--seed", type=int, default=0, metavar="N", help="for all that is random (default 0)")
    add_reading(sub)
    add_running(sub, inputs=None)


def compare(options: Namespace) -> None:
    from gramfold._model.model import load
    from gramfold._text.source import Paths
    from gramfold._tools.compare.job import CompareJob, Question, parse_axis, parse_word

    cluster = cluster_of(options)
    corpora: list[tuple[str | None, Paths]] = [(None, Paths(options.corpus))]
    if options.by is None:
        corpora = [(without_credentials(name), Paths([name])) for name in options.corpus]
    question = Question(
        words=options.words and list(map(parse_word, options.words)),
        unit=options.unit,
        permutations=options.permutations,
        seed=options.seed,
        by=options.by or [],
        metadata=options.metadata,
        within=options.within or [],
        reference=options.reference,
        axes={text: parse_axis(text) for text in options.axis or ()},
    )
    model = load(options.store, options.model)
    job = CompareJob(model, corpora, reading_of(options), question, options.output)
    comparison = job.run(functools.partial(cluster.connect, job.text_bytes), _command(options))
    show(options, comparison, comparison.data)
    progress.say(f"wrote {options.output}/report.html, with report.json and the tables as CSV")


def _command(options: Namespace) -> tuple[str, ...]:
    """The command as it was given, without its words, its output and how it ran."""
    arguments = ["gramfold", "compare", options.store, *options.corpus]
    for name in _REPEATED:
        flag, given = f"--{name.replace('_', '-')}", getattr(options, name)
        if given is True:
            arguments.append(flag)
        elif given != options.default_of(name):
            for value in map(str, given if isinstance(given, list) else [given]):
                arguments += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
    return tuple(map(without_credentials, arguments))
