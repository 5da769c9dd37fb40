"""The settings of one layer."""

from dataclasses import dataclass
from typing import Literal

from gramfold._errors import UsageError
from gramfold._recipe.checks import choice, real_number, settle, switch, whole_number

ROTATIONS = ("none", "svd", "varimax", "fast-varimax", "oblique", "ica")
# Both limits are far beyond any use. They turn a slip of the hand into a message.
_LONGEST_SPAN = 100_000
_MOST_SWEEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Set pieces of the level below side by side, project by SVD, normalise and rotate.

    Parameters
    ----------
    span : words per row; a multiple of the span below.
    dim : dimensions kept by the SVD.
    samples : distinct n-grams to fit on, or "all". A span-1 layer takes every word.
    exponent : the power p in U·S^p.
    normalize : scale rows to unit length.
    rotation : "none", "svd" (the paper's second SVD), "varimax", "fast-varimax",
        "oblique" or "ica".
    weights : a factor for each piece; empty for equal weights.
    add_context : add V·S^p to the word vectors (a first layer of span 1 only).
    tolerance : the relative residual at which the randomized solver stops.
    sweeps : rounds of refinement by weighted least squares (a first layer of span 1 only).
    spelling : how much a word's spelling counts beside its uses; above 0, unknown words get
        vectors too (span 1 only).
    sampling : which n-grams are taken: a "uniform" sample, or the most "frequent".
    """

    span: int = 1
    dim: int = 100
    samples: int | Literal["all"] = 100_000
    exponent: float = 1.0
    normalize: bool = True
    rotation: str = "svd"
    weights: tuple[float, ...] = ()
    add_context: bool = False
    tolerance: float = 1e-4
    sweeps: int = 0
    spelling: float = 0.0
    sampling: str = "uniform"

    def __post_init__(self) -> None:
        if not isinstance(self.weights, list | tuple):
            raise UsageError(f"weights must be a list of numbers, not {self.weights!r}")
        settle(
            self,
            span=whole_number("span", self.span, most=_LONGEST_SPAN),
            dim=whole_number("dim", self.dim),
            samples="all" if self.samples == "all" else whole_number("samples", self.samples),
            exponent=real_number("exponent", self.exponent, 0, 2),
            normalize=switch("normalize", self.normalize),
            rotation=choice("rotation", self.rotation, ROTATIONS),
            weights=tuple(real_number("weights", each, 1e-3, 1e3) for each in self.weights),
            add_context=switch("add_context", self.add_context),
            tolerance=real_number("tolerance", self.tolerance, 1e-10, 1),
            sweeps=whole_number("sweeps", self.sweeps, 0, _MOST_SWEEPS),
            spelling=real_number("spelling", self.spelling, 0, 10),
            sampling=choice("sampling", self.sampling, ("uniform", "frequent")),
        )
        if self.span > 1 and (self.sweeps or self.spelling):
            raise UsageError(
                f"{'sweeps' if self.sweeps else 'spelling'} needs a layer of single words "
                "(span = 1); use a recipe such as refined"
            )
        if self.span == 1 and self.sampling != "uniform":
            raise UsageError("sampling needs a layer of phrases, such as span = 3")
