"""What the benchmarks share: their text, and a measured build with its stages."""

import json
import lzma
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

from measure import Run, measure
from setting import DATA, WORK

STORE = WORK / "speed.zarr"
RUNNING = ("--workers", "2", "--memory-limit", "1GB")
# The `src` folder of another checkout. If it is given, every run is repeated with that code.
BASELINE = os.environ.get("GRAMFOLD_BASELINE")


def show(label: str, run: Run, note: str = "") -> Run:
    print(f"{label:<44}{run.seconds:7.1f} s {run.peak / 1e9:5.2f} GB  {note}", flush=True)
    return run


def ratio(label: str, value: float, target: str) -> None:
    print(f"  => {label}: {value:.2f} (target: {target})", flush=True)


def gramfold(*arguments: object, source: str | None = None) -> Run:
    python = ["env", f"PYTHONPATH={source}", sys.executable] if source else [sys.executable]
    return measure([*python, "-m", "gramfold", *map(str, arguments)])


def build(label: str, corpus: list[Path], *flags: str, tokenizer: str = "whitespace") -> Run:
    """Build into a fresh STORE. Unless the label is empty, print what it took."""
    command = ("build", *corpus, "-o", STORE, *flags, "--tokenizer", tokenizer, *RUNNING, "--json")
    for source in (BASELINE, None) if BASELINE else (None,):
        shutil.rmtree(STORE, ignore_errors=True)
        run = gramfold(*command, source=source)
        if "a worker died" in run.stderr:
            raise SystemExit(f"{label}: a worker was restarted")
        if label:
            _show_stages("  the baseline, for the next row" if source else label, run)
    if label:
        _show_memory(run)
    return run


def _stage_records() -> list[tuple[dict, float]]:
    """Each stage's record, and when it was finished, in order."""
    paths = sorted(STORE.glob("stages/*/zarr.json"), key=lambda path: path.stat().st_mtime)
    return [(json.loads(path.read_text())["attributes"], path.stat().st_mtime) for path in paths]


def _show_stages(label: str, run: Run) -> None:
    seconds = Counter()
    for record, _ in _stage_records():
        seconds[record["kind"]] += record["seconds"]
    seconds["other"] = run.seconds - seconds.total()  # start-up, and the corpus's fingerprint
    show(label, run, ", ".join(f"{kind} {s / run.seconds:.0%}" for kind, s in seconds.items()))
    rows = json.loads(run.stdout)["layers"][-1]["rows"]
    size = sum(path.stat().st_size for path in STORE.rglob("*") if path.is_file())
    print(f"     {rows:,} rows, store {size / 1e9:.2f} GB")


def _show_memory(run: Run) -> None:
    """Each stage's largest worker, against what was predicted for the real vocabulary."""
    from gramfold._base.recipe import from_mapping
    from gramfold._engine.memory import Resources
    from gramfold._fit.pipeline import Pipeline

    info, resources = json.loads(run.stdout), Resources(10**9, 2, 0)
    recipe = from_mapping(info["recipe"])
    steps = Pipeline(recipe, info["tokens"], info["words"], "auto", "auto").footprints()
    predicted = {footprint.step: resources.peak(footprint) for footprint in steps}
    found = []
    for record, end in _stage_records():
        sizes = [size for at, size in run.worker_sizes if end - record["seconds"] <= at <= end]
        if sizes and record["step"] in predicted:
            found.append((max(sizes) / predicted[record["step"]], record["step"]))
    (least, roomiest), (most, tightest) = min(found), max(found)
    print(
        f"     largest worker {run.worker_peak / 1e6:.0f} MB, "
        f"{run.worker_peak / max(predicted.values()):.0%} of the prediction (target: 50 to 100%); "
        f"by stage, from {least:.0%} ({roomiest}) to {most:.0%} ({tightest})",
        flush=True,
    )


def made(name: str, pieces) -> Path:
    """A file of the work folder, written on first use."""
    path = WORK / name
    if not path.exists():
        with open(draft := path.with_suffix(".part"), "wb") as file:
            file.writelines(pieces)
        draft.rename(path)
    return path


def wikipedia() -> list[Path]:
    names = [f"part-{number}.txt" for number in range(1, 6)]
    packed = [[(DATA / "wiki" / f"{name}.xz").read_bytes()] for name in names]
    return [
        made(name, map(lzma.decompress, each)) for name, each in zip(names, packed, strict=True)
    ]


def copies(count: int):
    return (part.read_bytes() for part in wikipedia() * count)
