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
from gramfold._base.types import Array, Sparse
from gramfold._engine.arrays import StoredArray
from gramfold._engine.blocks import even_bounds, from_rows, shared, task, tree
from gramfold._engine.execute import compute
from gramfold._engine.memory import Footprint
from gramfold._engine.stage import Part, Stage, StageWriter
from gramfold._engine.workspace import row_ranges, run_blocks, write_rows
from gramfold._fit.steps import SMALLER_VECTORS, Sizes, Step, Summary
from gramfold._fit.update.alignment import turn_onto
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
from gramfold._model.ids import new_ranks
from gramfold._model.spelling import BATCH, ngram_keys, ngram_matrix
from gramfold._model.stack import Stack

_AHEAD = np.uint64(12)  # entries; enough to hide a fetch from memory

_MOST_FITTED = 2**18  # the most frequent words; rarer ones would add more noise than n-grams
_MOST_NGRAMS = 2**17  # those in the most words: 79 MB at 300 dimensions
_LEAST_WORDS = 2  # an n-gram of one word alone would only repeat that word's vector
_PENALTY, _STEPS = 1.0, 6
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
        ranges = row_ranges(writer, shape)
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
            agreements = _fit(writer, fitted, rows, counts, vectors, layer.check_spelling)
        writer.write("agreements", agreements, ("word",))
        read = from_rows(vectors, even_bounds(len(vectors), _TASK_ROWS))
        blend = functools.partial(_blend, layer, rows, features)
        write_rows(writer, shape, blend, task(_Blending.of, counts, agreements, after=[read]))
        return {"ngrams": len(keys)}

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
        parents=lambda stack: [stack.top.unrotated, kept(stack)],
        parameters={"weight": layer.spelling, "checked": layer.check_spelling},
        footprint=Footprint("spelling", state, disk=disk, remedy=SMALLER_VECTORS, blocks=5),
        write=write,
        attach=attach,
        revision=4,
    )


def _choose_keys(writer: StageWriter, words: StoredArray) -> Array:
    ranges = itertools.pairwise(even_bounds(min(len(words), _MOST_FITTED), BATCH))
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
    lengths = np.linalg.norm(rows[start:stop], axis=1)
    output.write(indptr=holds.indptr, indices=holds.indices, data=holds.data, lengths=lengths)


def _read_features(part: Part, ngrams: int) -> Sparse:
    with part.reading() as read:
        arrays = read("data"), read("indices"), read("indptr")
    return scipy.sparse.csr_matrix(arrays, (len(arrays[2]) - 1, ngrams))


def _fit(
    writer: StageWriter,
    features: list[Part],
    rows: StoredArray,
    counts: Array,
    vectors: StoredArray,
    check: bool,
) -> Array:
    """Fill `vectors`, and return each word's agreement, or NaN if the fit has not seen the word.

    Each dimension is a regression of its own, so a task takes all words and a few dimensions.
    """
    (ngrams, dim), agreements = vectors.shape, np.full(len(rows), np.nan, np.float32)
    if not ngrams:
        return agreements
    strips = list(itertools.pairwise(even_bounds(dim, LANES)))
    jobs: list[tuple[int, int, int | None]] = [(*strip, None) for strip in strips]
    jobs += [(*s, fold) for s in strips if check and s[0] < _CHECKED for fold in range(_FOLDS)]
    parts = [writer.scratch.part(f"fit-{number}") for number in range(len(jobs))]
    blocks = [(rows, *job, part) for job, part in zip(jobs, parts, strict=True)]
    run_blocks(writer, "fit", _fit_strip, blocks, task(_weighted, features, ngrams, counts))
    ranges = itertools.pairwise(even_bounds(ngrams, _TASK_ROWS))
    run_blocks(writer, "join", _join_strips, [(parts[: len(strips)], vectors, *r) for r in ranges])
    for fold in range(_FOLDS * check):
        sums = sum(part.read("sums") for part in parts[len(strips) + fold :: _FOLDS])
        agreements[fold:_MOST_FITTED:_FOLDS] = _cosines(np.asarray(sums))
    return agreements


def _weighted(parts: list[Part], ngrams: int, counts: Array) -> tuple[Sparse, Array]:
    """Gᵀ with each word weighted, and the factors that turn the words' rows into targets."""
    weights = np.log1p(counts[:_MOST_FITTED])
    roots, fitted = np.sqrt(weights / weights.mean()).astype(np.float32), len(weights)
    features = scipy.sparse.vstack([_read_features(part, ngrams) for part in parts], format="csr")
    features.resize(fitted, ngrams)
    features.data *= np.repeat(roots, np.diff(features.indptr))
    lengths = np.concatenate([part.read("lengths") for part in parts])[:fitted]
    return features.T.tocsr(), roots / np.where(lengths > 0, lengths, 1)


def _fit_strip(
    weighted: tuple[Sparse, Array],
    rows: StoredArray,
    first: int,
    last: int,
    fold: int | None,
    output: Part,
) -> None:
    """Fit some dimensions. With a fold, fit them on the other words, and predict the fold's."""
    by_ngram, factors = weighted
    targets = np.empty((len(factors), last - first), np.float32)
    for start, stop in itertools.pairwise(even_bounds(len(factors), rows.chunk_rows)):
        targets[start:stop] = rows[start:stop, first:last] * factors[start:stop, None]
    if fold is None:
        output.write(strip=ridge_regression(by_ngram, targets, _PENALTY, _STEPS).astype(np.float16))
        return
    unseen = np.arange(len(targets)) % _FOLDS == fold
    vectors = ridge_regression(by_ngram[:, ~unseen], targets[~unseen], _PENALTY, _FOLD_STEPS)
    output.write(sums=_products(by_ngram[:, unseen].T @ vectors, targets[unseen]))


def _products(first: Array, second: Array) -> Array:
    """3 × n: the sums that the rows' cosines are made of."""
    pairs = (first, second), (first, first), (second, second)
    return np.array([np.einsum("ij,ij->i", *pair) for pair in pairs])


def _cosines(products: Array) -> Array:
    return _ratio(products[0], np.sqrt(products[1] * products[2]))


def _join_strips(parts: list[Part], vectors: StoredArray, start: int, stop: int) -> None:
    vectors.write(start, np.hstack([part.read("strip", start, stop) for part in parts]))


def _carry_over(earlier: Stack, stack: Stack, vectors: StoredArray) -> Array:
    """As `_fit`, from the earlier model's spelling. A refined layer's axes turn a little."""
    stages = earlier.top.stages
    turn = turn_onto(earlier.with_stages(svd1=stages["unspelled"]), stack).T.astype(np.float32)
    old = stages["spelling"].array("ngram_vectors")
    ranges = itertools.pairwise(even_bounds(len(old), _TASK_ROWS) if len(old) else [])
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
    def of(cls, counts: Array, agreements: Array, vectors: Array) -> "_Blending":
        """Spelling is trusted as far as it predicts the words whose uses are well known."""
        telling = agreements[(counts >= _WELL_KNOWN_USES) & ~np.isnan(agreements)]
        mean = float(telling.sum()) / max(len(telling), 1)
        trust = float(np.clip(mean / _FULLY_TRUSTED, 0, 1)) ** 8
        return cls(vectors.astype(np.float32), counts, agreements, trust)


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
