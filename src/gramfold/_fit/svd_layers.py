"""The steps that both types of layer share: SVD → renormalise → rotate."""

from collections.abc import Callable
from typing import Any

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Array
from gramfold._engine.memory import Budget, Footprint
from gramfold._engine.stage import Stage, StageWriter
from gramfold._engine.workspace import Workspace, write_matrix
from gramfold._fit.steps import ModelWorkspace, Sizes
from gramfold._linalg import svd
from gramfold._linalg.projection import GRAM_COLUMNS, choose_solver, krylov_shape
from gramfold._model import matrices
from gramfold._model.stack import Stack

SMALLER_VECTORS = "lower `dim`, or keep fewer words with `min_count` or `max_vocab`"


def svd_footprint(
    layer: Layer, columns: int, dim: int, solver: str, looked_up: float = 0
) -> Footprint:
    """`looked_up` is the size of the vectors from which a task makes its input rows."""
    step, solver = _label("SVD1", layer), choose_solver(solver, columns)
    fewer = "lower span or `dim`, or keep fewer words with `min_count` or `max_vocab`"
    if solver == "randomized":
        panel, basis = krylov_shape(columns, dim)
        vector = 4 * columns * (2 if layer.tolerance < 1e-5 else 1)
        # A task holds the panel, its image, and the images that it adds up. The client holds the
        # basis, and at the end the singular vectors with their images.
        client = (basis + 2 * dim + 4 * panel) * vector + 4 * 8 * basis**2
        return Footprint(step, looked_up + 6 * panel * vector, client, remedy=fewer)
    square = 8 * columns**2
    state = looked_up + square * (4 if solver == "gram" else 10)  # Grams or factors being joined
    remedy = fewer if looked_up > square else "use `solver='randomized'`"
    return Footprint(step, state, client=8 * square, remedy=remedy)


def renormalizing_footprint(layer: Layer, made: Sizes, deriving: float) -> Footprint:
    """`deriving` is what a task holds to work out the rows."""
    stored = 4 * made.rows * made.width
    return Footprint(_label("renormalise", layer), deriving, deriving, stored, SMALLER_VECTORS)


def rotation_footprint(layer: Layer, made: Sizes) -> Footprint:
    # The client fits on a sample, which it holds in a few float32 and float64 copies.
    sampled = 0 if layer.rotation == "svd" else min(made.rows, svd.ROTATION_SAMPLE)
    client = 32 * sampled * made.width + 200 * made.width**2
    return Footprint(_rotation_label(layer), made.deriving_bytes, client, remedy=SMALLER_VECTORS)


def vectors_footprint(layer: Layer, made: Sizes) -> Footprint:
    stored = 4 * made.rows * made.width
    return Footprint(
        _label("vectors", layer), made.deriving_bytes, disk=stored, remedy=SMALLER_VECTORS
    )


def _label(step: str, layer: Layer) -> str:
    return f"{step}, span {layer.span}"


def _rotation_label(layer: Layer) -> str:
    return _label("SVD2" if layer.rotation == "svd" else layer.rotation, layer)


def check_dim(stack: Stack, strict: bool) -> None:
    """Refuse a dimension that no matrix of this shape has, before an endless full SVD."""
    layer, most = stack.top.settings, min(stack.rows, stack.input_width)
    if layer.dim > most > GRAM_COLUMNS:
        raise UsageError(
            f"{'`dim`' if strict else 'dim'} {layer.dim} is above the rank of the "
            f"span-{layer.span} matrix, which is at most {most}; lower it to a few hundred"
        )


def check_width(stack: Stack, strict: bool) -> None:
    if strict:
        check_rank(stack.top.settings, stack.width)


def check_rank(layer: Layer, rank: int) -> None:
    if rank < layer.dim:
        raise UsageError(
            f"`dim` {layer.dim} is above the rank of the span-{layer.span} matrix, which is "
            f"{rank}; lower `dim`, or give more text"
        )


def svd_stage(
    workspace: ModelWorkspace, stack: Stack, gram: Callable[[Stack, Budget], Array] | None = None
) -> Stage:
    """The top layer's singular values and right vectors. `gram` is a quicker way to XᵀX."""
    top, solver = stack.top, choose_solver(workspace.solver, stack.input_width)

    def write(writer: StageWriter) -> dict[str, Any]:
        found = svd.decompose(
            matrices.inputs_of(stack, writer.budget),
            top.settings.dim,
            solver,
            top.settings.tolerance,
            gram and (lambda: gram(stack, writer.budget)),
            writer.scratch,
        )
        if not len(found.singular_values):
            raise UsageError(
                "every weighted count is zero, so there is nothing to decompose; give more text"
            )
        writer.write("components", found.components, ("dimension", "feature"))
        writer.write("singular_values", found.singular_values, ("dimension",))
        return {
            "dim": len(found.singular_values),
            "solver": found.solver,
            "residual": found.residual,
            "passes": found.passes,
        }

    parameters: dict[str, Any] = {"weights": top.weights, "dim": top.settings.dim, "solver": solver}
    if solver == "randomized":
        parameters["tolerance"] = top.settings.tolerance
    parents = [stack.up_to(-1).output, top.stages.get("sample"), top.stages.get("inputs")]
    label = _label("SVD1", top.settings)
    return workspace.stage("svd", write, parents=parents, parameters=parameters, label=label)


def scaling_fields(layer: Layer) -> dict[str, Any]:
    return {
        "exponent": layer.exponent,
        "normalize": layer.normalize,
        "add_context": layer.add_context,
    }


def renormalized_stage(workspace: Workspace, stack: Stack) -> Stage:
    def write(writer: StageWriter) -> dict[str, Any]:
        write_matrix(writer, matrices.svd1_of(stack, writer.budget))
        return {}

    return workspace.stage(
        "svd1",
        write,
        parents=[stack.top.stages["svd"]],
        parameters=scaling_fields(stack.top.settings),
        label=_label("renormalise", stack.top.settings),
        disk=4 * stack.rows * stack.width,
    )


def rotation_stage(workspace: ModelWorkspace, stack: Stack, seed: int) -> Stage:
    kind = stack.top.settings.rotation

    def write(writer: StageWriter) -> dict[str, Any]:
        found = svd.fit_rotation(
            matrices.svd1_of(stack, writer.budget), kind, workspace.solver, seed
        )
        writer.write("matrix", found.matrix, ("svd1_dimension", "dimension"))
        return {"iterations": found.iterations, "converged": found.converged}

    drawn = seed if kind in svd.SEEDED_ROTATIONS else 0
    return workspace.stage(
        "rotation",
        write,
        parents=[stack.top.stages["svd"], stack.top.stages.get("spelling")],
        parameters={**scaling_fields(stack.top.settings), "rotation": kind, "seed": drawn},
        label=_rotation_label(stack.top.settings),
    )


def vectors_stage(workspace: Workspace, stack: Stack) -> Stage:
    """The rotated rows."""

    def write(writer: StageWriter) -> dict[str, Any]:
        write_matrix(
            writer, svd.rotate(matrices.svd1_of(stack, writer.budget), stack.top.projection())
        )
        return {}

    return workspace.stage(
        "vectors",
        write,
        parents=[stack.top.stages["rotation"]],
        parameters={},
        label=_label("vectors", stack.top.settings),
        disk=4 * stack.rows * stack.width,
    )
