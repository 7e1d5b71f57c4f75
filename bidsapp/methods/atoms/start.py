"""A start for the atoms: principal maps from a stream of volumes, rotated to be sparse."""

from collections.abc import Iterable

import numpy as np


def principal_maps(blocks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Up to ``count`` orthonormal rows, from a sketch that holds a few more than that."""
    sketch, size = None, count + max(10, count // 2)
    for block in blocks:
        stacked = block if sketch is None else np.concatenate([sketch, block])
        variances, axes = np.linalg.eigh((stacked @ stacked.T).astype(float))
        variances, axes = variances[::-1][:size], axes[:, ::-1][:, :size]
        sketch = axes.T.astype(np.float32) @ stacked
    assert sketch is not None
    rank = min(count, np.count_nonzero(variances > 1e-6 * variances[0]))
    return sketch[:rank] / np.sqrt(variances[:rank, None]).astype(np.float32)


def quartimax(maps: np.ndarray, max_iter: int = 60) -> np.ndarray:
    """The rotation of orthonormal rows that has the largest sum of fourth powers."""
    # Voxels that no map reaches add nothing to fourth powers.
    energy = np.sum(maps * maps, axis=0)
    salient = maps[:, np.argsort(-energy)[: max(200 * len(maps), 5000)]]
    rotation, previous = np.eye(len(maps), dtype=np.float32), 0.0
    for _ in range(max_iter):
        rotated = rotation @ salient
        left, values, right = np.linalg.svd((rotated * rotated * rotated) @ salient.T)
        rotation = left @ right
        if values.sum() < previous * (1 + 1e-4):
            break
        previous = values.sum()
    return rotation @ maps
