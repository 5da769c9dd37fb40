"""Compare the models of a store with each other, with random rotations, and with a guess."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfold import _progress, diagnostics
from gramfold._arrays.pairs import gather
from gramfold._corpus.labelled import read_labelled
from gramfold._corpus.reading import Reading
from gramfold._errors import UsageError, warn
from gramfold._kernels.types import Array
from gramfold._model.model import Model
from gramfold._model.search import best_rows
from gramfold._output import Location, output_folder
from gramfold._recipe import whole_number
from gramfold._reports import probes
from gramfold._reports.measures import LEAST_ROWS, centre_counts, comparison, correlation_summary
from gramfold._reports.report import SHOWN_WORDS, Report
from gramfold._store.store import Store
from gramfold._table import Table

_THETAS = (0.95, 0.99)
_CURVE_DIMENSIONS = 10
_SHOWN_KEYS = 8
_NOTES = [
    "For each word pair, the task is to tell the phrases centred on one word from those centred "
    "on the other, by one threshold on one dimension. Fitted accuracy is the paper's measure; "
    "the held-out error chooses dimension and threshold on four folds and scores the fifth.",
    "M_θ is the median over pairs of the fewest dimensions that reach held-out accuracy θ. "
    "Above 1 it is an upper bound, since dimensions are chosen greedily.",
    "A random rotation keeps all the information and loses any focality. A model is focal "
    "as far as it beats its own random rotation. Low correlations alone are no evidence.",
]


def focality(
    store: str | os.PathLike[str],
    directory: str | os.PathLike[str] | None = None,
    *,
    models: Sequence[str] | None = None,
    probe: tuple[str | os.PathLike[str], str | os.PathLike[str]] | None = None,
    seed: int = 0,
    encoding: str | None = None,
    errors: str = "strict",
    text_field: str | None = None,
    progress: bool | None = None,
) -> Report:
    """Measure the focality of a store's models, by default all, and find what dimensions mean.

    `probe` is a training and a test file with labels of your own. With `directory`, the report
    is also written there.
    """
    with _progress.showing(progress):
        reading = Reading(encoding, errors, text_field)
        return compare_models(store, directory, models, probe, seed, reading)


def compare_models(
    store: Location,
    directory: Location | None,
    names: Sequence[str] | None,
    probe: Sequence[Location] | None,
    seed: int,
    reading: Reading,
    cluster: Callable[[], contextlib.AbstractContextManager[object]] | None = None,
) -> Report:
    whole_number("seed", seed, 0)
    opened = Store.open(store)
    names = [names] if isinstance(names, str) else names
    names = list(dict.fromkeys(names or opened.model_names() or [opened.choose_model(None)]))
    models = [Model(store, name) for name in names]
    if directory is not None:
        output_folder(directory)
    labelled = [read_labelled(path, reading) for path in probe or ()]
    if labelled:
        probes.check_probe(*labelled)
    data: dict[str, Any] = {"seed": seed, "models": {}, "dimensions": {}, "notes": list(_NOTES)}
    with (cluster or contextlib.nullcontext)():
        centred, pairs = _choose_pairs(models, seed, data["notes"])
        for model in models:
            with _progress.step(f"measure {model.name}"):
                turn = _random_rotation(len(model.singular_values), seed)
                found = _measure(model, pairs if model in centred else [], turn, seed)
                if labelled:
                    found["probe"] = probes.probe_model(model, labelled[0], labelled[1], turn)
                data["models"][model.name] = found
                data["dimensions"][model.name] = _ends(model)
    data["pairs"] = pairs
    data["probe_baselines"] = probes.baselines(*labelled) if labelled else {}
    report = _report(data)
    if directory is not None:
        report.save(directory)
    return report


def _random_rotation(dim: int, seed: int) -> Array:
    q, r = np.linalg.qr(np.random.default_rng(seed).standard_normal((dim, dim)))
    turn: Array = (q * np.sign(r.diagonal())).astype(np.float32)
    return turn


def _choose_pairs(
    models: list[Model], seed: int, notes: list[str]
) -> tuple[list[Model], list[list[str]]]:
    """The models that have a centre word, and pairs of words that all of them have sampled."""

    def remark(message: str) -> None:
        warn(message)
        notes.insert(0, message)

    centred = [m for m in models if m.layers[-1].span % 2 and m.layers[-1].span > 1]
    for model in (m for m in models if m not in centred):
        span = model.layers[-1].span
        cause = (
            "has one row for each word" if span == 1 else f"has span {span}, with no centre word"
        )
        remark(f"{model.name} {cause}, so it has no word-pair scores; use --probe to score it")
    if not centred:
        return [], []
    words, counts = np.array(centred[0].words), centred[0].word_counts
    for model in centred:
        sampled = centre_counts(model.layers[-1].word_ids, len(model.words)) >= LEAST_ROWS
        usable = set(np.array(model.words)[sampled])
        counts = counts * np.array([word in usable for word in words])
    try:
        return centred, words[diagnostics.word_pairs(counts, seed=seed)].tolist()
    except UsageError as error:
        remark(f"{error}, or raise --samples")
        return [], []


def _measure(model: Model, pairs: list[list[str]], turn: Array, seed: int) -> dict[str, Any]:
    vectors, layer = model.vectors, model.layers[-1]
    found: dict[str, Any] = {
        "model": {"correlations": correlation_summary(vectors)},
        "random": {"correlations": correlation_summary(vectors.map_blocks(np.matmul, turn))},
    }
    if not pairs:
        return found
    ids = np.array([model._vocabulary.ids(pair) for pair in pairs])
    rows, centres = gather(vectors, layer.word_ids[:, layer.span // 2], ids.ravel())
    sizes = np.bincount(centres, minlength=ids.max() + 1)[ids]
    found["majority"] = float((sizes.max(axis=1) / sizes.sum(axis=1)).mean())
    for name, each in (("model", rows), ("random", rows @ turn)):
        curves = diagnostics.dimension_curve(
            each, centres, ids, dimensions=_CURVE_DIMENSIONS, seed=seed
        )
        medians = {
            str(theta): np.quantile(diagnostics.m_theta(curves, theta), 0.5, method="higher")
            for theta in _THETAS
        }
        found[name] |= {
            "fitted": float(diagnostics.discrimination(each, centres, ids).mean()),
            "held_out_error": float(1 - curves[:, 0].mean()),
            "held_out": curves[:, 0].tolist(),
            "curve": curves.mean(axis=0).tolist(),
            "m_theta": {key: int(m) if np.isfinite(m) else None for key, m in medians.items()},
        }
    return found


def _ends(model: Model) -> list[dict[str, list[str]]]:
    """The keys at both ends of each dimension."""
    most = SHOWN_WORDS if model.layers[-1].span == 1 else None
    matrix = model._stack.output.matrix()
    rows = best_rows(matrix, lambda block: np.hstack([block, -block]), _SHOWN_KEYS, most)[0]
    keys = np.array(model.keys[rows.T.ravel()], object).reshape(2, matrix.shape[1], -1)
    return [{"highest": list(top), "lowest": list(low)} for top, low in zip(*keys, strict=True)]


def _variants(data: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (label, variant, found)
        for name, found in data["models"].items()
        for label, variant in ((name, "model"), (f"{name}, random rotation", "random"))
    ]


def _summary(data: dict[str, Any]) -> Table:
    columns = ("model", "mean log10|c|", "fitted accuracy", "held-out error")
    table = Table((*columns, *(f"M_{theta}" for theta in _THETAS)))
    for label, variant, found in _variants(data):
        each = found[variant]
        beyond = f"> {len(each['curve'])}" if "curve" in each else None
        needed = [each.get("m_theta", {}).get(str(theta)) or beyond for theta in _THETAS]
        mean = each["correlations"] and each["correlations"]["mean"]
        table.append((label, mean, each.get("fitted"), each.get("held_out_error"), *needed))
    majorities = [found["majority"] for found in data["models"].values() if "majority" in found]
    if majorities:
        majority = float(np.mean(majorities))
        table.append(("majority baseline", None, majority, 1 - majority, None, None))
    return table


def _probe_tables(data: dict[str, Any]) -> tuple[Table, Table]:
    summary = Table(("model", "one dimension (balanced)", "all dimensions", "unknown test tokens"))
    labels = Table(("model", "label", "dimension", "threshold", "side", "balanced accuracy"))
    for label, variant, found in _variants(data):
        each = found["probe"][variant]
        rate = found["probe"]["unknown_rate"]
        summary.append((label, each["one_dimension"], each["all_dimensions"], rate))
        labels.extend((label, *row.values()) for row in each["labels"])
    for name, accuracy in data["probe_baselines"].items():
        summary.append((name, 0.5 if name == "majority baseline" else None, accuracy, None))
    return summary, labels


def _report(data: dict[str, Any]) -> Report:
    scored = {name: found for name, found in data["models"].items() if "majority" in found}
    scores = {
        label: np.array(found[variant]["held_out"])
        for label, variant, found in _variants({"models": scored})
    }
    rivals = [(name, f"{name}, random rotation") for name in scored]
    rivals += itertools.product(list(scored)[1:], list(scored)[:1])
    data["comparisons"] = [comparison(*names, scores, data["pairs"]) for names in rivals]
    data["curves"] = {
        name: {variant: found[variant]["curve"] for variant in ("model", "random")}
        for name, found in scored.items()
    }
    data["correlations"] = {
        name: {
            "as built": found["model"]["correlations"],
            "random": found["random"]["correlations"],
        }
        for name, found in data["models"].items()
        if found["model"]["correlations"]
    }
    tables, details = {f"Focality, on {len(data['pairs'])} word pairs": _summary(data)}, {}
    if rivals:
        keys = ("first", "second", "wins", "ties", "losses", "p")
        tests = [[each[key] for key in keys] for each in data["comparisons"]]
        tables["Sign tests on held-out accuracy"] = Table(("model", "against", *keys[2:]), tests)
    if data["probe_baselines"]:
        tables["Your labels"], details["Your labels, one by one"] = _probe_tables(data)
    return Report("How focal are these vectors?", data, tables, data["notes"], details)
