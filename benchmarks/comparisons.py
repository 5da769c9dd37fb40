"""The comparisons that the paper leaves open: the figures in docs/reproduction.md.

python benchmarks/comparisons.py [rivals] [finetuning]      (needs the torch extra)

Every setting is chosen with seed 0 on validation data, and then scored with three seeds.
"""

import functools
import itertools
import sys
import time

import finetuning as tagger
import numpy as np
from denoisers import autoencoder, mda
from treebank import JOINT, build, logistic, one_dimension_pos, treebank, trigram_ids, word_pairs

from gramfold import FocalSVD, diagnostics

SEEDS = (0, 1, 2)
DIM = 100
SAMPLES = 50_000
THINNING = 8  # the tagger sees every eighth training token, and as many others validate


class Task:
    """The trigram matrix of 1LAYER, and the rows on which an encoder of it is scored."""

    def __init__(self, seed):
        model = build(JOINT, "1layer", seed=seed, samples=SAMPLES)
        self.seed, self.inputs = seed, model.inputs.compute()
        self.centres, self.pairs = word_pairs(model, seed)
        self.other_pairs = word_pairs(model, seed + len(SEEDS))[1]
        table = model.table.compute().toarray()
        table = np.vstack([table, np.zeros_like(table[:1])])  # for the id −1
        ranks = {word: rank for rank, word in enumerate(model.words)}

        def labelled(part, tokens):
            sentences, tags = treebank(part)
            ids = trigram_ids(sentences, lambda word: ranks.get(word.lower(), -1))[tokens]
            return table[ids].reshape(len(ids), -1), tags[tokens, 1]

        self.train = labelled("train", slice(0, None, THINNING))
        self.validation = labelled("train", slice(THINNING // 2, None, THINNING))
        self.dev = labelled("dev", slice(None))

    def errors(self, encode, pairs, test):
        """The pair error, the tagging error, and the encoded rows of the tagging task."""
        wanted = np.isin(self.centres, pairs)
        rows, centres = encode(self.inputs[wanted]), self.centres[wanted]
        told = diagnostics.discrimination(rows, centres, pairs, folds=5, seed=self.seed).mean()
        tagged = encode(self.train[0]), self.train[1], encode(test[0]), test[1]
        return 1 - told, 1 - logistic().fit(*tagged[:2]).score(*tagged[2:]), tagged

    def validation_error(self, encode):
        return sum(self.errors(encode, self.other_pairs, self.validation)[:2])

    def scores(self, encode):
        pair_error, tagging_error, tagged = self.errors(encode, self.pairs, self.dev)
        return pair_error, one_dimension_pos(*tagged), 1 - tagging_error


def svd(rows, seed, rotation):
    return FocalSVD(DIM, rotation, random_state=seed).fit(rows).transform


def stacked(first, second):
    """Fit `second` on what `first` makes of the rows. The settings are those of the denoiser."""

    def fit(rows, seed, **settings):
        below = first(rows, seed, **settings)
        above = second(below(rows), seed, **settings)
        return lambda new: above(below(new))

    return fit


def svd1(rows, seed, **_):
    return svd(rows, seed, "none")


def marginalised(rows, seed, noise, gain):
    """`gain` scales the inputs. Without it the entries of unit rows leave the tanh linear."""
    encode = mda(rows * np.float32(gain), noise)
    return lambda new: encode(new * np.float32(gain))


def trained(rows, seed, noise, activation):
    return autoencoder(rows, DIM, noise, activation, epochs=10, seed=seed)


MDA_GRID = {"noise": (0.2, 0.5, 0.8), "gain": (1, 10)}
AUTOENCODER_GRID = {"noise": (0.2, 0.5), "activation": ("relu", "sigmoid")}
METHODS = {
    "SVD1": (svd1, {}),
    "SVD1, SVD2": (functools.partial(svd, rotation="svd"), {}),
    "SVD1, varimax": (functools.partial(svd, rotation="varimax"), {}),
    "SVD1, mDA": (stacked(svd1, marginalised), MDA_GRID),
    "SVD1, autoencoder": (stacked(svd1, trained), AUTOENCODER_GRID),
    "mDA, SVD1": (stacked(marginalised, svd1), MDA_GRID),
    "autoencoder": (trained, AUTOENCODER_GRID),
}


def best_settings(task, fit, grid):
    if not grid:
        return {}
    choices = [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]
    return min(choices, key=lambda each: task.validation_error(fit(task.inputs, task.seed, **each)))


def rivals():
    print("Method, settings, seconds to fit, pair error, one-dimension POS, tagging accuracy")
    chosen, results = {}, {name: [] for name in METHODS}
    for task in map(Task, SEEDS):
        for name, (fit, grid) in METHODS.items():
            if name not in chosen:
                chosen[name] = best_settings(task, fit, grid)
            started = time.perf_counter()
            encode = fit(task.inputs, task.seed, **chosen[name])
            results[name].append([time.perf_counter() - started, *task.scores(encode)])
            print(f"seed {task.seed}, {name}", chosen[name], results[name][-1], file=sys.stderr)
    for name, runs in results.items():
        show_spread(f"{name} | {chosen[name]}", runs)


def finetuning():
    print("Start, share of the labels, learning rate, accuracy, accuracy on unknown words")
    rates, results = {}, {}
    for start in map(tagger.Start, SEEDS):
        for share, pretrained in itertools.product(tagger.EPOCHS, (True, False)):
            train = functools.partial(start.train, share, pretrained)
            if (share, pretrained) in rates:
                run = train(rates[share, pretrained])
            else:
                run = max(map(train, tagger.RATES[pretrained]), key=lambda each: each.validation)
                rates[share, pretrained] = run.rate
            results.setdefault((share, pretrained), []).append([run.dev, run.unknown])
            print(f"seed {start.seed}, {share:.0%}, {pretrained=}", run, file=sys.stderr)
    for (share, pretrained), runs in results.items():
        name = "to_torch()" if pretrained else "random"
        show_spread(f"{name} | {share:.0%} | {rates[share, pretrained]}", runs)


def show_spread(label, runs):
    """The mean of each figure over the seeds, and its range."""
    cells = (f"{np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for x in zip(*runs, strict=True))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("rivals", "finetuning"):
        globals()[name]()
