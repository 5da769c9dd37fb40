"""Refinement and spelling, dense and in memory. Nothing here comes from the package."""

import numpy as np

START, END = 0x110000, 0x110001


def unit(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def ngrams(word):
    """The set of a word's n-grams, each a tuple of code points."""
    word = word if len(word) <= 64 else word[:32] + word[-32:]
    codes = (START, *map(ord, word), END)
    pieces = {codes[at : at + n] for n in range(1, 7) for at in range(len(codes) - n + 1)}
    return {p for p in pieces if len(p) >= 3 or any(0x2E80 <= code < START for code in p)}


def ngram_key(ngram):
    key = 0
    for code in ngram:
        key = (key + code + 1) * 0x9E3779B97F4A7C15 % 2**64
    return key


def ngram_matrix(words, keys):
    held = [{ngram_key(ngram) for ngram in ngrams(word)} for word in words]
    ones = np.array([[key in each for key in keys] for each in held], float)
    return unit(ones.reshape(len(words), len(keys)))
