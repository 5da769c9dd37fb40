"""`update` against a rebuild of `refined`: the figures in docs/updating.md.

python benchmarks/update.py

It starts from the first 31M tokens of the Wikipedia text and adds a tenth, five times over, which
makes all 50M. Run nothing else meanwhile.
"""

import json
import shutil

from runs import RUNNING, STORE, build, copies, gramfold, made, ratio, show
from setting import DATA, WORK

REFINED = ("--recipe", "refined", "--dim", "100")
GROWING = WORK / "growing.zarr"
UPDATES = 5


def batches():
    """The first text, and then each tenth more."""
    text = b"".join(copies(1))
    ends = [text.find(b"\n", int(len(text) / 1.1**left)) + 1 for left in range(UPDATES, 0, -1)]
    starts, ends = [0, *ends], [*ends, len(text)]
    return [made(f"batch-{at}.txt", [text[starts[at] : ends[at]]]) for at in range(UPDATES + 1)]


def scores(store) -> dict[str, float]:
    tests = (DATA / "similarity", DATA / "analogy")
    rows = json.loads(gramfold("evaluate", store, *tests, "--json").stdout)
    whole = (row for row in rows if row["section"] == "all" and row["measure"] != "3CosMul")
    return {f"{row['test']} {row['measure']}": row["score"] for row in whole}


def against_rebuild(texts, updated) -> None:
    rebuilt = build(f"rebuild, after {len(texts) - 1} update(s)", texts, *REFINED)
    ratio("update's time / the rebuild's", updated.seconds / rebuilt.seconds, "0.4 or less")
    ours, theirs = scores(GROWING), scores(STORE)
    for test in ours:
        print(f"     {test}: updated {ours[test]:.3f}, rebuilt {theirs[test]:.3f}", flush=True)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    texts = batches()
    build("", texts[:1], *REFINED)
    shutil.rmtree(GROWING, ignore_errors=True)
    STORE.rename(GROWING)
    for number, text in enumerate(texts[1:], 1):
        run = gramfold("update", GROWING, text, "--overwrite", *RUNNING, "--json")
        moved = json.loads(run.stdout)["corpus"]["update"]["moved"]
        note = f"median cosine {moved['median_cosine']:.3f} (target: 0.95 or more)"
        show(f"update {number}", run, note)
        gramfold("prune", GROWING)
        if number in (1, UPDATES):
            against_rebuild(texts[: number + 1], run)
