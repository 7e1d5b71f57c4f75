"""Subjects with a planted shared response, and the `sherlock` runs as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from bidsapp.methods.alignment import match_segments, zscore


def shared_courses(n_volumes, n_components, rng):
    """Smooth time courses whose variances fall with their rank, as those of a film do."""
    white = rng.standard_normal((n_volumes + 2, n_components), np.float32)
    courses = zscore(white[2:] + white[1:-1] + white[:-2])
    return courses / np.arange(1, n_components + 1, dtype=np.float32) ** 0.25


def film(n_subjects, n_voxels, n_volumes, *, n_components=50, signal=1.0, seed=0):
    """Z-scored float32 series. ``signal`` scales the courses against noise of variance one."""
    rng = np.random.default_rng(seed)
    courses = signal * shared_courses(n_volumes, n_components, rng)
    series = []
    for width in np.broadcast_to(n_voxels, n_subjects):
        maps = rng.standard_normal((n_components, width), np.float32) / np.float32(width**0.5)
        series.append(zscore(courses @ maps + rng.standard_normal((n_volumes, width), np.float32)))
    return series


@dataclass(frozen=True)
class LazyFilm(Sequence):
    """Subjects that are made whole each time they are asked for, as if read from a file."""

    n_subjects: int
    n_voxels: int
    n_volumes: int

    def __len__(self):
        return self.n_subjects

    def __getitem__(self, number):
        rng = np.random.default_rng(range(self.n_subjects)[number] + 1)
        courses = shared_courses(self.n_volumes, 20, np.random.default_rng(0))
        series = rng.random((self.n_volumes, self.n_voxels), np.float32)
        series -= 0.5
        series[:, :1000] += courses @ rng.standard_normal((20, 1000), np.float32) / 20
        return series


def sherlock(folder):
    """For each of the two runs, every subject's z-scored series."""
    runs = []
    for run in (1, 2):
        paths = sorted(folder.glob(f"sherlock/sub-*/func/*run-{run}_*_bold.nii.gz"))
        volumes = [nib.load(path).get_fdata(dtype=np.float32) for path in paths]
        runs.append([zscore(each[np.ptp(each, axis=3) > 0].T.copy()) for each in volumes])
    return runs


def brainiak_matching(train, test, n_components=50):
    """Each subject's held-out accuracy under BrainIAK's probabilistic model."""
    from brainiak.funcalign.srm import SRM

    model = SRM(features=n_components).fit([each.T for each in train])
    return match_segments([each.T for each in model.transform([each.T for each in test])])
