"""One function for each verb. Each imports what it needs, so that a query starts quickly."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from gramfold import _progress
from gramfold._cli.parser import OVERRIDES
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Paths, Source
from gramfold._errors import DamageError, human_size, printable, without_credentials
from gramfold._model.describe import overview
from gramfold._model.model import Model
from gramfold._store.store import Store, stage_names
from gramfold._table import Table

if TYPE_CHECKING:
    from gramfold._build.session import Running
    from gramfold._cli.cluster import Cluster
    from gramfold._reports.report import Report


def _show(options: Namespace, text: object, data: Any) -> None:
    print(json.dumps(data, indent=1) if options.json else printable(str(text)))


def _reading(options: Namespace) -> Reading:
    return Reading(options.encoding, options.errors, options.text_field)


def _overrides(options: Namespace) -> dict[str, Any]:
    return {key: value for key in OVERRIDES if (value := getattr(options, key, None)) is not None}


def _cluster(options: Namespace) -> "Cluster":
    from gramfold._cli.cluster import Cluster

    return Cluster(options.workers, options.memory_limit, options.scheduler)


def _running(options: Namespace) -> "Running":
    from gramfold._build.session import Running

    return Running(options.solver, options.inputs, cluster=_cluster(options).connect)


def _show_report(options: Namespace, report: "Report") -> None:
    _show(options, report, report.data)
    _progress.say(f"wrote {options.output}/report.html and report.json")


def demo(options: Namespace) -> None:
    from gramfold._cli.demo import run_demo

    _show(options, *run_demo(options.directory, _running(options)))


def build(options: Namespace) -> None:
    from gramfold._build.api import Job

    corpus, reading, overrides = Paths(options.corpus), _reading(options), _overrides(options)
    job = Job.of(corpus, options.output, options.recipe, options.name, reading, overrides)
    if options.dry_run:
        from gramfold._build.plan import make_plan

        job.store.exists()
        resources, free = _cluster(options).offered(), job.store.root.free_space()
        plan = make_plan(job.source, job.recipe, resources, options.solver, options.inputs, free)
        _show(options, plan, plan.to_json())
        plan.check()
        return
    model = job.run(_running(options), options.overwrite)
    rows, dim = len(model.keys), len(model.singular_values)
    place = without_credentials(options.output)
    _show(options, f"{model.name}: {rows:,} vectors of {dim} dimensions in {place}", model.info())


def reproduce(options: Namespace) -> None:
    from gramfold._reports.reproduce import run_study

    source = Source(Paths(options.corpus), _reading(options))
    running, overrides = _running(options), _overrides(options)
    _show_report(options, run_study(source, options.output, options.seeds, running, overrides))


def info(options: Namespace) -> int:
    store = Store.open(options.store)
    names = store.model_names()
    if options.model or not names:
        names = [store.choose_model(options.model)]
    if options.verify and (damage := _find_damage(store, names)):
        advice = "The store is damaged. Repeat the build to repair it."
        _show(options, "\n".join([*damage, advice]), {"damage": damage})
        return 1
    infos = [Model(options.store, name).info() for name in names]
    texts = [str(overview(each)) for each in infos]
    verified: dict[str, Any] = {"damage": []} if options.verify else {}
    texts += ["Every chunk is present and passes its checksum."] if options.verify else []
    _show(options, "\n\n".join(texts), {"models": infos, **verified})
    return 0


def _find_damage(store: Store, names: list[str]) -> list[str]:
    found: list[DamageError] = []
    stages: dict[str, None] = {}
    for name in names:
        try:
            stages |= dict.fromkeys(stage_names(store.model_record(name) or {}))
        except DamageError as error:
            found.append(error)
    for stage in stages:
        _progress.tick(f"verifying {stage}")
        if damage := store.damage(stage):
            store.note_damage(stage)
            found += damage
    _progress.clear_line()
    return [error.problem for error in found]


def neighbors(options: Namespace) -> None:
    model = Model(options.store, options.model)
    found = model.neighbors(" ".join(options.query), options.n, options.layer)
    _show(options, found, found.to_records())


def embed(options: Namespace) -> None:
    from gramfold._export import export_embedding

    model = Model(options.store, options.model)
    source = Source(Paths(options.text), _reading(options), model._store.root.url)
    result = export_embedding(model, source, options.output, options.pool, options.layer)
    text = (
        f"{result['rows']:,} rows of {result['dim']} dimensions in {options.output}; "
        f"{result['unknown']:,} of {result['tokens']:,} tokens are unknown "
        f"({result['unknown_rate']:.1%})"
    )
    _show(options, text, result)


def evaluate(options: Namespace) -> None:
    from gramfold._evaluate.scores import evaluate as score
    from gramfold._evaluate.vectors import open_vectors

    first = open_vectors(options.store, options.model, options.layer)
    scores = score(first, options.tests, compare=options.compare, encoding=options.encoding)
    _show(options, scores, scores.to_records())


def focality(options: Namespace) -> None:
    from gramfold._reports.focality import compare_models

    cluster = _cluster(options)
    # Dask's threads are enough for the paper's size, so workers start only on request.
    is_wanted = options.workers or options.memory_limit or options.scheduler
    report = compare_models(
        options.store,
        options.output,
        options.model,
        options.probe,
        options.seed,
        _reading(options),
        cluster.connect if is_wanted else None,
    )
    _show_report(options, report)


def export(options: Namespace) -> None:
    from gramfold._export import export as write

    model = Model(options.store, options.model)
    rows = write(
        model, options.output, options.format, layer=options.layer, context=options.context
    )
    _show(options, f"{rows:,} vectors in {options.output}", {"rows": rows})


def prune(options: Namespace) -> None:
    from gramfold._store.claim import Claim

    store = Store.open(options.store)
    with Claim(store.root):
        removed = store.prune()
    table = Table(("removed", "size"), [(name, human_size(size)) for name, size in removed.items()])
    text = f"{table}\nfreed {human_size(sum(removed.values()))}" if removed else "nothing to remove"
    _show(options, text, {"removed": removed})
