"""Which solver suits a matrix, and how much the randomized one holds."""

GRAM_COLUMNS = 3000  # beyond this a row is "wide": kept sparse, and solved by iteration


def choose_solver(solver: str, columns: int) -> str:
    if solver != "auto":
        return solver
    return "gram" if columns <= GRAM_COLUMNS else "randomized"


def krylov_shape(columns: int, dim: int) -> tuple[int, int]:
    """The randomized solver's panel width, and the most basis vectors it keeps."""
    width = 32 if dim <= 128 else 64
    return min(width, columns), min(2 * dim + 4 * width, columns)
