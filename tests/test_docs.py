"""The examples in the README, the docs and the docstrings all run."""

import doctest
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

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
        command = ["bash", "-e", "-c"] if language == "sh" else [sys.executable, "-c"]
        environment = os.environ | {"PATH": path}
        result = subprocess.run([*command, code], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, code + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


@pytest.mark.parametrize("module", ["_recipe.recipe", "_estimator", "diagnostics"])
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"gramfold.{module}"))
    assert attempted > 0 == failed
