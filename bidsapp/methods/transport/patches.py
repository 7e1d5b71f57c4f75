"""Kernels on meshes and sheared grids, as one dense block for each patch of nearby locations.

A block holds a patch's costs to all that it can reach. Dense blocks need only matrix products,
which every device has, and which are several times faster than sparse ones.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from array_api_compat import array_namespace
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bidsapp.methods.transport.kernel import LOG_ZERO, log_sum_exp
from bidsapp.numerics.device import Array, to_device
from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.geodesic import Geodesics, within_ball
from bidsapp.numerics.geometry import Grid, Mesh

PATCH = 48
PATCHES_PER_PRODUCT = 32
MAX_PAIRS = 5e8

Neighbours = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From some columns to the columns that they reach, and the distances between the two."""


class PatchCost:
    """Distance to a power: geodesic on a mesh, and Euclidean on a grid."""

    cpu_batch = 32

    def __init__(self, part: Grid | Mesh, power: int, cap: float) -> None:
        radius, coordinates = cap ** (1 / power), part.coordinates
        if isinstance(part, Mesh):
            neighbours = partial(_along_mesh, part, Geodesics(*part.surface()), radius)
        else:
            neighbours = partial(_through_space, KDTree(coordinates), radius)
        order = _spatial_order(coordinates, np.arange(part.size))
        patches = np.pad(order, (0, -part.size % PATCH), mode="edge").reshape(-1, PATCH)
        _refuse_huge(neighbours, order, radius)
        blocks = [_block(neighbours, patch, power) for patch in patches]
        # Blocks of like width are stacked, so that little of each product is padding.
        by_width = np.argsort([len(columns) for columns, _ in blocks])
        self.stacks = [
            _stack([blocks[index] for index in by_width[chunk]])
            for chunk in chunks(len(blocks), PATCHES_PER_PRODUCT)
        ]
        self.positions = np.unique(patches[by_width], return_index=True)[1]
        self.bytes_per_map = 8 * (self.stacks[-1][0].size + 10 * part.size)
        self.kernel_bytes = 20 * sum(costs.size for _, costs in self.stacks)

    def kernel(self, epsilon: float, device: str) -> "PatchKernel":
        return PatchKernel(self, epsilon, device)


def _along_mesh(
    mesh: Mesh, geodesics: Geodesics, radius: float, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    vertices, distances = geodesics.around(np.flatnonzero(mesh.mask)[columns], radius)
    inside = mesh.mask[vertices]
    return mesh.column_numbers()[vertices[inside]], distances[:, inside]


def _through_space(
    tree: KDTree, radius: float, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nearby = within_ball(tree, columns, radius)
    distances = cdist(tree.data[columns], tree.data[nearby])
    reached = (distances <= radius).any(axis=0)
    return nearby[reached], np.where(distances <= radius, distances, np.inf)[:, reached]


def _spatial_order(coordinates: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The columns in an order in which each run of ``PATCH`` lies together."""
    if len(columns) <= PATCH:
        return columns
    points = coordinates[columns]
    columns = columns[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    halves = np.split(columns, [PATCH * max(1, round(len(columns) / PATCH / 2))])
    return np.concatenate([_spatial_order(coordinates, half) for half in halves])


def _refuse_huge(neighbours: Neighbours, order: np.ndarray, radius: float) -> None:
    probes = order[:: max(1, len(order) // 8), None]
    pairs = len(order) * np.mean([len(neighbours(probe)[0]) for probe in probes])
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"About {pairs:.2g} pairs of locations lie within {radius:.0f} mm of each other, "
            "too many to hold. Lower reach, restrict the mask, or resample the maps to a "
            "coarser mesh or to a grid without shear."
        )


def _block(neighbours: Neighbours, patch: np.ndarray, power: int) -> tuple[np.ndarray, np.ndarray]:
    columns, distances = neighbours(patch)
    return columns, np.minimum(distances**power, -LOG_ZERO).astype(np.float32)


def _stack(blocks: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    width = max(len(columns) for columns, _ in blocks)
    all_columns = np.zeros((len(blocks), width), np.intp)
    all_costs = np.full((len(blocks), PATCH, width), -LOG_ZERO, np.float32)
    for index, (columns, costs) in enumerate(blocks):
        all_columns[index, : len(columns)] = columns
        all_costs[index, :, : len(columns)] = costs
    return all_columns.ravel(), all_costs


class PatchKernel:
    """exp(-cost/ε) for the blocks of a ``PatchCost``."""

    def __init__(self, cost: PatchCost, epsilon: float, device: str) -> None:
        self.epsilon = epsilon
        self.positions = to_device(cost.positions, device)
        self.xp = array_namespace(self.positions)
        self.columns = [to_device(columns, device) for columns, _ in cost.stacks]
        self.costs = [to_device(costs, device) for _, costs in cost.stacks]
        self.blocks = [self.xp.exp(self._log_blocks(costs)) for costs in self.costs]

    def apply(self, rows: Array) -> Array:
        return self._multiply(rows, self.blocks, self.xp.matmul)

    def apply_to_logs(self, rows: Array) -> Array:
        return self._multiply(rows, self.costs, self._log_matmul)

    def _multiply(
        self, rows: Array, stacks: list[Array], product: Callable[[Array, Array], Array]
    ) -> Array:
        xp, n_maps = self.xp, rows.shape[0]
        by_location, results = self._transposed(rows), []
        for columns, stack in zip(self.columns, stacks, strict=True):
            reached = xp.take(by_location, columns, axis=0)
            result = product(stack, xp.reshape(reached, (stack.shape[0], -1, n_maps)))
            results.append(xp.reshape(result, (-1, n_maps)))
        return self._transposed(xp.take(xp.concat(results), self.positions, axis=0))

    def _transposed(self, matrix: Array) -> Array:
        """The transpose, laid out row by row: flattening it forces the copy."""
        return self.xp.reshape(self.xp.reshape(matrix.T, (-1,)), matrix.shape[::-1])

    def _log_blocks(self, costs: Array) -> Array:
        return self.xp.astype(costs, self.xp.float64) * (-1 / self.epsilon)

    def _log_matmul(self, costs: Array, reached: Array) -> Array:
        log_blocks = self._log_blocks(costs)
        maps = [reached[..., index][:, None, :] for index in range(reached.shape[2])]
        return self.xp.stack([log_sum_exp(log_blocks + row, axis=2) for row in maps], axis=-1)
