"""The study of Schütze and Scheible (2013), repeated over seeds and judged by measurement."""

import contextlib
import dataclasses
import functools
import tempfile
from typing import Any

import numpy as np

from gramfold import diagnostics
from gramfold._base.errors import UsageError
from gramfold._base.progress import showing, step
from gramfold._base.recipe import Recipe, whole_number
from gramfold._base.table import Table
from gramfold._engine.execute import threads_only
from gramfold._engine.memory import Budget
from gramfold._fit.build import warn_of_shortfalls
from gramfold._fit.pipeline import fit_model
from gramfold._fit.session import Running, open_session
from gramfold._linalg import svd
from gramfold._model import matrices
from gramfold._model.stack import Stack
from gramfold._model.store import Store
from gramfold._text.readers.options import OPTIONS, Reading
from gramfold._text.source import Source
from gramfold._tools.outputs import Location, output_folder
from gramfold._tools.report import Study, comparison, correlation_summary, is_better, is_sampled

_ARCHITECTURES = ("1LAYER", "2LAYER")
_COMPARED = (
    ("1LAYER SVD2", "1LAYER SVD1"),
    ("2LAYER SVD2", "1LAYER SVD2"),
    ("2LAYER SVD2", "2LAYER SVD1"),
)
_VERDICTS = {True: "holds", False: "does not hold"}
_NOTES = [
    "SVD2's columns are orthogonal by construction, so the drop in correlation is no evidence of "
    "focality.",
    "The paper's task scores the phrases it was fitted on, and is near its ceiling. "
    "gramfold focality scores held-out phrases, and the focal recipe uses a rotation that helps.",
]


def reproduce(
    corpus: Any,
    directory: Location | None = None,
    *,
    seeds: int = 10,
    progress: bool | None = None,
    **overrides: Any,
) -> Study:
    """Compare SVD1 with SVD2, and 1LAYER with 2LAYER, as the paper does.

    The report is also written to `directory`, which a cluster's workers must be able to reach.
    Without one the study runs on this machine. Other keywords say how files are read, or change
    the recipe, as in `build`. The tokeniser is "whitespace" unless one is named.

    Returns
    -------
    A report, whose main table has each claim of the paper with a verdict.
    """
    reading = Reading.of({key: overrides.pop(key) for key in OPTIONS if key in overrides})
    source = Source(corpus, reading)
    with contextlib.ExitStack() as context:
        context.enter_context(showing(progress))
        if directory is None:
            directory = context.enter_context(tempfile.TemporaryDirectory())
            context.enter_context(threads_only())
        return run_study(source, directory, seeds, Running(inputs="implicit"), overrides)


def run_study(
    source: Source, directory: Location, seeds: int, running: Running, overrides: dict[str, Any]
) -> Study:
    whole_number("`seeds`", seeds)
    if fixed := {"rotation", "span", "layers"} & set(overrides):
        raise UsageError(f"the study sets `{fixed.pop()}` itself; leave it out")
    settings = {"tokenizer": "whitespace", **overrides, "terms": ()}
    recipes = {name: Recipe.load(name.lower()).replace(**settings) for name in _ARCHITECTURES}
    first, inputs, runs = recipes["1LAYER"], tuple(file.url for file in source.files), []
    with output_folder(directory, inputs=inputs, names=Study.FILES) as output:
        with open_session(source, Store((output.work / "study.zarr").url), running) as session:
            workspace = session.start_workers()
            vocabulary = workspace.repairing(lambda: session.vocabulary(first))
            diagnostics.word_pairs(vocabulary.array("counts")[:], n=1)  # refuses a tiny corpus
            stacks: dict[str, Stack] = {}

            def run(seed: int) -> dict[str, Any]:
                for name, recipe in recipes.items():
                    seeded = dataclasses.replace(recipe, seed=seed)
                    stacks[name] = fit_model(workspace, seeded, vocabulary, "dim" in overrides)
                return _measure(stacks, workspace.resources.budget, seed)

            for seed in range(first.seed, first.seed + seeds):
                with step(f"seed {seed}"), showing(False):
                    runs.append(workspace.repairing(functools.partial(run, seed)))
            source.check_unchanged()
            warn_of_shortfalls(stacks["2LAYER"])
        summary = {key: vocabulary.summary[key] for key in ("tokens", "types", "words")}
        report = _report(runs, summary, dataclasses.asdict(first))
        report._write(output.staged)
    return dataclasses.replace(report, _inputs=inputs)


def _measure(stacks: dict[str, Stack], budget: Budget, seed: int) -> dict[str, Any]:
    """Both architectures have one vocabulary and one sample of phrases."""
    vocabulary, sample = stacks["2LAYER"].vocabulary, stacks["2LAYER"].top.stages["sample"]
    word_ids, counts = matrices.read_matrix(sample.matrix(), budget), vocabulary.array("counts")[:]
    pairs = diagnostics.word_pairs(counts * is_sampled(word_ids, len(counts)), seed=seed)
    scores: dict[str, Any] = {}
    correlations: dict[str, Any] = {}
    for name, stack in stacks.items():
        svd1, projection = matrices.svd1_of(stack, budget), stack.top.projection()
        rows, centres = diagnostics.gather(svd1, word_ids[:, 1], pairs.ravel())
        correlations[name] = {
            "SVD1": correlation_summary(svd1),
            "SVD2": correlation_summary(svd.rotate(svd1, projection)),
        }
        if correlations[name]["SVD1"] is None:
            raise UsageError("correlations need at least two dimensions; raise `dim`")
        for which, vectors in (("SVD1", rows), ("SVD2", projection.rotate(rows))):
            scores[f"{name} {which}"] = diagnostics.discrimination(vectors, centres, pairs)
    words = vocabulary.array("words")[:][pairs].tolist()
    return {
        "seed": seed,
        "accuracy": {name: float(each.mean()) for name, each in scores.items()},
        "correlations": correlations,
        "drop": correlations["1LAYER"]["SVD1"]["mean"] - correlations["1LAYER"]["SVD2"]["mean"],
        "comparisons": [comparison(*names, scores, words) for names in _COMPARED],
    }


def _range(values: list[float], form: str) -> str:
    low, high = format(min(values), form), format(max(values), form)
    return low if low == high else f"{low} to {high}"


def _pooled(seeds: list[dict[str, Any]]) -> dict[str, Any]:
    """One comparison over the pairs of all seeds."""
    scores = {
        seeds[0][side]: np.concatenate([each[f"{side}_scores"] for each in seeds])
        for side in ("first", "second")
    }
    first, second = scores
    return comparison(first, second, scores, [pair for each in seeds for pair in each["pairs"]])


def _answer(second_svd: dict[str, Any], second_layer: dict[str, Any]) -> str:
    verdict = "Yes" if is_better(second_svd) else "Not on this corpus"
    layers = "do better" if is_better(second_layer) else "do not do clearly better"
    return (
        f"{verdict}: after the second SVD, one dimension tells two words apart better for "
        f"{second_svd['wins']:,} of {len(second_svd['pairs']):,} word pairs and worse for "
        f"{second_svd['losses']:,} (p = {second_svd['p']:.2g}), and two layers {layers} than one."
    )


def _report(runs: list[dict[str, Any]], corpus: dict[str, int], recipe: dict[str, Any]) -> Study:
    drops = [run["drop"] for run in runs]
    pooled = [_pooled([run["comparisons"][at] for run in runs]) for at in range(len(_COMPARED))]
    claims = Table(("claim", "paper", "measured", "p", "verdict"))
    measured, verdict = f"by {_range(drops, '.2f')}", _VERDICTS[min(drops) > 0]
    claims.append(("SVD2 lowers mean log10|c|", "by about 0.5", measured, None, verdict))
    papers = {"SVD2 beats SVD1": "55/15/30, +0.7 points", "2LAYER beats 1LAYER": "64/18/18"}
    for index, (claim, paper) in enumerate(papers.items()):
        total, gains = pooled[index], [run["comparisons"][index]["gain"] for run in runs]
        tally = "/".join(f"{total[key] / len(runs):.0f}" for key in ("wins", "ties", "losses"))
        measured = f"{tally}, {_range(gains, '+.2f')} points"
        claims.append((claim, paper, measured, total["p"], _VERDICTS[is_better(total)]))
    by_seed = Table(("seed", "drop in log10|c|", *runs[0]["accuracy"], *papers))
    for run in runs:
        tallies = map("{wins}/{ties}/{losses}, p = {p:.2g}".format_map, run["comparisons"][:2])
        by_seed.append((run["seed"], run["drop"], *run["accuracy"].values(), *tallies))
    data = {
        "answer": _answer(pooled[0], pooled[1]),
        "corpus": corpus,
        "recipe": recipe,
        "claims": claims.to_records(),
        "seeds": runs,
        "correlations": runs[0]["correlations"],
        "comparisons": pooled,
        "notes": _NOTES,
    }
    seeds = f"{len(runs)} seeds" if len(runs) > 1 else "one seed"
    title = f"The paper's claims on {corpus['tokens']:,} tokens, with {seeds}"
    tables = {title: claims, "Mean accuracy and wins/ties/losses, by seed": by_seed}
    question = "Do two SVDs produce more focal representations?"
    return Study(data, title=question, tables=tables, _template="reproduce.html.jinja")
