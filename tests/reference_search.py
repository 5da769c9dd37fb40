"""The ranking of docs/guides/search.md, plainly and over every text, without the package."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np


def scores(texts, vectors, query, direction):
    """Each text's score. `texts` and `query` are lists of stems, and the vectors have length 1."""
    mean_length = np.mean([len(text) for text in texts])
    holders = Counter(stem for text in texts for stem in set(text))

    def rarity(stem):
        return math.log(1 + (len(texts) - holders[stem] + 0.5) / (holders[stem] + 0.5))

    def bm25(*phrase):
        counts = [list(pairwise(t) if phrase[1:] else zip(t)).count(phrase) for t in texts]
        damping = [1.2 * (0.25 + 0.75 * len(text) / mean_length) for text in texts]
        return sum(map(rarity, phrase)) * 2.2 * np.array(counts) / np.add(counts, damping)

    def fused(by_words, towards):
        cosines = np.maximum(vectors @ towards, 0)
        return 0.8 * by_words / by_words.max() + 0.2 * cosines / cosines.max()

    by_words = sum(map(bm25, query)) + 0.15 * sum(bm25(*pair) for pair in pairwise(query))
    first = fused(by_words, direction)
    best = np.argsort(-first, kind="stable")[:10]
    weights = np.exp(first[best] / 0.1) / np.exp(first[best] / 0.1).sum()
    telling = Counter()
    for row, weight in zip(best, weights, strict=True):
        for stem in texts[row]:
            telling[stem] += weight * rarity(stem) / len(texts[row])
    heaviest = sorted(((round(weight, 12), stem) for stem, weight in telling.items()))[-30:]
    feedback = sum(weight * bm25(stem) for weight, stem in heaviest) / sum(w for w, _ in heaviest)
    by_words = 0.6 * by_words / len(query) + 0.4 * feedback
    return fused(by_words, direction + 2 * weights @ vectors[best])
