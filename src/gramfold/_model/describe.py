"""What `info` says of a model."""

import json
from dataclasses import asdict
from typing import Any

from gramfold._base.errors import human_size
from gramfold._base.table import Table, format_cell
from gramfold._model.contents import Blend, Contents
from gramfold._model.stack import PhraseLayer, Stack

_COUNTS_FROM = {
    "source": "as they came with the vectors",
    "order": "estimated from the order of the rows",
    "nothing": "all equal, as the rows are in alphabetical order",
}


def describe(contents: Contents) -> dict[str, Any]:
    words, corpus = contents.words, contents.corpus
    if contents.is_imported:
        return {
            "name": contents.name,
            "words": len(words.keys),
            "dim": contents.layers[-1].vectors.shape[1],
            "counts_from": words.counts_from,
            "fingerprint": corpus.fingerprint,
        }
    info = {
        "name": contents.name,
        "recipe": asdict(contents.recipe),
        "seed": contents.recipe.seed,
        "corpus": {"fingerprint": corpus.fingerprint, "files": corpus.files, "bytes": corpus.bytes},
        "tokens": words.tokens,
        "types": words.types,
        "words": len(words.keys),
        "terms": len(contents.terms.keys) if contents.terms else 0,
        "versions": contents.versions,
        "layers": [_layer(contents, index) for index in range(len(contents.layers))],
    }
    if contents.blend:
        info["start"] = _start(contents.blend)
    if contents.stack:
        info["corpus"] = corpus.to_json()
        _add_stages(info, contents.stack)
    return dict(json.loads(json.dumps(info)))  # a copy, with the lists that `--json` has


def _layer(contents: Contents, index: int) -> dict[str, Any]:
    layer = contents.layers[index]
    return {
        "layer": index,
        "span": layer.settings.span,
        "rows": sum(map(len, contents.row_parts(index + 1))),
        "rotation": layer.settings.rotation,
        "iterations": 0,
        "converged": True,
        **layer.summary,
        "dim": layer.vectors.shape[1],
    }


def _start(blend: Blend) -> dict[str, Any]:
    return {
        "name": blend.summary.get("start", "The start"),  # a portable file names no file
        "weight": blend.weight,
        "other_words": len(blend.others.keys),
        **{key: blend.summary[key] for key in ("coverage", "shared_words", "most_moved")},
    }


def _add_stages(info: dict[str, Any], stack: Stack) -> None:
    """What only a store has."""
    for depth, (fitted, stored) in enumerate(zip(info["layers"], stack.layers, strict=True), 1):
        is_implicit = isinstance(stored, PhraseLayer) and not stored.has_stored_inputs
        fitted["columns"] = stack.up_to(depth).input_width
        fitted["inputs"] = "implicit" if is_implicit else "stored"
        fitted["vectors"] = f"stages/{stored.stages['vectors'].name}"
    segments = map(stack.vocabulary.sibling, stack.to_record()["segments"])
    info["counts"] = f"stages/{stack.counts.name}/matrix"
    info["stages"] = {
        stage.name: {"bytes": stage.folder.size(), "seconds": stage.record.seconds}
        for stage in [*segments, *stack.stages()]
    }


def about_start(info: dict[str, Any]) -> list[str]:
    """What a build says of its start, if it has one."""
    if not (start := info.get("start")):
        return []
    lines = [
        f"{start['name']} covers {start['coverage']:.1%} of the text, with "
        f"{start['shared_words']:,} of its {info['words']:,} words, and adds "
        f"{start['other_words']:,} other words."
    ]
    if moved := ", ".join(f"{word} ({cosine:.2f})" for word, cosine in start["most_moved"]):
        lines.append(f"Frequent words that moved most, by cosine with their start: {moved}")
    return lines


def overview(info: dict[str, Any]) -> Table:
    if "counts_from" in info:
        rows = [
            ("vectors", f"{info['words']:,} words of {info['dim']} dimensions, without a corpus"),
            ("counts", _COUNTS_FROM[info["counts_from"]]),
            ("fingerprint", info["fingerprint"]),
        ]
        return Table(("model", info["name"]), rows)
    recipe = dict(info["recipe"])
    layers, name, groups, terms = map(recipe.pop, ("layers", "name", "groups", "terms"))
    keys = list(recipe)
    rows = [
        ("recipe", f"{name}: {_settings({key: recipe[key] for key in keys[:5]})}"),
        ("word table", _settings({key: recipe[key] for key in keys[5:]})),
        *(("context group", _settings(group)) for group in groups),
        ("corpus", f"{info['tokens']:,} tokens, {info['types']:,} types, {info['words']:,} kept"),
        *([("update", _update(info["corpus"]["update"]))] if "update" in info["corpus"] else []),
        ("fingerprint", info["corpus"]["fingerprint"]),
    ]
    for fitted, layer in zip(info["layers"], layers, strict=True):
        columns = f"{fitted['columns']:,} → " if "columns" in fitted else ""
        turned = "" if fitted["converged"] else " (not converged)"
        rows += [
            (
                f"layer {fitted['layer']}",
                f"span {fitted['span']}, {fitted['rows']:,} × {columns}{fitted['dim']}, "
                f"exponent {layer['exponent']:g}, rotation {fitted['rotation']}{turned}",
            ),
            ("", _how_fitted(fitted)),
        ]
        if "vectors" in fitted:
            rows.append(("", f"{fitted['inputs']} inputs, {fitted['vectors']}"))
        if layer["spelling"]:
            rows.append(("", f"spelling with weight {layer['spelling']:g}"))
    if "start" in info:
        rows.append(("start", f"weight {info['start']['weight']:g}; {about_start(info)[0]}"))
    if terms:
        source = "found by association" if terms == "auto" else f"of {len(terms):,} listed"
        rows.append(("terms", f"{info['terms']:,} {source}"))
    if "stages" in info:
        size = sum(stage["bytes"] for stage in info["stages"].values())
        rows += [("counts", info["counts"]), ("size", human_size(size))]
    return Table(("model", info["name"]), [*rows, ("versions", _settings(info["versions"]))])


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items())


def _how_fitted(fitted: dict[str, Any]) -> str:
    if "losses" in fitted:
        losses = " → ".join(f"{loss:.6g}" for loss in fitted["losses"])
        return f"refined, with the loss after each sweep {losses}"
    return f"solver {fitted['solver']}, residual {format_cell(fitted['residual'])}"


def _update(update: dict[str, Any]) -> str:
    added = f"{update['added_tokens']:,} tokens and {update['new_words']:,} words"
    cosine = format_cell(update["moved"].get("median_cosine"))
    return f"adds {added} to {update['of']}; the old rows' median cosine with before is {cosine}"
