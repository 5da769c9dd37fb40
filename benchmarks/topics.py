"""What the rotation of `topics` costs and brings: the figures in docs/focality.md.

python benchmarks/topics.py [PARTS]      (the number of Wikipedia parts; by default all five)
"""

import sys

import numpy as np
from runs import STORE, build, ratio, wikipedia

import gramfold

DRAWN = 10

if __name__ == "__main__":
    corpus = wikipedia()[: int(sys.argv[1]) if sys.argv[1:] else None]
    build("", corpus[:1], "--recipe", "topics", "--max-vocab", "1000")  # compiles the kernels
    refined, topics = (build(name, corpus, "--recipe", name) for name in ("refined", "topics"))
    ratio("time, topics / refined", topics.seconds / refined.seconds, "1.25 or less")

    data = gramfold.focality(STORE, progress=False).data
    for variant, found in data["models"]["topics"].items():
        print(f"distance ratio, {variant}: {found['distance_ratio']:.2f}")
    dimensions = data["dimensions"]["topics"]
    for index in sorted(np.random.default_rng(0).choice(len(dimensions), DRAWN, replace=False)):
        print(f"| {index} | {', '.join(dimensions[index]['highest'])} |")
