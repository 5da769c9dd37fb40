"""The verbs that build models."""

from argparse import Namespace
from typing import Any

from gramfold import _progress
from gramfold._cli.common import (
    Verbs,
    add_corpus,
    add_output,
    add_overrides,
    add_running,
    add_verb,
    cluster_of,
    overrides_of,
    running_of,
    show,
)
from gramfold._cli.reading import add_reading, reading_of
from gramfold._errors import without_credentials

PURPOSES = {
    "refined": "the best word vectors, also for unknown words",
    "topics": "the same, with dimensions that read as topics",
    "syntax": "vectors of words in context, for tagging",
    "words": "word vectors from a plain SVD",
    "ppmi": "the textbook's word vectors",
    "focal": "trigram vectors whose single dimensions carry decisions",
    "1layer": "the paper's trigram model with one layer",
    "2layer": "the paper's trigram model with two layers, and the default",
}


class _Default(str):
    """A value that the user did not type."""


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, demo, "build and explore a model of Python's own documentation")
    sub.add_argument("directory", nargs="?", default="gramfold-demo", metavar="DIR")
    add_running(sub)
    sub.epilog = "example:\n  gramfold demo"

    sub = add_verb(verbs, build, "build a model from text")
    add_corpus(sub)
    add_output(sub, "STORE", "a Zarr store: a path or URL")
    recipes = f"{'; '.join(f'{name}: {use}' for name, use in PURPOSES.items())}; or a TOML file"
    sub.add_argument("--recipe", default=_Default("2layer"), metavar="NAME|FILE", help=recipes)
    sub.add_argument("--name", metavar="MODEL", help="the model's name (default: the recipe's)")
    sub.add_argument("--overwrite", action="store_true", help="replace a model of that name")
    sub.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    starts = "pretrained word vectors to start from: a word2vec, GloVe or .vec file, or a model"
    sub.add_argument("--start", metavar="VECTORS", help=starts)
    weight = "how much the start counts, from 0 to 1, which leaves it as it is (default 0.5)"
    sub.add_argument("--start-weight", type=float, metavar="W", help=weight)
    add_overrides(sub)
    add_reading(sub)
    add_running(sub)
    sub.epilog = (
        "examples:\n"
        "  gramfold build texts -o model.zarr --recipe refined\n"
        "  gramfold build texts -o model.zarr --recipe refined --start cc.en.300.vec.gz"
    )

    sub = add_verb(verbs, update, "add text to a model, and keep its axes")
    sub.add_argument("store", metavar="STORE")
    kinds = "files, folders, globs, URLs, or -; with none, the model is checked and repaired"
    # With nargs="*", argparse would take no text that follows a flag.
    sub.add_argument("corpus", nargs="+", metavar="CORPUS", help=kinds).required = False
    sub.add_argument("--model", metavar="NAME", help="where the store holds several")
    sub.add_argument("--name", metavar="NEW", help="the new model's name; the old one stays")
    sub.add_argument("--overwrite", action="store_true", help="replace the old model instead")
    add_reading(sub)
    add_running(sub, inputs=None)
    sub.epilog = "example:\n  gramfold update model.zarr more.txt --name larger"


def demo(options: Namespace) -> None:
    from gramfold._cli.demo import run_demo

    show(options, *run_demo(options.directory, running_of(options)))


def build(options: Namespace) -> None:
    from gramfold._build.api import BuildJob
    from gramfold._corpus.source import Paths

    corpus, reading, overrides = Paths(options.corpus), reading_of(options), overrides_of(options)
    recipe, start = str(options.recipe), (options.start, options.start_weight)
    job = BuildJob.of(corpus, options.output, recipe, options.name, reading, overrides, *start)
    if isinstance(options.recipe, _Default):
        _progress.say("building the paper's trigram model; for word vectors, add --recipe refined")
    if options.dry_run:
        from gramfold._build.plan import make_plan
        from gramfold._pretrained.start import Start

        job.store.exists()
        resources, free = cluster_of(options).offered(), job.store.root.free_space()
        sized = Start.surveyed(job.start.source, job.start.weight) if job.start else None
        methods = options.solver, options.inputs
        plan = make_plan(job.source, job.recipe, resources, *methods, free, sized)
        show(options, plan, plan.to_json())
        plan.check()
        return
    info = job.run(running_of(options), options.overwrite).info()
    show(options, _summary(info, options.output), info)


def update(options: Namespace) -> None:
    from gramfold._build.session import Running
    from gramfold._build.update import Update
    from gramfold._corpus.source import Paths

    names = (options.model, options.name, options.overwrite)
    corpus = Paths(options.corpus) if options.corpus else None
    job = Update.of(options.store, corpus, *names, reading_of(options))
    before = job.store.model_record(job.old_name) or {}
    info = job.run(Running(cluster=cluster_of(options).connect)).info()
    lines = [_summary(info, options.store)]
    if info["corpus"]["fingerprint"] != before["corpus"]["fingerprint"]:
        lines += _changes(info["corpus"]["update"])
    show(options, "\n".join(lines), info)


def _summary(info: dict[str, Any], store: str) -> str:
    from gramfold._model.describe import about_start

    top = info["layers"][-1]
    terms = f" and {info['terms']:,} terms" if info["terms"] else ""
    vectors = f"{top['rows']:,} vectors of {top['dim']} dimensions{terms}"
    return "\n".join(
        [f"{info['name']}: {vectors} in {without_credentials(store)}", *about_start(info)]
    )


def _changes(update: dict[str, Any]) -> list[str]:
    moved = update["moved"]
    lines = [f"Added {update['added_tokens']:,} tokens and {update['new_words']:,} new words."]
    if moved["compared"]:
        most = ", ".join(f"{key} ({cosine:.2f})" for key, cosine in moved["most_moved"])
        lines += [
            f"The old {moved['of']} have a median cosine of {moved['median_cosine']:.3f} with "
            f"their earlier vectors. One in twenty is below {moved['fifth_percentile']:.3f}.",
            f"Among those that moved most: {most}",
        ]
    first = update.get("since_first", {})
    if first.get("updates", 0) > 1 and first["median_cosine"] is not None:
        lines.append(
            f"Over all {first['updates']} updates, the median cosine with the first model is "
            f"{first['median_cosine']:.3f}."
        )
    return lines
