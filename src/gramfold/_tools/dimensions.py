"""What a model's dimensions mean, how readable they are, and how well they give a user's labels."""

import os
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas
from scipy.spatial.distance import cdist, pdist

from gramfold import diagnostics
from gramfold._base.errors import UsageError, warn
from gramfold._base.types import Array
from gramfold._engine.stage import Stage
from gramfold._linalg.projection import normalize_rows
from gramfold._model.embedding import embed
from gramfold._model.model import Model
from gramfold._model.uses import corpus_sample
from gramfold._text.readers.containers import Document, open_documents
from gramfold._text.readers.delimited import tagged_sentences, token_rows
from gramfold._text.readers.headers import find_column, is_prose, text_columns
from gramfold._text.readers.options import Notes, Origin, Reading, cell_text
from gramfold._text.readers.records import table_records
from gramfold._text.readers.tables import RecordTable, format_of_lines, lines_or_table, text_table
from gramfold._text.source import Source, check_options

_TOP_WORDS = 10
_LEAST_WORDS = 2 * _TOP_WORDS  # so that a dimension's top words are not among its intruders
_INTRUDERS = 200  # for each dimension; more move the ratio only in its fourth digit

_STRONGEST = 5  # dimensions of a key
# Rare words and phrases crowd the ends of a dimension and explain little, so only frequent ones
# compete. A small corpus has few of those, and makes up their number with any that are repeated.
_MOST_CANDIDATES = 10_000
_FREQUENT = 5
_ENOUGH_CANDIDATES = 500
_COUNTED_TOKENS = 2**22  # in which phrases are counted; this bounds time and memory


@dataclass(frozen=True)
class Candidates:
    """The words or phrases that compete for the ends of the dimensions, most frequent first."""

    keys: list[str]
    vectors: Array
    description: str

    def ends(self, n: int = 8) -> list[dict[str, list[str]]]:
        """The `n` keys at both ends of each dimension."""
        return [self.ends_of(dimension, n) for dimension in range(self.vectors.shape[1])]

    def ends_of(self, dimension: int, n: int) -> dict[str, list[str]]:
        column = self.vectors[:, dimension]
        orders = np.argsort([-column, column], kind="stable")[:, :n]
        highest, lowest = ([self.keys[row] for row in order] for order in orders)
        return {"highest": highest, "lowest": lowest}

    def standardized(self, vectors: Array) -> Array:
        """How many standard deviations each value lies from its dimension's mean."""
        spread = self.vectors.std(axis=0)
        return np.asarray((vectors - self.vectors.mean(axis=0)) / np.where(spread > 0, spread, 1))

    def strongest(self) -> list[list[tuple[int, float]]]:
        """For each key, the dimensions where it lies most standard deviations from the mean."""
        scores = self.standardized(self.vectors)
        order = np.argsort(-np.abs(scores), axis=1, kind="stable")[:, :_STRONGEST].tolist()
        return [
            [(at, round(float(row[at]), 1)) for at in dimensions] if vector.any() else []
            for row, dimensions, vector in zip(scores, order, self.vectors, strict=True)
        ]

    def distance_ratio(self, turn: Array, seed: int) -> float | None:
        """How much further a dimension's top words are from an intruder than from each other.

        After the `turn`, the words are ranked on each dimension from the end with the longer tail.
        An intruder is a word of the lower half. The result is the mean over dimensions, if any.
        """
        vectors = self.vectors[self.vectors.any(axis=1)]
        if len(units := normalize_rows(vectors)) < _LEAST_WORDS:
            return None
        lower_half = np.arange(len(units) // 2, len(units))
        intruders = np.random.default_rng(seed).permutation(lower_half)[:_INTRUDERS]
        ratios = []
        for column in (vectors @ turn).T.astype(np.float64):
            skew = np.sum((column - column.mean()) ** 3)
            ranking = np.argsort(-column if skew >= 0 else column, kind="stable")
            top = units[ranking[:_TOP_WORDS]]
            # Words with the same vector, as rare words can have, say nothing of readability.
            if not np.allclose(top, top[0], atol=1e-5):
                ratios.append(cdist(top, units[ranking[intruders]]).mean() / pdist(top).mean())
        return float(np.mean(ratios)) if ratios else None


def candidates(model: Model) -> Candidates:
    top, stack, words = model.layers[-1], model._contents.stack, model._vocabulary.words
    if top.ngrams is None:
        counts = model._vocabulary.counts[: _how_many(model._vocabulary.counts)]
        description = _described(counts, "words")
        if model._contents.is_imported:  # its counts may be estimates
            description = f"the first {len(counts):,} words"
        rows = np.arange(len(counts))
        return Candidates(words[rows].tolist(), top.rows.take(rows), description)
    if stack and len(frequent := _frequent_ngrams(stack.vocabulary, top.span)):
        ngrams, description = np.array(list(frequent.index)), _described(frequent.values, "phrases")
    else:
        # The best guess without a corpus: the tenth of the sample whose rarest word is commonest.
        sample = top.ngrams[: min(len(top.ngrams), 10 * _MOST_CANDIDATES)]
        count = max(len(sample) // 10, _ENOUGH_CANDIDATES)
        ngrams = sample[np.argsort(sample.max(axis=1), kind="stable")[:count]]
        description = f"the {len(ngrams):,} stored phrases whose words are the most frequent"
    phrases = words[ngrams].tolist()
    return Candidates([" ".join(phrase) for phrase in phrases], top.encode(phrases), description)


def _how_many(counts: Array) -> int:
    """How many keys compete, given their counts in falling order."""
    frequent, repeated = int((counts >= _FREQUENT).sum()), int((counts > 1).sum())
    count = max(frequent, min(repeated, _ENOUGH_CANDIDATES))
    return min(count if count >= _LEAST_WORDS else len(counts), _MOST_CANDIDATES)


def _described(counts: Array, kind: str) -> str:
    least = int(counts[-1])
    uses = f", each used at least {least:,} times" if least > 1 else ""
    return f"the {len(counts):,} most frequent {kind}{uses}"


def _frequent_ngrams(vocabulary: Stage, span: int) -> Any:
    """The counts of the competing n-grams, as a Series that is indexed by their words' ids."""
    ids = corpus_sample(vocabulary, _COUNTED_TOKENS)
    windows = np.lib.stride_tricks.sliding_window_view(ids, span)
    whole = pandas.DataFrame(windows[windows.min(axis=1) >= 0])  # no line end, no unknown word
    counts = whole.groupby(list(whole), sort=False).size()
    counts = counts.sort_values(ascending=False, kind="stable")
    return counts.iloc[: _how_many(counts.values)]


@dataclass
class Labelled:
    """Token lists with a label for each token, or strings with a label for each."""

    sentences: list[Any] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    @property
    def by_token(self) -> bool:
        return isinstance(self.sentences[0], list)

    def tokens(self) -> list[str]:
        return [token.lower() for sentence in self.sentences for token in sentence]


def read_labelled(path: str | os.PathLike[str], reading: Reading) -> Labelled:
    labelled, notes = Labelled(), Notes()
    source = Source(path, reading)
    for file in source.files:
        for document in open_documents(file, reading, notes):
            for sentence, labels in _examples(document):
                labelled.sentences.append(sentence)
                labelled.labels += [unicodedata.normalize("NFC", label) for label in labels]
    notes.warn()
    check_options([source], notes)
    name, classes = os.fspath(path), list(dict.fromkeys(labelled.labels))
    if not classes:
        raise UsageError(f"there are no labelled examples in {name}; check the file")
    if len({type(sentence) for sentence in labelled.sentences}) > 1:
        raise UsageError(f"{name} mixes labels of tokens and of sentences; use one kind")
    if labelled.by_token and reading.drop:
        raise UsageError(f"{name} labels each token, so `drop` cannot apply; leave it out")
    if len(classes) < 2:
        raise UsageError(f"{name} has only one class, {classes[0]!r}; give examples of two or more")
    _warn_of_lookalikes(classes, name)
    return labelled


def _warn_of_lookalikes(labels: list[str], name: str) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label
        if (other := seen.setdefault(plain, label)) != label:
            warn(f"{name}: {other!r} and {label!r} count as two labels; if one, spell them alike")
            return


def _examples(document: Document) -> Iterator[tuple[Any, list[str]]]:
    name, wanted, table = document.name, document.reading.text_field, lines_or_table(document)
    document.note("table")
    if not isinstance(table, RecordTable):
        kind = format_of_lines(name, table, wanted)
        if kind not in ("json", "conllu") and not wanted and (rows := token_rows(table)):
            return tagged_sentences(rows, name)
        table = text_table(iter(table), kind or "\t", document)
    if list(table.samples) == ["text", "upos"]:
        return ((row["text"], row["upos"]) for _, row in table.rows(["text", "upos"]))
    return _labelled_sentences(table, document)


def _labelled_sentences(table: RecordTable, origin: Origin) -> Iterator[tuple[Any, list[str]]]:
    if not any(table.samples.values()):
        return
    texts = text_columns(table.samples, origin.reading, origin.name)
    others = [name for name, sample in table.samples.items() if name not in texts and sample]
    label = find_column("label", others)
    if label is None and len(others) == 1 and not is_prose(table.samples[others[0]]):
        label = others[0]
    if label is None:
        raise UsageError(
            f"{origin.name}: it is not evident which column holds the label; name one of "
            f"{', '.join(map(repr, others)) or 'its columns'} 'label'"
        )
    for record in table_records(table, origin, [label], cell_text):
        if record.values[0]:
            yield record.text, [*record.values]
        elif record.text.strip():
            raise origin.fault(record.line, "the label is empty; fill it or drop the row")


class Probe:
    """A user's labelled text, on which a model's dimensions are scored singly and together."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], reading: Reading) -> None:
        if not isinstance(paths, list | tuple) or len(paths) != 2:
            raise UsageError(f"`probe` must be a training and a test file, not {paths!r:.60}")
        self.train, self.test = (read_labelled(path, reading) for path in paths)
        if self.train.by_token != self.test.by_token:
            raise UsageError("one probe file labels tokens and the other sentences; use one kind")

    def baselines(self) -> dict[str, float]:
        train, test = self.train, self.test
        majority = Counter(train.labels).most_common(1)[0][0]
        scores = {"majority baseline": test.labels.count(majority) / len(test.labels)}
        if train.by_token:
            seen: dict[str, Counter[str]] = defaultdict(Counter)
            for token, label in zip(train.tokens(), train.labels, strict=True):
                seen[token][label] += 1
            usual = {token: labels.most_common(1)[0][0] for token, labels in seen.items()}
            guesses = np.array([usual.get(token, majority) for token in test.tokens()])
            scores["each word's most frequent label"] = float(np.mean(guesses == test.labels))
        return scores

    def score(self, model: Model, turn: Array) -> dict[str, Any]:
        """`turn` is the random rotation that the model is shown beside."""
        train, test, plain = self.train, self.test, model.layers[-1].text_model
        results: dict[str, Any] = {}
        # Pooling picks maxima dimension by dimension, so the rotation must come before it.
        for name, embedder in (("model", plain), ("random", replace(plain, turn=turn))):
            sources = (Source(iter(part.sentences), Reading()) for part in (train, test))
            pool = "none" if train.by_token else "max"
            first, second = (embed(embedder, source, pool) for source in sources)
            results["unknown_rate"] = second.unknown_rate
            labels = diagnostics.probe(first, train.labels, second, test.labels)
            results[name] = {
                "one_dimension": float(np.mean([row[-1] for row in labels])),
                "all_dimensions": _linear_accuracy(first, train.labels, second, test.labels),
                "labels": labels.to_records(),
            }
        return results


def _linear_accuracy(train: Array, train_labels: Any, test: Array, test_labels: Any) -> float:
    """Logistic regression on all dimensions."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300, tol=1e-3))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is held out
        return float(classifier.fit(train, train_labels).score(test, test_labels))
