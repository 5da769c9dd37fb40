"""What all plots share."""

import io
from typing import Any

from matplotlib.figure import Figure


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
