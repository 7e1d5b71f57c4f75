"""The default atlas: the 300 spheres of Seitzman et al. (2020, NeuroImage 206:116290)."""

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import sparse

from bidsapp.errors import Unsuited
from bidsapp.io.templates import nilearn_file
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid, Mesh
from bidsapp.numerics.resampling import look_up

SEITZMAN = "Seitzman2018"
# Centres are in the volume, so they can lie this far from a template's surface, in mm.
_REACH = 10.0
_LAST_CORTICAL_LABEL = 2


def seitzman_regions(domain: Domain) -> tuple[pd.DataFrame, sparse.csr_array]:
    """The table of regions, and which columns lie in each."""
    if not domain.has_geometry:
        raise Unsuited("the default atlas needs the surface's geometry; give --mesh or --atlas")
    table = pd.read_csv(nilearn_file("seitzman_2018_ROIs_300inVol_MNI_allInfo.txt"), sep=r"\s+")
    anatomy = np.loadtxt(nilearn_file("seitzman_2018_ROIs_anatomicalLabels.txt"), int, skiprows=1)
    meshes = any(isinstance(part, Mesh) for part in domain.parts)
    centres, radii = table[["x", "y", "z"]].to_numpy(), table["radius(mm)"].to_numpy()
    sides = np.where(anatomy > _LAST_CORTICAL_LABEL, "", np.where(centres[:, 0] < 0, "L", "R"))

    members = [np.empty(0, int)] * len(table)
    for part, columns in zip(domain.parts, domain.slices, strict=True):
        numbers = np.where(part.mask, part.column_numbers() + columns.start, -1)
        for region, (centre, radius, side) in enumerate(zip(centres, radii, sides, strict=True)):
            if isinstance(part, Mesh) and side == part.hemisphere:
                members[region] = numbers[_vertices_near(part, centre, radius)]
            elif isinstance(part, Grid) and not (side and meshes):
                members[region] = _voxels_near(part, numbers, centre, radius)

    regions = pd.DataFrame({"index": table.index + 1, "network": table["netName"]})
    regions.insert(1, "name", [f"{n:03}_{net}" for n, net in regions.itertuples(index=False)])
    regions["coverage"] = [np.mean(own >= 0) if len(own) else 0.0 for own in members]
    regions[["x", "y", "z"]] = centres
    inside = [own[own >= 0] for own in members]
    starts = np.cumsum([0, *map(len, inside)])
    weights = (np.ones(starts[-1]), np.concatenate(inside), starts)
    return regions, sparse.csr_array(weights, (len(regions), domain.size))


def _voxels_near(grid: Grid, numbers: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    """The column of each voxel in the sphere, or of the nearest; -1 where it has none."""
    nearest = np.round(apply_affine(np.linalg.inv(grid.affine), centre)).astype(int)
    reach = np.ceil(radius / grid.voxel_size).astype(int) + 1
    voxels = nearest - reach + np.indices(2 * reach + 1).reshape(3, -1).T
    distances = np.linalg.norm(apply_affine(grid.affine, voxels) - centre, axis=1)
    return look_up(numbers, voxels[distances <= max(radius, distances.min())])


def _vertices_near(mesh: Mesh, centre: np.ndarray, radius: float) -> np.ndarray:
    """The vertices within the radius of the one nearest to the centre."""
    vertices = mesh.surface()[0]
    distances = np.linalg.norm(vertices - centre, axis=1)
    if distances.min() > _REACH:
        return np.empty(0, int)
    return np.flatnonzero(np.linalg.norm(vertices - vertices[distances.argmin()], axis=1) <= radius)
