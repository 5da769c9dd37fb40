"""Weighted text vectors and vectors from uses, written plainly. Nothing comes from the package."""

from collections import Counter

import numpy as np


def unit(vector):
    length = np.linalg.norm(vector)
    return vector / length if length else vector


def word_weights(corpus, scale):
    counts = Counter(word for line in corpus for word in line)
    return {word: scale / (scale + count / counts.total()) for word, count in counts.items()}


def weighted_vectors(corpus, vectors, texts, spelled=None):
    """`corpus` and `texts` hold token lists. `vectors` and `spelled` map words to vectors."""
    weights = word_weights(corpus, 1e-3)
    spelled = spelled or {}

    def mean(tokens):
        usable = [(weights[t], vectors[t]) for t in tokens if t in vectors and vectors[t].any()]
        usable += [(1, spelled[t]) for t in tokens if t in spelled]
        if not usable:
            return None
        return sum(w * v.astype(float) for w, v in usable) / sum(w for w, _ in usable)

    centre = mean([word for line in corpus for word in line if word in vectors])
    means = map(mean, texts)
    return np.array([0 * centre if each is None else unit(each - centre) for each in means])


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
