"""The published formulas, written out plainly in voxel space and double precision."""

import numpy as np
from scipy.linalg import polar
from scipy.stats import zscore


def centred(series):
    return [each - each.mean(axis=0, dtype=float) for each in series]


def iterate(series, response, n_iter, probabilistic):
    """The response, maps, noise variances and covariance of the last M-step."""
    n_volumes, count = response.shape
    uncertainty = np.zeros((count, count))
    for _ in range(n_iter):
        used, covariance = response, uncertainty + response.T @ response / n_volumes
        maps = [polar(x.T @ used)[0] for x in series]
        pairs = list(zip(series, maps, strict=True))
        errors = [np.sum(x**2) - 2 * np.sum(x @ w * used) for x, w in pairs]
        noise = (errors + n_volumes * covariance.trace()) / [x.size for x in series]
        projections = np.array([x @ w for x, w in pairs])
        if probabilistic:
            precision = np.linalg.inv(covariance) + np.sum(1 / noise) * np.eye(count)
            uncertainty = np.linalg.inv(precision)
            response = np.tensordot(1 / noise, projections, axes=1) @ uncertainty
        else:
            response = projections.mean(axis=0)
    return used, maps, noise, covariance


def match(projected, window=6):
    scores, accuracy = zscore(np.array(projected, float), axis=1), []
    starts = np.arange(scores.shape[1] - window + 1)
    distance = abs(starts[:, None] - starts)
    for own in scores:
        pair = own, scores.sum(axis=0) - own
        first, second = (zscore([x[t : t + window].ravel() for t in starts], axis=1) for x in pair)
        alike = np.where((distance > 0) & (distance < window), -np.inf, first @ second.T)
        accuracy.append(np.mean(alike.argmax(axis=1) == starts))
    return np.array(accuracy)
