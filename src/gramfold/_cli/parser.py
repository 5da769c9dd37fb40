"""The command's verbs and flags. Importing this loads neither NumPy nor Dask."""

import argparse
from typing import Any, NoReturn

import gramfold
from gramfold._errors import UsageError
from gramfold._recipe import EXPORT_FORMATS, INPUTS, PRESETS, ROTATIONS, SOLVERS, TOKENIZERS

OVERRIDES = (
    *("seed", "min_count", "max_vocab", "window", "tokenizer", "keep_case"),
    *("dim", "samples", "rotation"),
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def _number_or_all(text: str) -> int | str:
    if text != "all" and not text.replace("_", "").isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)


def _add_overrides(parser: argparse.ArgumentParser, rotation: bool = True) -> None:
    add = parser.add_argument_group("overrides of the recipe").add_argument
    add("--seed", type=int, metavar="N", help="for sampling and subsampling (default 0)")
    add("--min-count", type=int, metavar="N", help="leave out words that are rarer")
    add("--max-vocab", type=int, metavar="N", help="keep only the N most frequent words")
    add("--window", type=int, metavar="N", help="context words on each side")
    add("--tokenizer", choices=TOKENIZERS, help="how a line is split into tokens")
    add("--keep-case", action="store_true", default=None, help="do not lower-case the text")
    add("--dim", type=int, metavar="N", help="dimensions of the top layer")
    add("--samples", type=_number_or_all, metavar="N|all", help="n-grams in the top layer")
    if rotation:
        add("--rotation", choices=ROTATIONS, help="the rotation of the top layer")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--encoding", metavar="NAME", help="of the files, where it is not recognised")
    add("--errors", choices=("strict", "replace"), default="strict", help="for undecodable bytes")
    add("--text-field", metavar="NAME", help="the text column of JSON Lines, CSV, TSV or Parquet")


def _add_running(parser: argparse.ArgumentParser, inputs: str | None = "auto") -> None:
    add = parser.add_argument_group("running").add_argument
    add("--workers", type=int, metavar="N", help="local worker processes (default: by cores)")
    add("--memory-limit", metavar="SIZE", help="for each worker, such as 2GB")
    add("--scheduler", metavar="ADDRESS", help="use this Dask scheduler instead of local workers")
    if inputs:
        add(
            "--inputs", choices=INPUTS, default=inputs, help="store the n-gram matrix, or derive it"
        )
        add("--solver", choices=SOLVERS, default="auto", help="the route to the SVD")


def _add_model(parser: argparse.ArgumentParser, store: str = "STORE") -> None:
    parser.add_argument("store", metavar=store)
    parser.add_argument("--model", metavar="NAME", help="where the store holds several")
    parser.add_argument("--layer", type=int, metavar="N", help="a lower layer; the first is 0")


def _add_output(parser: argparse.ArgumentParser, metavar: str, purpose: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=purpose)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gramfold",
        description="Word and phrase vectors by counting and SVD, out of core.",
        epilog="Start with: gramfold demo",
    )
    parser.add_argument("--version", action="version", version=f"gramfold {gramfold.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, summary: str) -> argparse.ArgumentParser:
        sub = verbs.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("--quiet", action="store_true", help="show no progress")
        return sub

    corpus = {"nargs": "+", "metavar": "CORPUS", "help": "files, folders, globs, URLs, or -"}

    sub = verb("demo", "build and explore a model of Python's own documentation")
    sub.add_argument("directory", nargs="?", default="gramfold-demo", metavar="DIR")
    _add_running(sub)

    sub = verb("build", "build a model from text")
    sub.add_argument("corpus", **corpus)  # type: ignore[arg-type]
    _add_output(sub, "STORE", "a Zarr store: a path or URL")
    recipes = f"{', '.join(PRESETS)}, or a TOML file (default 2layer)"
    sub.add_argument("--recipe", default="2layer", metavar="NAME|FILE", help=recipes)
    sub.add_argument("--name", metavar="MODEL", help="the model's name (default: the recipe's)")
    sub.add_argument("--overwrite", action="store_true", help="replace a model of that name")
    sub.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    _add_overrides(sub)
    _add_reading(sub)
    _add_running(sub)

    sub = verb("reproduce", "repeat the study of Schütze and Scheible on a corpus")
    sub.add_argument("corpus", **corpus)  # type: ignore[arg-type]
    _add_output(sub, "DIR", "for report.html and report.json")
    sub.add_argument("--seeds", type=int, default=10, metavar="N", help="(default 10)")
    _add_overrides(sub, rotation=False)
    _add_reading(sub)
    _add_running(sub, inputs="implicit")

    sub = verb("info", "describe the models of a store")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("--model", metavar="NAME", help="only this one")
    sub.add_argument("--verify", action="store_true", help="check every chunk's checksum")

    sub = verb("neighbors", "list the nearest words or phrases")
    _add_model(sub)
    sub.add_argument("query", nargs="+", metavar="QUERY")
    sub.add_argument("-n", type=int, default=10, metavar="N", help="how many (default 10)")

    sub = verb("embed", "turn new text into vectors")
    _add_model(sub)
    sub.add_argument("text", **corpus | {"metavar": "TEXT"})  # type: ignore[arg-type]
    _add_output(sub, "OUT", "a .npz file, or a .zarr folder")
    pools = "a row for each token (none, the default), or for each line"
    sub.add_argument("--pool", choices=("none", "max", "mean"), default="none", help=pools)
    _add_reading(sub)

    sub = verb("evaluate", "score word vectors on similarity and analogy tests")
    _add_model(sub, "STORE|VECTOR_FILE")
    sub.add_argument("tests", nargs="+", metavar="TEST_FILE")
    compared = "also score these vectors, all on the words they share (repeatable)"
    sub.add_argument("--compare", action="append", default=[], metavar="VECTORS", help=compared)
    sub.add_argument("--encoding", metavar="NAME", help="of the test files")

    sub = verb("focality", "measure how much single dimensions say, and show what they mean")
    sub.add_argument("store", metavar="STORE")
    _add_output(sub, "DIR", "for report.html and report.json")
    sub.add_argument("--model", action="append", metavar="NAME", help="repeatable (default: all)")
    sub.add_argument("--probe", nargs=2, metavar=("TRAIN", "TEST"), help="your own labelled text")
    sub.add_argument("--seed", type=int, default=0, metavar="N", help="for word pairs and folds")
    _add_reading(sub)
    _add_running(sub, inputs=None)

    sub = verb("export", "write vectors for other tools")
    _add_model(sub)
    _add_output(sub, "FILE", "the file, or for the projector a folder")
    sub.add_argument("--format", choices=EXPORT_FORMATS, help="(default: by the name, else npz)")
    sub.add_argument("--context", action="store_true", help="the context vectors instead")

    verb("prune", "remove what no model needs").add_argument("store", metavar="STORE")
    return parser
