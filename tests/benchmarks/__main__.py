"""Run every ``bench_NAME.py``, or those named: ``python -m tests.benchmarks [NAME ...]``."""

import importlib
import sys
from pathlib import Path

found = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
print("| Work | Seconds | Peer | Peer's seconds | Ratio | Quality |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or found:
    importlib.import_module(f"tests.benchmarks.bench_{name}").main()
