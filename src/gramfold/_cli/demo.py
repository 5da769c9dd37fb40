"""`gramfold demo`: the main job on text that every Python has."""

import contextlib
import dataclasses
import os
import shutil
import sys
import sysconfig
import warnings
from typing import Any

import numpy as np

from gramfold import diagnostics
from gramfold._base.errors import UsageError
from gramfold._engine.folder import Folder
from gramfold._engine.local import for_shell
from gramfold._fit.build import BuildJob
from gramfold._fit.session import Running
from gramfold._model.model import Model
from gramfold._model.store import Store
from gramfold._text.demo import demo_text
from gramfold._text.readers.options import Reading
from gramfold._tools.focality import compare_models
from gramfold._tools.outputs import output_folder

_DIM = 100  # the preset's 300 dimensions need more text than this
_WORDS, _MISSPELT = ("directory", "socket", "must"), "dictionnary"
_TERMS = ("regular expression", "file descriptor", "command line", "keyword arguments")
_SEARCH = "how to wait for a thread to finish"
_TRIGRAM_QUERIES = ("file", "returns", "must", "a list of", "raises an exception")


def _command() -> list[str]:
    """How the user can call gramfold again, also from an environment that is not active."""
    if shutil.which("gramfold"):
        return ["gramfold"]
    script = os.path.join(sysconfig.get_path("scripts"), "gramfold")
    script += sysconfig.get_config_var("EXE") or ""
    if not os.path.exists(script):
        return [sys.executable, "-m", "gramfold"]
    return [script.removeprefix(os.getcwd() + os.sep)]


def run_demo(directory: str, running: Running) -> tuple[str, dict[str, Any]]:
    folder = Folder.at(directory)
    corpus, word_store, trigram_store = (
        os.path.join(directory, name)
        for name in ("python-docs.txt", "demo-words.zarr", "demo.zarr")
    )
    if "report.html" in folder.names() and "demo.zarr" not in folder.names():
        raise UsageError(f"{folder} holds another report; name an empty folder")
    for store in (word_store, trigram_store):
        Store(store).exists()
    text = "\n".join([*demo_text(), ""]).encode()
    with output_folder(directory) as output:
        if folder.read("python-docs.txt") != text:
            with output.staged.writing("python-docs.txt") as stream:
                stream.write(text)
    with running.cluster(len(text)):  # one cluster for both builds
        running = dataclasses.replace(running, cluster=contextlib.nullcontext)
        no_methods = dataclasses.replace(running, solver="auto", inputs="auto")
        words, trigrams = (
            BuildJob.of(corpus, store, recipe, None, True, settings).run(how)
            for store, recipe, settings, how in (
                (word_store, "refined", {"dim": _DIM, "terms": _TERMS}, no_methods),
                (trigram_store, "2layer", {}, running),
            )
        )
    word_lines, word_data = _tour_of_words(words, corpus)
    near = {query: _nearest(trigrams, query) for query in _TRIGRAM_QUERIES}
    report = compare_models(trigram_store, directory, [trigrams.name], None, 0, Reading())
    suggestions = [
        ["neighbors", trigram_store, "open the file"],
        ["neighbors", word_store, "exeption"],
        ["search", word_store, corpus, "--query", "compress data"],
        ["build", "YOUR_TEXT", "-o", "words.zarr"],
    ]
    lines = [
        *word_lines,
        f"\nThe paper's model gives vectors to any three words, and is in {trigram_store}",
        *_listed({query: near[query] for query in _TRIGRAM_QUERIES if " " in query}),
        "\nIt takes two SVDs. The mean correlation between its dimensions is",
        f"  {_mean_correlation(trigrams.layers[-1].svd1):.4f} after SVD1, with its rows "
        "scaled to unit length",
        f"  {_mean_correlation(trigrams.vectors):.4f} after SVD2, which only turns those rows",
        f"  {os.path.join(directory, 'report.html')} shows what each dimension means.",
        "\nNext, try:",
        *(f"  {for_shell(*_command(), *arguments)}" for arguments in suggestions),
    ]
    data = {"model": trigrams.info(), "neighbors": near, "focality": report.data}
    return "\n".join(lines), data | {"words": word_data}


def _tour_of_words(model: Model, corpus: str) -> tuple[list[str], dict[str, Any]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*from spelling alone")  # the heading says so
        near = {query: _nearest(model, query) for query in (*_WORDS, _MISSPELT, _TERMS[0])}
    found = [row["text"] for row in model.search(_SEARCH, corpus, 3).to_records()]
    info = model.info()
    lines = [
        f"Built {info['words']:,} word vectors from {info['tokens']:,} tokens of Python's "
        "documentation.\n\nSimilar words",
        *_listed({word: near[word] for word in _WORDS}),
        "\nA misspelt word gets a vector from its spelling",
        *_listed({_MISSPELT: near[_MISSPELT]}),
        "\nA term has a vector among the words",
        *_listed({_TERMS[0]: near[_TERMS[0]]}),
        f"\nThe sentences nearest to {_SEARCH!r}",
        *(f"  {text}" for text in found),
    ]
    return lines, {"model": info, "neighbors": near, "search": found}


def _mean_correlation(vectors: Any) -> float:
    matrix = diagnostics.correlations(vectors)
    return float(np.abs(matrix[np.triu_indices(len(matrix), 1)]).mean())


def _nearest(model: Model, query: str) -> list[str]:
    return [key for key, _ in model.neighbors(query, 5)]


def _listed(near: dict[str, list[str]]) -> list[str]:
    return [f"  {query}: {' | '.join(keys)}" for query, keys in near.items()]
