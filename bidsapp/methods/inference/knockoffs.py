"""The knockoff filter with Gaussian knockoffs (Candès et al., 2018)."""

import numpy as np
from scipy import linalg
from sklearn.covariance import ledoit_wolf

from bidsapp.methods.inference.design import Rows, deal_folds
from bidsapp.methods.inference.evidence import Evidence
from bidsapp.methods.inference.weights import N_FOLDS
from bidsapp.numerics.lasso import lasso_cv
from bidsapp.numerics.significance import fdr_adjust


def draw_knockoffs(X: np.ndarray, correlation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Columns that are correlated like those of ``X``, and with them, but drawn without ``y``."""
    values, vectors = linalg.eigh(correlation, driver="evd")
    values = np.maximum(values, 1e-10)
    # Each knockoff has a correlation of 1 − gap with its original. Twice this gap is possible,
    # but lets the error of an estimated correlation through as false discoveries.
    gap = values[0]
    noise = rng.standard_normal(X.shape) * np.sqrt(gap * (2 - gap / values))
    return (X @ vectors * (1 - gap / values) + noise) @ vectors.T


def knockoff_pvalues(statistics: np.ndarray) -> np.ndarray:
    """Numbers on which the Benjamini-Hochberg procedure is the knockoff+ filter."""
    mirrored = np.searchsorted(np.sort(statistics), -statistics, side="right")
    return np.where(statistics > 0, (1 + mirrored) / len(statistics), 1)


def knockoff_filter(rows: Rows, rng: np.random.Generator) -> Evidence:
    """Let each column compete with its knockoff in a lasso. The correction is for the FDR."""
    knockoffs = draw_knockoffs(rows.X, ledoit_wolf(rows.X, assume_centered=True)[0], rng)
    # The originals were standardised, and nothing may tell the two apart.
    knockoffs /= np.sqrt(np.mean(knockoffs**2, axis=0))
    fit = lasso_cv(np.hstack([rows.X, knockoffs]), rows.y, deal_folds(rows, N_FOLDS, rng))
    real, decoy = np.split(fit.coef, 2)
    pvalues = knockoff_pvalues(np.abs(real) - np.abs(decoy))
    return Evidence(np.sign(real), pvalues, fdr_adjust(pvalues))
