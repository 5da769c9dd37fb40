"""The flags that several verbs share, and how a verb prints its result."""

import argparse
import errno
import json
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from gramfold._base.errors import printable
from gramfold._base.recipe import INPUTS, ROTATIONS, SOLVERS, TOKENIZERS
from gramfold._text.readers.options import NO_COLUMN, OPTIONS, Reading

if TYPE_CHECKING:
    from gramfold._cli.cluster import Cluster
    from gramfold._fit.session import Running

Verbs: TypeAlias = "argparse._SubParsersAction[Any]"
_OVERRIDES = (
    *("seed", "min_count", "max_vocab", "window", "tokenizer", "keep_case"),
    *("dim", "samples", "rotation", "spelling", "terms", "resamples"),
)


def add_verb(verbs: Verbs, run: Callable[[Namespace], int | None], summary: str) -> ArgumentParser:
    """The verb has the name of the function that runs it, which may return an exit status.

    The parser's `epilog` is shown as it is written, so that examples keep their lines.
    """
    parser: ArgumentParser = verbs.add_parser(
        run.__name__,
        help=summary,
        description=textwrap.fill(f"{summary[0].upper()}{summary[1:]}.", width=78),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.set_defaults(run=run)
    return parser


def show(options: Namespace, text: object, data: Any) -> None:
    try:
        print(json.dumps(data, indent=1) if options.json else printable(str(text)), flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # how Windows says that the pipe's reader has left
            raise BrokenPipeError from None
        raise


def add_corpus(parser: ArgumentParser, name: str = "corpus") -> None:
    kinds = "files, folders, globs, URLs, or -"
    parser.add_argument(name, nargs="+", metavar=name.upper(), help=kinds)


def add_model(parser: ArgumentParser, store: str = "STORE", layer: bool = True) -> None:
    parser.add_argument("store", metavar=store)
    parser.add_argument("--model", metavar="NAME", help="where the store holds several")
    if layer:
        parser.add_argument("--layer", type=int, metavar="N", help="a lower layer; the first is 0")


def add_output(parser: ArgumentParser, metavar: str, purpose: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=purpose)


def _number_or_all(text: str) -> int | str:
    if text != "all" and not text.replace("_", "").isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)


def add_overrides(parser: ArgumentParser, rotation: bool = True) -> None:
    """The flags that most people need stand among the verb's own, and the others apart."""
    parser.add_argument("--dim", type=int, metavar="N", help="dimensions of the vectors")
    parser.add_argument("--min-count", type=int, metavar="N", help="leave out words that are rarer")
    add = parser.add_argument_group("the recipe, for experts").add_argument
    add("--max-vocab", type=int, metavar="N", help="keep only the N most frequent words")
    add("--window", type=int, metavar="N", help="context words on each side")
    add("--tokenizer", choices=TOKENIZERS, help="how a line is split (default: by the text)")
    add("--keep-case", action="store_true", default=None, help="do not lower-case the text")
    add("--samples", type=_number_or_all, metavar="N|all", help="n-grams in the top layer")
    add("--seed", type=int, metavar="N", help="for sampling and subsampling (default 0)")
    if rotation:
        add("--rotation", choices=ROTATIONS, help="the rotation of the top layer")
        spelling = "how much a word's spelling counts; with 0, unknown words get no vector"
        add("--spelling", type=float, metavar="WEIGHT", help=spelling)
        weight = "how much --start counts, from 0 to 1, which leaves it as it is (default 0.5)"
        add("--start-weight", type=float, metavar="W", help=weight)


def overrides_of(options: Namespace) -> dict[str, Any]:
    return {key: value for key in _OVERRIDES if (value := getattr(options, key, None)) is not None}


def add_running(parser: ArgumentParser, inputs: str | None = "auto") -> None:
    add = parser.add_argument_group("running, for large corpora").add_argument
    add("--workers", type=int, metavar="N", help="local worker processes (default: by cores)")
    add("--memory-limit", metavar="SIZE", help="for each worker, such as 2GB")
    add("--scheduler", metavar="ADDRESS", help="use this Dask scheduler instead of local workers")
    if inputs:
        choice = "storing the n-gram matrix takes disk; deriving it (implicit) suits large samples"
        add("--inputs", choices=INPUTS, default=inputs, help=choice)
        add("--solver", choices=SOLVERS, default="auto", help="the route to the SVD")


def cluster_of(options: Namespace) -> "Cluster":
    from gramfold._cli.cluster import Cluster

    return Cluster(options.workers, options.memory_limit, options.scheduler)


def running_of(options: Namespace) -> "Running":
    from gramfold._fit.session import Running

    return Running(options.solver, options.inputs, cluster=cluster_of(options).connect)


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading, where files are misread").add_argument
    faults = "stop at, or go on past, undecodable bytes and records without text"
    add("--encoding", metavar="NAME", help="of the files, where it is not recognised")
    add("--errors", choices=("strict", "replace"), help=faults)
    column = f"a table's text column (repeatable); '{NO_COLUMN}' reads any file as plain text"
    add("--text-field", action="append", metavar="NAME", help=column)
    excluded = "leave out the files, folders and archive members that match (repeatable)"
    add("--exclude", action="append", metavar="GLOB", help=excluded)
    dropped = "remove whatever matches from each line of the text (repeatable)"
    add("--drop", action="append", metavar="REGEX", help=dropped)
    joined = "join lines up to each blank line, or never (default: in files of wrapped prose)"
    add("--paragraphs", action=argparse.BooleanOptionalAction, help=joined)


def reading_options(options: Namespace) -> dict[str, Any]:
    """The reading flags that were given, as keywords."""
    return {key: value for key in OPTIONS if (value := getattr(options, key)) is not None}


def reading_of(options: Namespace) -> Reading:
    return Reading.of(reading_options(options))
