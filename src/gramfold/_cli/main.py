"""The entry point: exit statuses, and messages in place of tracebacks."""

import contextlib
import errno
import gc
import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from gramfold import _progress
from gramfold._cli import nursery
from gramfold._cli.parser import make_parser
from gramfold._errors import (
    GramfoldError,
    GramfoldWarning,
    TransportError,
    UsageError,
    printable,
    without_credentials,
)

_RESUME = "Finished work is kept: repeat the command to go on"


def _tell(kind: str, message: object) -> None:
    _progress.clear_line()
    print(printable(without_credentials(f"{kind}: {message}")), file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _tell("warning", message)


def _explain(error: Exception) -> str | None:
    """Words for failures that are nobody's bug."""
    name = type(error).__name__
    if isinstance(error, TransportError):
        return f"{error}. {_RESUME}"
    if isinstance(error, GramfoldError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"the disk is full ({error.strerror}); free some space. {_RESUME}"
    if name in ("KilledWorker", "MemoryError"):
        return f"a task ran out of memory or its workers died; raise --memory-limit. {_RESUME}"
    remote = type(error).__module__.startswith(("botocore", "aiohttp", "distributed", "concurrent"))
    if isinstance(error, OSError) or remote:
        return f"{name}: {error}. {_RESUME}"
    return None


def _head_start(options: Namespace) -> contextlib.AbstractContextManager[None]:
    """Let local workers load their libraries while this process loads its own."""
    is_local = options.verb in ("demo", "build", "reproduce") and not options.scheduler
    if is_local and not getattr(options, "dry_run", False):
        return nursery.warming_up()
    return contextlib.nullcontext()


def run() -> int:
    """`main` as a whole process."""
    gc.set_threshold(50_000)  # the default spends a fifth of the imports' time on collections
    sys.setswitchinterval(0.001)  # the scheduler's thread shares this process with slow imports
    try:
        return main()
    finally:
        gc.freeze()  # and half a second at exit


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a word must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    with contextlib.suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = make_parser().parse_args(arguments)
        with warnings.catch_warnings(), _progress.showing(not options.quiet), _head_start(options):
            warnings.simplefilter("default", GramfoldWarning)
            warnings.showwarning = _show_warning
            status: int | None = options.run(options)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        _tell("interrupted", _RESUME)
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        _tell("error", message)
        return 2 if isinstance(error, UsageError) else 1
