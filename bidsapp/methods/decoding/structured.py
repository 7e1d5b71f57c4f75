"""Decoders whose penalty makes the weight map sparse and spatially coherent."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bidsapp.methods.decoding.base import Classifier, Decoder, Problem, Regressor, Solution
from bidsapp.methods.decoding.features import effects, strongest
from bidsapp.methods.decoding.linear import screened_count
from bidsapp.methods.decoding.penalties import (
    Differences,
    GraphNet,
    SparseVariation,
    TotalVariation,
)
from bidsapp.methods.decoding.sparse_path import SparsePath, first_best, largest_slope
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.proximal import Penalty
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.splits import Fold

if TYPE_CHECKING:
    from scipy import sparse

SMOOTHING_PASSES = 3


@dataclass(frozen=True)
class _Setting:
    """All that a fit to some of the samples needs."""

    problem: Problem
    edges: np.ndarray
    adjacency: "sparse.csr_array"
    n_kept: int
    penalty: Callable[[Differences], Penalty]

    def screen(self, train: np.ndarray) -> np.ndarray:
        """Where the smoothed effects are strongest, which gives regions and not speckle."""
        columns = self.problem.columns
        maps = effects(columns, train, self.problem.targets.directions(train))
        counts = 1 + self.adjacency.sum(axis=1)[:, None]
        for _ in range(SMOOTHING_PASSES):
            maps = (maps + self.adjacency @ maps) / counts
        free = np.zeros(len(columns), bool)
        free[strongest(maps, self.n_kept)] = True
        return free

    def path(self, train: np.ndarray, free: np.ndarray) -> SparsePath:
        penalty = partial(self.penalty, Differences.on(self.edges, free))
        return SparsePath(self.problem, self.problem.columns[free], train, penalty)

    def held_out(self, alphas: np.ndarray, fold: Fold) -> np.ndarray:
        return self.path(fold[0], self.screen(fold[0])).held_out(alphas, fold[1])


class StructuredDecoder(Decoder):
    """A decoder with a spatial penalty, whose strength is chosen by cross-validation.

    It minimises the mean loss, logistic for classes and half the squared error for values,
    plus α times the penalty. The chosen α is refitted to all samples.

    Parameters
    ----------
    mask : nibabel image or Domain
    l1_ratio : float, default=0.5
        ρ, the weight of sparsity against smoothness. With 1 every penalty is the lasso's.
    alpha : float, optional
        The strength, for standardised features and values. By default it is chosen.
    n_alphas : int, default=10
        How many strengths to try, over three decades from one that leaves no weight.
    screening_share : float, default=0.2
        The share of features that may have a weight, but at least 1,000: those with the
        strongest smoothed effect in each training part.
    n_folds : int, default=5
    tol : float, default=1e-3
        The final fit stops when an estimate from above of its relative distance to the least
        objective is under this. The true distance is usually far smaller.
    max_iter : int, default=5000
    standardize : bool, default=True
        Whether each feature is scaled to unit variance.
    random_state : int, Generator or None, default=0
        Draws the folds.

    Attributes
    ----------
    alpha_ : float
    n_iter_ : int
        Iterations of the final fit, for the weight map that took the most.
    """

    penalty: ClassVar[Callable[..., Penalty]]
    parameter_ranges: ClassVar = {
        "l1_ratio": Interval(0, 1),
        "alpha": Interval(0, strict=True, optional=True),
        "n_alphas": Interval(2, integer=True),
        "screening_share": Interval(0, 1, strict=True),
        "n_folds": Interval(2, integer=True),
        "tol": Interval(0, strict=True),
        "max_iter": Interval(1, integer=True),
        "standardize": (True, False),
    }

    def __init__(
        self,
        mask: Any,
        l1_ratio: float = 0.5,
        alpha: float | None = None,
        n_alphas: int = 10,
        screening_share: float = 0.2,
        n_folds: int = 5,
        tol: float = 1e-3,
        max_iter: int = 5000,
        standardize: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.mask = mask
        self.l1_ratio = l1_ratio
        self.alpha = alpha
        self.n_alphas = n_alphas
        self.screening_share = screening_share
        self.n_folds = n_folds
        self.tol = tol
        self.max_iter = max_iter
        self.standardize = standardize
        self.random_state = random_state

    def _solve(self, problem: Problem, mapper: Mapper) -> Solution:
        domain = as_domain(self.mask, len(problem.columns))
        n_kept = screened_count(domain.size, self.screening_share)
        penalty = partial(type(self).penalty, l1_ratio=float(self.l1_ratio))
        setting = _Setting(problem, domain.edges, domain.adjacency, n_kept, penalty)
        alphas = self._alphas(problem)
        folds = problem.folds(self.n_folds, self.random_state)
        decisions = list(mapper(partial(setting.held_out, alphas), folds))
        best = first_best(problem.scores(folds, decisions, problem.targets.explained))
        self.alpha_ = float(alphas[best])
        free = setting.screen(problem.rows)
        path = setting.path(problem.rows, free)
        path.follow(alphas[:best])
        converged = path.solve(self.alpha_, self.tol, self.max_iter)
        self.n_iter_ = path.n_iter
        weights = np.zeros((len(path.weights), domain.size))
        weights[:, free] = path.weights
        offsets = problem.offsets(folds, [fold[best] for fold in decisions])
        return Solution(weights, offsets, converged)

    def _alphas(self, problem: Problem) -> np.ndarray:
        if self.alpha is not None:
            return np.array([self.alpha])
        largest = largest_slope(problem, problem.columns) / self._sparsity()
        return largest * np.geomspace(1, 1e-3, self.n_alphas)

    def _sparsity(self) -> float:
        """About how much a region's penalty grows with its weights, near zero."""
        return max(self.l1_ratio, 0.1)


class TVL1Classifier(Classifier, StructuredDecoder):
    """Logistic regression with the penalty ρ‖w‖₁ + (1 − ρ)Σ‖∇w‖₂: flat regions on zero.

    After Gramfort, Thirion and Varoquaux (2013). See :class:`StructuredDecoder`.
    """

    loss, penalty = "logistic", TotalVariation


class TVL1Regressor(Regressor, StructuredDecoder):
    """Least squares with the penalty of :class:`TVL1Classifier`."""

    loss, penalty = "squared", TotalVariation


class GraphNetClassifier(Classifier, StructuredDecoder):
    """Logistic regression with the penalty ρ‖w‖₁ + ½(1 − ρ)‖∇w‖²: sparse and smooth.

    After Grosenick et al. (2013). See :class:`StructuredDecoder`.
    """

    loss, penalty = "logistic", GraphNet


class GraphNetRegressor(Regressor, StructuredDecoder):
    """Least squares with the penalty of :class:`GraphNetClassifier`."""

    loss, penalty = "squared", GraphNet


class SparseVariationClassifier(Classifier, StructuredDecoder):
    """Logistic regression with the penalty Σ√(ρ²w² + (1 − ρ)²‖∇w‖²): smooth regions on zero.

    After Eickenberg et al. (2015). See :class:`StructuredDecoder`.
    """

    loss, penalty = "logistic", SparseVariation


class SparseVariationRegressor(Regressor, StructuredDecoder):
    """Least squares with the penalty of :class:`SparseVariationClassifier`."""

    loss, penalty = "squared", SparseVariation
