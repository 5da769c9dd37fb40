"""The command's parser. Importing this, or any module of verbs, loads neither NumPy nor Dask."""

import argparse
from typing import Any, NoReturn

import gramfold
from gramfold._cli import building, comparing, evaluating, querying, reporting, searching, upkeep
from gramfold._errors import UsageError, warn


class _Repeatable(argparse.Action):
    """Lists add up. Of two values the last stands, as scripts expect, but a warning says so."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        given = vars(options).setdefault("_given", {})
        if self.dest in given and isinstance(value, list):
            value = given[self.dest] + value
        elif given.get(self.dest, value) != value:
            warn(f"{flag} takes one value, so {value!r} replaces {given[self.dest]!r}")
        given[self.dest] = value
        setattr(options, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Repeatable)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gramfold",
        description="Word and phrase vectors by counting and SVD, out of core.",
        epilog="Start with: gramfold demo",
    )
    parser.add_argument("--version", action="version", version=f"gramfold {gramfold.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for module in (building, querying, searching, comparing, evaluating, reporting, upkeep):
        module.add_verbs(verbs)
    return parser
