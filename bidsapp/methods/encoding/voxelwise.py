"""Ridge regression from stimulus features to every voxel."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bidsapp.methods.base import Estimator
from bidsapp.methods.encoding.penalties import PenaltySearch, default_penalties
from bidsapp.numerics.device import DEVICES, resolve_device, to_device, to_host
from bidsapp.numerics.fanout import Mapper, chunks
from bidsapp.numerics.ridge import RidgeBasis, decompose, squared_norms
from bidsapp.numerics.splits import group_folds

VOXELS_PER_CHUNK = 2048
FLOATS = (np.float64, np.float32)


class VoxelwiseRidge(MultiOutputMixin, RegressorMixin, Estimator):
    """Ridge regression with an intercept and a cross-validated penalty for each voxel.

    One eigendecomposition, of the features' covariance or of their kernel, serves all
    penalties, folds and voxels. This is the encoding model of Eickenberg et al. (2017).

    Parameters
    ----------
    alphas : sequence of float, optional
        The penalties to choose from, on the scale of scikit-learn's ``Ridge``. By default
        they follow the spectrum of the features.
    device : {"cpu", "cuda", "auto"}
        Where to compute.

    Attributes
    ----------
    alphas_ : ndarray of shape (n_voxels,)
        The chosen penalties. In large problems each is the minimum that is reached downhill
        from an estimate of the leave-one-out optimum.
    validation_r2_ : ndarray of shape (n_voxels,)
        The score by which the penalty was chosen. It ranks voxels, but is optimistic.
    noise_variance_ : ndarray of shape (n_voxels,)
        The mean squared error of that validation.
    coef_ : ndarray of shape (n_voxels, n_features)
        Computed on access.
    intercept_ : ndarray of shape (n_voxels,)
        Computed on access.
    """

    parameter_ranges: ClassVar = {"device": DEVICES}

    def __init__(self, alphas: ArrayLike | None = None, device: str = "cpu") -> None:
        self.alphas = alphas
        self.device = device

    def fit(
        self,
        features: ArrayLike,
        responses: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Fit ``responses`` (samples, voxels) from ``features`` (samples, features).

        ``groups`` gives each sample's run, and runs are left out in turn. Without it, samples
        count as independent and single samples are left out: successive volumes are not.
        """
        self.check_parameters()
        alphas = self._checked_alphas()
        checks = {"dtype": FLOATS, "ensure_min_samples": 3}
        x, y = validate_data(
            self, features, responses, validate_separately=(checks, checks | {"ensure_2d": False})
        )
        if len(x) != len(y):
            raise ValueError(f"There are {len(x)} rows of features and {len(y)} of responses.")
        place, dtype = resolve_device(self.device), np.result_type(x, y)
        rows = None if groups is None else _group_rows(groups, len(x))
        basis = decompose(to_device(x.astype(dtype, copy=False), place))
        self.basis_ = RidgeBasis(*map(to_host, vars(basis).values()))
        grid = default_penalties(self.basis_.eigenvalues) if alphas is None else alphas
        search = PenaltySearch(
            RidgeBasis(basis.vectors, basis.eigenvalues),
            to_device(grid.astype(dtype), place),
            rows and [to_device(group, place) for group in rows],
        )
        self.voxel_shape_, y = y.shape[1:], y.reshape(len(y), -1)
        pieces = chunks(y.shape[1], VOXELS_PER_CHUNK)
        fits = (mapper if place == "cpu" else map)(
            partial(_fit_chunk, search, place), [y[:, piece] for piece in pieces]
        )
        self.weights_ = np.empty((basis.vectors.shape[1], y.shape[1]), dtype)
        summaries = []
        for piece, (weights, *summary) in zip(pieces, fits, strict=True):
            self.weights_[:, piece] = weights
            summaries.append(summary)
        numbers, self.mean_, self.variance_, self.validation_r2_ = map(
            np.concatenate, zip(*summaries, strict=True)
        )
        self.alphas_ = grid[numbers]
        self.noise_variance_ = self.variance_ * (1 - self.validation_r2_).clip(0)
        return self

    def _checked_alphas(self) -> np.ndarray | None:
        if self.alphas is None:
            return None
        alphas = np.unique(np.asarray(self.alphas, float))
        if not (len(alphas) and np.isfinite(alphas).all() and alphas[0] > 0):
            raise ValueError(f"alphas must be positive and finite; got {self.alphas!r}.")
        return alphas

    def predict(self, features: ArrayLike, voxels: np.ndarray | None = None) -> np.ndarray:
        """The responses (samples, voxels) to new features, of all voxels or of those numbered."""
        check_is_fitted(self)
        x = validate_data(self, features, dtype=self.weights_.dtype, reset=False)
        place = resolve_device(self.device)
        basis = RidgeBasis(*(to_device(array, place) for array in vars(self.basis_).values()))
        scores = basis.scores(to_device(x, place))
        chosen = slice(None) if voxels is None else voxels
        weights = self.weights_[:, chosen]
        predicted = np.empty((len(x), weights.shape[1]), weights.dtype)
        for piece in chunks(weights.shape[1], VOXELS_PER_CHUNK):
            predicted[:, piece] = to_host(scores @ to_device(weights[:, piece], place))
        predicted += self.mean_[chosen]
        return predicted if self.voxel_shape_ else predicted[:, 0]

    @property
    def coef_(self) -> np.ndarray:
        return self.basis_.coefficients(self.weights_).T.reshape(*self.voxel_shape_, -1)

    @property
    def intercept_(self) -> np.ndarray:
        origin = self.basis_.scores(np.zeros_like(self.basis_.mean)[None])
        return (origin @ self.weights_ + self.mean_).reshape(self.voxel_shape_)


def _group_rows(groups: ArrayLike, n_samples: int) -> list[np.ndarray]:
    if np.shape(groups) != (n_samples,):
        raise ValueError(f"groups has shape {np.shape(groups)}, for {n_samples} samples.")
    return [test for _, test in group_folds(groups)]


def _fit_chunk(search: PenaltySearch, place: str, responses: np.ndarray) -> Sequence[np.ndarray]:
    dtype = to_host(search.alphas).dtype
    mean = responses.mean(axis=0, dtype=float).astype(dtype)
    centred = to_device(np.subtract(responses, mean, dtype=dtype, order="C"), place)
    projected = search.basis.project(centred)
    numbers, errors = search(centred, projected)
    weights = search.basis.weights(projected, to_device(to_host(search.alphas)[numbers], place))
    total = to_host(squared_norms(centred))
    r2 = 1 - np.divide(errors, total, out=np.ones(len(total)), where=total > 0)
    return to_host(weights), numbers, mean, total / len(responses), r2
