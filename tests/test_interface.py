"""The public interface is a promise: lines may be added to the snapshot, never taken away."""

import dataclasses
import inspect
import json
import re

from helpers import ROOT

import gramfold
from gramfold._base.recipe import PRESETS
from gramfold._base.table import Table
from gramfold._cli.main import make_parser
from gramfold._model.embedding import Embedding
from gramfold._model.model import FittedLayer
from gramfold._tools.report import Report

SNAPSHOT = ROOT / "tests/frozen/interface.txt"


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else place
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.name != "self":
            yield f"{name}({position}: {each.name}{default})"


def members(name, cls):
    ours = (base for base in reversed(cls.__mro__) if base.__module__.startswith("gramfold"))
    for key, member in {key: value for base in ours for key, value in vars(base).items()}.items():
        if not re.match("_|set_.*_request", key):
            is_method = inspect.isfunction(member) or isinstance(member, classmethod)
            yield from (
                parameters(f"{name}.{key}", getattr(cls, key)) if is_method else [f"{name}.{key}"]
            )


def interface():
    for name in gramfold.__all__:
        value = getattr(gramfold, name)
        if inspect.ismodule(value):
            for key in value.__all__:
                yield from parameters(f"{name}.{key}", getattr(value, key))
        else:
            yield from [name] if value is gramfold.GramfoldError else parameters(name, value)
            yield from members(name, value) if inspect.isclass(value) else ()
    for returned in (FittedLayer, Embedding, Report, Table):
        yield from members(f"<{returned.__name__}>", returned)
    for verb, parser in make_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar]:
                yield f"gramfold {verb} {flag} (default {action.default})"
                yield from (f"gramfold {verb} {flag} {choice}" for choice in action.choices or ())
    for preset in PRESETS:
        for key, value in dataclasses.asdict(gramfold.Recipe.load(preset)).items():
            if key != "layers":
                yield f"preset {preset}: {key} = {json.dumps(value)}"
                continue
            for index, layer in enumerate(value):
                yield from (
                    f"preset {preset}: layer {index} {k} = {json.dumps(v)}"
                    for k, v in layer.items()
                )


def test_the_interface_equals_its_snapshot():
    promised, offered = set(SNAPSHOT.read_text().splitlines()), set(interface())
    assert not promised - offered, "released programs rely on these"
    assert not offered - promised, "if these are meant to be public, add them to the snapshot"
