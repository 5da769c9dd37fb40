"""How far a model has moved over all its updates. Small steps add up.

The first model may be replaced and pruned, so a sample of its vectors is kept.
"""

from typing import Any

import numpy as np

from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind, Workspace
from gramfold._kernels.projection import normalize_rows
from gramfold._stack.stack import Stack
from gramfold._types import Array

ORIGIN = Kind("origin", revision=1)
_SAMPLED_ROWS = 2048


def _compared_level(stack: Stack) -> Stack:
    """The words; or the phrases, if no layer has words."""
    return stack.word_level() if stack.word_level().layers else stack


def origin_stage(workspace: Workspace, first: Stack) -> Stage:
    first = _compared_level(first)

    def write(draft: Draft) -> dict[str, Any]:
        rows = np.arange(0, first.rows, -(-first.rows // _SAMPLED_ROWS))
        ranks = rows[:, None] if first.ngrams is None else first.ngrams.take(rows)
        draft.write("words", first.vocabulary.array("words").take(ranks.ravel()), ("word",))
        draft.write("matrix", first.output.array("matrix").take(rows), ("row", "dimension"))
        return {}

    label = "note the first vectors"
    return workspace.stage(ORIGIN, write, parents=[first.output], parameters={}, label=label)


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
