"""A recipe: a weighted word table followed by a list of layers."""

from __future__ import annotations

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gramfold._errors import UsageError, suggestion
from gramfold._recipe.checks import (
    choice,
    field_names,
    real_number,
    refuse_unknown,
    settle,
    switch,
    whole_number,
)
from gramfold._recipe.group import LONGEST_REACH, GroupSettings, group_settings
from gramfold._recipe.layer import Layer

PRESET_FOLDER = Path(__file__).parents[1] / "presets"
PRESETS = tuple(sorted(path.stem for path in PRESET_FOLDER.glob("*.toml")))
TOKENIZERS = ("words", "whitespace", "chars", "prose", "icu")
WEIGHTINGS = ("counts", "sqrt", "tfidf", "ppmi", "cca")
# This key is in the stored recipe of a model that earlier releases would misread. They refuse a
# key that they do not know, and name it.
NEEDS_NEWER_READER = "this model needs gramfold 0.3 or later"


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
    pool_case: bool = False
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
    groups: tuple[GroupSettings, ...] = ()
    terms: Literal["auto"] | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        layers = tuple(self.layers) if isinstance(self.layers, list | tuple) else ()
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise UsageError("layers must be a list of at least one layer ([[layers]] in TOML)")
        if not isinstance(self.name, str):
            raise UsageError(f"name must be text, not {self.name!r}")
        if not isinstance(self.groups, list | tuple):
            raise UsageError("groups must be a list of groups ([[groups]] in TOML)")
        limits = {"max_vocab": self.max_vocab, "contexts": self.contexts}
        settle(
            self,
            **{key: n if n == "all" else whole_number(key, n) for key, n in limits.items()},
            layers=layers,
            seed=whole_number("seed", self.seed, 0),
            tokenizer=choice("tokenizer", self.tokenizer, TOKENIZERS),
            keep_case=switch("keep_case", self.keep_case),
            pool_case=switch("pool_case", self.pool_case),
            min_count=whole_number("min_count", self.min_count),
            window=whole_number("window", self.window, most=LONGEST_REACH),
            distance=choice("distance", self.distance, ("flat", "linear", "harmonic")),
            sides=choice("sides", self.sides, ("separate", "joined")),
            edges=switch("edges", self.edges),
            subsample=real_number("subsample", self.subsample, 0, 1),
            weighting=choice("weighting", self.weighting, WEIGHTINGS),
            smoothing=real_number("smoothing", self.smoothing, 0, 1),
            shift=real_number("shift", self.shift, 1e-6, 1e6),
            normalize_table=switch("normalize_table", self.normalize_table),
            groups=tuple(map(group_settings, self.groups)),
            terms=_checked_terms(self.terms),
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
            if layer.sweeps and index:
                raise UsageError("sweeps needs the first layer, which alone sees the counts")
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
            # TOML refuses a lone CR, and the no-break spaces of text pasted from a web page.
            text = re.sub("\r\n?", "\n", text).replace("\xa0", " ")
            return from_mapping({"name": path.stem, **tomllib.loads(text)})
        except (OSError, ValueError) as error:
            raise UsageError(f"recipe {path}: {error}") from None
        except RecursionError:
            raise UsageError(f"recipe {path}: its brackets are nested too deeply") from None

    def replace(self, **changes: Any) -> Recipe:
        """A copy with other values. A key of `Layer` changes the top layer."""
        layer_keys = field_names(Layer)
        refuse_unknown(changes, field_names(Recipe) + layer_keys, "setting")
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


def _checked_terms(terms: Any) -> str | tuple[str, ...]:
    if isinstance(terms, list | tuple) and all(isinstance(term, str) for term in terms):
        return tuple(terms)
    if not isinstance(terms, str) or terms != "auto":
        raise UsageError(f'terms must be "auto" or a list of terms, not {terms!r:.60}')
    return terms


def from_mapping(values: Mapping[str, Any]) -> Recipe:
    """The recipe that a TOML file or a stored model describes."""
    values = {key: value for key, value in values.items() if key != NEEDS_NEWER_READER}
    refuse_unknown(values, field_names(Recipe), "recipe key")
    layers = values.get("layers")
    if not isinstance(layers, list | tuple) or not all(isinstance(each, dict) for each in layers):
        raise UsageError("layers must be given, each as a [[layers]] table")
    for layer in layers:
        refuse_unknown(layer, field_names(Layer), "layer key")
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
        f"{key} is {value!r:.80}, not {after[key]!r:.80}"
        for key, value in before.items()
        if after.get(key, value) != value
    ]
