"""What the manual shows is a promise. `frozen/interface.txt` lists it, so that no break is silent.

Remove a line only together with an upgrade step in CHANGELOG.md.
`python tests/test_interface.py` writes the list anew.
"""

import inspect
import re
import typing

from helpers import ROOT, call

import gramfold

SNAPSHOT = ROOT / "tests/frozen/interface.txt"
FOR_DEVELOPERS = {"code.md", "benchmarks.md"}


def words_in_the_manuals_code():
    pages = [page for page in ROOT.glob("docs/**/*.md") if page.name not in FOR_DEVELOPERS]
    manual = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *pages])
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))
    return set(re.findall(r"--[\w-]+|\w+", code))


def python_names(path, value, shown):
    """The name, and those of its parameters and members that are shown."""
    yield path
    if callable(value) and value is not gramfold.GramfoldError:
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        for place, parameter in enumerate(parameters):
            if parameter.name in shown:
                is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                yield f"{path}({place if is_positional else 'keyword'}: {parameter.name})"
            yield from (f"{path}(keyword: {name})" for name in unpacked(parameter) & shown)
    for name in members(value):
        if name in shown:
            yield from python_names(f"{path}.{name}", getattr(value, name), shown)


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
    return {name for base in ours for name in vars(base) if not name.startswith("_")}


def command_names(shown):
    commands = re.findall(r"^    (\w+)", call("--help").stdout, re.M)
    assert "build" in commands
    for command in commands:
        yield f"gramfold {command}"
        flags = set(re.findall(r"--[\w-]+", call(command, "--help").stdout))
        yield from (f"gramfold {command} {flag}" for flag in flags & shown)


def interface():
    shown = words_in_the_manuals_code()
    presets = ROOT.glob("src/gramfold/presets/*.toml")
    names = set(python_names("gramfold", gramfold, shown)) | set(command_names(shown))
    return names | {f"recipe {preset.stem}" for preset in presets}


def test_the_interface_equals_its_snapshot():
    promised, offered = set(SNAPSHOT.read_text().splitlines()), interface()
    assert not promised - offered, "released programs rely on these"
    assert not offered - promised, "the manual shows these, so add them to the snapshot"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{name}\n" for name in sorted(interface())), newline="\n")
