"""Compare the models of a store with each other, with random rotations, and with a guess."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfold import _progress, diagnostics
from gramfold._corpus.labelled import read_labelled
from gramfold._corpus.reading import Reading
from gramfold._diagnostics.pairs import gather
from gramfold._errors import UsageError, warn
from gramfold._model.model import Model, parts_of
from gramfold._model.parts import open_store
from gramfold._output import Location, output_folder
from gramfold._recipe import whole_number
from gramfold._reports import dimensions, probes
from gramfold._reports.focality_tables import THETAS, focality_report
from gramfold._reports.kernels import distance_ratio
from gramfold._reports.measures import LEAST_ROWS, centre_counts, correlation_summary
from gramfold._reports.report import REPORT_FILES, Report
from gramfold._store.portable import is_portable
from gramfold._types import Array

_CURVE_DIMENSIONS = 10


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
) -> Report:
    """Measure the focality of a store's models, by default all, and find what dimensions mean.

    `probe` is a training and a test file with labels of your own. With `directory`, the report
    is also written there.
    """
    with _progress.showing(progress):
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
) -> Report:
    whole_number("seed", seed, 0)
    opened = open_store(store)
    names = [names] if isinstance(names, str) else names
    names = list(dict.fromkeys(names or opened.model_names() or [opened.choose_model(None)]))
    models = [Model(store, name) for name in names]
    if directory is None:
        return _measure(store, models, probe, seed, reading, cluster)
    with output_folder(directory, store, probe or (), REPORT_FILES) as output:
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
) -> Report:
    labelled = [read_labelled(path, reading) for path in probe or ()]
    if labelled:
        probes.check_probe(*labelled)
    data: dict[str, Any] = {"seed": seed, "models": {}, "dimensions": {}, "among": {}, "notes": []}
    with (cluster or contextlib.nullcontext)():
        centred, pairs = _choose_pairs(models, seed, data["notes"])
        for model in models:
            with _progress.step(f"measure {model.name}"):
                turn = _random_rotation(parts_of(model).stack.width, seed)
                shown = dimensions.candidates(model, has_corpus=not is_portable(store))
                if model.layers[-1].span == 1:
                    found = _measure_words(model, shown.vectors, turn, seed)
                else:
                    found = _measure_phrases(model, pairs if model in centred else [], turn, seed)
                if labelled:
                    found["probe"] = probes.probe_model(model, labelled[0], labelled[1], turn)
                data["models"][model.name] = found
                data["dimensions"][model.name] = dimensions.ends(shown)
                data["among"][model.name] = shown.description
    data["pairs"] = pairs
    data["probe_baselines"] = probes.baselines(*labelled) if labelled else {}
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
    if (rotation := parts_of(model).stack.top.rotation()) is not None:
        # Undoing the rotation also serves a portable file, which has no SVD1 rows.
        turns["plain"] = np.linalg.inv(rotation).astype(np.float32)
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
    ids = np.array([parts_of(model).vocabulary.ids(pair) for pair in pairs])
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
