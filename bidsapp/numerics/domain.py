"""Where the columns of a data matrix lie: in a volume, on surfaces, or on both."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import nibabel as nib
import numpy as np

from bidsapp.numerics.geometry import Grid, Mesh

if TYPE_CHECKING:
    from scipy import sparse

CIFTI_CORTEX = {"CIFTI_STRUCTURE_CORTEX_LEFT": "L", "CIFTI_STRUCTURE_CORTEX_RIGHT": "R"}
GIFTI_CORTEX = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True, eq=False)
class Domain:
    """The locations of the columns: those of each part in turn.

    A volume has one grid, and a surface one mesh for each hemisphere. Grayordinates have the
    meshes, then one grid for all subcortical voxels, and remember their ``brain_models`` so
    that they can be written in the file's own order.
    """

    parts: tuple[Grid | Mesh, ...]
    brain_models: Any = None

    @classmethod
    def from_mask(cls, mask: np.ndarray, affine: np.ndarray) -> Self:
        """The voxels at which a three-dimensional array is neither zero nor NaN."""
        mask = np.asarray(mask)
        if mask.ndim == 4 and mask.shape[3] == 1:
            mask = mask[..., 0]
        if mask.ndim != 3:
            raise ValueError(f"A mask has three dimensions; this one has shape {mask.shape}.")
        if np.shape(affine) != (4, 4):
            raise ValueError("A mask needs a 4 × 4 affine, which gives its distances in mm.")
        return cls((Grid(np.nan_to_num(mask) != 0, np.asarray(affine, float)),))

    @classmethod
    def from_mesh(
        cls, vertices: np.ndarray, faces: np.ndarray, mask: np.ndarray | None = None
    ) -> Self:
        """One triangle mesh, with vertices in mm."""
        inside = np.ones(len(vertices), bool) if mask is None else np.asarray(mask, bool)
        return cls((Mesh(inside, "L", np.asarray(vertices, float), np.asarray(faces, np.intp)),))

    @classmethod
    def from_brain_models(cls, axis: Any) -> Self:
        """The grayordinates of a CIFTI ``BrainModelAxis``, as yet without surface geometry."""
        parts: list[Grid | Mesh] = []
        for name, count in sorted(axis.nvertices.items()):
            if name not in CIFTI_CORTEX:
                raise ValueError(f"Only cortical surfaces are supported, not {name}.")
            inside = np.zeros(count, bool)
            inside[axis.vertex[axis.name == name]] = True
            parts.append(Mesh(inside, CIFTI_CORTEX[name]))
        if axis.volume_mask.any():
            voxels = np.zeros(axis.volume_shape, bool)
            voxels[tuple(axis.voxel[axis.volume_mask].T)] = True
            parts.append(Grid(voxels, axis.affine))
        return cls(tuple(parts), axis)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def slices(self) -> list[slice]:
        """The columns of each part."""
        ends = accumulate((part.size for part in self.parts), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @property
    def has_geometry(self) -> bool:
        """Whether coordinates, edges and smoothing are available."""
        return all(isinstance(part, Grid) or part.faces is not None for part in self.parts)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The position of each column in mm, of shape (size, 3)."""
        return np.concatenate([part.coordinates for part in self.parts])

    @cached_property
    def edges(self) -> np.ndarray:
        """Each pair of neighbouring columns once, the lower first. No edge joins two parts."""
        parts = zip(self.parts, self.slices, strict=True)
        return np.concatenate([part.edges + columns.start for part, columns in parts])

    @cached_property
    def adjacency(self) -> "sparse.csr_array":
        """The symmetric matrix that is one for neighbours, and zero on the diagonal."""
        from scipy import sparse

        pairs = np.concatenate([self.edges, self.edges[:, ::-1]]).astype(np.int32)
        return sparse.csr_array((np.ones(len(pairs), np.float32), pairs.T), (self.size,) * 2)

    def restrict(self, keep: np.ndarray) -> Self:
        """The domain of ``data[:, keep]``, for a boolean ``keep``."""
        parts = zip(self.parts, self.slices, strict=True)
        return replace(self, parts=tuple(part.restrict(keep[columns]) for part, columns in parts))

    def smooth(self, values: np.ndarray, fwhm: float) -> np.ndarray:
        """Smooth one map, or each row, inside the domain by a Gaussian of ``fwhm`` mm."""
        rows = np.atleast_2d(values).astype(np.result_type(values, np.float32))
        for part, columns in zip(self.parts, self.slices, strict=True):
            if fwhm > 0 and part.size:
                rows[:, columns] = part.smooth(rows[:, columns], fwhm)
        return rows.reshape(np.shape(values))

    def file_positions(self) -> np.ndarray:
        """For grayordinates, the position of each column along the CIFTI file's axis."""
        axis, positions = self.brain_models, []
        for part in self.parts:
            position = np.full(part.mask.shape, -1)
            if isinstance(part, Grid):
                rows = np.flatnonzero(axis.volume_mask)
                position[tuple(axis.voxel[rows].T)] = rows
            else:
                name = next(key for key, side in CIFTI_CORTEX.items() if side == part.hemisphere)
                rows = np.flatnonzero(axis.name == name)
                position[axis.vertex[rows]] = rows
            positions.append(position[part.mask])
        return np.concatenate(positions)

    def to_images(self, values: np.ndarray, t_r: float | None = None) -> dict[str, Any]:
        """Float32 images of one map or of a map per row, with NaN outside the domain.

        Surfaces give a GIFTI image for each hemisphere, under ``"L"`` and ``"R"``. Volumes and
        grayordinates give one NIfTI or CIFTI image, under ``""``. With ``t_r`` the rows are
        a time series.
        """
        values = np.asarray(values, np.float32)
        if values.shape[-1] != self.size:
            raise ValueError(f"{values.shape[-1]} values do not fit {self.size} locations.")
        if self.brain_models is not None:
            return {"": self._cifti(np.atleast_2d(values), t_r)}
        images = {}
        for part, columns in zip(self.parts, self.slices, strict=True):
            full = part.expand(values[..., columns])
            if isinstance(part, Grid):
                images[""] = _nifti(full, part.affine, t_r)
            else:
                images[part.hemisphere] = _gifti(np.atleast_2d(full), part.hemisphere, t_r)
        return images

    def _cifti(self, rows: np.ndarray, t_r: float | None) -> Any:
        full = np.full((len(rows), len(self.brain_models)), np.nan, np.float32)
        full[:, self.file_positions()] = rows
        if t_r is None:
            axis = nib.cifti2.ScalarAxis([str(row + 1) for row in range(len(rows))])
        else:
            axis = nib.cifti2.SeriesAxis(0, t_r, len(rows))
        image = nib.Cifti2Image(full, (axis, self.brain_models))
        image.nifti_header.set_intent("ConnDenseScalar" if t_r is None else "ConnDenseSeries")
        return image


def _nifti(full: np.ndarray, affine: np.ndarray, t_r: float | None) -> Any:
    image = nib.Nifti1Image(full if full.ndim == 3 else np.moveaxis(full, 0, -1), affine)
    image.header.set_xyzt_units("mm", "sec")
    if t_r is not None:
        image.header.set_zooms((*image.header.get_zooms()[:3], t_r))
    return image


def _gifti(rows: np.ndarray, hemisphere: str, t_r: float | None) -> Any:
    intent, timing = ("none", {}) if t_r is None else ("time series", {"TimeStep": f"{t_r * 1e3}"})
    return nib.GiftiImage(
        darrays=[nib.gifti.GiftiDataArray(row, intent, meta=timing) for row in rows],
        meta=nib.gifti.GiftiMetaData(AnatomicalStructurePrimary=GIFTI_CORTEX[hemisphere]),
    )


def as_domain(mask: Any, n_columns: int | None = None) -> Domain:
    """The domain of an estimator's ``mask``, checked against the columns of its data."""
    if isinstance(mask, Domain):
        domain = mask
    elif isinstance(mask, nib.spatialimages.SpatialImage):
        domain = Domain.from_mask(np.asanyarray(mask.dataobj), mask.affine)
    else:
        raise TypeError(f"mask must be a nibabel image or a Domain, not {type(mask).__name__}.")
    if n_columns is not None and n_columns != domain.size:
        raise ValueError(f"The data have {n_columns} columns but the mask has {domain.size}.")
    return domain
