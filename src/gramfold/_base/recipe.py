"""Recipes: a weighted word table followed by a list of layers, with every setting checked.

Each check returns its value in one form (1.0, never 1), because stage keys hash the settings.
"""

from __future__ import annotations

import dataclasses
import json
import numbers
import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from gramfold._base.errors import UsageError, suggestion

# These limits are far beyond any use. They turn a slip of the hand into a message.
_LONGEST_REACH = 1000  # of a window or an offset, in words
_LONGEST_SPAN = 100_000
_MOST_SWEEPS = 1000
_LEAST_RESAMPLES, _MOST_RESAMPLES = 4, 200

PRESET_FOLDER = Path(__file__).parents[1] / "presets"
PRESETS = tuple(sorted(path.stem for path in PRESET_FOLDER.glob("*.toml")))
TOKENIZERS = ("standard", "turkish", "whitespace", "chars", "words", "prose", "icu", "treebank")
ROTATIONS = ("none", "svd", "varimax", "fast-varimax", "oblique", "ica")
SOLVERS = ("auto", "gram", "tsqr", "randomized")
INPUTS = ("auto", "stored", "implicit")
EXPORT_FORMATS = ("npz", "word2vec", "word2vec-binary", "projector", "csv", "parquet", "model2vec")


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise UsageError(f"{name} must be at most {most}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= most:
        raise UsageError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _choice(name: str, value: Any, *choices: str) -> str:
    """As `one_of`, in any letter case, as people type a recipe."""
    is_known = isinstance(value, str) and value.lower() in choices
    return one_of(name, value.lower() if is_known else value, choices)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}")
    return value


def _number_or_all(name: str, value: Any) -> int | str:
    return "all" if value == "all" else whole_number(name, value)


def _weights(name: str, value: Any) -> tuple[float, ...]:
    if not isinstance(value, list | tuple):
        raise UsageError(f"{name} must be a list of numbers, not {value!r}")
    return tuple(real_number(name, each, 1e-3, 1e3) for each in value)


def _terms(name: str, value: Any) -> str | tuple[str, ...]:
    if isinstance(value, list | tuple) and all(isinstance(term, str) for term in value):
        return tuple(value)
    if not isinstance(value, str) or value != "auto":
        raise UsageError(f'{name} must be "auto" or a list of terms, not {value!r:.60}')
    return value


def _setting(default: Any, check: Callable[..., Any], *limits: Any) -> Any:
    """A field whose value passes through `check(name, value, *limits)`."""
    return field(default=default, metadata={"check": check, "limits": limits})


def _check_settings(settings: Any, prefix: str = "") -> None:
    for each in dataclasses.fields(settings):
        if check := each.metadata.get("check"):
            value = check(prefix + each.name, vars(settings)[each.name], *each.metadata["limits"])
            object.__setattr__(settings, each.name, value)


def _keys(cls: type) -> list[str]:
    return [each.name for each in dataclasses.fields(cls)]


def _refuse_unknown(keys: Mapping[str, Any], known: Sequence[str], kind: str) -> None:
    for key in keys:
        if key not in known:
            close = suggestion(str(key), known)
            raise UsageError(f"unknown {kind} {key!r}{close}; known: {', '.join(known)}")


def _tables(name: str, value: Any, cls: type) -> tuple[Any, ...]:
    """The layers or the groups. Each is given as a `cls`, or as a table of its keys."""
    if not isinstance(value, list | tuple) or not all(isinstance(x, (cls, Mapping)) for x in value):
        raise UsageError(f"{name} must be a list of tables ([[{name}]] in TOML), not {value!r:.60}")
    for table in (each for each in value if isinstance(each, Mapping)):
        _refuse_unknown(table, _keys(cls), f"{name.removesuffix('s')} key")
    return tuple(cls(**each) if isinstance(each, Mapping) else each for each in value)


@dataclass(frozen=True, kw_only=True)
class GroupSettings:
    """A group of contexts beside the window. Each kind is a class in `_model/contexts.py`."""

    kind: str = _setting(None, _choice, "position", "suffixes", "shapes")
    contexts: int = _setting(500, whole_number)  # the most columns
    weight: float = _setting(1.0, real_number, 1e-6, 1e3)
    offset: int = _setting(0, whole_number, -_LONGEST_REACH, _LONGEST_REACH)  # -1 is to the left

    def __post_init__(self) -> None:
        _check_settings(self, "a group's ")
        if (self.kind == "position") != (self.offset != 0):
            raise UsageError(
                'a group of kind "position" needs an offset, such as -1 for the word to the '
                "left; other kinds take none"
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
    rotation : "none", "svd" (the paper's second SVD), "varimax", "fast-varimax",
        "oblique" or "ica".
    weights : a factor for each piece; empty for equal weights.
    add_context : add V·S^p to the word vectors (a first layer of span 1 only).
    tolerance : the relative residual at which the randomized solver stops.
    sweeps : rounds of refinement by weighted least squares (a first layer of span 1 only).
    spelling : how much a word's spelling counts beside its uses; above 0, unknown words get
        vectors too (span 1 only).
    check_spelling : a word's spelling counts only as far as it agrees with the word's uses.
    sampling : which n-grams are taken: a "uniform" sample, or the most "frequent".
    """

    span: int = _setting(1, whole_number, 1, _LONGEST_SPAN)
    dim: int = _setting(100, whole_number)
    samples: int | Literal["all"] = _setting(100_000, _number_or_all)
    exponent: float = _setting(1.0, real_number, 0, 2)
    normalize: bool = _setting(True, _switch)
    rotation: str = _setting("svd", _choice, *ROTATIONS)
    weights: tuple[float, ...] = _setting((), _weights)
    add_context: bool = _setting(False, _switch)
    tolerance: float = _setting(1e-4, real_number, 1e-10, 1)
    sweeps: int = _setting(0, whole_number, 0, _MOST_SWEEPS)
    spelling: float = _setting(0.0, real_number, 0, 10)
    sampling: str = _setting("uniform", _choice, "uniform", "frequent")
    check_spelling: bool = _setting(True, _switch)

    def __post_init__(self) -> None:
        _check_settings(self)
        if self.span > 1 and (self.sweeps or self.spelling):
            raise UsageError(
                f"{'sweeps' if self.sweeps else 'spelling'} needs a layer of single words "
                "(span = 1); use a recipe such as refined"
            )
        if self.span == 1 and self.sampling != "uniform":
            raise UsageError("sampling needs a layer of phrases, such as span = 3")


def _layers(name: str, value: Any) -> tuple[Layer, ...]:
    if not (layers := _tables(name, value or (), Layer)):
        raise UsageError(f"{name} must be a list of at least one layer ([[layers]] in TOML)")
    return layers


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides a model's vectors, apart from the corpus.

    The defaults give the paper's word table; docs/recipes.md explains each key.

    >>> Recipe(layers=(Layer(span=1), Layer(span=3), Layer(span=9))).layers[-1].span
    9
    >>> Recipe.load("words").replace(dim=50, window=2).layers[0].dim
    50
    """

    layers: tuple[Layer, ...] = field(metadata={"check": _layers, "limits": ()})
    name: str = field(default="custom", compare=False)
    seed: int = _setting(0, whole_number, 0)
    tokenizer: str = _setting("standard", _choice, *TOKENIZERS)
    keep_case: bool = _setting(False, _switch)
    pool_case: bool = _setting(False, _switch)
    min_count: int = _setting(1, whole_number)
    max_vocab: int | Literal["all"] = _setting("all", _number_or_all)
    contexts: int | Literal["all"] = _setting(250, _number_or_all)
    window: int = _setting(1, whole_number, 1, _LONGEST_REACH)
    distance: str = _setting("flat", _choice, "flat", "linear", "harmonic")
    sides: str = _setting("separate", _choice, "separate", "joined")
    edges: bool = _setting(False, _switch)
    subsample: float = _setting(0.0, real_number, 0, 1)
    weighting: str = _setting("tfidf", _choice, "counts", "sqrt", "tfidf", "ppmi", "cca")
    smoothing: float = _setting(1.0, real_number, 0, 1)
    shift: float = _setting(1.0, real_number, 1e-6, 1e6)
    normalize_table: bool = _setting(True, _switch)
    groups: tuple[GroupSettings, ...] = _setting((), _tables, GroupSettings)
    terms: Literal["auto"] | tuple[str, ...] = _setting((), _terms)
    whiten: bool = _setting(True, _switch)
    resamples: int = _setting(0, whole_number, 0, _MOST_RESAMPLES)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"name must be text, not {self.name!r}")
        _check_settings(self)
        self._check_stack()
        if 0 < self.resamples < _LEAST_RESAMPLES:
            raise UsageError(f"`resamples` must be 0, or at least {_LEAST_RESAMPLES}; 16 will do")
        if self.resamples and self.layers[0].span > 1:
            raise UsageError(
                "`resamples` needs a layer of single words; use a recipe such as refined"
            )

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
            text = path.read_text(json.detect_encoding(path.read_bytes()))
            text = text.replace("\xa0", " ")  # TOML refuses these, which a web page may have
            return from_mapping({"name": path.stem, **tomllib.loads(text)})
        except (OSError, ValueError) as error:
            raise UsageError(f"recipe {path}: {error}") from None
        except RecursionError:
            raise UsageError(f"recipe {path}: its brackets are nested too deeply") from None

    def replace(self, **changes: Any) -> Recipe:
        """A copy with other values. A key of `Layer` changes the top layer."""
        _refuse_unknown(changes, SETTINGS, "setting")
        top = {key: changes.pop(key) for key in _keys(Layer) if key in changes}
        layers = _layers("layers", changes.pop("layers", self.layers))
        if top:
            layers = (*layers[:-1], dataclasses.replace(layers[-1], **top))
            if layers[-1].span == 1 and top.get("samples", "all") != "all":
                raise UsageError(
                    f"samples does not apply to {self.name!r}, whose rows are all its words; "
                    "limit them with `min_count` or `max_vocab`"
                )
        return dataclasses.replace(self, layers=layers, **changes)


SETTINGS = _keys(Recipe) + _keys(Layer)


def from_mapping(values: Mapping[str, Any]) -> Recipe:
    """The recipe that a TOML file or a stored model describes."""
    _refuse_unknown(values, _keys(Recipe), "recipe key")
    return Recipe(**{"layers": (), **values})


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
