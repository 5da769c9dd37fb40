"""Count a build's real requests to S3 (moto, on this machine) as its blocks grow tenfold.

python benchmarks/traffic.py

It needs the `dev` extra, and takes some minutes. Nothing is timed.
"""

import itertools
import re
import sys
from collections import Counter, defaultdict

import dask
from runs import made, ratio, wikipedia
from setting import ROOT, WORK

import gramfold

sys.path.append(str(ROOT / "tests"))
from servers import running_s3

STEPS = {"segment": "tokens", "tokens": "tokens", "counts": "counts", "sample": "samples"}
RECIPE = gramfold.Recipe.load("words").replace(
    contexts=20, tokenizer="whitespace", layers=(gramfold.Layer(span=3, dim=2, samples="all"),)
)


def traffic(s3, corpus, block_bytes: int) -> dict[str, Counter]:
    s3.reset()
    with dask.config.set({"gramfold.block-size": block_bytes}):
        gramfold.build(corpus, f"s3://bucket/{block_bytes}", RECIPE, inputs="implicit")
    by_step = defaultdict(Counter)
    for request in s3.requests:
        if stage := re.search(rf"({'|'.join(STEPS)}|table|svd)-[0-9a-f]{{20}}", request.path):
            # A stage's requests begin with the look for its own record, and include its inputs.
            if STEPS.get(stage[1], stage[1]) not in by_step:
                step = STEPS.get(stage[1], stage[1])
            by_step[step].update(requests=1, read=request.size)
    return by_step


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    with open(wikipedia()[0], "rb") as lines:
        corpus = made("first-lines.txt", itertools.islice(lines, 15_000))
    with running_s3() as s3:
        few, many = (traffic(s3, corpus, size) for size in (800_000, 80_000))
    for step in ("tokens", "counts", "samples"):
        print(f"{step}: {dict(few[step])}, and with ten times the blocks {dict(many[step])}")
        ratio("requests", many[step]["requests"] / few[step]["requests"], "15 or less")
        ratio("bytes read", many[step]["read"] / few[step]["read"], "3 or less")
