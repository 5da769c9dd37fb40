"""Word vectors against skip-gram, CBOW, fastText and hyperhyper: speed, memory and scores.

python benchmarks/words.py [RUN...]

The runs are the keys of RUNS, and all of them take over an hour on two cores. Run nothing else
meanwhile. A ratio of times is printed if both of its runs were chosen. `fasttext-program` needs
Debian's package fasttext.
"""

import random
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from measure import Run, measure
from runs import STORE, build, copies, made, ratio, show, wikipedia
from setting import DATA, WORK

import gramfold

RARE_WORDS = DATA / "similarity" / "rare-words.txt"
SIMILARITY = [DATA / "similarity" / f"{name}.txt" for name in ("ws353", "men", "simverb")]
TESTS = [*SIMILARITY, RARE_WORDS, DATA / "analogy"]
SECTIONS = {
    "all": "",
    "all pairs": " (all pairs)",
    "semantic": " (semantic)",
    "syntactic": " (syntactic)",
}
REFINED, WORDS = ("--recipe", "refined"), ("--recipe", "words")
SMALL = ("--dim", "100")
MIDDLE_RANKS = slice(2000, 10_000)  # words that are neither very common nor rare
USES = 10
# The peer's run, ours, and the least that the peer's time divided by ours should be.
SPEED_TARGETS = [
    ("skip-gram", "refined", 10),
    ("cbow", "refined", 3),
    ("fasttext", "refined-part-1", 10),
    ("fasttext-program", "refined", 10),
    ("skip-gram", "words", 15),
    ("hyperhyper", "words-part-1", 4),
]


def show_scores(vectors: Path, tests: list[Path] = TESTS, note: str = "") -> None:
    rows = gramfold.evaluate(vectors, tests).to_pandas().itertuples()
    scores = [
        f"{Path(row.test).stem}{SECTIONS[row.section]} {row.score:.3f}"
        for row in rows
        if row.section in SECTIONS and row.measure != "3CosMul"
    ]
    print(f"     {note}{', '.join(scores)}", flush=True)


def ours(label: str, parts: int, *flags: str) -> Run:
    run = build(label, wikipedia()[:parts], *flags)
    show_scores(STORE)
    return run


def peer(name: str, parts: int, *more: Path) -> Run:
    corpus = wikipedia()[0] if parts == 1 else made("all.txt", copies(1))
    script, vectors = Path(__file__).with_name("peers.py"), WORK / f"{name}.bin"
    command = [sys.executable, script, name, corpus, vectors, *more]
    run = show(f"peer: {name}, {10 * parts}M tokens", measure(list(map(str, command))))
    show_scores(vectors)
    return run


def fasttext() -> Run:
    spelled = WORK / "fasttext-rare-words.bin"
    run = peer("fasttext", 1, RARE_WORDS, spelled)
    show_scores(spelled, [RARE_WORDS], "with unknown words: ")
    return run


def fasttext_program() -> Run:
    """Its own defaults are the settings of the other peers, but for the threads."""
    corpus, output = made("all.txt", copies(1)), WORK / "fasttext-program"
    command = ["fasttext", "skipgram", "-input", corpus, "-output", output, "-thread", 2]
    run = show("peer: the fasttext program, 50M tokens", measure(list(map(str, command))))
    show_scores(output.with_suffix(".vec"))
    return run


def refined_part_1() -> Run:
    run = ours("refined, 100 dimensions, part 1", 1, *REFINED, *SMALL)
    show_unknown_words(gramfold.load(STORE))
    return run


def show_unknown_words(model: gramfold.Model) -> None:
    vectors, words = model.vectors.compute(), model.words
    rank_of = {word: rank for rank, word in enumerate(words)}

    def place(word: str, found: np.ndarray) -> int:
        """1 if the word's own vector is the nearest to the one that was found."""
        cosines = vectors @ found
        return 1 + int((cosines > cosines[rank_of[word]]).sum())

    typos = _with_a_letter_deleted([word for word in words[MIDDLE_RANKS] if len(word) >= 8])
    typos = {word: typo for word, typo in typos.items() if typo not in rank_of}
    spelled = model.transform(typos.values())
    places = map(place, typos, spelled)
    share = statistics.mean(
        bool(row.any()) and at <= 10 for row, at in zip(spelled, places, strict=True)
    )
    print(f"     a letter deleted: {share:.0%} of {len(typos):,} words are among the ten nearest")

    uses = _uses(wikipedia()[1], set(random.Random(0).sample(words[MIDDLE_RANKS], 500)))
    median = statistics.median(place(word, model.infer(word, uses[word])) for word in uses)
    print(
        f"     from {USES} uses in part 2: median rank {median:g} of {len(uses)} words", flush=True
    )


def _with_a_letter_deleted(words: list[str]) -> dict[str, str]:
    draw = random.Random(0)
    inner = {word: draw.randrange(1, len(word) - 1) for word in words}
    return {word: word[:at] + word[at + 1 :] for word, at in inner.items()}


def _uses(corpus: Path, words: set[str]) -> dict[str, list[str]]:
    """For each word that has so many, a sample of the lines in which it stands exactly once."""
    lines = defaultdict(list)
    for line in corpus.read_text("utf-8").splitlines():
        tokens = line.split()
        for word in words.intersection(tokens):
            if tokens.count(word) == 1:
                lines[word].append(line)
    draw = random.Random(0)
    return {w: draw.sample(lines[w], USES) for w in sorted(lines) if len(lines[w]) >= USES}


RUNS = {
    "refined": partial(ours, "refined, 100 dimensions", 5, *REFINED, *SMALL),
    "refined-part-1": refined_part_1,
    "unspelled": partial(ours, "refined, --spelling 0", 5, *REFINED, *SMALL, "--spelling", "0"),
    "refined-300": partial(ours, "refined, 300 dimensions", 5, *REFINED),
    "words": partial(ours, "words, 100 dimensions", 5, *WORDS, *SMALL),
    "words-300": partial(ours, "words, 300 dimensions", 5, *WORDS),
    "words-part-1": partial(ours, "words, 100 dimensions, part 1", 1, *WORDS, *SMALL),
    "cbow": partial(peer, "cbow", 5),
    "fasttext": fasttext,
    "fasttext-program": fasttext_program,
    "skip-gram": partial(peer, "skip_gram", 5),
    "hyperhyper": partial(peer, "hyperhyper", 1),
}


def main(names: list[str]) -> None:
    if unknown := set(names) - RUNS.keys():
        raise SystemExit(f"unknown runs {sorted(unknown)}; choose from {', '.join(RUNS)}")
    WORK.mkdir(parents=True, exist_ok=True)
    # So that every kernel is compiled and cached, also those for more than 65,536 words.
    lines = (b"w%d w%d and\n" % (number, number // 2) for number in range(70_000))
    for flags in (REFINED, WORDS):
        build("", [DATA / "polarity"], *flags, *SMALL)
    build("", [made("many-words.txt", lines)], *REFINED, "--dim", "2", "--min-count", "1")
    seconds = {}
    for name in filter((names or RUNS).__contains__, RUNS):
        seconds[name] = RUNS[name]().seconds
        for theirs, own, target in SPEED_TARGETS:
            if name == theirs and own in seconds:
                ratio(
                    f"time, {theirs} / {own}", seconds[theirs] / seconds[own], f"{target} or more"
                )


if __name__ == "__main__":
    main(sys.argv[1:])
