"""A tagger on top of `model.to_torch()`, started from the model's weights or from random ones."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from treebank import JOINT, build, treebank, trigram_ids, unknown_tokens

DIM = 100
EPOCHS = {0.01: 30, 0.1: 8, 1.0: 2}  # for each share of the labelled sentences
RATES = {True: (1e-4, 3e-4, 1e-3, 3e-3), False: (1e-3, 3e-3, 1e-2, 3e-2)}  # by `pretrained`
_CLASSIFIER_RATE = 1e-2  # the classifier on top starts at random either way
_BATCH_TOKENS = 256
_VALIDATION_SENTENCES = 500
_WORD_DROPOUT = 0.05  # so that the network also learns what to do with a word that it cannot place
_RANDOM_SCALE = 0.01  # small, so that a word without labels adds little noise


class Run(NamedTuple):
    rate: float
    validation: float
    dev: float
    unknown: float


class Start:
    """A small `syntax` model, and the treebank as its token ids."""

    def __init__(self, seed):
        model = build(JOINT, "syntax", seed=seed, dim=DIM)
        (train, train_tags), (dev, dev_tags) = treebank("train"), treebank("dev")
        ids = {word: rank for rank, word in enumerate(model.words)}
        extra = sorted({word for sentence in train + dev for word in sentence} - ids.keys())
        ids |= {word: rank for rank, word in enumerate(extra, len(ids))}
        self.seed, self.module = seed, model.to_torch(extra_words=extra)
        self.tags, classes = np.unique(np.r_[train_tags[:, 1], dev_tags[:, 1]], return_inverse=True)
        self.ids = torch.from_numpy(trigram_ids(train + dev, ids.get))
        self.classes = torch.from_numpy(classes)
        self.dev = np.arange(len(train_tags), len(classes))
        self.unknown = self.dev[unknown_tokens()]
        by_sentence = np.split(np.arange(len(train_tags)), np.cumsum(list(map(len, train)))[:-1])
        order = np.random.default_rng(seed).permutation(len(train))
        shuffled = [by_sentence[index] for index in order]
        self.validation = np.concatenate(shuffled[:_VALIDATION_SENTENCES])
        self.sentences = shuffled[_VALIDATION_SENTENCES:]

    def network(self, pretrained):
        torch.manual_seed(self.seed)
        body = copy.deepcopy(self.module)
        body.words.sparse = True
        if not pretrained:
            torch.nn.init.normal_(body.words.weight, std=_RANDOM_SCALE)
            for linear in (each for each in body.modules() if isinstance(each, torch.nn.Linear)):
                linear.reset_parameters()
        # The rows have unit length, so their entries are too small for the classifier as they are.
        head = torch.nn.BatchNorm1d(DIM), torch.nn.Linear(DIM, len(self.tags))
        return torch.nn.Sequential(body, *head)

    def train(self, share, pretrained, rate):
        network = self.network(pretrained)
        words, *layers = network[0].parameters()
        optimisers = (
            torch.optim.SparseAdam([words], rate),
            torch.optim.Adam(layers, rate, fused=True),
            torch.optim.Adam(network[1:].parameters(), _CLASSIFIER_RATE, fused=True),
        )
        tokens = np.concatenate(self.sentences[: round(share * len(self.sentences))])
        random, epochs = np.random.default_rng(self.seed), EPOCHS[share]
        stream = np.concatenate([random.permutation(tokens) for _ in range(epochs)])
        batches = np.array_split(stream, len(stream) // _BATCH_TOKENS)
        for step, batch in enumerate(batches):
            ids = self.ids[batch].masked_fill(torch.rand(len(batch), 3) < _WORD_DROPOUT, -1)
            torch.nn.functional.cross_entropy(network(ids), self.classes[batch]).backward()
            remaining = 1 - step / len(batches)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = remaining * optimiser.defaults["lr"]
                optimiser.step()
                optimiser.zero_grad()
        network.eval().requires_grad_(False)
        parts = self.validation, self.dev, self.unknown
        return Run(rate, *(self.accuracy(network, part) for part in parts))

    def accuracy(self, network, tokens):
        return float((network(self.ids[tokens]).argmax(1) == self.classes[tokens]).float().mean())
