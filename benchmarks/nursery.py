"""Time the paper's build with and without the nursery, the process that local workers fork from.

python benchmarks/nursery.py [ROUNDS]

The nursery is worth its code only if it saves a tenth. Run nothing else meanwhile.
"""

import shutil
import statistics
import sys

from measure import measure
from setting import DATA, WORK

STORE = WORK / "nursery.zarr"
PROGRAM = """
import sys
from gramfold._cli import cluster, main
cluster.IS_USED = {is_used}
sys.exit(main.run())
"""


def build_seconds(is_used: bool) -> float:
    shutil.rmtree(STORE, ignore_errors=True)
    corpus = str(DATA / "polarity")
    flags = ["--recipe", "1layer", "--tokenizer", "whitespace", "--workers", "2"]
    command = [sys.executable, "-c", PROGRAM.format(is_used=is_used), "build", corpus]
    return measure([*command, "-o", str(STORE), *flags, "--memory-limit", "1GB"]).seconds


def main(rounds: int) -> None:
    build_seconds(True)  # fills numba's cache and the disk's
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(rounds):
        for is_used, times in seconds.items():
            times.append(build_seconds(is_used))
    medians = {is_used: statistics.median(times) for is_used, times in seconds.items()}
    for is_used, times in seconds.items():
        label = "with the nursery" if is_used else "without it"
        print(f"{label:<18}{medians[is_used]:6.1f} s  ({min(times):.1f} to {max(times):.1f})")
    print(f"  => saved: {1 - medians[True] / medians[False]:.0%} (target: 10% or more)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
