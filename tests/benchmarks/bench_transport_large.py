"""Time and memory of a whole-brain barycenter at 2 mm, in a process of its own."""

import sys

from bidsapp.methods.transport import Barycenter
from tests.benchmarks.bench_transport import positive_maps
from tests.benchmarks.timing import row, timed_command
from tests.benchmarks.transport_scenarios import ellipsoid


def main():
    seconds, megabytes = timed_command(sys.executable, "-m", __name__)
    quality = f"converged; peak memory {megabytes:.0f} MB; start-up and simulation included"
    row("Barycenter, 20 maps of 235,375 voxels of 2 mm", seconds, quality=quality)


if __name__ == "__main__":
    domain = ellipsoid(235_375, 2)
    sys.exit(not Barycenter(domain).fit(positive_maps(domain, 20)).converged_)
