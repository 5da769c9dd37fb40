"""A map of words, with labels that do not overlap."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gramfold._errors import UsageError, printable
from gramfold._kernels.projection import normalize_rows
from gramfold._model.model import Model, parts_of
from gramfold._table import Table, shortened_line
from gramfold._types import Array
from gramfold.plots._figure import add_legend, new_figure

_MOST_MAPPED = 500  # words; more labels cannot be read on one page
_LABEL_CHARACTERS = 30
# In points: the clear space around a dot and a label, and the distances at which a label is tried.
_DOT_RADIUS, _LABEL_MARGIN = 3, 1
_DISTANCES = (4, *range(12, 400, 8))
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, *np.arange(22.5, 360, 45)])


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
    parts_of(model).word_lookup(None, "a map of words")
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
