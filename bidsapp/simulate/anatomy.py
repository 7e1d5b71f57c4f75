"""The brain on which signals are planted, from the templates that nilearn's wheel carries."""

import gzip
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial import KDTree

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid, Mesh

NILEARN_DATA = files("nilearn") / "datasets" / "data"
# The field of view of fMRIPrep's MNI152NLin2009cAsym output, in mm.
CORNER, EXTENT = np.array([-96.5, -132.5, -78.5]), np.array([193, 229, 193])
THALAMI = {"thalamus_left": (-11, -18, 7), "thalamus_right": (11, -18, 7)}


@dataclass(frozen=True, eq=False)
class Brain:
    """The locations that carry signal, and the space that names their files."""

    domain: Domain
    space: str

    @cached_property
    def regions(self) -> np.ndarray:
        """For each location, the row of the nearest Seitzman region."""
        return KDTree(seitzman_regions()[["x", "y", "z"]]).query(self.domain.coordinates)[1]

    def distances(self, point: Any) -> np.ndarray:
        """The distance in mm from each location to a point."""
        return np.linalg.norm(self.domain.coordinates - point, axis=1)


@cache
def seitzman_regions() -> pd.DataFrame:
    """The 300 regions of Seitzman et al. 2018 in the order of their file: x, y, z, network."""
    with (NILEARN_DATA / "seitzman_2018_ROIs_300inVol_MNI_allInfo.txt").open() as file:
        table = pd.read_csv(file, sep=" ")
    return table.rename(columns={"netName": "network"})[["x", "y", "z", "network"]]


def volume_brain(voxel_size: float) -> Brain:
    """The whole brain on a grid, with the nearest voxel of every Seitzman region inside."""
    template = _load(nib.Nifti1Image, "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz")
    shape, affine = _field_of_view(voxel_size)
    voxels = np.indices(shape).reshape(3, -1).T
    source = np.rint(apply_affine(np.linalg.inv(template.affine) @ affine, voxels)).astype(int)
    intensity = template.dataobj.get_unscaled()
    sampled = intensity[tuple(source.clip(0, np.array(template.shape) - 1).T)]
    mask = (sampled > 0.2 * intensity.max()).reshape(shape)
    mask &= (source[:, 2] >= 0).reshape(shape)
    mask[_nearest_voxels(seitzman_regions()[["x", "y", "z"]], affine)] = True
    return Brain(Domain((Grid(mask, affine),)), "MNI152NLin2009cAsym")


def surface_brain(voxel_size: float) -> Brain:
    """Both fsaverage5 cortices without their medial walls; they have no voxels to size."""
    return Brain(Domain(_cortices()), "fsaverage5")


def cifti_brain(voxel_size: float) -> Brain:
    """The fsaverage5 cortices, and a ball of voxels in each thalamus."""
    shape, affine = _field_of_view(voxel_size)
    positions = apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    left, right = _cortices()
    axis = nib.cifti2.BrainModelAxis.from_mask(left.mask, "cortex_left")
    axis += nib.cifti2.BrainModelAxis.from_mask(right.mask, "cortex_right")
    voxels = np.zeros(shape, bool)
    for name, centre in THALAMI.items():
        ball = np.linalg.norm(positions - centre, axis=-1) < 9
        ball[_nearest_voxels([centre], affine)] = True
        if (ball := ball & ~voxels).any():
            axis += nib.cifti2.BrainModelAxis.from_mask(ball, name, affine)
            voxels |= ball
    return Brain(Domain((left, right, Grid(voxels, affine)), axis), "fsaverage5")


@cache
def make_brain(form: str, voxel_size: float) -> Brain:
    return {"volume": volume_brain, "surface": surface_brain, "cifti": cifti_brain}[form](
        voxel_size
    )


@cache
def _cortices() -> tuple[Mesh, ...]:
    meshes = []
    for hemisphere, side in (("L", "left"), ("R", "right")):
        (pial, faces), (white, _), thickness = (
            _load(nib.GiftiImage, f"fsaverage5/{name}_{side}.gii.gz").agg_data()
            for name in ("pial", "white", "thick")
        )
        meshes.append(Mesh(thickness > 0.5, hemisphere, (pial + white) / 2, faces))
    return tuple(meshes)


def _load(kind: Any, name: str) -> Any:
    return kind.from_bytes(gzip.decompress((NILEARN_DATA / name).read_bytes()))


def _field_of_view(voxel_size: float) -> tuple[tuple[int, ...], np.ndarray]:
    shape = tuple(np.ceil(EXTENT / voxel_size).astype(int).tolist())
    return shape, from_matvec(np.eye(3) * voxel_size, CORNER)


def _nearest_voxels(points: Any, affine: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.rint(apply_affine(np.linalg.inv(affine), points)).astype(int).T)
