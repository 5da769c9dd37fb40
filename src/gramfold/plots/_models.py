"""A map of words, the figures of the two studies of focality, and what all figures share."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gramfold._base.errors import UsageError, printable
from gramfold._base.table import Table, shortened_line
from gramfold._base.types import Array
from gramfold._linalg.projection import normalize_rows
from gramfold._model.model import Model, load

_MOST_MAPPED = 500  # words; more labels cannot be read on one page
LABEL_CHARACTERS = 30
# In points: the clear space around a dot and a label, and the distances at which a label is tried.
_DOT_RADIUS, _LABEL_MARGIN = 3, 1
_DISTANCES = (4, *range(12, 400, 8))
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, *np.arange(22.5, 360, 45)])
_LABELLED_PAIRS = 3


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
        label = printable(shortened_line(labels[index], LABEL_CHARACTERS))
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
