"""Fast regularised ensembles of models (Hoyos-Idrobo et al. 2018)."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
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
CUTS = (4, 16, 64)
FEWEST_KEPT = 25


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
    """The numbers of clusters to make and to keep, by rising number made, then falling kept."""
    ladder: list[tuple[int, int]] = []
    for power in (1, 0.5, 0) if refine else (1,):
        n_clusters = max(1, round(n_features * cluster_share**power))
        n_kept = max(1, round(n_clusters * screening_share**power))
        ladder.append((n_clusters, n_kept))
        if refine and power == 1:
            ladder += [(n_clusters, n_kept // cut) for cut in CUTS if n_kept >= cut * FEWEST_KEPT]
        if n_kept >= ENOUGH_FEATURES:
            break
    return sorted(set(ladder), key=lambda rung: (rung[0], -rung[1]))


def fit_members(
    problem: Problem, labels: np.ndarray, counts: list[int], fold: Fold
) -> Iterator[Member]:
    """For each falling count, screen the clusters and fit; keep the best fit on held-out rows."""
    (train, test), targets = fold, problem.targets
    pooled, shares = pool(problem.columns, labels)
    n_clusters, kept = len(pooled), np.arange(len(pooled))
    for count in counts:
        path = kernel_path(problem, pooled, train, count, ALPHAS)
        best = int(np.argmax([targets.agreement(fit[test], test) for fit in path.decisions]))
        decisions, weights = path.decisions[best], path.weights(pooled, best)
        gain = targets.gain(decisions[train])
        pooled, kept = pooled[path.kept], kept[path.kept]
        slots = np.full(n_clusters, -1, np.int32)
        slots[kept] = np.arange(len(kept))
        features = np.flatnonzero((slots >= 0)[labels])
        yield Member(
            features,
            slots[labels[features]],
            shares[features],
            gain * weights,
            gain * decisions[test],
            path.converged,
        )


def _fit_split(
    problem: Problem, edges: np.ndarray, ladder: list[tuple[int, int]], split: tuple[Fold, int]
) -> list[Member]:
    fold, seed = split
    sample = clustering_sample(problem.columns, fold[0], seed)
    members: list[Member] = []
    for n_clusters, rungs in groupby(ladder, itemgetter(0)):
        counts = [n_kept for _, n_kept in rungs]
        members += fit_members(problem, rena(sample, edges, n_clusters), counts, fold)
    return members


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
        Whether to build other ensembles too, and keep the one that does best on held-out
        samples. For focal signals, they keep a 4th, 16th or 64th as many clusters, if that is 25
        or more. For small regions, where the shares keep under 500, they take the shares'
        square roots, then no reduction. Without it, the method is as published.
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
