"""Fast regularised ensembles of models (Hoyos-Idrobo et al. 2018)."""

from functools import partial
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bidsapp.methods.decoding.base import Classifier, Decoder, Problem, Regressor, Solution
from bidsapp.methods.decoding.features import clustering_sample, pool
from bidsapp.methods.decoding.linear import kernel_path
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper, RandomState, spawn_seeds
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.rena import rena
from bidsapp.numerics.splits import Fold

ALPHAS = np.array([10, 1, 0.1, 0.01])
FOLDS_PER_ROUND = 10
ENOUGH_FEATURES = 500


class Member(NamedTuple):
    """One split's best model: weights on its kept clusters, and the way back to features."""

    features: np.ndarray
    slots: np.ndarray
    shares: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray
    converged: bool


def resolutions(
    n_features: int, cluster_share: float, screening_share: float, refine: bool
) -> list[tuple[int, int]]:
    """The numbers of clusters to make and to keep: as asked, then finer while few are kept."""
    ladder: list[tuple[int, int]] = []
    for power in (1, 0.5, 0) if refine else (1,):
        n_clusters = max(1, round(n_features * cluster_share**power))
        rung = n_clusters, max(1, round(n_clusters * screening_share**power))
        if rung not in ladder:
            ladder.append(rung)
        if rung[1] >= ENOUGH_FEATURES:
            break
    return ladder


def fit_member(problem: Problem, labels: np.ndarray, n_kept: int, fold: Fold) -> Member:
    """Screen the clusters and fit on the training part; keep the best fit on the other."""
    (train, test), targets = fold, problem.targets
    pooled, shares = pool(problem.columns, labels)
    path = kernel_path(problem, pooled, train, n_kept, ALPHAS)
    best = int(np.argmax([targets.agreement(fit[test], test) for fit in path.decisions]))
    decisions = path.decisions[best]
    gain = targets.gain(decisions[train])
    slots = np.full(len(pooled), -1, np.int32)
    slots[path.kept] = np.arange(len(path.kept))
    features = np.flatnonzero(slots[labels] >= 0)
    return Member(
        features,
        slots[labels[features]],
        shares[features],
        gain * path.weights(pooled, best),
        gain * decisions[test],
        path.converged,
    )


def _fit_split(
    problem: Problem, edges: np.ndarray, ladder: list[tuple[int, int]], split: tuple[Fold, int]
) -> list[Member]:
    fold, seed = split
    sample = clustering_sample(problem.columns, fold[0], seed)
    return [
        fit_member(problem, rena(sample, edges, n_clusters), n_kept, fold)
        for n_clusters, n_kept in ladder
    ]


def _out_of_bag(problem: Problem, folds: list[Fold], members: tuple[Member, ...]) -> float:
    """The agreement with the labels of the mean decision of the members that left a sample out."""
    rows = np.concatenate([test for _, test in folds])
    totals = np.zeros((len(problem.rows), len(members[0].weights)))
    np.add.at(totals, rows, np.concatenate([member.held_out for member in members]))
    tested, counts = np.unique(rows, return_counts=True)
    return problem.targets.agreement(totals[tested] / counts[:, None], tested)


class FReM(Decoder):
    """The mean of many decoders, each fitted to its own clustering of part of the samples.

    Each split clusters its training part with ReNA, screens the clusters by an F-test, and
    keeps the ℓ2-penalised fit that does best on its held-out part, without refitting.

    Parameters
    ----------
    mask : nibabel image or Domain
    loss : str, default="squared"
        For classes also ``"hinge"`` or ``"logistic"``; for values also ``"insensitive"``.
    n_splits : int, default=30
    cluster_share : float, default=0.1
        The number of clusters, as a share of the features. With 1, no geometry is needed.
    screening_share : float, default=0.2
        The share of the clusters that are kept.
    refine : bool, default=True
        The two shares suit a whole brain, and leave a small region with a handful of features.
        Where they keep fewer than 500, also try their square roots, then no reduction, and
        keep the ensemble that does best on held-out samples.
    standardize : bool, default=True
        Whether each feature is scaled to unit variance.
    random_state : int, Generator or None, default=0

    Attributes
    ----------
    n_clusters_, n_kept_ : int
        How many clusters each member of the chosen ensemble made and kept.

    References
    ----------
    Hoyos-Idrobo, Varoquaux, Schwartz and Thirion (2018). FReM: scalable and stable decoding
    with fast regularized ensemble of models. NeuroImage 180.
    """

    parameter_ranges: ClassVar = {
        "n_splits": Interval(1, integer=True),
        "cluster_share": Interval(0, 1, strict=True),
        "screening_share": Interval(0, 1, strict=True),
        "refine": (True, False),
        "standardize": (True, False),
    }

    def __init__(
        self,
        mask: Any,
        loss: str = "squared",
        n_splits: int = 30,
        cluster_share: float = 0.1,
        screening_share: float = 0.2,
        refine: bool = True,
        standardize: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.mask = mask
        self.loss = loss
        self.n_splits = n_splits
        self.cluster_share = cluster_share
        self.screening_share = screening_share
        self.refine = refine
        self.standardize = standardize
        self.random_state = random_state

    def _solve(self, problem: Problem, mapper: Mapper) -> Solution:
        n_features = len(problem.columns)
        domain = as_domain(self.mask, n_features)
        edges = (domain.edges if self.cluster_share < 1 else np.empty((0, 2))).astype(np.uint32)
        ladder = resolutions(n_features, self.cluster_share, self.screening_share, self.refine)
        seeds = spawn_seeds(self.random_state, self.n_splits)
        rounds = (problem.folds(FOLDS_PER_ROUND, seed) for seed in seeds)
        folds = list(islice(chain.from_iterable(rounds), self.n_splits))
        fits = mapper(partial(_fit_split, problem, edges, ladder), zip(folds, seeds, strict=True))
        ensembles = list(zip(*fits, strict=True))
        best = int(np.argmax([_out_of_bag(problem, folds, members) for members in ensembles]))
        members, (self.n_clusters_, self.n_kept_) = ensembles[best], ladder[best]
        weights = np.zeros((n_features, len(members[0].weights)), np.float32)
        for member in members:
            weights[member.features] += member.weights.T[member.slots] * member.shares[:, None]
        offsets = problem.offsets(folds, [member.held_out for member in members])
        converged = all(member.converged for member in members)
        return Solution(weights.T / len(members), offsets, converged)


class FReMClassifier(Classifier, FReM):
    """FReM for classes. Parameters are those of :class:`FReM`."""


class FReMRegressor(Regressor, FReM):
    """FReM for a continuous target. Parameters are those of :class:`FReM`."""
