"""One layer: sample → inputs → SVD1 → renormalise → rotate."""

import functools
from typing import Any

from gramfold._arrays import svd
from gramfold._errors import UsageError
from gramfold._memory import choose_solver, stores_inputs
from gramfold._recipe import Layer
from gramfold._stages import lazy
from gramfold._stages.sample import sample_stage
from gramfold._stages.stack import Stack
from gramfold._stages.workspace import Workspace
from gramfold._stages.writing import write_matrix
from gramfold._store.stage import Draft, Stage


def add_layer(workspace: Workspace, below: Stack, layer: Layer, seed: int, strict: bool) -> Stack:
    """Fit a layer and store its vectors."""
    stack = fit_layer(workspace, below, layer, seed, strict)
    if layer.rotation == "none":
        return stack.with_stages(vectors=stack.top.stages["svd1"])
    return stack.with_stages(vectors=_vectors_stage(workspace, stack))


def fit_layer(workspace: Workspace, below: Stack, layer: Layer, seed: int, strict: bool) -> Stack:
    """`strict` makes it an error if the rank is below the layer's dimension."""
    stack = below.with_layer(layer)
    if layer.span > 1:
        stack = stack.with_stages(sample=sample_stage(workspace, below.tokens, layer, seed))
        if stores_inputs(workspace.inputs, stack.rows, stack.top.pieces * below.width):
            stack = stack.with_stages(inputs=_inputs_stage(workspace, stack))
    stack = stack.with_stages(svd=_svd_stage(workspace, stack))
    if strict:
        check_rank(layer, stack.width)
    # With implicit inputs, SVD1's rows are cheaper to derive again than to keep.
    if layer.span == 1 or "inputs" in stack.top.stages or layer.rotation == "none":
        stack = stack.with_stages(svd1=_svd1_stage(workspace, stack))
    if layer.rotation != "none":
        stack = stack.with_stages(rotation=_rotation_stage(workspace, stack, seed))
    return stack


def check_rank(layer: Layer, rank: int) -> None:
    if rank < layer.dim:
        raise UsageError(
            f"--dim {layer.dim} is above the rank of the span-{layer.span} matrix, which is "
            f"{rank}; lower --dim, or give more text"
        )


def _stage(workspace: Workspace, stack: Stack, kind: str, step: str, **options: Any) -> Stage:
    return workspace.stage(kind, revision=1, label=f"{step}, span {stack.span}", **options)


def _inputs_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, lazy.inputs_of(stack, draft.budget), "feature", compress=True)
        return {}

    top, below = stack.top, stack.up_to(-1)
    return _stage(
        workspace,
        stack,
        "inputs",
        "inputs",
        write=write,
        parents=[below.output, top.stages["sample"]],
        parameters={"weights": top.weights},
        disk=stack.rows * top.pieces * min(below.width, 1000) // 2,
    )


def _svd_stage(workspace: Workspace, stack: Stack) -> Stage:
    top, below = stack.top, stack.up_to(-1)
    solver = choose_solver(workspace.solver, top.pieces * below.width)

    def write(draft: Draft) -> dict[str, Any]:
        pair_gram = functools.partial(lazy.pair_gram, stack, draft.budget)
        found = svd.decompose(
            lazy.inputs_of(stack, draft.budget),
            top.layer.dim,
            solver,
            top.layer.tolerance,
            pair_gram if lazy.has_pair_gram(stack) else None,
        )
        if not len(found.singular_values):
            raise UsageError(
                "every weighted count is zero, so there is nothing to decompose; give more text"
            )
        draft.write("components", found.components, ("dimension", "feature"))
        draft.write("singular_values", found.singular_values, ("dimension",))
        dim = len(found.singular_values)
        return {
            "dim": dim,
            "solver": found.solver,
            "residual": found.residual,
            "passes": found.passes,
        }

    parameters: dict[str, Any] = {"weights": top.weights, "dim": top.layer.dim, "solver": solver}
    if solver == "randomized":
        parameters["tolerance"] = top.layer.tolerance
    parents = [below.output, top.stages.get("sample"), top.stages.get("inputs")]
    return _stage(
        workspace, stack, "svd", "SVD1", write=write, parents=parents, parameters=parameters
    )


def _scaling(layer: Layer) -> dict[str, Any]:
    return {key: getattr(layer, key) for key in ("exponent", "normalize", "add_context")}


def _svd1_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, lazy.svd1_of(stack, draft.budget))
        return {}

    return _stage(
        workspace,
        stack,
        "svd1",
        "renormalise",
        write=write,
        parents=[stack.top.stages["svd"]],
        parameters=_scaling(stack.top.layer),
        disk=4 * stack.rows * stack.width,
    )


def _rotation_stage(workspace: Workspace, stack: Stack, seed: int) -> Stage:
    kind = stack.top.layer.rotation

    def write(draft: Draft) -> dict[str, Any]:
        found = svd.fit_rotation(lazy.svd1_of(stack, draft.budget), kind, workspace.solver, seed)
        draft.write("matrix", found.matrix, ("svd1_dimension", "dimension"))
        return {"iterations": found.iterations, "converged": found.converged}

    return _stage(
        workspace,
        stack,
        "rotation",
        "SVD2" if kind == "svd" else kind,
        write=write,
        parents=[stack.top.stages["svd"]],
        parameters={**_scaling(stack.top.layer), "rotation": kind, "seed": seed},
    )


def _vectors_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(draft: Draft) -> dict[str, Any]:
        write_matrix(draft, svd.rotate(lazy.svd1_of(stack, draft.budget), stack.top.projection()))
        return {}

    return _stage(
        workspace,
        stack,
        "vectors",
        "vectors",
        write=write,
        parents=[stack.top.stages["rotation"]],
        parameters={},
        disk=4 * stack.rows * stack.width,
    )
