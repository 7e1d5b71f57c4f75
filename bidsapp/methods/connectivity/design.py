"""Targets and covariates of subjects, as columns of numbers."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import orth

from bidsapp.numerics.significance import permutation_p

# Rounding must not break ties, which are common with two small groups.
TIE = 1 - 1e-9


def levels(target: ArrayLike) -> np.ndarray | None:
    """The sorted groups of a target that is text or takes two values; else ``None``."""
    values = pd.Series(target)
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        return None
    return np.unique(values)


def check_target(target: ArrayLike, n_subjects: int) -> np.ndarray:
    """One value for each subject, with none missing and not all the same."""
    values = np.asarray(target)
    if values.shape != (n_subjects,):
        raise ValueError(f"The target needs {n_subjects} values; got shape {values.shape}.")
    if pd.isna(pd.Series(target)).any():
        raise ValueError("The target has missing values; leave those subjects out.")
    if len(np.unique(values)) < 2:
        raise ValueError("The target is the same for every subject.")
    return values


def target_columns(target: np.ndarray) -> np.ndarray:
    """A numeric target as one column; groups as an indicator for each but the first."""
    groups = levels(target)
    return (target[:, None] if groups is None else target[:, None] == groups[1:]).astype(float)


def covariate_columns(covariates: ArrayLike | None, n_subjects: int) -> np.ndarray:
    """An intercept and the standardised covariates, with text as indicators."""
    if covariates is None or not np.size(covariates):
        return np.ones((n_subjects, 1))
    frame = pd.DataFrame(covariates).infer_objects()
    if len(frame) != n_subjects or frame.isna().any(axis=None):
        raise ValueError(f"The covariates need {n_subjects} rows with no missing value.")
    frame = frame.loc[:, frame.nunique() > 1]
    columns = pd.get_dummies(frame, drop_first=True) if frame.size else frame
    values = columns.to_numpy(float)
    return np.column_stack([np.ones(n_subjects), (values - values.mean(0)) / values.std(0)])


def residualize(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What is left of the columns outside the span of an orthonormal basis."""
    return columns - basis @ (basis.T @ columns)


def nuisance_basis(covariates: ArrayLike | None, n_subjects: int) -> np.ndarray:
    """An orthonormal basis of the intercept and the covariates."""
    return orth(covariate_columns(covariates, n_subjects))


def familywise_p(statistics: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """How often a permutation's largest statistic reaches each observed one, ties included."""
    below = np.searchsorted(np.sort(maxima), statistics * TIE)
    return permutation_p(len(maxima) - below, len(maxima))
