"""The verbs that write reports on focality."""

import contextlib
from typing import TYPE_CHECKING

import gramfold
from gramfold._base import progress
from gramfold._cli.common import Options, Parser
from gramfold._text.readers.options import Reading

if TYPE_CHECKING:
    from gramfold._tools.report import Report


def add_verbs(parser: Parser) -> None:
    sub = parser.add_verb(reproduce, "repeat the study of Schütze and Scheible on a corpus")
    sub.epilog = "example:\n  gramfold reproduce corpus.txt -o study --seeds 3"
    sub.add_corpus()
    sub.add_output("DIR", "for report.html and report.json")
    sub.add_argument("--seeds", type=int, default=10, metavar="N", help="(default 10)")
    sub.add_overrides(rotation=False)
    sub.add_reading()
    sub.add_running(inputs="implicit")

    sub = parser.add_verb(
        focality, "measure how much single dimensions say, and show what they mean"
    )
    sub.epilog = "example:\n  gramfold focality words.zarr -o report"
    sub.add_argument("store", metavar="STORE")
    sub.add_output("DIR", "for report.html and report.json")
    sub.add_argument("--model", action="append", metavar="NAME", help="repeatable (default: all)")
    sub.add_argument("--probe", nargs=2, metavar=("TRAIN", "TEST"), help="your own labelled text")
    sub.add_argument("--seed", type=int, default=0, metavar="N", help="for word pairs and folds")
    sub.add_reading()
    sub.add_running(inputs=None)


def reproduce(options: Options) -> None:
    from gramfold._text.source import Paths, Source
    from gramfold._tools.reproduce import run_study

    source = Source(Paths(options.corpus), Reading.of(options.reading))
    running, overrides = options.running, options.overrides
    _show_report(options, run_study(source, options.output, options.seeds, running, overrides))


def focality(options: Options) -> None:
    cluster = options.cluster
    # Dask's threads are enough for the paper's size, so workers start only on request.
    is_wanted = options.workers or options.memory_limit or options.scheduler
    with cluster.connect() if is_wanted else contextlib.nullcontext():
        report = gramfold.focality(
            options.store,
            options.output,
            models=options.model,
            probe=options.probe,
            seed=options.seed,
            progress=not options.quiet,
            **options.reading,
        )
    _show_report(options, report)


def _show_report(options: Options, report: "Report") -> None:
    options.show(report, report.data)
    progress.say(f"wrote report.html and report.json in {options.output}")
