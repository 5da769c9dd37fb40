"""`update` against a rebuild of `refined`: the figures in docs/updating.md.

python benchmarks/update.py [UPDATES]

It adds a tenth to the start of the Wikipedia text, by default once, and so many times over that it
ends with all 50M tokens. The wall times need a quiet machine.
"""

import json
import os
import shutil
import sys

from runs import STORE, copies, gramfold, made, ratio, show
from setting import DATA, WORK

GROWING = WORK / "growing.zarr"


def batches(updates: int):
    """The first text, and then each tenth more."""
    text = b"".join(copies(1))
    ends = [text.find(b"\n", int(len(text) / 1.1**left)) + 1 for left in range(updates, 0, -1)]
    bounds = zip([0, *ends], [*ends, len(text)], strict=True)
    return [made(f"batch-{start}-{stop}.txt", [text[start:stop]]) for start, stop in bounds]


def with_cpu_time(*arguments: object):
    before = os.times()
    run = gramfold(*arguments, "--json")
    after = os.times()
    used = after.children_user + after.children_system
    return run, used - before.children_user - before.children_system


def build(texts, store):
    shutil.rmtree(store, ignore_errors=True)
    return with_cpu_time("build", *texts, "-o", store, "--dim", 100)


def scores(store) -> dict[str, float]:
    tests = (DATA / "similarity", DATA / "analogy")
    rows = json.loads(gramfold("evaluate", store, *tests, "--json").stdout)
    whole = (row for row in rows if row["section"] == "all" and row["measure"] != "3CosMul")
    return {f"{row['test']} {row['measure']}": row["score"] for row in whole}


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    texts = batches(int(sys.argv[1]) if sys.argv[1:] else 1)
    build(texts[:1], GROWING)
    shutil.copytree(GROWING, warm := WORK / "warm.zarr", dirs_exist_ok=True)
    gramfold("update", warm, texts[1], "--overwrite")  # so that every kernel is compiled
    shutil.rmtree(warm)
    for number, text in enumerate(texts[1:], 1):
        updated, cpu = with_cpu_time("update", GROWING, text, "--overwrite")
        moved = json.loads(updated.stdout)["corpus"]["update"]["moved"]
        show(f"update {number}", updated, f"median cosine {moved['median_cosine']:.3f}")
        gramfold("prune", GROWING)
    rebuilt, rebuilt_cpu = build(texts, STORE)
    show("rebuild", rebuilt)
    ratio("last update / rebuild, wall time", updated.seconds / rebuilt.seconds, "0.4 or less")
    ratio("last update / rebuild, CPU time", cpu / rebuilt_cpu, "0.4 or less")
    ours, theirs = scores(GROWING), scores(STORE)
    for test in ours:
        print(f"     {test}: updated {ours[test]:.3f}, rebuilt {theirs[test]:.3f} (within .01)")
