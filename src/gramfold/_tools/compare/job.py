"""One comparison, step by step in `CompareJob._compare`, and the forms in which it is asked for."""

import contextlib
import functools
import hashlib
import os
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Unpack

import dask
import numpy as np

import gramfold
from gramfold._base.errors import GramfoldWarning, UsageError
from gramfold._base.progress import showing
from gramfold._base.recipe import whole_number
from gramfold._base.table import listed, quoted
from gramfold._engine.arrays import digest
from gramfold._engine.claim import WORK_FOLDER, Output, claimed_folder
from gramfold._engine.folder import Folder
from gramfold._engine.memory import check_memory
from gramfold._engine.stage import StageWriter
from gramfold._engine.urls import absolute
from gramfold._engine.workers import check_workers, code_version
from gramfold._engine.workspace import Workspace
from gramfold._model.model import Model, load
from gramfold._model.uses import CONTEXT_SCALE
from gramfold._text.readers.options import Reading, ReadingOptions
from gramfold._text.source import check_options
from gramfold._text.survey import signature
from gramfold._tools.compare.axes import Poles, axis_rows, make_axes
from gramfold._tools.compare.by import By, is_series
from gramfold._tools.compare.concordance import (
    Concordance,
    Contexts,
    comparison_footprint,
    uses_frame,
)
from gramfold._tools.compare.copies import with_copies_marked
from gramfold._tools.compare.description import describe, described_words, sense_rows
from gramfold._tools.compare.frequency import frequency_rows
from gramfold._tools.compare.groups import (
    LEAST_TOTAL_USES,
    LIMITS,
    Counts,
    Design,
    count_uses,
    number_of,
    settle_design,
    with_groups,
    with_safe_units,
)
from gramfold._tools.compare.metadata import FILE, LINE, Input, Labelling
from gramfold._tools.compare.problems import Problems, check_confounding, check_labels
from gramfold._tools.compare.ranking import check_units, score_words, word_rows
from gramfold._tools.compare.reading import Corpora, NamedCorpus, StoredText, read_text
from gramfold._tools.compare.result import Comparison, records
from gramfold._tools.compare.targets import Targets, WordSet
from gramfold._tools.outputs import Location, output_folder

Cluster = Callable[[], AbstractContextManager[object]]
_MOST_ROWS = 500_000  # of a table with a row for each word and group; each takes 600 bytes here
_RARE_WORDS = 50_000  # that a report lists, so that a search can say why it lacks them
_UNSHARED = (
    "cannot reach the folder for intermediate files ({error}); choose one that every worker "
    "sees, with -o or, in Python, with Dask's setting temporary-directory"
)


@dataclass(frozen=True)
class Question:
    """The arguments of `compare`, in any of the forms that it takes."""

    model: Model
    corpora: Sequence[NamedCorpus]
    words: Any
    unit: Any
    permutations: int
    seed: int
    by: Any
    metadata: Any
    within: Any
    reference: Any
    axes: Any
    reading: Mapping[str, Any]


def _texts_of(given: Any) -> list[str]:
    """One text, several, or none, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    if isinstance(given, set | frozenset):  # its order differs from run to run
        given = sorted(map(str, given))
    return [str(given)] if is_one else list(map(str, given))


def _words_of(given: Any) -> list[str | WordSet]:
    """From a word, a mapping from the names of sets to their members, or a list of both."""
    found: list[str | WordSet] = []
    for item in [given] if isinstance(given, str | Mapping) else given:
        for name, members in item.items() if isinstance(item, Mapping) else [(item, None)]:
            # A Counter, say, has words as its keys, and nothing to compare in its values.
            if not isinstance(members, Iterable):
                found.append(name)
            elif (title := str(name).strip()) and (members := _texts_of(members)):
                found.append(WordSet(title, members))
            else:
                remedy = "needs a name and words, as in tax=tax,taxes"
                raise UsageError(f"the set {quoted(str(name))} {remedy}")
    if not found:
        raise UsageError("the list of words is empty; name some, or leave it out to compare all")
    return found


def _axes_of(given: Any) -> dict[str, Poles]:
    form = 'give axes as in {"war or peace": (["war", "battle"], ["peace", "treaty"])}'
    if not isinstance(given, Mapping | None):
        raise UsageError(form)
    axes: dict[str, Poles] = {}
    for name, poles in (given or {}).items():
        is_pair = isinstance(poles, Sequence) and not isinstance(poles, str) and len(poles) == 2
        if not is_pair or not all(map(_texts_of, poles)):
            raise UsageError(f"the axis {quoted(str(name))} needs two poles with words; {form}")
        axes[str(name)] = _texts_of(poles[0]), _texts_of(poles[1])
    return axes


def _labelling(question: Question, reading: Reading) -> Labelling:
    by = By.parse(_texts_of(question.by), "by")
    within = By.parse(_texts_of(question.within), "within")
    unit = "" if question.unit is None else str(question.unit).strip()
    unit = unit.lower() if unit.lower() in (LINE, FILE) else unit
    labelling = Labelling(by, within, unit or None, reading)
    if question.metadata is not None and not labelling.columns:
        raise UsageError(
            "`metadata` has no use here; name one of its columns with `by`, `within` or `unit`"
        )
    return labelling


class CompareJob:
    """Making one checks all that can be checked before the text is read."""

    def __init__(self, question: Question, output: Location | None = None) -> None:
        self._question, self._model, self._output = question, question.model, output
        self._permutations = whole_number("permutations", question.permutations)
        self._seed = whole_number("seed", question.seed, 0)
        self._lookup = self._model._word_layer("compare").words
        self._words = [] if question.words is None else _words_of(question.words)
        self._targets = Targets.of(self._model._vocabulary, self._words)
        self._axes = make_axes(_axes_of(question.axes), self._lookup)
        reading = Reading.of(question.reading, self._model._contents.corpus.reading)
        self._labelling = _labelling(question, reading)
        has_table = isinstance(question.metadata, str | os.PathLike)
        tables = [absolute(question.metadata)] if has_table else []
        reports = [(Folder.at(output) / name).url for name in Comparison.FILES] if output else []
        self._corpora = Corpora(question.corpora, reading, [*tables, *reports])
        self._inputs = (*tables, *(file.url for file in self._corpora.files))
        self._model_url = self._model._contents.location
        self._problems = Problems()
        self.text_bytes = sum(file.size for file in self._corpora.files)

    def run(self, cluster: Cluster = contextlib.nullcontext) -> Comparison:
        claimed = _temporary_output()
        if self._output is not None:
            claimed = output_folder(self._output, self._model_url, self._inputs, Comparison.FILES)
        with claimed as output:
            comparison: Comparison = self._with_text(output, cluster, self._compare)
            if self._output is not None:
                comparison._write(output.staged)
        return comparison

    def _with_text(self, output: Output, cluster: Cluster, work: Callable[..., Any]) -> Any:
        """Read the text, and return `work(text, workspace, the writer of the text)`."""
        rules, columns = self._model._vocabulary.rules, self._labelling.columns
        inputs = list(self._corpora.spooled(output.work / "spool", rules, columns))
        labelling = self._labelling.settled(self._question.metadata, [x.file for x in inputs])
        with cluster():
            lasting = {file.url: file.version for file in self._corpora.files if file.version}
            resources = check_workers(lasting, output.claim, problem=_UNSHARED)
            check_memory([comparison_footprint(self._lookup, len(self._corpora.names))], resources)
            workspace = Workspace(output.work, output.claim, resources)

            def attempt() -> Any:
                writer = _writer(workspace, "text", _text_key(inputs, labelling, self._targets))
                return work(self._text(writer, inputs, labelling), workspace, writer)

            return workspace.repairing(attempt)

    def _text(self, writer: StageWriter, inputs: list[Input], labelling: Labelling) -> StoredText:
        text = read_text(writer, inputs, labelling, self._targets)
        check_options(self._corpora.sources, text.findings.notes)
        text.findings.notes.warn()
        check_labels(text, inputs, self._problems)
        text = with_groups(text, self._corpora.names, self._problems)
        if not text.unit:
            text = with_safe_units(text, not any(each.file.lines for each in inputs))
        return with_copies_marked(writer, text)

    def _compare(self, text: StoredText, workspace: Workspace, read: StageWriter) -> Comparison:
        targets, problems, question = self._targets, self._problems, self._question
        design = settle_design(text, problems)
        names, asked = list(text.groups.values()), question.reference
        reference = None if asked is None else number_of(str(asked), text.groups)
        check_memory([comparison_footprint(self._lookup, len(names))], workspace.resources)
        if text.labelling.metadata:
            check_confounding(text.labelling.metadata, text.findings, problems)
        for axis in filter(lambda axis: axis.unknown, self._axes):
            lacks = f"the model lacks {listed(map(quoted, axis.unknown))}"
            problems.add(f"{lacks}, so the axis {quoted(axis.name)} was made without")

        counts = count_uses(text, design, problems)
        words = targets.named or counts.frequent()
        contexts = Contexts.of(counts.totals, targets, self._lookup)
        checksum = hashlib.sha256(contexts.table.data).hexdigest()
        settings = self._words, self._axes, reference, self._permutations, self._seed
        key = [read.name, repr(read.budget), repr(settings), checksum]  # the budget cut the blocks
        writer = _writer(workspace, "tables", key)
        concordance = Concordance(writer, text, design, counts, contexts, self._seed)
        concordance.sort(np.union1d(words, counts.peers(words)))
        scores = score_words(concordance, words, self._permutations)
        tested = [word for word, score in scores.items() if score.permutations]
        check_units(design, len(tested), problems)

        by = text.labelling.by
        is_ordered = is_series(by, names)
        has_order = is_ordered or by is None or (len(by.columns) == 1 and bool(by.expected))
        has_curves = reference is not None or (has_order and len(names) > 2)
        described = {word: scores[word] for word in described_words(concordance, tested)}
        weights = self._model._vocabulary.weights(CONTEXT_SCALE)
        tables = {
            "words": word_rows(concordance, scores, described),
            **describe(concordance, described, weights, has_curves, reference),
            **self._other_tables(concordance, tested),
        }
        spellings = {
            **dict.fromkeys(("word", "neighbor"), functools.cache(targets.name)),
            **dict.fromkeys(("group", "start"), names.__getitem__),
            "axis": lambda at: self._axes[at].name,
            "towards": lambda at: ", ".join(self._axes[at].poles[0]),
            "unit": text.findings.unit_name,
        }
        data = {
            **self._setting(text, design),
            "ordered": is_ordered,
            "reference": None if reference is None else names[reference],
            **self._vocabulary(counts, words),
            **{name: records(name, rows, spellings) for name, rows in tables.items()},
            "warnings": list(problems),
        }
        again = None
        if not any(isinstance(corpus, Iterator) for _, corpus in question.corpora):
            again = replace(question, words=None, axes=None)
        sets = {each.name: each.members for each in self._words if isinstance(each, WordSet)}
        find_uses = functools.partial(_uses_of, again, sets, text.tokens)
        return Comparison(data, self._model_url, self._inputs, find_uses)

    def _other_tables(self, concordance: Concordance, tested: list[int]) -> dict[str, Any]:
        counts, named = concordance.counts, self._targets.named
        size = len(concordance.design.groups)
        common = np.flatnonzero(counts.totals >= LEAST_TOTAL_USES).tolist()
        words = named or self._commonest("frequency", counts, common, size)
        rates = frequency_rows(concordance, words)
        tables: dict[str, Any] = {"frequency": rates, "axes": [], "senses": []}
        if tested and self._axes:
            placed = set(self._commonest("axes", counts, tested, size * len(self._axes)))
            words = [word for word in tested if word in placed]
            tables["axes"] = axis_rows(concordance, self._model, self._axes, words)
        if tested and named:
            tables["senses"] = sense_rows(concordance, tested, self._lookup, self._model._use_space)
        return tables

    def _commonest(self, table: str, counts: Counts, words: list[int], rows: int) -> list[int]:
        """As many as a table has room for, where each takes so many rows."""
        most = _MOST_ROWS // rows
        if len(words) > most:
            self._problems.add(
                f"the table of {table} would have over {_MOST_ROWS:,} rows, so it leaves out the "
                f"{len(words) - most:,} rarest words; name those that you need with `words`, or "
                "make fewer groups"
            )
        return counts.commonest_first(words)[:most]

    def _setting(self, text: StoredText, design: Design) -> dict[str, Any]:
        """What was asked, and of which text. Others will read it, so it names no folder."""
        labelling, rules = text.labelling, self._model._vocabulary.rules
        no_files = {} if self._corpora.files else {"files": 0, "tested_files": 0}
        return {
            "version": gramfold.__version__,
            "model": os.path.basename(self._model.name),
            "text_rules": {"tokenizer": rules.tokenizer, "keep_case": rules.keep_case},
            "corpus": design.corpus | no_files,
            "by": labelling.by and ", ".join(labelling.by.texts),
            "by_columns": labelling.by.columns if labelling.by else [],
            "within": labelling.within.texts if labelling.within else [],
            "unit": text.unit,
            "unit_name": design.unit,
            "unit_is_default": labelling.unit is None,
            "permutations": self._permutations,
            "seed": self._seed,
            "groups": [group._asdict() for group in design.groups],
            "strata": [each._asdict() for each in design.strata] if labelling.within else [],
            "poles": {axis.name: axis.poles for axis in self._axes},
            "limits": LIMITS,
        }

    def _vocabulary(self, counts: Counts, words: list[int]) -> dict[str, Any]:
        """What the named sets matched, or else which words were too rare."""
        targets, totals, matched = self._targets, counts.totals, {}
        for target, name in targets.sets.items():
            members = counts.commonest_first(map(targets.id_of, targets.runs(target)))
            matched[name] = [{"word": targets.name(at), "uses": int(totals[at])} for at in members]
        others = [] if targets.named else np.setdiff1d(np.flatnonzero(totals), words).tolist()
        rare = counts.commonest_first(others)[:_RARE_WORDS]
        return {
            "named": bool(targets.named),
            "matched": matched,
            "too_rare": len(others),
            "rare_words": {targets.words[at]: int(totals[at]) for at in rare},
        }


def _writer(workspace: Workspace, kind: str, key: list[Any]) -> StageWriter:
    """A stage that is never finished. Its marked blocks only serve to go on after a kill."""
    workspace.claim.confirm()
    name = f"{kind}-{digest(key)}"
    return StageWriter(workspace.root, name, {"kind": kind}, workspace.resources.budget)


def _text_key(inputs: list[Input], labelling: Labelling, targets: Targets) -> list[Any]:
    files = signature([each.file for each in inputs]) or uuid.uuid4().hex
    sources = [(each.name, each.group, each.rules) for each in inputs]
    rows = labelling.metadata and labelling.metadata.rows
    labels = sources, labelling.by, labelling.within, labelling.unit, rows
    return [code_version(), files, repr(labels), labelling.reading.record(), targets.words]


@contextlib.contextmanager
def _temporary_output() -> Iterator[Output]:
    """In Dask's temporary directory, which all workers may share, or else in the system's."""
    with contextlib.ExitStack() as cleanup:
        chosen = dask.config.get("temporary-directory", None)
        parent = Folder.at(chosen or cleanup.enter_context(tempfile.TemporaryDirectory()))
        place = parent / f"{WORK_FOLDER}-{uuid.uuid4().hex}"
        cleanup.callback(place.remove)
        yield cleanup.enter_context(claimed_folder(place))


def _uses_of(question: Question | None, sets: dict[str, Any], tokens: Any, word: str) -> Any:
    """Read the corpus again, whose groups had so many tokens."""
    if question is None:
        raise UsageError(
            "the uses are found by reading the corpus again, and an iterator can be read only "
            "once; give compare a list or files"
        )
    job = CompareJob(replace(question, words=[{word: sets.get(word)}]))

    def collect(text: StoredText, *_: Any) -> Any:
        if text.tokens != tokens:
            raise UsageError("the corpus has changed since it was compared; compare it again")
        return uses_frame(text, job._lookup)

    with _temporary_output() as output, warnings.catch_warnings():
        warnings.simplefilter("ignore", GramfoldWarning)  # the comparison gave them
        return job._with_text(output, contextlib.nullcontext, collect)


def compare(
    model: Model | Location,
    groups: Any,
    words: Iterable[Any] | Mapping[str, Iterable[str]] | None = None,
    unit: str | None = None,
    permutations: int = 999,
    seed: int = 0,
    *,
    by: str | Sequence[str] | None = None,
    metadata: Any = None,
    within: str | Sequence[str] | None = None,
    reference: str | None = None,
    axes: Mapping[str, tuple[Sequence[str], Sequence[str]]] | None = None,
    progress: bool | None = None,
    **reading: Unpack[ReadingOptions],
) -> Comparison:
    """Find the words that groups of text use differently, on the active Dask client or on threads.

    Parameters
    ----------
    model : one model with word vectors for all the groups, or its store or portable file.
    groups : a mapping from each group's name to its corpus, in any form that `build` takes.
        With `by`, it is one corpus.
    words : the words or phrases to compare; by default every word with enough uses. A pattern
        such as "immigra*" counts as one word, and so does each set of {"tax": ["tax", "taxes"]}.
    unit : what is independent: "line", "file", or a column such as the speaker. By default it is
        the file if the groups have enough files, and otherwise a long run of lines or rows.
    permutations : how often the units are shuffled. A word that stands out gets more.
    seed : for the permutations and the samples.
    by : the column that makes the groups, as "party", "party=Whig,Democratic", "year:1900"
        (before and from 1900) or "year/10" (decades). Several are crossed.
    metadata : a table with a row for each file, which holds columns for `by`, `within` or `unit`.
    within : what to control for, written as `by` is. Groups are compared only inside its strata.
    reference : the group that the curves of change start from.
    axes : named pairs of poles, such as {"war or peace": (["war", "battle"], ["peace"])}. Each
        word gets a position between them in each group; it is positive towards the first.
    progress : show the steps on stderr; by default in a terminal or a notebook.
    **reading : how to read files, as in `build`; by default as the model's own text was read.

    Returns
    -------
    A result that prints its main tables. `to_pandas` gives each table, and `save` writes a report.
    """
    by, within = _texts_of(by), _texts_of(within)
    if not by and not isinstance(groups, Mapping):
        raise UsageError(
            'give the groups as a mapping, such as {"early": corpus, "late": corpus}, or give one '
            "corpus and name the column that divides it with `by`"
        )
    if by and isinstance(groups, Mapping):
        raise UsageError(
            "the groups come from a mapping or from `by`, not from both; leave one out"
        )
    corpora = [(None, groups)] if by else [(str(name), each) for name, each in groups.items()]
    arguments = words, unit, permutations, seed, by, metadata, within, reference, axes, reading
    with showing(progress):
        return CompareJob(Question(load(model), corpora, *arguments)).run()
