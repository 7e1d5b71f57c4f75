"""Series with a known covariance."""

import numpy as np
import pandas as pd

from bidsapp.numerics import spd


def zscore(series):
    return (series - series.mean(axis=0)) / series.std(axis=0)


def correlation(series):
    return np.corrcoef(series, rowvar=False)


def ring_precision(n_regions, strength=0.4):
    ring = np.roll(np.eye(n_regions), 1, axis=0)
    return np.eye(n_regions) - strength * (ring + ring.T)


def draw(rng, covariance, n_volumes, band=1.0):
    """Gaussian series; under 1, ``band`` is the share of frequencies that a sharp filter keeps."""
    series = rng.normal(size=(n_volumes, len(covariance))) @ np.linalg.cholesky(covariance).T
    spectrum = np.fft.rfft(series, axis=0)
    spectrum[int(band * len(spectrum)) :] = 0
    return np.fft.irfft(spectrum, n_volumes, axis=0)


def factor_covariance(rng, n_regions, n_factors=4):
    loadings = rng.normal(size=(n_regions, n_factors)) * 0.5
    return spd.unit_diagonal(loadings @ loadings.T + np.linalg.inv(ring_precision(n_regions)))


def vary(rng, mean, spread=0.6):
    """A subject's correlation matrix, scattered about ``mean`` in the tangent space."""
    noise = spd.symmetric(rng.normal(size=mean.shape)) * spread * np.sqrt(2 / len(mean))
    root = spd.power(mean, 0.5)
    return spd.unit_diagonal(root @ spd.map_eigenvalues(np.exp, noise) @ root)


def resting_subjects(count, n_volumes, n_regions):
    """Band-passed series with a global signal, seven networks and correlated neighbours."""
    rng = np.random.default_rng(0)
    networks = np.eye(7)[rng.integers(7, size=n_regions)]
    local = spd.unit_diagonal(np.linalg.inv(ring_precision(n_regions, 0.45)))
    for _ in range(count):
        loadings = np.column_stack([np.full(n_regions, rng.uniform(0.5, 1)), 0.8 * networks])
        loadings += rng.normal(0, 0.2, loadings.shape)
        yield zscore(draw(rng, local + loadings @ loadings.T, n_volumes, band=0.37))


def support(precision):
    return (precision != 0) & ~np.eye(len(precision), dtype=bool)


def read_subjects(dataset):
    """The series of a real dataset, and its participants table."""
    table = pd.read_csv(dataset / "participants.tsv", sep="\t")
    paths = [next(dataset.glob(f"{name}/func/*timeseries.tsv")) for name in table["participant_id"]]
    return [pd.read_csv(path, sep="\t").to_numpy() for path in paths], table
