"""Ridge, logistic regression and the linear support vector machine, with a chosen penalty."""

from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from bidsapp.methods.decoding.base import Classifier, Decoder, Problem, Regressor, Solution
from bidsapp.methods.decoding.dual import dual_path
from bidsapp.methods.decoding.features import effects, strongest
from bidsapp.methods.decoding.kernels import make_kernel
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.splits import Fold

# Screening is for whole brains; a region of this many features is left as it is.
FEWEST_SCREENED = 1000


class KernelPath(NamedTuple):
    """ℓ2-penalised fits to screened features, one for each penalty."""

    kept: np.ndarray
    duals: np.ndarray
    decisions: np.ndarray
    converged: bool

    def weights(self, columns: np.ndarray, index: int) -> np.ndarray:
        """One fit's weights on the kept features, of shape (n_maps, n_kept)."""
        return (columns[self.kept] @ self.duals[index]).T


def kernel_path(
    problem: Problem, columns: np.ndarray, train: np.ndarray, n_kept: int, alphas: np.ndarray
) -> KernelPath:
    """Screen ``columns`` and fit on ``train``; duals and decisions cover all samples.

    ``alphas`` are relative to the mean eigenvalue of the Gram matrix.
    """
    kept = np.arange(len(columns))
    if n_kept < len(columns):
        kept = strongest(effects(columns, train, problem.targets.directions(train)), n_kept)
        columns = columns[kept]
    kernel = make_kernel(columns, train)
    scale = problem.loss.curvature * (kernel.mean_eigenvalue or 1.0)
    targets, weights = problem.targets.problems(train, problem.loss)
    path, converged = dual_path(kernel, targets, weights, problem.loss, alphas * scale)
    duals: np.ndarray = np.zeros(
        (len(alphas), columns.shape[1], targets.shape[1]), kernel.precision
    )
    duals[:, train] = path
    return KernelPath(kept, duals, kernel.decisions(path), converged)


def screened_count(n_features: int, share: float) -> int:
    """How many features screening keeps."""
    return min(n_features, max(round(share * n_features), FEWEST_SCREENED))


def _held_out(problem: Problem, n_kept: int, alphas: np.ndarray, fold: Fold) -> np.ndarray:
    return kernel_path(problem, problem.columns, fold[0], n_kept, alphas).decisions[:, fold[1]]


class LinearDecoder(Decoder):
    """An ℓ2-penalised decoder whose penalty is chosen by cross-validation, then refitted.

    Parameters
    ----------
    screening_share : float, default=0.2
        The share of features that an F-test on each training part keeps, but at least 1,000.
    n_alphas : int, default=6
        How many penalties to try, from 100 to 0.001 times the Gram matrix's mean eigenvalue.
    n_folds : int, default=5
    standardize : bool, default=True
        Whether each feature is scaled to unit variance.
    random_state : int, Generator or None, default=0
        Draws the folds.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty, on the same relative scale.
    """

    parameter_ranges: ClassVar = {
        "screening_share": Interval(0, 1, strict=True),
        "n_alphas": Interval(1, integer=True),
        "n_folds": Interval(2, integer=True),
        "standardize": (True, False),
    }

    def __init__(
        self,
        screening_share: float = 0.2,
        n_alphas: int = 6,
        n_folds: int = 5,
        standardize: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.screening_share = screening_share
        self.n_alphas = n_alphas
        self.n_folds = n_folds
        self.standardize = standardize
        self.random_state = random_state

    def _solve(self, problem: Problem, mapper: Mapper) -> Solution:
        columns, alphas = problem.columns, np.geomspace(100, 0.001, self.n_alphas)
        n_kept = screened_count(len(columns), self.screening_share)
        folds = problem.folds(self.n_folds, self.random_state)
        decisions = list(mapper(partial(_held_out, problem, n_kept, alphas), folds))
        best = int(problem.scores(folds, decisions, problem.targets.agreement).argmax())
        self.alpha_ = float(alphas[best])
        path = kernel_path(problem, columns, problem.rows, n_kept, alphas[: best + 1])
        weights = np.zeros((path.duals.shape[2], len(columns)))
        weights[:, path.kept] = path.weights(columns, best)
        offsets = problem.offsets(folds, [fold[best] for fold in decisions])
        return Solution(weights, offsets, path.converged)


class RidgeClassifier(Classifier, LinearDecoder):
    """Least squares on class indicators. Parameters are those of :class:`LinearDecoder`."""

    loss = "squared"


class LogisticClassifier(Classifier, LinearDecoder):
    """Logistic regression, one class against the rest. See :class:`LinearDecoder`."""

    loss = "logistic"


class SVMClassifier(Classifier, LinearDecoder):
    """A linear support vector machine with the squared hinge. See :class:`LinearDecoder`."""

    loss = "hinge"


class RidgeRegressor(Regressor, LinearDecoder):
    """Ridge regression. Parameters are those of :class:`LinearDecoder`."""

    loss = "squared"


class SVMRegressor(Regressor, LinearDecoder):
    """Linear support vector regression with squared errors. See :class:`LinearDecoder`."""

    loss = "insensitive"
