"""Taking values from one domain to another: voxels through their affines, vertices by number."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid, Mesh


@dataclass(frozen=True)
class Sampler:
    covered: np.ndarray
    """For each column of the target, whether the source has a value there."""
    columns: np.ndarray
    """The source's nearest column, for each covered one."""
    weights: Any = None
    """Where grids do not coincide, a sparse matrix that interpolates instead."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The values at the covered columns, of one map or of each row."""
        if self.weights is None:
            return np.take(values, self.columns, axis=-1)
        return np.apply_along_axis(self.weights.dot, -1, values)


def sampler(source: Domain, target: Domain, nearest: bool = False) -> Sampler:
    """Interpolation is trilinear, and takes nothing from outside the source's mask."""
    offered = {
        _place(part): (part, at.start) for part, at in zip(source.parts, source.slices, strict=True)
    }
    if not any(_place(part) in offered for part in target.parts):
        raise ValueError(
            "one lies in a volume and the other on a surface, or on another hemisphere"
        )
    closest = np.full(target.size, -1)
    between = []
    for part, at in zip(target.parts, target.slices, strict=True):
        if _place(part) not in offered:
            continue
        theirs, start = offered[_place(part)]
        if isinstance(theirs, Grid) and isinstance(part, Grid):
            numbers = np.where(theirs.mask, theirs.column_numbers() + start, -1)
            to_source = np.linalg.solve(theirs.affine, part.affine)
            if numbers.shape == part.mask.shape and np.allclose(to_source, np.eye(4), atol=1e-4):
                closest[at] = numbers[part.mask]
                continue
            positions = apply_affine(to_source, np.argwhere(part.mask))
            closest[at] = look_up(numbers, np.floor(positions + 0.5 + 1e-6))
            if not nearest and not np.allclose(to_source, np.round(to_source), atol=1e-4):
                between.append((numbers, positions, at))
        elif theirs.mask.size == part.mask.size:
            closest[at] = np.where(theirs.mask, theirs.column_numbers() + start, -1)[part.mask]
        else:
            raise ValueError(f"one has {theirs.mask.size} vertices and the other {part.mask.size}")
    covered = closest >= 0
    weights = _trilinear(closest, source.size, *between[0])[covered] if between else None
    return Sampler(covered, closest[covered], weights)


def _place(part: Grid | Mesh) -> str:
    return part.hemisphere if isinstance(part, Mesh) else "volume"


def look_up(numbers: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """The column numbers at these voxels, and -1 at those outside the field of view."""
    inside = np.all((voxels >= 0) & (voxels < numbers.shape), axis=1, keepdims=True)
    return np.where(inside.ravel(), numbers[tuple((voxels * inside).astype(int).T)], -1)


def _trilinear(
    closest: np.ndarray, n_source: int, numbers: np.ndarray, positions: np.ndarray, at: slice
) -> Any:
    from scipy import sparse

    columns = np.full((len(closest), 8), -1)
    weights = np.zeros(columns.shape, np.float32)
    columns[:, 0], weights[:, 0] = closest, 1
    for number, offset in enumerate(product((0, 1), repeat=3)):
        corner = np.floor(positions) + offset
        columns[at, number] = look_up(numbers, corner)
        weights[at, number] = np.prod(1 - abs(positions - corner), axis=1)
    rows, corners = np.nonzero((columns >= 0) & (weights > 0))
    kept = weights[rows, corners]
    kept /= np.bincount(rows, kept)[rows]
    return sparse.csr_array((kept, (rows, columns[rows, corners])), (len(closest), n_source))
