"""The shared response model on series that are never in memory together."""

import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from bidsapp.methods.alignment import SharedResponseModel, match_segments
from tests.benchmarks.alignment_scenarios import LazyFilm
from tests.benchmarks.timing import row, timed_command
from tests.study import AFFINE, MNI, Study

GRID_2MM = (97, 115, 97)


def fit():
    series = LazyFilm(40, 200_000, 1_000)
    model = SharedResponseModel().fit(series)
    projected = [model.transform([series[number]], [number])[0] for number in (0, 39)]
    assert match_segments(projected).mean() > 0.9


def write_film(study, film, grid):
    """The brain is the first voxels of each volume, and the rest is a hole in the file."""
    size = int(np.prod(grid))
    mask = (np.arange(size) < film.n_voxels).reshape(grid, order="F").astype("u1")
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), "f4"), AFFINE).header
    header.set_data_shape((*grid, film.n_volumes))
    header.set_data_offset(352)
    for number in range(len(film)):
        stem = f"sub-{number:02}_task-film_{MNI}_desc"
        study.write(study.path(f"{stem}-brain_mask.nii.gz"), mask)
        study.write(study.path(f"{stem}-denoised_bold.json"), {"RepetitionTime": 2.0})
        with study.path(f"{stem}-denoised_bold.nii").open("wb") as file:
            header.write_to(file)
            for time, volume in enumerate(film[number]):
                file.seek(352 + 4 * size * time)
                file.write(volume)
            file.truncate(352 + 4 * size * film.n_volumes)


def stage(film, grid):
    """With the most components that the stage would choose, which take the most memory."""
    with tempfile.TemporaryDirectory() as folder:
        write_film(study := Study(Path(folder)), film, grid)
        flags = ["--stages", "srm", "--srm-components", 100, "--nprocs", 1, "--mem-mb", 4000]
        seconds, peak = timed_command(
            sys.executable, "-m", "bidsapp", *study.arguments(*flags, level="group")
        )
    size = f"{len(film)} subjects × {film.n_voxels:,} voxels × {film.n_volumes:,} volumes"
    row(f"The `srm` stage with its report, {size}, k=100", seconds, quality=f"{peak:.0f} MB")


def main():
    for n_subjects in (4, 40):
        stage(LazyFilm(n_subjects, 20_000, 250), (30, 30, 30))
    stage(LazyFilm(2, 200_000, 1_000), GRID_2MM)
    seconds, peak = timed_command(sys.executable, "-m", __name__)
    work = "SRM, 40 subjects × 200,000 voxels × 1,000 volumes, each simulated twice on the way"
    row(work, seconds, quality=f"{peak:.0f} MB")


if __name__ == "__main__":
    fit()
