"""Check that the records of a portable file describe one model, before a query trusts them.

People send these files to each other, and a checksum says nothing of whoever wrote it.
"""

import math
from typing import Any

from gramfold._engine.stage import Stage
from gramfold._recipe import Layer, Recipe

MOST_PARTS = 1000  # layers and groups; far beyond any use
_STRING_BYTES = 64  # what Python needs for one, beside its letters
_VALUE_BYTES = {"float16": 2, "float32": 4, "float64": 8, "int32": 4, "int64": 8, "uint64": 8}
_NUMBER = (int, float)
_UPDATE = {"of": str, "added_tokens": int, "new_words": int, "moved": dict}


class InconsistencyError(ValueError):
    pass


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise InconsistencyError(problem)


def _require_fields(record: Any, **types: Any) -> None:
    for key, kind in types.items():
        require(isinstance(record.get(key), kind), f"a record lacks a valid {key!r}")


def unpacked_bytes(stage: Stage) -> int:
    """What the stage's arrays take in memory. Each must have a layout that can be read."""
    total = 0
    for name, entry in stage.record["arrays"].items():
        shape, rows, kind = entry["shape"], entry["chunk_rows"], entry["kind"]
        is_counted = all(type(each) is int and each >= 0 for each in [*shape, rows])
        is_valid = is_counted and len(shape) in (1, 2) and 1 <= rows <= max(shape[0], 1)
        is_valid = is_valid and entry["compressed"] is not kind.startswith("float")
        require(is_valid and all(shape[1:]), f"{stage.name}/{name} has an impossible layout")
        total += math.prod(shape) * (_STRING_BYTES if kind == "str" else _VALUE_BYTES[kind])
    return total


def _shape(stage: Stage, name: str, kind: str, *expected: int | None) -> tuple[int, ...]:
    """The shape of an array that must be there. None stands for any length."""
    require(name in stage.record["arrays"], f"{stage.name}/{name} is missing")
    array = stage.array(name)
    pairs = zip(array.shape, expected, strict=False)
    fits = array.ndim == len(expected) and all(want in (None, has) for has, want in pairs)
    require(fits and array.kind.startswith(kind), f"{stage.name}/{name} has a wrong shape or type")
    return array.shape


def check_model(record: dict[str, Any], recipe: Recipe, stages: dict[str, Stage]) -> None:
    _require_fields(record, recipe=dict, corpus=dict, versions=dict)
    _require_fields(record["recipe"], name=str, seed=int)
    _require_fields(record["corpus"], fingerprint=str)
    if "update" in record["corpus"]:
        _require_fields(record["corpus"]["update"], **_UPDATE)
    for stage in stages.values():
        _require_fields(stage.record, kind=str, summary=dict)
        if stage.record["kind"] != "uses":
            _require_fields(stage.record, seconds=_NUMBER)
    by_role = {role: stages[name] for role, name in record["stages"].items()}
    words = _check_vocabulary(by_role["tokens"])
    if "counts" not in by_role:
        _check_imported(record, recipe, stages, words)
        return
    has_features = not any(layer.sweeps for layer in recipe.layers) and any(
        group.kind != "position" for group in recipe.groups
    )
    width = word_width = _check_columns(by_role, recipe, words, has_features)
    span = 1
    for depth, (layer, names) in enumerate(zip(recipe.layers, record["layers"], strict=True)):
        own = {role: stages[name] for role, name in names.items()}
        projects = depth > 0 or layer.span > 1 or has_features
        width = _check_layer(layer, own, words, layer.span // span * width if projects else None)
        if "start" in own:
            is_highest = layer.span == 1 and all(
                each.span > 1 for each in recipe.layers[depth + 1 :]
            )
            require(is_highest, "its start is in the wrong layer")
            width = _check_blended(own, words, width, has_features)
        span, word_width = layer.span, width if layer.span == 1 else word_width
    if terms := by_role.get("terms"):
        _require_fields(terms.summary, terms=int)
        _shape(terms, "keys", "str", terms.summary["terms"])
        _shape(terms, "matrix", "float", terms.summary["terms"], word_width)
    if recipe.layers[0].span == 1 or "uses" in by_role:
        _shape(by_role["uses"], "matrix", "float", word_width, word_width)


def _check_imported(
    record: dict[str, Any], recipe: Recipe, stages: dict[str, Stage], words: int
) -> None:
    """Other people's vectors have no counts of contexts, and one layer without an SVD."""
    roles = [sorted(each) for each in (record["stages"], *record["layers"])]
    spans = [layer.span for layer in recipe.layers]
    require(roles == [["tokens", "uses"], ["vectors"]] and spans == [1], "a stage is missing")
    counts_from = stages[record["stages"]["tokens"]].summary.get("counts_from")
    require(counts_from in ("source", "order", "nothing"), "its counts have no origin")
    vectors = stages[record["layers"][0]["vectors"]]
    _require_fields(vectors.summary, dim=int)
    _, dim = _shape(vectors, "matrix", "float", words, vectors.summary["dim"])
    _shape(stages[record["stages"]["uses"]], "matrix", "float", dim, dim)


def _check_vocabulary(vocabulary: Stage) -> int:
    summary = vocabulary.summary
    _require_fields(summary, tokens=int, types=int, words=int)
    require(0 < summary["words"] <= summary["tokens"] < 2**63, "its counts of words are impossible")
    _shape(vocabulary, "words", "str", summary["words"])
    return _shape(vocabulary, "counts", "int", summary["words"])[0]


def _check_columns(
    by_role: dict[str, Stage], recipe: Recipe, words: int, has_features: bool
) -> int:
    """Return the width of the word table."""
    width = 0
    for index, group in enumerate([None, *recipe.groups]):
        counts = by_role[f"counts-{index}" if index else "counts"]
        rows, columns = counts.record["sparse_shape"]
        is_valid = rows == words and type(columns) is int and 0 <= columns < 2**31
        require(is_valid, f"{counts.name} has a wrong shape")
        if has_features and group and group.kind != "position":
            _shape(counts, "features", "str", columns)
        width += columns
    if recipe.layers[0].span > 1:  # the table's rows are then the word vectors
        table = by_role["table"]
        require(table.record["sparse_shape"] == [words, width], f"{table.name} has a wrong shape")
        _shape(table, "matrix/indptr", "int", words + 1)
        _shape(table, "matrix/data", "float", *_shape(table, "matrix/indices", "int", None))
    return width


def _check_layer(layer: Layer, own: dict[str, Stage], words: int, inputs: int | None) -> int:
    """Return the layer's width. `inputs` is that of its input, if queries pass through it."""
    summary = own["svd"].summary
    _require_fields(summary, dim=int, solver=str)
    require(all(isinstance(each, _NUMBER) for each in summary.get("losses", [])), "a loss is wrong")
    require("losses" in summary or "residual" in summary, "a layer lacks its residual")
    [dim] = _shape(own["svd"], "singular_values", "float", summary["dim"])
    if inputs is not None:
        _shape(own["svd"], "components", "float", dim, inputs)
    rows = words
    if layer.span > 1:
        rows, _ = _shape(own["sample"], "matrix", "int", None, layer.span)
    if "rotation" in own:
        _require_fields(own["rotation"].summary, iterations=int, converged=bool)
        _shape(own["rotation"], "matrix", "float", dim, dim)
    if "spelling" in own:
        [ngrams] = _shape(own["spelling"], "keys", "uint64", None)
        _shape(own["spelling"], "ngram_vectors", "float", ngrams, dim)
    if "start" not in own:
        _shape(own["vectors"], "matrix", "float", rows, dim)
    return dim


def _check_blended(own: dict[str, Stage], words: int, own_dim: int, has_features: bool) -> int:
    """Return the width of a layer that has a start."""
    blended, summary = own["vectors"], own["vectors"].summary
    _require_fields(
        summary, dim=int, start=str, coverage=_NUMBER, shared_words=int, other_words=int
    )
    _require_fields(blended.record["parameters"], weight=_NUMBER)
    for word, cosine in summary["most_moved"]:
        require(isinstance(word, str) and isinstance(cosine, _NUMBER), "a moved word is wrong")
    _, dim = _shape(blended, "matrix", "float", words, summary["dim"])
    _shape(blended, "other_words", "str", summary["other_words"])
    _shape(blended, "other_matrix", "float", summary["other_words"], dim)
    _shape(blended, "map", "float", own_dim, dim)
    _shape(blended, "offset", "float", dim)
    if "rotation" in blended.record["arrays"]:
        _shape(blended, "rotation", "float", dim, dim)
    require("svd1" in own, "a stage is missing")
    if has_features:
        _shape(own["svd1"], "matrix", "float", words, own_dim)
    return dim
