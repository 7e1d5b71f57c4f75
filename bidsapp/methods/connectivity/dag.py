"""A sparse precision matrix from a directed acyclic graph found by the PC algorithm."""

from functools import partial
from itertools import combinations, islice
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bidsapp.methods.connectivity.series import effective_volumes, second_moment
from bidsapp.methods.connectivity.subject import SubjectEstimator
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

SETS_PER_BATCH = 2048
# Keeps regressions solvable when regions copy each other.
RIDGE = 1e-6

Separators = dict[tuple[int, int], tuple[int, ...]]


class PCDAG(SubjectEstimator):
    """The PC-DAG estimator of Rütimann and Bühlmann (2009).

    An edge is removed when some set of neighbours explains its correlation. The rest are
    oriented, and each region is regressed on its parents. Arrows are no causal claims.

    Parameters
    ----------
    level : float
        The level of each independence test, which allows for autocorrelation.
    max_conditioning : int
        The largest set of neighbours tried. The cost grows exponentially with it.

    Attributes
    ----------
    dag_ : ndarray of bool, shape (n_regions, n_regions)
        ``dag_[i, j]`` marks an arrow from i to j.
    precision_, covariance_ : ndarray of shape (n_regions, n_regions)
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {
        "level": Interval(0, 1, strict=True),
        "max_conditioning": Interval(0, integer=True),
    }

    def __init__(self, level: float = 0.01, max_conditioning: int = 3) -> None:
        self.level = level
        self.max_conditioning = max_conditioning

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        identity = np.eye(signals.shape[1])
        correlation = (1 - RIDGE) * second_moment(signals) + RIDGE * identity
        dof = effective_volumes(signals) - 3 - np.arange(self.max_conditioning + 1)
        thresholds = np.tanh(special.ndtri(1 - self.level / 2) / np.sqrt(np.maximum(dof, 1)))
        adjacent, separators = find_skeleton(correlation, thresholds, mapper)
        arrows = orient_colliders(adjacent, separators, np.abs(correlation))
        self.dag_ = extend_to_dag(adjacent, apply_meek_rules(adjacent, arrows))
        residuals = identity.copy()
        for node, parents in enumerate(map(np.flatnonzero, self.dag_.T)):
            among = correlation[np.ix_(parents, parents)]
            residuals[node, parents] = -np.linalg.solve(among, correlation[parents, node])
        residuals /= np.sqrt(np.sum(residuals * correlation, axis=1, keepdims=True))
        self.precision_ = residuals.T @ residuals
        self.covariance_ = spd.inverse(self.precision_)


def find_skeleton(
    correlation: np.ndarray, thresholds: np.ndarray, mapper: Mapper = map
) -> tuple[np.ndarray, Separators]:
    """The edges that no set separates, given a threshold for each size of set.

    Neighbours are frozen within a size, so the order of the regions does not matter.
    """
    adjacent = (np.abs(correlation) > thresholds[0]) & ~np.eye(len(correlation), dtype=bool)
    separators: Separators = {}
    for size, threshold in enumerate(thresholds[1:], start=1):
        search = partial(_weakest_links, correlation, adjacent, size)
        links = [link for found in mapper(search, range(len(adjacent))) for link in found]
        # Of a pair's two searches, the one that explains more comes last and is kept.
        for strength, i, j, separator in sorted(links, reverse=True):
            if strength <= threshold:
                adjacent[i, j] = adjacent[j, i] = False
                separators[min(i, j), max(i, j)] = separator
    return adjacent, separators


def _weakest_links(
    correlation: np.ndarray, adjacent: np.ndarray, size: int, node: int
) -> list[tuple[float, int, int, tuple[int, ...]]]:
    """Each neighbour's least partial correlation with ``node``, and the set that gives it."""
    neighbours = np.flatnonzero(adjacent[node])
    if len(neighbours) <= size:
        return []
    among, own = correlation[np.ix_(neighbours, neighbours)], correlation[node, neighbours]
    least, best = np.full(len(neighbours), np.inf), np.zeros((len(neighbours), size), int)
    remaining = combinations(range(len(neighbours)), size)
    while len(sets := np.array(list(islice(remaining, SETS_PER_BATCH)))):
        whitening = np.linalg.inv(np.linalg.cholesky(among[sets[:, :, None], sets[:, None, :]]))
        others, mine = whitening @ among[sets], whitening @ own[sets][..., None]
        variances = (1 - np.sum(others**2, axis=1)) * (1 - np.sum(mine**2, axis=1))
        strengths = np.abs(own - np.sum(mine * others, axis=1))
        strengths /= np.sqrt(np.maximum(variances, RIDGE**2))
        np.put_along_axis(strengths, sets, np.inf, axis=1)
        weakest = strengths.min(axis=0)
        better = weakest < least
        least[better], best[better] = weakest[better], sets[strengths.argmin(axis=0)[better]]
    return [
        (strength, node, int(neighbour), tuple(neighbours[chosen]))
        for strength, neighbour, chosen in zip(least, neighbours, best, strict=True)
    ]


def orient_colliders(
    adjacent: np.ndarray, separators: Separators, strength: np.ndarray
) -> np.ndarray:
    """Arrows i → k ← j where k did not separate i from j. In a conflict the strongest wins."""
    colliders = [
        (min(strength[i, k], strength[j, k]), i, j, k)
        for k in range(len(adjacent))
        for i, j in combinations(np.flatnonzero(adjacent[k]).tolist(), 2)
        if not adjacent[i, j] and k not in separators.get((i, j), ())
    ]
    arrows = np.zeros_like(adjacent)
    for _, i, j, k in sorted(colliders, reverse=True):
        if not (arrows[k, i] or arrows[k, j]):
            arrows[[i, j], k] = True
    return arrows


def apply_meek_rules(adjacent: np.ndarray, arrows: np.ndarray) -> np.ndarray:
    """Add the arrows whose reverse would make a cycle or a new collider."""
    arrows = arrows.copy()
    apart = ~adjacent & ~np.eye(len(adjacent), dtype=bool)
    changed = True
    while changed:
        changed = False
        for i, j in np.argwhere(adjacent & ~arrows & ~arrows.T):
            between = adjacent[i] & ~arrows[i] & ~arrows[:, i] & arrows[:, j]
            if not arrows[j, i] and (
                np.any(arrows[:, i] & apart[j])
                or np.any(arrows[i] & arrows[:, j])
                or apart[np.ix_(between, between)].any()
            ):
                arrows[i, j] = changed = True
    return arrows


def extend_to_dag(adjacent: np.ndarray, arrows: np.ndarray) -> np.ndarray:
    """Orient every edge by removing one sink after another (Dor and Tarsi).

    Sampling error can leave no consistent extension; the sink that conflicts least is then taken.
    """
    left, arrows, dag = adjacent.copy(), arrows.copy(), np.zeros_like(adjacent)
    nodes = list(range(len(adjacent)))

    def new_colliders(node: int) -> int:
        undirected = left[node] & ~arrows[node] & ~arrows[:, node]
        return np.count_nonzero(~left[np.ix_(undirected, left[node])]) - undirected.sum()

    while nodes:
        outgoing = arrows[nodes].sum(axis=1)
        sink = min(np.compress(outgoing == outgoing.min(), nodes), key=new_colliders)
        dag[:, sink] = left[sink]
        left[sink] = left[:, sink] = arrows[sink] = arrows[:, sink] = False
        nodes.remove(sink)
    return dag
