"""The figures of a comparison. The panels of a figure have one scale."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gramfold._base.errors import UsageError, printable, suggestion
from gramfold._base.table import quoted, shortened_line
from gramfold._text.tokenizers import TextRules
from gramfold.plots._models import LABEL_CHARACTERS, new_figure

if TYPE_CHECKING:
    from gramfold._tools.compare.result import Comparison

Record = dict[str, Any]
_INK, _GREY = "#14508c", "0.45"
# For groups that share a panel. The colours differ in lightness, and the markers in shape.
_STYLES = ((_INK, "o"), ("#e08214", "s"), ("black", "^"), ("#7fb8a4", "D"))
_LEADING_WORDS = 20  # where the user named none
_LEADING_IN_A_PANEL = 6
_MOST_PANELS = 60
_MOST_TICKS = 12
_ROW_INCHES = 0.21


def trajectory(result: "Comparison", words: str | Iterable[str]) -> Figure:
    """Each word's relative change along the groups, beside that of words of its frequency."""
    if not result.data["trajectory"]:
        raise UsageError(
            "this comparison has no trajectory, which needs three or more ordered groups, "
            'such as by="year/10"'
        )
    rows = [_described(result, word) for word in ([words] if isinstance(words, str) else words)]
    steps, names = result.to_pandas("trajectory"), [row["word"] for row in rows]
    steps = steps[steps.word.isin(names)]
    if lacking := [name for name in names if name not in steps.word.values]:
        raise UsageError(f"{quoted(lacking[0])} has too few uses in the reference group")
    figure, panels = _figure_of(len(rows), 3.5 if len(rows) > 1 else 6, 3.3)
    limits = _limits_of_courses(steps)
    keys: dict[str, Line2D] = {}
    for axes, row in zip(panels, rows, strict=True):
        course = steps[steps.word == row["word"]]
        keys |= _draw_course(axes, result, course, limits)
        verdict = "{relative_change:.2f} overall (q = {q:.2g})".format(**row)
        if row["percentile"] is not None:
            verdict += f",\nabove {int(row['percentile'])}% of words of its frequency"
        axes.set_title(f"{_label(row['word'])}: {verdict}", size="medium")
        axes.set_ylabel(f"relative change\nfrom {_label(course.start.iloc[0])}")
        axes.set_xlabel(_label(" and ".join(result.data["by_columns"]) or "group"))
    return _finished(figure, result, "How use differs", keys)


def leaning(result: "Comparison", word: str) -> Figure:
    """The neighbours that each group's uses of a word lean to, all on one scale."""
    row = _described(result, word)
    groups = _split((x for x in result.data["neighbors"] if x["word"] == row["word"]), "group")
    if not groups:
        raise UsageError(f"no group leans to any neighbour of {quoted(word)}")
    figure = _interval_panels(groups, "neighbor", "lean", result._is_supported)
    for axes in figure.axes:
        axes.set_xlabel("lean (difference of cosines)")
    title = f"What “{_label(row['word'])}” leans to (p = {row['p']:.2g}),"
    return _finished(figure, result, title, _fill_keys("more than chance"))


def axis(result: "Comparison", name: str) -> Figure:
    """Where words lie between two poles in each group: those named, or those that differ most."""
    if name not in (poles := result.data["poles"]):
        known = (
            f"it has {', '.join(map(quoted, poles))}" if poles else "give compare some in `axes`"
        )
        raise UsageError(f"this comparison has no axis {quoted(str(name))}; {known}")
    placed = _split((each for each in result._by_strength("axes") if each["axis"] == name), "word")
    share_a_panel = len(result._groups) <= len(_STYLES)
    most = _LEADING_WORDS if share_a_panel else _LEADING_IN_A_PANEL
    if not (words := dict(_leading(result, list(placed.items()), most))):
        raise UsageError("no word has enough uses for a position on the axis; add text")
    if share_a_panel:
        figure, keys = _positions_together(result, words)
    else:
        figure = _interval_panels(
            words, "group", "position", result._is_significant, result._groups
        )
        keys = _fill_keys("differs from the other groups")
    first, second = (_label(", ".join(pole)) for pole in poles[name])
    title = f"How positions on “{_label(name)}” differ"
    return _finished(figure, result, title, keys, f"← {second}     (cosine)     {first} →")


def frequency(result: "Comparison") -> Figure:
    """Which words each group uses more: those named, or those that differ most."""
    measured = [each for each in result._by_strength("frequency") if each["log_ratio"] is not None]
    if not (found := _split(measured, "group")):
        raise UsageError("no word has enough uses to compare its frequency; add text")
    groups = {name: found[name] for name in result._groups if name in found}
    most, scale = _LEADING_IN_A_PANEL, "log₂ of the ratio to the other groups"
    if len(result._groups) == 2:  # the second group mirrors the first
        first, second = map(_label, result._groups)
        groups, most = {"": next(iter(groups.values()))}, _LEADING_WORDS
        scale = f"← more in {second}     (log₂ of the ratio)     more in {first} →"
    for name, records in groups.items():
        groups[name] = sorted(_leading(result, records, most), key=lambda each: -each["log_ratio"])
    figure = _interval_panels(groups, "word", "log_ratio", result._is_significant)
    title = "How the frequency of words differs"
    return _finished(figure, result, title, _fill_keys("significant"), scale)


def _described(result: "Comparison", word: str) -> Record:
    """A word's row of the ranking, if there is something to plot."""
    spelling = " ".join(TextRules(**result.data["text_rules"]).tokenize(word))
    if not (row := result._words.get(word) or result._words.get(spelling)):
        raise UsageError(
            f"{quoted(word)} is not in this comparison{suggestion(word, result._words)}; "
            "name it in `words`"
        )
    if row["p"] is None:
        raise UsageError(f"{quoted(word)} cannot be plotted, as there are {row['reason']}")
    if not row["described"]:
        raise UsageError(f"{quoted(word)} was ranked but not described; name it in `words`")
    return row


def _leading(result: "Comparison", items: list[Any], most: int) -> list[Any]:
    return items if result.data["named"] else items[:most]


def _split(records: Iterable[Record], column: str) -> dict[str, list[Record]]:
    parts: dict[str, list[Record]] = {}
    for record in records:
        parts.setdefault(record[column], []).append(record)
    return parts


def _label(text: str, most: int = LABEL_CHARACTERS) -> str:
    """A user's text, in which matplotlib must not take $x$ for a formula."""
    return printable(shortened_line(text, most)).replace("$", r"\$")


def _figure_of(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    if not 1 <= count <= _MOST_PANELS:
        raise UsageError(
            f"a figure takes 1 to {_MOST_PANELS} panels, not {count:,}; "
            "choose other words or fewer groups"
        )
    figure, panels = new_figure(count, width, height)
    figure.set_figheight(figure.get_figheight() + 0.8)  # for the title and the legend
    return figure, panels


def _interval_panels(
    panels: dict[str, list[Record]],
    naming: str,
    value: str,
    is_filled: Callable[[Record], bool],
    rows: Sequence[str] = (),
) -> Figure:
    """Each panel has these `rows`, or else one for each record. The column `naming` names them."""
    most = len(rows) or max(map(len, panels.values()))
    width = 6.5 if len(panels) == 1 else 3.3
    figure, drawn = _figure_of(len(panels), width, 0.8 + _ROW_INCHES * most)
    for axes, (title, records) in zip(drawn, panels.items(), strict=True):
        if axes is not drawn[0]:
            axes.sharex(drawn[0])
        names = rows or [each[naming] for each in records]
        _name_rows(axes, names)
        _draw_intervals(axes, records, value, is_filled, [names.index(x[naming]) for x in records])
        axes.set_ylim(most - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        axes.set_title(_label(title), size="medium")
    return figure


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_label, names)))
    axes.tick_params(axis="y", length=0)
    axes.axvline(0, color=_GREY, linewidth=0.8)


def _draw_intervals(
    axes: Any,
    records: Sequence[Record],
    value: str,
    is_filled: Callable[[Record], bool],
    rows: Sequence[float],
    style: tuple[str, str] = _STYLES[0],
) -> None:
    color, marker = style
    ends = np.array([[each["low"], each[value], each["high"]] for each in records], float)
    lows, values, highs = ends.reshape(-1, 3).T  # None has become NaN
    axes.hlines(rows, np.fmin(lows, values), np.fmax(highs, values), color, linewidth=1.2)
    for record, row in zip(records, rows, strict=True):  # an interval without an end gets an arrow
        for end, reach in (("low", -22), ("high", 22)):
            if record[end] is None and record.get("p") is not None:
                arrow = {"arrowprops": {"arrowstyle": "<-", "color": color, "shrinkB": 0}}
                start = record[value], row
                axes.annotate("", start, (reach, 0), textcoords="offset points", **arrow)
    faces = [color if is_filled(record) else "white" for record in records]
    dots = {"marker": marker, "facecolors": faces, "edgecolors": color, "zorder": 3}
    axes.scatter(values, rows, s=24, **dots)


def _positions_together(
    result: "Comparison", words: dict[str, list[Record]]
) -> tuple[Figure, dict[str, Line2D]]:
    """A row for each word, and a marker for each group."""
    count, keys = len(result._groups), {}
    figure, (axes,) = _figure_of(1, 6.5, 1 + len(words) * (0.12 + 0.09 * count))
    row_of = {word: row for row, word in enumerate(words)}
    groups = _split((each for records in words.values() for each in records), "group")
    for at, (name, style) in enumerate(zip(result._groups, _STYLES, strict=False)):
        records, shift = groups.get(name, []), 0.6 * (at + 0.5) / count - 0.3
        places = [row_of[each["word"]] + shift for each in records]
        _draw_intervals(axes, records, "position", result._is_significant, places, style)
        keys[_label(name)] = _key(color=style[0], marker=style[1])
    axes.set_ylim(len(words) - 0.5, -0.5)
    for row in range(1, len(words), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    _name_rows(axes, list(words))
    hollow = _key(color=_GREY, marker="o", markerfacecolor="white", linestyle="")
    return figure, keys | {"hollow: may be chance": hollow, "95% interval": _key(color=_GREY)}


def _limits_of_courses(steps: Any) -> tuple[float, float]:
    """One very wide interval must not flatten the lines."""
    values = np.r_[0, steps.from_first, steps.baseline]
    least, most = np.nanmin(values), np.nanmax(values)
    low, high = steps.from_first_low, steps.from_first_high
    reach = np.fmax(most - least, (high - low)[high > low].median())
    ends = np.r_[values, low, high]
    return max(np.nanmin(ends), least - reach), min(np.nanmax(ends), most + reach)


def _draw_course(
    axes: Any, result: "Comparison", steps: Any, limits: tuple[float, float]
) -> dict[str, Line2D]:
    """Returns what it drew, by its meaning, for the legend."""
    course = steps.set_index("group").reindex(result._groups)
    places, values = np.arange(len(course)), course.from_first
    low, high = course.from_first_low, course.from_first_high
    bottom, top = limits
    margin = 0.07 * ((top - bottom) or 1)
    # Lines would make a time series of groups that are none.
    own_style, usual_style = ("o-", "--") if result.data["ordered"] else ("o", "_")
    axes.axhline(0, color="0.8", linewidth=0.8)
    [usual] = axes.plot(places, course.baseline, usual_style, color=_GREY, lw=1.2, markersize=14)
    axes.vlines(places, low.clip(bottom), high.clip(upper=top), _INK, linewidth=0.9)
    [own] = axes.plot(places, values, own_style, color=_INK, markersize=4)
    keys = {"the word, with 95% intervals": own, "words of its frequency": usual}
    for meaning, chosen, height, marker, color in (
        ("too few uses or units", values.isna(), bottom - margin / 2, "x", _GREY),
        ("the interval goes on", low < bottom, bottom, "v", _INK),
        ("the interval goes on", high > top, top, "^", _INK),
    ):
        if chosen.any():
            marks = places[chosen], np.full(chosen.sum(), height)
            [keys[meaning]] = axes.plot(*marks, marker, color=color, markersize=4)
    axes.set(xlim=(-0.5, len(course) - 0.5), ylim=(bottom - margin, top + margin))
    every = -(-len(course) // _MOST_TICKS)
    names = [_label(label) for label in result._groups][::every]
    axes.set_xticks(places[::every], names, rotation=45, ha="right", rotation_mode="anchor")
    axes.tick_params(labelsize="small")
    return keys


def _key(**style: Any) -> Line2D:
    plain: dict[str, Any] = {"color": _INK, "markersize": 5, "linewidth": 1.2}
    return Line2D([], [], **plain | style)


def _fill_keys(meaning: str) -> dict[str, Line2D]:
    return {
        meaning: _key(marker="o", linestyle=""),
        "may be chance": _key(marker="o", markerfacecolor="white", linestyle=""),
        "95% interval": _key(),
    }


def _finished(
    figure: Figure, result: "Comparison", title: str, keys: dict[str, Line2D], scale: str = ""
) -> Figure:
    """Add the title with the groups and any control, the legend, and the name of the scale."""
    title += " " + _label(result._subject, 120)
    if within := result.data["within"]:
        title += f", within {_label(' and '.join(within))}"
    figure.suptitle(textwrap.fill(title, int(10 * figure.get_figwidth())))
    if scale and len(figure.axes) == 1:
        figure.axes[0].set_xlabel(scale)
    # A label for all the panels would lie on the legend, so it becomes the legend's title.
    heading = scale if len(figure.axes) > 1 else None
    style: dict[str, Any] = {"ncols": 3, "frameon": False, "fontsize": "small", "title": heading}
    figure.legend(keys.values(), keys, loc="outside lower center", **style)
    return figure
