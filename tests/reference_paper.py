"""Plain versions of the syntax recipe and the report's measures. Nothing of gramfold is used."""

import itertools
import re
from collections import Counter

import numpy as np


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def leaning_axes(rows, axes):
    """Each column of `axes`, turned towards the weighted mean of its positive rows."""
    leaning = []
    for axis in axes.T:
        members = np.average(rows, axis=0, weights=[max(row @ axis, 0) ** 2 for row in rows])
        leaning.append(unit(axis / 4 + unit(members - rows.mean(axis=0))))
    return np.array(leaning).T


def distance_ratio(vectors, coordinates, top=10):
    """With every word of a dimension's lower half as an intruder."""
    vectors, ratios = np.array([unit(vector) for vector in vectors]), []
    for column in coordinates.T:
        skew = ((column - column.mean()) ** 3).sum()
        ranked = vectors[np.argsort(-column if skew >= 0 else column)]
        within = [np.linalg.norm(a - b) for a, b in itertools.combinations(ranked[:top], 2)]
        across = [np.linalg.norm(a - b) for a in ranked[:top] for b in ranked[len(ranked) // 2 :]]
        ratios.append(np.mean(across) / np.mean(within))
    return np.mean(ratios)


def phrase_counts(text, span):
    lines = [line.split() for line in text.split("\n")]
    return Counter(
        " ".join(line[start : start + span])
        for line in lines
        for start in range(len(line) - span + 1)
    )


def suffixes(word):
    return [word.lower()[-length:] for length in range(1, 5) if length <= len(word)]


def shapes(word):
    """For ASCII words."""
    return [re.sub("[0-9]+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", word)))]


def syntax_table(lines, words, new_words, contexts, most_suffixes, most_shapes):
    """A row for each of the vocabulary's `words`, and then for each of `new_words`."""
    forms = [word.lower() for word in words]
    counts = {form: np.zeros((2, contexts + 1)) for form in forms}
    for line in lines:
        for left, word, right in zip([None, *line], line, [*line[1:], None], strict=False):
            for side, other in enumerate((left, right) if word in words else ()):
                if other is None:
                    counts[word.lower()][side, contexts] += 1
                elif other in words and forms.index(other.lower()) < contexts:
                    counts[word.lower()][side, forms.index(other.lower())] += 1

    def marks(features, most, word):
        commonest = Counter(each for known in words for each in features(known)).most_common(most)
        return unit(np.array([each in features(word) for each, _ in commonest], float))

    rows = []
    for word in [*words, *new_words]:
        sides = np.sqrt(counts.get(word.lower(), np.zeros((2, contexts + 1))))
        strings = marks(suffixes, most_suffixes, word), 0.7 * marks(shapes, most_shapes, word)
        rows.append(np.concatenate([*map(unit, sides), *strings]))
    return np.array(rows)
