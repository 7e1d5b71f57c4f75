"""What is read off a covariance matrix."""

from collections.abc import Callable, Mapping

import numpy as np

from bidsapp.numerics import spd

# Inverting a sparse precision twice leaves rounding errors far below this partial correlation.
ABSENT_EDGE = 1e-9
# Series stored as text or float32 keep eigenvalues of about this size where there are none.
SINGULAR = 1e-7


def is_singular(covariance: np.ndarray) -> bool:
    """Whether the inverse would be made of rounding errors."""
    return spd.cholesky(spd.unit_diagonal(covariance) - SINGULAR * np.eye(len(covariance))) is None


def precision(covariance: np.ndarray) -> np.ndarray:
    """The inverse covariance, with exact zeros where a sparse graph has no edge."""
    inverse = spd.inverse(covariance)
    inverse[np.abs(spd.unit_diagonal(inverse)) < ABSENT_EDGE] = 0
    return inverse


def partial_correlation(covariance: np.ndarray) -> np.ndarray:
    """Each pair's correlation given all other regions, with ones on the diagonal."""
    partial = 0.0 - spd.unit_diagonal(precision(covariance))
    np.fill_diagonal(partial, 1)
    return partial


MEASURES: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {
    "covariance": np.asarray,
    "correlation": spd.unit_diagonal,
    "partial-correlation": partial_correlation,
    "precision": precision,
}
NEED_INVERSE = ("partial-correlation", "precision")


def mean_measure(name: str, covariances: np.ndarray) -> np.ndarray:
    """The mean over subjects of one of the `MEASURES`."""
    return np.asarray(sum(map(MEASURES[name], covariances))) / len(covariances)


def edges(matrix: np.ndarray) -> np.ndarray:
    """The entries below the diagonal, row by row."""
    rows, columns = np.tril_indices(matrix.shape[-1], -1)
    return matrix[..., rows, columns]


def fisher_z(correlation: np.ndarray) -> np.ndarray:
    """Fisher's transform, kept finite for regions that copy each other."""
    return np.arctanh(np.clip(correlation, -1 + SINGULAR, 1 - SINGULAR))


def density(covariance: np.ndarray) -> float:
    """The share of pairs of regions with a direct connection."""
    return float(np.mean(edges(precision(covariance)) != 0))


def rescale(covariance: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The covariance once each region's signal is multiplied by its ``scale``."""
    return covariance * np.outer(scale, scale)


def gaussian_loss(precision: np.ndarray, sample: np.ndarray) -> float:
    """``tr(SK) - logdet K``; infinite unless the precision is positive definite."""
    return float(np.vdot(precision, sample) - spd.log_det(precision))


def log_likelihood(covariance: np.ndarray, sample: np.ndarray) -> float:
    """Gaussian log-likelihood, per volume and region, of data whose covariance is ``sample``.

    The constant is left out, so the identity scores -0.5 on standardised data.
    """
    return -gaussian_loss(spd.inverse(covariance), sample) / (2 * len(sample))
