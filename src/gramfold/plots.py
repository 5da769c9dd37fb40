"""Plots as matplotlib figures: a map of words, and those of comparisons and of the two studies.

Shape and fill carry the meaning, so that the figures can be printed in grey.
"""

import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gramfold._base.errors import UsageError, printable, suggestion
from gramfold._base.table import Table, quoted, shortened_line
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.model import Model, load

if TYPE_CHECKING:
    from gramfold._tools.compare.contents import Contents, Record
    from gramfold._tools.compare.result import Comparison

_MOST_MAPPED = 500  # words; more labels cannot be read on one page
_LABEL_CHARACTERS = 30
# In points: the clear space around a dot and a label, and the distances at which a label is tried.
_DOT_RADIUS, _LABEL_MARGIN = 3, 1
_DISTANCES = (4, *range(12, 400, 8))
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, *np.arange(22.5, 360, 45)])

_LABELLED_PAIRS = 3

_INK, _GREY = "#14508c", "0.45"
# For groups that share a panel. The colours differ in lightness, and the markers in shape.
_STYLES = ((_INK, "o"), ("#e08214", "s"), ("black", "^"), ("#7fb8a4", "D"))
_LEADING_WORDS = 20  # where the user named none
_LEADING_IN_A_PANEL = 6
_MOST_PANELS = 60
_MOST_TICKS = 12
_ROW_INCHES = 0.21

__all__ = [
    "axis",
    "correlation_histograms",
    "dimension_curves",
    "frequency",
    "leaning",
    "pair_by_pair",
    "trajectory",
    "word_map",
]


class _ShownFigure(Figure):
    """Shows itself in a notebook without pyplot, whose global state a library should not touch."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def new_figure(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    columns = count if count <= 3 else 2 + (count > 4)
    rows = -(-count // columns)
    figure = _ShownFigure(figsize=(width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def add_legend(axes: Any, **place: Any) -> None:
    for text in axes.legend(frameon=False, fontsize="small", **place).get_texts():
        text.set_parse_math(False)  # a name such as $x$ is text


def word_map(model: Model, words: Iterable[str] | Mapping[str, Iterable[str]]) -> Figure:
    """Words or terms on the plane of their two principal components, each with its label.

    `words` is a list, the result of `neighbors`, or a dict of lists, which are coloured by name.
    A plane keeps only part of the distances, and the axes say how much.
    """
    named = words if isinstance(words, Mapping) else {"": words}
    groups = {name: _word_list(group) for name, group in named.items()}
    labels = list(dict.fromkeys(word for group in groups.values() for word in group))
    if not 2 <= len(labels) <= _MOST_MAPPED:
        raise UsageError(f"a map takes 2 to {_MOST_MAPPED} different words, not {len(labels):,}")
    load(model)._word_layer("a map of words")
    vectors = [model[word] for word in labels]
    if len({len(vector) for vector in vectors}) > 1:
        raise UsageError("words and phrases lie in different spaces; map only one kind")
    points, shares = _principal_plane(np.array(vectors))
    width = max(7.0, 1.1 * len(labels) ** 0.5)  # in inches: each label gets the same room
    figure, (axes,) = new_figure(1, width, 0.75 * width)
    for index, (name, group) in enumerate(groups.items()):
        chosen = points[[labels.index(word) for word in group]]
        axes.scatter(*chosen.T, s=16, color=f"C{index}", label=printable(str(name)), zorder=3)
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(f"first principal component ({shares[0]:.0%} of the variance)")
    axes.set_ylabel(f"second principal component ({shares[1]:.0%})")
    axes.margins(0.14)
    axes.set_aspect("equal", adjustable="datalim")
    if isinstance(words, Mapping):
        add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
    _label_points(axes, points, labels)
    return figure


def _word_list(words: Iterable[str]) -> list[str]:
    found = [row[0] for row in words] if isinstance(words, Table) else list(words)
    if isinstance(words, str) or not all(isinstance(word, str) for word in found):
        raise UsageError(f"expected a list of words, not {words!r:.60}")
    return found


def _principal_plane(vectors: Array) -> tuple[Array, Array]:
    """n × 2 points, and the share of the variance along each axis."""
    unit = np.pad(normalize_rows(vectors), ((0, 0), (0, 1)))  # so that there is a second axis
    left, values, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
    return left[:, :2] * values[:2], values[:2] ** 2 / (np.sum(values**2) or 1)


def _label_points(axes: Any, points: Array, labels: list[str]) -> None:
    """Put each label at the nearest free place, with a line to its dot if that is far."""
    figure = axes.figure
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    figure.set_layout_engine("none")  # the places below hold for this layout only
    to_points = 72 / figure.dpi
    dots, frame = axes.transData.transform(points) * to_points, axes.bbox.get_points() * to_points
    taken = np.hstack([dots - _DOT_RADIUS, dots + _DOT_RADIUS])  # left, bottom, right, top
    # The most crowded dots choose first.
    crowding = np.exp(-np.linalg.norm(dots[:, None] - dots, axis=2) / 30).sum(axis=1)
    for index in np.argsort(-crowding, kind="stable"):
        label = printable(shortened_line(labels[index], _LABEL_CHARACTERS))
        style = {"textcoords": "offset points", "ha": "center", "va": "center", "size": "small"}
        text = axes.annotate(label, points[index], (0, 0), parse_math=False, **style)
        half = text.get_window_extent().size * to_points / 2 + _LABEL_MARGIN
        offset, distance = _free_place(dots[index], half, taken, frame)
        text.set_position(offset)
        taken = np.vstack([taken, np.r_[dots[index] + offset - half, dots[index] + offset + half]])
        if distance > _DISTANCES[0]:
            edge = dots[index] + offset - np.clip(offset, -half, half)
            line = axes.transData.inverted().transform(np.array([dots[index], edge]) / to_points)
            axes.plot(*line.T, color="0.75", linewidth=0.6, zorder=1, scalex=False, scaley=False)


def _free_place(dot: Array, half: Array, taken: Array, frame: Array) -> tuple[Array, int]:
    """The offset of a label's centre from its dot, and the gap between the two."""
    directions = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    to_centre = half * np.clip(2 * directions, -1, 1)
    for distance in _DISTANCES:
        offsets = distance * directions + to_centre
        low, high = dot + offsets - half, dot + offsets + half
        overlaps = (low[:, None] < taken[:, 2:]) & (high[:, None] > taken[:, :2])
        is_inside = ((low >= frame[0]) & (high <= frame[1])).all(axis=1)
        if (is_free := is_inside & ~overlaps.all(axis=2).any(axis=1)).any():
            return offsets[is_free.argmax()], distance
    return to_centre[0], 0


def _section(report: Any, name: str) -> Any:
    if not report.data.get(name):
        raise UsageError(f"this report has no {name} to plot")
    return report.data[name]


def correlation_histograms(report: Any) -> Figure:
    """The paper's figure 2: log10 |c| of the correlations between dimensions."""
    groups = _section(report, "correlations")
    figure, panels = new_figure(len(groups), 4.4, 3.0)
    for axes, (title, histograms) in zip(panels, groups.items(), strict=True):
        for label, each in histograms.items():
            name = f"{label} (mean {each['mean']:.2f})"
            axes.stairs(each["counts"], each["edges"], fill=True, alpha=0.55, label=name)
        axes.set_title(title, parse_math=False)
        axes.set(xlabel="log10 |correlation|", ylabel="pairs of dimensions")
        axes.margins(x=0, y=0.3)
        add_legend(axes, loc="upper left")
    return figure


def pair_by_pair(report: Any) -> Figure:
    """Two models' accuracy on each word pair. The pairs that differ most are named."""
    comparisons = _section(report, "comparisons")
    figure, panels = new_figure(len(comparisons), 3.9, 3.8)
    for axes, each in zip(panels, comparisons, strict=True):
        x, y = np.array(each["second_scores"]), np.array(each["first_scores"])
        low = min(x.min(), y.min(), 0.9) - 0.02
        axes.plot([low, 1], [low, 1], color="0.7", linewidth=1)
        axes.scatter(x, y, s=16, alpha=0.55, linewidths=0)
        named: list[float] = []
        for index in np.argsort(-np.abs(y - x), kind="stable")[: 3 * _LABELLED_PAIRS]:
            is_clear = all(abs(y[index] - other) > (1 - low) / 12 for other in named)
            if is_clear and len(named) < _LABELLED_PAIRS:
                named.append(y[index])
                axes.annotate(
                    " / ".join(printable(word[:20]) for word in each["pairs"][index]),
                    (x[index], y[index]),
                    xytext=(0, 4),
                    textcoords="offset points",
                    ha="right" if x[index] > (1 + low) / 2 else "left",
                    fontsize="small",
                    parse_math=False,
                )
        axes.set_xlabel(f"accuracy of {each['second']}", parse_math=False)
        axes.set_ylabel(f"accuracy of {each['first']}", parse_math=False)
        tally = "{wins} wins, {ties} ties, {losses} losses".format(**each)
        axes.set_title(tally, size="medium", pad=12)  # a pair's name may stand above the frame
    return figure


def dimension_curves(report: Any) -> Figure:
    """Held-out accuracy against the number of dimensions; M_θ is where a curve reaches θ."""
    figure, (axes,) = new_figure(1, 7.5, 3.8)
    for index, (name, each) in enumerate(_section(report, "curves").items()):
        dimensions = np.arange(1, len(each["model"]) + 1)
        axes.plot(dimensions, each["model"], "o-", color=f"C{index}", markersize=4, label=name)
        axes.plot(dimensions, each["random"], "--", color=f"C{index}", label=f"{name}, random")
    axes.set(xlabel="dimensions", ylabel="mean held-out accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes, loc="lower right")
    return figure


def trajectory(result: "Comparison", words: str | Iterable[str]) -> Figure:
    """Each word's relative change along the groups, beside that of words of its frequency."""
    contents = result._contents
    if not contents.data["trajectory"]:
        raise UsageError(
            "this comparison has no trajectory, which needs three or more ordered groups, "
            'such as by="year/10"'
        )
    rows = [_described(contents, word) for word in ([words] if isinstance(words, str) else words)]
    courses = [contents.records("trajectory", row["word"]) for row in rows]
    if lacking := [row["word"] for row, steps in zip(rows, courses, strict=True) if not steps]:
        raise UsageError(f"{quoted(lacking[0])} has too few uses in the reference group")
    figure, panels = _figure_of(len(rows), 3.5 if len(rows) > 1 else 6, 3.3)
    limits = _limits_of_courses([step for steps in courses for step in steps])
    for axes, row, steps in zip(panels, rows, courses, strict=True):
        _draw_course(axes, contents, steps, limits)
        verdict = (
            f"{_label(row['word'])}: {row['relative_change']:.2f} overall (q = {row['q']:.2g})"
        )
        if row["percentile"] is not None:
            verdict += f",\nabove {int(row['percentile'])}% of words of its frequency"
        axes.set_title(verdict, size="medium")
        axes.set_ylabel(f"relative change\nfrom {_label(steps[0]['start'])}")
        axes.set_xlabel(_label(" and ".join(contents.data["by_columns"]) or "group"))
    keys = {"the word, with 95% intervals": _key(marker="o")}
    keys["words of its frequency"] = _key(color=_GREY, **_usual_style(contents))
    if any(len(steps) < len(contents.groups) for steps in courses):
        keys["too few uses or units"] = _key(color=_GREY, marker="x", linestyle="")
    if any(_overshoots(step, limits) for steps in courses for step in steps):
        keys["the interval goes on"] = _key(marker="^", linestyle="")
    return _finished(figure, contents, "How use differs", keys)


def leaning(result: "Comparison", word: str) -> Figure:
    """The neighbours that each group's uses of a word lean to, all on one scale."""
    contents = result._contents
    row = _described(contents, word)
    groups = _split(contents.records("neighbors", row["word"]), "group")
    if not groups:
        raise UsageError(f"no group leans to any neighbour of {quoted(word)}")
    figure, panels = _panels_of_rows([len(leans) for leans in groups.values()])
    for axes, (group, leans) in zip(panels, groups.items(), strict=True):
        _draw_intervals(axes, leans, "lean", [contents.is_supported(each) for each in leans])
        _name_rows(axes, [each["neighbor"] for each in leans])
        axes.set_title(_label(group), size="medium")
        axes.set_xlabel("lean (difference of cosines)")
    title = f"What “{_label(row['word'])}” leans to (p = {row['p']:.2g}),"
    return _finished(figure, contents, title, _fill_keys("more than chance"))


def axis(result: "Comparison", name: str) -> Figure:
    """Where words lie between two poles in each group: those named, or those that differ most."""
    contents = result._contents
    if name not in (poles := contents.data["poles"]):
        known = (
            f"it has {', '.join(map(quoted, poles))}" if poles else "give compare some in `axes`"
        )
        raise UsageError(f"this comparison has no axis {quoted(str(name))}; {known}")
    placed = [each for each in contents.by_strength("axes") if each["position"] is not None]
    records = [each for each in placed if each["axis"] == name]
    share_a_panel = len(contents.groups) <= len(_STYLES)
    most = _LEADING_WORDS if share_a_panel else _LEADING_IN_A_PANEL
    words = dict(_leading(contents, list(_split(records, "word").items()), most))
    if not words:
        raise UsageError("no word has enough uses for a position on the axis; add text")
    draw = _positions_together if share_a_panel else _positions_apart
    figure, keys = draw(contents, words)
    first, second = (_label(", ".join(pole)) for pole in poles[name])
    title = f"How positions on “{_label(name)}” differ"
    return _finished(figure, contents, title, keys, f"← {second}     (cosine)     {first} →")


def frequency(result: "Comparison") -> Figure:
    """Which words each group uses more: those named, or those that differ most."""
    contents = result._contents
    measured = [each for each in contents.by_strength("frequency") if each["log_ratio"] is not None]
    found = _split(measured, "group")
    groups = {name: found[name] for name in contents.groups if name in found}
    if not groups:
        raise UsageError("no word has enough uses to compare its frequency; add text")
    if len(contents.groups) == 2:  # the second group mirrors the first
        first, second = map(_label, contents.groups)
        shown = {"": _leading(contents, next(iter(groups.values())), _LEADING_WORDS)}
        scale = f"← more in {second}     (log₂ of the ratio)     more in {first} →"
    else:
        shown = {
            name: _leading(contents, records, _LEADING_IN_A_PANEL)
            for name, records in groups.items()
        }
        scale = "log₂ of the ratio to the other groups"
    figure, panels = _panels_of_rows([len(records) for records in shown.values()])
    for axes, (title, records) in zip(panels, shown.items(), strict=True):
        records = sorted(records, key=lambda each: -each["log_ratio"])
        _draw_intervals(axes, records, "log_ratio", list(map(contents.is_significant, records)))
        _name_rows(axes, [each["word"] for each in records])
        axes.set_title(_label(title), size="medium")
    return _finished(
        figure, contents, "How the frequency of words differs", _fill_keys("significant"), scale
    )


def _described(contents: "Contents", word: str) -> "Record":
    """A word's row of the ranking, if there is something to plot."""
    if (row := contents.find(word)) is None:
        raise UsageError(
            f"{quoted(word)} is not in this comparison{suggestion(word, contents.words)}; "
            "name it in `words`"
        )
    if row["p"] is None:
        raise UsageError(f"{quoted(word)} cannot be plotted, as there are {row['reason']}")
    if not row["described"]:
        raise UsageError(f"{quoted(word)} was ranked but not described; name it in `words`")
    return row


def _leading(contents: "Contents", items: list[Any], most: int) -> list[Any]:
    return items if contents.data["named"] else items[:most]


def _split(records: Iterable["Record"], column: str) -> dict[str, list["Record"]]:
    parts: dict[str, list[Record]] = {}
    for record in records:
        parts.setdefault(record[column], []).append(record)
    return parts


def _label(text: str) -> str:
    """A user's text, in which matplotlib must not take $x$ for a formula."""
    return printable(shortened_line(text, _LABEL_CHARACTERS)).replace("$", r"\$")


def _figure_of(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    if not 1 <= count <= _MOST_PANELS:
        raise UsageError(
            f"a figure takes 1 to {_MOST_PANELS} panels, not {count:,}; "
            "choose other words or fewer groups"
        )
    figure, panels = new_figure(count, width, height)
    figure.set_figheight(figure.get_figheight() + 0.8)  # for the title and the legend
    return figure, panels


def _panels_of_rows(rows: Sequence[int]) -> tuple[Figure, list[Any]]:
    """Panels on one horizontal scale, each with room for the most rows that any has."""
    width = 6.5 if len(rows) == 1 else 3.3
    figure, panels = _figure_of(len(rows), width, 0.8 + _ROW_INCHES * max(rows))
    for axes in panels:
        if axes is not panels[0]:
            axes.sharex(panels[0])
        axes.axvline(0, color=_GREY, linewidth=0.8)
        axes.set_ylim(max(rows) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    return figure, panels


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_label, names)))
    axes.tick_params(axis="y", length=0)


def _column(records: Sequence["Record"], name: str) -> Any:
    return np.array([record.get(name) for record in records], float)  # None becomes NaN


def _draw_intervals(
    axes: Any,
    records: Sequence["Record"],
    value: str,
    filled: Sequence[bool],
    places: Sequence[float] | None = None,
    style: tuple[str, str] = _STYLES[0],
) -> None:
    color, marker = style
    rows = range(len(records)) if places is None else places
    lows, values, highs = (_column(records, name) for name in ("low", value, "high"))
    axes.hlines(rows, np.fmin(lows, values), np.fmax(highs, values), color, linewidth=1.2)
    for record, row in zip(records, rows, strict=True):  # an interval without an end gets an arrow
        for end, reach in (("low", -22), ("high", 22)):
            if record[end] is None and record.get("p") is not None:
                arrow = {"arrowprops": {"arrowstyle": "<-", "color": color, "shrinkB": 0}}
                axes.annotate(
                    "", (record[value], row), (reach, 0), textcoords="offset points", **arrow
                )
    faces = [color if is_filled else "white" for is_filled in filled]
    dots = {"marker": marker, "facecolors": faces, "edgecolors": color, "zorder": 3}
    axes.scatter(values, rows, s=24, **dots)


def _positions_together(
    contents: "Contents", words: dict[str, list["Record"]]
) -> tuple[Figure, dict[str, Line2D]]:
    """A row for each word, and a marker for each group."""
    count, keys = len(contents.groups), {}
    figure, (axes,) = _figure_of(1, 6.5, 1 + len(words) * (0.12 + 0.09 * count))
    row_of = {word: row for row, word in enumerate(words)}
    groups = _split((each for records in words.values() for each in records), "group")
    for at, (name, style) in enumerate(zip(contents.groups, _STYLES, strict=False)):
        records, shift = groups.get(name, []), 0.6 * (at + 0.5) / count - 0.3
        places = [row_of[each["word"]] + shift for each in records]
        filled = list(map(contents.is_significant, records))
        _draw_intervals(axes, records, "position", filled, places, style)
        keys[_label(name)] = _key(color=style[0], marker=style[1])
    axes.axvline(0, color=_GREY, linewidth=0.8)
    axes.set_ylim(len(words) - 0.5, -0.5)
    for row in range(1, len(words), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    _name_rows(axes, list(words))
    hollow = _key(color=_GREY, marker="o", markerfacecolor="white", linestyle="")
    return figure, keys | {"hollow: may be chance": hollow, "95% interval": _key(color=_GREY)}


def _positions_apart(
    contents: "Contents", words: dict[str, list["Record"]]
) -> tuple[Figure, dict[str, Line2D]]:
    """A panel for each word, and a row for each group."""
    row_of = {name: row for row, name in enumerate(contents.groups)}
    figure, panels = _panels_of_rows([len(row_of)] * len(words))
    for axes, (word, records) in zip(panels, words.items(), strict=True):
        filled = list(map(contents.is_significant, records))
        _draw_intervals(axes, records, "position", filled, [row_of[r["group"]] for r in records])
        _name_rows(axes, contents.groups)
        axes.set_title(_label(word), size="medium")
    return figure, _fill_keys("differs from the other groups")


def _limits_of_courses(steps: Sequence["Record"]) -> tuple[float, float]:
    """One very wide interval must not flatten the lines."""
    values = np.r_[0, _column(steps, "from_first"), _column(steps, "baseline")]
    least, most = np.nanmin(values), np.nanmax(values)
    low, high = _column(steps, "from_first_low"), _column(steps, "from_first_high")
    widths = (high - low)[high > low]
    reach = max(most - least, np.median(widths) if len(widths) else 0)
    ends = np.r_[values, low, high]
    return max(np.nanmin(ends), least - reach), min(np.nanmax(ends), most + reach)


def _overshoots(step: "Record", limits: tuple[float, float]) -> bool:
    low, high = step["from_first_low"] or 0, step["from_first_high"] or 0
    return bool(low < limits[0] or high > limits[1])


def _draw_course(
    axes: Any, contents: "Contents", steps: Sequence["Record"], limits: tuple[float, float]
) -> None:
    by_group = {step["group"]: step for step in steps}
    course = [by_group.get(name, {}) for name in contents.groups]
    places, values = np.arange(len(course)), _column(course, "from_first")
    low, high = _column(course, "from_first_low"), _column(course, "from_first_high")
    bottom, top = limits
    margin = 0.07 * ((top - bottom) or 1)
    axes.axhline(0, color="0.8", linewidth=0.8)
    axes.plot(
        places, _column(course, "baseline"), color=_GREY, linewidth=1.2, **_usual_style(contents)
    )
    axes.vlines(places, low.clip(bottom), high.clip(max=top), _INK, linewidth=0.9)
    axes.plot(places, values, "o-" if contents.data["ordered"] else "o", color=_INK, markersize=4)
    for chosen, height, marker, color in (
        (high > top, top, "^", _INK),
        (low < bottom, bottom, "v", _INK),
        (np.isnan(values), bottom - margin / 2, "x", _GREY),
    ):
        axes.plot(places[chosen], np.full(chosen.sum(), height), marker, color=color, markersize=4)
    axes.set(xlim=(-0.5, len(course) - 0.5), ylim=(bottom - margin, top + margin))
    every = -(-len(course) // _MOST_TICKS)
    names = [_label(label) for label in contents.groups][::every]
    axes.set_xticks(places[::every], names, rotation=45, ha="right", rotation_mode="anchor")
    axes.tick_params(labelsize="small")


def _usual_style(contents: "Contents") -> dict[str, Any]:
    """A line would make a time series of groups that are none."""
    is_series = contents.data["ordered"]
    return {"linestyle": "--"} if is_series else {"linestyle": "", "marker": "_", "markersize": 14}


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
    figure: Figure, contents: "Contents", title: str, keys: dict[str, Line2D], scale: str = ""
) -> Figure:
    """Add the title with the groups and any control, the legend, and the name of the scale."""
    title += " " + printable(shortened_line(contents.subject, 120)).replace("$", r"\$")
    if within := contents.data["within"]:
        title += f", within {_label(' and '.join(within))}"
    figure.suptitle(textwrap.fill(title, int(10 * figure.get_figwidth())))
    if scale and len(figure.axes) == 1:
        figure.axes[0].set_xlabel(scale)
    # A label for all the panels would lie on the legend, so it becomes the legend's title.
    heading = scale if len(figure.axes) > 1 else None
    style: dict[str, Any] = {"ncols": 3, "frameon": False, "fontsize": "small", "title": heading}
    figure.legend(keys.values(), keys, loc="outside lower center", **style)
    return figure
