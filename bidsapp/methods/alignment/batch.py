"""Many searchlights as one group, so that each step of the solver serves them all."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bidsapp.methods.alignment.series import lined_up
from bidsapp.methods.alignment.solver import LinearGroup
from bidsapp.numerics.jit import kernel

MOST_SWEEPS = 30
FEWEST_ROTATED = 64


class SearchlightBatch(LinearGroup):
    """Searchlights in centred float32 data of subjects by voxels by volumes.

    ``squares`` has each subject's sum of squares in each voxel.
    """

    _weights: np.ndarray

    def __init__(
        self, data: np.ndarray, squares: np.ndarray, neighbourhoods: Sequence[np.ndarray]
    ) -> None:
        self.data, self.dtype, self.n_volumes = data, data.dtype, data.shape[2]
        self.rows = np.concatenate(neighbourhoods)
        self.bounds = np.cumsum([0, *map(len, neighbourhoods)])
        self.energies = np.add.reduceat(squares[:, self.rows], self.bounds[:-1], axis=1).T
        self.n_voxels = np.broadcast_to(np.diff(self.bounds)[:, None], self.energies.shape)

    def apply(self, courses: np.ndarray) -> np.ndarray:
        return self._backproject(courses, project=True)

    def squares(self, courses: np.ndarray, project: bool = True) -> np.ndarray:
        self._products = self._backproject(courses, project)
        return self._squares

    def decompose(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.energies.size < FEWEST_ROTATED:
            return super().decompose(squares)
        return eigh_small(squares)

    def transform(self, response: np.ndarray, axes: np.ndarray, data: np.ndarray) -> np.ndarray:
        """Other volumes on the orthonormal maps that fit ``response``, times ``axes``."""
        self.orient(response, partial(self.squares, project=False))
        self._weights = self._weights @ (self.factors @ axes[:, None])
        return self._multiply(data, np.empty((0, 0, 0), self.dtype), project=True)

    def _backproject(self, courses: np.ndarray, project: bool) -> np.ndarray:
        stack, count = self.energies.shape, courses.shape[-1]
        self._weights = np.zeros((*stack, self.n_voxels.max(), count), self.dtype)
        self._squares = np.empty((*stack, count, count), self.dtype)
        rows = lined_up(stack[0], count, self.n_volumes)
        rows[..., : self.n_volumes] = courses.mT
        return self._multiply(self.data, rows, project)

    def _multiply(self, data: np.ndarray, courses: np.ndarray, project: bool) -> np.ndarray:
        n_rows, n_components = self._weights.shape[2:]
        gathered = lined_up(n_rows, data.shape[2])
        shape = *self.energies.shape, n_components, gathered.shape[1] * project
        results = self._weights, self._squares, np.empty(shape, self.dtype)
        _multiply(data, self.rows, self.bounds, gathered, courses, *results)
        return results[-1][..., : data.shape[2]].mT


@kernel
def _multiply(
    data: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    gathered: np.ndarray,
    courses: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    products: np.ndarray,
) -> None:
    """Backproject any courses to ``weights``, and project on those if ``products`` has room.

    Subjects take turns, so that the voxels which searchlights share stay in the cache.
    """
    n_subjects, _, n_volumes = data.shape
    for subject in range(n_subjects):
        for number in range(len(weights)):
            first, size = bounds[number], bounds[number + 1] - bounds[number]
            for place in range(size):
                row = rows[first + place]
                for volume in range(n_volumes):
                    gathered[place, volume] = data[subject, row, volume]
            maps = weights[number, subject, :size]
            if courses.size:
                np.dot(gathered[:size], courses[number].T, maps)
                np.dot(maps.T, maps, squares[number, subject])
            if products.size:
                np.dot(maps.T, gathered[:size], products[number, subject])


def eigh_small(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unsorted eigenvalues and their vectors, of many small float32 Gram matrices.

    Jacobi's rotations are the same steps for every matrix, so they run on vectors of matrices.
    They also find small eigenvalues to the precision of small diagonal entries.
    """
    size, stack = matrices.shape[-1], matrices.shape[:-2]
    scales = np.maximum(np.linalg.trace(matrices), np.finfo(np.float32).tiny)[..., None]
    entries = np.ascontiguousarray((matrices / scales[..., None]).reshape(-1, size, size).T)
    vectors = np.zeros_like(entries)
    vectors[np.diag_indices(size)] = 1
    _rotate_to_diagonal(entries, vectors)
    values = entries.diagonal().reshape(*stack, size) * scales
    return values, np.ascontiguousarray(vectors.T).reshape(matrices.shape)


@kernel
def _rotate_to_diagonal(entries: np.ndarray, vectors: np.ndarray) -> None:
    """Cyclic Jacobi sweeps on the upper triangles of rows by columns by matrices."""
    size, _, count = entries.shape
    cosines, sines = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for _ in range(MOST_SWEEPS):
        coupled = 0
        for p in range(size):
            for q in range(p + 1, size):
                if not _set_angles(entries[p, p], entries[q, q], entries[p, q], cosines, sines):
                    continue
                coupled += 1
                for r in range(size):
                    _rotate(vectors[p, r], vectors[q, r], cosines, sines)
                    if r != p and r != q:
                        with_p = entries[min(p, r), max(p, r)]
                        _rotate(with_p, entries[min(q, r), max(q, r)], cosines, sines)
        if not coupled:
            break


@kernel
def _set_angles(
    first: np.ndarray, second: np.ndarray, off: np.ndarray, cosines: np.ndarray, sines: np.ndarray
) -> int:
    """Diagonalise 2 × 2 blocks, and count those that were not diagonal within rounding."""
    one, zero, count = np.float32(1), np.float32(0), 0
    for at in range(len(off)):
        coupled = abs(off[at]) > np.float32(1e-6) * np.sqrt(
            max(abs(first[at] * second[at]), np.float32(1e-24))
        )
        half = (second[at] - first[at]) * np.float32(0.5)
        radius = np.sqrt(half * half + off[at] * off[at])
        tangent = off[at] / (half + (radius if half >= zero else -radius)) if coupled else zero
        cosines[at] = one / np.sqrt(one + tangent * tangent)
        sines[at] = tangent * cosines[at]
        count += coupled
    for at in range(len(off)):
        shift = sines[at] / cosines[at] * off[at]
        first[at] -= shift
        second[at] += shift
        off[at] = zero
    return count


@kernel
def _rotate(first: np.ndarray, second: np.ndarray, cosines: np.ndarray, sines: np.ndarray) -> None:
    for at in range(len(first)):
        x, y = first[at], second[at]
        first[at] = cosines[at] * x - sines[at] * y
        second[at] = sines[at] * x + cosines[at] * y
