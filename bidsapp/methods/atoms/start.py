"""A start for the atoms: principal maps from a stream of volumes, rotated to be sparse."""

from collections.abc import Iterable

import numpy as np
from scipy import linalg

SAMPLED_PER_MAP, FEWEST_SAMPLED = 16, 5000


def principal_maps(blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Up to ``count`` orthonormal rows, from a sketch that holds more, to keep weak ones."""
    sketch, size = None, count + max(30, count // 2)
    for block in blocks:
        stacked = block if sketch is None else np.concatenate([sketch, block])
        del sketch
        variances, axes = np.linalg.eigh(stacked @ stacked.T)
        variances, axes = variances[::-1][:size], axes[:, ::-1][:, :size]
        sketch = np.ascontiguousarray(axes.T) @ stacked
        del stacked
    assert sketch is not None
    rank = min(count, np.count_nonzero(variances > 1e-6 * variances[0]))
    sketch[:rank] /= np.sqrt(variances[:rank, None])
    return sketch[:rank]


def localised(maps: np.ndarray, rng: np.random.Generator, max_iter: int = 12) -> np.ndarray:
    """A rotation of orthonormal rows after which each is large in few voxels.

    Each row is first turned toward one of the most distinct voxels (Damle et al., 2019); the
    quartimax iteration then raises the sum of fourth powers.
    """
    energy = np.einsum("ij,ij->j", maps, maps)
    # Voxels that no map reaches add nothing to fourth powers, so they are seldom drawn.
    keys = energy * energy / rng.exponential(size=len(energy))
    sample = maps[:, np.argsort(-keys)[: max(SAMPLED_PER_MAP * len(maps), FEWEST_SAMPLED)]]
    pivots = linalg.qr(sample, mode="r", pivoting=True)[1][: len(maps)]
    pull, previous = sample[:, pivots].T, 0.0
    for iteration in range(max_iter):
        left, values, right = np.linalg.svd(pull)
        rotation = left @ right
        if iteration > 1 and values.sum() < previous * 1.002:
            break
        rotated, previous = rotation @ sample, values.sum()
        pull = (rotated * rotated * rotated) @ sample.T
    return rotation @ maps
