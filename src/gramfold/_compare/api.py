"""`compare`, as Python calls it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gramfold import _progress
from gramfold._compare.job import CompareJob
from gramfold._compare.question import Question, axes_of, texts_of, words_of
from gramfold._compare.result import Comparison
from gramfold._corpus.reading import Reading
from gramfold._errors import UsageError
from gramfold._model.model import Model, load
from gramfold._output import Location


def compare(
    model: Model | Location,
    groups: Any,
    words: Iterable[Any] | Mapping[str, Iterable[str]] | None = None,
    unit: str = "line",
    permutations: int = 999,
    seed: int = 0,
    *,
    by: str | Sequence[str] | None = None,
    metadata: Any = None,
    within: str | Sequence[str] | None = None,
    reference: str | None = None,
    axes: Mapping[str, tuple[Sequence[str], Sequence[str]]] | None = None,
    encoding: str | None = None,
    errors: str = "strict",
    text_field: str | None = None,
    exclude: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    paragraphs: bool = False,
    progress: bool | None = None,
) -> Comparison:
    """Find the words that groups of text use differently, on the active Dask client or on threads.

    Parameters
    ----------
    model : one model with word vectors for all the groups, or its store or portable file.
    groups : a mapping from each group's name to its corpus, in any form that `build` takes.
        With `by`, it is one corpus.
    words : the words or phrases to compare; by default every word with enough uses. A pattern
        such as "immigra*" counts as one word, and so does each set of {"tax": ["tax", "taxes"]}.
    unit : what is independent: "line", "file", or a column such as the speaker.
    permutations : how often the units are shuffled. A word that stands out gets more.
    seed : for the permutations and the samples.
    by : the column that makes the groups, as "party", "party=Whig,Democratic", "year:1900"
        (before and from 1900) or "year/10" (decades). Several are crossed.
    metadata : a table with a row for each file, which holds columns for `by`, `within` or `unit`.
    within : what to control for, written as `by` is. Groups are compared only inside its strata.
    reference : the group that the curves of change start from.
    axes : named pairs of poles, such as {"war or peace": (["war", "battle"], ["peace"])}. Each
        word gets a position between them in each group; it is positive towards the first.
    encoding, errors, text_field, exclude, drop, paragraphs : how to read files.
    progress : show the steps on stderr; by default in a terminal or a notebook.
    """
    by = texts_of(by)
    if not by and not isinstance(groups, Mapping):
        raise UsageError(
            'give the groups as a mapping, such as {"early": corpus, "late": corpus}, or give one '
            "corpus and name the column that divides it with by="
        )
    if by and isinstance(groups, Mapping):
        raise UsageError("the groups come from a mapping or from by=, not from both; leave one out")
    corpora = [(None, groups)] if by else [(str(name), each) for name, each in groups.items()]
    reading = Reading(encoding, errors, text_field, exclude, drop, paragraphs)
    question = Question(
        words=words_of(words),
        unit=str(unit),
        permutations=permutations,
        seed=seed,
        by=by,
        metadata=metadata,
        within=texts_of(within),
        reference=None if reference is None else str(reference),
        axes=axes_of(axes),
    )
    with _progress.showing(progress):
        opened = model if isinstance(model, Model) else load(model)
        return CompareJob(opened, corpora, reading, question).run()
