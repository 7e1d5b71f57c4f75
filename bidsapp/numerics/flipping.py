"""A null distribution for predicting a target from independent samples, beyond covariates.

Shuffling the target would cut its tie to the covariates. What a regression leaves of these in
samples of unequal noise then counts for the true target only, and passes for an effect. Here the
target keeps its ties, and the samples change: they are scaled to one noise level, the covariates
are rotated away, and the signs of the rows that remain are flipped (Winkler et al., 2014).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg

from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.splits import Fold, group_folds

MOST_REWEIGHTINGS = 10
# As a share of the median variance. It keeps the weights even where the features are few.
NOISE_FLOOR = 0.2
# Variances within this factor of each other count as equal, as do those of too few columns.
EVEN_NOISE = 3
FEWEST_COLUMNS = 50
ENOUGH_COLUMNS = 2048


@dataclass(frozen=True, eq=False)
class FreeRows:
    """Combinations of the samples that are free of the covariates and of each other's noise."""

    rotation: np.ndarray
    """Of shape (n_rows, n_samples). The mean and each covariate cost a row."""
    samples: np.ndarray
    """The sample of which each row mostly consists."""
    variances: np.ndarray
    """Each sample's noise."""

    @classmethod
    def find(cls, gram: np.ndarray, covariates: np.ndarray) -> Self:
        """From the samples' inner products, and covariates with a row for each sample."""
        design, variances = _design(covariates), noise_variances(gram, covariates)
        weights = variances**-0.5
        basis = np.linalg.qr(design * weights[:, None])[0]
        rotation, samples = uncorrelated_residuals(basis, np.diag(weights))
        return cls(rotation, samples, variances)

    def gram(self, gram: np.ndarray) -> np.ndarray:
        """The rows' inner products, from the samples'."""
        return self.rotation @ gram @ self.rotation.T

    def targets(self, coded: np.ndarray, signs: np.ndarray, weighted: bool = True) -> np.ndarray:
        """A target (n_samples, n_columns) under each flip: (n_flips, n_columns, n_rows).

        To a linear model without an intercept, this is the same as flipping the samples' rows.
        If ``weighted``, quiet samples count as the more informative. The test is valid either way.
        """
        rows = self.rotation @ (coded - coded.mean(axis=0)) / coded.std()
        if np.abs(rows).max(initial=0) < 1e-6:
            raise ValueError("The covariates explain the target entirely; leave one of them out.")
        if not weighted:
            residuals = self.variances[:, None] * (self.rotation.T @ rows)
            rows = self.rotation @ (residuals * np.sqrt(self.variances)[:, None])
        return signs[:, None] * rows.T.astype(np.float32)

    def folds(self, numbers: np.ndarray) -> list[Fold]:
        """Folds of the rows, from the number of the fold that tests each sample."""
        own = numbers[self.samples]
        # Many covariates can leave all rows in one fold.
        return group_folds(own if len(np.unique(own)) > 1 else self.samples)

    def signs(self, count: int, random_state: RandomState) -> np.ndarray:
        """Of shape (count + 1, n_rows): no flip, and then random ones."""
        shape = (count + 1, len(self.samples))
        signs = np.random.default_rng(random_state).choice(np.array([-1, 1], np.float32), shape)
        signs[0] = 1
        return signs

    def change(self, data: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """What to add to the samples to flip their rows."""
        flipped = self.rotation[signs < 0]
        return -2 * (flipped * self.variances).T @ (flipped @ data)


def ridge_hat(gram: np.ndarray, fold: Fold) -> np.ndarray:
    """The matrix that takes training targets to test predictions, with no intercept.

    ``gram`` has the inner products of all samples with the training ones.
    """
    train, test = fold
    penalty = np.trace(gram[train]) / len(train) if gram[train].any() else 1.0
    system = gram[train] + penalty * np.eye(len(train))
    return linalg.solve(system, gram[test].T, assume_a="pos").astype(np.float32)


def flipped_scores(
    targets: np.ndarray, folds: list[Fold], predictions: list[np.ndarray]
) -> np.ndarray:
    """The partial correlation of each flip's targets with the folds' predictions of them.

    The last two axes are the target's columns and the rows.
    """
    tested = targets[..., np.concatenate([test for _, test in folds])]
    guesses = np.concatenate(predictions, axis=-1)
    dot, first, second = (
        np.sum(a * b, axis=(-2, -1), dtype=float)
        for a, b in ((tested, guesses), (tested, tested), (guesses, guesses))
    )
    return dot / np.sqrt(np.maximum(first * second, np.finfo(float).tiny))


def noise_variances(gram: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """The variance, of median one, that neither covariates nor other samples predict of each.

    A residual's plain size would follow a few strong components, and so weigh by their chance.
    """
    design, variances, identity = _design(covariates), np.ones(len(gram)), np.eye(len(gram))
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


def uncorrelated_residuals(basis: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The data along orthonormal rows outside an orthonormal ``basis``, and each row's sample.

    The rows are as near to single samples as can be (Theil, 1965). Each column of the basis
    costs a sample that it weighs on, so a site's mean is paid for within that site.
    """
    pivots = linalg.qr(basis.T, mode="r", pivoting=True)[1]
    kept = np.sort(pivots[basis.shape[1] :])
    residuals = data[kept] - basis[kept] @ (basis.T @ data)
    vectors, values, _ = np.linalg.svd(basis[kept], full_matrices=False)
    residuals += (vectors * ((1 - values**2) ** -0.5 - 1)) @ (vectors.T @ residuals)
    return residuals, kept


def _design(covariates: np.ndarray) -> np.ndarray:
    varying = covariates[:, np.ptp(covariates, axis=0) > 0]
    scaled = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return linalg.orth(np.c_[np.ones(len(covariates)), scaled], rcond=1e-8)
