"""How far clusters reach, which sets the spatial tolerance of a clustered test."""

import numpy as np
from scipy.spatial import KDTree

from bidsapp.numerics.clustering import cluster_means
from bidsapp.numerics.jit import kernel

# The limit on a cluster's bounding box, in radii of a ball of the mean size, whose own box has 3.5.
EXTENT_IN_RADII = 6


def extent_limit(coordinates: np.ndarray, n_clusters: int) -> float:
    """How far a cluster may stretch. Unchecked, a few wind through the brain and set δ."""
    size = max(2, -(-len(coordinates) // n_clusters))
    centres = coordinates[:: -(-len(coordinates) // 100)]
    radii = KDTree(coordinates, balanced_tree=False).query(centres, [size])[0]
    return float(EXTENT_IN_RADII * np.median(radii)) or np.inf


def cluster_diameters(coordinates: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The longest straight distance between two members of each cluster."""
    offsets = coordinates - cluster_means(coordinates.T, labels).T[labels]
    radii = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    # By cluster, and within it from the outside in.
    order = np.argsort(labels - radii / (2 * radii.max() + 1))
    return _longest_distances(offsets[order], radii[order], np.cumsum(np.bincount(labels)))


@kernel
def _longest_distances(points: np.ndarray, radii: np.ndarray, ends: np.ndarray) -> np.ndarray:
    longest = np.zeros(len(ends))
    for cluster in range(len(ends)):
        for i in range(ends[cluster - 1] if cluster else 0, ends[cluster]):
            for j in range(i + 1, ends[cluster]):
                if radii[i] + radii[j] <= longest[cluster]:
                    break
                squares = 0.0
                for axis in range(3):
                    squares += (points[i, axis] - points[j, axis]) ** 2
                longest[cluster] = max(longest[cluster], np.sqrt(squares))
    return longest
