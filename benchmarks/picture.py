"""Draw the picture of docs/focality.md: python benchmarks/picture.py"""

import tempfile

from setting import ROOT

import gramfold

PHRASES = (
    "is defined by",
    "values can be",
    "error if it",
    "because they are",
    "takes two arguments",
    "is not available",
)


def focality() -> None:
    with tempfile.TemporaryDirectory() as store:
        for recipe in ("2layer", "focal"):
            model = gramfold.build(gramfold.demo_text(), store, recipe)
        report = gramfold.focality(store)
        strongest = dict.fromkeys(model.transform(PHRASES).argmax(axis=1).tolist())

    figure = gramfold.plots.dimension_curves(report)
    figure.set_size_inches(11, 3.6)
    figure.set_layout_engine("none")
    (curves,) = figure.axes
    curves.set_position((0.07, 0.15, 0.33, 0.74))
    curves.set(title="Telling two words apart", ylabel="held-out accuracy")
    curves.legend(frameon=False, loc="lower right")
    heading = "Some dimensions of the focal model, and their top trigrams"
    figure.text(0.45, 0.91, heading, size="large")
    for row, dimension in enumerate(sorted(strongest)):
        top = report.data["dimensions"]["focal"][dimension]["highest"][:3]
        figure.text(0.465, 0.79 - row * 0.12, str(dimension), ha="right", color="C1", weight="bold")
        figure.text(0.48, 0.79 - row * 0.12, "  ·  ".join(top), parse_math=False)
    figure.savefig(ROOT / "docs/focality.png", dpi=100)


if __name__ == "__main__":
    focality()
