"""Online dictionary learning against nilearn's DictLearning, and its memory over many runs."""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np

from bidsapp.methods.atoms import OnlineDictionary
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.atoms_scenarios import PlantedRuns
from tests.benchmarks.timing import row, timed, timed_command

SHAPE, N_VOLUMES, N_ATOMS, SIGNAL = (30, 36, 28), 150, 20, 0.5


def against_nilearn(n_runs, shape, n_atoms, alphas):
    from nilearn.decomposition import DictLearning

    planted = PlantedRuns(n_runs, N_VOLUMES, shape, n_atoms, SIGNAL)
    runs, mask = list(planted), nib.Nifti1Image(np.ones(shape, np.uint8), np.eye(4))
    images = [nib.Nifti1Image(run.T.reshape(*shape, -1), np.eye(4)) for run in runs]
    ours, model = timed(lambda: OnlineDictionary(n_atoms).fit(runs), repeats=2)
    for alpha in alphas:
        peer = DictLearning(n_atoms, alpha=alpha, mask=mask, smoothing_fwhm=None, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            theirs, _ = timed(lambda peer=peer: peer.fit(images))
            found, expected = (planted.recovery(fit.components_).mean() for fit in (model, peer))
        row(
            f"{n_atoms} atoms from {n_runs} runs of 150 volumes × {np.prod(shape):,} voxels",
            ours,
            f"nilearn DictLearning, alpha={alpha}",
            theirs,
            f"correlation with the planted atoms {found:.3f}; peer {expected:.3f}",
        )


def main():
    # 10 is the peer's default penalty; of 1, 3 and 10, it recovers most with 3.
    against_nilearn(12, SHAPE, N_ATOMS, alphas=(10, 3))
    against_nilearn(12, (20, 24, 20), 64, alphas=(2,))
    (_, few), (seconds, many) = (
        timed_command(sys.executable, "-m", "tests.benchmarks.bench_atoms", count)
        for count in (12, 120)
    )
    row(
        "20 atoms from 120 runs of 150 volumes × 30,240 voxels, with simulating them",
        seconds,
        quality=f"peak memory {many:.0f} MB; {few:.0f} MB with 12 runs",
    )
    for n_subjects in (4, 40):
        with TemporaryDirectory() as folder:
            bids = simulate_dataset(Path(folder, "bids"), n_subjects=n_subjects, tasks=("rest",))
            flags = ["--stages", "atoms", "--atoms-components", 16, 64, "--nprocs", 1]
            command = [sys.executable, "-m", "bidsapp", bids, Path(folder, "out"), "group"]
            seconds, memory = timed_command(*command, *flags, "--no-reports")
        work = f"`atoms` command, 16 and 64 atoms with halves, {n_subjects} runs of 8,700 voxels"
        row(work, seconds, quality=f"peak memory {memory:.0f} MB")


if __name__ == "__main__":
    OnlineDictionary(N_ATOMS).fit(PlantedRuns(int(sys.argv[1]), N_VOLUMES, SHAPE, N_ATOMS, SIGNAL))
