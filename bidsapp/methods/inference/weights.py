"""Tests of each weight of a linear model that may have more columns than rows."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bidsapp.methods.inference.design import Rows, deal_folds
from bidsapp.methods.inference.evidence import Evidence
from bidsapp.numerics.lasso import CrossValidatedLasso, lasso_cv, nodewise_homotopy, nodewise_lasso

N_FOLDS = 5
# Scales the nodewise penalty. Less removes more bias and costs power.
NODEWISE_SCALE = 0.3


class Estimates(NamedTuple):
    """Weights with their standard errors and degrees of freedom."""

    coef: np.ndarray
    errors: np.ndarray
    dof: float | np.ndarray
    converged: bool = True

    @property
    def pvalues(self) -> np.ndarray:
        t = self.coef / np.maximum(self.errors, np.finfo(float).eps)
        return 2 * special.stdtr(self.dof, -np.abs(t))

    def evidence(self) -> Evidence:
        return Evidence.bonferroni(np.sign(self.coef), self.pvalues, self.converged)


def pilot_lasso(rows: Rows, folds: np.ndarray) -> CrossValidatedLasso:
    # With few rows cross-validation often picks a fit that interpolates. Its residuals then
    # say that there is no noise, and pure noise becomes significant.
    return lasso_cv(rows.X, rows.y, folds, max_size=len(rows.y) // 2)


def noise_level(rows: Rows, coef: np.ndarray) -> tuple[float, int]:
    """The noise's standard deviation from a sparse fit (Reid et al., 2016), and its dof."""
    dof = max(len(rows.y) - int(np.count_nonzero(coef)), 1)
    return float(np.linalg.norm(rows.y - rows.X @ coef) / np.sqrt(dof)), dof


def unequal_noise(residuals: np.ndarray, weights: np.ndarray) -> float:
    """The factor on standard errors, where the rows that weigh most are also the noisiest.

    That happens when a site's maps and targets both vary more than the rest. It is the sandwich
    of White (1980), pooled over the estimates, whose ``weights`` are in columns.
    """
    squares = weights**2
    shares = squares @ (1 / np.maximum(squares.sum(axis=0), np.finfo(float).tiny))
    if not (expected := np.mean(residuals**2) * shares.sum()):
        return 1.0
    return max(float(np.sqrt(residuals**2 @ shares / expected)), 1.0)


def desparsified_lasso(rows: Rows, fraction: float | None, rng: np.random.Generator) -> Estimates:
    """Remove the lasso's bias along what is unique to each column."""
    X, y, groups = rows
    scores, converged = _nodewise_residuals(X, fraction)
    scores /= np.maximum(np.sum(scores * X, axis=0), np.finfo(float).eps)
    norms = np.linalg.norm(scores, axis=0)
    folds = deal_folds(rows, N_FOLDS, rng)
    pilot = pilot_lasso(rows, folds)
    sigma, dof = noise_level(rows, pilot.coef)
    # A fit absorbs the noise of the rows that weigh most, and that which a group's rows share.
    held_out = pilot.fold_coefs[folds]
    residuals = y - np.sum(X * held_out, axis=1)
    if groups is None:
        coef = pilot.coef + (y - X @ pilot.coef) @ scores
        errors = sigma * norms * unequal_noise(residuals, scores)
        dofs = np.full(len(coef), dof)
    else:
        # The residuals' sums by group are independent (Liang and Zeger, 1986).
        members = groups == np.arange(groups.max() + 1)[:, None]
        sums = (members * residuals) @ scores
        coef = np.sum(scores * X * held_out, axis=0) + sums.sum(axis=0)
        errors = np.maximum(np.linalg.norm(sums, axis=0), sigma * norms)
        # Groups that weigh unequally in an estimate count as fewer.
        shares = members @ (scores * X)
        dofs = np.clip(1 / np.maximum(np.sum(shares**2, axis=0), 1 / len(sums)) - 1, 1, dof)
    return Estimates(coef, np.where(norms > 0, errors, np.inf), dofs, converged)


def _nodewise_residuals(X: np.ndarray, fraction: float | None) -> tuple[np.ndarray, bool]:
    n, p = X.shape
    gram = X.T @ X / n
    if p == 1:
        return X.copy(), True
    if fraction == 0:
        if np.linalg.matrix_rank(gram, hermitian=True) < p:
            raise ValueError("nodewise_fraction=0 needs linearly independent columns.")
        return linalg.solve(gram, X.T, assume_a="pos").T, True
    fraction = fraction or NODEWISE_SCALE * np.sqrt(np.log(p) / n)
    # Chance correlations are about 1/√n; the floor is for columns that are exactly orthogonal.
    largest = np.maximum(np.abs(gram - np.eye(p)).max(axis=0), 1 / np.sqrt(n))
    # The homotopies cost n²p² in all, and the ADMM p³.
    if n * n <= 8 * p:
        return X - X @ nodewise_homotopy(X, fraction * largest), True
    coefs, converged = nodewise_lasso(gram, fraction * largest)
    return X - X @ coefs, converged


def corrected_ridge(rows: Rows, rng: np.random.Generator) -> Estimates:
    """Ridge weights, corrected for their projection and shrunk by a bound on the bias left."""
    n, p = rows.X.shape
    pilot = pilot_lasso(rows, deal_folds(rows, N_FOLDS, rng)).coef
    sigma, dof = noise_level(rows, pilot)
    left, values, right = linalg.svd(rows.X, full_matrices=False)
    hat = (right.T * (values / (values**2 + 1))) @ left.T
    # The projection on the row space would leave out the ridge's own bias, which is large
    # when there are about as many columns as rows.
    projection = hat @ rows.X
    np.fill_diagonal(projection, 0)
    coef = hat @ rows.y - projection @ pilot
    sigma *= unequal_noise(rows.y - rows.X @ pilot, hat.T)
    # In units of the noise, so that the result does not depend on those of the target.
    bias = sigma * np.abs(projection).max(axis=1) * (np.log(p) / n) ** 0.45
    shrunk = np.sign(coef) * np.maximum(np.abs(coef) - bias, 0)
    return Estimates(shrunk, sigma * np.linalg.norm(hat, axis=1), dof)


def single_split(rows: Rows, rng: np.random.Generator) -> Evidence:
    """Select columns on half of the rows, and test them by least squares on the other half."""
    X, y, _ = rows
    testing, selecting = np.array_split(rng.permutation(len(y)), 2)
    half = Rows(X[selecting], y[selecting], None)
    weights = np.abs(pilot_lasso(half, deal_folds(half, N_FOLDS, rng)).coef)
    count = min(int(np.count_nonzero(weights)), len(testing) - 1)
    selected = np.argsort(-weights)[:count]
    signs, pvalues, corrected = np.zeros(len(weights)), np.ones(len(weights)), np.ones(len(weights))
    if count:
        design = X[np.ix_(testing, selected)]
        hat = np.linalg.pinv(design)
        coef, dof = hat @ y[testing], len(testing) - count
        residuals = y[testing] - design @ coef
        held_out = residuals / np.maximum(1 - np.sum(design * hat.T, axis=1), 1e-6)
        sigma = np.linalg.norm(residuals) / np.sqrt(dof) * unequal_noise(held_out, X[testing])
        found = Estimates(coef, sigma * np.linalg.norm(hat, axis=1), dof).evidence()
        signs[selected], pvalues[selected], corrected[selected], _ = found
    return Evidence(signs, pvalues, corrected)
