"""The explorer in JupyterLab and Chromium: the figures of docs/notebooks.md.

python benchmarks/explorer.py WORD_MODEL PHRASE_MODEL
python benchmarks/explorer.py --picture MODEL WORD

The README's picture is of "power" in the State of the Union messages, with `--resamples 8`.

The models of the figures are made by:
gramfold build wiki/part-*.txt.xz -o WORD_MODEL --recipe refined --dim 100
gramfold build wiki/part-[12].txt.xz -o PHRASE_MODEL --recipe 2layer --samples 10000000

Times are those that a user waits, with the kernel's CPU time beside them. Peak memory needs Linux.
"""

import statistics
import sys
import time
from pathlib import Path

from selenium.webdriver import Keys
from setting import ROOT

sys.path.append(str(ROOT / "tests"))
import lab

CLICKS = 20
# Clicks the first link, and gives the seconds until the answer and until all that follows it.
CLICK = """const done = arguments[0], root = document.querySelector('.gramfold-explorer');
    const started = performance.now(), seconds = () => (performance.now() - started) / 1000;
    const links = root.querySelectorAll('.answer section:last-child td:first-child button');
    links[links.length - 1].click();
    (function test(answered) {
      answered ??= links[0].isConnected ? undefined : seconds();
      root.ariaBusy === 'true' ? setTimeout(test, 5, answered) : done([answered, seconds()]);
    })()"""
# Times each request in the kernel.
WATCH = """import time
obey, spent = explorer._obey, {}
def timed(request):
    started = time.process_time()
    obey(request)
    spent.setdefault(next(iter(request)), []).append(time.process_time() - started)
explorer._obey = timed"""
SPENT = """from statistics import median
for kind, each in spent.items():
    print(f"  CPU for {kind}: median {median(each):.3f} s, most {max(each):.3f} s")"""
PEAK = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)"


def measure(model: str, first: str, pair: tuple[str, ...] = ()) -> None:
    with lab.started() as page:
        page.resize(1280, 1400)  # a cell below the window shows no text
        cpu = "import time; print(time.process_time())"
        before, started = float(page.execute(cpu)), time.perf_counter()
        page.explore(Path(model).resolve())
        seconds, spent = time.perf_counter() - started, float(page.execute(cpu)) - before
        print(f"{model}\n  the map: {seconds:.1f} s, CPU {spent:.1f} s (target for words: 10 s)")
        print(f"  peak memory: {float(page.execute(PEAK)):.2f} GB (target: 1 GB)")
        page.execute(WATCH)
        page.enter(first, Keys.ENTER)
        times = [page.driver.execute_async_script(CLICK) for _ in range(CLICKS)]
        for label, each in zip(
            ("a click (target: 0.5 s)", "all"), zip(*times, strict=True), strict=True
        ):
            print(f"  {label}: median {statistics.median(each):.2f} s, most {max(each):.2f} s")
        if pair:
            page.enter(pair[0], Keys.ENTER)
            page.enter(pair[1], Keys.SHIFT, Keys.ENTER)
        print(page.execute(SPENT).rstrip())
        print(f"  peak memory at the end: {float(page.execute(PEAK)):.2f} GB")


def picture(model: str, word: str) -> None:
    with lab.started() as page:
        page.resize(1280, 1400)
        page.explore(Path(model).resolve())
        page.enter(word, Keys.ENTER)
        page.run("document.activeElement.blur()")
        page.find(lab.ROOT).screenshot(str(ROOT / "docs/explorer.png"))


if __name__ == "__main__":
    if sys.argv[1] == "--picture":
        picture(*sys.argv[2:])
    else:
        measure(sys.argv[1], "bank")
        measure(sys.argv[2], "one of the", ("large", "small"))
