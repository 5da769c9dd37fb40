"""How well a model's dimensions, singly and together, give the user's own labels."""

import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from gramfold import diagnostics
from gramfold._corpus.labelled import Labelled
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._model.embedding import embed
from gramfold._model.model import Model, parts_of
from gramfold._types import Array


def check_probe(train: Labelled, test: Labelled) -> None:
    if train.by_token != test.by_token:
        raise UsageError("one probe file labels tokens and the other sentences; use one kind")
    for part, labelled in (("training", train), ("test", test)):
        if len(set(labelled.labels)) < 2:
            raise UsageError(
                f"the probe's {part} file has only one class, {labelled.labels[0]!r}; "
                "give examples of at least two"
            )


def linear_accuracy(train: Array, train_labels: Any, test: Array, test_labels: Any) -> float:
    """Logistic regression on all dimensions."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300, tol=1e-3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the score is held out either way
        return float(classifier.fit(train, train_labels).score(test, test_labels))


def baselines(train: Labelled, test: Labelled) -> dict[str, float]:
    majority = Counter(train.labels).most_common(1)[0][0]
    scores = {"majority baseline": test.labels.count(majority) / len(test.labels)}
    if train.by_token:
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for token, label in zip(_tokens(train), train.labels, strict=True):
            seen[token][label] += 1
        guesses = [seen[t].most_common(1)[0][0] if t in seen else majority for t in _tokens(test)]
        scores["each word's most frequent label"] = float(np.mean(np.array(guesses) == test.labels))
    return scores


def _tokens(labelled: Labelled) -> list[str]:
    return [token.lower() for sentence in labelled.sentences for token in sentence]


def probe_model(model: Model, train: Labelled, test: Labelled, turn: Array) -> dict[str, Any]:
    """`turn` is the random rotation that the model is shown beside."""
    pool = "none" if train.by_token else "max"
    plain = parts_of(model).text_model()
    # Pooling picks maxima dimension by dimension, so the rotation must come before it.
    turned = plain.turned(turn)
    results: dict[str, Any] = {}
    for name, embedder in (("model", plain), ("random", turned)):
        sources = (Source(iter(part.sentences), Reading()) for part in (train, test))
        first, second = (embed(embedder, source, pool) for source in sources)
        results["unknown_rate"] = second.unknown_rate
        labels = diagnostics.probe(first, train.labels, second, test.labels)
        results[name] = {
            "one_dimension": float(np.mean([row[-1] for row in labels])),
            "all_dimensions": linear_accuracy(first, train.labels, second, test.labels),
            "labels": labels.to_records(),
        }
    return results
