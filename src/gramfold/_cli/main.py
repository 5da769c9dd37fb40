"""The entry point: the parser, exit statuses, and messages in place of tracebacks.

Importing this, or any module of verbs, loads neither NumPy nor Dask.
"""

import atexit
import contextlib
import errno
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence

import gramfold
from gramfold._base import progress
from gramfold._base.errors import (
    DISK_FULL,
    ClusterError,
    GramfoldError,
    GramfoldWarning,
    TransportError,
    UsageError,
    printable,
    without_credentials,
)
from gramfold._cli import building, comparing, querying, reporting, searching
from gramfold._cli.common import Options, Parser
from gramfold._engine.local import plain_path

_QUOTED_TEXT = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_OPTION = r"`(?P<name>[a-z_]+)(?:=True|='(?P<value>[^'`]*)')?`"  # as the library names one
_RESUME = "Finished work is kept: repeat the command to go on"
_RESUMING_VERBS = ("demo", "build", "update", "reproduce", "compare", "index")


def make_parser() -> Parser:
    parser = Parser(
        prog="gramfold",
        description="Word and phrase vectors by counting and SVD, out of core.",
        epilog="Start with: gramfold demo",
    )
    parser.add_argument("--version", action="version", version=f"gramfold {gramfold.__version__}")
    for module in (building, querying, searching, comparing, reporting):
        module.add_verbs(parser)
    return parser


def _as_flag(found: re.Match[str]) -> str:
    if not found["name"]:  # a user's text stays as it is
        return found[0]
    flag = "--" + found["name"].replace("_", "-")
    return f"{flag} {found['value']}" if found["value"] else flag


def _tell(kind: str, message: object) -> None:
    message = re.sub(f"{_QUOTED_TEXT}|{_OPTION}", _as_flag, str(message))
    with contextlib.suppress(OSError):  # after a hang-up there is no terminal
        progress.clear_line()
        print(printable(without_credentials(f"{kind}: {message}")), file=sys.stderr)


def _explain(error: Exception) -> tuple[str, bool] | None:
    """Words for a failure that is nobody's bug, and whether a second attempt may succeed."""
    name = type(error).__name__
    if isinstance(error, GramfoldError):
        return str(error), isinstance(error, TransportError | ClusterError)
    if name in ("KilledWorker", "MemoryError"):
        return "a task ran out of memory or its workers died; raise --memory-limit", True
    if isinstance(error, OSError):
        place = f" at {plain_path(str(error.filename))}" if error.filename else ""
        if error.errno == errno.EFBIG:
            return f"a file{place} passed the limit on file sizes; raise it (ulimit -f)", True
        if error.errno in DISK_FULL:
            return f"the disk is full{place} ({error.strerror}); free some space", True
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return f"access was refused{place} ({error.strerror}); check the permissions", False
    is_remote = type(error).__module__.startswith(("distributed", "concurrent"))
    return (f"{name}: {error}", True) if isinstance(error, OSError) or is_remote else None


def _interrupt_on_signals() -> None:
    """Clean up after `kill` or a closed terminal as after Ctrl-C."""
    with contextlib.suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if hasattr(signal, "SIGBREAK"):  # Ctrl-Break, on Windows
            signal.signal(signal.SIGBREAK, signal.default_int_handler)
        # Under nohup the signal is ignored, and must stay so.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, _hang_up)


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the kernel and the shell each send one
    raise KeyboardInterrupt


def _set_up_output() -> None:
    """Files and pipes get UTF-8, and no word crashes a terminal that cannot show it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            keeps_encoding = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            encoding = stream.encoding if keeps_encoding else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def run(arguments: Sequence[str] | None = None) -> int:
    """`main`, in a process that is set up for it."""
    gc.set_threshold(50_000)  # the default spends a fifth of the imports' time on collections
    atexit.register(gc.freeze)  # and half a second at exit
    sys.setswitchinterval(0.001)  # Dask's and Zarr's threads share this process with slow imports
    # Each task has a core, and threadpoolctl cannot limit the threads of Apple's Accelerate.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    return main(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    _set_up_output()
    _interrupt_on_signals()
    resumes = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", GramfoldWarning)
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            options = make_parser().parse_args(arguments, Options())
            resumes = options.verb in _RESUMING_VERBS
            with progress.showing(not options.quiet):
                status: int | None = options.run(options)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        _tell("interrupted", _RESUME if resumes else "No file was left half-written")
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if (explanation := _explain(error)) is None:
            raise
        message, may_pass = explanation
        advice = [_RESUME] if may_pass and resumes else []
        _tell("error", ". ".join([message, *advice, *getattr(error, "__notes__", [])]))
        return 2 if isinstance(error, UsageError) else 1
