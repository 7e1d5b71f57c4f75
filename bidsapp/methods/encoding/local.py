"""Reconstruction of images from decoders of small overlapping patches."""

from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_array, check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.encoding.voxelwise import VoxelwiseRidge
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.splits import Fold, group_folds

PATCH_SHAPES = ((1, 1), (1, 2), (2, 1), (2, 2))


class MultiscaleDecoder(Estimator):
    """Multiscale local decoders (Miyawaki et al., 2008).

    The mean of every 1×1, 1×2, 2×1 and 2×2 patch is decoded twice: from a few voxels by
    orthogonal matching pursuit, and from all by ridge. The image is the sum of the patches,
    with weights from 0 to 1 that are fitted to out-of-fold predictions. The decoders of the
    folds are averaged.

    Parameters
    ----------
    n_terms : int
        The voxels of each sparse decoder.

    Attributes
    ----------
    coef_ : ndarray of shape (n_voxels, height, width)
        The whole decoder, which is linear.
    intercept_ : ndarray of shape (height, width)
    patch_weights_ : ndarray of shape (2, n_patches)
        The weights of the sparse and of the ridge decoders.
    """

    parameter_ranges: ClassVar = {"n_terms": Interval(1, integer=True)}

    def __init__(self, n_terms: int = 10) -> None:
        self.n_terms = n_terms

    def fit(
        self,
        responses: ArrayLike,
        images: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Fit on responses (samples, voxels) and grey images (samples, height, width).

        ``groups`` gives each sample's run; without it, samples count as independent.
        """
        self.check_parameters()
        x = check_array(responses, dtype=np.float32, ensure_min_samples=5)
        seen = check_array(images, dtype=np.float32, allow_nd=True)
        if seen.ndim != 3 or len(seen) != len(x):
            raise ValueError(f"Images of shape {seen.shape} do not fit {len(x)} responses.")
        centre, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
        pixels = (seen - seen.mean(axis=0)).reshape(len(x), -1)
        patches = patch_indicators(*seen.shape[1:])
        x, means = (x - centre) / spread, pixels @ patches.T / patches.sum(axis=1)
        labels = np.arange(len(x)) % 5 if groups is None else np.asarray(groups)
        folds = group_folds(labels, 5)
        fit = partial(_fit_fold, x, means, labels, self.n_terms)
        held_out = np.empty((len(x), 2 * means.shape[1]), np.float32)
        decoders = np.zeros((x.shape[1], held_out.shape[1]), np.float32)
        for (_, test), (own, predicted) in zip(folds, mapper(fit, folds), strict=True):
            held_out[test] = predicted
            # The weights suit these decoders: a refit on all samples would be less shrunk.
            decoders += own / len(folds)
        patches = sparse.vstack([patches, patches], format="csr")
        weights = combination_weights(held_out, patches, pixels)
        coef = (decoders * weights) @ patches
        self.patch_weights_ = weights.reshape(2, -1)
        self.coef_ = (coef / spread[:, None]).reshape(-1, *seen.shape[1:])
        self.intercept_ = seen.mean(axis=0) - np.tensordot(centre, self.coef_, axes=1)
        self.range_ = seen.min(), seen.max()
        return self

    def predict(self, responses: ArrayLike) -> np.ndarray:
        """Images (samples, height, width), within the range of those that were fitted."""
        check_is_fitted(self)
        x = check_array(responses)
        if x.shape[1] != len(self.coef_):
            raise ValueError(f"There are {x.shape[1]} voxels, but {len(self.coef_)} were fitted.")
        images = np.tensordot(x, self.coef_, axes=1) + self.intercept_
        return images.clip(*self.range_)


def patch_indicators(height: int, width: int) -> sparse.csr_array:
    """The matrix (patches, pixels) that is one where a patch covers a pixel."""

    def band(length: int, size: int) -> sparse.csr_array:
        return sum(sparse.eye_array(length - size + 1, length, k=k) for k in range(size))

    blocks = [sparse.kron(band(height, rows), band(width, cols)) for rows, cols in PATCH_SHAPES]
    return sparse.vstack(blocks, format="csr", dtype=np.float32)


def combination_weights(
    values: np.ndarray, patches: sparse.csr_array, pixels: np.ndarray
) -> np.ndarray:
    """Weights from 0 to 1 with which ``(values * weights) @ patches`` is nearest ``pixels``.

    Unbounded, a decoder that was shrunk to almost nothing could get a huge weight by chance.
    """
    from scipy.optimize import Bounds, minimize

    norms = np.linalg.norm(values, axis=0).astype(float)
    norms[norms == 0] = 1
    columns, scale = np.ascontiguousarray((values / norms).T), np.linalg.norm(pixels) or 1.0
    # Only patches that overlap interact, so the normal matrix is sparse.
    normal = (patches @ patches.T).astype(float).tocsr()
    for row in range(len(columns)):
        entries = slice(*normal.indptr[row : row + 2])
        normal.data[entries] *= columns[normal.indices[entries]] @ columns[row]
    linear = np.sum(columns * (patches @ pixels.T), axis=1) / scale

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        product = normal @ weights
        return weights @ (product / 2 - linear), product - linear

    start, limits = np.zeros(len(norms)), {"ftol": 1e-7, "gtol": 1e-8}
    bounds = Bounds(0, norms / scale)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    return found.x * scale / norms


def _fit_fold(
    x: np.ndarray, means: np.ndarray, labels: np.ndarray, n_terms: int, fold: Fold
) -> tuple[np.ndarray, np.ndarray]:
    train, test = fold
    centre, level = x[train].mean(axis=0), means[train].mean(axis=0)
    decoders = _patch_decoders(x[train] - centre, means[train] - level, labels[train], n_terms)
    return decoders, (x[test] - centre) @ decoders


def _patch_decoders(
    x: np.ndarray, means: np.ndarray, labels: np.ndarray, n_terms: int
) -> np.ndarray:
    """Sparse, then ridge coefficients (voxels, 2 × patches), for centred data."""
    groups = labels if len(np.unique(labels)) > 1 else np.arange(len(x)) * 2 // len(x)
    ridge = VoxelwiseRidge().fit(x, means, groups).coef_.T
    return np.hstack([matching_pursuit(x, means, min(n_terms, x.shape[1], len(x) // 3)), ridge])


def matching_pursuit(x: np.ndarray, targets: np.ndarray, n_terms: int) -> np.ndarray:
    """Orthogonal matching pursuit for all targets at once; coefficients (columns, targets)."""
    gram, products = x.T @ x, targets.T @ x
    n_targets = len(products)
    rows, chosen = np.arange(n_targets)[:, None], np.empty((n_targets, 0), int)
    coef = sparse.csr_array(products.shape, dtype=x.dtype)
    # This keeps the systems solvable when columns are constant or repeat.
    floor = 1e-6 * (gram.diagonal().max() or 1)
    for size in range(1, n_terms + 1):
        gains = abs(products - coef @ gram)
        gains[rows, chosen] = -1
        chosen = np.column_stack([chosen, gains.argmax(axis=1)])
        normal = gram[chosen[:, :, None], chosen[:, None, :]] + floor * np.eye(size)
        solved = np.linalg.solve(normal, products[rows, chosen, None]).astype(x.dtype)
        starts = np.arange(n_targets + 1) * size
        coef = sparse.csr_array((solved.ravel(), chosen.flatten(), starts), products.shape)
    return coef.toarray().T
