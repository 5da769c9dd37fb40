"""A phrase layer: sample n-grams → set their pieces side by side → SVD → renormalise → rotate."""

from dataclasses import replace
from typing import Any

from gramfold._kernels.gram import PAIR_GRAM_BYTES
from gramfold._memory import GRAM_COLUMNS, Need, Sizes, stores_inputs
from gramfold._recipe import Layer
from gramfold._stages import decomposition, lazy
from gramfold._stages.sample import sample_need, sample_stage
from gramfold._stages.stack import Stack
from gramfold._stages.workspace import Kind, Workspace
from gramfold._stages.writing import write_matrix
from gramfold._store.stage import Draft, Stage

INPUTS = Kind("inputs", revision=1)


def fit(workspace: Workspace, stack: Stack, seed: int, strict: bool) -> Stack:
    """Fill in the stages of the stack's top layer, up to its rotation."""
    layer = stack.top.settings
    stack = stack.with_stages(sample=sample_stage(workspace, stack.tokens, layer, seed))
    decomposition.check_dim(stack, strict)
    is_stored = stores_inputs(workspace.inputs, stack.rows, stack.input_width)
    if is_stored:
        stack = stack.with_stages(inputs=_inputs_stage(workspace, stack))
    gram = lazy.pair_gram if len(stack.phrase_layers) == 1 and not is_stored else None
    stack = stack.with_stages(svd=decomposition.svd_stage(workspace, stack, gram))
    if strict:
        decomposition.check_rank(layer, stack.width)
    if _keeps_svd1(layer, is_stored):
        stack = stack.with_stages(svd1=decomposition.renormalized_stage(workspace, stack))
    if layer.rotation != "none":
        stack = stack.with_stages(rotation=decomposition.rotation_stage(workspace, stack, seed))
    return stack


def _keeps_svd1(layer: Layer, has_stored_inputs: bool) -> bool:
    """With implicit inputs, the rows before a rotation are cheaper to derive again than to keep."""
    return has_stored_inputs or layer.rotation == "none"


def _inputs_disk(rows: int, columns: int) -> int:
    return (
        rows * min(columns, GRAM_COLUMNS) // 2
    )  # zstd leaves an eighth, and wider rows are sparse


def _inputs_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, lazy.inputs_of(stack, draft.budget), "feature", compress=True)
        return {}

    return workspace.stage(
        INPUTS,
        write,
        parents=[stack.up_to(-1).output, stack.top.stages["sample"]],
        parameters={"weights": stack.top.weights},
        label=f"inputs, span {stack.span}",
        disk=_inputs_disk(stack.rows, stack.input_width),
    )


def needs(layer: Layer, below: Sizes, solver: str, inputs: str) -> tuple[list[Need], Sizes]:
    """What the layer's steps take, and the sizes that it hands on."""
    pieces = layer.span // below.span
    # About half of the n-grams of a text are distinct. A tiny vocabulary has fewer, up to a point.
    distinct = min(below.tokens // 2, below.words ** min(layer.span, 64))
    rows = distinct if layer.samples == "all" else min(layer.samples, distinct)
    columns = pieces * below.width
    dim = min(layer.dim, columns, below.words * layer.span)
    is_stored = stores_inputs(inputs, rows, columns)
    # An encoder holds the word vectors once for each piece of the first phrase layer, projected.
    encoder = below.encoder_bytes or 4 * below.words * dim * pieces
    looked_up = below.word_vector_bytes + below.encoder_bytes
    steps = [sample_need(layer, rows, below.tokens, below.words)]
    if is_stored:
        steps.append(
            Need(f"inputs, span {layer.span}", looked_up, disk=_inputs_disk(rows, columns))
        )
    state = 0 if is_stored else looked_up + PAIR_GRAM_BYTES
    steps.append(decomposition.svd_need(layer, columns, dim, solver, state))
    deriving: float = 3 * 4 * columns * dim
    if not is_stored:  # while the encoder is made, one of its pieces is held twice
        deriving += below.word_vector_bytes + encoder + 4 * below.words * dim
    steps += decomposition.row_needs(layer, rows, dim, deriving, _keeps_svd1(layer, is_stored))
    return steps, replace(below, span=layer.span, width=dim, encoder_bytes=encoder)
