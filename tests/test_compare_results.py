"""What a comparison prints, its tables and CSV files, and its figures."""

import copy
import csv
import dataclasses
import io
from pathlib import Path

import debate
import numpy as np
import pandas as pd
import pytest

from gramfold import GramfoldError, plots

TABLES = "words", "frequency", "axes", "neighbors", "passages", "trajectory", "gaps", "senses"


def edited(result):
    """A copy whose data a test may change."""
    return dataclasses.replace(result, data=copy.deepcopy(result.data))


def texts_of(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    return {each.get_text() for each in figure.findobj(lambda part: hasattr(part, "get_text"))}


def drawn_intervals(axes):
    """For each bar of the first group in a panel, its two ends."""
    return np.array([segment[:, 0] for segment in axes.collections[0].get_segments()])


@pytest.mark.parametrize("table", TABLES[:-1])  # only named words have senses; see test_uses.py
def test_each_csv_file_holds_its_table(table, saved_periods):
    expected = debate.periods().to_pandas(table)
    assert table != "words" or list(expected["rank"]) == list(range(1, len(expected) + 1))
    path = saved_periods / f"report-{table}.csv"
    assert path.read_bytes().startswith(b'\xef\xbb\xbf"word",')
    assert len(expected)
    pd.testing.assert_frame_equal(pd.read_csv(path).fillna(""), expected.fillna(""))


@pytest.fixture(scope="module")
def saved_periods(tmp_path_factory):
    debate.periods().save(folder := tmp_path_factory.mktemp("report"))
    return folder


def test_text_stays_text_in_csv_files():
    result = edited(debate.hostile())
    result.data["passages"][0].update(before="=1+1", use='né; "x",\n天', after="\x1b @")
    result.save("out")
    with open("out/report-passages.csv", encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert [first["before"], first["use"], first["after"]] == ["'=1+1", 'né; "x",\n天', r"\x1b @"]


def test_a_new_report_leaves_no_table_of_the_old_one_and_keeps_other_files():
    debate.periods().save("out")
    Path("out/words.csv").write_text("mine")
    debate.parties().save("out")
    assert pd.read_csv("out/report-trajectory.csv").empty
    assert Path("out/words.csv").read_text() == "mine"


def test_text_stays_text_in_terminals_notebooks_and_figures():
    result = debate.hostile()
    assert "\x1b" not in repr(result)
    assert "<img" not in result._repr_html_()
    assert any("</script>" in text for text in texts_of(plots.axis(result, debate.HOSTILE)))
    result = edited(result)
    result.data["neighbors"][0]["neighbor"] = r"$\nonsense$"
    assert r"\$\nonsense\$" in texts_of(plots.leaning(result, "tax"))


@pytest.mark.parametrize(
    ("p", "low", "is_named"), [(0.01, 0.1, True), (0.6, 0.1, False), (0.01, -0.1, False)]
)
def test_only_supported_leans_are_printed_or_filled(p, low, is_named):
    result = edited(debate.parties())
    lean = result.data["neighbors"][0]
    lean.update(neighbor="telltale", low=low)
    next(row for row in result.data["words"] if row["word"] == lean["word"])["p"] = p
    assert ("telltale" in repr(result)) == ("telltale" in result._repr_html_()) == is_named
    dots = plots.leaning(result, lean["word"]).axes[0].collections[1]
    assert (list(dots.get_facecolors()[0]) != [1, 1, 1, 1]) == is_named


def test_printing_says_what_was_compared_and_found():
    printed = repr(debate.parties())
    for part in ("Controlled for: year/50", "frequency differs (q ≤ 0.05): 1 of", "war or peace"):
        assert part in printed
    assert "does not occur" in printed
    assert "2000–2026" in repr(debate.periods())
    assert "-0.000" not in repr(debate.periods())


def test_the_trajectory_has_one_scale_gaps_and_a_sign_of_cut_intervals():
    result = edited(debate.periods())
    steps = [step for step in result.data["trajectory"] if step["word"] == "railway"]
    steps[-1]["from_first_high"] = 75.0
    figure = plots.trajectory(result, ["Railway", "tax"])
    railway, tax = figure.axes
    assert railway.get_ylim() == tax.get_ylim()
    assert railway.get_ylim()[1] < 75
    lines = {line.get_marker(): line for line in railway.lines}
    values = [step["from_first"] for step in steps]
    np.testing.assert_array_equal(lines["o"].get_ydata(), [*values[:2], np.nan, *values[2:]])
    assert (list(lines["x"].get_xdata()), lines["^"].get_xdata()[-1]) == ([2], 4)
    expected = {"2000–2026", "year", "relative change\nfrom 1810–1849", "the interval goes on"}
    assert expected <= texts_of(figure)


def test_a_curve_has_the_measure_and_the_verdict_of_the_table():
    result = debate.compare_debate(by="year:1950", reference="before 1950", words=["tax", "a2"])
    rows, steps = result.to_pandas().set_index("word"), result.to_pandas("trajectory")
    last = steps[steps.group == "from 1950"].set_index("word")
    np.testing.assert_allclose(last.from_first, rows.relative_change)
    np.testing.assert_allclose(last.baseline, rows.baseline)
    for word, row in rows.iterrows():
        title = plots.trajectory(result, word).axes[0].get_title()
        assert f"{row.relative_change:.2f} overall" in title
        assert f"above {int(row.percentile)}% of" in title


def test_groups_that_are_no_series_are_joined_by_no_line():
    figure = plots.trajectory(debate.three_parties(), "tax")
    curves = [line for line in figure.axes[0].lines if len(line.get_xdata()) == 3]
    assert [line.get_linestyle() for line in curves] == ["None", "None"]
    assert "between “Right”, “Left” and “Green”" in " ".join(figure.get_suptitle().split())
    assert not any("party=" in text for text in texts_of(figure))


def test_saved_tables_name_the_groups_the_upper_pole_and_the_control():
    debate.parties().save("out")
    words, axes = (pd.read_csv(f"out/report-{table}.csv") for table in ("words", "axes"))
    assert {"uses_Left", "uses_Right"} <= set(words)
    assert set(axes.towards) == {"war"}
    assert set(words.within) == set(axes.within) == {"year/50"}
    for table in TABLES[1:]:
        assert set(debate.periods().to_pandas(table).group) <= {
            *("1810–1849", "1850–1899", "1900–1949", "1950–1999", "2000–2026")
        }


def test_leans_are_drawn_on_one_scale():
    result = debate.periods()
    panels = plots.leaning(result, "tax").axes
    leans = result.to_pandas("neighbors").query("word == 'tax' and group == '2000–2026'")
    assert len({axes.get_xlim() for axes in panels}) == 1 < len(panels)
    assert [label.get_text() for label in panels[-1].get_yticklabels()] == list(leans["neighbor"])
    np.testing.assert_allclose(drawn_intervals(panels[-1]), leans[["low", "high"]])


@pytest.mark.parametrize(
    ("table", "plot", "scale"),
    [
        ("frequency", plots.frequency, ("← more in Right", "more in Left →")),
        ("axes", lambda result: plots.axis(result, "war or peace"), ("← peace", "war →")),
    ],
)
def test_frequencies_and_positions_are_drawn_as_they_are(table, plot, scale):
    figure = plot(debate.parties())
    (axes,) = figure.axes
    rows = debate.parties().to_pandas(table).query("group == 'Left'").set_index("word")
    words = [label.get_text() for label in axes.get_yticklabels()]
    rows = rows.loc[words]  # where an interval has no end, an arrow starts at the estimate
    ends = [rows[end].fillna(rows.get("log_ratio", 0)) for end in ("low", "high")]
    np.testing.assert_allclose(drawn_intervals(axes), np.transpose(ends))
    assert len(axes.texts) == rows[["low", "high"]].isna().to_numpy().sum()
    assert axes.get_xlabel().startswith(scale[0])
    assert axes.get_xlabel().endswith(scale[1])
    assert "“Left” and “Right”, within year/50" in " ".join(figure.get_suptitle().split())
    assert "2000–2026" in texts_of(plot(debate.periods()))


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: plots.trajectory(debate.parties(), "tax"), "three or more ordered groups"),
        (lambda: plots.trajectory(debate.periods(), []), "1 to 60 panels"),
        (lambda: plots.leaning(debate.parties(), "taxx"), "did you mean 'tax'"),
        (lambda: plots.leaning(debate.parties(), "never"), "does not occur"),
        (lambda: plots.axis(debate.parties(), "war"), "it has 'war or peace'"),
    ],
)
def test_what_cannot_be_plotted_is_named(plot, message):
    with pytest.raises(GramfoldError, match=message):
        plot()
