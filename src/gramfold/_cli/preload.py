"""Imported for its effect: a worker that has everything loaded before its first task."""

import gc
import importlib
import signal

# Ctrl-C reaches the whole process group; the command alone answers it, by closing its workers.
signal.signal(signal.SIGINT, signal.SIG_IGN)
gc.disable()
for module in ("distributed.nanny", "zarr", "gramfold._build.session", "gramfold._stages.layer"):
    importlib.import_module(module)
importlib.import_module("gramfold._kernels.tokens").intern(b"numba is slow on its first call")
gc.freeze()
gc.enable()
