"""`gramfold demo`: the main job on text that every Python has."""

import functools
import os
import shutil
import sys
import sysconfig
import warnings
from typing import Any

import numpy as np

import gramfold
from gramfold._base.errors import UsageError
from gramfold._cli.common import Options
from gramfold._engine.folder import Folder
from gramfold._engine.local import for_shell
from gramfold._model.model import Model
from gramfold._model.store import Store
from gramfold._text.demo import demo_text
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


def run_demo(options: Options) -> None:
    directory, folder = options.directory, Folder.at(options.directory)
    corpus, word_store, trigram_store = (
        os.path.join(directory, name)
        for name in ("python-docs.txt", "demo-words.zarr", "demo.zarr")
    )
    if "report.html" in folder.names() and "demo.zarr" not in folder.names():
        raise UsageError(f"{folder} holds another report; name an empty folder")
    for store in (word_store, trigram_store):
        Store(store).exists()  # refuses a folder that is no store
    cluster, text = options.cluster, "\n".join([*demo_text(), ""]).encode()
    with output_folder(directory) as output:
        if folder.read("python-docs.txt") != text:
            with output.staged.writing("python-docs.txt") as stream:
                stream.write(text)
    is_shown = not options.quiet
    build = functools.partial(gramfold.build, corpus, overwrite=True, progress=is_shown)
    with cluster.connect(len(text)):
        words = build(word_store, "refined", dim=_DIM, terms=_TERMS)
        trigrams = build(trigram_store, "2layer", solver=options.solver, inputs=options.inputs)
    word_lines, word_data = _tour_of_words(words, corpus)
    near = {query: _nearest(trigrams, query) for query in _TRIGRAM_QUERIES}
    report = gramfold.focality(trigram_store, directory, models=[trigrams.name], progress=is_shown)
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
    options.show("\n".join(lines), data | {"words": word_data})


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
    matrix = gramfold.diagnostics.correlations(vectors)
    return float(np.abs(matrix[np.triu_indices(len(matrix), 1)]).mean())


def _nearest(model: Model, query: str) -> list[str]:
    return [key for key, _ in model.neighbors(query, 5)]


def _listed(near: dict[str, list[str]]) -> list[str]:
    return [f"  {query}: {' | '.join(keys)}" for query, keys in near.items()]
