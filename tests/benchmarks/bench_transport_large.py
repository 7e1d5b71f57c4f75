"""Time and memory of barycenters at full resolution, each in a process of its own."""

import sys

from bidsapp.methods.transport import Barycenter
from tests.benchmarks.bench_transport import command_row, positive_maps
from tests.benchmarks.timing import row, timed_command
from tests.benchmarks.transport_scenarios import ellipsoid, sphere

DOMAINS = {
    "235,375 voxels of 2 mm": lambda: ellipsoid(235_375, 2),
    "32,492 vertices": lambda: sphere(32_492),
}


def main():
    for name in DOMAINS:
        seconds, megabytes = timed_command(sys.executable, "-m", __name__, name)
        quality = f"converged; peak memory {megabytes:.0f} MB; start-up and simulation included"
        row(f"Barycenter, 20 maps of {name}", seconds, quality=quality)
    command_row(235_375, 2)


if __name__ == "__main__":
    domain = DOMAINS[sys.argv[1]]()
    sys.exit(not Barycenter(domain).fit(positive_maps(domain, 20)).converged_)
