"""Where the benchmarks find their data and leave their files."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("GRAMFOLD_DATA", ROOT.parent / "shared" / "data"))
WORK = Path(os.environ.get("GRAMFOLD_WORK", ROOT / "benchmarks" / "work"))
