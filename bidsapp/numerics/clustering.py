"""Reducing columns by cluster labels, and mapping back.

``labels`` gives each column's cluster, from 0 to k − 1 with none empty. Φ is the k × p matrix
whose rows are cluster indicators over √size, so that ΦΦᵀ = I.
"""

import numpy as np

from bidsapp.numerics.jit import kernel


@kernel
def _add_columns(rows: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            sums[row, labels[column]] += rows[row, column]


def cluster_sums(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The sum of each cluster's columns, for one map or for a map per row."""
    rows = np.atleast_2d(np.ascontiguousarray(X, np.result_type(X, np.float32)))
    if rows.shape[1] != len(labels) or labels.min() < 0:
        raise ValueError(f"Each of the {rows.shape[1]} columns needs one label of at least 0.")
    sums = np.zeros((len(rows), labels.max() + 1), rows.dtype)
    _add_columns(rows, labels.astype(np.uint32), sums)
    return sums.reshape(*np.shape(X)[:-1], -1)


def cluster_means(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean of each cluster's columns. ``means[..., labels]`` puts them back."""
    sums = cluster_sums(X, labels)
    sums /= np.bincount(labels).astype(sums.dtype)
    return sums


def reduce_columns(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """XΦᵀ: the sum of each cluster's columns over the square root of its size."""
    sums = cluster_sums(X, labels)
    sums /= np.sqrt(np.bincount(labels)).astype(sums.dtype)
    return sums


def expand_columns(reduced: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """ZΦ, the transpose of :func:`reduce_columns`.

    Reduced data come back as cluster means, and reduced weights as the weights on the columns
    that give the same decision values.
    """
    scale = np.sqrt(np.bincount(labels)).astype(np.result_type(reduced, np.float32))
    return (reduced / scale)[..., labels]
