"""The parser with the flags that several verbs share, and the options that it gives a verb."""

import argparse
import errno
import functools
import json
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from gramfold._base.errors import UsageError, printable
from gramfold._base.recipe import INPUTS, ROTATIONS, SETTINGS, SOLVERS, TOKENIZERS
from gramfold._text.readers.options import NO_COLUMN, OPTIONS

if TYPE_CHECKING:
    from gramfold._cli.cluster import Cluster
    from gramfold._fit.session import Running


class Options(argparse.Namespace):
    @property
    def reading(self) -> dict[str, Any]:
        """The reading flags that were given, as keywords."""
        return {key: value for key in OPTIONS if (value := getattr(self, key)) is not None}

    @property
    def overrides(self) -> dict[str, Any]:
        """The flags that were given and have the name of a recipe's setting."""
        return {key: value for key in SETTINGS if (value := getattr(self, key, None)) is not None}

    @property
    def cluster(self) -> "Cluster":
        from gramfold._cli.cluster import Cluster

        return Cluster(self.workers, self.memory_limit, self.scheduler)

    @property
    def running(self) -> "Running":
        from gramfold._fit.session import Running

        return Running(self.solver, self.inputs, cluster=self.cluster.connect)

    def show(self, text: object, data: Any) -> None:
        try:
            print(json.dumps(data, indent=1) if self.json else printable(str(text)), flush=True)
        except OSError as error:
            if error.errno == errno.EINVAL:  # how Windows says that the pipe's reader has left
                raise BrokenPipeError from None
            raise


class _Repeatable(argparse.Action):
    """Lists add up. Two different values for any other flag are a mistake."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        given = vars(options).setdefault("_given", {})
        if self.dest in given and isinstance(value, list):
            value = given[self.dest] + value
        elif given.get(self.dest, value) != value:
            both = f"{given[self.dest]!r} and {value!r}"
            raise UsageError(f"{flag} takes one value, but was given {both}; leave one out")
        given[self.dest] = value
        setattr(options, self.dest, value)


def _number_or_all(text: str) -> int | str:
    if text != "all" and not text.replace("_", "").isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)


class Parser(argparse.ArgumentParser):
    """Of the command, or of a verb. Its `epilog` is shown as written, so examples keep lines."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.allow_abbrev = False  # an abbreviation would break when a flag is added
        self.register("action", None, _Repeatable)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    @functools.cached_property
    def _verbs(self) -> "argparse._SubParsersAction[Parser]":
        return self.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def add_verb(self, run: Callable[[Options], int | None], summary: str) -> "Parser":
        """The verb has the name of the function that runs it, which may return an exit status."""
        description = textwrap.fill(f"{summary[0].upper()}{summary[1:]}.", width=78)
        verb = self._verbs.add_parser(run.__name__, help=summary, description=description)
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
        verb.add_argument("--quiet", action="store_true", help="show no progress")
        verb.set_defaults(run=run, solver="auto", inputs="auto")
        return verb

    def add_corpus(self, name: str = "corpus") -> None:
        kinds = "files, folders, globs, URLs, or -"
        self.add_argument(name, nargs="+", metavar=name.upper(), help=kinds)

    def add_model(self, store: str = "STORE", layer: bool = True) -> None:
        add = self.add_argument
        add("store", metavar=store)
        add("--model", metavar="NAME", help="where the store holds several")
        if layer:
            add("--layer", type=int, metavar="N", help="a lower layer; the first is 0")

    def add_output(self, metavar: str, purpose: str) -> None:
        self.add_argument("-o", "--output", required=True, metavar=metavar, help=purpose)

    def add_overrides(self, rotation: bool = True) -> None:
        """The flags that most people need stand among the verb's own, and the others apart."""
        add = self.add_argument
        add("--dim", type=int, metavar="N", help="dimensions of the vectors")
        add("--min-count", type=int, metavar="N", help="leave out words that are rarer")
        add = self.add_argument_group("the recipe, for experts").add_argument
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

    def add_running(self, inputs: str | None = "auto") -> None:
        add = self.add_argument_group("running, for large corpora").add_argument
        add("--workers", type=int, metavar="N", help="local worker processes (default: by cores)")
        add("--memory-limit", metavar="SIZE", help="for each worker, such as 2GB")
        add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, instead of local workers")
        if inputs:
            why = "storing the n-gram matrix takes disk; deriving it (implicit) suits large samples"
            add("--inputs", choices=INPUTS, default=inputs, help=why)
            add("--solver", choices=SOLVERS, help="the route to the SVD")

    def add_reading(self) -> None:
        add = self.add_argument_group("reading, where files are misread").add_argument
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
