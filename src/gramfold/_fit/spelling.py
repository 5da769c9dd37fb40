"""Spelling: fit vectors of character n-grams to a layer's word vectors, and blend the two.

G has a row for each word and a column for each n-gram, and A is the ridge regression of the word
vectors W on G. With u for scaling to unit length, a word gets u(u(W) + s·u(G·A)).

Ridge regression on a sparse matrix, by a few steps of conjugate gradients.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import even_bounds, task
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import row_ranges, run_blocks, write_rows
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step, Summary
from gramfold._linalg.jit import bare
from gramfold._linalg.kernels import csr_arrays
from gramfold._linalg.lanes import (
    LANES,
    add_product,
    add_scaled,
    load,
    prefetch,
    store,
    zero_lanes,
    zeros,
)
from gramfold._linalg.projection import normalize_rows
from gramfold._model.spelling import BATCH, ngram_keys, ngram_matrix
from gramfold._model.stack import Stack

_AHEAD = np.uint64(12)  # entries; enough to hide a fetch from memory

_MOST_FITTED = 2**18  # the most frequent words; rarer ones would add more noise than n-grams
_MOST_NGRAMS = 2**17  # those in the most words: 79 MB at 300 dimensions
_LEAST_WORDS = 2  # an n-gram of one word alone would only repeat that word's vector
_PENALTY, _STEPS = 1.0, 6
_RARE_COUNT = 30  # a word with so few uses leans twice as much on its spelling
_CHUNK_ROWS = 1024  # a query reads one chunk for each of a word's n-grams, so chunks are small
_NGRAMS_IN_A_WORD = 25  # as is typical of English


def ridge_regression(by_feature: Sparse, targets: Array, penalty: float, steps: int) -> Array:
    """g × k: towards the A that minimises ‖G·A − targets‖² + penalty·‖A‖².

    `by_feature` is Gᵀ, g × n. `targets` is n × k, with k ≤ LANES. Each column is solved by itself.
    """
    (features, rows), width = by_feature.shape, targets.shape[1]
    squares = np.asarray(by_feature.power(2).sum(axis=1)).ravel()
    scaling = (1 / (squares + penalty)).astype(np.float32)  # Jacobi's preconditioner
    residual, direction, solution = (zero_lanes(features, np.float32) for _ in range(3))
    product = zero_lanes(rows, np.float32)
    state = (*csr_arrays(by_feature), scaling, residual, direction, product)
    slope, last_slope, norm = (np.zeros(LANES, np.float32) for _ in range(3))
    product[:, :width] = targets
    # With no direction yet, this only sets the residual to Gᵀ·targets.
    _descend(*state, np.full(LANES, -1, np.float32), np.float32(penalty), solution, slope)
    for _ in range(steps):
        product[:] = 0
        _redirect(*state, _ratio(slope, last_slope), norm)
        curvature = np.einsum("ij,ij->j", product, product) + np.float32(penalty) * norm
        last_slope[:] = slope
        _descend(*state, _ratio(slope, curvature), np.float32(penalty), solution, slope)
    return solution[:, :width]


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is already solved."""
    ratio: Array = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio


@bare
def _redirect(
    indptr: Array,
    indices: Array,
    data: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    product: Array,
    kept_share: Array,
    norm: Array,
) -> None:
    """Make the next direction d. Add G·d to `product`, and put ‖d‖² in `norm`."""
    squares = zeros()
    for feature in range(len(scaling)):
        kept = add_product(zeros(), load(kept_share, 0), load(direction, feature))
        new = add_scaled(kept, scaling[feature], load(residual, feature))
        store(direction, feature, new)
        squares = add_product(squares, new, new)
        for at in range(indptr[feature], indptr[feature + 1]):
            if at + _AHEAD < len(indices):
                prefetch(product, indices[at + _AHEAD] * LANES)
            store(product, indices[at], add_scaled(load(product, indices[at]), data[at], new))
    store(norm, 0, squares)


@bare
def _descend(
    indptr: Array,
    indices: Array,
    data: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    product: Array,
    length: Array,
    penalty: np.float32,
    solution: Array,
    slope: Array,
) -> None:
    """Go `length` along the direction d, whose G·d is `product`, and find the next `slope`."""
    slopes, forwards = zeros(), load(length, 0)
    backwards = add_scaled(zeros(), -1, forwards)
    for feature in range(len(scaling)):
        along = load(direction, feature)
        image = add_scaled(zeros(), penalty, along)
        for at in range(indptr[feature], indptr[feature + 1]):
            if at + _AHEAD < len(indices):
                prefetch(product, indices[at + _AHEAD] * LANES)
            image = add_scaled(image, data[at], load(product, indices[at]))
        store(solution, feature, add_product(load(solution, feature), forwards, along))
        left = add_product(load(residual, feature), backwards, image)
        store(residual, feature, left)
        slopes = add_product(slopes, left, add_scaled(zeros(), scaling[feature], left))
    store(slope, 0, slopes)


def spelling_step(layer: Layer, sizes: Sizes) -> Step:
    """From the top layer's SVD1 rows: the blended rows, and `keys` and `ngram_vectors`."""
    weight = layer.spelling

    def write(writer: StageWriter, stack: Stack) -> Summary:
        words, counts = stack.vocabulary.array("words"), stack.vocabulary.array("counts")
        keys = writer.scratch.part("keys")
        [ngrams] = run_blocks(writer, "keys", _choose_keys, [(words, keys)])
        writer.write("keys", keys.read("keys"), ("ngram",))

        rows, shape = stack.top.unrotated.array("matrix"), (stack.rows, stack.width)
        ranges = row_ranges(writer, shape)
        features = {start: writer.scratch.part(f"features-{start}") for start, _ in ranges}
        blocks = [(words, start, stop, keys, features[start]) for start, stop in ranges]
        run_blocks(writer, "features", _write_features, blocks)

        vectors = writer.create(
            "ngram_vectors", (ngrams, stack.width), "float16", ("ngram", "dimension"), _CHUNK_ROWS
        )
        fitted = [part for start, part in features.items() if start < _MOST_FITTED]
        _fit(writer, fitted, rows, counts, vectors)

        blend = functools.partial(_blend, rows, counts, features, weight)
        write_rows(writer, shape, blend, task(_in_single_precision, vectors))
        return {"ngrams": ngrams}

    def attach(stack: Stack, spelled: Stage) -> Stack:
        return stack.with_stages(unspelled=stack.top.unrotated, spelling=spelled, svd1=spelled)

    words, dim = sizes.words, sizes.width
    fitted, ngrams = min(words, _MOST_FITTED), min(3 * words, _MOST_NGRAMS)
    # G in two copies, and the strips of conjugate gradients; or A in two precisions.
    fitting = 2 * 8 * _NGRAMS_IN_A_WORD * fitted + 4 * LANES * (3 * fitted + 4 * ngrams)
    disk = words * (8 * _NGRAMS_IN_A_WORD + 4 * dim) + 2 * 2 * ngrams * dim
    state = max(fitting, 6 * ngrams * dim)
    return Step(
        kind="spelling",
        parents=lambda stack: [stack.top.unrotated],
        parameters={"weight": weight},
        footprint=Footprint("spelling", state, disk=disk, remedy=SMALLER_VECTORS, blocks=5),
        write=write,
        attach=attach,
    )


def _choose_keys(words: StoredArray, output: Part) -> int:
    fitted = words[:_MOST_FITTED].tolist()
    found = [ngram_keys(fitted[at : at + BATCH])[1] for at in range(0, len(fitted), BATCH)]
    keys, holders = np.unique(np.concatenate(found), return_counts=True)
    count = min(_MOST_NGRAMS, int((holders >= _LEAST_WORDS).sum()))
    output.write(keys=np.sort(keys[np.argsort(-holders, kind="stable")[:count]]))
    return count


def _write_features(words: StoredArray, start: int, stop: int, keys: Part, output: Part) -> None:
    rows = ngram_matrix(words[start:stop].tolist(), keys.read("keys"))
    output.write(indptr=rows.indptr, indices=rows.indices, data=rows.data)


def _read_features(part: Part, ngrams: int) -> Sparse:
    with part.reading() as read:
        arrays = read("data"), read("indices"), read("indptr")
    return scipy.sparse.csr_matrix(arrays, (len(arrays[2]) - 1, ngrams))


def _fit(
    writer: StageWriter,
    features: list[Part],
    rows: StoredArray,
    counts: StoredArray,
    vectors: StoredArray,
) -> None:
    """Each dimension is a regression of its own, so a task takes all words and a few dimensions."""
    ngrams, dim = vectors.shape
    strips = [slice(*each) for each in itertools.pairwise(even_bounds(dim, LANES))]
    parts = [writer.scratch.part(f"strip-{strip.start}") for strip in strips]
    if ngrams:
        blocks = [(rows, *each) for each in zip(strips, parts, strict=True)]
        run_blocks(
            writer, "fit", _fit_strip, blocks, task(_weighted, features, ngrams, rows, counts)
        )
        run_blocks(writer, "join", _join_strips, [(parts, vectors)])


def _weighted(
    parts: list[Part], ngrams: int, rows: StoredArray, counts: StoredArray
) -> tuple[Sparse, Array]:
    """Gᵀ with each word weighted, and the factors that turn the words' rows into targets."""
    weights = np.log1p(counts[:_MOST_FITTED])
    roots, fitted = np.sqrt(weights / weights.mean()).astype(np.float32), len(weights)
    features = scipy.sparse.vstack([_read_features(part, ngrams) for part in parts], format="csr")
    features.resize(fitted, ngrams)
    features.data *= np.repeat(roots, np.diff(features.indptr))
    chunks = (rows[start:stop] for start, stop in _chunk_ranges(rows, fitted))
    lengths = np.sqrt(np.concatenate([np.einsum("ij,ij->i", each, each) for each in chunks]))
    return features.T.tocsr(), roots / np.where(lengths > 0, lengths, 1)


def _chunk_ranges(rows: StoredArray, count: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(even_bounds(count, rows.chunk_rows))


def _fit_strip(
    weighted: tuple[Sparse, Array], rows: StoredArray, strip: slice, output: Part
) -> None:
    by_ngram, factors = weighted
    targets = np.empty((len(factors), strip.stop - strip.start), np.float32)
    for start, stop in _chunk_ranges(rows, len(factors)):
        targets[start:stop] = rows[start:stop, strip] * factors[start:stop, None]
    output.write(strip=ridge_regression(by_ngram, targets, _PENALTY, _STEPS).astype(np.float16))


def _join_strips(parts: list[Part], vectors: StoredArray) -> None:
    vectors.write(0, np.hstack([part.read("strip") for part in parts]))


def _in_single_precision(vectors: StoredArray) -> Array:
    return vectors[:].astype(np.float32)


def _blend(
    unspelled: StoredArray,
    counts: StoredArray,
    features: dict[int, Part],
    weight: float,
    vectors: Array,
    start: int,
    stop: int,
) -> Array:
    """Each row keeps its length. A row of zeros becomes its spelled vector."""
    rows = unspelled[start:stop]
    spelled = normalize_rows(_read_features(features[start], len(vectors)) @ vectors)
    spelled *= (weight * (1 + _RARE_COUNT / counts[start:stop, None])).astype(np.float32)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    blended: Array = normalize_rows(normalize_rows(rows) + spelled)
    return blended * np.where(lengths > 0, lengths, 1)
