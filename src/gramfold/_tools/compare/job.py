"""`compare`, as Python calls it.

One comparison: read the groups, test each word, and describe the words that differ most.

What a user asks of a comparison, from the forms in which it may be given.
"""

import contextlib
import dataclasses
import functools
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dask
import numpy as np

import gramfold
from gramfold._base.errors import UsageError, warn
from gramfold._base.progress import showing
from gramfold._base.recipe import whole_number
from gramfold._base.table import quoted
from gramfold._engine.claim import WORK_FOLDER, Output, claimed_folder
from gramfold._engine.folder import Folder
from gramfold._engine.memory import check_memory
from gramfold._engine.stage import Stage
from gramfold._engine.urls import absolute
from gramfold._engine.workers import check_workers
from gramfold._engine.workspace import Workspace
from gramfold._model.model import Model, load
from gramfold._model.uses import CONTEXT_SCALE
from gramfold._text.readers.options import Reading
from gramfold._text.source import check_options
from gramfold._tools.compare.by import By
from gramfold._tools.compare.concordance import (
    Contexts,
    comparison_footprint,
    make_concordance,
    uses_frame,
)
from gramfold._tools.compare.contents import MOST_ROWS
from gramfold._tools.compare.description import Subject, describe, described_words
from gramfold._tools.compare.frequency import counted_words, frequency_table
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LEAST_UNITS,
    LEAST_USES,
    Design,
    check_two_groups,
    choose_words,
    settle_design,
)
from gramfold._tools.compare.metadata import (
    FILE,
    LINE,
    Input,
    Labelling,
    read_metadata,
    settle_dates,
)
from gramfold._tools.compare.problems import (
    confounding_problems,
    group_problems,
    label_problems,
    stratum_problems,
    unit_problems,
)
from gramfold._tools.compare.ranking import (
    Poles,
    Ranked,
    axes_table,
    axis_problems,
    make_axes,
    rank_words,
    score_words,
)
from gramfold._tools.compare.reading import Census, Corpora, NamedCorpus, take_census
from gramfold._tools.compare.result import REPORT_FILES, Comparison
from gramfold._tools.compare.targets import Targets, WordSet
from gramfold._tools.outputs import Location, output_folder

Result = TypeVar("Result")
Cluster = Callable[[], AbstractContextManager[object]]
_RARE_WORDS = 50_000  # that a report lists, so that a search can say why it lacks them
_UNSHARED = (
    "cannot reach the folder for intermediate files ({error}); choose one that every worker "
    "sees, with -o or, in Python, with Dask's setting temporary-directory"
)


@dataclass(frozen=True)
class Question:
    words: list[str | WordSet] | None
    unit: str
    permutations: int
    seed: int
    by: list[str]
    metadata: Any  # a path, a table in memory, or None
    within: list[str]
    reference: str | None = None
    axes: Mapping[str, Poles] = field(default_factory=dict)


def texts_of(given: Any) -> list[str]:
    """One text, several, or none, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if isinstance(given, set | frozenset):  # its order differs from run to run
        given = sorted(map(str, given))
    return [str(given)] if is_one else list(map(str, given))


def words_of(given: Any) -> list[str | WordSet] | None:
    """From a word, a mapping from the names of sets to their members, or a list of both."""
    if given is None:
        return None
    found: list[str | WordSet] = []
    for item in [given] if isinstance(given, str | Mapping) else given:
        if not isinstance(item, Mapping):
            found.append(item)
            continue
        for name, members in item.items():
            # A Counter, say, has words as its keys, and nothing to compare in its values.
            has_members = isinstance(members, Iterable)
            found.append(_word_set(str(name), texts_of(members)) if has_members else name)
    return found


def parse_word(text: str) -> str | WordSet:
    """From the command line, where tax=tax,taxes is a set."""
    name, sign, members = text.partition("=")
    return _word_set(name, _split(members)) if sign and name.strip() else text


def _word_set(name: str, members: list[str]) -> WordSet:
    if not name.strip() or not members:
        raise UsageError(f"the set {quoted(name)} needs a name and words, as in tax=tax,taxes")
    return WordSet(name.strip(), members)


def axes_of(given: Any) -> dict[str, Poles]:
    if given is None:
        return {}
    form = 'give axes as in {"war or peace": (["war", "battle"], ["peace", "treaty"])}'
    if not isinstance(given, Mapping):
        raise UsageError(form)
    axes: dict[str, Poles] = {}
    for name, poles in given.items():
        is_pair = isinstance(poles, Sequence) and not isinstance(poles, str) and len(poles) == 2
        if not is_pair or not all(map(texts_of, poles)):
            raise UsageError(f"the axis {quoted(str(name))} needs two poles with words; {form}")
        axes[str(name)] = texts_of(poles[0]), texts_of(poles[1])
    return axes


def parse_axis(text: str) -> Poles:
    poles = list(map(_split, text.split(":")))
    if len(poles) != 2 or not all(poles):
        raise UsageError(f"--axis {text} needs two poles with words, as in war,battle:peace,treaty")
    return poles[0], poles[1]


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


class CompareJob:
    """Making one checks all that can be checked before the text is read."""

    def __init__(
        self,
        model: Model,
        corpora: Sequence[NamedCorpus],
        reading: Reading,
        question: Question,
        output: Location | None = None,
    ) -> None:
        self._question, self._model = question, load(model)
        self._permutations = whole_number("permutations", question.permutations)
        self._seed = whole_number("seed", question.seed, 0)
        self._lookup = self._model._word_layer("compare").words
        self._targets = Targets.of(self._model._vocabulary, question.words)
        self._axes = make_axes(question.axes, self._lookup)
        self._labelling = _labelling(question, reading)
        has_table = isinstance(question.metadata, str | os.PathLike)
        tables = [absolute(question.metadata)] if has_table else []
        reports = [(Folder.at(output) / name).url for name in REPORT_FILES] if output else []
        self._corpora = Corpora(corpora, reading, [*tables, *reports])
        self._model_url = self._model._contents.location
        self._read = (*tables, *(file.url for file in self._corpora.files))
        self._output = output
        can_repeat = not any(isinstance(corpus, Iterator) for _, corpus in corpora)
        self._again = (model, corpora, reading, question) if can_repeat else None
        self._warnings: list[str] = []

    @property
    def text_bytes(self) -> int:
        return sum(file.size for file in self._corpora.files)

    def run(
        self, cluster: Cluster = contextlib.nullcontext, command: tuple[str, ...] | None = None
    ) -> Comparison:
        """`command` is what repeats the comparison on the command line, if anything does."""
        with self._claimed() as output:
            data = self._with_census(output, cluster, self._compare)
            find_uses = functools.partial(_uses_of, self._again, data["corpus"]["tokens"])
            comparison = Comparison(data, self._model_url, self._read, command, find_uses)
            if self._output is not None:
                comparison._write(output.staged)
        return comparison

    def uses(self, tokens: int) -> Any:
        """Those of the one word that the question names, if the corpus still has these tokens."""

        def collect(_: Workspace, __: Stage, census: Census, ___: list[Input]) -> Any:
            if sum(extent.tokens for extent in census.extents.values()) != tokens:
                raise UsageError("the corpus has changed since it was compared; compare it again")
            groups = settle_design(census, self._labelling, self._corpora.names).groups
            [target] = self._targets.named or []
            return uses_frame(census, groups, self._targets, target, self._lookup)

        with self._claimed() as output:
            return self._with_census(output, contextlib.nullcontext, collect)

    def _claimed(self) -> AbstractContextManager[Output]:
        if self._output is None:
            return _temporary_output()
        return output_folder(self._output, self._model_url, self._read, REPORT_FILES)

    def _with_census(
        self,
        output: Output,
        cluster: Cluster,
        work: Callable[[Workspace, Stage, Census, list[Input]], Result],
    ) -> Result:
        rules, columns = self._model._vocabulary.rules, self._labelling.columns
        inputs = list(self._corpora.spooled(output.work / "spool", rules, columns))
        self._labelling = _settled(self._labelling, self._question.metadata, inputs)
        with cluster():
            lasting, claim = [file for file in self._corpora.files if file.version], output.claim
            resources = check_workers(lasting, claim.folder, claim.name, problem=_UNSHARED)
            check_memory([comparison_footprint(self._lookup, len(self._corpora.names))], resources)
            workspace = Workspace(output.work, claim, resources)

            def from_the_start() -> Result:
                text, census = take_census(workspace, inputs, self._labelling, self._targets)
                return work(workspace, text, census, inputs)

            return workspace.repairing(from_the_start)

    def _warn(self, problems: Iterable[str]) -> None:
        for message in problems:
            if message not in self._warnings:  # a repair starts anew
                self._warnings.append(message)
                warn(message)

    def _design(self, census: Census, inputs: list[Input]) -> Design:
        labelling, names = self._labelling, self._corpora.names
        check_options(self._corpora.sources, census.findings.notes)
        census.findings.notes.warn()
        self._warn(label_problems(census, labelling, inputs))
        check_two_groups(census, labelling, names)
        design = settle_design(census, labelling, names)
        self._warn(group_problems(census, design))
        self._warn(stratum_problems(design))
        self._warn(confounding_problems(labelling.metadata, census.findings))
        self._warn(axis_problems(self._axes))
        return design

    def _compare(
        self, workspace: Workspace, text: Stage, census: Census, inputs: list[Input]
    ) -> dict[str, Any]:
        targets, by, unit = self._targets, self._labelling.by, self._labelling.unit
        design, vocabulary = self._design(census, inputs), self._model._vocabulary
        groups, asked = design.groups, self._question.reference
        reference = None if asked is None else design.number_of(asked)
        check_memory([comparison_footprint(self._lookup, len(groups))], workspace.resources)

        choice = choose_words(census, groups, targets, len(vocabulary))
        contexts = Contexts.of(census, targets, self._lookup)
        concordance = make_concordance(
            workspace, text, census, design, targets, choice, contexts, self._seed
        )
        scores = score_words(workspace, concordance, choice, self._permutations)
        ranking = rank_words(choice, scores, targets, design, unit)
        tested = [word for word in ranking if word.row["p"] is not None]
        self._warn(unit_problems(design, unit, len(tested)))

        is_ordered = by is None or by.is_ordered(group.name for group in groups)
        has_trajectory = reference is not None or (is_ordered and len(groups) > 2)
        weights = vocabulary.weights(CONTEXT_SCALE)
        subject = Subject(
            census, design, targets, choice, concordance, unit, weights, has_trajectory, reference
        )
        described = described_words(tested, len(groups), targets.named is not None)
        numbers = {word.number for word in described}
        self._warn(_cut_short("frequency", counted_words(census, design, targets)[1]))
        placed = self._for_axes(tested, len(groups))
        return {
            **self._setting(design),
            "ordered": is_ordered,
            "reference": None if reference is None else groups[reference].name,
            **self._vocabulary(census, choice.targets[: choice.tested]),
            "words": [word.row | {"described": word.number in numbers} for word in ranking],
            **describe(workspace, subject, described),
            "frequency": frequency_table(workspace, text, census, design, targets, len(vocabulary)),
            "axes": axes_table(workspace, concordance, self._model, self._axes, placed, groups),
            "warnings": self._warnings,
        }

    def _for_axes(self, tested: list[Ranked], groups: int) -> list[Ranked]:
        """As many of the commonest words as the table has room for."""
        most = MOST_ROWS // (groups * len(self._axes)) if self._axes else len(tested)
        common = sorted(tested, key=lambda word: -sum(word.row["uses"]))
        self._warn(_cut_short("axes", len(common[most:])))
        return sorted(common[:most], key=lambda word: word.row["rank"])

    def _setting(self, design: Design) -> dict[str, Any]:
        """What was asked, and of which text."""
        labelling, groups, rules = self._labelling, design.groups, self._model._vocabulary.rules
        names = (each.name if each.files else "the given text" for each in self._corpora.sources)
        return {
            "version": gramfold.__version__,
            "model": self._model.name,
            "text_rules": {"tokenizer": rules.tokenizer, "keep_case": rules.keep_case},
            "corpus": {
                "names": [*dict.fromkeys(names)],
                "files": len(self._corpora.files),
                "tokens": sum(group.tokens for group in groups),
                "units": sum(group.units for group in groups),
            },
            "by": labelling.by and str(labelling.by),
            "within": self._question.within,
            "unit": labelling.unit,
            "permutations": self._permutations,
            "seed": self._seed,
            "groups": [{k: v for k, v in vars(g).items() if k != "key"} for g in groups],
            "strata": [each._asdict() for each in design.strata] if labelling.within else [],
            "poles": {axis.name: axis.poles for axis in self._axes},
            "limits": {"uses": LEAST_USES, "units": LEAST_UNITS, "total_uses": LEAST_TOTAL_USES},
        }

    def _vocabulary(self, census: Census, tested: Any) -> dict[str, Any]:
        """What the named sets matched, or else which words were too rare."""
        targets, totals = self._targets, census.totals()
        matched = {}
        for target, name in targets.sets.items():
            members = sorted(map(targets.id_of, targets.runs(target)), key=lambda at: -totals[at])
            matched[name] = [{"word": targets.name(at), "uses": int(totals[at])} for at in members]
        rare = np.setdiff1d(np.flatnonzero(totals), tested)
        rare = rare[np.argsort(-totals[rare], kind="stable")][: 0 if targets.named else None]
        return {
            "named": targets.named is not None,
            "matched": matched,
            "too_rare": len(rare),
            "rare_words": {targets.words[at]: int(totals[at]) for at in rare[:_RARE_WORDS]},
        }


def _cut_short(table: str, words: int) -> Iterator[str]:
    if words:
        yield (
            f"the table of {table} would have over {MOST_ROWS:,} rows, so it leaves out the "
            f"{words:,} rarest words; name those that you need with --words, or make fewer groups"
        )


def _labelling(question: Question, reading: Reading) -> Labelling:
    by = By.parse(question.by) if question.by else None
    within = By.parse(question.within, "within") if question.within else None
    unit = question.unit.strip()
    unit = unit.lower() if unit.lower() in (LINE, FILE) else unit
    labelling = Labelling(by, within, unit, reading)
    if question.metadata is not None and not labelling.columns:
        raise UsageError(
            "--metadata has no use here; name one of its columns with --by, --within or --unit"
        )
    return labelling


def _settled(labelling: Labelling, table: Any, inputs: list[Input]) -> Labelling:
    """With the metadata read, and with the order of day and month in dates known."""
    files, reading = [each.file for each in inputs], labelling.reading
    metadata = None if table is None else read_metadata(table, labelling.columns, files, reading)
    by, within = (
        each and settle_dates(each, files, reading, metadata)
        for each in (labelling.by, labelling.within)
    )
    return dataclasses.replace(labelling, by=by, within=within, metadata=metadata)


@contextlib.contextmanager
def _temporary_output() -> Iterator[Output]:
    """In Dask's temporary directory, which all workers may share, or else in the system's."""
    with contextlib.ExitStack() as cleanup:
        chosen = dask.config.get("temporary-directory", None)
        parent = Folder.at(chosen or cleanup.enter_context(tempfile.TemporaryDirectory()))
        place = parent / f"{WORK_FOLDER}-{uuid.uuid4().hex}"
        cleanup.callback(place.remove)
        yield cleanup.enter_context(claimed_folder(place))


def _uses_of(
    again: tuple[Model, Sequence[NamedCorpus], Reading, Question] | None, tokens: int, word: str
) -> Any:
    if again is None:
        raise UsageError(
            "the uses are found by reading the corpus again, and an iterator can be read only "
            "once; give compare a list or files"
        )
    model, corpora, reading, question = again
    sets = {each.name: each for each in question.words or () if isinstance(each, WordSet)}
    question = dataclasses.replace(question, words=[sets.get(word, word)], axes={})
    return CompareJob(model, corpora, reading, question).uses(tokens)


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
    with showing(progress):
        opened = model if isinstance(model, Model) else load(model)
        return CompareJob(opened, corpora, reading, question).run()
