"""Estimators of one subject's connectome."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity import measures
from bidsapp.methods.connectivity.dual import Problem, solve
from bidsapp.methods.connectivity.penalty import (
    SPARSE_RANGES,
    choose_over_time,
    uniform_pattern,
    warn_unless_converged,
)
from bidsapp.methods.connectivity.series import check_series, second_moment
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

# Multiples of the mean positive fibre count, over the range of Ng et al.
FIBRE_SCALES = (0.29, 0.64, 1.39)
# Fibre counts have heavy tails, and unpenalised edges may have no solution on singular data.
LEAST_RELATIVE_PENALTY = 0.05


class SubjectEstimator(Estimator):
    """What the estimators of one subject share.

    Attributes
    ----------
    covariance_, precision_ : ndarray of shape (n_regions, n_regions)
        Of the standardised signals.
    scale_ : ndarray of shape (n_regions,)
        Each region's standard deviation.
    """

    covariance_: np.ndarray
    precision_: np.ndarray

    def fit(self, series: ArrayLike, y: None = None, *, mapper: Mapper = map) -> Self:
        """Estimate the connectome of an array with volumes in rows and regions in columns."""
        self.check_parameters()
        centred = check_series(series)
        self.scale_ = centred.std(axis=0)
        self._fit_standardized(centred / self.scale_, mapper)
        return self

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        raise NotImplementedError

    def covariance_in_units(self) -> np.ndarray:
        """The covariance in the units of the series."""
        return measures.rescale(self.covariance_, self.scale_)


class Pearson(SubjectEstimator):
    """The sample correlation. It has no ``precision_``, since it is often singular."""

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        self.covariance_ = second_moment(signals)


def ledoit_wolf(signals: np.ndarray) -> tuple[np.ndarray, float]:
    """The shrunk covariance of standardised signals, and the identity's share in it."""
    sample = second_moment(signals)
    energy = np.vdot(sample, sample)
    noise = (np.mean(np.sum(signals**2, axis=1) ** 2) - energy) / len(signals)
    distance = energy - len(sample)
    shrinkage = 1.0 if noise >= distance else max(float(noise / distance), 1e-6)
    return (1 - shrinkage) * sample + shrinkage * np.eye(len(sample)), shrinkage


class LedoitWolf(SubjectEstimator):
    """The sample correlation shrunk toward the identity (Ledoit and Wolf 2004).

    Attributes
    ----------
    shrinkage_ : float
        The identity's share.
    """

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        self.covariance_, self.shrinkage_ = ledoit_wolf(signals)
        self.precision_ = spd.inverse(self.covariance_)


class GraphicalLasso(SubjectEstimator):
    """A sparse precision matrix of the standardised signals, under an ℓ1 penalty on its edges.

    Parameters
    ----------
    alpha : float, optional
        The penalty. By default, the one that best predicts held-out stretches of the series.
    tol : float
        The duality gap to reach.
    max_iter : int
        The most gradient steps.

    Attributes
    ----------
    precision_, covariance_ : ndarray of shape (n_regions, n_regions)
    alpha_, duality_gap_ : float
    """

    parameter_ranges: ClassVar[dict[str, Any]] = SPARSE_RANGES

    def __init__(self, alpha: float | None = None, tol: float = 5e-4, max_iter: int = 5000) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        pattern = uniform_pattern(signals.shape[1])
        self.alpha_ = self.alpha or choose_over_time([signals], np.ones(1), [pattern], mapper)[1]
        self._solve(signals, self.alpha_ * pattern)

    def _solve(self, signals: np.ndarray, penalty: np.ndarray) -> None:
        problem = Problem(second_moment(signals)[None], np.ones(1), penalty)
        (self.precision_,), self.duality_gap_, _ = solve(problem, self.tol, self.max_iter)
        self.covariance_ = spd.inverse(self.precision_)
        warn_unless_converged(self.duality_gap_, self.tol)


class AnatomicalLasso(GraphicalLasso):
    """A graphical lasso that spares pairs of regions joined by many fibres (Ng et al. 2012).

    An edge's penalty is ``alpha * exp(-fibres / sigma)``, and at least a twentieth of ``alpha``.

    Parameters
    ----------
    fibres : array of shape (n_regions, n_regions)
        Non-negative structural connectivity; it is averaged with its transpose.
    alpha, sigma : float, optional
        Chosen on held-out volumes by default. ``sigma`` is in the units of ``fibres``.
    tol, max_iter
        As in `GraphicalLasso`.

    Attributes
    ----------
    alpha_, sigma_, duality_gap_ : float
    """

    parameter_ranges: ClassVar[dict[str, Any]] = SPARSE_RANGES | {
        "sigma": Interval(0, strict=True, optional=True)
    }

    def __init__(
        self,
        fibres: ArrayLike,
        alpha: float | None = None,
        sigma: float | None = None,
        tol: float = 5e-4,
        max_iter: int = 5000,
    ) -> None:
        super().__init__(alpha, tol, max_iter)
        self.fibres = fibres
        self.sigma = sigma

    def _fit_standardized(self, signals: np.ndarray, mapper: Mapper) -> None:
        uniform = uniform_pattern(signals.shape[1])
        fibres = _check_fibres(self.fibres, len(uniform))
        sigmas = (
            [self.sigma] if self.sigma else np.multiply(FIBRE_SCALES, fibres[fibres > 0].mean())
        )
        patterns = [
            uniform * np.maximum(np.exp(-fibres / sigma), LEAST_RELATIVE_PENALTY)
            for sigma in sigmas
        ]
        best, alpha = 0, self.alpha
        if alpha is None or len(patterns) > 1:
            best, chosen = choose_over_time([signals], np.ones(1), patterns, mapper)
            alpha = alpha or chosen
        self.alpha_, self.sigma_ = alpha, float(sigmas[best])
        self._solve(signals, alpha * patterns[best])


def _check_fibres(fibres: ArrayLike, n_regions: int) -> np.ndarray:
    matrix = np.array(fibres, dtype=np.float64)
    if matrix.shape != (n_regions, n_regions):
        raise ValueError(f"fibres must have shape {(n_regions, n_regions)}; got {matrix.shape}.")
    np.fill_diagonal(matrix, 0)
    if not (np.isfinite(matrix).all() and matrix.min() >= 0 and matrix.any()):
        raise ValueError("fibres must be finite and non-negative, with at least one connection.")
    return spd.symmetric(matrix)
