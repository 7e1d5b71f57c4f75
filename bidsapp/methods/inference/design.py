"""From samples, with their groups and covariates, to rows that follow ``y = Xw + noise``.

Every step is a linear combination of samples, the same for ``X`` and ``y``. The intercept and
the covariates are rotated away, which costs a row each and leaves the others uncorrelated;
residuals would not be, and would leak from fold to fold.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.flipping import uncorrelated_residuals
from bidsapp.numerics.noise import noise_weights
from bidsapp.numerics.splits import group_averaging

MIN_ROWS = 4
COLUMNS_PER_CHUNK = 2048
# Shares of the target's variance between groups. Above the first, a group is one observation;
# below the second, samples are compared within their group only.
MOSTLY_BETWEEN = 0.9
MOSTLY_WITHIN = 0.5
# Removing covariates mixes a noisy row into the others, by a share that falls with their number.
MOST_WEIGHTED_ROWS = 1000


class Rows(NamedTuple):
    """Columns and a target with a mean square of one, to be fitted without an intercept."""

    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    """Each row's group, from 0, or None if all rows are independent."""


def prepare_rows(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None,
    covariates: ArrayLike | None,
    *,
    independent: bool,
    plain_mean: bool = False,
) -> tuple[Rows, np.ndarray]:
    """The rows to test, and the spread of each column of ``X``: 0 if it is not part of them.

    With ``independent``, each group is reduced to a single row. Rows of unequal noise are
    brought to one level; with ``plain_mean``, only if there are covariates to remove.
    """
    X, target = np.asarray(X), _numeric_target(y)
    if X.ndim != 2 or len(X) != len(target):
        raise ValueError(f"X must have a row for each of {len(target)} targets; got {X.shape}.")
    nuisance = _nuisance(covariates, len(target))
    codes = np.arange(len(target)) if groups is None else _group_codes(groups, len(target))
    combination, codes = _combine_groups(target, codes, independent)
    if not np.isfinite([X.min(initial=0), X.max(initial=0)]).all():
        raise ValueError("X contains NaN or infinite values.")
    basis = _basis(combination @ nuisance)
    if basis.shape[1] > plain_mean and len(np.unique(codes)) == len(codes) <= MOST_WEIGHTED_ROWS:
        combination = sparse.diags_array(noise_weights(X, nuisance, combination)) @ combination
        basis = _basis(combination @ nuisance)
    # Each remaining row changes only a little, so it keeps its group and its level of noise.
    codes = np.unique(codes[uncorrelated_residuals(basis, basis)[1]], return_inverse=True)[1]

    def combine(values: np.ndarray) -> np.ndarray:
        return uncorrelated_residuals(basis, combination @ values)[0]

    if len(codes) < MIN_ROWS or not codes.any():
        raise ValueError(
            f"Too few observations: {len(codes)} are left once groups, the mean and covariates "
            f"are accounted for, and at least {MIN_ROWS} from two groups are needed."
        )
    target = combine(target)
    spread = np.sqrt(np.mean(target**2))
    if spread < 1e-6:
        raise ValueError("The covariates explain the whole target, which leaves nothing to test.")
    columns, spreads = _standardised_columns(X, combine, len(target))
    dependent = codes.max() + 1 < len(codes)
    return Rows(columns, target / spread, codes if dependent else None), spreads


def deal_folds(rows: Rows, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """A random fold number for each row, the same within a group."""
    groups = np.arange(len(rows.y)) if rows.groups is None else rows.groups
    return rng.permutation(groups.max() + 1)[groups] % n_folds


def _numeric_target(y: ArrayLike) -> np.ndarray:
    """Standardised numbers; of two labels, the one that sorts last is the higher."""
    values = np.asarray(y)
    if values.ndim != 1 or pd.isna(values).any():
        raise ValueError("y must be one-dimensional, with no NaN or missing value.")
    values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype.kind not in "biuf":
        labels, values = np.unique(values, return_inverse=True)
        if len(labels) > 2:
            raise ValueError(f"y must hold numbers or two labels; it has {len(labels)} labels.")
    values = values.astype(float)
    if not np.isfinite(values).all() or len(np.unique(values)) < 2:
        raise ValueError("y must be finite and take at least two values.")
    return (values - values.mean()) / values.std()


def _nuisance(covariates: ArrayLike | None, n_samples: int) -> np.ndarray:
    """The intercept and the standardised covariates, with indicators for those that are text."""
    if covariates is None or not np.size(covariates):
        return np.ones((n_samples, 1))
    table = pd.DataFrame(covariates).infer_objects()
    values = pd.get_dummies(table).to_numpy(float)
    if len(table) != n_samples or table.isna().any(axis=None) or not np.isfinite(values).all():
        raise ValueError(f"covariates must have {n_samples} rows, with no missing value.")
    values = values[:, np.ptp(values, axis=0) > 0]
    return np.column_stack([np.ones(n_samples), (values - values.mean(0)) / values.std(0)])


def _group_codes(groups: ArrayLike, n_samples: int) -> np.ndarray:
    names = np.asarray(groups)
    if names.shape != (n_samples,) or pd.isna(names).any():
        raise ValueError(f"groups must name a group for each of the {n_samples} samples.")
    return np.unique(names, return_inverse=True)[1]


def _combine_groups(
    y: np.ndarray, codes: np.ndarray, independent: bool
) -> tuple[sparse.csr_array, np.ndarray]:
    """The weight of each sample in each row, and the group of each row."""
    sizes, samples = np.bincount(codes), np.arange(len(y))
    averaging = group_averaging(codes)
    means = (averaging @ y)[codes]
    between = np.mean(means**2)
    if between > MOSTLY_BETWEEN or (between > MOSTLY_WITHIN and independent):
        return averaging, np.arange(len(sizes))
    if between > MOSTLY_WITHIN:
        return sparse.eye_array(len(y), format="csr"), codes
    if independent:
        norms = np.sqrt(np.bincount(codes, (y - means) ** 2))
        varies = np.flatnonzero(norms > 1e-8)
        weights = (y - means) / np.maximum(norms, 1e-8)[codes]
        return sparse.csr_array((weights, (codes, samples)))[varies], varies
    contrasts = sparse.block_diag([linalg.helmert(size) for size in sizes], "csc")
    positions = np.argsort(np.argsort(codes, kind="stable"))
    return sparse.csr_array(contrasts[:, positions]), np.repeat(np.arange(len(sizes)), sizes - 1)


def _basis(nuisance: np.ndarray) -> np.ndarray:
    left, strengths, _ = linalg.svd(nuisance, full_matrices=False)
    return left[:, strengths > 1e-8]


def _standardised_columns(
    X: np.ndarray, combine: Callable[[np.ndarray], np.ndarray], n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """One float32 copy, made a few columns at a time."""
    columns = np.empty((n_rows, X.shape[1]), np.float32)
    spreads = np.zeros(X.shape[1])
    kept = 0
    for chunk in chunks(X.shape[1], COLUMNS_PER_CHUNK):
        block = X[:, chunk].astype(float)
        # The combination cancels constants, but not their rounding errors.
        block -= block[0].copy()
        units = np.maximum(np.abs(block).max(axis=0), np.finfo(float).tiny)
        block = combine(block / units)
        spread = np.sqrt(np.mean(block**2, axis=0))
        keep = spread > 1e-5
        spreads[chunk] = keep * spread * units
        columns[:, kept : kept + keep.sum()] = block.compress(keep, axis=1) / spread[keep]
        kept += keep.sum()
    if not kept:
        raise ValueError("No column of X varies once the mean and covariates are removed.")
    return np.ascontiguousarray(columns[:, :kept]), spreads
