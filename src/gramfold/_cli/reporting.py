"""The verbs that write reports on focality."""

import contextlib
from argparse import Namespace
from typing import TYPE_CHECKING

from gramfold._base import progress
from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_output,
    add_overrides,
    add_reading,
    add_running,
    add_verb,
    cluster_of,
    overrides_of,
    reading_of,
    running_of,
    show,
)

if TYPE_CHECKING:
    from gramfold._tools.report import Report


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, reproduce, "repeat the study of Schütze and Scheible on a corpus")
    sub.epilog = "example:\n  gramfold reproduce corpus.txt -o study --seeds 3"
    add_corpus(sub)
    add_output(sub, "DIR", "for report.html and report.json")
    sub.add_argument("--seeds", type=int, default=10, metavar="N", help="(default 10)")
    add_overrides(sub, rotation=False)
    add_reading(sub)
    add_running(sub, inputs="implicit")

    sub = add_verb(
        verbs, focality, "measure how much single dimensions say, and show what they mean"
    )
    sub.epilog = "example:\n  gramfold focality words.zarr -o report"
    sub.add_argument("store", metavar="STORE")
    add_output(sub, "DIR", "for report.html and report.json")
    sub.add_argument("--model", action="append", metavar="NAME", help="repeatable (default: all)")
    sub.add_argument("--probe", nargs=2, metavar=("TRAIN", "TEST"), help="your own labelled text")
    sub.add_argument("--seed", type=int, default=0, metavar="N", help="for word pairs and folds")
    add_reading(sub)
    add_running(sub, inputs=None)


def reproduce(options: Namespace) -> None:
    from gramfold._text.source import Paths, Source
    from gramfold._tools.reproduce import run_study

    source = Source(Paths(options.corpus), reading_of(options))
    running, overrides = running_of(options), overrides_of(options)
    _show_report(options, run_study(source, options.output, options.seeds, running, overrides))


def focality(options: Namespace) -> None:
    from gramfold._tools.focality import compare_models

    cluster = cluster_of(options)
    # Dask's threads are enough for the paper's size, so workers start only on request.
    is_wanted = options.workers or options.memory_limit or options.scheduler
    report = compare_models(
        options.store,
        options.output,
        options.model,
        options.probe,
        options.seed,
        reading_of(options),
        cluster.connect if is_wanted else contextlib.nullcontext,
    )
    _show_report(options, report)


def _show_report(options: Namespace, report: "Report") -> None:
    show(options, report, report.data)
    progress.say(f"wrote report.html and report.json in {options.output}")
