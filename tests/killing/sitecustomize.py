"""On PYTHONPATH, this kills a command in the middle of a chosen write, by it or by a worker.

KILL_AT is a path that `normal_path` has made, and KILL_AFTER says how many writes to it go through.
"""

import contextlib
import itertools
import os
import re
import signal

from gramfold._files.folder import Folder

_writing, _earlier_writes = Folder.writing, itertools.count()


def normal_path(folder, name):
    """The same in every run, whatever the working folder and the random names."""
    return re.sub("[0-9a-f]{32}", "*", os.path.relpath((folder / name).url))


@contextlib.contextmanager
def _writing_until_killed(folder, name, exclusive=False):
    with _writing(folder, name, exclusive) as stream:
        yield stream
        is_chosen = normal_path(folder, name) == os.environ["KILL_AT"]
        if is_chosen and next(_earlier_writes) == int(os.environ["KILL_AFTER"]):
            os.kill(os.getsid(0), signal.SIGKILL)  # the command leads its session
            os.kill(os.getpid(), signal.SIGKILL)


if "KILL_AT" in os.environ:
    Folder.writing = _writing_until_killed
