"""Successive samples of a run, made fit for tests that assume independence."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from bidsapp.numerics.splits import group_averaging

LONGEST_LAG = 3
# The correlation of successive volumes.
SLOW_NOISE = 0.5


def prewhiten(X: ArrayLike, y: ArrayLike, runs: ArrayLike) -> tuple[np.ndarray, np.ndarray, int]:
    """Filter ``X`` and ``y`` alike, so that successive values of ``y`` are uncorrelated.

    Slow noise matches a slow target by chance far more often than a test allows for. The filter
    is the target's own autoregression, of an order chosen by AIC (Box and Jenkins, 1970), and it
    leaves the weights of ``y = Xw + noise`` as they are.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    runs : array-like of shape (n_samples,)
        Each sample's run. Within a run, the samples are in order of time.

    Returns
    -------
    X, y : ndarray
        Less each run's mean and filtered, or as they came if the order is 0.
    order : int
    """
    X, y, runs = np.asarray(X), np.asarray(y, float), np.asarray(runs)
    members = [np.flatnonzero(runs == run) for run in np.unique(runs)]
    weights = _autoregression([y[rows] - y[rows].mean() for rows in members])
    if not len(weights):
        return X, y, 0
    maps, target = np.empty(X.shape, np.result_type(X, np.float32)), np.empty_like(y)
    for rows in members:
        for series, filtered in ((X, maps), (y, target)):
            centred = series[rows] - series[rows].mean(axis=0)
            filtered[rows] = centred
            for lag, weight in enumerate(weights.tolist(), 1):
                filtered[rows[lag:]] -= weight * centred[:-lag]
    return maps, target, len(weights)


def average_streaks(
    X: np.ndarray, y: np.ndarray, runs: np.ndarray, streaks: np.ndarray, filters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One sample for each streak of trials of one condition, with no more noise along ``y``.

    Streaks take turns, so slow noise cancels in their contrast. Where they are no longer than in
    a random order, it cancels anyway, and each trial stays a sample.

    Removing drifts and other trials makes neighbours' errors opposite, which leaves more noise in
    the contrast than the residuals show. The maps are shrunk along it by the excess that white
    or slow noise would have, whichever is larger.

    Parameters
    ----------
    X : ndarray of shape (n_trials, n_features)
    y, runs, streaks : ndarray of shape (n_trials,)
        Which of two conditions each trial has, as 0 or 1; its run; and its streak.
    filters : ndarray of shape (n_trials, n_volumes)
        The weight in each trial's map of each volume of its own run.

    Returns
    -------
    X, y, runs : ndarray, with a row for each streak
    """
    members = [runs == run for run in np.unique(runs)]
    by_chance = sum(1 + 2 * y[rows].sum() * (1 - y[rows].mean()) for rows in members)
    # One standard deviation of the number of streaks in a random order.
    if len(np.unique(streaks)) > by_chance - np.sqrt(len(y)) / 2:
        streaks = np.arange(len(y))
    _, first, codes = np.unique(streaks, return_index=True, return_inverse=True)
    averaging = group_averaging(codes, np.float32)
    X, y, runs, filters = averaging @ X, y[first], runs[first], averaging @ filters
    lags = np.arange(filters.shape[1])
    colours = [filters, filters @ np.tril(linalg.toeplitz(SLOW_NOISE**lags))]
    for noise in colours:
        # The tests weigh streaks equally, or by their noise if that differs much.
        for weights in (np.ones(len(y)), 1 / np.sum(noise**2, axis=1)):
            contrast, reader = _excess_noise(y.astype(float), runs, noise, weights)
            for values in (X, *colours):
                slopes = reader.astype(values.dtype) @ values
                values -= np.outer(contrast.astype(values.dtype), slopes)
    return X, y, runs


def _excess_noise(
    y: np.ndarray, runs: np.ndarray, filters: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``y`` less each run's mean, and what reads from maps the share of its slope to remove."""
    contrast, along, total = y.copy(), 0.0, 0.0
    for run in (names := np.unique(runs)):
        rows = runs == run
        own = weights[rows]
        contrast[rows] -= own @ y[rows] / own.sum()
        along += np.sum(((own * contrast[rows]) @ filters[rows]) ** 2)
        total += np.sum(own @ (filters[rows] - own @ filters[rows] / own.sum()) ** 2)
    energy, dof = weights @ contrast**2, len(y) - len(names) - 1
    along /= energy
    ratio = np.clip((total - along) / dof / along, 0, 1) if dof > 0 else 1
    return contrast, (1 - np.sqrt(ratio)) * weights * contrast / energy


def _autoregression(series: list[np.ndarray]) -> np.ndarray:
    """The Yule-Walker weights that the centred series share."""
    count = sum(map(len, series))
    later = [sum(own[lag:] @ own[:-lag] for own in series) for lag in range(1, LONGEST_LAG + 1)]
    if not (total := sum(own @ own for own in series)):
        return np.zeros(0)
    correlations = np.r_[total, later] / total
    fits = [np.zeros(0)] + [
        linalg.solve_toeplitz(correlations[:order], correlations[1 : order + 1])
        for order in range(1, LONGEST_LAG + 1)
    ]
    return min(
        fits, key=lambda w: count * np.log(1 - w @ correlations[1 : len(w) + 1]) + 2 * len(w)
    )
