"""Successive samples of a slowly changing target, made fit for tests that assume independence."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

LONGEST_LAG = 3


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
