"""Weighted text vectors and vectors from uses, written plainly. Nothing comes from the package."""

import unicodedata
from collections import Counter

import numpy as np


def unit(vector):
    length = np.linalg.norm(vector)
    return vector / length if length else vector


def word_weights(corpus, scale):
    counts = Counter(word for line in corpus for word in line)
    return {word: scale / (scale + count / counts.total()) for word, count in counts.items()}


def has_content(word):
    return any(unicodedata.category(char).startswith(("L", "N", "So")) for char in word)


def weighted_vectors(corpus, vectors, texts, spelled=None, whiten=True):
    """`corpus` and `texts` hold token lists. `vectors` and `spelled` map words to vectors."""
    weights = word_weights(corpus, 1e-3)
    spelled = spelled or {}

    def usable(tokens):
        tokens = [t for t in tokens if has_content(t) or not whiten]
        found = [(weights[t], vectors[t]) for t in tokens if t in vectors and vectors[t].any()]
        return found + [(1, spelled[t]) for t in tokens if t in spelled]

    masses, rows = zip(*usable(w for line in corpus for w in line if w in vectors), strict=True)
    centre = np.average(np.array(rows, float), axis=0, weights=masses)
    turn = np.eye(len(centre))
    if whiten:
        directions, variances, _ = np.linalg.svd(np.cov(np.transpose(rows), aweights=masses))
        level = variances[min(15, np.sum(variances > 1e-5 * variances[0]) // 4)]
        turn = directions * (level / np.maximum(variances, level)) ** 0.75 @ directions.T
    sums = [sum((w * (v - centre) for w, v in usable(text)), 0 * centre) for text in texts]
    return np.array([unit(each @ turn) for each in sums])


def uses_of(run, lines):
    return [
        (line, start)
        for line in lines
        for start in range(len(line))
        if tuple(line[start : start + len(run)]) == tuple(run)
    ]


def context_sum(run, uses, vectors, weights):
    total = np.zeros(len(next(iter(vectors.values()))))
    for line, start in uses:
        stop = start + len(run)
        for side in (line[:start][::-1], line[stop:]):
            for distance, word in enumerate(side[:5], 1):
                if word in vectors and (word,) != tuple(run):
                    total += weights[word] / distance * vectors[word]
    return unit(total)


def use_map(corpus, vectors):
    weights, uses = word_weights(corpus, 1e-2), {word: [] for word in vectors}
    for line in corpus:
        for place, word in enumerate(line):
            uses.get(word, []).append((line, place))
    taken = {w: found[:: -(-len(found) // 30)] for w, found in uses.items() if len(found) >= 5}
    sums = np.array([context_sum([w], found, vectors, weights) for w, found in taken.items()])
    targets = np.array([unit(vectors[word]) for word in taken])
    identity = np.eye(sums.shape[1])
    return np.linalg.lstsq(np.vstack([sums, identity]), np.vstack([targets, identity]))[0]


def vector_from_uses(run, texts, corpus, vectors, matrix):
    weights = word_weights(corpus, 1e-2)
    return unit(context_sum(run, uses_of(run, texts), vectors, weights) @ matrix)
