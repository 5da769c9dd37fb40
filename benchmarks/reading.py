"""The reader's CPU time for each format, as a ratio to the usual library call for that format."""

import lzma
import sys
import time
from collections.abc import Callable

import pandas
from setting import DATA, WORK

from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source

FOLDER = WORK / "reading"
PEERS: dict[str, Callable[..., object]] = {
    "a.txt": lambda path: sum(map(len, path.open(encoding="utf-8"))),
    "a.csv": pandas.read_csv,
    "a.jsonl": lambda path: pandas.read_json(path, lines=True),
    "a.parquet": pandas.read_parquet,
}


def write_inputs(characters: int) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with lzma.open(DATA / "wiki" / "part-1.txt.xz", "rt", encoding="utf-8") as file:
        text = file.read(characters)
    (FOLDER / "a.txt").write_text(text, "utf-8")
    table = pandas.DataFrame({"text": text.split("\n")}).reset_index()
    table.to_csv(FOLDER / "a.csv", index=False)
    table.to_json(FOLDER / "a.jsonl", orient="records", lines=True)
    table.to_parquet(FOLDER / "a.parquet")


def read(path: object) -> int:
    return sum(map(len, Source(path, Reading()).pieces(Notes())))


def least_seconds(function: Callable[..., object], path: object) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        function(path)
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    write_inputs(int(sys.argv[1]) if sys.argv[1:] else 50_000_000)
    for name, peer in PEERS.items():
        ours, theirs = (least_seconds(each, FOLDER / name) for each in (read, peer))
        print(f"{name:10} {ours:6.2f} s, {ours / theirs:4.1f} times the library's {theirs:.2f} s")
