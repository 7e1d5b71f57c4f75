"""Fill the install's Numba cache by running every method once on a tiny dataset.

Numba compiles a kernel for the argument types that it meets, so only real runs tell what the
image needs.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsapp.cli.main import main
from bidsapp.simulate import simulate_dataset

with TemporaryDirectory() as folder:
    bids = simulate_dataset(Path(folder, "bids"), voxel_size=16)
    for level in ("participant", "group"):
        command = [bids, Path(folder, "out"), level, "--nprocs", "1", "--no-reports"]
        if code := main(command):
            sys.exit(code)
