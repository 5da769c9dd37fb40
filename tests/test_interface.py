"""What the manual has shown is a promise. `frozen/interface.txt` lists it, so no break is silent.

Remove a line only together with an upgrade step in CHANGELOG.md.
`python tests/test_interface.py` adds what the manual newly shows.
"""

import inspect
import re
import typing

from helpers import ROOT, call

import gramfold

SNAPSHOT = ROOT / "tests/frozen/interface.txt"
FOR_DEVELOPERS = {"code.md", "benchmarks.md"}


def flags_in_the_manual():
    pages = [page for page in ROOT.glob("docs/**/*.md") if page.name not in FOR_DEVELOPERS]
    manual = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *pages])
    return set(re.findall(r"--[\w-]+", manual))


def python_names(path, value):
    """The name, and those of its parameters and members, as the API reference shows them."""
    yield path
    if callable(value) and value not in (gramfold.GramfoldError, gramfold.Model):  # users make none
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        for place, parameter in enumerate(parameters):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"{path}({place}: {parameter.name})"
            elif parameter.kind is parameter.KEYWORD_ONLY:
                yield f"{path}(keyword: {parameter.name})"
            yield from (f"{path}(keyword: {name})" for name in unpacked(parameter))
    for name in members(value):
        yield from python_names(f"{path}.{name}", getattr(value, name))


def unpacked(parameter):
    """The keywords behind `**options: Unpack[...]`."""
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return set()
    return set(typing.get_args(parameter.annotation)[0].__annotations__)


def members(value):
    if inspect.ismodule(value):
        return value.__all__
    if not inspect.isclass(value):
        return []
    ours = [base for base in value.__mro__ if base.__module__.startswith("gramfold")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return {name for name in names if not re.fullmatch(r"set_\w+_request", name)}  # scikit-learn's


def command_names():
    commands = re.findall(r"^    (\w+)", call("--help").stdout, re.M)
    assert "build" in commands
    for command in commands:
        yield f"gramfold {command}"
        flags = re.findall(r"--[\w-]+", call(command, "--help").stdout)
        yield from (f"gramfold {command} {flag}" for flag in flags)


def offered():
    presets = ROOT.glob("src/gramfold/presets/*.toml")
    names = set(python_names("gramfold", gramfold)) | set(command_names())
    return names | {f"recipe {preset.stem}" for preset in presets}


def shown(names):
    flags = flags_in_the_manual()
    return {name for name in names if " --" not in name or name.split()[-1] in flags}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def test_the_interface_keeps_its_promises():
    names = offered()
    assert not promised() - names, "released programs rely on these"
    assert not shown(names) - promised(), "the manual shows these, so add them to the snapshot"


if __name__ == "__main__":
    names = sorted(promised() | shown(offered()))
    SNAPSHOT.write_text("".join(f"{name}\n" for name in names), newline="\n")
