"""The verbs that build models."""

from argparse import Namespace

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
from gramfold._recipe import PRESETS


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, demo, "build and explore a model of Python's own documentation")
    sub.add_argument("directory", nargs="?", default="gramfold-demo", metavar="DIR")
    add_running(sub)

    sub = add_verb(verbs, build, "build a model from text")
    add_corpus(sub)
    add_output(sub, "STORE", "a Zarr store: a path or URL")
    recipes = f"{', '.join(PRESETS)}, or a TOML file (default 2layer)"
    sub.add_argument("--recipe", default="2layer", metavar="NAME|FILE", help=recipes)
    sub.add_argument("--name", metavar="MODEL", help="the model's name (default: the recipe's)")
    sub.add_argument("--overwrite", action="store_true", help="replace a model of that name")
    sub.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    add_overrides(sub)
    add_reading(sub)
    add_running(sub)


def demo(options: Namespace) -> None:
    from gramfold._cli.demo import run_demo

    show(options, *run_demo(options.directory, running_of(options)))


def build(options: Namespace) -> None:
    from gramfold._build.api import Job
    from gramfold._corpus.source import Paths

    corpus, reading, overrides = Paths(options.corpus), reading_of(options), overrides_of(options)
    job = Job.of(corpus, options.output, options.recipe, options.name, reading, overrides)
    if options.dry_run:
        from gramfold._build.plan import make_plan

        job.store.exists()
        resources, free = cluster_of(options).offered(), job.store.root.free_space()
        plan = make_plan(job.source, job.recipe, resources, options.solver, options.inputs, free)
        show(options, plan, plan.to_json())
        plan.check()
        return
    model = job.run(running_of(options), options.overwrite)
    rows, dim = len(model.keys), len(model.singular_values)
    place = without_credentials(options.output)
    show(options, f"{model.name}: {rows:,} vectors of {dim} dimensions in {place}", model.info())
