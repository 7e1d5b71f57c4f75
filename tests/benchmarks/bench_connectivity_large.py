"""The memory that population shrinkage needs for 1,000 subjects and 400 regions."""

import sys

from bidsapp.methods import connectivity
from tests.benchmarks.timing import row, timed_command
from tests.methods.connectivity.planted import resting_subjects


def main():
    for name in ("PopulationShrinkage", "PublishedPoSCE"):
        seconds, memory = timed_command(sys.executable, "-m", __name__, name)
        quality = f"peak {memory / 1024:.1f} GB, with 0.6 GB of series and 1.2 GB of results"
        row(f"{name}, 1,000 subjects, 400 regions, 200 volumes", seconds, quality=quality)


if __name__ == "__main__":
    getattr(connectivity, sys.argv[1])().fit_transform(list(resting_subjects(1000, 200, 400)))
