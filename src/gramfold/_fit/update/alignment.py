"""Turn an updated layer onto the axes of the layer that it replaces, and measure what moved.

The turn is the orthogonal map that brings the same words or phrases closest to where they were
(Procrustes), followed by the earlier layer's own rotation. It is stored as the layer's rotation.
"""

from typing import Any, NamedTuple

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Summary
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Stage, StageWriter
from gramfold._engine.workspace import Wanted, Workspace
from gramfold._fit.steps import Step, in_role
from gramfold._linalg.projection import normalize_rows
from gramfold._model.ids import word_list
from gramfold._model.stack import Stack
from gramfold._text.kernels import ranks_in

# The first rows: the most frequent words, or a random sample of the phrases. It takes far fewer
# to fix a map of a few hundred dimensions.
_ANCHORS = 2**14
_MOST_MOVED = 10
_KEPT_ROWS = 2048  # of the first model, which may be replaced and pruned


class _Rows(NamedTuple):
    """Some rows of a top layer, by their words, which outlast a vocabulary's ranks."""

    words: Array  # row after row
    vectors: Array

    @classmethod
    def of(cls, stack: Stack, rows: Array, rotated: bool = True) -> "_Rows":
        ranks = rows[:, None] if stack.ngrams is None else stack.ngrams.take(rows)
        words = stack.vocabulary.array("words").take(ranks.ravel())
        return cls(words, _vectors(stack, ranks, rotated))

    def vectors_in(self, stack: Stack, rotated: bool = True) -> Array:
        ranks = ranks_in(word_list(stack.vocabulary), "\n".join([*self.words, ""]).encode())
        return _vectors(stack, ranks.reshape(len(self.vectors), -1), rotated)

    def cosines_in(self, stack: Stack) -> Array:
        """NaN stands for a row that is zero on either side."""
        old, new = normalize_rows(self.vectors), normalize_rows(self.vectors_in(stack))
        return np.where(old.any(axis=1) & new.any(axis=1), np.einsum("ij,ij->i", old, new), np.nan)


def _vectors(stack: Stack, ranks: Array, rotated: bool) -> Array:
    """A word that has left the vocabulary has zeros."""
    if stack.phrase_layers:
        return stack.encoder(rotated)(ranks)
    matrix = (stack.output if rotated else stack.top.unrotated).array("matrix")
    return np.asarray(matrix.take(np.maximum(ranks[:, 0], 0)) * (ranks >= 0))


def alignment_step(layer: Layer, earlier: Stack) -> Step:
    """In the place of the layer's rotation: the turn to the earlier model's axes."""

    def write(writer: StageWriter, stack: Stack) -> Summary:
        turn = turn_onto(earlier, stack)
        if rotation := earlier.top.stages.get("rotation"):
            turn = turn @ rotation.array("matrix")[:]
        writer.write("matrix", turn, ("svd1_dimension", "dimension"))
        return {"iterations": 0, "converged": True}

    return Step(
        kind="alignment",
        parents=lambda stack: [stack.top.unrotated, earlier.output],
        parameters={},
        footprint=Footprint(f"keep the axes, span {layer.span}", 0),
        write=write,
        attach=in_role("rotation"),
    )


def turn_onto(earlier: Stack, stack: Stack) -> Array:
    """The orthogonal map from a top layer's unrotated rows to those of the earlier model."""
    if stack.width < earlier.width:
        raise UsageError(
            f"with the new text, the span-{stack.span} layer has only {stack.width} dimensions "
            f"and cannot keep its {earlier.width} axes; build a new model from all the text"
        )
    return np.asarray(compute([task(_procrustes, earlier, stack)])[0])


def _procrustes(earlier: Stack, stack: Stack) -> Array:
    old = _Rows.of(earlier, np.arange(min(earlier.rows, _ANCHORS)), rotated=False)
    new = old.vectors_in(stack, rotated=False)
    left, _, right = np.linalg.svd(new.T.astype(np.float64) @ old.vectors)
    return np.asarray(left @ right)


def _compared_level(stack: Stack) -> Stack:
    """The words; or the phrases, if no layer has words."""
    return stack.word_level() if stack.word_level().layers else stack


def _evenly(stack: Stack, most: int) -> Array:
    return np.arange(0, stack.rows, -(-stack.rows // most))


def movement(stack: Stack, earlier: Stack) -> dict[str, Any]:
    """The cosines of a sample of the earlier rows with their new selves."""
    stack, earlier = _compared_level(stack), _compared_level(earlier)
    cosines = _Rows.of(earlier, _evenly(earlier, _ANCHORS)).cosines_in(stack)
    if not len(cosines := cosines[~np.isnan(cosines)]):
        return {"of": "nothing", "compared": 0}
    # Rare words move by chance, so the words to name are sought among the frequent ones.
    leading = np.arange(earlier.rows)[: np.clip(earlier.rows // 10, _MOST_MOVED, _ANCHORS)]
    frequent = _Rows.of(earlier, leading)
    keys, moves = frequent.words.reshape(len(leading), -1), frequent.cosines_in(stack)
    moved = [at for at in np.argsort(moves, kind="stable")[:_MOST_MOVED] if not np.isnan(moves[at])]
    return {
        "of": "phrases" if earlier.phrase_layers else "words",
        "compared": len(cosines),
        "median_cosine": float(np.median(cosines)),
        "fifth_percentile": float(np.percentile(cosines, 5)),
        "most_moved": [[" ".join(keys[at]), float(moves[at])] for at in moved],
    }


def origin_stage(workspace: Workspace, first: Stack) -> Stage:
    """A sample of the first model's rows, since the small moves of many updates add up."""
    first = _compared_level(first)

    def write(writer: StageWriter) -> dict[str, Any]:
        kept = _Rows.of(first, _evenly(first, _KEPT_ROWS))
        writer.write("words", kept.words, ("word",))
        writer.write("matrix", kept.vectors, ("row", "dimension"))
        return {}

    wanted = Wanted("origin", {}, [first.output], label="note the first vectors")
    return workspace.stage(wanted, write)


def cosine_with_origin(stack: Stack, origin: Stage) -> float | None:
    """The median over the sampled rows that have a vector then and now."""
    first = _Rows(origin.array("words")[:], origin.array("matrix")[:])
    cosines = first.cosines_in(_compared_level(stack))
    return None if np.isnan(cosines).all() else float(np.nanmedian(cosines))
