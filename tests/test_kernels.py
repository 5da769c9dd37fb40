"""Each fast kernel against the plain reference."""

import itertools
from collections import Counter

import llvmlite.binding as llvm
import numpy as np
import pytest
import reference
import reference_documents
import reference_paper
import reference_words
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from gramfold import Recipe
from gramfold import diagnostics as thresholds
from gramfold._fit import phrases
from gramfold._fit.count_kernels import _lowest_bit
from gramfold._fit.refine.kernels import (
    FixedAxes,
    FixedSide,
    GroupTotals,
    VectorSums,
    cells_of,
    solve_rows,
    unpack,
)
from gramfold._fit.terms import TermFinder, sample_uses
from gramfold._linalg import kernels as gram
from gramfold._linalg import kernels as sparse
from gramfold._linalg import lanes, rotations
from gramfold._linalg.jit import inner
from gramfold._model import kernels as pair_gram
from gramfold._model.contexts import context_groups
from gramfold._text.kernels import count_words, intern, paginate, ranks_in, split_block
from gramfold._text.tokenizers import UNKNOWN, CaseVariants, TextRules, variants_of

AWKWARD = "\ufe0f👍中 \n\r\t\x85\xa0\u2028\x0c\x1c\0'’-"
AWKWARD += "\u200c\u200d\ufeffİIıΣσςaé\u0301\u0307\u093e\u094dक1."
UNICODE = st.text(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=60)


@settings(max_examples=400)
@given(UNICODE, st.sampled_from(["words", "whitespace", "chars"]), st.booleans())
def test_tokenisers_equal_the_reference_on_any_unicode(text, tokenizer, keep_case):
    rules = TextRules(tokenizer, keep_case)
    expected = reference.sentences(text, tokenizer=tokenizer, keep_case=keep_case)
    block = text.replace("\r\n", "\n").encode()
    (ids, listed), found = split_block(block, rules), count_words(block, rules)
    words, lines = listed.decode().split("\n"), [[]]
    for each in ids:
        lines.append([]) if each < 0 else lines[-1].append(words[each])
    assert lines == expected
    tokens = [token for line in expected for token in line]
    assert dict(zip(words, found.counts, strict=False)) == Counter(tokens)
    assert rules.tokenize(text) == tokens


@pytest.mark.parametrize(
    "tokenizer", ["standard", "turkish", "whitespace", "chars", "words", "prose", "icu", "treebank"]
)
def test_runs_that_skip_the_rules_get_their_tokens(tokenizer):
    parts = ["I", "3", "in", "www.", "http:", "/", "@", "'", "-", "é", *'.,;:!?()"']
    chosen = np.random.default_rng(0).choice([*parts, *[""] * 5], (6000, 5))
    text, rules = " ".join(map("".join, chosen)), TextRules(tokenizer)
    ids, listed = split_block(text.encode(), rules)
    words = listed.decode().split("\n")
    assert [words[each] for each in ids] == rules.tokenize(text)


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens"),
    [
        ("words", "Don’t re-use it, 'ok'?", "don't re-use it , ' ok ' ?"),
        (
            "words",
            "İSTANBUL'da हिन्दी தமிழ் می\u200cخواهم مُحَمَّد",
            "istanbul'da हिन्दी தமிழ் می\u200cخواهم مُحَمَّد",
        ),
        ("whitespace", "<unk> #x a\x1cb\xa0c", "<unk> #x a\x1cb c"),
        ("chars", "中文 e\u0301\u200b", "中 文 é"),
    ],
)
def test_text_rules(tokenizer, text, tokens):
    assert TextRules(tokenizer).tokenize(text) == tokens.split(" ")


SHORT_WORDS = st.text("ab\x00é", min_size=1, max_size=9)


@given(st.lists(SHORT_WORDS, unique=True), st.lists(SHORT_WORDS))
def test_ranks_are_places_in_the_vocabulary(vocabulary, others):
    words = [*others, *reversed(vocabulary)]
    listed = ("".join(f"{word}\n" for word in each).encode() for each in (vocabulary, words))
    expected = [vocabulary.index(word) if word in vocabulary else UNKNOWN for word in words]
    assert ranks_in(*listed).tolist() == expected


def test_the_word_table_grows_past_its_first_size():
    words = [b"%d" % number for number in range(300_000)]
    ids, distinct, _ = intern(b" ".join(words + words))
    assert distinct.split() == words
    assert (ids == np.tile(np.arange(len(words)), 2)).all()


@given(st.lists(st.sampled_from([-3, -1, *range(12)]), max_size=60), st.integers(1, 6))
def test_pages_give_back_the_ids_and_count_them(ids, most):
    new_ids, old_ids, counts, ends = paginate(np.array(ids, np.int32), 12, most)
    restored = []
    for (start, first), (stop, last) in itertools.pairwise([(0, 0), *ends]):
        words = old_ids[first:last].tolist()
        page = [words[each] if each >= 0 else each for each in new_ids[start:stop].view(np.int16)]
        assert len(words) <= most
        assert dict(zip(words, counts[first:last], strict=True)) == Counter(
            each for each in page if each >= 0
        )
        restored += page
    assert restored == ids


def test_the_hash_is_pinned():
    # Changing it would change every sample that was ever drawn.
    assert reference.seeded_hash(0, []) == 0xE220A8397B1DCDAF  # SplitMix64's first output
    for seed, expected in ((0, 0x1467336EDB962514), (7, 0x19EA39DD3E86F88E)):
        assert phrases.hash_ngrams(np.array([[1, 2, 3]], np.int32), seed)[0] == expected
        assert reference.seeded_hash(seed, [1, 2, 3]) == expected


def test_ngrams_that_share_a_hash_stay_distinct(monkeypatch):
    monkeypatch.setattr(phrases, "hash_ngrams", lambda rows, _: rows.sum(1).astype(np.uint64))
    ngrams = np.random.default_rng(0).integers(0, 4, (500, 3), dtype=np.int32)
    found = phrases.add_ngrams([phrases.Ngrams(ngrams, np.ones(500, int))], 0)
    expected = sorted(set(map(tuple, ngrams)), key=lambda row: (sum(row), row))
    assert list(map(tuple, found.ids)) == expected
    assert found.counts.tolist() == [Counter(map(tuple, ngrams))[row] for row in expected]


def test_long_ngrams_of_large_ids_do_not_overflow():
    ids = np.r_[2**31 - 1 - np.arange(30) % 11].astype(np.int32)
    found = phrases.ngrams_up_to(ids, 9, 0, np.uint64(2**64 - 1))
    distinct = phrases.add_ngrams([phrases.Ngrams(found, np.empty(0))], 0).ids
    assert (distinct == reference.sample([ids.tolist()], 9, 99)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns", "width"), [(1, 1, 1), (70, 5000, 32), (2100, 40, 45)])
def test_sparse_products(rows, columns, width, dtype):
    random = np.random.default_rng(0)
    matrix = random.random((rows, columns)) * (random.random((rows, columns)) < 0.2)
    block, panel = scipy.sparse.csr_matrix(matrix, dtype=dtype), random.random((columns, width))
    for row in range(rows):  # SciPy allows a row's columns in any order
        entries = slice(*block.indptr[row : row + 2])
        block.indices[entries], block.data[entries] = (
            block.indices[entries][::-1],
            block.data[entries][::-1],
        )
    product = sparse.multiply(block, panel.astype(dtype))
    np.testing.assert_allclose(product, matrix @ panel, rtol=1e-5)
    image = sparse.gram_multiply(block, panel.astype(dtype))
    np.testing.assert_allclose(image, matrix.T @ matrix @ panel, rtol=1e-4)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("density", [0, 0.07, 1])
@pytest.mark.parametrize("shape", [(1, 1), (700, 75), (3, 300)])
def test_gram_of_a_block(shape, density, kind):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=shape) * (random.random(shape) < density)).astype(np.float32)
    expected = matrix.astype(float).T @ matrix.astype(float)
    np.testing.assert_allclose(gram.block_gram(kind(matrix)), expected, atol=1e-11)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("span", [2, 3, 5])
def test_gram_from_word_pairs(span, kind):
    random = np.random.default_rng(span)
    table = (random.random((30, 7)) * (random.random((30, 7)) < 0.5)).astype(np.float32)
    ngrams = random.integers(0, 30, (400, span), dtype=np.int32)
    rows = reference.side_by_side(table.astype(float), ngrams)
    np.testing.assert_allclose(pair_gram.ngram_gram(ngrams, kind(table)), rows.T @ rows, rtol=1e-12)
    shares = [pair_gram.ngram_gram(ngrams, kind(table), share, 40) for share in range(40)]
    np.testing.assert_allclose(sum(shares), rows.T @ rows, rtol=1e-12)


@given(st.integers(0, 10**6), st.integers(2, 30))
def test_the_best_threshold_is_the_best(seed, count):
    random = np.random.default_rng(seed)
    rows, labels = random.integers(0, 5, (count, 3)).astype(np.float32), random.random(count) < 0.4
    rule = thresholds.best_rule(rows, labels)
    assert rule.score == pytest.approx(reference.best_threshold_accuracy(rows, labels))
    assert (rule.predict(rows) == labels).mean() == pytest.approx(rule.score)


def test_varimax_matches_kaisers_method():
    random = np.random.default_rng(0)
    rows = reference.normalise(random.laplace(size=(600, 6)) ** 3 @ random.normal(size=(6, 6)))
    found = rotations.varimax(rows)
    ours, theirs = rows @ found.matrix, reference.varimax(rows)
    cosines = reference.normalise(ours.T) @ reference.normalise(theirs.T).T
    assert found.converged
    assert np.abs(cosines).max(axis=1).min() > 0.999999
    np.testing.assert_allclose(ours @ ours.T, rows @ rows.T, atol=1e-10)


def use_every_intrinsic(floats, codes, bits):
    lanes.prefetch(codes, bits)
    held = lanes.add_scaled(lanes.load(floats, 0), floats[1], lanes.load(codes, 0))
    lanes.store(floats, 0, lanes.divide(lanes.add_product(lanes.zeros(), held, held), held))
    return lanes.sum_each((held, held, held, held))[_lowest_bit(bits) & 3]


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "aarch64-unknown-linux-gnu"])
def test_the_handwritten_instructions_compile_for_arm(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine()
    except RuntimeError:
        pytest.skip("this build of llvmlite has no back end for Arm")
    kernel = inner(use_every_intrinsic)
    kernel.compile("(float32[::1], int16[::1], int64)")
    module = llvm.parse_assembly(kernel.inspect_llvm(kernel.signatures[0]))
    module.triple, module.data_layout = triple, str(machine.target_data)
    instructions = machine.emit_assembly(module)
    assert all(each in instructions for each in ("fmla", "scvtf", "prfm"))


def dense_cells(cells):
    weights, targets = np.empty((2, cells.nnz), np.float32)
    unpack(cells.data, weights.view(np.uint32), targets)
    layout = (cells.indices, cells.indptr)
    return [
        scipy.sparse.csr_matrix((v, *layout), cells.shape).toarray() for v in (weights, targets)
    ]


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([1, 31, 32, 70]), st.sampled_from([1, 1.4]))
def test_cells_and_one_solve_match_the_reference(seed, dim, stride):
    check_one_solve(seed, dim, stride, columns=75, loss_error=1e-3)


@pytest.mark.parametrize("dim", [1, 17, 70])
def test_long_rows_match_the_reference(dim):
    # Their curvature comes from a sample of their cells, so their loss is an estimate.
    weights = check_one_solve(0, dim, 1.4, columns=1075, loss_error=3e-2)
    assert np.count_nonzero(weights[-1]) > 800


def check_one_solve(seed, dim, stride, columns, loss_error):
    random = np.random.default_rng(seed)
    # Rows of every length, with counts from far below the floor to far above the cap.
    counts = np.exp(random.uniform(0, 13, (9, columns))).astype(np.int32)
    counts *= random.random(counts.shape) < np.linspace(0, 1, 9)[:, None]
    totals = GroupTotals(counts.sum(axis=0, dtype=float), 60, 0.5)
    rows = cells_of([scipy.sparse.csr_matrix(counts)], [totals])
    cells = scipy.sparse.csr_matrix((rows.cells, rows.indices, rows.indptr), counts.shape)
    f, t = dense_cells(cells)
    expected_f, expected_t, a, b = reference_words.cells([(counts / 60, 0.5)])
    np.testing.assert_allclose(rows.masses, (counts.sum(axis=1) / 60) ** 0.6)
    np.testing.assert_array_equal(rows.column_lengths, (expected_f > 0).sum(axis=0))
    np.testing.assert_allclose(f, expected_f, rtol=2**-8)
    np.testing.assert_allclose(t, expected_t, atol=5e-4)

    x, y = (random.standard_normal((rows, dim)).astype(np.float32) for rows in counts.shape)
    turns = np.eye(dim) / 2, np.eye(dim) * 2
    moments, blocks = VectorSums.of(y, b), [y[:40], y[40:]]
    axes = FixedAxes.of(moments, turns, 3)
    fixed = FixedSide(axes, *map(axes.codes, blocks))
    decoded = fixed.codes @ np.linalg.pinv(axes.fixed.astype(float))
    np.testing.assert_allclose(decoded, y, atol=5e-4)
    found, loss = solve_rows(rows[:3], a, x, fixed, stride, 2)
    expected = reference_words.solve(f, t, a, b, x / 2.0, y * 2.0, 3, stride, rounded=decoded * 2)
    np.testing.assert_allclose(found / 2, expected, atol=3e-4)
    expected_loss = reference_words.loss(f, t, a, b, expected, y * 2.0, 3)
    assert loss + axes.penalty == pytest.approx(expected_loss, rel=loss_error)
    return f


@given(
    st.lists(st.integers(-2, 2), max_size=30),
    st.lists(
        st.lists(st.integers(0, 2), min_size=2, max_size=4).map(tuple), min_size=1, unique=True
    ),
    st.integers(0, 30),
)
def test_the_finder_finds_every_use_once(ids, terms, cut):
    finder, array = TermFinder(terms), np.array(ids, np.int32)
    cut = min(cut, len(ids))
    parts = [finder.uses(array, 0, cut, 0), finder.uses(array, cut, len(ids), 0)]
    counts = np.bincount(sample_uses(parts).terms, minlength=len(terms))
    assert counts.tolist() == [len(reference_documents.uses_of(term, [ids])) for term in terms]


@pytest.mark.parametrize(
    ("word", "shape", "suffix"),
    [
        ("Walking", "Aa", "king"),
        ("МОСКВА", "A", "сква"),
        ("3.14", "0.0", "3.14"),
        ("well-known", "a-a", "nown"),
        ("किताबें", "x", "ाबें"),
        ("２０年", "0x", "２０年"),
        ("a1" * 10**5, "a0a0a0", "a1a1"),
    ],
    ids=range(7),
)
def test_features_in_any_script(word, shape, suffix):
    _, suffixes, shapes = context_groups(Recipe.load("syntax"), words=10)
    assert shapes.features(word) == [f"shape {shape}"]
    assert suffixes.features(word)[-1] == f"-{suffix}"


@given(st.lists(st.text("aAbB", min_size=1, max_size=3), min_size=1, unique=True))
def test_every_variant_comes_once(words):
    heads = CaseVariants(words).heads
    wanted = np.unique(heads)[::2]
    found = []
    for ranks, sources in variants_of(heads, wanted):
        assert len(set(sources)) == len(sources)
        found += zip(ranks.tolist(), wanted[sources].tolist(), strict=True)
    lowered = [word.lower() for word in words]
    pairs = [(rank, lowered.index(word)) for rank, word in enumerate(lowered)]
    assert sorted(found) == [pair for pair in pairs if pair[1] in wanted]


def mixed_topics(seed, rows=1500, dim=8):
    """Rows that are each large on one of `dim` axes, seen through a random rotation."""
    random = np.random.default_rng(seed)
    sparse = np.eye(dim)[random.integers(dim, size=rows)] + random.normal(0, 0.15, (rows, dim))
    return reference.normalise(sparse) @ np.linalg.qr(random.normal(size=(dim, dim)))[0]


@pytest.mark.parametrize("seed", range(3))
def test_fast_varimax_finds_the_axes_of_kaisers_method(seed):
    rows = mixed_topics(seed)
    ours, theirs = rows @ rotations.fast_varimax(rows).matrix, reference.varimax(rows, sweeps=20)
    cosines = reference.normalise(ours.T) @ reference.normalise(theirs.T).T
    assert np.abs(cosines).max(axis=1).min() > 0.9999
    assert (ours.max(axis=0) > -ours.min(axis=0)).all()
    assert (np.diff((ours**2).sum(axis=0)) <= 0).all()


@pytest.mark.parametrize(
    "rows",
    [np.zeros((5, 3)), np.ones((5, 3)), np.ones((1, 1)), np.eye(4)[:2], 1e-30 * mixed_topics(0)],
    ids=["zeros", "rank one", "one value", "fewer rows than columns", "tiny"],
)
def test_degenerate_rows_lose_nothing(rows):
    matrix = rotations.fast_varimax(rows).matrix
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(len(matrix)), atol=1e-12)
    assert np.linalg.cond(rotations.oblique(rows).matrix) < 20


def test_oblique_axes_lean_towards_their_rows():
    rows = mixed_topics(0, rows=300, dim=103)
    expected = rotations.fast_varimax(rows).matrix
    expected[:, :100] = reference_paper.leaning_axes(rows, expected[:, :100])
    np.testing.assert_allclose(rotations.oblique(rows).matrix, expected, atol=1e-12)
