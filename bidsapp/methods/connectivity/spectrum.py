"""Shrinking one subject's covariance toward a population, eigenvalue by eigenvalue.

The series are whitened by a target built from the population's mean. Their eigenvalues λ then
become ``1 + odds * λ ** exponent``, up to normalisation. Exponent 1 is linear shrinkage. Lower
exponents suit autocorrelated series, where an eigenvalue's size tells more about the temporal
spectrum than about the subject, while the directions still tell about the subject.

Likelihood hardly notices the few strong modes that dominate correlations, and that curve leaves
them too weak. So they get a linear shrinkage of their own.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from bidsapp.methods.connectivity.series import effective_volumes, ends, second_moment
from bidsapp.numerics import spd

# Shares in the target of the identity, and of the subject's own covariance on the edges that
# are strong in the population. The first is needed in small groups, the second at other sites.
TARGETS = ((1e-4, 0.0), (0.01, 0.03), (0.03, 0.1), (0.1, 0.25), (0.4, 0.3), (0.9, 0.05))
EXPONENTS = np.array([0.01, 0.25, 0.5, 0.75, 1.0])
# Odds of the subject against the target, per independent volume.
RATES = np.geomspace(1e-4, 10, 52)
SETTINGS_SHAPE = (len(TARGETS), len(EXPONENTS), len(RATES))
# A strong mode has the variance of at least this many regions.
STRONG_MODE = 2.0
# Directions with less than this share of the mean variance count as unobserved.
FLOOR = 1e-3
END_SHARE = 0.4
# A subject's own held-out loss counts as much as the population's at this many values.
POPULATION_EVIDENCE = 5000


class Spectrum(NamedTuple):
    """The target's Cholesky factor, and the whitened series' eigenvalues and directions.

    Directions are rows of unit length; those without variance are left out.
    """

    factor: np.ndarray
    values: np.ndarray
    directions: np.ndarray

    def whiten(self, series: np.ndarray) -> np.ndarray:
        return solve_triangular(self.factor, series.T, lower=True, check_finite=False).T


def decompose(series: np.ndarray, sample: np.ndarray, mean: np.ndarray, target: int) -> Spectrum:
    """The spectrum of centred series, whose covariance is ``sample``, against one target."""
    identity, own = TARGETS[target]
    # An entrywise product of positive semi-definite matrices is one too.
    matrix = mean * (1 - identity - own + own * sample * mean)
    matrix.flat[:: len(mean) + 1] += identity
    factor = np.linalg.cholesky(matrix)
    white = solve_triangular(factor, series.T, lower=True, check_finite=False).T
    white /= np.sqrt(len(white))
    if len(white) < len(mean):
        values, vectors = np.linalg.eigh(white @ white.T)
        directions = vectors.T @ white / np.sqrt(np.abs(values) + 1e-300)[:, None]
    else:
        values, vectors = np.linalg.eigh(white.T @ white)
        directions = vectors.T
    kept = values > 1e-10 * values[-1]
    return Spectrum(factor, values[kept], directions[kept])


def _profile(values: np.ndarray, n_regions: int, exponent: np.ndarray) -> np.ndarray:
    """The eigenvalues raised to ``exponent``, with a mean of 1 over all regions."""
    raised = (values * n_regions / values.sum() + FLOOR) ** exponent - FLOOR**exponent
    return raised * n_regions / raised.sum(axis=-1, keepdims=True)


def _curve_losses(
    spectrum: Spectrum, test: np.ndarray, odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out loss per region by exponent and odds, and the log of the best overall scale."""
    n_regions = test.shape[1]
    white = spectrum.whiten(test)
    along = np.mean((white @ spectrum.directions.T) ** 2, axis=0)
    elsewhere = max(np.vdot(white, white) / len(white) - along.sum(), 0.0)
    profiles = _profile(spectrum.values, n_regions, EXPONENTS[:, None])
    variances = 1 + odds[:, None] * profiles[:, None, :]
    log_scale = np.log(((1 / variances) @ along + elsewhere) / n_regions)
    log_det = np.log(variances).sum(axis=-1) + spd.factor_log_det(spectrum.factor)
    inflation = log_scale + np.log((1 + odds) * n_regions / spectrum.values.sum())
    return log_scale + log_det / n_regions, inflation


def linear_losses(series: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Held-out loss per column, up to a constant, of linear shrinkage at each of the rates."""
    weights = linear_weight(RATES, END_SHARE * effective_volumes(series))
    first, last = ends(series @ spd.power(mean, -0.5), END_SHARE)
    losses = np.zeros(len(RATES))
    for train, test in ((first, last), (last, first)):
        values, vectors = np.linalg.eigh(second_moment(train))
        variances = 1 + np.outer(weights, values - 1)
        held_out = np.mean((test @ vectors) ** 2, axis=0)
        losses += np.mean(np.log(variances) + held_out / variances, axis=1) / 2
    return losses


def linear_weight(rate: np.ndarray, volumes: float) -> np.ndarray:
    """The subject's share in a linear shrinkage, given its independent volumes."""
    return rate * volumes / (1 + rate * volumes)


def strong_modes(mean: np.ndarray) -> np.ndarray:
    """The leading eigenvectors of the population's mean correlation, in columns."""
    return eigh(mean, subset_by_value=(STRONG_MODE, np.inf), check_finite=False)[1]


def held_out_losses(series: np.ndarray, mean: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """How well each end of the series predicts the other, under every setting.

    Three tables are stacked: the curve's loss, the log of the variance inflation that held-out
    data call for, and the loss in the strong modes, which depends on the rate alone.
    """
    odds = RATES * END_SHARE * effective_volumes(series)
    first, last = ends(series, END_SHARE)
    tables = np.zeros((3, *SETTINGS_SHAPE))
    if not (first.any() and last.any()):
        return tables
    for train, test in ((first, last), (last, first)):
        sample = second_moment(train)
        for target in range(len(TARGETS)):
            tables[:2, target] += _curve_losses(decompose(train, sample, mean, target), test, odds)
    tables /= 2
    if modes.size:
        tables[2] = linear_losses(series @ modes, modes.T @ mean @ modes)
    return tables


def shrink(series: np.ndarray, mean: np.ndarray, population_losses: np.ndarray) -> np.ndarray:
    """The covariance of centred series, at the settings best for them and for the population."""
    volumes, modes, sample = effective_volumes(series), strong_modes(mean), second_moment(series)
    evidence = volumes * np.reshape([len(mean), len(mean), modes.shape[1]], (3, 1, 1, 1))
    own_share = evidence / (evidence + POPULATION_EVIDENCE)
    losses, inflations, mode_losses = (
        own_share * held_out_losses(series, mean, modes) + (1 - own_share) * population_losses
    )
    best = target, exponent, rate = np.unravel_index(losses.argmin(), SETTINGS_SHAPE)
    spectrum = decompose(series, sample, mean, int(target))
    covariance = _apply_curve(spectrum, EXPONENTS[exponent], float(RATES[rate] * volumes))
    # The inflation makes up for estimation error, which falls as volumes are added.
    covariance *= np.exp(END_SHARE * inflations[best])
    weight = linear_weight(RATES[mode_losses[0, 0].argmin()], volumes)
    return _replace_marginal(covariance, modes, weight * sample + (1 - weight) * mean)


def _apply_curve(spectrum: Spectrum, exponent: np.ndarray, odds: float) -> np.ndarray:
    factor, values, directions = spectrum
    gains = odds * _profile(values, len(factor), exponent)
    root = np.concatenate([factor.T, np.sqrt(gains)[:, None] * directions @ factor.T])
    return root.T @ root * (values.sum() / len(factor) / (1 + odds))


def _replace_marginal(covariance: np.ndarray, modes: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Give the modes their covariance in ``source``, and keep how the rest depends on them."""
    cross = modes.T @ covariance
    marginal = cross @ modes
    regression = np.linalg.solve(marginal, cross)
    change = modes.T @ source @ modes - marginal
    return spd.symmetric(covariance + regression.T @ change @ regression)


def log_spread(series: np.ndarray) -> np.ndarray:
    """The log of each region's standard deviation, relative to the subject's typical one."""
    spread = np.log(series.std(axis=0))
    return spread - spread.mean()


def shrunk_scale(series: np.ndarray, population_spread: np.ndarray) -> np.ndarray:
    """Standard deviations, moved toward the population's pattern by the share that is noise."""
    deviation = log_spread(series) - population_spread
    noise = 1 / (2 * effective_volumes(series))
    return series.std(axis=0) * np.exp(-deviation * noise / max(deviation.var(), noise))
