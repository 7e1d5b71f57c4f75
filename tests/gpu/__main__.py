"""Compare the GPU with the CPU, then time it at full size: ``python -m tests.gpu``.

This needs only the dependencies of ``bidsapp.methods``, and CuPy.
"""

import sys
import time

import numpy as np

from bidsapp.numerics.device import GPU
from tests.gpu.case import all_cases


def check_parity():
    print("| Parity | Difference | Allowed | |\n|---|---|---|---|")
    passed = True
    for case in all_cases(small=True):
        difference = case.difference()
        passed &= (agrees := difference <= case.tolerance)
        verdict = "ok" if agrees else "FAILED"
        print(f"| {case.name} | {difference:.1e} | {case.tolerance:.0e} | {verdict} |", flush=True)
    return passed


def time_full_sizes():
    """Wall time from host arrays to host arrays; a first call also compiles CuPy's kernels."""
    print("\n| Work | First call, seconds | Second call, seconds | Target |\n|---|---|---|---|")
    passed = True
    for case in all_cases(small=False):
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            result = case.run("cuda")
            seconds.append(time.perf_counter() - start)
        passed &= (finite := bool(np.isfinite(result).all()))
        name = case.name if finite else f"{case.name}: FAILED, not finite"
        print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {case.target or ''} |", flush=True)
    return passed


if __name__ == "__main__":
    if obstacle := GPU.obstacle():
        sys.exit(f"Nothing was checked: {obstacle}.")
    print(f"{GPU.name()}\n")
    sys.exit(0 if check_parity() & time_full_sizes() else 1)
