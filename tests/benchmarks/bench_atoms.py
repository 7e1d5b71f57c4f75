"""Online dictionary learning against nilearn's DictLearning, and its memory over many runs."""

import sys
import warnings

import nibabel as nib
import numpy as np

from bidsapp.methods.atoms import OnlineDictionary
from tests.benchmarks.atoms_scenarios import PlantedRuns
from tests.benchmarks.timing import row, timed, timed_command

SHAPE, N_VOLUMES, N_ATOMS, SIGNAL = (30, 36, 28), 150, 20, 0.5


def main():
    from nilearn.decomposition import DictLearning

    planted = PlantedRuns(12, N_VOLUMES, SHAPE, N_ATOMS, SIGNAL)
    runs, mask = list(planted), nib.Nifti1Image(np.ones(SHAPE, np.uint8), np.eye(4))
    images = [nib.Nifti1Image(run.T.reshape(*SHAPE, -1), np.eye(4)) for run in runs]
    ours, model = timed(lambda: OnlineDictionary(N_ATOMS).fit(runs), repeats=2)
    peer = DictLearning(n_components=N_ATOMS, mask=mask, smoothing_fwhm=None, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        theirs, _ = timed(lambda: peer.fit(images))
    found, expected = (planted.recovery(fit.components_).mean() for fit in (model, peer))
    row(
        "20 atoms from 12 runs of 150 volumes × 30,240 voxels",
        ours,
        "nilearn DictLearning",
        theirs,
        f"correlation with the planted atoms {found:.3f}; peer {expected:.3f}",
    )
    (_, few), (seconds, many) = (
        timed_command(sys.executable, "-m", "tests.benchmarks.bench_atoms", count)
        for count in (12, 120)
    )
    row(
        "The same from 120 runs, with simulating them",
        seconds,
        quality=f"peak memory {many:.0f} MB; {few:.0f} MB with 12 runs",
    )


if __name__ == "__main__":
    OnlineDictionary(N_ATOMS).fit(PlantedRuns(int(sys.argv[1]), N_VOLUMES, SHAPE, N_ATOMS, SIGNAL))
