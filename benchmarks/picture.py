"""Draw the pictures of the README and of docs/focality.md.

python benchmarks/picture.py [words] [focality]
"""

import sys
import tempfile

from runs import wikipedia
from setting import ROOT, WORK

import gramfold

KINDS = {
    "instruments": "violin cello piano flute trumpet guitar drums",
    "animals": "wolf fox deer rabbit horse elephant whale",
    "sciences": "physics chemistry biology geology astronomy economics linguistics",
}
PHRASES = (
    "is defined by",
    "values can be",
    "error if it",
    "because they are",
    "takes two arguments",
    "is not available",
)


def words() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as store:
        model = gramfold.build(wikipedia()[0], store, "refined", dim=100)
        kinds = {kind: examples.split() for kind, examples in KINDS.items()}
        gramfold.plots.word_map(model, kinds).savefig(ROOT / "docs/words.png", dpi=100)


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
    pictures = {"words": words, "focality": focality}
    for name in sys.argv[1:] or pictures:
        pictures[name]()
