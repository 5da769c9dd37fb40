"""Recipes: a weighted word table followed by a list of layers."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gramfold._errors import UsageError, suggestion

PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = tuple(sorted(path.stem for path in PRESET_FOLDER.glob("*.toml")))
TOKENIZERS = ("words", "whitespace", "chars")
ROTATIONS = ("none", "svd", "varimax", "ica")
WEIGHTINGS = ("counts", "sqrt", "tfidf", "ppmi", "cca")
SOLVERS = ("auto", "gram", "tsqr", "randomized")
EXPORT_FORMATS = ("npz", "word2vec", "word2vec-binary", "projector")
INPUTS = ("auto", "stored", "implicit")


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise UsageError(f"{name} must be at most {most}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or math.isnan(value) or not least <= float(value) <= most:
        raise UsageError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}")
    return value


def _settle(frozen: object, **checked: object) -> None:
    # Values are stored in one form (1.0, never 1), because stage keys hash them.
    for name, value in checked.items():
        object.__setattr__(frozen, name, value)


def _field_names(cls: type) -> list[str]:
    return [each.name for each in dataclasses.fields(cls)]


def _refuse_unknown(keys: Mapping[str, Any], known: Sequence[str], kind: str) -> None:
    for key in keys:
        if key not in known:
            raise UsageError(
                f"unknown {kind} {key!r}{suggestion(key, known)}; known: {', '.join(known)}"
            )


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Set pieces of the level below side by side, project by SVD, normalise and rotate.

    Parameters
    ----------
    span : words per row; a multiple of the span below.
    dim : dimensions kept by the SVD.
    samples : distinct n-grams to fit on, or "all". A span-1 layer takes every word.
    exponent : the power p in U·S^p.
    normalize : scale rows to unit length.
    rotation : "none", "svd" (the paper's second SVD), "varimax" or "ica".
    weights : a factor for each piece; empty for equal weights.
    add_context : add V·S^p to the word vectors (a first layer of span 1 only).
    tolerance : the relative residual at which the randomized solver stops.
    """

    span: int = 1
    dim: int = 100
    samples: int | Literal["all"] = 100_000
    exponent: float = 1.0
    normalize: bool = True
    rotation: str = "svd"
    weights: tuple[float, ...] = ()
    add_context: bool = False
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        if not isinstance(self.weights, list | tuple):
            raise UsageError(f"weights must be a list of numbers, not {self.weights!r}")
        _settle(
            self,
            span=whole_number("span", self.span),
            dim=whole_number("dim", self.dim),
            samples="all" if self.samples == "all" else whole_number("samples", self.samples),
            exponent=real_number("exponent", self.exponent, 0, 2),
            normalize=_switch("normalize", self.normalize),
            rotation=one_of("rotation", self.rotation, ROTATIONS),
            weights=tuple(real_number("weights", each, 1e-3, 1e3) for each in self.weights),
            add_context=_switch("add_context", self.add_context),
            tolerance=real_number("tolerance", self.tolerance, 1e-10, 1),
        )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides a model's vectors, apart from the corpus.

    The defaults give the paper's word table; docs/recipes.md explains each key.

    >>> Recipe(layers=(Layer(span=1), Layer(span=3), Layer(span=9))).layers[-1].span
    9
    >>> Recipe.load("words").replace(dim=50, window=2).layers[0].dim
    50
    """

    layers: tuple[Layer, ...]
    name: str = field(default="custom", compare=False)
    seed: int = 0
    tokenizer: str = "words"
    keep_case: bool = False
    min_count: int = 1
    max_vocab: int | Literal["all"] = "all"
    contexts: int | Literal["all"] = 250
    window: int = 1
    distance: str = "flat"
    sides: str = "separate"
    edges: bool = False
    subsample: float = 0.0
    weighting: str = "tfidf"
    smoothing: float = 1.0
    shift: float = 1.0
    normalize_table: bool = True

    def __post_init__(self) -> None:
        layers = tuple(self.layers) if isinstance(self.layers, list | tuple) else ()
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise UsageError("layers must be a list of at least one layer ([[layers]] in TOML)")
        if not isinstance(self.name, str):
            raise UsageError(f"name must be text, not {self.name!r}")
        limits = {"max_vocab": self.max_vocab, "contexts": self.contexts}
        _settle(
            self,
            **{key: n if n == "all" else whole_number(key, n) for key, n in limits.items()},
            layers=layers,
            seed=whole_number("seed", self.seed, 0),
            tokenizer=one_of("tokenizer", self.tokenizer, TOKENIZERS),
            keep_case=_switch("keep_case", self.keep_case),
            min_count=whole_number("min_count", self.min_count),
            window=whole_number("window", self.window, most=1000),
            distance=one_of("distance", self.distance, ("flat", "linear")),
            sides=one_of("sides", self.sides, ("separate", "joined")),
            edges=_switch("edges", self.edges),
            subsample=real_number("subsample", self.subsample, 0, 1),
            weighting=one_of("weighting", self.weighting, WEIGHTINGS),
            smoothing=real_number("smoothing", self.smoothing, 0, 1),
            shift=real_number("shift", self.shift, 1e-6, 1e6),
            normalize_table=_switch("normalize_table", self.normalize_table),
        )
        self._check_stack()

    def _check_stack(self) -> None:
        below = 1
        for index, layer in enumerate(self.layers):
            pieces, rest = divmod(layer.span, below)
            if rest:
                raise UsageError(
                    f"span {layer.span} is no multiple of the span below it, {below}; "
                    "use spans such as 1, 3, 9"
                )
            if layer.weights and pieces == 1:
                raise UsageError("weights needs a layer of several pieces, such as span = 3")
            if layer.weights and len(layer.weights) != pieces:
                raise UsageError(
                    f"weights needs {pieces} numbers, one for each piece of the span-{layer.span} "
                    f"layer, not {len(layer.weights)}"
                )
            if layer.add_context and (index or layer.span > 1 or self.sides != "joined"):
                raise UsageError('add_context needs a first layer of span 1 and sides = "joined"')
            below = layer.span

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Recipe) -> Recipe:
        """Read a preset by its name, or a TOML file."""
        if isinstance(source, Recipe):
            return source
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"recipe must be a name, a path or a Recipe, not {source!r}")
        path = PRESET_FOLDER / f"{source}.toml" if source in PRESETS else Path(source).expanduser()
        if not path.is_file():
            raise UsageError(
                f"unknown recipe {str(source)!r}{suggestion(str(source), PRESETS)}; "
                f"give a TOML file or one of {', '.join(PRESETS)}"
            )
        try:
            raw = path.read_bytes()
            text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            return from_mapping({"name": path.stem, **tomllib.loads(text)})
        except (OSError, ValueError) as error:
            raise UsageError(f"recipe {path}: {error}") from None

    def replace(self, **changes: Any) -> Recipe:
        """A copy with other values. A key of `Layer` changes the top layer."""
        layer_keys = _field_names(Layer)
        _refuse_unknown(changes, _field_names(Recipe) + layer_keys, "setting")
        top = {key: changes.pop(key) for key in layer_keys if key in changes}
        layers = changes.pop("layers", self.layers)
        if top:
            layers = (*layers[:-1], dataclasses.replace(layers[-1], **top))
            if layers[-1].span == 1 and top.get("samples", "all") != "all":
                raise UsageError(
                    f"samples does not apply to {self.name!r}, whose rows are all its words; "
                    "limit them with --min-count or --max-vocab"
                )
        return dataclasses.replace(self, layers=layers, **changes)


def from_mapping(values: Mapping[str, Any]) -> Recipe:
    """The recipe that a TOML file or a stored model describes."""
    _refuse_unknown(values, _field_names(Recipe), "recipe key")
    layers = values.get("layers")
    if not isinstance(layers, list | tuple) or not all(isinstance(each, dict) for each in layers):
        raise UsageError("layers must be given, each as a [[layers]] table")
    for layer in layers:
        _refuse_unknown(layer, _field_names(Layer), "layer key")
    return Recipe(**{**values, "layers": tuple(Layer(**layer) for layer in layers)})


def differences(old: Recipe, new: Recipe) -> list[str]:
    """The settings in which two recipes differ, in words."""

    def flatten(recipe: Recipe) -> dict[str, Any]:
        values = dataclasses.asdict(recipe) | {"name": None, "layers": len(recipe.layers)}
        for index, layer in enumerate(recipe.layers):
            values |= {f"{k} of layer {index}": v for k, v in dataclasses.asdict(layer).items()}
        return values

    before, after = flatten(old), flatten(new)
    return [
        f"{key} is {value!r}, not {after[key]!r}"
        for key, value in before.items()
        if after.get(key, value) != value
    ]
