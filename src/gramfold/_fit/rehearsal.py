"""Compile refinement's kernels in a second process, while the first compiles those that read.

numba compiles on one core at a time. Run as a program, this module solves a toy problem, and so
leaves its kernels in the cache.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from gramfold._fit.refine import kernels
from gramfold._fit.refine.kernels import VectorSums
from gramfold._fit.spelling import ridge_regression
from gramfold._linalg.jit import awaits_compiling
from gramfold._linalg.kernels import multiply


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """If the process fails or is late, each kernel is compiled where it is first called."""
    with contextlib.ExitStack() as running:
        # In a frozen application, `sys.executable` would start that application again.
        if awaits_compiling(kernels._solve) and sys.executable and not hasattr(sys, "frozen"):
            with contextlib.suppress(OSError):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                running.enter_context(process)
                running.callback(process.kill)
        yield


def rehearse() -> None:
    """The arrays have the types that a build gives them. The slowest kernel comes first."""
    vectors, masses = np.ones((1, 1), np.float32), np.ones(1)
    moments = VectorSums.of(vectors, masses)
    axes = kernels.FixedAxes.of(moments, (np.eye(1), np.eye(1)))
    steps = kernels.code_steps(axes.largest(vectors))
    fixed = kernels.fixed_side(1, moments, axes, steps, axes.codes(vectors, steps))
    cells = (np.arange(2, dtype=np.int64), np.zeros(1, np.int32), np.zeros(1, np.uint32))
    kernels.solve_rows(cells, masses, vectors, fixed, 1)
    matrix = scipy.sparse.csr_matrix(vectors)
    multiply(matrix, vectors)
    ridge_regression(matrix, vectors, 1, 1)


if __name__ == "__main__":
    rehearse()
