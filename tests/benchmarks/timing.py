"""What every benchmark shares: timing on one thread, peak memory, and the printed row."""

import os
import subprocess
import sys
import time

from threadpoolctl import threadpool_limits


def timed(function, repeats=1):
    """The least CPU seconds that ``function()`` took on one thread, and its last result."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            result = function()
            seconds.append(time.process_time() - start)
    return min(seconds), result


# A process inherits its parent's peak memory, so a small one stands in between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def timed_command(*command):
    """CPU seconds and peak resident MB of a whole command, run with one BLAS thread."""
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    launcher = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    seconds, megabytes = subprocess.check_output(launcher, env=os.environ | threads).split()
    return float(seconds), float(megabytes)


def row(work, ours, peer=None, theirs=None, quality=""):
    """Print one row of the table in docs/performance.md."""
    against = f"{peer} | {theirs:.3g} | {theirs / ours:.1f}×" if peer else " | | "
    print(f"| {work} | {ours:.3g} | {against} | {quality} |", flush=True)
