"""Fill the install's Numba cache by running every method once on a tiny dataset.

Numba compiles a kernel for the argument types that it meets, so only real runs tell what the
image needs.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsapp.cli.groups import OPTIONS
from bidsapp.cli.main import main
from bidsapp.simulate import simulate_dataset

# The defaults come last at each level, so that the group reads their results.
COMMANDS = [
    "participant --participant-label 01 --stages connectome --task-label rest"
    " --connectome-method graphical-lasso pc-dag",
    *(
        f"participant --participant-label 01 --stages {stage} --{stage}-method {method}"
        for stage in ("hrf", "decoding", "ecdl")
        for method in OPTIONS[f"--{stage}-method"].allowed
    ),
    "participant --participant-label 01 --stages decoding --decoding-stability",
    "participant",
    "group --stages covariance --task-label rest --covariance-method group-sparse",
    "group --stages barycenter --barycenter-power 1",
    "group --stages srm --srm-searchlight",
    "group --stages atoms --task-label rest",
    "group",
]

with TemporaryDirectory() as folder:
    bids = simulate_dataset(Path(folder, "bids"), voxel_size=16)
    for command in COMMANDS:
        flags = [*command.split(), "--nprocs", "1", "--no-reports"]
        if code := main([bids, Path(folder, "out"), *flags]):
            sys.exit(code)
