"""The two kinds of part that a domain is made of: voxel grids and triangle meshes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


@dataclass(frozen=True, eq=False)
class Masked:
    """Locations of which those in ``mask`` carry a column, in the order of ``data[mask]``."""

    mask: np.ndarray

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    def restrict(self, keep: np.ndarray) -> Self:
        """The same part with only the columns for which ``keep`` is true."""
        return replace(self, mask=self.expand(keep, fill=False))

    def expand(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Put the last axis of ``values`` back on every location, with ``fill`` outside."""
        dtype = np.result_type(values, fill)
        full = np.full(values.shape[:-1] + self.mask.shape, fill, dtype=dtype)
        full[..., self.mask] = values
        return full

    def column_numbers(self) -> np.ndarray:
        """The column of each location, and -1 outside the mask."""
        return self.expand(np.arange(self.size), fill=-1)


@dataclass(frozen=True, eq=False)
class Grid(Masked):
    """Voxels: a three-dimensional boolean ``mask`` and its ``affine`` to mm."""

    affine: np.ndarray

    @property
    def voxel_size(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def coordinates(self) -> np.ndarray:
        return apply_affine(self.affine, np.argwhere(self.mask))

    @property
    def edges(self) -> np.ndarray:
        pairs = []
        for axis in range(3):
            numbers = np.moveaxis(self.column_numbers(), axis, 0)
            inside = (numbers[:-1] >= 0) & (numbers[1:] >= 0)
            pairs.append(np.column_stack([numbers[:-1][inside], numbers[1:][inside]]))
        return np.concatenate(pairs)

    def smooth(self, rows: np.ndarray, fwhm: float) -> np.ndarray:
        """Gaussian smoothing, normalised so that nothing enters from outside the mask."""
        corners = np.argwhere(self.mask)
        box = tuple(map(slice, corners.min(axis=0), corners.max(axis=0) + 1))
        inside = self.mask[box]
        kernels = []
        for length, step in zip(inside.shape, self.voxel_size, strict=True):
            sigmas = np.subtract.outer(*[np.arange(length)] * 2) * step * FWHM_PER_SIGMA / fwhm
            kernels.append((np.exp(-0.5 * sigmas**2) * (abs(sigmas) < 5)).astype(rows.dtype))
        volume = np.zeros(inside.shape, rows.dtype)

        def blur(row: np.ndarray | float) -> np.ndarray:
            volume[inside] = row
            blurred = kernels[1] @ volume @ kernels[2]
            return np.tensordot(kernels[0], blurred, axes=1)[inside]

        weight = blur(1.0)
        return np.stack([blur(row) / weight for row in rows])


@dataclass(frozen=True, eq=False)
class Mesh(Masked):
    """Vertices of one hemisphere, ``"L"`` or ``"R"``; ``mask`` has one entry for each.

    Surface files hold values only, so ``vertices`` (mm) and ``faces`` may be unknown.
    """

    hemisphere: str = "L"
    vertices: np.ndarray | None = None
    faces: np.ndarray | None = None

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertices and faces of the whole mesh, masked or not."""
        if self.vertices is None or self.faces is None:
            raise ValueError(
                f"This needs the surface's geometry, and no mesh of {self.mask.size} vertices "
                "is known. Give one with --mesh, or put it in the TemplateFlow cache."
            )
        return self.vertices, self.faces

    @property
    def coordinates(self) -> np.ndarray:
        return self.surface()[0][self.mask].astype(float)

    @property
    def edges(self) -> np.ndarray:
        sides = self.column_numbers()[self.surface()[1][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)]
        sides = np.sort(sides[(sides >= 0).all(axis=1)], axis=1)
        return np.column_stack(np.divmod(np.unique(sides @ [self.size, 1]), self.size))

    def smooth(self, rows: np.ndarray, fwhm: float) -> np.ndarray:
        """Diffusion along the edges inside the mask, until it has spread as far as a Gaussian."""
        from scipy import sparse

        edges, coordinates = self.edges, self.coordinates
        if not len(edges):
            return rows.copy()
        first, second = np.concatenate([edges, edges[:, ::-1]]).T
        squared = np.sum((coordinates[first] - coordinates[second]) ** 2, axis=1)
        # A Gaussian in a plane has a mean squared radius of 2σ². The floor keeps a few
        # collapsed triangles from setting the number of steps.
        spread = np.bincount(first, squared, self.size)
        rate = 2 * (fwhm / FWHM_PER_SIGMA) ** 2 / np.maximum(spread, np.median(spread[first]) / 10)
        leaving = rate * np.bincount(first, minlength=self.size)
        n_steps = int(np.ceil(1.5 * leaving.max()))
        step = sparse.coo_array((rate[first] / n_steps, (first, second)), (self.size,) * 2)
        step = (step + sparse.diags_array(1 - leaving / n_steps)).tocsr().astype(rows.dtype)
        columns = np.ascontiguousarray(rows.T)
        for _ in range(n_steps):
            columns = step @ columns
        return columns.T
