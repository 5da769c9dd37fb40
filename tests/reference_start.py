"""Starting from pretrained vectors, word by word. It imports nothing from the package."""

import numpy as np


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def blend(words, counts, own, start):
    """`start` maps words to vectors, in the order of its file. Fewer than 400 words are shared,
    so they make one band of frequency."""
    first = len(start) // 100
    function_words = set(list(start)[:first]) & set(words[:first])
    start = {word: unit(vector) for word, vector in start.items()}
    shared = [rank for rank, word in enumerate(words) if word in start]
    own, weights = unit(own.astype(float)), np.log1p(counts)
    mean = np.average([start[words[rank]] for rank in shared], axis=0, weights=weights[shared])
    spread = np.mean([np.linalg.norm(start[words[rank]] - mean) for rank in shared])

    def predicted(rank):
        others = [other for other in shared if other != rank]
        inputs, targets = own[others], unit(np.array([start[words[at]] - mean for at in others]))
        weighted = inputs.T * weights[others]
        ridge = weighted @ inputs + np.eye(own.shape[1])
        return unit(own[rank] @ np.linalg.solve(ridge, weighted @ targets))

    said = [predicted(rank) for rank in range(len(words))]
    cosines = {rank: said[rank] @ unit(start[words[rank]] - mean) for rank in shared}
    usual, rows = np.median(list(cosines.values())), []
    for rank, (word, count) in enumerate(zip(words, counts, strict=True)):
        if word not in start:
            rows.append(mean + spread * said[rank])
            continue
        doubt = np.clip((0.85 - cosines[rank] / usual) / 0.3, 0, 1) * (word not in function_words)
        trust = 1 - doubt * count**2 / (count**2 + 30**2)
        pull = 0.7 * count / (count + 50) * spread
        rows.append(mean + trust * (start[word] - mean) + pull * said[rank])
    return unit(np.array(rows))
