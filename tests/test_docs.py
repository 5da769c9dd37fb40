"""The examples in the README, the docs and the docstrings run, and print what they should."""

import contextlib
import doctest
import importlib.util
import io
import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, call

import gramfold

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A fence marked `console` holds what needs outside data, a cluster or a fresh clone.
EXAMPLE = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.S | re.M)

# For each example of a page, what it prints, in order. The demo's text differs a little between
# Python versions, so the patterns name only what is plain in any of them.
NEIGHBOURS, NUMBER = r"^key +cosine", r"-?\d\.\d+"
PRINTS = {
    "README.md": [
        [r"^refined: [\d,]+ vectors of 300 dimensions", NEIGHBOURS + " +count", r"^files "],
        [r"^2layer: 100,000 vectors of 100 dimensions", NEIGHBOURS, r"^the list of +0\.9"],
        [NEIGHBOURS + r".*\ndictionar", r"^\(2, 300\)"],
    ],
    "usage.md": [
        ["Nothing was written", r"\d+ terms in docs.zarr", r"^loop ", "passes its checksum"],
        [r"^0\.\d+$", NEIGHBOURS, NEIGHBOURS, r"^dictionary +0\.[6-9]", NEIGHBOURS],
    ],
    "pretrained.md": [[r"^(1\.0|0\.9\d+) key", r"^\w+ +0\.\d+ +0$"]],
    "documents.md": [
        [r"^[\d,]+ rows of 50 dimensions in lines.npz"],
        [r"^\[(0\.9\d* *){3}\]"],
        [r"^\[\[(1\.(0000\d*)?|0\.9999\d*)\]\]"],
    ],
    "search.md": [
        ["language: english", r"^corpus.txt:\d+ .*\*\*folder\*\*"],
        [r"^T-1 .* web .*4471", r"^T-3 .* net .*\*\*socket\*\*"],
    ],
    "focality.md": [["“focal” is focal", r"^focal +0\.0[0-2]", "^majority baseline"]],
    "formats.md": [[r"^\(100,\)"]],
    "method.md": [[r"^\(999, 1500\) \(\d+,\) .*csr_matrix"]],
    "recipes.md": [[], [NEIGHBOURS, r"^the \S*file\S* +0\.[5-9]"]],
    "tagging.md": [[r"^\(6, 20\)"]],
    "updating.md": [["^refined: ", "^larger: ", r"median cosine of 0\.[7-9]"]],
    "comparing.md": [[r"use differs.*: [1-9]"], ["relative_change", "class", "per_million"]],
    "notebooks.md": [[r"^\['file'\]"]],
    "evidence.md": [
        ["stability", "^files ", "^sense +share", r"corpus.txt, line \d+"],
        [
            rf"^file +directory +{NUMBER} +{NUMBER} +{NUMBER}",
            rf"^file +{NUMBER} +{NUMBER} +{NUMBER}",
        ],
        ["^context +weight", r"corpus.txt, line \d+"],
        ["^sense +share", r"^\[\d+, None\]"],
    ],
}


@pytest.fixture(scope="module")
def demo_corpus():
    return "\n".join(gramfold.demo_text())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, demo_corpus):
    Path("texts").mkdir()
    for name in ("corpus.txt", "texts/python-docs.txt"):
        Path(name).write_text(demo_corpus, "utf-8")
    examples, names = EXAMPLE.findall(page.read_text("utf-8")), {}
    for (language, code), patterns in zip(examples, PRINTS[page.name], strict=True):
        printed = run_example(language, code, names)
        assert bool(printed) == bool(patterns), code + printed
        assert re.search(r"[\s\S]*".join(patterns), printed, re.M), code + printed


def run_example(language, code, names):
    """Return what it prints. A page's Python examples share `names`, as a notebook's cells do."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "toml":
            Path(code.split("\n")[0].removeprefix("# ")).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)
    return printed.getvalue()


def run_command(line):
    """What `head` and `tail` would do is done here, since Windows lacks them."""
    if cut := re.fullmatch(r"(head|tail) -n (\+?)(\d+) (\S+) > (\S+)", line):
        program, counts_from_start, count, source, target = cut.groups()
        lines = Path(source).read_bytes().splitlines(keepends=True)
        first = int(count) - 1 if counts_from_start else -int(count)
        kept = lines[: int(count)] if program == "head" else lines[first:]
        Path(target).write_bytes(b"".join(kept))
        return
    program, *arguments = shlex.split(line, comments=True)
    assert program == "gramfold", f"a Windows shell cannot run: {line}"
    result = call(*arguments)
    assert result.returncode == 0, f"{line}\n{result.stderr}"
    print(result.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    """`make.py docs` also checks the headings that they point to."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_api_reference_has_every_public_name():
    directives = (ROOT / "docs/api.md").read_text("utf-8").partition(":::")[2]
    assert not set(gramfold.__all__) - set(re.findall(r"\w+", directives))


@pytest.mark.parametrize("module", ["_base.recipe", "_linalg.estimator", "diagnostics"])
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"gramfold.{module}"))
    assert attempted > 0 == failed
