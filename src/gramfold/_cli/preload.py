"""Imported for its effect: a worker that has everything loaded before its first task."""

import gc
import importlib
import signal

# Ctrl-C and a hang-up reach the whole process group. The command alone answers them, by closing
# its workers.
for number in {signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGINT)}:  # Windows has no SIGHUP
    signal.signal(number, signal.SIG_IGN)
gc.disable()
for module in (
    "distributed.nanny",
    "numcodecs",
    "gramfold._fit.session",
):
    importlib.import_module(module)
importlib.import_module("gramfold._text.kernels").intern(b"numba is slow on its first call")
importlib.import_module("dask.sizeof").sizeof(importlib.import_module("scipy.sparse").eye(1))
gc.freeze()
gc.enable()
