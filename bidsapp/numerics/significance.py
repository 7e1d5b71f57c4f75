"""From test statistics to z and p, and the control of the false discovery rate."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

SMALLEST_TAIL = 1e-290
"""Tail probabilities below this come from a series for their logarithm, so z stays finite."""


def f_to_log_p(f: ArrayLike, numerator_dof: float, denominator_dof: float) -> np.ndarray:
    """The logarithm of the upper tail of the F distribution."""
    a, b = denominator_dof / 2, numerator_dof / 2
    values = np.clip(np.asarray(f, float), 0, 1e300)
    x = np.atleast_1d(a / (a + b * values))
    tail = special.betainc(a, b, x)
    far = tail < SMALLEST_TAIL
    log_p = np.log(np.where(far, 1, tail))
    x = x[far]
    # The incomplete beta function's leading term, times the rest summed as a geometric series.
    leading = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b)
    log_p[far] = leading - np.log1p(-x * (a + b) / (a + 1))
    return log_p.reshape(values.shape)


def f_to_z(f: ArrayLike, numerator_dof: float, denominator_dof: float) -> np.ndarray:
    """The z with the same upper tail as ``f``. Its test is one-sided."""
    log_p = f_to_log_p(f, numerator_dof, denominator_dof)
    return -special.ndtri_exp(np.minimum(log_p, -np.finfo(float).eps))


def log_p_to_z(log_p: ArrayLike, sign: ArrayLike) -> np.ndarray:
    """The z of the given sign whose two-sided p-value has this logarithm."""
    return -np.sign(sign) * special.ndtri_exp(np.asarray(log_p) - np.log(2))


def t_to_z(t: ArrayLike, dof: float) -> np.ndarray:
    """The z with the same tails as Student's ``t``."""
    return log_p_to_z(f_to_log_p(np.square(t, dtype=float), 1, dof), t)


def z_to_p(z: ArrayLike, two_sided: bool = True) -> np.ndarray:
    """Two-sided p-values, or those of the upper tail."""
    values = np.asarray(z, float)
    return 2 * special.ndtr(-np.abs(values)) if two_sided else special.ndtr(-values)


def permutation_p(as_extreme: Any, n_permutations: int) -> Any:
    """The p-value that counts the observed labels as one of the permutations."""
    return (as_extreme + 1) / (n_permutations + 1)


def fdr_adjust(p: ArrayLike) -> np.ndarray:
    """Adjusted p-values of Benjamini and Hochberg (1995). NaN is no test, and stays NaN."""
    values = np.asarray(p, float)
    order = np.argsort(values, axis=None)[: np.count_nonzero(~np.isnan(values))]
    scaled = values.flat[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(values.shape, np.nan)
    adjusted.flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


def fdr_threshold(z: ArrayLike, rate: float = 0.05, two_sided: bool = True) -> float:
    """The least z (in magnitude, if two-sided) discovered at this rate; infinite if none is."""
    values = np.abs(z) if two_sided else np.asarray(z)
    return float(np.min(values[fdr_adjust(z_to_p(values, two_sided)) <= rate], initial=np.inf))
