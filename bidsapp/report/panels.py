"""Views of a domain as small images in which each pixel names the column that it shows.

Colouring such a view is one look-up, which is far quicker than drawing slices or triangles.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from bidsapp.numerics.geometry import Grid, Mesh

HEIGHT = 200
N_SLICES = 7
PLAIN_GREY = 0.85
TEMPLATE = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"


@dataclass(frozen=True, eq=False)
class Panel:
    columns: np.ndarray
    """The part's column at each pixel, or -1."""
    grey: np.ndarray
    """What shows where no value is drawn, from black at 0 to white at 1."""
    label: str


def upright_columns(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The column of each voxel in the mask's box, along right, front and up; and its affine."""
    orientation = io_orientation(grid.affine)
    columns = apply_orientation(grid.column_numbers(), orientation)
    affine = grid.affine @ inv_ornt_aff(orientation, grid.mask.shape)
    inside = np.argwhere(columns >= 0)
    affine[:3, 3] = apply_affine(affine, inside.min(axis=0))
    return columns[tuple(map(slice, inside.min(axis=0), inside.max(axis=0) + 1))], affine


def template_grey(positions: np.ndarray) -> np.ndarray:
    """The MNI template's brightness at positions in mm; white outside the brain."""
    intensity, to_voxels = _template()
    voxels = np.rint(apply_affine(to_voxels, positions)).astype(int)
    sampled = intensity[tuple(np.moveaxis(voxels.clip(0, np.array(intensity.shape) - 1), -1, 0))]
    return np.where(sampled > 40, 0.25 + sampled / 400, 1.0)


@cache
def _template() -> tuple[np.ndarray, np.ndarray]:
    image = nib.load(str(files("nilearn") / TEMPLATE))
    return image.dataobj.get_unscaled(), np.linalg.inv(image.affine)


def slice_panels(grid: Grid, salience: np.ndarray | None, template: bool) -> list[Panel]:
    """Axial slices, or those across a slab, one from each of several equal bands.

    Each goes through the band's most salient voxel, or else through its middle.
    """
    columns, affine = upright_columns(grid)
    extent = np.array(columns.shape) * voxel_sizes(affine)
    axis = int(extent.argmin()) if extent.min() < extent[2] / 3 else 2
    across, up = (other for other in range(3) if other != axis)
    # A small region gets surroundings, so that the reader can see where it lies.
    margin = np.maximum(4, ((150, 185, 150) - extent) / 2) if template else np.zeros(3)
    pixel = max(extent[up] + 2 * margin[up], (extent[across] + 2 * margin[across]) / 4) / HEIGHT
    steps = [
        np.arange(pixel / 2 - margin[side], extent[side] + margin[side], pixel) / size - 0.5
        for side, size in zip((across, up), voxel_sizes(affine)[[across, up]], strict=True)
    ]
    voxels = np.zeros((len(steps[1]), len(steps[0]), 3))
    voxels[..., across], voxels[..., up] = np.meshgrid(steps[0], steps[1][::-1])
    padded, panels = np.pad(columns, 1, constant_values=-1), []
    for index in _chosen_slices(np.moveaxis(columns, axis, 0), salience):
        voxels[..., axis] = index
        nearest = np.rint(voxels).astype(int).clip(-1, columns.shape) + 1
        shown, positions = padded[tuple(np.moveaxis(nearest, -1, 0))], apply_affine(affine, voxels)
        grey = template_grey(positions) if template else np.where(shown >= 0, PLAIN_GREY, 1.0)
        panels.append(Panel(shown, grey, f"{'xyz'[axis]} = {round(positions[..., axis].mean())}"))
    return panels


def _chosen_slices(slices: np.ndarray, salience: np.ndarray | None) -> list[int]:
    counts = (slices >= 0).sum(axis=(1, 2))
    peaks = np.zeros(len(slices))
    if salience is not None:
        peaks = np.append(salience, 0)[slices].max(axis=(1, 2))
    # The tips of the brain are not worth a panel unless they hold the highest value.
    worthy = np.flatnonzero((counts > counts.max() / 8) | ((peaks == peaks.max()) & (peaks > 0)))
    bands = np.array_split(worthy, min(N_SLICES, len(worthy)))
    return [b[peaks[b].argmax()] if peaks[b].any() else b[len(b) // 2] for b in bands]


@lru_cache(maxsize=4)
def surface_panels(mesh: Mesh) -> list[Panel]:
    """The lateral and the medial view of a hemisphere, partly inflated."""
    vertices, faces = mesh.surface()
    inflated, depth = _inflate(vertices, faces)
    points, owners = _scatter(inflated, faces)
    pixel = max(np.ptp(inflated[:, 2]), np.ptp(inflated[:, 1]) / 2, 1e-6) / (HEIGHT - 1)
    across = np.rint((points[:, 1] - points[:, 1].min()) / pixel).astype(int)
    down = np.rint((points[:, 2].max() - points[:, 2]) / pixel).astype(int)
    shape, panels = (down.max() + 1, across.max() + 1), []
    pixels = down * shape[1] + across
    outward = 1 if mesh.hemisphere == "R" else -1
    for name, side in (("lateral", outward), ("medial", -outward)):
        nearness = np.full(shape[0] * shape[1], -np.inf, points.dtype)
        np.maximum.at(nearness, pixels, side * points[:, 0])
        front = side * points[:, 0] == nearness[pixels]
        seen = np.full(shape, -1)
        seen.flat[pixels[front]] = owners[front]
        seen = seen[:, ::side]
        grey = np.append(0.75 + 0.1 * np.tanh(depth), 1.0)[seen]
        columns = np.append(mesh.column_numbers(), -1)[seen]
        panels.append(Panel(columns, grey, f"{mesh.hemisphere} {name}"))
    return panels


def _inflate(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices after smoothing, and how far outside that surface each one was, in mm."""
    from scipy import sparse

    pairs = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    links = sparse.csr_array((np.ones(faces.size, np.float32), pairs), (len(vertices),) * 2)
    links = links + links.T + sparse.eye_array(len(vertices), dtype=np.float32)
    average = sparse.diags_array(1 / links.sum(axis=1)) @ links
    inflated = vertices.astype(np.float32)
    for _ in range(min(len(vertices) // 250, 300)):
        inflated = average @ inflated
    first, second, third = (inflated[corner] for corner in faces.T)
    normals = np.zeros_like(inflated)
    normals[faces] = np.cross(second - first, third - first)[:, None]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    height = np.sum((vertices - inflated) * normals, axis=1)
    return inflated, height - np.median(height)


def _scatter(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points all over the triangles, a few for each pixel, and the vertex nearest to each."""
    n = int(np.ceil(7 * HEIGHT / np.sqrt(len(faces))))
    lattice = np.array([(i, j, n - 1 - i - j) for i in range(n) for j in range(n - i)])
    weights = ((lattice + 1 / 3) / n).astype(np.float32)
    return (weights @ vertices[faces]).reshape(-1, 3), faces[:, weights.argmax(axis=1)].ravel()
