"""The examples in the README, the docs and the docstrings all run."""

import doctest
import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND, IS_WINDOWS, ROOT

import gramfold

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A fence marked `console` holds what needs outside data, a cluster or a fresh clone.
EXAMPLE = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.S | re.M)


@pytest.fixture(scope="module")
def demo_corpus():
    return "\n".join(gramfold.demo_text())


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, demo_corpus):
    Path("corpus.txt").write_text(demo_corpus, "utf-8")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "toml":
            Path(code.split("\n")[0].removeprefix("# ")).write_text(code)
            continue
        if "gensim" in code and not importlib.util.find_spec("gensim"):
            pytest.skip("gensim has no release for this Python")
        if language == "python":
            commands = [[sys.executable, "-c", code]]
        else:
            commands = without_bash(code) if IS_WINDOWS else [["bash", "-e", "-c", code]]
        for command in commands:
            result = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True)
            assert result.returncode == 0, code + result.stderr.decode(errors="replace")


def without_bash(script):
    """The script's gramfold commands. What `head` and `tail` would do is done here."""
    for line in script.replace("\\\n", "").splitlines():
        if cut := re.fullmatch(r"(head|tail) -n (\+?)(\d+) (\S+) > (\S+)", line):
            program, counts_from_start, count, source, target = cut.groups()
            lines = Path(source).read_bytes().splitlines(keepends=True)
            first = int(count) - 1 if counts_from_start else -int(count)
            kept = lines[: int(count)] if program == "head" else lines[first:]
            Path(target).write_bytes(b"".join(kept))
        elif words := shlex.split(line, comments=True):
            assert words[0] == "gramfold", f"a Windows shell cannot run: {line}"
            yield [*COMMAND, *words[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


@pytest.mark.parametrize("module", ["_base.recipe", "_linalg.estimator", "diagnostics"])
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"gramfold.{module}"))
    assert attempted > 0 == failed
