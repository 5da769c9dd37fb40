"""The explorer, driven in a real JupyterLab."""

import ast
import sys
from collections import Counter
from pathlib import Path

import lab
import numpy as np
import pytest
from helpers import SMALL, made_up_text
from selenium.webdriver import ActionChains, Keys
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

import gramfold
from gramfold import diagnostics

MARKUP = "<img/src=x/onerror=window.ran=1>$x$"
TEXT = made_up_text().replace("a0", MARKUP)
COUNTS = Counter(TEXT.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explorer")
    (folder / "text.txt").write_text(TEXT, "utf-8")
    for name, recipe in (("words", SMALL["ppmi"].replace(resamples=4)), ("phrases", SMALL["two"])):
        gramfold.build(folder / "text.txt", folder / name, recipe, tokenizer="whitespace")
    for name in ("words.gramfold", "words.vec"):
        gramfold.export(folder / "words", folder / name)
    return folder


@pytest.fixture(scope="module")
def page():
    with lab.started() as page:
        yield page
        assert page.run("return window.ran") is None


def selection(page):
    return ast.literal_eval(page.execute("explorer.selection"))


def tables(page, panel=".answer"):
    """By title, each table's columns by their names."""
    rows = "[...node.querySelectorAll('tr')].map(row => [...row.cells].map(c => c.textContent))"
    found = page.each(f"{lab.ROOT} {panel} section", f"[node.firstChild.textContent, {rows}]")
    return {
        title: {name: cells for name, *cells in zip(*rows, strict=True)} for title, rows in found
    }


def click(page, selector):
    page.find(f"{lab.ROOT} {selector}").click()
    page.settle()


def labels(page):
    return dict(page.each(f"{lab.ROOT} text", "[node.dataset.key, node.getAttribute('x')]"))


def test_search_click_go_back_and_read_the_selection(page, folder):
    model = gramfold.load(folder / "words")
    assert "draw the map" in page.explore(folder / "words")
    assert selection(page) == []
    page.enter("b1")
    assert "b1" in page.texts(f"{lab.ROOT} text.match")
    page.enter("B0", Keys.ENTER)
    shown, expected = tables(page)["Nearest to “b0”"], model.neighbors("b0").to_pandas()
    assert shown["word"] == list(expected.key)
    assert shown["count"] == [f"{COUNTS[word]:,}" for word in shown["word"]]
    for name in ("cosine", "low", "high", "stability"):
        assert list(map(float, shown[name])) == pytest.approx(list(expected[name]), abs=1e-3)

    click(page, ".answer td button")
    assert selection(page) == page.texts(f"{lab.ROOT} text.selected") == shown["word"][:1]
    page.enter("zzz", Keys.ENTER)
    assert "'zzz' is not in the vocabulary" in page.text(f"{lab.ROOT} [role=status]")
    click(page, "[name=back]")
    assert selection(page) == ["b0"]
    assert tables(page)["Nearest to “b0”"] == shown

    senses, uses = tables(page, ".evidence").values()
    assert senses["share"] == [f"{share:.0%}" for _, share, *_ in model.senses("b0")]
    assert uses["source"] == [source for *_, source in model.uses("b0", 10)]
    click(page, ".evidence tr:last-child button")
    sense = len(senses["share"])
    uses = tables(page, ".evidence")[f"Uses of “b0” in sense {sense}"]
    assert uses["source"] == [source for *_, source in model.uses("b0", 10, sense=sense)]


def test_the_map_by_pointer(page, folder):
    page.explore(folder / "words")
    whole = labels(page)
    mouse = ActionChains(page.driver, duration=0)
    mouse.click(page.find_all(f"{lab.ROOT} text")[3]).perform()
    page.settle()
    assert selection(page) == list(whole)[3:4]
    added = page.each(f"{lab.ROOT} text.plain", "node.dataset.key")[0]
    second = page.find(f"{lab.ROOT} text.plain")
    mouse.key_down(Keys.SHIFT).click(second).key_up(Keys.SHIFT).perform()
    page.settle()
    assert selection(page) == [list(whole)[3], added]

    svg = page.find(f"{lab.ROOT} svg")
    across, down = (svg.size[side] // 2 - 5 for side in ("width", "height"))
    mouse.move_to_element_with_offset(svg, -across, -down).key_down(Keys.SHIFT).click_and_hold()
    mouse.move_to_element_with_offset(svg, 0, down).release().key_up(Keys.SHIFT).perform()
    page.settle()
    sides = {key: float(x) - svg.size["width"] / 2 for key, x in whole.items()}
    boxed = set(selection(page))
    assert {key for key, x in sides.items() if x < -3} <= boxed
    assert not {key for key, x in sides.items() if x > 3} & boxed
    assert f"{len(boxed)} selected" in tables(page)

    click(page, "[aria-label='Zoom in']")
    assert labels(page) != whole


def test_by_keyboard_alone_and_in_both_themes(page, folder):
    page.explore(folder / "words")
    whole = labels(page)
    page.enter(*[Keys.TAB] * 3)
    page.press("+", "+", Keys.ARROW_LEFT)
    assert labels(page) != whole
    page.press("0")
    assert labels(page) == whole
    page.press(Keys.ENTER)
    page.settle()
    [near] = tables(page).values()
    for key in (*[Keys.TAB] * 5, Keys.ENTER):  # past the three buttons, to the first neighbour
        page.press(key)
    page.settle()
    assert page.run("return document.activeElement.className") == "answer"
    page.enter("c0", Keys.SHIFT, Keys.ENTER)
    assert selection(page) == [near["word"][0], "c0"]

    page.enter("b0", Keys.ENTER)
    for theme in ("JupyterLab Dark", "JupyterLab Light"):
        page.set_theme(theme)
        assert page.accessibility_faults(lab.ROOT) == []


def test_markup_stays_text_and_python_can_select(page, folder):
    page.explore(folder / "words")
    page.execute(f"explorer.selection = [{MARKUP!r}]")
    page.wait_for(f"document.querySelector('{lab.ROOT} text.selected')")
    page.settle()
    assert f"Nearest to “{MARKUP}”" in tables(page)
    assert page.text(f"{lab.ROOT} text.selected") == MARKUP[:30]
    assert set(tables(page, ".evidence")[f"Uses of “{MARKUP}”"]["word"]) == {MARKUP}
    page.enter(f"{MARKUP}<b>", Keys.ENTER)
    assert MARKUP in page.text(f"{lab.ROOT} [role=status]")
    assert not page.find_all(f"{lab.ROOT} :is(img, b, mjx-container)")


def test_a_phrase_model_shows_its_dimensions(page, folder):
    model, phrase = gramfold.load(folder / "phrases"), f"b0 {MARKUP} c0"
    page.explore(folder / "phrases")
    page.enter(phrase, Keys.ENTER)
    title = f"Dimensions that respond to “{phrase}”"
    responding = tables(page)[title]
    sizes = [abs(float(each)) for each in responding["deviations"]]
    assert sizes == sorted(sizes, reverse=True)
    click(page, ".answer td button")
    dimension, highest, lowest = model.dimensions(10)[int(responding["dimension"][0])]
    assert tables(page)[f"Dimension {dimension}"] == {"highest": highest, "lowest": lowest}
    click(page, "section:last-child td button")
    assert selection(page) == highest[:1]
    click(page, "[name=back]")
    assert list(tables(page)) == [title, f"Dimension {dimension}"]
    assert selection(page) == [phrase]

    page.enter("b0", Keys.ENTER)
    page.enter(MARKUP)
    click(page, "[name=add]")
    assert selection(page) == ["b0", MARKUP]
    rule = tables(page)["The dimension that tells their phrases apart"]
    centres = np.array([key.split()[1] for key in model.keys])
    values = model.vectors[:, int(rule["dimension"][0])].compute() > float(rule["threshold"][0])
    right = (
        values[centres == rule["above"][0]].mean(),
        1 - values[centres == rule["below"][0]].mean(),
    )
    [best] = diagnostics.discrimination(model.vectors, centres, [["b0", MARKUP]])
    assert np.mean(right) > best - 0.1
    assert np.mean(right) == pytest.approx(float(rule["accuracy"][0][:-1]) / 100, abs=0.1)
    assert not page.find_all(f"{lab.ROOT} img")


@pytest.mark.parametrize(("name", "has_counts"), [("words.gramfold", True), ("words.vec", False)])
def test_a_file_leaves_out_what_it_cannot_answer(page, folder, name, has_counts):
    page.explore(folder / name)
    page.enter("b0", Keys.ENTER)
    assert ("count" in tables(page)["Nearest to “b0”"]) == has_counts
    assert page.text(f"{lab.ROOT} :is(.evidence, [role=status])").strip() == ""


def test_near_words_lie_together(folder):
    model = gramfold.load(folder / "words")
    keys, *places = zip(*gramfold.explore(model, n=200).get_state()["_map"]["points"], strict=True)
    assert list(keys) == model.words[:200]
    vectors = model.transform(keys)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    ours, linear = (
        trustworthiness(vectors, each)
        for each in (np.transpose(places), PCA(2).fit_transform(vectors))
    )
    assert 1 - ours < (1 - linear) / 2


@pytest.mark.parametrize("lines", ["a 1\n", "a 1\nb 1\n", "a 1 0\nb 0 0\nc 1 1\nd 0 1\n"])
def test_tiny_files_get_a_map(lines):
    Path("v.txt").write_text(lines)
    explorer = gramfold.explore("v.txt")
    places = np.array([point[1:] for point in explorer.get_state()["_map"]["points"]])
    assert len(places) == sum("1" in line for line in lines.splitlines())
    assert ((places >= 0) & (places <= 1)).all()
    explorer.selection = ["A"]
    assert explorer.selection == ["a"]


def titles(explorer, *keys):
    explorer.selection = list(keys)
    return [section["title"] for section in explorer.get_state()["_answer"]["sections"]]


def test_a_rare_word_stands_beside_its_nearest(folder):
    model = gramfold.load(folder / "words")
    explorer, word = gramfold.explore(model, n=20), model.words[100]
    assert titles(explorer, word) == [f"Nearest to “{word}”"]
    state = explorer.get_state()
    _, *host = max(state["_map"]["points"], key=lambda point: model.similarity(point[0], word))
    assert state["_answer"]["guests"][0][1:] == pytest.approx(host, abs=0.01)


def test_other_kinds_of_phrase_model(folder):
    gramfold.export(folder / "phrases", "phrases.gramfold")
    explorer = gramfold.explore("phrases.gramfold", n=20)
    assert titles(explorer, "b0", "c0")[1] == "The dimension that tells their phrases apart"
    assert titles(explorer, "b0", min(COUNTS, key=COUNTS.get))[1].startswith("Too few phrases")
    assert titles(explorer, "b0", "b0 c0 d0") == ["2 selected"]

    # Its table is too wide to serve as word vectors, and a pair of words has no middle.
    lines = [f"w{at % 1700} w{at % 7} w{at % 11}" for at in range(3400)]
    recipe = SMALL["one"].replace(contexts=1600, layers=(gramfold.Layer(span=2, dim=4),))
    explorer = gramfold.explore(gramfold.build(lines, "wide", recipe), n=20)
    phrase = explorer.get_state()["_map"]["points"][0][0]
    assert titles(explorer, phrase)[0] == f"Dimensions that respond to “{phrase}”"


def test_mistakes_are_named(folder, monkeypatch):
    with pytest.raises(gramfold.GramfoldError, match="at most 20,000 words"):
        gramfold.explore(folder / "words", n=10**6)
    explorer = gramfold.explore(folder / "words", n=5)
    with pytest.raises(gramfold.GramfoldError, match="'zzz' is not in the vocabulary"):
        explorer.selection = ["b0", "zzz"]
    assert explorer.selection == []
    monkeypatch.delitem(sys.modules, type(explorer).__module__)
    monkeypatch.setitem(sys.modules, "anywidget", None)
    with pytest.raises(gramfold.GramfoldError, match="needs the 'notebook' extra"):
        gramfold.explore(folder / "words")
