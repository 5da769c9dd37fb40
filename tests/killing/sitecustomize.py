"""On PYTHONPATH, this kills a command in the middle of a chosen write, by it or by a worker.

KILL_AT is a path that `normal_path` has made, and KILL_AFTER says how many writes to it go through.
KILL_LIST names a file for the ids of the processes that the command had started.
"""

import contextlib
import itertools
import os
import re

import psutil

from gramfold._engine.folder import Folder

SIGKILL = 9  # Windows has no such signal, and ends the process with this status
_writing, _earlier_writes = Folder.writing, itertools.count()


def normal_path(folder, name):
    """The same in every run, whatever the working folder and the random names."""
    return re.sub("[0-9a-f]{32}", "*", os.path.relpath((folder / name).url).replace(os.sep, "/"))


@contextlib.contextmanager
def noting_writes():
    """Yields a list that fills with the paths at which this process could have been killed."""
    written = []

    def noting(folder, name, exclusive=False):
        written.append(normal_path(folder, name))
        return _writing(folder, name, exclusive)

    Folder.writing = noting
    try:
        yield written
    finally:
        Folder.writing = _writing


@contextlib.contextmanager
def _writing_until_killed(folder, name, exclusive=False):
    with _writing(folder, name, exclusive) as stream:
        yield stream
        is_chosen = normal_path(folder, name) == os.environ["KILL_AT"]
        if is_chosen and next(_earlier_writes) == int(os.environ["KILL_AFTER"]):
            command = psutil.Process(int(os.environ["KILL_COMMAND"]))
            with open(os.environ["KILL_LIST"], "w") as listed:
                print(*(child.pid for child in command.children(recursive=True)), file=listed)
            os.kill(command.pid, SIGKILL)
            os.kill(os.getpid(), SIGKILL)


if "KILL_AT" in os.environ:
    os.environ.setdefault("KILL_COMMAND", str(os.getpid()))  # its workers inherit this
    Folder.writing = _writing_until_killed
