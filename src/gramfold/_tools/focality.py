"""Compare the models of a store with each other, with random rotations, and with a guess.

Turn the measurements of `focality` into tables, plot data and notes on how to read them.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfold import diagnostics
from gramfold._base.errors import UsageError, warn
from gramfold._base.progress import showing, step
from gramfold._base.recipe import whole_number
from gramfold._base.table import Table
from gramfold._base.types import Array
from gramfold._model.model import Model, load, load_all
from gramfold._text.readers.options import Reading
from gramfold._tools import dimensions
from gramfold._tools.dimensions import TOP_WORDS, distance_ratio, read_labelled
from gramfold._tools.outputs import Location, output_folder
from gramfold._tools.report import (
    LEAST_ROWS,
    Study,
    centre_counts,
    comparison,
    correlation_summary,
)
from gramfold.diagnostics import gather

THETAS = (0.95, 0.99)
_CEILING = 0.995  # above this accuracy, models differ by less than their seeds do
_PREVIEWED_DIMENSIONS = 10
_PAIR_NOTES = [
    "For each word pair, the task is to tell the phrases centred on one word from those centred "
    "on the other, by one threshold on one dimension. Fitted accuracy is the paper's measure; "
    "the held-out error chooses dimension and threshold on four folds and scores the fifth.",
    "M_θ is the median over pairs of the fewest dimensions that reach held-out accuracy θ. "
    "Above 1 it is an upper bound, since dimensions are chosen greedily.",
]
_READABILITY_NOTE = (
    f"The distance ratio asks how easily one could spot an intruder among a dimension's "
    f"{TOP_WORDS} top words. It divides their mean distance to a word from the dimension's lower "
    "half by their mean distance to each other. At 1 the top words have nothing in common, and "
    "higher is more readable. Compare it between the rotations of one model, not between corpora."
)
_ROTATION_NOTE = (
    "A random rotation keeps all the information and loses any focality. A model is focal "
    "as far as it beats its own random rotation."
)
_CORRELATION_NOTE = (
    "Mean log10|c| describes the correlations c between dimensions; −2 means that they are near "
    "0.01. An SVD makes them low by construction, so low correlations are no evidence of focality."
)
_PROBE_NOTE = (
    "On your labels, the score of all dimensions together is about the same after a random "
    "rotation, because a linear classifier can undo it. Only the score of one dimension measures "
    "focality."
)

_CURVE_DIMENSIONS = 10


def focality_report(data: dict[str, Any]) -> Study:
    """Add the plots' data and the notes to `data`, and make the report."""
    scored = {name: found for name, found in data["models"].items() if "majority" in found}
    data |= _plot_data(data, scored)
    data["notes"] += _notes(data, scored)
    summary = _summary(data)
    title = f"Focality, on {len(data['pairs'])} word pairs" if scored else "Focality"
    tables, details = {title: _without_blanks(summary)}, {}
    if scored:
        keys = ("first", "second", "wins", "ties", "losses", "p")
        tests = [[each[key] for key in keys] for each in data["comparisons"]]
        tables["Sign tests on held-out accuracy"] = Table(("model", "against", *keys[2:]), tests)
    if data["probe_baselines"]:
        tables["Your labels"], details["Your labels, one by one"] = _probe_tables(data)
    return Study(
        data,
        title="How focal are these vectors?" if scored else "How readable are these dimensions?",
        tables={title: table for title, table in tables.items() if table},
        notes=data["notes"],
        details=details,
        _main=summary,
        _previews={} if scored else _previews(data),
    )


def _variants(models: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (label, variant, found)
        for name, found in models.items()
        for label, variant in ((name, "model"), (f"{name}, random rotation", "random"))
    ]


def _plot_data(data: dict[str, Any], scored: dict[str, Any]) -> dict[str, Any]:
    scores = {
        label: np.array(found[variant]["held_out"]) for label, variant, found in _variants(scored)
    }
    rivals = [(name, f"{name}, random rotation") for name in scored]
    rivals += itertools.product(list(scored)[1:], list(scored)[:1])
    return {
        "comparisons": [comparison(*names, scores, data["pairs"]) for names in rivals],
        "curves": {
            name: {variant: found[variant]["curve"] for variant in ("model", "random")}
            for name, found in scored.items()
        },
        "correlations": {
            name: {
                "as built": found["model"]["correlations"],
                "random": found["random"]["correlations"],
            }
            for name, found in data["models"].items()
            if found["model"]["correlations"]
        },
    }


def _summary(data: dict[str, Any]) -> Table:
    columns = ("model", "mean log10|c|", "fitted accuracy", "held-out error")
    table = Table((*columns, *(f"M_{theta}" for theta in THETAS), "distance ratio"))

    def add(label: str, each: dict[str, Any]) -> None:
        beyond = f"> {len(each['curve'])}" if "curve" in each else None
        needed = [each.get("m_theta", {}).get(str(theta)) or beyond for theta in THETAS]
        mean = each.get("correlations") and each["correlations"]["mean"]
        scores = each.get("fitted"), each.get("held_out_error")
        table.append((label, mean, *scores, *needed, each.get("distance_ratio")))

    for label, variant, found in _variants(data["models"]):
        add(label, found[variant])
    majorities = [found["majority"] for found in data["models"].values() if "majority" in found]
    if majorities:
        majority = float(np.mean(majorities))
        add("majority baseline", {"fitted": majority, "held_out_error": 1 - majority})
    for name, found in data["models"].items():
        if "plain" in found:
            add(f"{name}, plain SVD", found["plain"])
    return table


def _without_blanks(table: Table) -> Table:
    """The table without the rows and columns that hold no figure."""
    rows = [row for row in table if any(value is not None for value in row[1:])]
    kept = [at for at in range(len(table.columns)) if any(row[at] is not None for row in rows)]
    return Table([table.columns[at] for at in kept], [[row[at] for at in kept] for row in rows])


def _probe_tables(data: dict[str, Any]) -> tuple[Table, Table]:
    summary = Table(("model", "one dimension (balanced)", "all dimensions", "unknown test tokens"))
    labels = Table(("model", "label", "dimension", "threshold", "side", "balanced accuracy"))
    for label, variant, found in _variants(data["models"]):
        each = found["probe"][variant]
        rate = found["probe"]["unknown_rate"]
        summary.append((label, each["one_dimension"], each["all_dimensions"], rate))
        labels.extend((label, *row.values()) for row in each["labels"])
    for name, accuracy in data["probe_baselines"].items():
        summary.append((name, 0.5 if name == "majority baseline" else None, accuracy, None))
    return summary, labels


def _previews(data: dict[str, Any]) -> dict[str, Table]:
    previews = {}
    for name, listed in data["dimensions"].items():
        first = listed[:_PREVIEWED_DIMENSIONS]
        rows = [(index, " · ".join(each["highest"])) for index, each in enumerate(first)]
        title = f"The first {len(first)} of the {len(listed):,} dimensions of {name}"
        previews[title] = Table(("dimension", "highest"), rows)
    return previews


def _notes(data: dict[str, Any], scored: dict[str, Any]) -> list[str]:
    """A note for each kind of figure that the report holds, and for no other."""
    notes = [*_PAIR_NOTES, *_ceiling_notes(scored)] if scored else []
    read = {name: found for name, found in data["models"].items() if _is_read(found)}
    if read:
        notes.append(_READABILITY_NOTE)
    if unrotated := [name for name, found in read.items() if "plain" not in found]:
        notes.append(
            f"There is no rotation in {_listed(unrotated)}, so the dimensions are those of the "
            "plain SVD. The recipe topics, or --rotation fast-varimax, gives more readable ones."
        )
    notes.append(_ROTATION_NOTE)
    if data["correlations"]:
        notes.append(_CORRELATION_NOTE)
    if data["probe_baselines"]:
        notes.append(_PROBE_NOTE)
    return notes


def _is_read(found: dict[str, Any]) -> bool:
    return found["model"].get("distance_ratio") is not None


def _ceiling_notes(scored: dict[str, Any]) -> list[str]:
    """Explain the figures that are too close to their best possible value to rank models."""
    variants = {label: found[variant] for label, variant, found in _variants(scored)}
    notes = []
    if fitted := [label for label, each in variants.items() if each["fitted"] >= _CEILING]:
        notes.append(
            f"The fitted accuracy of {_listed(fitted)} is at its ceiling, and cannot tell models "
            "apart. It is scored on the few rows that it was chosen on, and among so many "
            "dimensions and thresholds one nearly always splits them. Use the held-out error."
        )
    if single := [label for label, each in variants.items() if {*each["m_theta"].values()} == {1}]:
        notes.append(
            f"M_θ of {_listed(single)} is 1, the least possible: one dimension is enough for most "
            "pairs. The held-out error and the sign tests still rank such models."
        )
    return notes


def _listed(names: list[str]) -> str:
    return " and ".join(map(repr, names))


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
    exclude: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    paragraphs: bool = False,
    progress: bool | None = None,
) -> Study:
    """Measure the focality of a store's models, by default all, and find what dimensions mean.

    `probe` is a training and a test file with labels of your own. With `directory`, the report
    is also written there.
    """
    with showing(progress):
        reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
        return compare_models(store, directory, models, probe, seed, reading)


def compare_models(
    store: Location,
    directory: Location | None,
    names: Sequence[str] | None,
    probe: Sequence[Location] | None,
    seed: int,
    reading: Reading,
    cluster: Callable[[], contextlib.AbstractContextManager[object]] | None = None,
) -> Study:
    whole_number("seed", seed, 0)
    names = [names] if isinstance(names, str) else names
    models = [load(store, name) for name in dict.fromkeys(names)] if names else load_all(store)
    if directory is None:
        return _measure(store, models, probe, seed, reading, cluster)
    with output_folder(directory, store, probe or (), Study.FILES) as output:
        report = _measure(store, models, probe, seed, reading, cluster)
        report._write(output.staged)
    return report


def _measure(
    store: Location,
    models: list[Model],
    probe: Sequence[Location] | None,
    seed: int,
    reading: Reading,
    cluster: Callable[[], contextlib.AbstractContextManager[object]] | None,
) -> Study:
    labelled = [read_labelled(path, reading) for path in probe or ()]
    if labelled:
        dimensions.check_probe(*labelled)
    data: dict[str, Any] = {"seed": seed, "models": {}, "dimensions": {}, "among": {}, "notes": []}
    with (cluster or contextlib.nullcontext)():
        centred, pairs = _choose_pairs(models, seed, data["notes"])
        for model in models:
            with step(f"measure {model.name}"):
                turn = _random_rotation(model.layers[-1].dim, seed)
                shown = dimensions.candidates(model)
                if model.layers[-1].span == 1:
                    found = _measure_words(model, shown.vectors, turn, seed)
                else:
                    found = _measure_phrases(model, pairs if model in centred else [], turn, seed)
                if labelled:
                    found["probe"] = dimensions.probe_model(model, labelled[0], labelled[1], turn)
                data["models"][model.name] = found
                data["dimensions"][model.name] = dimensions.ends(shown)
                data["among"][model.name] = shown.description
    data["pairs"] = pairs
    data["probe_baselines"] = dimensions.baselines(*labelled) if labelled else {}
    return dataclasses.replace(focality_report(data), _model=store, _inputs=tuple(probe or ()))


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

    if all(model.layers[-1].span == 1 for model in models):
        return [], []  # a report on word models has no place for pairs, so nothing is missing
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


def _measure_words(model: Model, frequent: Array, turn: Array, seed: int) -> dict[str, Any]:
    """A word model as it is, after a random rotation, and before its own rotation."""
    turns = {"model": np.eye(len(turn), dtype=np.float32), "random": turn}
    if (rotation := model._contents.layers[-1].rotation) is not None:
        # Undoing the rotation also serves a portable file, which has no SVD1 rows.
        turns["plain"] = np.linalg.inv(rotation[:]).astype(np.float32)
    return {
        name: {
            "correlations": correlation_summary(model.vectors.map_blocks(np.matmul, each)),
            "distance_ratio": distance_ratio(frequent, frequent @ each, seed),
        }
        for name, each in turns.items()
    }


def _measure_phrases(
    model: Model, pairs: list[list[str]], turn: Array, seed: int
) -> dict[str, Any]:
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
            for theta in THETAS
        }
        found[name] |= {
            "fitted": float(diagnostics.discrimination(each, centres, ids).mean()),
            "held_out_error": float(1 - curves[:, 0].mean()),
            "held_out": curves[:, 0].tolist(),
            "curve": curves.mean(axis=0).tolist(),
            "m_theta": {key: int(m) if np.isfinite(m) else None for key, m in medians.items()},
        }
    return found
