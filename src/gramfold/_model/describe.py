"""What `info` and a notebook say of a model."""

import json
from collections.abc import Sized
from dataclasses import asdict
from typing import Any

import numpy as np

from gramfold._base.errors import human_size
from gramfold._base.table import Table, format_cell, shortened_line
from gramfold._model.contents import Contents
from gramfold._model.lookup import WordLookup
from gramfold._model.migrate import segment_names
from gramfold._model.resamples import NEAREST
from gramfold._model.stack import Stack

_EXAMPLES = 8
_STABLE_SHARE = 0.5  # of a word's nearest, that a resample must find again
_COUNTS_FROM = {
    "source": "as they came with the vectors",
    "order": "estimated from the order of the rows",
    "nothing": "all equal, as the rows are in alphabetical order",
}


def describe(contents: Contents) -> dict[str, Any]:
    vocabulary, corpus = contents.vocabulary, contents.corpus
    info: dict[str, Any] = {"name": contents.name, "words": len(vocabulary.array("words"))}
    if contents.is_imported:
        dim, origin = contents.output.matrix().shape[1], contents.counts_from
        return info | {"dim": dim, "counts_from": origin, "fingerprint": corpus.fingerprint}
    info |= {
        "recipe": asdict(contents.recipe),
        "seed": contents.recipe.seed,
        "corpus": {"fingerprint": corpus.fingerprint, "files": corpus.files, "bytes": corpus.bytes},
        "tokens": vocabulary.summary["tokens"],
        "types": vocabulary.summary["types"],
        "terms": len(contents.terms.array("keys")) if contents.terms else 0,
        "versions": contents.versions,
        "layers": [_top_layer(contents.up_to(at + 1)) for at in range(len(contents.layers))],
    }
    if blend := contents.blended:
        info["start"] = {
            "name": blend.summary.get("start", "The start"),  # a portable file names no file
            "weight": contents.start_weight,
            "other_words": len(blend.array("other_words")),
            **{key: blend.summary[key] for key in ("coverage", "shared_words", "most_moved")},
        }
    if contents.resamples:
        info["resamples"] = _stability([each.summary["stability"] for each in contents.resamples])
    if stack := contents.stack:
        info["corpus"] = corpus.to_json()
        info["counts"] = f"stages/{stack.stages['counts'].name}/matrix"
        info["stages"] = _sizes_of_stages(stack)
    return dict(json.loads(json.dumps(info)))  # a copy, with the lists that `--json` has


def _top_layer(contents: Contents) -> dict[str, Any]:
    top = contents.top
    fitted = {
        "layer": len(contents.layers) - 1,
        "span": contents.span,
        "rows": sum(map(len, contents.row_parts())),
        "rotation": top.settings.rotation,
        "iterations": 0,
        "converged": True,
    }
    for role in ("svd", "rotation"):
        fitted |= top.stages[role].summary if role in top.stages else {}
    fitted["dim"] = contents.output.matrix().shape[1]
    if stack := contents.stack:
        fitted["columns"] = stack.input_width
        fitted["inputs"] = "implicit" if top.is_implicit else "stored"
        fitted["vectors"] = f"stages/{stack.output.name}"
    return fitted


def _stability(resamples: list[list[list[float]]]) -> dict[str, Any]:
    """The share of words' nearest that resamples find again, and from how many uses it is half."""
    bands = np.array(resamples).mean(axis=0).reshape(-1, 2).tolist()
    stable_from = None
    for uses, share in reversed(bands):
        if share < _STABLE_SHARE:
            break
        stable_from = int(uses)
    return {
        "count": len(resamples),
        "stable_from": stable_from,
        "stability": [{"uses": int(uses), "share": share} for uses, share in bands],
    }


def _sizes_of_stages(stack: Stack) -> dict[str, Any]:
    segments = map(stack.vocabulary.sibling, segment_names(stack.vocabulary))
    of_layers = (stage for stored in stack.layers for stage in stored.stages.values())
    return {
        stage.name: {"bytes": stage.folder.size(), "seconds": stage.record.seconds}
        for stage in [*segments, *stack.stages.values(), *of_layers]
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


def about_resamples(info: dict[str, Any]) -> list[str]:
    """From how many uses on a word's neighbours are stable, if the model has resamples."""
    if not (resamples := info.get("resamples")):
        return []
    halves = f"{resamples['count']} random halves of the text"
    if uses := resamples["stable_from"]:
        return [
            f"Neighbours are stable from {uses:,} uses on: {halves} find at least "
            f"{_STABLE_SHARE:.0%} of such a word's {NEAREST} nearest again."
        ]
    best = max((band["share"] for band in resamples["stability"]), default=0)
    return [
        f"Neighbours are not stable at any number of uses: {halves} find at most {best:.0%} of a "
        f"word's {NEAREST} nearest again. More text or a start would help."
    ]


def summary(contents: Contents, words: WordLookup) -> Table:
    """What a user can ask of a model. It reads no vectors."""
    vocabulary = words.vocabulary
    rows = [] if contents.is_imported else [("corpus", f"{vocabulary.corpus_tokens:,} tokens")]
    for index in range(len(contents.layers)):
        layer = _top_layer(contents.up_to(index + 1))
        keys = "words" if layer["span"] == 1 else f"phrases of {layer['span']} words"
        rows.append((f"layer {index}", f"{layer['rows']:,} {keys}, {layer['dim']} dimensions"))
    if terms := contents.terms:
        rows.append(("terms", _terms(len(terms.array("keys")), contents.recipe.terms)))
    rows.append(
        ("unknown words", "get vectors by spelling" if words.can_spell else "get no vectors")
    )
    # From frequent to rare, to show how far down the text still says something of a word.
    ranks = np.unique(np.geomspace(1, vocabulary.corpus_words, _EXAMPLES).round().astype(int)) - 1
    examples = [
        f"{word} ({count:,})" if vocabulary.has_counts else word
        for word, count in zip(vocabulary.words[ranks], vocabulary.counts[ranks], strict=True)
    ]
    rows.append(("some words", ", ".join(shortened_line(each, 40) for each in examples)))
    rows.append(("try", ".neighbors(word), .dimensions(), .info()"))
    return Table(("model", contents.name), rows)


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
        rows.append(("terms", _terms(info["terms"], terms)))
    rows += [("resamples", line) for line in about_resamples(info)]
    if "stages" in info:
        size = sum(stage["bytes"] for stage in info["stages"].values())
        rows += [("counts", info["counts"]), ("size", human_size(size))]
    return Table(("model", info["name"]), [*rows, ("versions", _settings(info["versions"]))])


def _terms(count: int, asked: Sized) -> str:
    source = "found by association" if asked == "auto" else f"of {len(asked):,} listed"
    return f"{count:,} {source}"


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
