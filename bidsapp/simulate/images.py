"""Writing a preprocessed run in each form, under fMRIPrep's names."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from bidsapp.numerics.geometry import Grid
from bidsapp.simulate.anatomy import Brain
from bidsapp.simulate.study import SLICE_TIMING, T_R


def write_volumes(path: Path, rows: np.ndarray, grid: Grid) -> None:
    """Write a gzipped 4D image, zero outside the mask, holding one volume at a time."""
    header = nib.Nifti1Header()
    header.set_data_shape((*grid.mask.shape, len(rows)))
    header.set_qform(grid.affine, "aligned")
    header.set_sform(grid.affine, "aligned")
    header.set_zooms((*grid.voxel_size, T_R))
    header.set_xyzt_units("mm", "sec")
    positions = np.ravel_multi_index(np.nonzero(grid.mask), grid.mask.shape, order="F")
    volume = np.zeros(grid.mask.size, np.float32)
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        header.write_to(file)
        for row in rows:
            volume[positions] = row
            file.write(volume.data)


def write_raw(stem: Path, bold: np.ndarray) -> None:
    """A stand-in for the scanner's image, which BIDS needs and no stage reads."""
    block = Grid(np.ones((2, 2, len(SLICE_TIMING)), bool), np.diag([3.0, 3.0, 3.0, 1.0]))
    write_volumes(Path(f"{stem}_bold.nii.gz"), bold[:, : block.size], block)


def write_nifti(stem: Path, bold: np.ndarray, brain: Brain) -> list[Path]:
    grid, prefix = brain.domain.parts[0], f"{stem}_space-{brain.space}"
    assert isinstance(grid, Grid)
    write_volumes(Path(f"{prefix}_desc-preproc_bold.nii.gz"), bold, grid)
    mask = nib.Nifti1Image(grid.mask.astype(np.uint8), grid.affine)
    mask.to_filename(f"{prefix}_desc-brain_mask.nii.gz")
    return [Path(f"{prefix}_desc-preproc_bold.json")]


def write_gifti(stem: Path, bold: np.ndarray, brain: Brain) -> list[Path]:
    sidecars = []
    for hemisphere, image in brain.domain.to_images(bold, T_R).items():
        for array in image.darrays:
            # Noise does not compress, and trying takes most of the time.
            array.encoding = nib.gifti.gifti.gifti_encoding_codes.code["B64BIN"]
        prefix = f"{stem}_hemi-{hemisphere}_space-{brain.space}_bold"
        image.to_filename(f"{prefix}.func.gii")
        sidecars.append(Path(f"{prefix}.json"))
    return sidecars


def write_cifti(stem: Path, bold: np.ndarray, brain: Brain) -> list[Path]:
    prefix = f"{stem}_space-{brain.space}_bold"
    brain.domain.to_images(bold, T_R)[""].to_filename(f"{prefix}.dtseries.nii")
    return [Path(f"{prefix}.json")]


def write_effect(stem: Path, contrast: str, values: np.ndarray, brain: Brain) -> None:
    """One contrast map, as another tool would leave it."""
    extension = ".nii.gz" if brain.domain.brain_models is None else ".dscalar.nii"
    name = f"space-{brain.space}_contrast-{contrast}_stat-effect_statmap"
    for side, image in brain.domain.to_images(values).items():
        image.to_filename(
            f"{stem}_hemi-{side}_{name}.func.gii" if side else f"{stem}_{name}{extension}"
        )


# Each writes the images of a run, and returns the paths that their sidecars should have.
WRITERS = {"volume": write_nifti, "surface": write_gifti, "cifti": write_cifti}
