"""How far a model has moved over all its updates. Small steps add up.

The first model may be replaced and pruned, so a sample of its vectors is kept.

Turn an updated layer onto the axes of the layer that it replaces, and measure what moved.

The turn is the orthogonal map that brings the same words or phrases closest to where they were
(Procrustes), followed by the earlier layer's own rotation. It is stored as the layer's rotation.
"""

from typing import Any

import numpy as np

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Array
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Stage, StageWriter
from gramfold._engine.workspace import Workspace
from gramfold._fit.steps import Step, Summary, in_role
from gramfold._linalg.projection import normalize_rows
from gramfold._model.stack import PhraseLayer, Stack
from gramfold._text.ids import new_ranks

# The first rows: the most frequent words, or a random sample of the phrases. It takes far fewer
# to fix a map of a few hundred dimensions.
_ANCHORS = 2**14
_MOST_MOVED = 10

_SAMPLED_ROWS = 2048


def alignment_step(layer: Layer, earlier: Stack) -> Step:
    """In the place of the layer's rotation: the turn to the earlier model's axes."""

    def write(writer: StageWriter, stack: Stack) -> Summary:
        if stack.width < earlier.width:
            raise UsageError(
                f"with the new text, the span-{stack.span} layer has only {stack.width} dimensions "
                f"and cannot keep its {earlier.width} axes; build a new model from all the text"
            )
        [turn] = compute([task(_turn, stack, earlier)])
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


def _turn(stack: Stack, earlier: Stack) -> Array:
    ranks, rows = new_ranks(earlier.vocabulary, stack.vocabulary), slice(0, _ANCHORS)
    old, new = (each.astype(np.float64) for each in _same_rows(stack, earlier, ranks, rows, False))
    left, _, right = np.linalg.svd(new.T @ old)
    rotation = earlier.top.stages.get("rotation")
    return np.asarray(left @ right @ rotation.array("matrix")[:] if rotation else left @ right)


def _same_rows(
    stack: Stack, earlier: Stack, ranks: Array, rows: slice, rotated: bool
) -> tuple[Array, Array]:
    """Some rows of the earlier top layer, and the new vectors of the same words or phrases.

    A word that has left the vocabulary has zeros.
    """
    if isinstance(earlier.top, PhraseLayer):
        ngrams = earlier.top.ngrams[rows]
        old = earlier.encoder(rotated)(ngrams)
        return old, stack.encoder(rotated)(ranks[ngrams])
    role = "vectors" if rotated else "svd1"
    before, after = (each.top.stages[role].array("matrix") for each in (earlier, stack))
    return before[rows], after.take(np.maximum(ranks[rows], 0)) * (ranks[rows, None] >= 0)


def movement(stack: Stack, earlier: Stack) -> dict[str, Any]:
    """The cosines of the earlier words with their new selves; of phrases, if no layer has words."""
    if earlier.word_level().layers:
        stack, earlier = stack.word_level(), earlier.word_level()
    rows = min(earlier.rows, _ANCHORS) if earlier.phrase_layers else earlier.rows
    ranks = task(new_ranks, earlier.vocabulary, stack.vocabulary)
    slices = [slice(start, start + _ANCHORS) for start in range(0, rows, _ANCHORS)]
    tasks = [task(_cosines, stack, earlier, each, after=[ranks]) for each in slices]
    cosines = np.concatenate(compute(tasks))
    compared = np.flatnonzero(~np.isnan(cosines))
    if not len(compared):
        return {"of": "nothing", "compared": 0}
    # Rare words move by chance, so the words to name are sought among the frequent ones.
    frequent = compared[: max(_MOST_MOVED, len(compared) // 10)]
    moved = frequent[np.argsort(cosines[frequent], kind="stable")[:_MOST_MOVED]]
    word_ids = moved[:, None] if earlier.ngrams is None else earlier.ngrams.take(moved)
    keys = map(" ".join, earlier.vocabulary.array("words")[:][word_ids])
    return {
        "of": "phrases" if earlier.phrase_layers else "words",
        "compared": len(compared),
        "median_cosine": float(np.median(cosines[compared])),
        "fifth_percentile": float(np.percentile(cosines[compared], 5)),
        "most_moved": [list(each) for each in zip(keys, cosines[moved].tolist(), strict=True)],
    }


def _cosines(stack: Stack, earlier: Stack, rows: slice, ranks: Array) -> Array:
    """NaN stands for a row that is zero on either side."""
    old, new = map(normalize_rows, _same_rows(stack, earlier, ranks, rows, rotated=True))
    cosines = np.einsum("ij,ij->i", old, new)
    return np.where(old.any(axis=1) & new.any(axis=1), cosines, np.nan)


def _compared_level(stack: Stack) -> Stack:
    """The words; or the phrases, if no layer has words."""
    return stack.word_level() if stack.word_level().layers else stack


def origin_stage(workspace: Workspace, first: Stack) -> Stage:
    first = _compared_level(first)

    def write(writer: StageWriter) -> dict[str, Any]:
        rows = np.arange(0, first.rows, -(-first.rows // _SAMPLED_ROWS))
        ranks = rows[:, None] if first.ngrams is None else first.ngrams.take(rows)
        writer.write("words", first.vocabulary.array("words").take(ranks.ravel()), ("word",))
        writer.write("matrix", first.output.array("matrix").take(rows), ("row", "dimension"))
        return {}

    label = "note the first vectors"
    return workspace.stage("origin", write, parents=[first.output], parameters={}, label=label)


def cosine_with_origin(stack: Stack, origin: Stage) -> float | None:
    """The median over the sampled rows that have a vector then and now."""
    stack, then = _compared_level(stack), origin.array("matrix")[:]
    rank_of = {word: rank for rank, word in enumerate(stack.vocabulary.array("words")[:])}
    ranks: Array = np.array([rank_of.get(word, -1) for word in origin.array("words")[:]])
    ranks = ranks.reshape(len(then), -1)
    is_kept = (ranks >= 0).all(axis=1)
    then, ranks = then[is_kept], ranks[is_kept]
    if stack.has_word_rows:
        now = stack.output.array("matrix").take(ranks[:, 0])
    else:
        now = stack.encoder()(ranks)
    cosines = np.einsum("ij,ij->i", normalize_rows(then), normalize_rows(now))
    cosines = cosines[then.any(axis=1) & now.any(axis=1)]
    return float(np.median(cosines)) if len(cosines) else None
