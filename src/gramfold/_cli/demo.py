"""`gramfold demo`: the main job on text that every Python has."""

import os
import shlex
import shutil
import sys
from typing import Any

from gramfold._build.api import Job
from gramfold._build.session import Running
from gramfold._corpus.demo import demo_text
from gramfold._corpus.reading import Reading
from gramfold._errors import UsageError
from gramfold._output import output_folder
from gramfold._reports.focality import compare_models
from gramfold._store.store import Store

_QUERIES = ("file", "returns", "must", "a list of", "raises an exception")


def _command() -> str:
    """How the user can call gramfold again, also from an environment that is not active."""
    if shutil.which("gramfold"):
        return "gramfold"
    script = os.path.join(os.path.dirname(sys.executable), "gramfold")
    if not os.path.exists(script):
        return f"{shlex.quote(sys.executable)} -m gramfold"
    return shlex.quote(script.removeprefix(os.getcwd() + os.sep))


def run_demo(directory: str, running: Running) -> tuple[str, dict[str, Any]]:
    folder = output_folder(directory)
    corpus, store = (os.path.join(directory, name) for name in ("python-docs.txt", "demo.zarr"))
    if "report.html" in folder.names() and "demo.zarr" not in folder.names():
        raise UsageError(f"{folder} holds another report; name an empty folder")
    Store(store).exists()
    text = "\n".join([*demo_text(), ""]).encode()
    if folder.read("python-docs.txt") != text:
        with folder.writing("python-docs.txt") as stream:
            stream.write(text)
    model = Job.of(corpus, store, "2layer", None, Reading(), {}).run(running, overwrite=True)
    near = {query: [key for key, _ in model.neighbors(query, 5)] for query in _QUERIES}
    report = compare_models(store, directory, [model.name], None, 0, Reading())
    title, table = next(iter(report.tables.items()))
    run, store, corpus = _command(), shlex.quote(store), shlex.quote(corpus)
    focal = shlex.quote(os.path.join(directory, "focal.zarr"))
    lines = [
        f"Built {len(model.keys):,} trigram vectors from {model.info()['tokens']:,} tokens of "
        "Python's documentation.\n\nNearest neighbours",
        *(f"  {query}: {' | '.join(keys)}" for query, keys in near.items()),
        f"\n{title}\n{table}\n",
        f"{os.path.join(directory, 'report.html')} shows what each dimension means. Next, try:",
        f'  {run} neighbors {store} "open the file"',
        f"  {run} build {corpus} -o {focal} --recipe focal",
        f"  {run} focality {focal} -o {shlex.quote(os.path.join(directory, 'focal'))}",
        f"  {run} build YOUR_TEXT -o words.zarr --recipe words",
    ]
    return "\n".join(lines), {"model": model.info(), "neighbors": near, "focality": report.data}
