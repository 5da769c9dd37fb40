"""Dask's warnings go to a file, which is kept if a worker died or the cluster failed.

Dask logs each task's error with a traceback, while the command reports it once, in words.
"""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import dask

from gramfold._errors import ClusterError, GramfoldError, without_credentials

# Dask gives each of these a handler of its own that prints.
_LOGGERS = (
    *("gramfold", "distributed", "distributed.client", "distributed.gc"),
    *("tornado", "tornado.application", "bokeh"),
)
_PATH_SETTING = "gramfold.log"


class Log(logging.Handler):
    """A file that the command and its workers all append to."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self.is_kept = path, False
        self.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and record.name != "gramfold":
            return
        # A full disk, or a log that the command has removed, must not fail a task.
        with contextlib.suppress(OSError):
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(without_credentials(self.format(record)) + "\n")

    def keep(self) -> str:
        """Keep the file, and return words that name it."""
        self.is_kept = True
        return f"Dask's log is in {self.path}"


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker that preloads this module."""
    log = Log(dask.config.get(_PATH_SETTING))
    for name in _LOGGERS:
        logging.getLogger(name).handlers = [log]


@contextlib.contextmanager
def logging_to_file() -> Iterator[Log]:
    descriptor, path = tempfile.mkstemp(prefix="gramfold-", suffix=".log")
    os.close(descriptor)
    log = Log(path)
    logging.getLogger("gramfold").setLevel(logging.INFO)
    with contextlib.ExitStack() as undo:
        undo.enter_context(dask.config.set({_PATH_SETTING: path}))
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers = [log]
        try:
            yield log
        except Exception as error:
            is_explained = isinstance(error, GramfoldError) and not isinstance(error, ClusterError)
            if os.path.getsize(path) and not is_explained:
                error.add_note(log.keep())
            raise
        finally:
            if not log.is_kept:
                with contextlib.suppress(OSError):  # on Windows, a late worker may have it open
                    os.remove(path)
