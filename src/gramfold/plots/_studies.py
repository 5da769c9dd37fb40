"""The plots of `reproduce` and `focality`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gramfold._errors import UsageError, printable
from gramfold.plots._figure import add_legend, new_figure

_LABELLED_PAIRS = 3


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
            is_clear = all(abs(y[index] - other) > (1 - low) / 18 for other in named)
            if is_clear and len(named) < _LABELLED_PAIRS:
                named.append(y[index])
                axes.annotate(
                    " / ".join(printable(word[:20]) for word in each["pairs"][index]),
                    (x[index], y[index]),
                    xytext=(0, 4),
                    textcoords="offset points",
                    ha="right" if x[index] > (1 + low) / 2 else "left",
                    fontsize="x-small",
                    parse_math=False,
                )
        axes.set_xlabel(f"accuracy of {each['second']}", parse_math=False)
        axes.set_ylabel(f"accuracy of {each['first']}", parse_math=False)
        axes.set_title("{wins} wins, {ties} ties, {losses} losses".format(**each), size="medium")
    return figure


def dimension_curves(report: Any) -> Figure:
    """Held-out accuracy against the number of dimensions; M_θ is where a curve reaches θ."""
    figure, (axes,) = new_figure(1, 7.5, 3.8)
    for index, (name, each) in enumerate(_section(report, "curves").items()):
        dimensions = np.arange(1, len(each["model"]) + 1)
        axes.plot(dimensions, each["model"], "o-", color=f"C{index}", markersize=4, label=name)
        axes.plot(dimensions, each["random"], "--", color=f"C{index}", label=f"{name}, random")
    axes.set(xlabel="dimensions", ylabel="held-out accuracy, mean over word pairs")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
