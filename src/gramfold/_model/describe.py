"""What `info` says of a model."""

import json
from typing import Any

from gramfold._base.errors import human_size
from gramfold._base.table import Table, format_cell
from gramfold._model.parts import ModelParts
from gramfold._model.stack import PhraseLayer, Stack
from gramfold._model.start import all_rows

_COUNTS_FROM = {
    "source": "as they came with the vectors",
    "order": "estimated from the order of the rows",
    "nothing": "all equal, as the rows are in alphabetical order",
}


def describe(parts: ModelParts) -> dict[str, Any]:
    record, stack = parts.record, parts.stack
    if stack.is_imported:
        return {
            "name": parts.name,
            "words": len(parts.vocabulary),
            "dim": stack.width,
            "counts_from": stack.vocabulary.summary["counts_from"],
            "fingerprint": record.corpus.fingerprint,
        }
    stages = [*map(parts.store.stage, record.segments), *stack.stages()]
    layers = []
    for index, stored in enumerate(stack.layers):
        svd, rotation = stored.stages["svd"], stored.stages.get("rotation")
        is_implicit = isinstance(stored, PhraseLayer) and not stored.has_stored_inputs
        layers.append(
            {
                "layer": index,
                "span": stored.settings.span,
                "rows": len(all_rows(stack.up_to(index + 1))),
                "columns": stack.up_to(index + 1).input_width,
                "inputs": "implicit" if is_implicit else "stored",
                **svd.summary,
                "dim": stack.up_to(index + 1).width,
                "rotation": stored.settings.rotation,
                **(rotation.summary if rotation else {"iterations": 0, "converged": True}),
                "vectors": f"stages/{stored.stages['vectors'].name}",
            }
        )
    return {
        "name": parts.name,
        "recipe": json.loads(json.dumps(record.to_json()["recipe"])),
        "seed": record.recipe.seed,
        "corpus": record.corpus.to_json(),
        **{key: stack.vocabulary.summary[key] for key in ("tokens", "types", "words")},
        "terms": stack.terms.summary["terms"] if stack.terms else 0,
        **({"start": _start(stack)} if stack.blended else {}),
        "counts": f"stages/{stack.counts.name}/matrix",
        "versions": record.versions,
        "layers": layers,
        "stages": {
            stage.name: {"bytes": stage.folder.size(), "seconds": stage.record.seconds}
            for stage in stages
        },
    }


def _start(stack: Stack) -> dict[str, Any]:
    summary = stack.word_level().output.summary
    facts = {key: summary[key] for key in ("coverage", "shared_words", "other_words", "most_moved")}
    return {"name": summary["start"], "weight": stack.start_weight, **facts}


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


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items())


def _how_fitted(fitted: dict[str, Any]) -> str:
    if "losses" in fitted:
        losses = " → ".join(f"{loss:.6g}" for loss in fitted["losses"])
        return f"refined, with the loss after each sweep {losses}"
    residual = format_cell(fitted["residual"])
    return f"{fitted['inputs']} inputs, solver {fitted['solver']}, residual {residual}"


def _update(update: dict[str, Any]) -> str:
    added = f"{update['added_tokens']:,} tokens and {update['new_words']:,} words"
    cosine = format_cell(update["moved"].get("median_cosine"))
    return f"adds {added} to {update['of']}; the old rows' median cosine with before is {cosine}"


def overview(info: dict[str, Any]) -> Table:
    if "counts_from" in info:
        rows = [
            ("vectors", f"{info['words']:,} words of {info['dim']} dimensions, without a corpus"),
            ("counts", _COUNTS_FROM[info["counts_from"]]),
            ("fingerprint", info["fingerprint"]),
        ]
        return Table(("model", info["name"]), rows)
    recipe = dict(info["recipe"])
    layers, name = recipe.pop("layers"), recipe.pop("name")
    groups, terms = recipe.pop("groups", []), recipe.pop("terms", [])
    keys = list(recipe)
    rows = [
        ("recipe", f"{name}: {_settings({key: recipe[key] for key in keys[:5]})}"),
        ("word table", _settings({key: recipe[key] for key in keys[5:]})),
        *(("context group", _settings(group)) for group in groups),
        ("corpus", f"{info['tokens']:,} tokens, {info['types']:,} types, {info['words']:,} kept"),
        *([("update", _update(info["corpus"]["update"]))] if "update" in info["corpus"] else []),
        ("fingerprint", info["corpus"]["fingerprint"]),
        ("counts", info["counts"]),
    ]
    for fitted, layer in zip(info["layers"], layers, strict=True):
        shape = f"{fitted['rows']:,} × {fitted['columns']:,} → {fitted['dim']}"
        turned = "" if fitted["converged"] else " (not converged)"
        rows += [
            (
                f"layer {fitted['layer']}",
                f"span {fitted['span']}, {shape}, exponent {layer['exponent']:g}, "
                f"rotation {fitted['rotation']}{turned}",
            ),
            ("", f"{_how_fitted(fitted)}, {fitted['vectors']}"),
        ]
        if layer.get("spelling"):
            rows.append(("", f"spelling with weight {layer['spelling']:g}"))
    if "start" in info:
        rows.append(("start", f"weight {info['start']['weight']:g}; {about_start(info)[0]}"))
    if terms:
        source = "found by association" if terms == "auto" else f"of {len(terms):,} listed"
        rows.append(("terms", f"{info['terms']:,} {source}"))
    rows += [
        ("size", human_size(sum(stage["bytes"] for stage in info["stages"].values()))),
        ("versions", _settings(info["versions"])),
    ]
    return Table(("model", info["name"]), rows)
