"""Predict memory and disk, size the blocks, and refuse a job that cannot fit."""

from dataclasses import dataclass

from gramfold._errors import UsageError, human_size
from gramfold._recipe import Layer, Recipe

WORKER_BASELINE = 260_000_000  # an idle worker with NumPy, Dask, Zarr and numba loaded
BLOCK_COPIES = 9  # the most block-sized arrays that a task holds at once
GRAM_COLUMNS = 3000  # beyond this a row is "wide": kept sparse, and solved by iteration
STORED_INPUT_BYTES = 10**9
_USABLE = 0.9  # Dask ends a worker at 0.95 of its limit
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**21, 2**26


@dataclass(frozen=True)
class Budget:
    """What a stage may use. It is stored as the stage's plan, and fixes all its block sizes."""

    block_bytes: int
    threads: int

    def share(self, items: int, item_bytes: float) -> int:
        """Items in a block: what fits, or fewer if that leaves threads idle."""
        busy = max(items // (2 * self.threads), 2**20 / item_bytes)
        return max(1, int(min(self.block_bytes / item_bytes, busy)))

    def rows(self, rows: int, width: int) -> int:
        """Rows in a dense block: a power of two, so that blocks always line up with chunks."""
        return 1 << self.share(rows, 4 * width).bit_length() - 1


@dataclass(frozen=True)
class Resources:
    task_memory: int  # a worker's memory limit, divided among its threads
    threads: int
    client_memory: int
    block_bytes: int | None = None  # a fixed block size, instead of one that follows the limit
    local_threads: int = 0  # how many of the threads share the client's machine
    usable: float = _USABLE  # the share of task_memory at which a worker pauses or is ended

    @property
    def budget(self) -> Budget:
        fitting = (self.task_memory - WORKER_BASELINE) // 22
        size = self.block_bytes or min(max(fitting, _SMALLEST_BLOCK), _LARGEST_BLOCK)
        return Budget(size, self.threads)

    def peak(self, state: float) -> int:
        """The predicted size of a worker that runs one task with this much state."""
        return int(WORKER_BASELINE + BLOCK_COPIES * self.budget.block_bytes + state)


@dataclass(frozen=True)
class Need:
    step: str
    state: float  # bytes that a task holds beside its blocks
    client: float = 0
    disk: float = 0
    remedy: str = "keep fewer words with --min-count or --max-vocab"


def choose_solver(solver: str, columns: int) -> str:
    if solver != "auto":
        return solver
    return "gram" if columns <= GRAM_COLUMNS else "randomized"


def stores_inputs(inputs: str, rows: int, columns: int) -> bool:
    if inputs != "auto":
        return inputs == "stored"
    return columns <= GRAM_COLUMNS and 4 * rows * columns <= STORED_INPUT_BYTES


def krylov_shape(columns: int, dim: int) -> tuple[int, int]:
    """The randomized solver's panel width, and the most basis vectors it keeps."""
    width = 32 if dim <= 128 else 64
    return min(width, columns), min(2 * dim + 4 * width, columns)


def context_count(recipe: Recipe, words: int) -> int:
    return words if recipe.contexts == "all" else min(recipe.contexts, words)


def _table_size(recipe: Recipe, tokens: int, words: int) -> tuple[int, float, float]:
    """The table's columns, the pairs counted, and its non-zeros as is typical of English."""
    width = (context_count(recipe, words) + recipe.edges) * (1 + (recipe.sides == "separate"))
    pairs = 2 * recipe.window * tokens * (0.5 if recipe.subsample else 1)
    return width, pairs, min(pairs / 3, words * width / 8)


def counts_disk(recipe: Recipe, tokens: int, words: int) -> float:
    _, pairs, entries = _table_size(recipe, tokens, words)
    return (3 if recipe.window > 1 else 0.5) * pairs + 14 * entries


def needs(recipe: Recipe, tokens: int, words: int, solver: str, inputs: str) -> list[Need]:
    """What each step of a build takes, for a corpus of this size."""
    width, _, entries = _table_size(recipe, tokens, words)
    steps = [
        Need("tokenise", 60 * words, client=200 * words, disk=10 * tokens),
        Need("counts", 40 * words + 16 * width, disk=counts_disk(recipe, tokens, words)),
        Need("weighting", 32 * width, disk=16 * entries),
    ]
    table_bytes = 8 * entries  # the word vectors that a phrase layer looks up
    slot_bytes, below = 0.0, 1
    for layer in recipe.layers:
        pieces = layer.span // below
        columns, rows = pieces * width, _rows(layer, tokens, words)
        dim = min(layer.dim, columns, words * layer.span)
        stored = layer.span == 1 or stores_inputs(inputs, rows, columns)
        looked_up = 0 if layer.span == 1 else slot_bytes or table_bytes
        steps.append(_svd_need(layer, columns, dim, choose_solver(solver, columns), looked_up))
        if layer.span == 1:
            table_bytes, state = 4.0 * words * dim, 8.0 * columns * dim
        else:
            is_encoded = slot_bytes or not stored  # stored inputs are projected as they are
            slot_bytes = slot_bytes or 4 * words * dim * pieces
            state = table_bytes + (slot_bytes if is_encoded else 0)
        copies = 2 if stored and layer.rotation != "none" else 1
        disk = rows * (4 * dim * copies + 12 * layer.span * (layer.span > 1))
        disk += rows * columns * (stored and layer.span > 1) // 2  # zstd leaves an eighth
        steps.append(Need(f"vectors, span {layer.span}", state, disk=disk))
        width, below = dim, layer.span
    return steps


def _rows(layer: Layer, tokens: int, words: int) -> int:
    if layer.span == 1:
        return words
    distinct = min(tokens // 2, words**layer.span)
    return distinct if layer.samples == "all" else min(layer.samples, distinct)


def _svd_need(layer: Layer, columns: int, dim: int, solver: str, looked_up: float) -> Need:
    step = f"SVD1, span {layer.span}"
    if solver == "randomized":
        panel, basis = krylov_shape(columns, dim)
        size = 4 * columns * (2 if layer.tolerance < 1e-5 else 1)
        return Need(step, looked_up + 6 * panel * size, client=(basis + 2 * dim) * size)
    square = 8 * columns**2
    state = looked_up + square * (4 if solver == "gram" else 10)
    if looked_up > square:
        return Need(step, state, client=8 * square)
    return Need(step, state, client=8 * square, remedy="use --solver randomized")


def check_memory(steps: list[Need], resources: Resources) -> None:
    """Refuse a job whose state cannot fit, before it kills a worker."""
    worst = max(steps, key=lambda need: need.state)
    if (peak := resources.peak(worst.state)) > _USABLE * resources.task_memory:
        grown = peak if resources.budget.block_bytes == _LARGEST_BLOCK else 2 * peak
        enough = min(grown, WORKER_BASELINE + BLOCK_COPIES * _LARGEST_BLOCK + worst.state)
        raise UsageError(
            f"{worst.step} needs about {human_size(peak)} for one task, and a worker thread has "
            f"{human_size(resources.task_memory)}, of which {_USABLE:.0%} is usable; "
            f"raise --memory-limit to {int(enough / _USABLE / 1e8) / 10 + 0.1:.1f}GB"
            + (f", or {worst.remedy}" if worst.state else "")
        )
    worst = max(steps, key=lambda need: need.client)
    if worst.client > resources.client_memory:
        raise UsageError(
            f"{worst.step} needs about {human_size(worst.client)} on this machine, which has "
            f"{human_size(resources.client_memory)}; {worst.remedy}"
        )


def check_disk(step: str, needed: float, free: int | None) -> None:
    if free is not None and needed > free:
        raise UsageError(
            f"{step} needs about {human_size(needed)} of disk, and {human_size(free)} is free; "
            "free some (gramfold prune), choose another -o, or lower --samples or --dim"
        )
