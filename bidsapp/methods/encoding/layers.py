"""Encoding models on several feature spaces, and how their scores change with depth."""

from collections.abc import Collection, Mapping
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_array, check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.encoding.features import Layers
from bidsapp.methods.encoding.voxelwise import VoxelwiseRidge
from bidsapp.numerics.device import DEVICES
from bidsapp.numerics.fanout import Mapper


class LayerEncoder(Estimator):
    """Voxelwise ridge on named feature spaces, each scaled to the same total variance.

    Parameters
    ----------
    standardize : collection of str
        The layers whose columns have units of their own, and are each scaled by their SD.
        In the others that would inflate units that are rarely active.
    device : {"cpu", "cuda", "auto"}
        Where to compute.

    Attributes
    ----------
    ridge_ : VoxelwiseRidge
        The model on the scaled layers, side by side.
    """

    parameter_ranges: ClassVar = {"device": DEVICES}

    def __init__(self, standardize: Collection[str] = (), device: str = "cpu") -> None:
        self.standardize = standardize
        self.device = device

    def fit(
        self,
        layers: Layers,
        responses: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """As ``VoxelwiseRidge.fit``, with a matrix of features for each layer."""
        self.check_parameters()
        if not isinstance(layers, Mapping) or not layers:
            raise ValueError("layers must be a dict with a matrix of features for each name.")
        self.scales_ = {}
        for name, features in layers.items():
            features = check_array(features, dtype=(np.float32, np.float64))
            variances = np.where(np.ptp(features, axis=0) > 0, features.var(axis=0), 0)
            own = name in self.standardize
            totals = variances * np.count_nonzero(variances) if own else variances.sum()
            scale = np.where(totals > 0, totals, np.inf) ** -0.5
            self.scales_[name] = np.full(features.shape[1], scale, features.dtype)
        self.ridge_ = VoxelwiseRidge(device=self.device)
        self.ridge_.fit(self._scaled(layers), responses, groups, mapper=mapper)
        return self

    def predict(self, layers: Layers, voxels: np.ndarray | None = None) -> np.ndarray:
        """The responses to new stimuli, of all voxels or of those numbered."""
        check_is_fitted(self)
        return self.ridge_.predict(self._scaled(layers), voxels)

    def best_voxels(self, count: int) -> np.ndarray:
        """At most ``count`` voxels, in order, by their validation within the training data."""
        scores = self.ridge_.validation_r2_
        order = np.argsort(-np.where(self.ridge_.variance_ > 0, scores, -np.inf), kind="stable")
        # Beyond the voxels that beat the mean, a few are needed to compare patterns at all.
        return order[: min(count, max(20, np.count_nonzero(scores > 0)))]

    def _scaled(self, layers: Layers) -> np.ndarray:
        if missing := self.scales_.keys() - layers.keys():
            raise ValueError(f"These layers were fitted but are not given: {sorted(missing)}.")
        scales = np.concatenate(list(self.scales_.values()))
        joined = np.hstack([layers[name] for name in self.scales_], dtype=scales.dtype)
        joined *= scales
        return joined


def depth_slope(scores: np.ndarray) -> np.ndarray:
    """The least-squares slope of scores (layers, ...) against depth from 0 to 1.

    It is negative where shallow layers predict best, and positive where deep ones do.
    """
    if len(scores) < 2:
        raise ValueError("A slope needs at least two layers.")
    depth = np.linspace(-0.5, 0.5, len(scores))
    return np.tensordot(depth / (depth @ depth), scores, axes=1)


def fingerprints(scores: np.ndarray, weights: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Each region's mean score (layers, regions); NaN where ``weights`` (regions, voxels) are 0."""
    totals = weights @ np.ones(scores.shape[1])
    return (weights @ scores.T).T / np.where(totals > 0, totals, np.nan)


def class_contrast(predicted: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The difference, and Welch's t, of the maps of some stimuli against those of the rest.

    On synthesised maps this t reflects variation among stimuli, and is no test on the subject.
    """
    first, second = predicted[inside], predicted[~inside]
    if min(len(first), len(second)) < 2:
        raise ValueError("A contrast of stimuli needs at least two on each side.")
    effect = first.mean(axis=0) - second.mean(axis=0)
    error = np.sqrt(sum(part.var(axis=0, ddof=1) / len(part) for part in (first, second)))
    return effect, np.divide(effect, error, out=np.zeros_like(effect), where=error > 0)
