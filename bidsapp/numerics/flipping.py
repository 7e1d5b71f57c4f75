"""A null distribution for predicting a target from independent samples, beyond covariates.

Shuffling the target would cut its tie to the covariates. What a regression leaves of these in
samples of unequal noise then counts for the true target only, and passes for an effect. Here the
target keeps its ties, and the samples change: they are scaled to one noise level, the covariates
are rotated away, and the signs of the rows that remain are flipped (Winkler et al., 2014).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.noise import covariate_basis, noise_variances
from bidsapp.numerics.splits import Fold, group_folds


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
        design, variances = covariate_basis(covariates), noise_variances(gram, covariates)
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
