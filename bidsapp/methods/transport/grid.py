"""Kernels on voxel grids, as products of one small matrix for each axis."""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.linalg import toeplitz

from bidsapp.methods.transport.bands import add_blur, padded_taps
from bidsapp.methods.transport.kernel import LOG_ZERO, log_sum_exp
from bidsapp.numerics.device import Array, to_device
from bidsapp.numerics.geometry import Grid

CACHED_VOXELS = 2**16
LOG_NEGLIGIBLE_SHARE = -9.0


class Gaussian(NamedTuple):
    """w·exp(-d²/width), cut where the distance along an axis is over ``radius``."""

    log_weight: float
    width: float
    radius: float

    def log_taps(self, step: float, length: int) -> np.ndarray:
        """Its factor for one axis, from the centre outwards."""
        offsets = step * np.arange(min(int(self.radius / step) + 1, length))
        return self.log_weight / 3 - offsets**2 / self.width


def is_separable(grid: Grid) -> bool:
    """Whether the axes are at right angles, as far as it matters to distances."""
    directions = grid.affine[:3, :3] / grid.voxel_size
    return np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=0.01)


class GridCost:
    """Euclidean distance to the power 1 or 2 between the voxels of a mask."""

    def __init__(self, grid: Grid, power: int, cap: float) -> None:
        voxels = np.argwhere(grid.mask)
        box = tuple(map(slice, voxels.min(axis=0), voxels.max(axis=0) + 1))
        self.columns = grid.expand(np.arange(grid.size), fill=grid.size)[box].astype(np.int32)
        self.voxels = np.flatnonzero(grid.mask[box])
        self.steps, self.power = grid.voxel_size, power
        self.radius = min(cap ** (1 / power), math.hypot(*self.steps * self.columns.shape))
        self.cpu_batch = max(1, CACHED_VOXELS // self.columns.size)
        self.bytes_per_map = 8 * (5 * self.columns.size + 6 * grid.size)
        self.kernel_bytes = 8 * (self.columns.size + grid.size)

    def kernel(self, epsilon: float, device: str) -> "GridKernel":
        if self.power == 2:
            gaussians = [Gaussian(0.0, epsilon, self.radius)]
        else:
            gaussians = [
                Gaussian(weight, t * epsilon**2, min(epsilon * _extent(weight, t), self.radius))
                for weight, t in gaussian_mixture(self.steps.min() / epsilon, self.radius / epsilon)
            ]
        banded = device == "cpu" and self.columns.size > CACHED_VOXELS
        return (BandedKernel if banded else GridKernel)(self, gaussians, device)


def _extent(log_weight: float, width: float) -> float:
    """The x beyond which w·exp(-x²/t) is a negligible share of exp(-x)."""
    excess = log_weight - LOG_NEGLIGIBLE_SHARE
    return width / 2 + math.sqrt(max(width**2 / 4 + width * excess, 0))


def gaussian_mixture(nearest: float, farthest: float) -> list[tuple[float, float]]:
    """Pairs (log w, t) with Σ w·exp(-x²/t) within 2% of exp(-x), at 0 and in the given range.

    This is the trapezoidal rule for exp(-x) = 2/√π ∫ exp(-s² - x²/4s²) ds over s > 0. With
    s = softplus(z) the nodes are evenly spaced where s is large, and geometrically near zero.
    """
    step, scale = 0.87, 0.8
    z = step * np.arange(-40, (math.sqrt(farthest / 2) + 1.2) / (scale * step) + 1)
    s = scale * np.logaddexp(0, z)
    log_weights = math.log(2 * scale * step / math.sqrt(math.pi)) - s**2 - np.logaddexp(0, -z)
    # Terms too narrow to reach a neighbouring voxel become one.
    narrow = (s < math.sqrt(nearest / 2)) & (log_weights - (nearest / s) ** 2 / 4 < -nearest - 7)
    first = max(int(narrow.sum()) - 1, 0)
    log_weights[first] = np.logaddexp.reduce(log_weights[: first + 1])
    widths = 4 * s**2
    widths[first] = widths[0]
    return list(zip(log_weights[first:].tolist(), widths[first:].tolist(), strict=True))


class GridKernel:
    """A sum of Gaussians on the box around the mask."""

    def __init__(self, cost: GridCost, gaussians: list[Gaussian], device: str) -> None:
        self.shape = cost.columns.shape
        self.columns = to_device(cost.columns.ravel(), device)
        self.voxels = to_device(cost.voxels, device)
        self.xp = array_namespace(self.columns)
        self.log_taps = [list(map(one.log_taps, cost.steps, self.shape)) for one in gaussians]
        self.log_terms = [
            [to_device(factor, device) for factor in map(_log_matrix, taps, self.shape)]
            for taps in self.log_taps
        ]
        self.terms = [[self.xp.exp(factor) for factor in term] for term in self.log_terms]

    def apply(self, rows: Array) -> Array:
        box = self._to_box(rows, 0.0)
        return self._from_box(reduce(self.xp.add, (self._blur(box, *t) for t in self.terms)))

    def apply_to_logs(self, rows: Array) -> Array:
        box = self._to_box(rows, LOG_ZERO)
        terms = map(partial(self._blur_logs, box), self.log_terms, self.log_taps)
        return reduce(self.xp.logaddexp, map(self._from_box, terms))

    def _to_box(self, rows: Array, outside: float) -> Array:
        xp = self.xp
        padded = xp.concat([rows, xp.full_like(rows[:, :1], outside)], axis=1)
        return xp.reshape(xp.take(padded, self.columns, axis=1), (-1, *self.shape))

    def _from_box(self, box: Array) -> Array:
        return self.xp.take(self.xp.reshape(box, (box.shape[0], -1)), self.voxels, axis=1)

    def _blur(self, box: Array, along_x: Array, along_y: Array, along_z: Array) -> Array:
        x, y, z = self.shape
        box = self.xp.reshape(box, (-1, z)) @ along_z
        box = along_y @ self.xp.reshape(box, (-1, y, z))
        return along_x @ self.xp.reshape(box, (-1, x, y * z))

    def _blur_logs(self, box: Array, log_factors: list[Array], taps: list[np.ndarray]) -> Array:
        for log_factor, side in zip(log_factors, taps, strict=True):
            length, band, planes = box.shape[1], len(side) - 1, []
            for plane in range(length):
                near = slice(max(plane - band, 0), min(plane + band + 1, length))
                terms = box[:, near, ...] + log_factor[plane, near][:, None, None]
                planes.append(log_sum_exp(terms, axis=1))
            # The finished axis goes last, so three rounds restore the order.
            box = self.xp.stack(planes, axis=-1)
        return box


def _log_matrix(log_taps: np.ndarray, length: int) -> np.ndarray:
    return toeplitz(np.pad(log_taps, (0, length - len(log_taps)), constant_values=LOG_ZERO))


class BandedKernel(GridKernel):
    """The same on a CPU, at a cost for each voxel that does not grow with the box."""

    def __init__(self, cost: GridCost, gaussians: list[Gaussian], device: str) -> None:
        super().__init__(cost, gaussians, device)
        self.taps = [tuple(padded_taps(np.exp(side)) for side in term) for term in self.log_taps]
        x, y, z = self.shape
        margin = max(len(along_x) - 1 for along_x, _, _ in self.taps)
        self.scratch = np.zeros((y, (x + 2 * margin) * z))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        blurred, box = np.zeros(rows.shape), self.columns.reshape(self.shape)
        for row, total in zip(np.require(rows, float, ["C", "W"]), blurred, strict=True):
            for taps in self.taps:
                add_blur(row, box, taps, self.scratch, total)
        return blurred
