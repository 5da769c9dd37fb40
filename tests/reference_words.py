"""Refinement and spelling, dense and in memory. Nothing here comes from the package."""

from collections import Counter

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


def conjugate_gradients(matrices, target, preconditioner):
    """From zero, with a step for each matrix."""
    solution, residual = 0 * target, target
    direction, last = 0, 1
    for matrix in matrices:
        descent = preconditioner(residual)
        if (slope := descent @ residual) < 1e-30:
            break
        direction, last = descent + slope / last * direction, slope
        length = slope / (direction @ matrix @ direction)
        solution, residual = solution + length * direction, residual - length * matrix @ direction
    return solution


def spell(words, counts, vectors, weight, check=True):
    """The keys of the n-grams, their vectors, and the blended word vectors."""
    holders = Counter(ngram_key(ngram) for word in words for ngram in ngrams(word))
    keys = sorted(key for key, count in holders.items() if count >= 2)
    holds, importance = ngram_matrix(words, keys), np.log1p(counts) / np.log1p(counts).mean()
    vectors, ranks = unit(vectors), np.arange(len(words))

    def regression(weights, steps):
        normal = holds.T * weights @ holds + np.eye(len(keys))
        columns = [
            conjugate_gradients([normal] * steps, target, lambda r: r / np.diag(normal))
            for target in vectors.T * weights @ holds
        ]
        return np.column_stack(columns)

    fitted, predicted = regression(importance, 6), np.zeros_like(vectors)
    for fold in (ranks % 3 == each for each in range(3)):
        predicted[fold] = holds[fold] @ regression(importance * ~fold, 4)
    agreements = (unit(predicted[:, :96]) * unit(vectors[:, :96])).sum(axis=1)
    trust = np.clip(agreements[counts >= 20].mean() / 0.39, 0, 1) ** 8
    agreed = np.clip((agreements - 0.3 * (1 - trust)) / 0.35, 0, 1)
    shares = 1.8 * trust * agreed + ranks / 2**16 * 32 / counts
    shares = weight * (shares if check else 1 + 30 / counts)
    return keys, fitted, unit(vectors + shares[:, None] * unit(holds @ fitted))


def cells(groups, core=None):
    """Weights, targets and both sides' masses, from (counts in occurrences, weight) by group."""
    weights, targets, column_masses = [], [], []
    for counts, weight in groups:
        rows, columns = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
        kept = counts > np.minimum(np.sqrt(np.minimum(rows, columns) / 25_000), 1)
        weights.append(kept * weight * np.minimum(counts, 100) ** 0.75)
        with np.errstate(all="ignore"):
            targets.append(np.where(kept, np.log(counts * counts.sum() / (rows * columns)), 0))
        column_masses.append(columns**0.6 / (columns**0.6).sum() * weights[-1][:core].sum())
    row_masses = groups[0][0].sum(axis=1) ** 0.6
    row_masses /= row_masses[:core].sum()
    return np.hstack(weights), np.hstack(targets), row_masses, np.concatenate(column_masses)


def sampled(weights, wanted, whole_weight):
    """A long row's heavy cells, and its light ones by systematic sampling."""
    if np.count_nonzero(weights) <= 2 * wanted:
        return weights
    least = whole_weight / wanted
    filled = np.cumsum(np.rint(np.minimum(weights / least, 1) * 2**16)) // 2**16
    return np.maximum(weights, least) * (np.diff(filled, prepend=0) > 0)


def solve(f, t, a, b, x, y, ridge, stride, steps=2, rounded=None):
    """A few steps for each row of x, on its normal equations. The cells may see a `rounded` y."""
    seen, padded_dim = y if rounded is None else rounded, y.shape[1] + -y.shape[1] % 16
    pulls = f * t @ seen - 2 * np.outer(a, b @ y)
    spread, penalty, solved = y.T * b @ y, ridge * np.eye(y.shape[1]), np.empty_like(x)
    for row, start in enumerate(x):
        inverse = np.linalg.inv((a[row] + f[row].sum() / b.sum()) * spread + penalty)
        normal = seen.T * f[row] @ seen + a[row] * spread + penalty
        some = sampled(f[row], max(5 * padded_dim, 400), f[row].sum())
        samples = [some] * (steps - 1) + [sampled(some, 400, f[row].sum())]
        rough = [seen.T * each @ seen + a[row] * spread + penalty for each in samples]
        solved[row] = start + conjugate_gradients(rough, pulls[row] - normal @ start, inverse.dot)
    return x + stride * (solved - x)


def loss(f, t, a, b, x, y, ridge):
    fitted = x @ y.T
    misfit = (f * (fitted - t) ** 2).sum() + a @ (fitted + 2) ** 2 @ b
    return misfit + ridge * ((x**2).sum() + (y**2).sum())


def balanced(x, y):
    left, values, right = np.linalg.svd(x @ y.T, full_matrices=False)
    dim = x.shape[1]
    return left[:, :dim] * values[:dim] ** 0.5, right[:dim].T * values[:dim] ** 0.5


def refine(groups, dim, sweeps, core):
    """X·Yᵀ, the loss after each sweep, and U·S^0.3 of the product weighed by the masses."""
    *rows, b = cells(groups, core)
    fractions, exponents = np.frexp(rows[0])  # weights have eight bits, and decide the samples
    rows[0] = np.ldexp(np.floor(fractions * 256 + 0.5) / 256, exponents)
    (f, t, a), rarer = [each[:core] for each in rows], [each[core:] for each in rows]
    ridge = min(30, 0.1 * f.sum() / len(f))
    word_scale, context_scale = (np.where(m > 0, m, np.inf) ** (-1 / 3) for m in (a, b))
    table = (f ** (2 / 3) * np.outer(word_scale, context_scale))[:3000]
    panel = np.random.default_rng(0).standard_normal((len(table), dim))
    for _ in range(2):
        panel, squares, _ = np.linalg.svd(table @ (table.T @ panel), full_matrices=False)
    y = context_scale[:, None] * (table.T @ panel) * squares**-0.25
    y *= 2 / np.sqrt((y**2).sum(axis=1).mean())
    x, losses = solve(f, t, a, b, np.zeros((len(f), dim)), y, ridge, 1), []
    for sweep in range(1, sweeps + 1):
        x, y = balanced(x, y)
        y = solve(f.T, t.T, b, a, y, x, ridge, 1.4)
        x, y = balanced(x, y)
        x = solve(f, t, a, b, x, y, ridge, 1.4 if sweep < sweeps else 1)
        losses.append(loss(f, t, a, b, x, y, ridge) / f.sum())
    x, y = balanced(x, y)
    x = np.vstack([x, solve(*rarer, b, np.zeros((len(rarer[0]), dim)), y, ridge, 1, steps=4)])
    weighed = x @ y.T * np.sqrt(b / b.sum())
    _, values, right = np.linalg.svd(np.sqrt(a)[:, None] * weighed[:core], full_matrices=False)
    return x @ y.T, losses, weighed @ right[:dim].T * values[:dim] ** (0.3 - 1)


def centered(rows, counts):
    return unit(unit(rows) - np.average(unit(rows), axis=0, weights=counts**0.6))
