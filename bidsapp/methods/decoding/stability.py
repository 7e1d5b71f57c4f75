"""Randomized clustered sparsity (Varoquaux, Gramfort and Thirion 2012)."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from bidsapp.methods.base import Estimator
from bidsapp.methods.decoding.base import FLOATS, independent_units
from bidsapp.methods.decoding.features import clustering_sample, pool, standardise
from bidsapp.methods.decoding.scheme import fold_numbers
from bidsapp.methods.decoding.targets import Classes, Values
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.lasso import lasso_cv, lasso_path
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.splits import balanced_folds
from bidsapp.numerics.ward import ward

N_FOLDS = 5
SAMPLE_SHARE = 0.75
CLUSTER_SHARES = np.array([1 / 40, 1 / 20, 1 / 10])
MOST_CLUSTERS = 4000
# Fewer samples than this for each distinct whole number, and the numbers are not classes.
SAMPLES_PER_CLASS = 5


class RandomizedClusteredLasso(Estimator):
    """How often each feature is selected by lassos on random clusterings of random samples.

    Each repeat draws three quarters of the samples, averages them in Ward clusters, halves a
    random half of the clusters and fits a lasso. The frequencies rank the features; they are
    not p-values.

    Parameters
    ----------
    mask : nibabel image or Domain
    n_repeats : int, default=200
    n_clusters : int, optional
        By default cross-validated among a 40th, a 20th and a 10th of the features, or
        1,000, 2,000 and 4,000 where those are fewer. The penalty is always cross-validated.
    target : {"auto", "classes", "values"}, default="auto"
        ``"auto"`` takes text, and whole numbers that recur, for classes.
    random_state : int, Generator or None, default=0

    Attributes
    ----------
    frequencies_ : ndarray of shape (n_features,)
        The share of repeats in which the feature's cluster had a weight, for any class.
    n_clusters_ : int
    alphas_ : ndarray
        The penalty for each class against the rest; one for two classes or for values.

    References
    ----------
    Varoquaux, Gramfort and Thirion (2012). Small-sample brain mapping: sparse recovery on
    spatially correlated designs with randomization and clustering. ICML.
    """

    parameter_ranges: ClassVar = {
        "n_repeats": Interval(1, integer=True),
        "n_clusters": Interval(1, integer=True, optional=True),
        "target": ("auto", "classes", "values"),
    }

    def __init__(
        self,
        mask: Any,
        n_repeats: int = 200,
        n_clusters: int | None = None,
        target: str = "auto",
        random_state: RandomState = 0,
    ) -> None:
        self.mask = mask
        self.n_repeats = n_repeats
        self.n_clusters = n_clusters
        self.target = target
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, *, mapper: Mapper = map
    ) -> Self:
        """Count the selections. Cross-validation leaves out whole ``groups``."""
        self.check_parameters()
        data, labels = validate_data(self, X, y, dtype=FLOATS, ensure_min_samples=4)
        edges = as_domain(self.mask, data.shape[1]).edges
        targets = Classes(labels) if self._has_classes(labels) else Values(labels)
        coded, columns = targets.coded(), standardise(data)[0]
        coded = (coded - coded.mean(axis=0)) / coded.std(axis=0)
        seed, *seeds = spawn_seeds(self.random_state, self.n_repeats + 1)
        units, rng = independent_units(groups, len(labels)), np.random.default_rng(seed)
        folds = fold_numbers(balanced_folds(units, targets.values, N_FOLDS, rng))
        counts = self._cluster_counts(len(columns))
        trials = list(mapper(partial(_validate, columns, edges, coded, folds, seed), counts))
        best = int(np.argmin([error for error, _ in trials]))
        self.n_clusters_, self.alphas_ = counts[best], trials[best][1]
        select = partial(_select, columns, edges, coded, self.n_clusters_, self.alphas_)
        self.frequencies_ = sum(mapper(select, seeds), np.zeros(len(columns))) / self.n_repeats
        return self

    def _has_classes(self, labels: np.ndarray) -> bool:
        if self.target != "auto":
            return self.target == "classes"
        recur = len(np.unique(labels)) * SAMPLES_PER_CLASS <= len(labels)
        return labels.dtype.kind not in "fiu" or (recur and type_of_target(labels) != "continuous")

    def _cluster_counts(self, n_features: int) -> list[int]:
        if self.n_clusters is not None:
            return [self.n_clusters]
        counts = CLUSTER_SHARES * min(n_features, MOST_CLUSTERS / CLUSTER_SHARES[-1])
        return np.unique(np.ceil(counts).clip(min(n_features, 20)).astype(int)).tolist()


def _clustered(
    columns: np.ndarray, edges: np.ndarray, rows: np.ndarray, n_clusters: int, seed: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """The standardised cluster means of these samples, in rows, and each feature's cluster."""
    labels = ward(clustering_sample(columns, rows, seed), edges, n_clusters)
    return standardise(pool(columns, labels)[0][:, rows].T)[0].T, labels


def _validate(
    columns: np.ndarray,
    edges: np.ndarray,
    coded: np.ndarray,
    folds: np.ndarray,
    seed: int,
    n_clusters: int,
) -> tuple[float, np.ndarray]:
    """The held-out squared error with this many clusters, and the penalties that give it."""
    design, _ = _clustered(columns, edges, np.arange(len(coded)), n_clusters, seed)
    fits = [lasso_cv(design, target, folds) for target in coded.T]
    guesses = [np.einsum("ij,ij->i", design, fit.fold_coefs[folds]) for fit in fits]
    return float(np.sum((coded.T - guesses) ** 2)), np.array([fit.alpha for fit in fits])


def _select(
    columns: np.ndarray,
    edges: np.ndarray,
    coded: np.ndarray,
    n_clusters: int,
    alphas: np.ndarray,
    seed: int,
) -> np.ndarray:
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.choice(len(coded), round(SAMPLE_SHARE * len(coded)), replace=False))
    design, labels = _clustered(columns, edges, rows, n_clusters, rng)
    design = design * rng.choice([0.5, 1.0], design.shape[1])
    targets = coded[rows] - coded[rows].mean(axis=0)
    fits = [lasso_path(design, y, [alpha]) for y, alpha in zip(targets.T, alphas, strict=True)]
    return abs(np.concatenate(fits)).max(axis=0)[labels] > 0
