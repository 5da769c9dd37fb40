"""The pages of `focality` and `reproduce`, as a reader meets them."""

import base64
import gzip
import re
from pathlib import Path

import browsers
import numpy as np
import pytest
import reference_paper
from helpers import SMALL

import gramfold
from gramfold import plots

pytestmark = pytest.mark.filterwarnings(
    "ignore:only .* usable word", "ignore:the corpus is too small"
)
HOSTILE = {"a": "<script>alert(1)</script>", "b": "$x$", "c": "$\\frac{$", "d": "&amp;"}
STUDY = {"seeds": 1, "dim": 10, "samples": 4000, "contexts": 20}
MARKER = "zqmarkerqz"
# The height in pixels at which a drawing's text is shown.
SHOWN_SIZE = "parseFloat(getComputedStyle(node).fontSize) * node.ownerSVGElement.getScreenCTM().a"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with browsers.started("chromium", tmp_path_factory.mktemp("downloads")) as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(store, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    gramfold.focality(gramfold.load(store, "two"), folder / "phrases")
    gramfold.focality(gramfold.load(store, "ppmi"), folder / "words")
    gramfold.reproduce(corpus, folder / "study", **STUDY)
    return {each.name: each / "report.html" for each in folder.iterdir()}


def search(page, text):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
    page.run(script, page.find("#search"), text)
    return page.text(".found")


def test_each_covered_phrase_gives_its_strongest_dimensions(page, pages, store, text):
    counted = reference_paper.phrase_counts(text, 3).most_common()
    phrases = [phrase for phrase, count in counted if count > 1]
    vectors = gramfold.load(store, "two").transform(phrases)
    scores = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    page.open(pages["phrases"])
    for row in [*range(20), -1]:
        found = re.findall(r"Dimension (\d+): (\S+) \w+ \w+ (\w+)", search(page, phrases[row]))
        expected = np.argsort(-np.abs(scores[row]))[:5]
        assert [int(each[0]) for each in found] == expected.tolist()
        signed = [float(size) * (1 if side == "above" else -1) for _, size, side in found]
        assert signed == pytest.approx(scores[row, expected], abs=0.051)
    assert search(page, f" {phrases[-1].upper().replace(' ', '  ')}") == search(page, phrases[-1])


def test_any_other_text_gets_a_reason(page, pages):
    page.open(pages["phrases"])
    assert "is too long: these dimensions describe phrases of 3" in search(page, "a0 b0 c0 d0")
    assert re.search(r"is not among the \d+ most frequent phrases", search(page, "a0 b0 zzz"))
    assert not page.find(".list").is_displayed()
    page.find("#search").clear()
    page.find("#search").send_keys("a0")
    assert "is too short" in page.text(".reason")
    suggested = page.find(".found button").text
    assert "a0" in suggested.split()
    page.find(".found button").click()
    assert page.text(".found").startswith(f"The strongest dimensions of {suggested}")
    page.open(pages["words"])
    assert "The strongest dimensions of a0" in search(page, "A0")
    assert "these dimensions describe single words" in search(page, "a0 b0")


def test_a_phrase_is_found_as_it_is_written(page, text):
    lines = [*text.splitlines(), *["a0 stop, please a0", "a0 我们喜欢电影 a0", "x y z"] * 9]
    gramfold.focality(gramfold.build(lines, "s.zarr", SMALL["one"]), "out")
    page.open("out/report.html")
    for written in ("Stop, please", "我们喜欢电影"):
        assert search(page, written).startswith("The strongest dimensions")
    assert "x y z has no vector" in search(page, "x y z")


@pytest.mark.parametrize(("name", "figures"), [("phrases", 3), ("words", 1), ("study", 2)])
def test_a_page_explains_itself_and_fits_any_screen(page, pages, name, figures):
    page.open(pages[name])
    assert re.fullmatch(r"[A-Z]((?!\. ).)+\.", page.text("h1 + #answer"))  # one sentence
    terms = page.texts("dfn")
    assert "focal" in terms
    assert ("sign test" in terms) == (name != "words")
    assert len(page.find_all("figure")) == len(page.find_all("figure figcaption")) == figures
    for width in (1280, 360):
        page.resize(width)
        assert page.run("return document.documentElement.scrollWidth") <= width
        assert min(page.each("svg text", SHOWN_SIZE)) >= 9
    assert page.accessibility_faults() == []


def test_users_text_stays_text(page, text):
    hostile = re.sub("[a-h]", lambda match: HOSTILE.get(match[0], "$x$" + match[0]), text)
    model = gramfold.build(hostile.split("\n"), "s.zarr", SMALL["two"], tokenizer="whitespace")
    report = gramfold.focality(model, "out")
    table = model.neighbors(HOSTILE["a"] + "0")._repr_html_()
    assert "&lt;script&gt;" in table
    assert "<script>" not in table
    assert plots.pair_by_pair(report)._repr_png_().startswith(b"\x89PNG")

    def rows_found(text):
        search(page, text)
        return sum(page.each("#dimensions tbody tr", "node.checkVisibility()"))

    page.open("out/report.html")  # a dialog would fail every later call
    assert rows_found("") == 12
    ends = report.data["dimensions"]["two"]
    expected = sum(HOSTILE["a"] in str(each) for each in ends)
    assert 0 < rows_found("<SCRIPT>alert(1)</script>") == expected
    assert HOSTILE["a"] in page.texts("bdi.match")[0]
    assert HOSTILE["a"] in page.text(".found button")
    assert rows_found("no such phrase") == 0
    assert "$x$" in page.text("svg text")
    assert page.run("return performance.getEntriesByType('resource').length") == 0
    assert not page.errors


@pytest.mark.filterwarnings("ignore")
def test_no_path_name_or_pattern_is_in_a_report(text):
    folder = Path(f"{MARKER}-folder").resolve()
    folder.mkdir()
    corpus, labels, vectors = (folder / f"{MARKER}.{end}" for end in ("txt", "csv", "vec"))
    corpus.write_text(f"{MARKER}7 a0\n" * 50 + text)
    lines = [line for line in text.splitlines() if line][:200]
    labels.write_text("text,label\n" + "".join(f"{line} {MARKER}7,{line[0]}\n" for line in lines))
    private = {"drop": MARKER + r"\d", "terms": [f"{MARKER} term"]}
    store = folder / f"{MARKER}.zarr"
    gramfold.export(gramfold.build(corpus, store, SMALL["two"], **private), vectors, "word2vec")
    gramfold.focality(store, folder / "a", probe=(labels, labels), drop=private["drop"])
    gramfold.focality(vectors, folder / "b")
    gramfold.reproduce(corpus, folder / "c", **STUDY, **private)
    files = list(folder.glob("[abc]/*"))
    assert len(files) == 6
    for file in files:
        content = file.read_bytes()
        for packed in re.findall(rb">(H4sI[^<]*)<", content):
            content += gzip.decompress(base64.b64decode(packed))
        assert MARKER.encode() not in content.lower()
        assert Path.cwd().name.encode() not in content
