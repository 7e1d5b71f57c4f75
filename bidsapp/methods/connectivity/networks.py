"""Communities of regions, and the information within and between networks."""

from itertools import combinations_with_replacement
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bidsapp.methods.base import Estimator
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval


def modularity(weights: np.ndarray, labels: np.ndarray) -> float:
    """The share of edge weight inside communities, less what their degrees would give by chance."""
    members = (labels[:, None] == np.unique(labels)).astype(float)
    shares = members.T @ weights @ members / weights.sum()
    return float(np.trace(shares) - np.sum(shares.sum(axis=1) ** 2))


class SpectralCommunities(Estimator):
    """The spectral partition of a graph with the highest modularity (White and Smyth 2005).

    Parameters
    ----------
    max_communities : int
        The largest number tried.
    random_state : int, optional
        Seeds k-means.

    Attributes
    ----------
    labels_ : ndarray of shape (n_regions,)
        From 0 for the largest community; -1 for a region with no edge.
    modularity_ : float
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {"max_communities": Interval(2, integer=True)}

    def __init__(self, max_communities: int = 20, random_state: RandomState = 0) -> None:
        self.max_communities = max_communities
        self.random_state = random_state

    def fit(self, graph: ArrayLike, y: None = None) -> Self:
        """Partition a symmetric matrix, such as partial correlations, by its absolute values."""
        self.check_parameters()
        weights = np.abs(np.asarray(graph, dtype=np.float64))
        if weights.ndim != 2 or len(weights) != weights.shape[1] or not np.isfinite(weights).all():
            raise ValueError(f"graph must be a finite square matrix; got shape {weights.shape}.")
        weights = spd.symmetric(weights) * (1 - np.eye(len(weights)))
        linked = weights.any(axis=1)
        self.labels_, self.modularity_ = np.full(len(weights), -1), 0.0
        if linked.any():
            weights = weights[np.ix_(linked, linked)]
            best = max(self._partitions(weights), key=lambda labels: modularity(weights, labels))
            self.labels_[linked] = np.argsort(np.argsort(-np.bincount(best), kind="stable"))[best]
            self.modularity_ = modularity(weights, best)
        return self

    def _partitions(self, weights: np.ndarray) -> list[np.ndarray]:
        from sklearn.cluster import KMeans  # Slow to import, and no participant needs it.

        root = np.sqrt(weights.sum(axis=1))
        # Sending the constant vector to the bottom also works for a graph in several pieces.
        walk = weights / np.outer(root, root) - 3 * np.outer(root, root) / weights.sum()
        vectors = np.linalg.eigh(walk)[1][:, ::-1] / root[:, None]
        partitions = [np.zeros(len(weights), int)]
        counts = range(2, min(self.max_communities, len(weights) // 2) + 1)
        for count, seed in zip(counts, spawn_seeds(self.random_state, len(counts)), strict=True):
            points = vectors[:, : count - 1]
            points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
            distinct = len(np.unique(points.round(6), axis=0))
            means = KMeans(min(count, distinct), n_init=5, random_state=seed)
            partitions.append(means.fit_predict(points))
        return partitions


def network_information(covariance: np.ndarray, networks: ArrayLike) -> pd.DataFrame:
    """Gaussian information in nats, with a row for each network and for each pair of networks.

    ``information`` is the integration within a network, or the mutual information of two.
    ``conditional_information`` is that of two networks given all other regions. Regions whose
    network is ``None`` or NaN are in none.
    """
    codes, names = pd.factorize(pd.Series(networks), sort=True)
    if len(codes) != len(covariance):
        raise ValueError(f"{len(codes)} networks were given for {len(covariance)} regions.")
    correlation = spd.unit_diagonal(covariance)
    matrices = correlation, spd.inverse(correlation)

    def blocks(members: np.ndarray) -> np.ndarray:
        return np.array([-spd.log_det(matrix[np.ix_(members, members)]) / 2 for matrix in matrices])

    within = [blocks(codes == code) for code in range(len(names))]
    rows = []
    for a, b in combinations_with_replacement(range(len(names)), 2):
        if a == b:
            values = [within[a][0], np.nan]
        else:
            values = list(blocks((codes == a) | (codes == b)) - within[a] - within[b])
        rows.append((names[a], names[b], *values))
    columns = ["network_1", "network_2", "information", "conditional_information"]
    return pd.DataFrame(rows, columns=columns)
