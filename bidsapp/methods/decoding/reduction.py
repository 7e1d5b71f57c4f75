"""Spatial clusterings as transformers, which reduce maps to clusters and back."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from bidsapp.methods.base import Estimator
from bidsapp.methods.decoding.base import FLOATS
from bidsapp.numerics.clustering import expand_columns, reduce_columns
from bidsapp.numerics.domain import as_domain
from bidsapp.numerics.ranges import Interval
from bidsapp.numerics.rena import rena
from bidsapp.numerics.ward import ward


class Agglomeration(TransformerMixin, Estimator):
    """Merges neighbouring features with similar values into connected clusters.

    Parameters
    ----------
    mask : nibabel image or Domain
    n_clusters : int, optional
        By default a tenth of the features. A mask in more pieces gives one cluster for each.

    Attributes
    ----------
    labels_ : ndarray of shape (n_features,)
        The cluster of each feature, from 0.
    n_clusters_ : int
    """

    cluster: ClassVar[Callable[[np.ndarray, np.ndarray, int], np.ndarray]]
    parameter_ranges: ClassVar = {"n_clusters": Interval(1, integer=True, optional=True)}

    def __init__(self, mask: Any, n_clusters: int | None = None) -> None:
        self.mask = mask
        self.n_clusters = n_clusters

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the columns of ``X``, of shape (n_samples, n_features)."""
        self.check_parameters()
        data = validate_data(self, X, dtype=FLOATS)
        edges = as_domain(self.mask, data.shape[1]).edges
        # Distances are in float32, which neither a large offset nor tiny units may defeat.
        data = data - data.mean(axis=1, keepdims=True)
        data /= abs(data).max() or 1
        self.labels_ = type(self).cluster(data, edges, self.n_clusters or -(-data.shape[1] // 10))
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Each cluster's sum over the square root of its size, an orthonormal projection."""
        check_is_fitted(self)
        return reduce_columns(validate_data(self, X, dtype=FLOATS, reset=False), self.labels_)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Reduced data as maps of cluster means, or weights on clusters as weights on features."""
        check_is_fitted(self)
        reduced = check_array(X, dtype=FLOATS, ensure_2d=False)
        if reduced.shape[-1] != self.n_clusters_:
            raise ValueError(f"X has {reduced.shape[-1]} columns, for {self.n_clusters_} clusters.")
        return expand_columns(reduced, self.labels_)


class ReNA(Agglomeration):
    """Recursive nearest agglomeration (Hoyos-Idrobo et al. 2019). See :class:`Agglomeration`."""

    cluster = rena


class Ward(Agglomeration):
    """Ward's clustering, slower and more even in its variances. See :class:`Agglomeration`."""

    cluster = ward
