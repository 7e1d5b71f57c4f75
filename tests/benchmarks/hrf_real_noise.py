"""False positives when made-up events are fitted to a real run, beside nilearn's AR(1) fit.

``python -m tests.benchmarks.hrf_real_noise BOLD_FILE TR``
"""

import sys

import nibabel as nib
import numpy as np
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import make_first_level_design_matrix, run_glm

from bidsapp.methods.hrf import RankOneGLM
from tests.methods.hrf.planted import random_events


def main(path, t_r, n_designs=40):
    image = nib.load(path)
    inside = image.get_fdata().std(axis=-1) > 0
    run, mask = image.get_fdata()[inside].T, nib.Nifti1Image(inside.astype("u1"), image.affine)
    ours, theirs = [], []
    for rng in map(np.random.default_rng, range(n_designs)):
        events = random_events(rng, len(run) * t_r)
        ours.append(RankOneGLM(t_r, mask=mask).fit([run], [events]).contrast("a - b").z)
        times = np.arange(len(run)) * t_r
        design = make_first_level_design_matrix(times, events, "spm", high_pass=1 / 128)
        weights = np.r_[1, -1, np.zeros(design.shape[1] - 2)]
        theirs.append(compute_contrast(*run_glm(run, design.to_numpy()), weights).z_score())
    for name, z in {"bidsapp": np.abs(ours), "nilearn": np.abs(theirs)}.items():
        print(f"| {name} | {np.mean(z > 1.96):.1%} | {np.mean(z > 3.2905):.2%} |")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
