"""A phrase layer up to its rotation: sample n-grams → set them side by side → SVD → renormalise.

Whether its inputs are stored is predicted from estimates, and decided from the real sample.
"""

from collections.abc import Iterator
from typing import Any

from gramfold._engine.memory import Need
from gramfold._engine.stage import Draft, Stage
from gramfold._engine.workspace import Kind
from gramfold._engine.writing import write_matrix
from gramfold._layers import decomposition, lazy
from gramfold._layers.kernels.pair_gram import PAIR_GRAM_BYTES
from gramfold._layers.sizes import Sizes, keeps_unrotated, stores_inputs
from gramfold._layers.steps import ModelWorkspace, Step, checking, storing
from gramfold._phrases.sample import sample_need, sample_stage
from gramfold._recipe import Layer
from gramfold._stack.stack import Stack
from gramfold._svd.limits import GRAM_COLUMNS

INPUTS = Kind("inputs", revision=1)


def phrase_steps(
    layer: Layer, below: Sizes, made: Sizes, solver: str, inputs: str, strict: bool, seed: int
) -> Iterator[Step]:
    columns = layer.span // below.span * below.width
    is_stored = stores_inputs(inputs, made.rows, columns)
    looked_up = below.word_vector_bytes + below.encoder_bytes

    need = sample_need(layer, made.rows, below.tokens, below.words)
    yield storing("sample", _sample_stage, seed, need=need)
    yield checking(decomposition.check_dim, strict)

    need = Need(f"inputs, span {layer.span}", looked_up, disk=_inputs_disk(made.rows, columns))
    yield Step(_store_inputs, need if is_stored else None)

    state = 0 if is_stored else looked_up + PAIR_GRAM_BYTES
    need = decomposition.svd_need(layer, columns, made.width, solver, state)
    yield storing("svd", _svd_stage, need=need)
    yield checking(decomposition.check_width, strict)

    deriving = made.deriving_bytes or 3 * 4 * columns * made.width
    need = decomposition.renormalizing_need(layer, made, deriving)
    yield Step(_renormalize, need if keeps_unrotated(layer, is_stored) else None)


def _sample_stage(workspace: ModelWorkspace, stack: Stack, seed: int) -> Stage:
    return sample_stage(workspace, stack.vocabulary, stack.top.settings, seed)


def _inputs_disk(rows: int, columns: int) -> int:
    """Zstd leaves an eighth of the four bytes of a value, and wider rows are sparse."""
    return rows * min(columns, GRAM_COLUMNS) // 2


def _store_inputs(workspace: ModelWorkspace, stack: Stack) -> Stack:
    if not stores_inputs(workspace.inputs, stack.rows, stack.input_width):
        return stack

    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, lazy.inputs_of(stack, draft.budget), "feature", compress=True)
        return {}

    stage = workspace.stage(
        INPUTS,
        write,
        parents=[stack.up_to(-1).output, stack.top.stages["sample"]],
        parameters={"weights": stack.top.weights},
        label=f"inputs, span {stack.span}",
        disk=_inputs_disk(stack.rows, stack.input_width),
    )
    return stack.with_stages(inputs=stage)


def _svd_stage(workspace: ModelWorkspace, stack: Stack) -> Stage:
    first, *higher = stack.phrase_layers
    gram = None if higher or first.has_stored_inputs else lazy.pair_gram
    return decomposition.svd_stage(workspace, stack, gram)


def _renormalize(workspace: ModelWorkspace, stack: Stack) -> Stack:
    top = stack.phrase_layers[-1]
    if not keeps_unrotated(top.settings, top.has_stored_inputs):
        return stack
    return stack.with_unrotated(decomposition.renormalized_stage(workspace, stack))
