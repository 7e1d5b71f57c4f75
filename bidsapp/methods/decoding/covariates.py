"""Regressing covariates out of maps."""

from typing import NamedTuple, Self

import numpy as np

from bidsapp.methods.decoding.features import standardise
from bidsapp.numerics.noise import noise_variances


class Covariates(NamedTuple):
    """Covariates, with the weight of each sample in a fit to them.

    An unweighted fit leaves a trace of the covariates in noisy maps. Where they follow the
    target, a decoder learns that trace, and scores pure noise above chance.
    """

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def weighted(cls, values: np.ndarray, data: np.ndarray) -> Self:
        """Weigh each sample by the inverse of its noise, which is found without the labels."""
        columns = standardise(data)[0]
        return cls(values, 1 / noise_variances((columns.T @ columns).astype(float), values))


def without_covariates(
    data: np.ndarray, covariates: Covariates | None, train: np.ndarray
) -> np.ndarray:
    """All rows of ``data``, less what the covariates predict by a fit to the training rows."""
    if covariates is None:
        return data
    values, weights = covariates.values, covariates.weights[train]
    centred = values - np.average(values[train], axis=0, weights=weights)
    centred /= np.where(np.ptp(centred[train], axis=0), centred[train].std(axis=0), np.inf)
    roots = np.sqrt(weights)
    fit = np.linalg.pinv(centred[train] * roots[:, None], rcond=1e-8) * roots
    return data - centred.astype(data.dtype) @ (fit.astype(data.dtype) @ data[train])
