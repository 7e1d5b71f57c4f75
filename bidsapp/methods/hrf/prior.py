"""An empirical Bayes prior for each voxel's HRF, from the subject and from its neighbourhood."""

from functools import partial

import numpy as np

from bidsapp.methods.hrf.solver import Prior
from bidsapp.methods.hrf.subject import Evidence
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import Mapper

NEIGHBOURHOOD_FWHM = 10.0
N_FOLDS = 4


def learn_prior(evidence: Evidence, domain: Domain | None, mapper: Mapper) -> Prior:
    """Estimate how far HRFs truly differ, and how much of that the neighbours foretell."""
    variances, rotation = _true_spread(evidence)
    means = np.zeros_like(evidence.departures)
    if domain is not None and domain.has_geometry and evidence.trust.any():
        means, variances = _from_neighbours(evidence, rotation, variances, domain, mapper)
    centre, axes = evidence.frame.centre, evidence.frame.axes @ rotation
    coordinates = np.linalg.inv(np.column_stack([centre, axes]))
    precision = coordinates[1:].T / variances @ coordinates[1:]
    hrfs = centre[:, np.newaxis] + axes @ means
    return Prior(hrfs, evidence.own_say, precision, coordinates[0], centre)


def _true_spread(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of the covariance of the departures, less that of their noise."""
    voxels, plausible = np.flatnonzero(evidence.trust), evidence.frame.plausible
    departures, trust = evidence.departures[:, voxels], evidence.trust[voxels]
    noise = 1 / evidence.precision[voxels]
    # The floor leaves room for a lone voxel whose data are beyond doubt.
    floor = np.diag(plausible) * 1e-3
    variances, rotation = np.linalg.eigh(floor)
    for _ in range(8 if len(voxels) else 0):
        weights = trust / (variances[-1] + noise) ** 2
        weights /= weights.sum()
        excess = (departures * weights) @ departures.T - weights @ noise * np.eye(len(floor))
        error = np.sqrt(2 * np.sum((weights * noise) ** 2))
        # Directions that the design barely sees would otherwise take any size.
        seen = plausible / (plausible + error)
        variances, rotation = np.linalg.eigh(np.outer(seen, seen) * excess)
        spread = rotation * np.maximum(variances - error, 0) @ rotation.T
        variances, rotation = np.linalg.eigh(spread + floor)
    return variances, rotation


def _from_neighbours(
    evidence: Evidence, rotation: np.ndarray, variances: np.ndarray, domain: Domain, mapper: Mapper
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's expected departure given the others near it, and the variance left.

    Neighbours share noise as well as HRFs. The decoys measure that, and it is discounted.
    """
    departures, decoys = rotation.T @ evidence.departures, evidence.decoys
    rows = np.vstack([np.ones(domain.size), decoys, departures]) * evidence.weights
    rows = (rows / evidence.weights.max()).astype(np.float32)
    # No voxel is its own neighbour: each hears only from the other folds.
    folds = np.random.default_rng(0).integers(N_FOLDS, size=domain.size)
    smooth = partial(_smooth_others, rows=rows, folds=folds, domain=domain)
    local = np.empty(rows.shape)
    for fold, values in enumerate(mapper(smooth, range(N_FOLDS))):
        local[:, folds == fold] = values * evidence.weights.max()
    support, fakes, sums = (
        np.maximum(local[0], 0),
        local[1 : 1 + len(decoys)],
        local[1 + len(decoys) :],
    )
    noisiness = np.mean(fakes**2) / (support.mean() + 1e-100)
    scale = 1 / (support + noisiness / variances[:, np.newaxis] + 1e-100)
    guesses = sums * scale

    voxels = np.flatnonzero(evidence.trust)
    weights = evidence.trust[voxels] / (variances[:, np.newaxis] + 1 / evidence.precision[voxels])
    weights /= weights.sum(axis=1, keepdims=True)
    shared_noise = np.mean(decoys * fakes, axis=0) * scale
    covariance = np.sum(weights * (departures * guesses - shared_noise)[:, voxels], axis=1)
    power = np.sum(weights * guesses[:, voxels] ** 2, axis=1)
    slope = np.clip(covariance / (power + 1e-100), 0, 1)
    left = np.maximum(variances - slope * covariance, variances / 20)
    return slope[:, np.newaxis] * guesses, left


def _smooth_others(fold: int, rows: np.ndarray, folds: np.ndarray, domain: Domain) -> np.ndarray:
    return domain.smooth(rows * (folds != fold), NEIGHBOURHOOD_FWHM)[:, folds == fold]
