"""FocalSVD on a dense Zarr array four times the size of the workers' memory: write, then fit."""

import shutil
import sys

import dask.array as da
import numpy as np
from distributed import Client
from setting import WORK

from gramfold import FocalSVD

SHAPE, CHUNKS = (4_000_000, 500), (10_000, 500)
MATRIX, RESULT = WORK / "dense.zarr", WORK / "dense-result.zarr"


def write() -> None:
    rows = da.random.default_rng(0).random(SHAPE, chunks=CHUNKS, dtype=np.float32)
    scaled = (rows - 0.4) * np.linspace(2, 1, SHAPE[1], dtype=np.float32)
    scaled.to_zarr(str(MATRIX), mode="w", compressors=None)


def fit() -> None:
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, memory_limit="1GB", **loopback) as client:
        client.wait_for_workers(2)
        workers, rows = set(client.nthreads()), da.from_zarr(str(MATRIX))
        FocalSVD(100).fit(rows).transform(rows).to_zarr(str(RESULT), mode="w", compressors=None)
        if set(client.nthreads()) != workers:
            raise SystemExit("a worker was restarted")
        result = da.from_zarr(str(RESULT))
        error = abs((result**2).sum(axis=1) - 1).max().compute()
        print(f"{result.shape[0]:,} rows, of unit length to {error:.0e}")
    for folder in (MATRIX, RESULT):
        shutil.rmtree(folder)


if __name__ == "__main__":
    {"write": write, "fit": fit}[sys.argv[1]]()
