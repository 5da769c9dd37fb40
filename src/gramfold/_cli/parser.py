"""The command's parser. Importing this, or any module of verbs, loads neither NumPy nor Dask."""

import argparse
from typing import Any, NoReturn

import gramfold
from gramfold._cli import building, comparing, evaluating, querying, reporting, searching, upkeep
from gramfold._errors import UsageError


class _Once(argparse.Action):
    """Lists add up, and a second value is refused. argparse would keep only the last."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        given = vars(options).setdefault("_given", {})
        if self.dest in given and isinstance(value, list):
            value = given[self.dest] + value
        elif given.get(self.dest, value) != value:
            parser.error(f"{flag} takes one value, but got {given[self.dest]!r} and {value!r}")
        given[self.dest] = value
        setattr(options, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Once)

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
