"""Set up .venv with what a task needs, and run the task there. It works on every system.

python make.py demo | test | lint | docs | notebook | benchmark [arguments for its last command]
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("VENV", ".venv")
# Each task's extra, and its commands.
TASKS = {
    "demo": ("dashboard", ["gramfold demo"]),
    "test": ("dev", ["pytest -n 2 --dist loadfile --no-loadscope-reorder"]),
    "lint": ("dev", ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
    "docs": ("docs", ["mkdocs build"]),
    # In a container the user is often root. The server stays on loopback, behind its token.
    "notebook": ("notebook", ["jupyter lab --ip 127.0.0.1 --allow-root notebooks"]),
    "benchmark": ("benchmark", ["python benchmarks/words.py", "python benchmarks/speed.py"]),
}
# Two test processes run at once, so BLAS threads would only get in each other's way.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def installed(program):
    return VENV / (f"Scripts/{program}.exe" if sys.platform == "win32" else f"bin/{program}")


def run(program, *arguments):
    if status := subprocess.call([str(program), *map(str, arguments)], cwd=ROOT):
        sys.exit(status)


def install(extra):
    mark = VENV / f".has-{extra}"
    if mark.exists() and mark.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Installing gramfold[{extra}] into {VENV}; this takes a minute or two.", flush=True)
    if not installed("pip").exists():
        run(sys.executable, "-m", "venv", VENV)
    # An older wheel is better than a newer release that needs a compiler.
    options = ["--quiet", "--prefer-binary", "--editable"]
    run(installed("python"), "-m", "pip", "install", *options, f".[{extra}]")
    mark.touch()


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 (this file must start on any Python)
        sys.exit("gramfold needs Python 3.11 or newer; run make.py with one")
    if task not in TASKS:
        sys.exit(__doc__)
    extra, lines = TASKS[task]
    install(extra)
    if task == "test":
        os.environ.update(ONE_THREAD)
    commands = [line.split() for line in lines]
    commands[-1] += arguments
    for program, *words in commands:
        run(installed(program), *words)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
