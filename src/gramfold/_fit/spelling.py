"""Spelling: fit vectors of character n-grams to a layer's word vectors, and blend the two.

G has a row for each word and a column for each n-gram, and A is the ridge regression of the word
vectors W on G. With u for scaling to unit length, a word gets u(u(W) + s·u(G·A)).

Its share s follows its agreement: the cosine of W with what its spelling predicts, in a regression
that has not seen the word. "walked" is used as "walks" and "talked" suggest; "weather" is not used
as "wider" is.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gramfold._base.recipe import Layer
from gramfold._base.types import Array, Sparse, Summary
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import even_ranges, from_ranges, shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import run_blocks, write_matrix
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step
from gramfold._fit.update.alignment import turn_onto
from gramfold._linalg.jit import bare
from gramfold._linalg.lanes import HALF, add_product, add_scaled, prefetch, store, zero_lanes
from gramfold._linalg.lanes import load_half as load
from gramfold._linalg.lanes import zeros_half as zeros
from gramfold._linalg.projection import normalize_rows
from gramfold._model.ids import new_ranks
from gramfold._model.spelling import BATCH, ngram_keys, ngram_matrix
from gramfold._model.stack import Stack

_AHEAD = np.uint32(16)  # entries; enough to hide a fetch from memory

_MOST_FITTED = 2**18  # the most frequent words; rarer ones would add more noise than n-grams
_MOST_NGRAMS = 2**17  # those in the most words: 79 MB at 300 dimensions
_LEAST_WORDS = 2  # an n-gram of one word alone would only repeat that word's vector
_STEPS = 6
_FOLDS, _FOLD_STEPS = 3, 4
_CHECKED = 96  # leading dimensions, so that an agreement means the same in a wider model
_WELL_KNOWN_USES = 20
_FULLY_TRUSTED = 0.39  # the mean agreement of such words
_DOUBTED = 0.3  # where spelling has no trust, so much of an agreement is put down to chance
_FULL_AGREEMENT, _FULL_SHARE = 0.35, 1.8
_FEW_USES = 32  # a rare word with so many uses gets a share of 1, whether it agrees or not
_RARE_RANK = 2**16
_UNCHECKED_FEW_USES = 30  # without the check, a word with so few uses gets a double share
_CHUNK_ROWS = 1024  # a query reads one chunk for each of a word's n-grams, so chunks are small
_TASK_ROWS = 8 * _CHUNK_ROWS
_NGRAMS_IN_A_WORD = 25  # as is typical of English


class Holders(NamedTuple):
    """Which words hold each n-gram, as the CSR arrays of Gᵀ; and G's one value in each row.

    `indices` has `_AHEAD` entries to spare.
    """

    indptr: Array
    indices: Array
    values: Array

    def __sizeof__(self) -> int:  # Dask moves and spills values by their size
        return sum(array.nbytes for array in self)


def ridge_regression(
    holders: Holders, weights: Array, targets: Array, steps: int
) -> tuple[Array, Array]:
    """Towards the A that minimises Σ weight·‖row of G·A − target‖² + ‖A‖², and G·A.

    `targets` is n × HALF. Each column is solved by itself, by conjugate gradients.
    """
    indptr, indices, values = holders
    squares = (weights * values**2).astype(np.float32)
    residual, direction, solution = (
        zero_lanes(len(indptr) - 1, np.float32, HALF) for _ in range(3)
    )
    sums, fitted = (zero_lanes(len(targets), np.float32, HALF) for _ in range(2))
    scaling = np.empty(len(solution), np.float32)
    _precondition(indptr, indices, squares, scaling)
    state = (indptr, indices, scaling, residual, direction, sums)
    slope, last_slope, curvature = np.zeros((3, HALF), np.float32)
    # With no direction yet, this only sets the residual to Gᵀ times the weighted targets.
    np.multiply(targets, (weights * values)[:, None], out=sums)
    _descend(*state, np.full(HALF, -1, np.float32), solution, slope)
    for _ in range(steps):
        sums[:] = 0
        _redirect(*state, _ratio(slope, last_slope), squares, curvature)
        length = _ratio(slope, curvature)
        _advance(length, squares, sums, fitted)
        last_slope[:] = slope
        _descend(*state, length, solution, slope)
    fitted *= values[:, None]
    return solution, fitted


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is already solved."""
    ratio: Array = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio


@bare
def _precondition(indptr: Array, indices: Array, squares: Array, scaling: Array) -> None:
    """Jacobi's: one over the diagonal of the normal equations."""
    for ngram in range(len(scaling)):
        diagonal = 1.0
        for at in range(indptr[ngram], indptr[ngram + 1]):
            diagonal += squares[indices[at]]
        scaling[ngram] = 1 / diagonal


@bare
def _redirect(
    indptr: Array,
    indices: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    sums: Array,
    kept_share: Array,
    squares: Array,
    curvature: Array,
) -> None:
    """Make the next direction, add its rows to their holders' `sums`, and find its `curvature`."""
    total = zeros()
    for ngram in range(len(scaling)):
        kept = add_product(zeros(), load(kept_share, 0), load(direction, ngram))
        new = add_scaled(kept, scaling[ngram], load(residual, ngram))
        store(direction, ngram, new)
        total = add_product(total, new, new)
        for at in range(indptr[ngram], indptr[ngram + 1]):
            prefetch(sums, indices[at + _AHEAD] * HALF)
            store(sums, indices[at], add_scaled(load(sums, indices[at]), 1, new))
    for word in range(len(squares)):
        weighted = add_scaled(zeros(), squares[word], load(sums, word))
        total = add_product(total, weighted, load(sums, word))
    store(curvature, 0, total)


@bare
def _advance(length: Array, squares: Array, sums: Array, fitted: Array) -> None:
    """Add so much of the `sums` to `fitted`, and then weigh them."""
    for word in range(len(squares)):
        store(fitted, word, add_product(load(fitted, word), load(length, 0), load(sums, word)))
        store(sums, word, add_scaled(zeros(), squares[word], load(sums, word)))


@bare
def _descend(
    indptr: Array,
    indices: Array,
    scaling: Array,
    residual: Array,
    direction: Array,
    sums: Array,
    length: Array,
    solution: Array,
    slope: Array,
) -> None:
    """Go `length` along the direction, whose weighted `sums` are given; find the next `slope`."""
    slopes, forwards = zeros(), load(length, 0)
    backwards = add_scaled(zeros(), -1, forwards)
    for ngram in range(len(scaling)):
        image = along = load(direction, ngram)
        for at in range(indptr[ngram], indptr[ngram + 1]):
            prefetch(sums, indices[at + _AHEAD] * HALF)
            image = add_scaled(image, 1, load(sums, indices[at]))
        store(solution, ngram, add_product(load(solution, ngram), forwards, along))
        left = add_product(load(residual, ngram), backwards, image)
        store(residual, ngram, left)
        slopes = add_product(slopes, left, add_scaled(zeros(), scaling[ngram], left))
    store(slope, 0, slopes)


def spelling_step(layer: Layer, sizes: Sizes, earlier: Stack | None) -> Step:
    """From the top layer's SVD1 rows: the blended rows, `keys`, `ngram_vectors` and `agreements`.

    An update that has kept the context vectors keeps the spelling of the `earlier` model too.
    """

    def kept(stack: Stack) -> Stage | None:
        if not (earlier and layer.sweeps and layer.check_spelling):
            return None
        old, new = (each.top.stages["svd"].summary["context_tokens"] for each in (earlier, stack))
        return earlier.top.stages["spelling"] if old == new else None

    def write(writer: StageWriter, stack: Stack) -> Summary:
        words, spelled = stack.vocabulary.array("words"), kept(stack)
        keys = spelled.array("keys")[:] if spelled else _choose_keys(writer, words)
        writer.write("keys", keys, ("ngram",))
        rows, shape = stack.top.unrotated.array("matrix"), (stack.rows, stack.width)
        step = min(writer.budget.rows(*shape), _TASK_ROWS)
        ranges = even_ranges(stack.rows, step)
        features = {start: writer.scratch.part(f"features-{start}") for start, _ in ranges}
        blocks = [(words, rows, start, stop, features[start]) for start, stop in ranges]
        run_blocks(writer, "features", _write_features, blocks, shared(keys))

        vectors = writer.create(
            "ngram_vectors", (len(keys), shape[1]), "float16", ("ngram", "dimension"), _CHUNK_ROWS
        )
        counts = stack.vocabulary.array("counts")[:]
        if earlier and spelled:
            agreements = _carry_over(earlier, stack, vectors)
        else:
            fitted = [part for start, part in features.items() if start < _MOST_FITTED]
            agreements = _fit(writer, fitted, counts, vectors, layer.check_spelling)
        writer.write("agreements", agreements, ("word",))
        ngram_ranges = even_ranges(len(vectors), _TASK_ROWS)
        read = [task(vectors.__getitem__, slice(*each)) for each in ngram_ranges]
        blending = task(_Blending.of, counts, agreements, after=read)
        blend = functools.partial(_blend, layer, rows, features)
        write_matrix(writer, from_ranges(blend, ranges, stack.width, blending))
        return {"ngrams": len(keys)}

    def attach(stack: Stack, spelled: Stage) -> Stack:
        return stack.with_stages(unspelled=stack.top.unrotated, spelling=spelled, svd1=spelled)

    words, dim = sizes.words, sizes.width
    fitted, ngrams = min(words, _MOST_FITTED), min(3 * words, _MOST_NGRAMS)
    # G in two copies, and the strips of conjugate gradients; or A in two precisions.
    fitting = 2 * 5 * _NGRAMS_IN_A_WORD * fitted + 4 * HALF * (5 * fitted + 3 * ngrams)
    disk = words * (8 * _NGRAMS_IN_A_WORD + 2 * 4 * dim) + 2 * 2 * ngrams * dim
    state = max(fitting, 6 * ngrams * dim)
    return Step(
        kind="spelling",
        parents=lambda stack: [stack.top.unrotated, kept(stack)],
        parameters={"weight": layer.spelling, "checked": layer.check_spelling},
        footprint=Footprint("spelling", state, disk=disk, remedy=SMALLER_VECTORS, blocks=5),
        write=write,
        attach=attach,
        revision=4,
    )


def _choose_keys(writer: StageWriter, words: StoredArray) -> Array:
    ranges = even_ranges(min(len(words), _MOST_FITTED), BATCH)
    counted = [task(_count_holders, words, start, stop) for start, stop in ranges]
    [(keys, holders)] = compute([tree(counted, _add_holders)])
    common = holders >= _LEAST_WORDS
    return np.sort(keys[common][np.argsort(-holders[common], kind="stable")[:_MOST_NGRAMS]])


def _count_holders(words: StoredArray, start: int, stop: int) -> tuple[Array, Array]:
    return np.unique(ngram_keys(words[start:stop].tolist())[1], return_counts=True)


def _add_holders(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    keys, holders = (np.concatenate(each) for each in zip(first, second, strict=True))
    order = np.argsort(keys, kind="stable")  # which only has to merge two sorted runs
    starts = np.flatnonzero(np.diff(keys[order], prepend=~keys[order[:1]]))
    return keys[order[starts]], np.add.reduceat(holders[order], starts)


def _write_features(
    keys: Array, words: StoredArray, rows: StoredArray, start: int, stop: int, output: Part
) -> None:
    holds = ngram_matrix(words[start:stop].tolist(), keys)
    targets = np.pad(normalize_rows(rows[start:stop]), ((0, 0), (0, -rows.shape[1] % HALF)))
    strips = targets.reshape(stop - start, -1, HALF).swapaxes(0, 1)
    output.write(indptr=holds.indptr, indices=holds.indices, data=holds.data, strips=strips)


def _read_features(part: Part, ngrams: int) -> Sparse:
    with part.reading() as read:
        arrays = read("data"), read("indices"), read("indptr")
    return scipy.sparse.csr_matrix(arrays, (len(arrays[2]) - 1, ngrams))


def _fit(
    writer: StageWriter, features: list[Part], counts: Array, vectors: StoredArray, check: bool
) -> Array:
    """Fill `vectors`, and return each word's agreement, or NaN if the fit has not seen the word.

    Each dimension is a regression of its own, so a task takes all words and a strip of dimensions.
    """
    (ngrams, dim), agreements = vectors.shape, np.full(len(counts), np.nan, np.float32)
    if not ngrams:
        return agreements
    strips = range(-(-dim // HALF))
    jobs: list[tuple[int, int | None]] = [(strip, None) for strip in strips]
    jobs += itertools.product(strips[: _CHECKED // HALF], range(_FOLDS * check))
    parts = [writer.scratch.part(f"fit-{number}") for number in range(len(jobs))]
    blocks = [(features, *job, part) for job, part in zip(jobs, parts, strict=True)]
    weights = np.log1p(counts[:_MOST_FITTED], dtype=np.float32)
    holders = task(_holders, features, len(weights), ngrams)
    run_blocks(writer, "fit", _fit_strip, blocks, holders, shared(weights / weights.mean()))
    joins = [(parts[: len(strips)], vectors, *each) for each in even_ranges(ngrams, _TASK_ROWS)]
    run_blocks(writer, "join", _join_strips, joins)
    for fold in range(_FOLDS * check):
        sums = sum(part.read("sums") for part in parts[len(strips) + fold :: _FOLDS])
        agreements[fold:_MOST_FITTED:_FOLDS] = _cosines(np.asarray(sums))
    return agreements


def _holders(parts: list[Part], words: int, ngrams: int) -> Holders:
    holds = scipy.sparse.vstack([_read_features(part, ngrams).astype(bool) for part in parts])
    holds.resize(words, ngrams)
    values = np.diff(holds.indptr).clip(1) ** np.float32(-0.5)
    by_ngram = holds.tocsc()
    indices = np.pad(by_ngram.indices, (0, int(_AHEAD))).astype(np.uint32)
    return Holders(by_ngram.indptr.astype(np.uint64), indices, values.astype(np.float32))


def _fit_strip(
    holders: Holders,
    weights: Array,
    features: list[Part],
    strip: int,
    fold: int | None,
    output: Part,
) -> None:
    """Fit some dimensions. With a fold, fit them on the other words, and predict the fold's."""
    targets = np.vstack([part.read("strips", strip, strip + 1)[0] for part in features])
    targets = targets[: len(weights)]
    if fold is None:
        vectors, _ = ridge_regression(holders, weights, targets, _STEPS)
        output.write(strip=vectors.astype(np.float16))
    else:
        is_seen = np.arange(len(weights)) % _FOLDS != fold
        _, fitted = ridge_regression(holders, weights * is_seen, targets, _FOLD_STEPS)
        output.write(sums=_products(fitted[fold::_FOLDS], targets[fold::_FOLDS]))


def _products(first: Array, second: Array) -> Array:
    """3 × n: the sums that the rows' cosines are made of."""
    pairs = (first, second), (first, first), (second, second)
    return np.array([np.einsum("ij,ij->i", *pair) for pair in pairs])


def _cosines(products: Array) -> Array:
    return _ratio(products[0], np.sqrt(products[1] * products[2]))


def _join_strips(parts: list[Part], vectors: StoredArray, start: int, stop: int) -> None:
    joined = np.hstack([part.read("strip", start, stop) for part in parts])
    vectors.write(start, joined[:, : vectors.shape[1]])


def _carry_over(earlier: Stack, stack: Stack, vectors: StoredArray) -> Array:
    """As `_fit`, from the earlier model's spelling. A refined layer's axes turn a little."""
    stages = earlier.top.stages
    turn = turn_onto(earlier.with_stages(svd1=stages["unspelled"]), stack).T.astype(np.float32)
    old = stages["spelling"].array("ngram_vectors")
    ranges = even_ranges(len(old), _TASK_ROWS)
    compute([task(_turn_vectors, old, turn, vectors, *each) for each in ranges])
    places = new_ranks(stack.vocabulary, earlier.vocabulary)
    return np.where(places < 0, np.nan, stages["spelling"].array("agreements")[:][places.clip(0)])


def _turn_vectors(old: StoredArray, turn: Array, new: StoredArray, start: int, stop: int) -> None:
    new.write(start, (old[start:stop].astype(np.float32) @ turn).astype(np.float16))


class _Blending(NamedTuple):
    vectors: Array
    counts: Array
    agreements: Array
    trust: float

    @classmethod
    def of(cls, counts: Array, agreements: Array, *vector_blocks: Array) -> "_Blending":
        """Spelling is trusted as far as it predicts the words whose uses are well known."""
        telling = agreements[(counts >= _WELL_KNOWN_USES) & ~np.isnan(agreements)]
        mean = float(telling.sum()) / max(len(telling), 1)
        trust = float(np.clip(mean / _FULLY_TRUSTED, 0, 1)) ** 8
        return cls(np.concatenate(vector_blocks, dtype=np.float32), counts, agreements, trust)


def _blend(
    layer: Layer,
    unspelled: StoredArray,
    features: dict[int, Part],
    blending: _Blending,
    start: int,
    stop: int,
) -> Array:
    """Each row keeps its length. A row of zeros becomes its spelled vector."""
    rows, counts = unspelled[start:stop], blending.counts[start:stop]
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    holds = _read_features(features[start], len(blending.vectors))
    rows, spelled = normalize_rows(rows), normalize_rows(holds @ blending.vectors)
    if layer.check_spelling:
        agreements = blending.agreements[start:stop]
        unseen = _cosines(_products(rows[:, :_CHECKED], spelled[:, :_CHECKED]))
        agreements = np.where(np.isnan(agreements), unseen, agreements)
        agreed = np.clip((agreements - _DOUBTED * (1 - blending.trust)) / _FULL_AGREEMENT, 0, 1)
        # A word that is rare in a large corpus is mostly made of parts. In a small one, a word
        # with as few uses is a common word, whose letters say little.
        rareness = np.minimum(np.arange(start, stop) / _RARE_RANK, 1)
        shares = _FULL_SHARE * blending.trust * agreed + rareness * _FEW_USES / counts
    else:
        shares = 1 + _UNCHECKED_FEW_USES / counts
    shares = np.where(lengths > 0, layer.spelling * shares[:, None], 1).astype(np.float32)
    blended: Array = normalize_rows(rows + shares * spelled)
    return blended * np.where(lengths > 0, lengths, 1)
