"""The verb that compares the use of words between groups of text."""

import functools

from gramfold._base import progress
from gramfold._base.errors import UsageError
from gramfold._cli.common import Options, Parser

_EXAMPLES = """examples:
  gramfold compare model.zarr early.txt late.txt -o report
  gramfold compare model.zarr speeches/ --metadata metadata.csv -o report \\
      --by party=Democratic,Republican --within year/20 --unit president \\
      --words tax=tax,taxes 'immigra*' freedom --axis war,battle:peace,treaty"""


def add_verbs(parser: Parser) -> None:
    sub = parser.add_verb(compare, "find the words that periods or groups use differently")
    sub.epilog = _EXAMPLES
    sub.add_argument("store", metavar="MODEL", help="one model for all the groups")
    sub.add_corpus()
    sub.add_output("DIR", "for report.html, report.json and the tables as CSV")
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
        metavar="line|file|COLUMN",
        help="what is independent, and so is shuffled as a whole (default: file if the groups "
        "have enough files, and otherwise long runs of lines)",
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
    sub.add_reading()
    sub.add_running(inputs=None)


def compare(options: Options) -> None:
    from gramfold._model.model import load
    from gramfold._text.source import Paths, distinct_ends
    from gramfold._tools.compare.job import CompareJob, Question

    cluster = options.cluster
    corpora: list[tuple[str | None, Paths]] = [(None, Paths(options.corpus))]
    reference = options.reference
    if options.by is None:  # a group's name shows no more folders than it must
        names = distinct_ends(options.corpus, [1] * len(options.corpus))
        corpora = [(name, Paths([path])) for name, path in zip(names, options.corpus, strict=True)]
        reference = dict(zip(options.corpus, names, strict=True)).get(reference, reference)
    question = Question(
        model=load(options.store, options.model),
        corpora=corpora,
        words=options.words and list(map(_word, options.words)),
        unit=options.unit,
        permutations=options.permutations,
        seed=options.seed,
        by=options.by,
        metadata=options.metadata,
        within=options.within,
        reference=reference,
        axes={text: _poles(text) for text in options.axis or ()},
        reading=options.reading,
    )
    job = CompareJob(question, options.output)
    comparison = job.run(functools.partial(cluster.connect, job.text_bytes))
    options.show(comparison, comparison.data)
    progress.say(f"wrote {options.output}/report.html, with report.json and the tables as CSV")


def _word(text: str) -> str | dict[str, list[str]]:
    """tax=tax,taxes is a set."""
    name, sign, members = text.partition("=")
    return {name: _split(members)} if sign and name.strip() else text


def _poles(text: str) -> list[list[str]]:
    poles = list(map(_split, text.split(":")))
    if len(poles) != 2 or not all(poles):
        raise UsageError(f"`axis` {text} needs two poles with words, as in war,battle:peace,treaty")
    return poles


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]
