"""The choice of multi-word terms, written plainly. Nothing comes from the package."""

import math
from collections import Counter

import numpy as np


def automatic_terms(corpus):
    """The terms of a list of token lists, each with its count."""
    words = Counter(word for line in corpus for word in line)
    tokens = words.total()
    runs = Counter(
        tuple(line[start : start + length])
        for line in corpus
        for length in (2, 3)
        for start in range(len(line) - length + 1)
    )

    places = [word for line in corpus for word in (*line, None)]
    passages = [places[start : start + 500] for start in range(0, len(places), 500)]

    def least_count(word):
        counts = np.array([passage.count(word) for passage in passages])
        burstiness = (counts.var() - counts.mean()) / counts.mean() ** 2
        return min(50 * words[word] / tokens / max(burstiness, 0.8) ** 2, 0.5) * words[word]

    def passes(run, count):
        first, last = words[run[0]], words[run[-1]]
        association = math.log(count * tokens / (first * last)) / -math.log(count / tokens)
        return (
            all(any(letter.isalpha() for letter in word) for word in run)
            and run[0] != run[-1]
            and count >= max(5, round(math.sqrt(tokens) / 300))
            and association >= 0.4
            and count >= max(least_count(run[0]), least_count(run[-1]))
        )

    terms = {run: count for run, count in runs.items() if passes(run, count)}
    return {
        " ".join(run): count
        for run, count in terms.items()
        if not any(
            len(longer) == 3 and run in (longer[:2], longer[1:]) and terms[longer] >= 0.9 * count
            for longer in terms
        )
    }
