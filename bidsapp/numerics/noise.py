"""The noise level of each sample, as far as covariates and the other samples leave it."""

from typing import Any

import numpy as np
from scipy import linalg

MOST_REWEIGHTINGS = 10
# As a share of the median variance. It keeps the weights even where the features are few.
NOISE_FLOOR = 0.2
# Variances within this factor of each other count as equal, as do those of too few columns.
EVEN_NOISE = 3
FEWEST_COLUMNS = 50
ENOUGH_COLUMNS = 2048


def noise_variances(gram: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The variance, of median one, that neither covariates nor other samples predict of each.

    A residual's plain size would follow a few strong components, and so weigh by their chance.
    """
    design, variances, identity = covariate_basis(covariates), np.ones(len(gram)), np.eye(len(gram))
    for _ in range(MOST_REWEIGHTINGS):
        weights = variances**-0.5
        basis = np.linalg.qr(design * weights[:, None])[0]
        residual = gram * weights * weights[:, None]
        for _ in range(2):
            residual = (residual - basis @ (basis.T @ residual)).T
        freedom = 1 - np.sum(basis**2, axis=1)
        # A sample that the covariates single out has no residual, and enters no row.
        known = freedom > 1e-6
        level = np.median(residual.diagonal()[known] / freedom[known]) if known.any() else 0
        if level <= 0:
            break
        inverse = np.linalg.inv(residual / level + NOISE_FLOOR * identity)
        precisions = inverse.diagonal() - (1 - freedom) / NOISE_FLOOR
        found = variances[known] * freedom[known] / np.maximum(precisions[known], 1e-12)
        found = np.maximum(found, _least_variance(found))
        found /= np.median(found)
        settled = np.allclose(found, variances[known], rtol=0.02)
        variances[known] = found
        if settled:
            break
    return variances


def _least_variance(variances: np.ndarray) -> float:
    """A quiet site may weigh more, but not a few samples: near copies predict each other."""
    rank = min(max(len(variances) // 5, 3), len(variances) // 2)
    return float(np.sort(variances)[rank]) / 2


def noise_weights(X: np.ndarray, covariates: np.ndarray, combination: Any = None) -> np.ndarray:
    """The factors that bring samples, or combinations of them, to one level of noise.

    They are all one unless the levels clearly differ. The target plays no part.
    """
    sample = X[:, :: max(X.shape[1] // max(ENOUGH_COLUMNS, 4 * len(X)), 1)].astype(float)
    sample -= sample[0].copy()
    if combination is not None:
        # Rounding errors of a covariate that the combination cancels must not count as one.
        sample, covariates = combination @ sample, np.round(combination @ covariates, 10)
    if X.shape[1] < FEWEST_COLUMNS:
        return np.ones(len(sample))
    sample /= np.maximum(np.abs(sample).max(axis=0), np.finfo(float).tiny)
    sample /= np.maximum(sample.std(axis=0), 1e-8)
    variances = noise_variances(sample @ sample.T, covariates)
    even = variances.max() < EVEN_NOISE * variances.min()
    return np.ones(len(sample)) if even else variances**-0.5


def covariate_basis(covariates: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the mean and the covariates."""
    varying = covariates[:, np.ptp(covariates, axis=0) > 0]
    scaled = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return linalg.orth(np.c_[np.ones(len(covariates)), scaled], rcond=1e-8)
