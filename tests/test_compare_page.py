"""The report as people use it, in two browsers, in a wide and a narrow window."""

import copy
import dataclasses
import re
import shlex
import sys
import xml.etree.ElementTree as ET

import debate
import pandas as pd
import pytest
from browsers import started
from helpers import wait_until
from selenium.webdriver import ActionChains, Keys

WIDE, NARROW = 1280, 360
WORDS = "#words tbody a"
PASTE_KEY = Keys.COMMAND if sys.platform == "darwin" else Keys.CONTROL


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The periods, with the cases that real data brings only by chance."""
    data = copy.deepcopy(debate.periods().data)
    steps = [step for step in data["trajectory"] if step["word"] == "railway"]
    steps[1].update(from_first=-0.0001, from_first_low=-0.01, from_first_high=0.01)
    steps[-1]["from_first_high"] = 75.0
    next(lean for lean in data["neighbors"] if lean["word"] == "tax")["low"] = -75.0
    next(row for row in data["words"] if row["word"] == "america's")["described"] = False
    data["senses"] = [
        {"word": "railway", "sense": sense, "group": step["group"], "words": words}
        | {"share": share, "low": share - 0.1, "high": share + 0.1}
        for sense, share, words in [(1, 0.7, "track <b>iron"), (2, 0.3, "strike")]
        for step in steps
    ]
    folder = tmp_path_factory.mktemp("report")
    dataclasses.replace(debate.periods(), data=data).save(folder)
    return folder / "report.html"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp("downloads")) as running:
        yield running


@pytest.fixture(params=[WIDE, NARROW])
def window(browser, request):
    browser.errors.clear()
    browser.resize(request.param)
    yield browser
    assert not browser.errors


@pytest.fixture
def page(window, report):
    window.open(report)
    return window


def type_into(page, name, text):
    field = page.find(f"[name={name}]")
    field.click()
    page.run("arguments[0].select()", field)
    field.send_keys(text)


def has_focus(page, selector):
    return page.each(selector, "node === document.activeElement") == [True]


def test_a_label_in_the_scatter_opens_its_own_word(page):
    labels = page.texts("text.pickable")
    assert len(labels) > 5
    for at, word in enumerate(labels[:6]):
        page.find_all("text.pickable")[at].click()
        assert page.text("#detail h2") == word
        page.find("#detail .actions button:last-child").click()


def test_a_search_opens_only_the_word_that_was_typed(page):
    type_into(page, "search", "isis")
    assert "“isis” is not in this report: it has 7 uses, and a word needs 20" in page.text(
        "#matches"
    )
    assert (page.texts(WORDS), page.texts("#detail h2")) == (["crisis"], [])
    assert page.is_seen(page.find("#matches"))
    type_into(page, "search", "ai")
    assert "the tested text does not have it" in page.text("#detail")
    assert (set(page.texts(WORDS)), page.texts("#detail h2")) == ({"haiti", "railway"}, [])


def test_a_search_gives_the_real_cause_or_the_word(page):
    type_into(page, "search", "social security")
    assert "a phrase is compared only if it is named" in page.text("#matches")
    assert shlex.split(page.texts("pre")[0]) == ["--words", "social security"]
    type_into(page, "search", "U.S.")
    assert "several tokens, and a phrase is compared only if it is named" in page.text("#matches")
    type_into(page, "search", "Tax.")
    assert page.text("#detail h2") == "tax"
    type_into(page, "search", "America’s")
    assert page.text("#detail h2") == "america's"
    assert shlex.split(page.texts("pre")[0])[1] == "america's"
    type_into(page, "least", "99999")
    assert "The filters hide “america's”" in page.text("#matches")
    assert page.text("#detail h2") == "america's"


def test_filtering_shows_the_best_matches(page):
    page.run("document.getElementById('list').scrollTop = 3000")
    type_into(page, "search", "1")
    assert len(page.texts(WORDS)) > 40
    assert page.run("return document.getElementById('list').scrollTop") == 0
    type_into(page, "search", "c1")
    assert page.texts(WORDS)[0] == "c1"


@pytest.mark.parametrize("width", [NARROW, 640, 960, WIDE])
def test_a_chosen_word_comes_into_view_with_the_focus(browser, report, width):
    browser.resize(width)
    browser.open(report)
    link = browser.find_all(WORDS)[3]
    link.click()
    assert browser.text("#detail h2") == link.text
    assert browser.is_seen(browser.find("#detail h2"))
    assert has_focus(browser, "#detail")


def test_words_stay_whole_and_plots_legible(window, report):
    for place in ("#word=constitutionality&search=t", "#view=frequency", "#view=axes"):
        window.open(report, place)
        assert set(window.each(WORDS, "node.getClientRects().length")) == {1}
        assert (
            min(window.each("svg text", "node.getScreenCTM().a ** 2 + node.getScreenCTM().b ** 2"))
            > 0.99
        )
        assert window.each("html", "node.scrollWidth <= node.clientWidth") == [True]


def test_the_keyboard_reaches_everything(page):
    words = page.texts(WORDS)
    assert page.each(WORDS, "node.tabIndex").count(0) == 1
    page.find("[name=search]").send_keys(Keys.ARROW_DOWN)
    page.press(Keys.PAGE_DOWN * 4 + Keys.ARROW_UP * 25)
    focused = page.driver.switch_to.active_element
    assert (focused.text, page.is_seen(focused)) == (words[15], True)
    page.press(Keys.ENTER)
    assert (page.text("#detail h2"), has_focus(page, "#detail")) == (words[15], True)
    page.press(Keys.ESCAPE)
    assert (page.driver.switch_to.active_element, page.is_seen(focused)) == (focused, True)
    page.press(Keys.END)
    assert page.driver.switch_to.active_element.text == page.texts(WORDS)[-1] != words[-1]
    page.press(Keys.TAB)
    assert has_focus(page, "#save-table")


def test_the_time_plot_says_what_it_leaves_out(window, report):
    window.open(report, "#word=railway")
    plot = "#detail > figure:first-of-type"
    tooltips = window.texts(f"{plot} title")
    assert tooltips[-1] in window.each(f"{plot} .goes-on", "node.parentNode.textContent")
    assert re.fullmatch(r"2000–2026: .* to 75\.000\)", tooltips[-1])
    assert tooltips[1] == "1850–1899: 0.000 (-0.010 to 0.010)"
    assert re.fullmatch(r"1900–1949: (0|no) uses.*", tooltips[2])
    assert re.search(r"Blank: 1900–1949 \((0|no) uses", window.text("#detail"))
    assert {"1810–1849", "2000–2026"} <= set(window.texts(f"{plot} text"))
    assert not re.search(r"2049|-0\.000\b", window.text("header, main"))


def test_each_sense_has_its_words_and_a_plot(window, report):
    window.open(report, "#word=railway")
    assert window.texts("#detail h4")[:2] == ["Sense 1: track <b>iron", "Sense 2: strike"]
    assert "1850–1899: 0.300 (0.200 to 0.400)" in window.texts("#detail figure title")


def test_a_words_panels_have_one_scale(window, report):
    window.open(report, "#word=tax")
    scales = window.each(
        ".group svg", "[...node.querySelectorAll(':scope > line')].map(l => l.x1.baseVal.value)"
    )
    assert "(-75.000 to" in window.each(".group .goes-on", "node.parentNode.textContent")[0]
    assert len(scales) == 5
    assert all(scale == scales[0] != [] for scale in scales)


def test_a_saved_figure_stands_alone(window, report):
    window.open(report, "#word=railway")
    looks = "['fill', 'stroke', 'font-size', 'font-family'].map(k => getComputedStyle(node)[k])"
    on_the_page = window.each("#detail > figure:first-of-type svg *", looks)
    saved = window.saved_by("#detail figure button", ".svg")
    texts = list(ET.parse(saved).getroot().itertext())
    assert saved.name.startswith("Change-in-the-use-of-railway")
    assert {"relative change", "year", "2000–2026"} <= set(texts)
    window.driver.get(saved.as_uri())
    assert window.each("svg *", looks) == on_the_page


def test_the_whole_filtered_table_is_saved_and_printed(window, report):
    window.open(report, "#least=25")
    expected = debate.periods().to_pandas().query("uses >= 25")
    assert len(window.texts(WORDS)) < len(expected)
    saved = pd.read_csv(window.saved_by("#save-table", ".csv"))
    assert list(saved["word"]) == list(expected["word"])
    assert list(saved["q"]) == pytest.approx(list(expected["q"]), rel=1e-3, nan_ok=True)
    window.driver.print_page()
    assert window.texts(WORDS) == list(expected["word"])


def test_the_address_keeps_the_place(page):
    def place():
        fields = page.each("#filters [name]", "node.type == 'checkbox' ? node.checked : node.value")
        return (
            fields,
            page.texts("[aria-current], #detail h2, #detail h3, .chosen"),
            page.texts(WORDS),
        )

    page.find("[data-view=frequency]").click()
    wait_until(lambda: page.text("[aria-current]") == "Frequency")
    page.find("[name=group] option:last-child").click()
    type_into(page, "least", "30")
    page.find_all(WORDS)[60].click()
    first = place()
    page.find_all(WORDS)[61].click()
    assert place() != first
    page.driver.back()
    wait_until(lambda: place() == first)
    page.driver.refresh()
    page.wait_for_the_report()
    assert place() == first
    assert page.is_seen(page.find("#detail h2"))

    page.find("#copy-link").click()
    wait_until(lambda: page.text("#copied") == "Copied.")
    page.find("[name=search]").click()
    ActionChains(page.driver).key_down(PASTE_KEY).send_keys("v").key_up(PASTE_KEY).perform()
    page.visit(page.find("[name=search]").get_property("value"))
    assert place() == first


def test_the_first_screen_says_what_was_compared(window):
    result = debate.parties()
    result.save("out")
    window.open("out/report.html", "#view=nonsense&group=Whig")
    design = dict(zip(window.texts("#design dt"), window.texts("#design dd"), strict=True))
    assert f"{result.data['corpus']['tokens']:,} tokens" in design["Corpus"]
    assert design["Groups"] == "Left, Right, by party"
    assert "speaker" in design["Unit"]
    assert design["Controlled for"] == "year/50, in 5 strata"
    assert window.is_seen(window.find("#design dd:last-child"))
    assert re.search(r"gramfold \d.* seed 0\..*control for year/50", window.text("#method"))
    type_into(window, "search", "tariff")
    assert "It is more frequent in Right" in window.text("#detail")
    type_into(window, "search", "peace")
    assert "only the words that were named" in window.text("#matches")
    assert window.texts("pre")[1] == 'words=["peace"]'


def test_no_number_is_cut_off_by_a_wide_font(window, report):
    for place in ("#search=t", "#view=frequency", "#view=axes"):
        window.open(report, place)
        window.run("document.body.style.font = '15px/1.5 DejaVu Sans, Verdana'")
        window.run("document.body.style.letterSpacing = '.5px'")
        assert window.each("#list", "node.scrollWidth <= node.clientWidth") == [True]


def test_a_link_to_a_search_lands_on_its_result_and_a_list_stays_open(window, report):
    window.open(report, "#search=railway")
    assert window.is_seen(window.find("#detail h2"))
    window.find_all("#detail summary")[1].click()
    width = window.each("#detail svg", "node.width.baseVal.value")[0]
    window.resize(700)
    wait_until(lambda: window.each("#detail svg", "node.width.baseVal.value")[0] != width)
    assert window.each("#detail details", "node.open")[:3] == [False, True, False]


def test_a_controlled_result_shows_the_tested_text_and_saves_what_it_compares(window):
    result = debate.parties()
    result.save("out")
    window.open("out/report.html", "#word=tariff&view=frequency")
    left, right = result.to_pandas("frequency").query("word == 'tariff'").per_million
    assert f"tokens, within year/50: Left {left:.1f}, Right {right:.1f}." in window.text("#detail")
    assert "(−∞ to -" in window.text("#detail figcaption")
    window.open("out/report.html", "#word=tax&view=axes")
    row = next(row for row in result.data["words"] if row["word"] == "tax")
    size = f"{row['uses_in_units'][0]:,} uses in {row['units'][0]} units"
    assert window.texts("h4 small")[0].startswith(size)
    saved = pd.read_csv(window.saved_by("#save-table", ".csv")).iloc[0]
    assert list(saved[["group", "against", "towards", "within"]]) == [
        "Left",
        "Right",
        "war",
        "year/50",
    ]
    figure = " ".join(ET.parse(window.saved_by("figure button", ".svg")).getroot().itertext())
    assert all(part in figure for part in ("Left", "Right", "war", "(+)", "year/50"))


def test_the_overviews_name_the_groups_and_the_upper_pole(window, report):
    window.open(report)
    assert "by year, from 1810–1849 to 2000–2026" in window.text("svg .title")
    window.open(report, "#view=axes")
    assert "Above 0: nearer to war in 1810–1849" in window.text("svg text")


def test_parties_are_no_time_series(window):
    debate.three_parties().save("out")
    window.open("out/report.html", "#word=tax")
    assert window.text("h1") == "How word use differs between “Right”, “Left” and “Green”"
    assert "party=" not in window.text("header, main")
    assert len(window.find_all("svg")) > 3
    assert window.find_all("svg path[fill=none]") == []


def test_text_stays_text(window):
    debate.hostile().save("out")
    window.open("out/report.html", "#word=tax&view=axes")
    assert "<img/src=x" in window.text("blockquote")
    assert set(window.texts("mark")) == {"tax"}
    assert (window.find_all("img"), "\x1b" in window.text("header, main")) == ([], False)
    assert "<img" in "".join(
        ET.parse(window.saved_by("figure button", ".svg")).getroot().itertext()
    )
    assert window.run("return performance.getEntriesByType('resource').length") == 0


@pytest.mark.parametrize("place", ["#word=railway&search=ra", "#view=axes&least=300"])
def test_accessibility(window, report, place):
    window.open(report, place)
    assert window.accessibility_faults() == []
