"""Telling which stimulus was seen, by comparing a response with those that are predicted."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.covariance import ledoit_wolf
from sklearn.utils.validation import check_array, check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.significance import permutation_p


def identify(responses: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each response, the row of ``predicted`` that correlates best with it over voxels.

    Both should be centred and scaled by the voxels' training mean and SD.
    """
    candidates = predicted - predicted.mean(axis=1, keepdims=True)
    candidates /= np.maximum(np.linalg.norm(candidates, axis=1, keepdims=True), 1e-30)
    return np.argmax(responses @ candidates.T, axis=1)


@dataclass(frozen=True, eq=False)
class Identification:
    """One fold's guesses, and which candidates (columns) are right for each sample (rows)."""

    guesses: np.ndarray
    correct: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(self.correct[np.arange(len(self.guesses)), self.guesses].mean())

    @property
    def chance(self) -> float:
        return float(self.correct.mean())

    def shifted_hits(self) -> np.ndarray:
        """The hits after each circular shift of the guesses, which keeps their autocorrelation."""
        rows = np.arange(len(self.guesses))
        return np.array([self.correct[rows, np.roll(self.guesses, k)].sum() for k in rows])


def identification_p_value(
    folds: list[Identification], n_permutations: int = 9999, random_state: RandomState = 0
) -> float:
    """How often as many hits result when each fold's guesses are shifted at random."""
    rng = np.random.default_rng(random_state)
    hits = [fold.shifted_hits() for fold in folds]
    null = np.sum([rng.choice(counts, n_permutations) for counts in hits], axis=0)
    if len(folds) > 1:
        # Folds train on each other, so their hits go together, which up to doubles the variance.
        null = null.mean() + np.sqrt(2) * (null - null.mean())
    return permutation_p(int(np.sum(null >= sum(counts[0] for counts in hits))), n_permutations)


class LibraryDecoder(Estimator):
    """Reconstruction by ranking a library of candidates (Nishimoto et al., 2011).

    Candidates are ranked by the Gaussian likelihood of the response around what an encoding
    model predicts for them, and the best are averaged.

    Parameters
    ----------
    n_best : int, optional
        How many candidates to average. By default the square root of their number, up to 100.

    Attributes
    ----------
    covariance_ : ndarray of shape (n_voxels, n_voxels)
        The noise covariance, with Ledoit-Wolf shrinkage of the correlations.
    """

    parameter_ranges: ClassVar = {"n_best": Interval(1, integer=True, optional=True)}

    def __init__(self, n_best: int | None = None) -> None:
        self.n_best = n_best

    def fit(self, residuals: ArrayLike, variances: ArrayLike) -> Self:
        """Learn the noise from the encoding model's residuals (samples, voxels).

        These give its correlations only. Training residuals are far too small where the model
        has many features, so ``variances`` are held-out ones: ``VoxelwiseRidge.noise_variance_``.
        """
        self.check_parameters()
        errors = check_array(residuals, dtype=float, ensure_min_samples=2)
        spread = errors.std(axis=0)
        correlation = ledoit_wolf(errors / np.where(spread > 0, spread, 1))[0]
        correlation *= 1 - 1e-6
        np.fill_diagonal(correlation, 1)
        spread = np.sqrt(np.asarray(variances, float))
        if spread.shape != errors.shape[1:] or not np.isfinite(spread).all():
            raise ValueError(f"variances must be {errors.shape[1]} numbers, none of them negative.")
        spread = np.where(spread > 0, spread, spread.max() or 1)
        self.covariance_ = correlation * np.outer(spread, spread)
        return self

    def rank(self, responses: ArrayLike, predicted: ArrayLike) -> np.ndarray:
        """The rows of ``predicted`` (candidates, voxels) for each response, most likely first."""
        check_is_fitted(self)
        factor = np.linalg.cholesky(self.covariance_)
        seen, expected = (
            solve_triangular(factor, check_array(rows).T, lower=True).T
            for rows in (responses, predicted)
        )
        return np.argsort(np.sum(expected**2, axis=1) - 2 * seen @ expected.T, axis=1)

    def reconstruct(
        self, responses: ArrayLike, predicted: ArrayLike, images: np.ndarray
    ) -> np.ndarray:
        """For each response, the mean of the most likely candidates' ``images``."""
        ranks = self.rank(responses, predicted)
        if ranks.shape[1] != len(images):
            raise ValueError(f"There are {ranks.shape[1]} candidates and {len(images)} images.")
        n_best = self.n_best or min(100, round(len(images) ** 0.5))
        return np.stack([images[best].mean(axis=0) for best in ranks[:, :n_best]])
