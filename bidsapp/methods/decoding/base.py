"""What every decoder shares: checks, standardisation, inner folds, and prediction."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from bidsapp.methods.base import Estimator
from bidsapp.methods.decoding.features import standardise
from bidsapp.methods.decoding.losses import CLASS_LOSSES, VALUE_LOSSES, SmoothLoss
from bidsapp.methods.decoding.targets import Classes, Targets, Values
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.ranges import check_range
from bidsapp.numerics.splits import Fold, balanced_folds

FLOATS = [np.float64, np.float32]
BLOCKS_IN_ONE_GROUP = 5
Scorer = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class Problem:
    """Standardised, transposed training data, with their targets and independent units."""

    columns: np.ndarray
    targets: Targets
    units: np.ndarray
    loss: SmoothLoss

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.units))

    def folds(self, n_folds: int, random_state: RandomState) -> list[Fold]:
        """Folds that leave out whole units, without any that has one label to learn from.

        Where no unit can be spared, as with one run for each class, they leave out samples.
        """
        values, rng = self.targets.values, np.random.default_rng(random_state)
        for units in (self.units, self.rows):
            folds = balanced_folds(units, values, n_folds, rng)
            if folds := [(train, test) for train, test in folds if np.ptp(values[train])]:
                return folds
        raise ValueError("There are too few samples to choose the penalty on held-out ones.")

    def scores(self, folds: list[Fold], decisions: list[np.ndarray], scorer: Scorer) -> np.ndarray:
        """The score of each candidate, over all held-out samples.

        ``decisions`` holds an array (n_candidates, n_test, n_maps) for each fold.
        """
        rows = np.concatenate([test for _, test in folds])
        candidates = np.concatenate(decisions, axis=1)
        return np.array([scorer(candidate, rows) for candidate in candidates])

    def offsets(self, folds: list[Fold], decisions: list[np.ndarray]) -> np.ndarray:
        """The intercepts that one candidate's held-out decisions call for."""
        rows = np.concatenate([test for _, test in folds])
        return self.targets.offsets(np.concatenate(decisions), rows)


class Solution(NamedTuple):
    """Weight maps (n_maps, n_features) and intercepts for the standardised data."""

    weights: np.ndarray
    offsets: np.ndarray
    converged: bool


def independent_units(groups: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Numbers for the units that inner folds keep whole: groups, blocks of one, or samples."""
    if groups is None:
        return np.arange(n_samples)
    if np.shape(groups) != (n_samples,):
        raise ValueError(f"groups has shape {np.shape(groups)}, for {n_samples} samples.")
    units = np.unique(np.asarray(groups), return_inverse=True)[1]
    return units if units.any() else np.arange(n_samples) * BLOCKS_IN_ONE_GROUP // n_samples


class Decoder(Estimator):
    """A linear decoder. A subclass gives ``_solve``; a mixin says what kind of target it has."""

    losses: ClassVar[dict[str, SmoothLoss]]
    coding: ClassVar[type[Targets]]
    loss: str
    standardize: bool

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, *, mapper: Mapper = map
    ) -> Self:
        """Choose the penalty on held-out parts of these samples, and learn the weights.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            The run or subject of each sample; held-out parts are whole groups. A single group
            is cut into contiguous blocks. Without groups, samples count as independent.
        mapper : callable
            Runs the folds, like the built-in ``map``.
        """
        self.check_parameters()
        check_range("loss", self.loss, tuple(self.losses))
        data, labels = validate_data(self, X, y, dtype=FLOATS, ensure_min_samples=3)
        targets, units = self.coding(labels), independent_units(groups, len(labels))
        columns, means, factors = standardise(data, self.standardize)
        solution = self._solve(Problem(columns, targets, units, self.losses[self.loss]), mapper)
        self.converged_ = bool(solution.converged)
        if not solution.converged:
            message = f"{type(self).__name__} did not converge; its weights are approximate."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        coef = solution.weights * factors
        self._keep(targets, coef, solution.offsets - coef @ means)
        return self

    def _solve(self, problem: Problem, mapper: Mapper) -> Solution:
        raise NotImplementedError

    def _keep(self, targets: Any, coef: np.ndarray, intercept: np.ndarray) -> None:
        raise NotImplementedError

    def predict(self, X: ArrayLike) -> np.ndarray:
        raise NotImplementedError

    def _decisions(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=FLOATS, reset=False) @ self.coef_.T + self.intercept_


class Classifier(ClassifierMixin, Decoder):
    """A decoder of classes, in which each class counts the same.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
        In the units of ``X``. Two classes have one row, positive for the second.
    intercept_ : ndarray, one for each row of ``coef_``
    converged_ : bool
    """

    losses, coding = CLASS_LOSSES, Classes

    def _keep(self, targets: Classes, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.classes_, self.coef_, self.intercept_ = targets.names, coef, intercept

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The evidence for each class, or with two classes for the second."""
        decisions = self._decisions(X)
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of each sample."""
        decisions = self.decision_function(X)
        return self.classes_[
            decisions.argmax(axis=1) if decisions.ndim > 1 else 1 * (decisions > 0)
        ]


class Regressor(RegressorMixin, Decoder):
    """A decoder of one continuous target.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        In units of the target per unit of ``X``.
    intercept_ : float
    converged_ : bool
    """

    losses, coding = VALUE_LOSSES, Values

    def _keep(self, targets: Values, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.coef_ = coef[0] * targets.scale
        self.intercept_ = float(intercept[0]) * targets.scale + targets.mean

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The target of each sample."""
        return self._decisions(X)
