"""Kernels on voxel grids, as products of one small matrix for each axis."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from array_api_compat import array_namespace

from bidsapp.methods.transport.kernel import LOG_ZERO, log_sum_exp
from bidsapp.numerics.device import Array, to_device
from bidsapp.numerics.geometry import Grid

CACHED_VOXELS = 2**16


def is_separable(grid: Grid) -> bool:
    """Whether the axes are at right angles, as far as it matters to distances."""
    directions = grid.affine[:3, :3] / grid.voxel_size
    return np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=0.01)


class GridCost:
    """Euclidean distance to the power 1 or 2 between the voxels of a mask."""

    def __init__(self, grid: Grid, power: int, cap: float) -> None:
        voxels = np.argwhere(grid.mask)
        box = tuple(map(slice, voxels.min(axis=0), voxels.max(axis=0) + 1))
        self.columns = grid.expand(np.arange(grid.size), fill=grid.size)[box]
        self.voxels = np.flatnonzero(grid.mask[box])
        self.steps, self.power = grid.voxel_size, power
        self.radius = min(cap ** (1 / power), math.hypot(*self.steps * self.columns.shape))
        self.cpu_batch = max(1, CACHED_VOXELS // self.columns.size)
        self.bytes_per_map = 8 * (5 * self.columns.size + 6 * grid.size)
        self.kernel_bytes = 8 * (self.columns.size + grid.size)

    def kernel(self, epsilon: float, device: str) -> "GridKernel":
        if self.power == 2:
            return GridKernel(self, [(0.0, epsilon)], device)
        mixture = gaussian_mixture(self.steps.min() / epsilon, self.radius / epsilon)
        return GridKernel(self, [(weight, width * epsilon**2) for weight, width in mixture], device)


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
    """A sum of Gaussians w·exp(-d²/t), given as (log w, t), on the box around the mask."""

    def __init__(self, cost: GridCost, gaussians: list[tuple[float, float]], device: str) -> None:
        self.shape = cost.columns.shape
        self.bands = [int(cost.radius / step) for step in cost.steps]
        self.columns = to_device(cost.columns.ravel(), device)
        self.voxels = to_device(cost.voxels, device)
        self.xp = array_namespace(self.columns)
        self.log_terms = [
            [to_device(factor, device) for factor in self._log_factors(cost.steps, *gaussian)]
            for gaussian in gaussians
        ]
        self.terms = [[self.xp.exp(factor) for factor in term] for term in self.log_terms]

    def _log_factors(
        self, steps: np.ndarray, log_weight: float, width: float
    ) -> Iterator[np.ndarray]:
        for length, step, band in zip(self.shape, steps, self.bands, strict=True):
            offsets = np.subtract.outer(np.arange(length), np.arange(length))
            log_factor = log_weight / 3 - (offsets * step) ** 2 / width
            yield np.where(abs(offsets) <= band, log_factor, LOG_ZERO)

    def apply(self, rows: Array) -> Array:
        box = self._to_box(rows, 0.0)
        return self._from_box(reduce(self.xp.add, (self._blur(box, *t) for t in self.terms)))

    def apply_to_logs(self, rows: Array) -> Array:
        box = self._to_box(rows, LOG_ZERO)
        terms = (self._from_box(self._blur_logs(box, term)) for term in self.log_terms)
        return reduce(self.xp.logaddexp, terms)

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

    def _blur_logs(self, box: Array, log_factors: list[Array]) -> Array:
        for log_factor, band in zip(log_factors, self.bands, strict=True):
            length, planes = box.shape[1], []
            for plane in range(length):
                near = slice(max(plane - band, 0), min(plane + band + 1, length))
                terms = box[:, near, ...] + log_factor[plane, near][:, None, None]
                planes.append(log_sum_exp(terms, axis=1))
            # The finished axis goes last, so three rounds restore the order.
            box = self.xp.stack(planes, axis=-1)
        return box
