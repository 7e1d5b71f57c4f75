"""Reading a 2 mm run, and starting on one subject of a large dataset."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from nilearn.maskers import NiftiMasker

from bidsapp.io.images import open_image, read_mask
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.timing import row, timed
from tests.study import Study


def reading(folder):
    root = simulate_dataset(
        folder / "fine", n_subjects=1, voxel_size=2, n_volumes=150, tasks=["rest"]
    )
    (bold,), (mask,) = (
        list(root.rglob(f"*{end}.nii.gz")) for end in ("preproc_bold", "brain_mask")
    )

    def read():
        image = open_image([bold])
        return image.read(read_mask([mask], image.domain))

    ours, data = timed(read, repeats=3)
    theirs, expected = timed(
        lambda: NiftiMasker(mask, standardize=None).fit_transform(bold), repeats=2
    )
    work = f"Read and mask a 2 mm run, 150 volumes, {bold.stat().st_size / 2**20:.0f} MB"
    row(work, ours, "NiftiMasker", theirs, f"largest difference {np.abs(data - expected).max():g}")


def starting(folder):
    study = Study(folder)
    study.add_run("sub-0000_task-t")
    for path in list(study.root.rglob("sub-0000_*")):
        for subject in range(1, 1000):
            copy = Path(str(path).replace("sub-0000", f"sub-{subject:04}"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, copy)
    command = [sys.executable, "-m", "bidsapp", *study.arguments("--participant-label", "0500")]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as job:
        next(line for line in job.stdout if "started" in line)
        seconds = time.perf_counter() - start
        job.terminate()
    row("From the command to the first stage, for one subject of 1,000 (wall time)", seconds)


def main():
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder))
        starting(Path(folder))
