"""Whole studies with the defaults and their reports. The 2 mm one takes 10 GB of disk."""

import sys
import tempfile
from pathlib import Path

from bidsapp.simulate import simulate_dataset
from tests.benchmarks.timing import row, timed_command

STUDIES = {
    "The demo: 8 subjects at 6 mm, 6 runs of 150 volumes": {},
    "8 CIFTI subjects on fsaverage5, 6 runs of 150 volumes": {"form": "cifti"},
    "20 subjects at 2 mm, 5 runs of 120 volumes": {
        "n_subjects": 20,
        "voxel_size": 2,
        "n_volumes": 120,
        "n_runs": 2,
    },
}


def main():
    app = [sys.executable, "-m", "bidsapp"]
    row("`--help`", min(timed_command(*app, "--help")[0] for _ in range(5)))
    for name, options in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            bids = simulate_dataset(Path(folder, "bids"), **options)
            for level in ("participant", "group"):
                seconds, peak = timed_command(*app, bids, Path(folder, "out"), level, "--nprocs", 1)
                row(f"{name}, {level} level", seconds, quality=f"peak memory {peak:.0f} MB")
