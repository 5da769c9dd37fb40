"""German and Chinese from raw text: scores beside their peers, and the cost of splitting.

python benchmarks/languages.py [german] [chinese] [splitting]

The peers read the tokens that the default tokeniser gives. Each language takes about ten minutes on
two cores, and `splitting` about two.
"""

import lzma
import shutil
import sys
from pathlib import Path

from measure import measure
from runs import STORE, build, made, ratio, show
from runs import gramfold as command
from setting import DATA, WORK

import gramfold
from gramfold._text.tokenizers import TextRules

TEXTS = {"german": "bundestag.txt.xz", "chinese": "text.txt.xz"}
TESTS = {"german": ["ws353.tsv", "analogies.txt"], "chinese": ["ws297.tsv"]}
REFINED = ("--recipe", "refined", "--dim", "100")


def raw_and_split(language: str) -> tuple[Path, Path]:
    raw = made(
        f"{language}.txt", [lzma.decompress((DATA / language / TEXTS[language]).read_bytes())]
    )
    with raw.open(encoding="utf-8") as lines:
        spaced = (" ".join(TextRules("standard").tokenize(line)) for line in lines)
        return raw, made(f"{language}-split.txt", (f"{line}\n".encode() for line in spaced))


def show_scores(label: str, vectors: Path, tests: list[Path]) -> None:
    rows = gramfold.evaluate(vectors, tests).to_pandas()
    print(f"{label}\n{rows[rows.section.isin(['all', 'all pairs'])].to_string()}", flush=True)


def scores(language: str) -> None:
    raw, split = raw_and_split(language)
    tests = [DATA / language / name for name in TESTS[language]]
    build("", [raw], *REFINED, tokenizer="standard")
    show_scores(f"{language}: refined", STORE, tests)
    spelled = WORK / f"{language}-spelled.bin"
    for peer, more in {"skip_gram": [], "fasttext": [tests[0], spelled]}.items():
        vectors = WORK / f"{language}-{peer}.bin"
        arguments = [
            sys.executable,
            Path(__file__).with_name("peers.py"),
            peer,
            split,
            vectors,
            *more,
        ]
        measure(list(map(str, arguments)))
        show_scores(f"{language}: {peer}", vectors, tests)
    show_scores(f"{language}: fasttext, with unknown words spelled", spelled, tests[:1])


def splitting() -> None:
    raw, split = raw_and_split("chinese")
    seconds = {}
    for tokenizer, corpus in [("whitespace", split)] * 2 + [("standard", raw)]:  # one compiles
        shutil.rmtree(STORE, ignore_errors=True)
        run = command("build", corpus, "-o", STORE, "--recipe", "refined", "--tokenizer", tokenizer)
        seconds[tokenizer] = show(f"refined, Chinese, {tokenizer}", run).seconds
    ratio("raw against split text", seconds["standard"] / seconds["whitespace"], "at most 2")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    for name in sys.argv[1:] or [*TEXTS, "splitting"]:
        splitting() if name == "splitting" else scores(name)
