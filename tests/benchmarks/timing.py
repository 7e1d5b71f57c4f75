"""What every benchmark shares: timing on one thread, peak memory, and the printed row."""

import os
import subprocess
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


def timed_command(*command):
    """CPU seconds and peak resident MB of a whole command, run with one BLAS thread."""
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | threads, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def row(work, ours, peer=None, theirs=None, quality=""):
    """Print one row of the table in docs/performance.md."""
    against = f"{peer} | {theirs:.3g} | {theirs / ours:.1f}×" if peer else " | | "
    print(f"| {work} | {ours:.3g} | {against} | {quality} |", flush=True)
