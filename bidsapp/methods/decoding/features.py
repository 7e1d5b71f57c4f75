"""Standardising, pooling and screening features.

Decoders keep their data transposed, as float32 ``columns`` of shape (n_features, n_samples),
so that merging and selecting features reads whole rows of memory.
"""

import numpy as np

from bidsapp.numerics.fanout import RandomState, chunks
from bidsapp.numerics.rena import combine_rows

# More samples than this hardly change the clusters, and each costs a pass over the brain.
MOST_CLUSTERING_SAMPLES = 64


def standardise(X: np.ndarray, scale: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Transposed centred data, the means, and the factors applied; constant features get 0.

    Without ``scale`` all features share one factor, which makes their mean variance one.
    """
    columns = np.empty(X.shape[::-1], np.float32)
    means, spreads = np.empty(X.shape[1]), np.empty(X.shape[1])
    for part in chunks(X.shape[1], 512):
        block = X[:, part].astype(float)
        means[part] = block.mean(axis=0)
        block -= means[part]
        spreads[part] = np.sqrt(np.einsum("ij,ij->j", block, block) / len(X))
        # Scaled before the cast, data in any units fit in single precision.
        block /= np.where(spreads[part] > 0, spreads[part], 1)
        columns[part] = block.T
    varies = spreads > 1e-7 * abs(means)
    if not varies.any():
        raise ValueError("Every feature is constant over the samples.")
    unit = spreads if scale else np.sqrt(np.mean(spreads[varies] ** 2))
    factors = np.divide(1, unit, out=np.zeros(len(means)), where=varies)
    columns *= (factors * spreads).astype(np.float32)[:, None]
    return columns, means, factors


def clustering_sample(columns: np.ndarray, train: np.ndarray, seed: RandomState) -> np.ndarray:
    """A random part of the training samples, in rows, which makes each clustering differ."""
    count = min(MOST_CLUSTERING_SAMPLES, -(-3 * len(train) // 4))
    chosen = np.random.default_rng(seed).choice(train, count, replace=False)
    return columns.take(np.sort(chosen), axis=1).T


def pool(columns: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each cluster over the root of its size, and each feature's share in it."""
    shares = (np.bincount(labels) ** -0.5).astype(np.float32)[labels]
    return combine_rows(columns, labels, shares), shares


def effects(columns: np.ndarray, train: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The parts of each feature that the labels explain on the training samples.

    Their squares add up to the share of variance explained, which ranks as the F-test does.
    ``directions`` are orthonormal, and span the labels and the constant.
    """
    basis = np.zeros((columns.shape[1], directions.shape[1] + 1), np.float32)
    basis[train, :-1], basis[train, -1] = directions - directions.mean(axis=0), len(train) ** -0.5
    projections = columns @ basis
    others = columns.take(np.flatnonzero(basis[:, -1] == 0), axis=1)
    everywhere = np.einsum("ij,ij->i", columns, columns)
    total = everywhere - np.einsum("ij,ij->i", others, others) - projections[:, -1] ** 2
    return projections[:, :-1] / np.sqrt(np.maximum(total, 1e-5 * everywhere) + 1e-30)[:, None]


def strongest(effects: np.ndarray, count: int) -> np.ndarray:
    """The indices, in order, of the ``count`` features with the largest effects."""
    strength = np.einsum("ij,ij->i", effects, effects)
    return np.sort(np.argpartition(-strength, count - 1)[:count])
