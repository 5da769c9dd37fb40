"""Both sources, plainly and in memory: the specification that every fast path is held to.

Nothing here imports gramfold.
"""

import math
import re
import unicodedata
from collections import Counter

import numpy as np
import regex

WHITE_SPACE = set(
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009"
    "\u200a\u2028\u2029\u202f\u205f\u3000"
)
MASK = 2**64 - 1


def is_word_character(character):
    return bool(regex.match(r"[\p{L}\p{M}\p{N}]", character))


def is_visible(text):
    return bool(regex.search(r"[^\p{Cc}\p{Cf}]", text))


def split_words(run):
    run = run.replace("\u2019", "'")
    tokens, start = [], 0
    while start < len(run):
        stop = start + 1
        if is_word_character(run[start]):
            while True:
                ahead = stop
                while run[ahead : ahead + 1] in ("\u200c", "\u200d"):
                    ahead += 1
                if run[ahead : ahead + 1] in ("'", "-", "\u2010", "\u2011"):
                    ahead += 1
                if not is_word_character(run[ahead : ahead + 1]):
                    break
                stop = ahead + 1
        if is_visible(run[start]):
            tokens.append(run[start:stop])
        start = stop
    return tokens


def tokenize(line, tokenizer="whitespace", keep_case=False):
    line = unicodedata.normalize("NFC", line.replace("\ufeff", ""))
    if not keep_case:
        line = unicodedata.normalize("NFC", line.replace("İ", "i").lower())
    runs = [run for run in "".join(" " if c in WHITE_SPACE else c for c in line).split(" ") if run]
    if tokenizer == "words":
        return [token for run in runs for token in split_words(run)]
    if tokenizer == "chars":
        return [char for run in runs for char in regex.findall(r"\X", run) if is_visible(char)]
    return runs


def sentences(text, **rules):
    return [tokenize(line, **rules) for line in re.split("\r\n|\r|\n", text)]


def vocabulary(lines, min_count=1, max_vocab=None):
    counts = Counter(token for line in lines for token in line)
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
    return {word: counts[word] for word in words[:max_vocab]}


def to_ids(lines, words):
    rank = {word: index for index, word in enumerate(words)}
    return [[rank.get(token) for token in line] for line in lines]


def seeded_hash(seed, values):
    state = 0
    for value in (seed, *values):
        state = ((state ^ value) + 0x9E3779B97F4A7C15) & MASK
        state = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        state = ((state ^ (state >> 27)) * 0x94D049BB133111EB) & MASK
        state ^= state >> 31
    return state


def subsample(lines, counts, threshold, seed):
    total, index, kept = sum(map(len, lines)), 0, []
    if threshold * total < 1:
        return lines
    for line in lines:
        kept.append([])
        for word in line:
            chance = 1 if word is None else math.sqrt(threshold * total / counts[word])
            if (seeded_hash(seed, [index]) >> 11) / 2**53 < chance:
                kept[-1].append(word)
            index += 1
    return kept


def side_counts(lines, size, window=1, contexts=None, distances="flat", edges=False):
    """Left and right counts. With edges, a last column counts the place just outside the line."""
    contexts = min(contexts or size, size)
    left, right = np.zeros((2, size, contexts + edges), dtype=np.int64)
    for line in lines:
        for place, word in enumerate(line):
            for distance in range(1, window + 1) if word is not None else ():
                weights = {"flat": 1, "linear": window - distance + 1, "harmonic": 2520 / distance}
                weight = round(weights[distances]) if window > 1 else 1
                for side, other in ((left, place - distance), (right, place + distance)):
                    if 0 <= other < len(line):
                        if line[other] is not None and line[other] < contexts:
                            side[word, line[other]] += weight
                    elif edges and other in (-1, len(line)):
                        side[word, contexts] += weight
    return left, right


def position_counts(lines, size, offset, contexts):
    counts = np.zeros((size, contexts), dtype=np.int64)
    for line in lines:
        for place, word in enumerate(line):
            other = line[place + offset] if 0 <= place + offset < len(line) else None
            if word is not None and other is not None and other < contexts:
                counts[word, other] += 1
    return counts


def normalise(matrix):
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.divide(matrix, norms, out=np.zeros(matrix.shape), where=norms > 1e-10)


def tfidf(counts):
    idf = np.log(len(counts) / np.maximum((counts > 0).sum(axis=0), 1))
    return np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0) * idf


def ppmi(counts, smoothing=1.0, shift=1.0):
    rows, columns = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) ** float(smoothing)
    with np.errstate(divide="ignore", invalid="ignore"):
        pmi = np.log(counts * columns.sum() / (rows * columns)) - np.log(shift)
    return np.where(counts > 0, np.maximum(pmi, 0), 0)


def cca(counts, smoothing=0.75):
    rows, columns = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        weighted = np.sqrt(counts) / (rows**0.25 * columns ** (smoothing / 4))
    return np.where(counts > 0, weighted, 0)


def word_table(lines, size):
    return np.hstack([normalise(tfidf(side)) for side in side_counts(lines, size, contexts=250)])


def sample(lines, span, size, seed=0):
    ngrams = {tuple(line[i : i + span]) for line in lines for i in range(len(line) - span + 1)}
    known = [ngram for ngram in ngrams if None not in ngram]
    return np.array(sorted(known, key=lambda ngram: (seeded_hash(seed, ngram), ngram))[:size])


def most_frequent(lines, span, size, seed=0):
    counts = Counter(tuple(line[i : i + span]) for line in lines for i in range(len(line)))
    by_hash = list(map(tuple, sample(lines, span, None, seed).tolist()))
    chosen = set(sorted(by_hash, key=lambda ngram: -counts[ngram])[:size])
    return np.array([ngram for ngram in by_hash if ngram in chosen])


def svd(matrix, dim):
    """Singular values and signed right singular vectors (as rows)."""
    tall = len(matrix) > matrix.shape[1]
    _, values, vectors = np.linalg.svd(np.linalg.qr(matrix, mode="r") if tall else matrix)
    vectors = vectors[:dim]
    peaks = vectors[np.arange(dim), np.abs(vectors).argmax(axis=1)]
    return values[:dim], vectors * np.sign(peaks)[:, None]


def fit_layer(matrix, dim, second_svd=True):
    """Fit SVD1 (and SVD2), and return the layer as a function of its input."""
    first = svd(matrix, dim)[1].T
    second = svd(normalise(matrix @ first), dim)[1].T if second_svd else np.eye(dim)
    return lambda rows: normalise(normalise(rows @ first) @ second)


def side_by_side(table, ngrams):
    return table[ngrams].reshape(len(ngrams), -1)


def trigram_vectors(table, trigrams, architecture, dim=100):
    if architecture == "2layer":
        table = fit_layer(table, dim, second_svd=False)(table)
    inputs = side_by_side(table, trigrams)
    return fit_layer(inputs, dim)(inputs)


def varimax(matrix, sweeps=200):
    """Kaiser's original method: rotate one pair of columns at a time."""
    matrix, rows = matrix.copy(), len(matrix)
    for _ in range(sweeps):
        for i in range(matrix.shape[1]):
            for j in range(i):
                x, y = matrix[:, i].copy(), matrix[:, j].copy()
                u, v = x * x - y * y, 2 * x * y
                angle = 0.25 * math.atan2(
                    2 * (u @ v - u.sum() * v.sum() / rows),
                    u @ u - v @ v - (u.sum() ** 2 - v.sum() ** 2) / rows,
                )
                matrix[:, i] = x * math.cos(angle) + y * math.sin(angle)
                matrix[:, j] = y * math.cos(angle) - x * math.sin(angle)
    return matrix


def best_threshold_accuracy(rows, labels):
    best = 0.0
    for column in rows.T:
        for threshold in column:
            accuracy = np.mean((column > threshold) == labels)
            best = max(best, accuracy, 1 - accuracy)
    return best
