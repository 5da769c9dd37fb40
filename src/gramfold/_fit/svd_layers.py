"""The paper's layer, as the steps that words and phrases share: SVD1 → renormalise → SVD2.

Other rotations can take the place of SVD2. The mathematics is in `_linalg/svd.py`.
"""

from typing import Any

from gramfold._base.errors import UsageError
from gramfold._base.recipe import Layer
from gramfold._base.types import Summary
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import StageWriter
from gramfold._engine.workspace import write_matrix
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step, in_role
from gramfold._linalg import svd
from gramfold._linalg.lanczos import krylov_shape
from gramfold._linalg.projection import GRAM_COLUMNS, choose_solver
from gramfold._model import matrices
from gramfold._model.kernels import PAIR_GRAM_BYTES
from gramfold._model.stack import Stack


def svd1_step(layer: Layer, sizes: Sizes, solver: str) -> Step:
    """The leading singular values and right vectors of the layer's input."""
    solver = choose_solver(solver, sizes.columns)

    def write(writer: StageWriter, stack: Stack) -> Summary:
        budget = writer.budget
        found = svd.truncated_svd(
            matrices.inputs_of(stack, budget),
            layer.dim,
            solver,
            layer.tolerance,
            gram=lambda: matrices.gram_of_inputs(stack, budget),
            project=lambda basis: matrices.projected_inputs(stack, budget, basis),
            scratch=writer.scratch,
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

    return Step(
        kind="svd",
        parents=lambda stack: [stack.up_to(-1).output, *stack.top.stages.values()],
        parameters={
            "weights": layer.weights,
            "dim": layer.dim,
            "solver": solver,
            "tolerance": layer.tolerance if solver == "randomized" else None,
        },
        footprint=_solver_footprint(f"SVD1, span {layer.span}", sizes, solver, layer.tolerance),
        write=write,
        attach=in_role("svd"),
        expected={"dim": sizes.width},
    )


def _solver_footprint(label: str, sizes: Sizes, solver: str, tolerance: float) -> Footprint:
    """The larger of its two parts: to find the subspace, and to decompose the tall matrix."""
    looked_up = sizes.source_bytes + PAIR_GRAM_BYTES if sizes.span > 1 else 0
    square = 8 * sizes.columns**2
    remedy = "lower `span` or `dim`, or keep fewer words with `min_count` or `max_vocab`"
    if solver == "randomized":
        panel, basis = krylov_shape(sizes.columns, sizes.width)
        vector = 4 * sizes.columns * (2 if tolerance < 1e-5 else 1)
        # A task holds the panel, its image, and the images that it adds up. The client holds the
        # basis, and at the end the singular vectors.
        state = 6 * panel * vector
        client = (basis + 2 * sizes.width + 4 * panel) * vector + 4 * 8 * basis**2
    else:
        state = 4 * square if solver == "gram" else svd.tall_svd_bytes(sizes.columns)
        client = 8 * square
        if square > looked_up:
            remedy = "use `solver='randomized'`"
    tall = sizes.projecting_bytes + svd.tall_svd_bytes(sizes.width)
    return Footprint(label, max(looked_up + state, tall), client, remedy=remedy)


def renormalizing_step(layer: Layer, sizes: Sizes) -> Step:
    """The rows of U·S^p at unit length, which the paper calls SVD1."""
    label, held = f"renormalise, span {layer.span}", sizes.projecting_bytes
    return Step(
        kind="svd1",
        parents=lambda stack: [stack.top.stages["svd"]],
        parameters=_scaling(layer),
        footprint=Footprint(label, held, held, sizes.vector_bytes, SMALLER_VECTORS),
        write=lambda writer, stack: write_matrix(writer, matrices.svd1_of(stack, writer.budget)),
        attach=in_role("svd1"),
    )


def _scaling(layer: Layer) -> dict[str, Any]:
    return {key: getattr(layer, key) for key in ("exponent", "normalize", "add_context")}


def rotation_step(layer: Layer, sizes: Sizes, solver: str, seed: int) -> Step:
    """The k × k matrix of SVD2, or of another rotation."""
    kind = layer.rotation

    def write(writer: StageWriter, stack: Stack) -> Summary:
        found = svd.fit_rotation(matrices.svd1_of(stack, writer.budget), kind, solver, seed)
        writer.write("matrix", found.matrix, ("svd1_dimension", "dimension"))
        return {"iterations": found.iterations, "converged": found.converged}

    # The client fits all but SVD2 on a sample, which it holds in a few float32 and float64 copies.
    sampled = 0 if kind == "svd" else min(sizes.rows, svd.ROTATION_SAMPLE)
    held = sizes.projecting_bytes if sizes.is_implicit else 0
    return Step(
        kind="rotation",
        parents=lambda stack: [stack.top.stages["svd"], stack.top.stages.get("spelling")],
        parameters={
            **_scaling(layer),
            "rotation": kind,
            "seed": seed if kind in svd.SEEDED_ROTATIONS else None,
        },
        footprint=Footprint(
            f"{'SVD2' if kind == 'svd' else kind}, span {layer.span}",
            held + (svd.tall_svd_bytes(sizes.width) if kind == "svd" else 0),
            client=32 * sampled * sizes.width + 200 * sizes.width**2,
            remedy=SMALLER_VECTORS,
        ),
        write=write,
        attach=in_role("rotation"),
    )


def rotated_rows_step(layer: Layer, sizes: Sizes) -> Step:
    """The layer's finished vectors."""

    def write(writer: StageWriter, stack: Stack) -> None:
        svd1 = matrices.svd1_of(stack, writer.budget)
        write_matrix(writer, svd.rotate(svd1, stack.top.projection()))

    label, held = f"vectors, span {layer.span}", sizes.projecting_bytes if sizes.is_implicit else 0
    return Step(
        kind="vectors",
        parents=lambda stack: [stack.top.stages["rotation"]],
        parameters={},
        footprint=Footprint(label, held, disk=sizes.vector_bytes, remedy=SMALLER_VECTORS),
        write=write,
        attach=in_role("vectors"),
    )


def check_dim(layer: Layer, sizes: Sizes) -> None:
    """Refuse a dimension that no matrix of this shape has, before an endless full SVD."""
    most = min(sizes.rows, sizes.columns)
    if layer.dim > most > GRAM_COLUMNS:
        raise UsageError(
            f"`dim` {layer.dim} is above the rank of the span-{layer.span} matrix, which is at "
            f"most {most}; lower it to a few hundred"
        )


def check_rank(layer: Layer, rank: int) -> None:
    if rank < layer.dim:
        raise UsageError(
            f"`dim` {layer.dim} is above the rank of the span-{layer.span} matrix, which is "
            f"{rank}; lower `dim`, or give more text"
        )
