"""Compare models with each other, with their own random rotations, and with a guess."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from gramfold import diagnostics
from gramfold._base.errors import UsageError, warn
from gramfold._base.progress import showing, step
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table
from gramfold._base.types import Array
from gramfold._model.model import Model, load, load_all
from gramfold._text.readers.options import Reading, ReadingOptions
from gramfold._tools import dimensions
from gramfold._tools.outputs import Location, output_folder
from gramfold._tools.report import (
    Study,
    comparison,
    correlation_summary,
    is_better,
    is_sampled,
    packed,
)

THETAS = (0.95, 0.99)
_CEILING = 0.995  # above this accuracy, models differ by less than their seeds do
_CLEAR_GAIN = 0.05  # in the distance ratio
_PREVIEWED_DIMENSIONS = 10


def focality(
    store: Any,
    directory: Location | None = None,
    *,
    models: Sequence[str] | None = None,
    probe: tuple[Location, Location] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **reading: Unpack[ReadingOptions],
) -> Study:
    """Measure how much single dimensions say, and find what they mean.

    `store` is a `Model`, or anything that `load` opens. `models` chooses among a store's models;
    by default all are measured. `probe` is a training and a test file with labels of your own,
    and other keywords say how they are read. With `directory`, the report is also written there.

    Returns
    -------
    A report, whose main table has a row for each model and for its random rotation.
    """
    whole_number("seed", seed, 0)
    chosen, options = _chosen_models(store, models), Reading.of(reading)
    place, inputs = chosen[0]._contents.location or None, tuple(probe or ())
    with showing(progress), contextlib.ExitStack() as context:
        if directory is not None:
            output = context.enter_context(output_folder(directory, place, inputs, Study.FILES))
        data, searched = _measure(chosen, dimensions.Probe(probe, options) if probe else None, seed)
        title = "How focal are these vectors?"
        report = Study(
            data,
            place,
            inputs,
            title=title if data["pairs"] else "How readable are these dimensions?",
            tables=_tables(data),
            _template="focality.html.jinja",
            _page_values={"strongest": packed(searched)},
        )
        if directory is not None:
            report._write(output.staged)
    return report


def _chosen_models(store: Any, names: Sequence[str] | None) -> list[Model]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
    models = [load(store, name) for name in names] or load_all(store)
    if names and names != [model.name for model in models]:
        raise UsageError("`models` chooses among those of a store; give the store, or leave it out")
    return models


def _measure(
    models: list[Model], probe: dimensions.Probe | None, seed: int
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What report.json holds, and what the page's search knows of each model."""
    data: dict[str, Any] = {"seed": seed, "models": {}, "dimensions": {}, "among": {}, "notes": []}
    data["pairs"], searched = _choose_pairs(models, seed, data["notes"]), []
    for model in models:
        # Other people's vectors are named after their file, and a report is for sharing.
        name, top = "the vectors" if model._contents.is_imported else model.name, model.layers[-1]
        with step(f"measure {name}"):
            turns, shown = _rotations(model, seed), dimensions.candidates(model)
            found: dict[str, Any] = {}
            for variant, turn in turns.items():
                turned = top.vectors.map_blocks(np.matmul, turn)
                found[variant] = {"correlations": correlation_summary(turned)}
                if top.span == 1:
                    found[variant]["distance_ratio"] = shown.distance_ratio(turn, seed)
            if data["pairs"] and _has_centre(model):
                _add_pair_scores(found, model, data["pairs"], turns, seed)
            if probe:
                found["probe"] = probe.score(model, turns["random"])
        data["models"][name], data["among"][name] = found, shown.description
        data["dimensions"][name] = shown.ends()
        searched.append({"span": top.span, "keys": shown.keys, "strongest": shown.strongest()})
    data["probe_baselines"] = probe.baselines() if probe else {}
    data |= _plot_data(data)
    data["notes"] += _notes(data["models"])
    data["answer"] = _answer(data)
    return data, searched


def _rotations(model: Model, seed: int) -> dict[str, Array]:
    """What leads to the model as it is, to a random rotation, and for words to the plain SVD."""
    top, own = model.layers[-1], model._contents.top.rotation
    q, r = np.linalg.qr(np.random.default_rng(seed).standard_normal((top.dim, top.dim)))
    turns = {"model": np.eye(top.dim), "random": q * np.sign(r.diagonal())}
    if top.span == 1 and own is not None:
        turns["plain"] = np.linalg.inv(own)  # a portable file has no SVD1 rows
    return {variant: turn.astype(np.float32) for variant, turn in turns.items()}


def _has_centre(model: Model) -> bool:
    return model.layers[-1].span > 1 and model.layers[-1].span % 2 == 1


def _choose_pairs(models: list[Model], seed: int, notes: list[str]) -> list[list[str]]:
    """Pairs of words that every model with a centre word has sampled."""

    def remark(message: str) -> None:
        warn(message)
        notes.append(message)

    for model in models:
        if (span := model.layers[-1].span) % 2 == 0:
            remark(f"{model.name} has span {span}, with no centre word; only `probe` can score it")
    if not (centred := list(filter(_has_centre, models))):
        return []
    words, counts = np.array(centred[0].words), centred[0].word_counts
    for model in centred:
        usable = set(np.array(model.words)[is_sampled(model.layers[-1].word_ids, len(model.words))])
        counts = counts * np.array([word in usable for word in words])
    try:
        return list(words[diagnostics.word_pairs(counts, seed=seed)].tolist())
    except UsageError as error:
        remark(f"{error}, or raise `samples`")
        return []


def _add_pair_scores(
    found: dict[str, Any], model: Model, pairs: list[list[str]], turns: dict[str, Array], seed: int
) -> None:
    top = model.layers[-1]
    ids = np.array([top.words.ranks_of(pair) for pair in pairs])
    rows, centres = diagnostics.gather(top.vectors, top.word_ids[:, top.span // 2], ids.ravel())
    sizes = np.bincount(centres, minlength=ids.max() + 1)[ids]
    found["majority"] = float((sizes.max(axis=1) / sizes.sum(axis=1)).mean())
    for variant, turn in turns.items():
        curves = diagnostics.dimension_curve(rows @ turn, centres, ids, seed=seed)
        medians = {
            str(theta): np.quantile(diagnostics.m_theta(curves, theta), 0.5, method="higher")
            for theta in THETAS
        }
        found[variant] |= {
            "fitted": float(diagnostics.discrimination(rows @ turn, centres, ids).mean()),
            "held_out_error": float(1 - curves[:, 0].mean()),
            "held_out": curves[:, 0].tolist(),
            "curve": curves.mean(axis=0).tolist(),
            "m_theta": {key: int(m) if np.isfinite(m) else None for key, m in medians.items()},
        }


def _scored(models: dict[str, Any]) -> dict[str, Any]:
    """The models that have scores on word pairs."""
    return {name: found for name, found in models.items() if "majority" in found}


def _variants(models: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The figures of each model and of its random rotation, by their row's label."""
    return {
        label: found[variant]
        for name, found in models.items()
        for label, variant in ((name, "model"), (f"{name}, random rotation", "random"))
    }


def _plot_data(data: dict[str, Any]) -> dict[str, Any]:
    scored = _scored(data["models"])
    scores = {label: np.array(each["held_out"]) for label, each in _variants(scored).items()}
    rivals = [(name, f"{name}, random rotation") for name in scored]
    rivals += itertools.product(list(scored)[1:], list(scored)[:1])
    return {
        "comparisons": [comparison(*names, scores, data["pairs"]) for names in rivals],
        "curves": {
            name: {variant: found[variant]["curve"] for variant in ("model", "random")}
            for name, found in scored.items()
        },
        "correlations": {
            name: {"as built": built, "random": found["random"]["correlations"]}
            for name, found in data["models"].items()
            if (built := found["model"]["correlations"])
        },
    }


def _answer(data: dict[str, Any]) -> str:
    """One sentence that answers the report's title."""
    clauses, scored = [], _scored(data["models"])
    for (name, found), test in zip(scored.items(), data["comparisons"], strict=False):
        own, random = (found[variant]["held_out_error"] for variant in ("model", "random"))
        verdict = "focal" if is_better(test) else "not clearly focal"
        clauses.append(f"“{name}” is {verdict}, with {own:.1%} errors against {random:.1%}")
    if clauses:
        task = "When one dimension must tell two words apart"
        return f"{task}, {clauses[0]} after a random rotation{'; '.join(['', *clauses[1:]])}."
    for name, found in data["models"].items():
        own, random = (found[variant].get("distance_ratio") for variant in ("model", "random"))
        if own and random:
            verdict = "more" if own > random + _CLEAR_GAIN else "not clearly more"
            figures = f"{own:.2f} against {random:.2f}"
            clauses.append(f"“{name}” is {verdict} readable than its random rotation ({figures})")
    if clauses:
        return f"By how far an intruder stands out from a dimension's words, {'; '.join(clauses)}."
    return "No score of readability applies here, so judge by what stands at each dimension's ends."


def _notes(models: dict[str, Any]) -> list[str]:
    """Which figures are too close to their best value to rank models, and what would be better."""
    scored = _variants(_scored(models)).items()
    subjects = {
        "The fitted accuracy of {} is at its ceiling, so rank models by the held-out error.": [
            label for label, each in scored if each["fitted"] >= _CEILING
        ],
        "M_θ of {} is 1, the least possible: one dimension is enough for most pairs.": [
            label for label, each in scored if {*each["m_theta"].values()} == {1}
        ],
        "No rotation was fitted for {}. The recipe topics gives more readable dimensions.": [
            name
            for name, found in models.items()
            if found["model"].get("distance_ratio") and "plain" not in found
        ],
    }
    return [note.format(" and ".join(map(repr, who))) for note, who in subjects.items() if who]


def _tables(data: dict[str, Any]) -> dict[str, Table]:
    keys = ("first", "second", "wins", "ties", "losses", "p")
    tests = [[each[key] for key in keys] for each in data["comparisons"]]
    tables = {
        "Focality": _summary(data["models"]),
        "Sign tests on held-out accuracy": Table(("model", "against", *keys[2:]), tests),
    }
    if data["probe_baselines"]:
        tables["Your labels"] = _probe_summary(data)
    for name, listed in {} if data["pairs"] else data["dimensions"].items():
        first = [" · ".join(each["highest"]) for each in listed[:_PREVIEWED_DIMENSIONS]]
        title = f"The first {len(first)} of the {len(listed):,} dimensions of {name}"
        tables[title] = Table(("dimension", "highest"), enumerate(first))
    return tables


def _summary(models: dict[str, Any]) -> Table:
    rows = _variants(models)
    if scored := _scored(models):
        majority = float(np.mean([found["majority"] for found in scored.values()]))
        rows["majority baseline"] = {"fitted": majority, "held_out_error": 1 - majority}
    rows |= {f"{name}, plain SVD": m["plain"] for name, m in models.items() if "plain" in m}
    columns = ("model", "held-out error", "fitted accuracy", *(f"M_{theta}" for theta in THETAS))
    table = Table((*columns, "distance ratio", "mean log10|c|"))
    for label, each in rows.items():
        beyond = f"> {len(each['curve'])}" if "curve" in each else None
        needed = [each.get("m_theta", {}).get(str(theta)) or beyond for theta in THETAS]
        mean = each.get("correlations") and each["correlations"]["mean"]
        scores = each.get("held_out_error"), each.get("fitted")
        table.append((label, *scores, *needed, each.get("distance_ratio"), mean))
    return table


def _probe_summary(data: dict[str, Any]) -> Table:
    table = Table(("model", "one dimension (balanced)", "all dimensions", "unknown test tokens"))
    for name, found in data["models"].items():
        rate = found["probe"]["unknown_rate"]
        for label, each in _variants({name: found["probe"]}).items():
            table.append((label, each["one_dimension"], each["all_dimensions"], rate))
    for name, accuracy in data["probe_baselines"].items():
        table.append((name, 0.5 if name == "majority baseline" else None, accuracy, None))
    return table
