"""Tests on whole maps: cluster the voxels, test the clusters, and repeat."""

import warnings
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from bidsapp.methods.base import Estimator
from bidsapp.methods.inference.design import Rows, prepare_rows
from bidsapp.methods.inference.diameters import cluster_diameters, extent_limit
from bidsapp.methods.inference.estimators import DesparsifiedLasso, Knockoffs, WeightTest
from bidsapp.methods.inference.evidence import Evidence, aggregate
from bidsapp.numerics.clustering import cluster_means
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.ward import ward

# Each clustering sees 30% of the rows. A few rows give ragged clusters, so small samples give
# more of theirs, but never so many that the clusterings are all alike.
CLUSTERING_SHARE = 0.3
ENOUGH_ROWS = 60
LARGEST_SHARE = 0.7
FEW_GROUPS = 6


class Clustering(NamedTuple):
    labels: np.ndarray
    evidence: Evidence
    diameters: np.ndarray


def cluster_and_test(
    rows: Rows,
    edges: np.ndarray,
    coordinates: np.ndarray,
    extent: float,
    test: WeightTest,
    n_clusters: int,
    n_rows: int,
    seed: int,
) -> Clustering:
    """Cluster on ``n_rows`` random rows, never looking at the target, and test on all rows."""
    rng = np.random.default_rng(seed)
    drawn = rows.X[rng.permutation(len(rows.y))[:n_rows]]
    labels = ward(drawn, edges, n_clusters, coordinates / extent)
    means = cluster_means(rows.X, labels).astype(float)
    means /= np.maximum(np.sqrt(np.mean(means**2, axis=0)), np.finfo(float).eps)
    evidence = test.evidence(rows._replace(X=means), rng)
    return Clustering(labels, evidence, cluster_diameters(coordinates, labels))


class ClusteredTest(Estimator, ABC):
    """A test of weights, run on the clusters of several clusterings."""

    parameter_ranges: ClassVar = {
        "n_clusters": Interval(1, integer=True),
        "n_clusterings": Interval(1, integer=True),
    }
    mask: Any
    n_clusters: int
    n_clusterings: int
    random_state: RandomState

    @abstractmethod
    def _cluster_test(self) -> WeightTest: ...

    def _aggregate(self, repeats: list[Evidence]) -> Evidence:
        return aggregate(repeats)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        covariates: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Test where the maps predict the target, given the rest of the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_voxels)
            A map in each row. Constant voxels are not tested, and get a p-value of 1.
        y : array-like of shape (n_samples,)
            Numbers, or two labels, of which the one that sorts last counts as the higher.
        groups : array-like of shape (n_samples,), optional
            Each sample's subject. Only subjects then count as independent: their samples are
            averaged if the target is a trait of the subject, and otherwise the standard errors
            and degrees of freedom come from the variation between subjects.
        covariates : array-like or DataFrame of shape (n_samples, n_covariates), optional
            Removed from maps and target alike. Text columns are categories.
        mapper : callable
            Runs the clusterings.
        """
        self.check_parameters()
        test = self._cluster_test()
        test.check_parameters()
        rows, spreads = prepare_rows(
            X, y, groups, covariates, independent=test.needs_independent_rows
        )
        if rows.groups is not None and (n_groups := rows.groups.max() + 1) <= FEW_GROUPS:
            warnings.warn(
                f"Only {n_groups} groups count as independent, so even a strong effect may go "
                "undetected. If they are one subject's runs, give them as a text covariate.",
                stacklevel=2,
            )
        tested = spreads > 0
        domain = as_domain(self.mask, len(tested)).restrict(tested)
        # Each island takes a cluster of its own, and must not starve the rest of the mask.
        n_pieces = connected_components(domain.adjacency, directed=False)[0]
        self.n_clusters_ = min(max(self.n_clusters, n_pieces + self.n_clusters // 2), domain.size)
        n = len(rows.y)
        repeated = self.n_clusterings > 1
        n_rows = max(CLUSTERING_SHARE * n, min(ENOUGH_ROWS, LARGEST_SHARE * n)) if repeated else n
        work = partial(
            cluster_and_test,
            rows,
            domain.edges,
            domain.coordinates,
            extent_limit(domain.coordinates, self.n_clusters_),
            test,
            self.n_clusters_,
            round(n_rows),
        )
        clusterings = list(mapper(work, spawn_seeds(self.random_state, self.n_clusterings)))

        found = self._aggregate([c.evidence.take(c.labels) for c in clusterings]).expand(tested)
        found.warn_unless_converged()
        self.pvalues_, self.corrected_pvalues_, self.z_ = found.pvalues, found.corrected, found.z
        self.local_delta_ = np.zeros(len(tested))
        self.local_delta_[tested] = np.max([c.diameters[c.labels] for c in clusterings], axis=0)
        self.delta_ = float(self.local_delta_.max())
        self.n_features_in_ = len(tested)
        return self


class ECDL(ClusteredTest):
    """The ensemble of clustered desparsified lassos (Chevalier et al., 2018, 2021).

    Thresholding ``corrected_pvalues_`` at α keeps below α the chance of any detection farther
    than ``delta_`` from a voxel with a true weight.

    Parameters
    ----------
    mask : nibabel image or Domain
    n_clusters : int
        Clusters in each Ward clustering. More are sharper and less powerful.
    n_clusterings : int
        How many clusterings, each on a random share of the samples, are aggregated.
    test : DesparsifiedLasso, CorrectedRidge or MultiSplit, optional
        What tests the clusters; by default the desparsified lasso.
    random_state : int, Generator or None

    Attributes
    ----------
    pvalues_, corrected_pvalues_ : ndarray of shape (n_voxels,)
        Two-sided, before and after the correction for the number of clusters.
    z_ : ndarray of shape (n_voxels,)
        The z of ``pvalues_``, with the sign of the weight.
    delta_ : float
        The spatial tolerance in mm: the largest diameter of any cluster, in a straight line.
    local_delta_ : ndarray of shape (n_voxels,)
        The largest diameter of the clusters that held each voxel.
    n_clusters_ : int
        Fewer than ``n_clusters`` in a smaller mask, and more in a mask with very many islands.
    """

    def __init__(
        self,
        mask: Any,
        n_clusters: int = 500,
        n_clusterings: int = 25,
        test: WeightTest | None = None,
        random_state: RandomState = 0,
    ):
        self.mask = mask
        self.n_clusters = n_clusters
        self.n_clusterings = n_clusterings
        self.test = test
        self.random_state = random_state

    def _cluster_test(self) -> WeightTest:
        if isinstance(self.test, Knockoffs) or not isinstance(self.test, WeightTest | None):
            raise ValueError(
                "test must be a DesparsifiedLasso, a CorrectedRidge or a MultiSplit; "
                f"got {self.test!r}. For knockoffs, use ECKO."
            )
        return self.test or DesparsifiedLasso()


class CDL(ClusteredTest):
    """The clustered desparsified lasso: :class:`ECDL` with one clustering, on all samples."""

    parameter_ranges: ClassVar = {"n_clusters": Interval(1, integer=True)}
    n_clusterings = 1

    def __init__(self, mask: Any, n_clusters: int = 500, random_state: RandomState = 0):
        self.mask = mask
        self.n_clusters = n_clusters
        self.random_state = random_state

    def _cluster_test(self) -> WeightTest:
        return DesparsifiedLasso()


class ECKO(ClusteredTest):
    """The ensemble of clustered knockoffs (Nguyen et al., 2019).

    Parameters and attributes are those of :class:`ECDL`, but ``corrected_pvalues_`` is the mean
    over clusterings of the knockoff filter's adjusted values. Thresholding it at q aims at a
    share q of detections farther than ``delta_`` from a true weight; simulations support that,
    and no theorem does. Nothing is found unless at least 1/q clusters carry signal.
    """

    def __init__(
        self,
        mask: Any,
        n_clusters: int = 500,
        n_clusterings: int = 25,
        random_state: RandomState = 0,
    ):
        self.mask = mask
        self.n_clusters = n_clusters
        self.n_clusterings = n_clusterings
        self.random_state = random_state

    def _cluster_test(self) -> WeightTest:
        return Knockoffs()

    def _aggregate(self, repeats: list[Evidence]) -> Evidence:
        signs, pvalues, corrected = np.mean([repeat[:3] for repeat in repeats], axis=0)
        return Evidence(np.sign(signs), pvalues, corrected)
