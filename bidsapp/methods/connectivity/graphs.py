"""Sparse graphs of a group: shared support, population reweighting, and one pooled graph."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.connectivity.dual import Problem, solve
from bidsapp.methods.connectivity.group import GroupEstimator, Inductive, Subjects, tuning_subjects
from bidsapp.methods.connectivity.measures import rescale
from bidsapp.methods.connectivity.penalty import (
    N_FOLDS,
    SPARSE_RANGES,
    choose_over_time,
    choose_penalty,
    uniform_pattern,
    warn_unless_converged,
)
from bidsapp.methods.connectivity.series import (
    Fold,
    each_subject,
    pearson,
    standardize,
)
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

TUNING_SUBJECTS, JOINT_TUNING_SUBJECTS = 5, 20
# No covariance of standardised signals can move further than this, so the edge stays absent.
FORBIDDING_PENALTY = 2.0


class SparseGroupEstimator(GroupEstimator):
    """What the sparse estimators of a group share.

    Parameters
    ----------
    alpha : float, optional
        The penalty; by default chosen on held-out data.
    tol : float
        The duality gap to reach.
    max_iter : int
        The most gradient steps.

    Attributes
    ----------
    precisions_ : ndarray of shape (n_subjects, n_regions, n_regions)
        Of the standardised signals.
    alpha_, duality_gap_ : float
    """

    parameter_ranges: ClassVar[dict[str, Any]] = SPARSE_RANGES
    precisions_: np.ndarray
    duality_gap_: float

    def __init__(self, alpha: float | None = None, tol: float = 5e-4, max_iter: int = 5000) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, subjects: Subjects, y: None = None, *, mapper: Mapper = map) -> Self:
        """Estimate the graphs of a sequence of volumes-by-regions arrays."""
        self.check_parameters()
        series = list(each_subject(subjects))
        self.scales_ = np.array([centred.std(axis=0) for centred in series])
        self._fit_series(series, mapper)
        warn_unless_converged(self.duality_gap_, self.tol)
        return self

    def _fit_series(self, series: list[np.ndarray], mapper: Mapper) -> None:
        raise NotImplementedError

    def fit_transform(
        self, subjects: Subjects, y: None = None, *, mapper: Mapper = map
    ) -> np.ndarray:
        """Fit, and return covariances in the units of each subject's series, subjects first."""
        self.fit(subjects, mapper=mapper)
        return _covariances(self.precisions_, self.scales_)


def _covariances(precisions: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.array(list(map(rescale, map(spd.inverse, precisions), scales)))


class GroupSparseCovariance(SparseGroupEstimator):
    """Graphs with the same edges in every subject, by an ℓ21 penalty (Varoquaux et al. 2010).

    Subjects weigh by their share of the volumes. The penalty is chosen on held-out stretches of
    the series of at most 20 subjects. See `SparseGroupEstimator` for parameters and attributes.
    """

    def _fit_series(self, series: list[np.ndarray], mapper: Mapper) -> None:
        weights, pattern = _shares(series), uniform_pattern(series[0].shape[1])
        self.alpha_ = self.alpha or _joint_penalty(series, pattern, mapper)
        problem = Problem(np.array(list(map(pearson, series))), weights, self.alpha_ * pattern)
        self.precisions_, self.duality_gap_, _ = solve(problem, self.tol, self.max_iter)


class PooledGraph(SparseGroupEstimator):
    """One graphical lasso on all subjects' standardised volumes, tuned on held-out subjects.

    ``precision_`` is the graph. See `SparseGroupEstimator` for the rest.
    """

    def _fit_series(self, series: list[np.ndarray], mapper: Mapper) -> None:
        count = min(N_FOLDS, len(series))
        parts = [np.concatenate(list(map(standardize, series[at::count]))) for at in range(count)]
        shares = _shares(parts)
        samples = np.array(list(map(pearson, parts)))
        pooled = np.average(samples, axis=0, weights=shares)[None]
        pattern = uniform_pattern(pooled.shape[1])
        if self.alpha or count == 1:
            self.alpha_ = self.alpha or _own_penalty(pattern, series[0])
        else:
            folds = [
                Fold((pooled - share * sample) / (1 - share), sample[None], 1 - share)
                for sample, share in zip(samples, shares, strict=True)
            ]
            self.alpha_ = choose_penalty(folds, np.ones(1), pattern, mapper).alpha
        problem = Problem(pooled, np.ones(1), self.alpha_ * pattern)
        (self.precision_,), self.duality_gap_, _ = solve(problem, self.tol, self.max_iter)
        self.precisions_ = np.broadcast_to(self.precision_, (len(series), *pattern.shape))


class IndividualLasso(SparseGroupEstimator, Inductive):
    """A graphical lasso for each subject at one penalty, so that densities can be compared.

    The penalty is the median of a few subjects' cross-validated ones. See
    `SparseGroupEstimator` for parameters and attributes; ``penalty_`` holds that of each edge.
    """

    def _fit_series(self, series: list[np.ndarray], mapper: Mapper) -> None:
        self._fit_pattern(series, uniform_pattern(series[0].shape[1]), 1.0, mapper)

    def _fit_pattern(
        self, series: list[np.ndarray], pattern: np.ndarray, relaxation: float, mapper: Mapper
    ) -> None:
        self.alpha_ = self.alpha or _typical_penalty(series, pattern, mapper)
        self.penalty_, self._relaxation = self.alpha_ * pattern, relaxation
        self.precisions_, self.duality_gap_ = self._solve_each(series, mapper)

    def _solve_each(self, series: list[np.ndarray], mapper: Mapper) -> tuple[np.ndarray, float]:
        fit = partial(_relaxed_lasso, self.penalty_, self._relaxation, self.tol, self.max_iter)
        precisions, gaps = zip(*mapper(fit, series), strict=True)
        return np.array(precisions), max(gaps)

    def transform(self, subjects: Subjects, *, mapper: Mapper = map) -> np.ndarray:
        """Covariances of any subjects under the fitted penalties, in the units of their series."""
        check_is_fitted(self)
        series = list(each_subject(subjects, len(self.penalty_)))
        precisions, gap = self._solve_each(series, mapper)
        warn_unless_converged(gap, self.tol)
        return _covariances(precisions, np.array([centred.std(axis=0) for centred in series]))


class ReweightedLasso(IndividualLasso):
    """Graphical lassos that spare the edges common in the population (Phlypo et al. 2014).

    A first pass finds each edge's frequency; the second penalises it by
    ``alpha * (1 - frequency)``.

    Parameters
    ----------
    alpha : float, optional
        The penalty of both passes; by default each has its own, chosen on held-out volumes.
    frequencies : array of shape (n_regions, n_regions), optional
        Edge frequencies from elsewhere, from 0 to under 1, in place of the first pass.
    relaxation : float
        Under 1, the selected edges are fitted again with this share of their penalty. Near 0
        that is the unpenalised refit, which short series cannot support.
    tol, max_iter
        As in `SparseGroupEstimator`.

    Attributes
    ----------
    frequencies_ : ndarray of shape (n_regions, n_regions)
    """

    parameter_ranges: ClassVar[dict[str, Any]] = SPARSE_RANGES | {
        "relaxation": Interval(0, 1, strict=True)
    }

    def __init__(
        self,
        alpha: float | None = None,
        frequencies: np.ndarray | None = None,
        relaxation: float = 1.0,
        tol: float = 5e-4,
        max_iter: int = 5000,
    ) -> None:
        super().__init__(alpha, tol, max_iter)
        self.frequencies = frequencies
        self.relaxation = relaxation

    def _fit_series(self, series: list[np.ndarray], mapper: Mapper) -> None:
        uniform = uniform_pattern(series[0].shape[1])
        if self.frequencies is None:
            super()._fit_series(series, mapper)
            counts = np.count_nonzero(self.precisions_, axis=0)
            self.frequencies_ = uniform * (counts + 1) / (len(series) + 2)
        else:
            self.frequencies_ = _check_frequencies(self.frequencies, uniform)
        self._fit_pattern(series, uniform - self.frequencies_, self.relaxation, mapper)


def _check_frequencies(frequencies: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    if np.shape(frequencies) != uniform.shape:
        raise ValueError(f"frequencies must have shape {uniform.shape}.")
    values = spd.symmetric(uniform * frequencies)
    if not np.all((values >= 0) & (values < 1)):
        raise ValueError("frequencies must be at least 0 and under 1.")
    return values


def _shares(series: list[np.ndarray]) -> np.ndarray:
    volumes = np.array(list(map(len, series)))
    return volumes / volumes.sum()


def _joint_penalty(series: list[np.ndarray], pattern: np.ndarray, mapper: Mapper) -> float:
    some = tuning_subjects(series, JOINT_TUNING_SUBJECTS)
    alpha = choose_over_time(some, _shares(some), [pattern], mapper)[1]
    # An edge's weighted covariances, signal and noise alike, scale with the norm of the weights.
    return alpha * float(np.linalg.norm(_shares(series)) / np.linalg.norm(_shares(some)))


def _typical_penalty(series: list[np.ndarray], pattern: np.ndarray, mapper: Mapper) -> float:
    some = tuning_subjects(series, TUNING_SUBJECTS)
    return float(np.median(list(mapper(partial(_own_penalty, pattern), some))))


def _own_penalty(pattern: np.ndarray, series: np.ndarray) -> float:
    return choose_over_time([series], np.ones(1), [pattern])[1]


def _relaxed_lasso(
    penalty: np.ndarray, relaxation: float, tol: float, max_iter: int, series: np.ndarray
) -> tuple[np.ndarray, float]:
    sample = pearson(series)[None]
    solution = solve(Problem(sample, np.ones(1), penalty), tol, max_iter)
    if relaxation < 1:
        relaxed = np.where(solution.precisions[0] != 0, relaxation * penalty, FORBIDDING_PENALTY)
        start = relaxation * solution.dual
        solution = solve(Problem(sample, np.ones(1), relaxed), tol, max_iter, start)
    return solution.precisions[0], solution.gap
