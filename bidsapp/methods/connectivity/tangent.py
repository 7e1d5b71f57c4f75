"""Connectomes in the tangent space at the population's geometric mean."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity.group import Inductive, Subjects, map_subjects, tuning_subjects
from bidsapp.methods.connectivity.measures import MEASURES, rescale
from bidsapp.methods.connectivity.series import (
    each_subject,
    effective_volumes,
    ends,
    second_moment,
    standardize,
)
from bidsapp.methods.connectivity.spectrum import END_SHARE
from bidsapp.methods.connectivity.subject import ledoit_wolf
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

# The sampling variance of a tangent coordinate, times the number of independent volumes.
NOISE_LEVELS = np.geomspace(0.01, 100, 9)
TUNING_SUBJECTS = 10


class TangentEmbedding(Estimator):
    """Covariance matrices as deviations from their geometric mean (Varoquaux et al. 2010).

    A matrix Σ becomes ``logm(M^-½ Σ M^-½)``, flattened by `bidsapp.numerics.spd.to_vector`.

    Parameters
    ----------
    tol : float
        The root mean square allowed in the entries of the mean logarithm.
    max_iter : int
        The most gradient steps.

    Attributes
    ----------
    mean_, whitening_ : ndarray of shape (n_regions, n_regions)
        M and its inverse square root.
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {
        "tol": Interval(0, strict=True),
        "max_iter": Interval(1, integer=True),
    }

    def __init__(self, tol: float = 1e-6, max_iter: int = 50) -> None:
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, covariances: ArrayLike, y: None = None, *, mapper: Mapper = map) -> Self:
        """Find the mean of positive-definite matrices, subjects first."""
        self.fit_transform(covariances, mapper=mapper)
        return self

    def fit_transform(
        self, covariances: ArrayLike, y: None = None, *, mapper: Mapper = map
    ) -> np.ndarray:
        """Fit, and return a vector for each subject."""
        self.check_parameters()
        matrices = _check_covariances(covariances)
        self.mean_, vectors, converged = spd.geometric_mean(
            matrices, self.tol, self.max_iter, mapper=mapper
        )
        if not converged:
            message = "The geometric mean did not converge; raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.whitening_ = spd.power(self.mean_, -0.5)
        return vectors

    def transform(self, covariances: ArrayLike) -> np.ndarray:
        """A vector for each subject."""
        check_is_fitted(self)
        matrices = _check_covariances(covariances)
        if matrices.shape[1:] != self.mean_.shape:
            raise ValueError(f"Each covariance must have shape {self.mean_.shape}.")
        return spd.tangent_vectors(self.whitening_, matrices)

    def inverse_transform(self, vectors: np.ndarray) -> np.ndarray:
        """The covariance matrix of each vector."""
        check_is_fitted(self)
        root = self.mean_ @ self.whitening_
        return np.array([_exponential(root, vector) for vector in vectors])


def _exponential(root: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return spd.symmetric(root @ spd.map_eigenvalues(np.exp, spd.from_vector(vector)) @ root)


def _check_covariances(covariances: ArrayLike) -> np.ndarray:
    matrices = np.asarray(covariances, dtype=np.float64)
    if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2] or not matrices.size:
        raise ValueError(f"Expected square matrices, subjects first; got shape {matrices.shape}.")
    for index, matrix in enumerate(matrices):
        if not np.isfinite(matrix).all() or spd.cholesky(matrix) is None:
            raise ValueError(f"The covariance of subject {index} is not positive definite.")
    return matrices


def each_measure(name: str, covariances: np.ndarray, mapper: Mapper = map) -> Iterator[np.ndarray]:
    """Each subject's matrix of one of `measures.MEASURES`, or its correlation's ``"tangent"``."""
    if name != "tangent":
        return map(MEASURES[name], covariances)
    vectors = TangentEmbedding().fit_transform(spd.unit_diagonal(covariances), mapper=mapper)
    return map(spd.from_vector, vectors)


class PublishedPoSCE(Inductive):
    """Population shrinkage as Rahim et al. (2019) published it.

    Ledoit-Wolf correlations are embedded in the tangent space and moved to their posterior mean
    under a low-rank Gaussian prior. `PopulationShrinkage` predicts held-out data better. Subjects
    seen in `fit` are shrunk less than new ones.

    Parameters
    ----------
    noise : float, optional
        The variance of the likelihood, λ. By default it is inversely proportional to a subject's
        independent volumes, by a factor chosen on held-out volumes of held-out subjects.
    explained : float
        The share of the population's variance that the prior's components keep.

    Attributes
    ----------
    embedding_ : TangentEmbedding
    components_ : ndarray of shape (n_components, n_regions * (n_regions + 1) / 2)
    variances_ : ndarray of shape (n_components,)
    residual_variance_ : float
        The prior's variance in every direction, on top of the components'.
    noise_level_ : float
        λ times the independent volumes; only where ``noise`` is not given.
    """

    parameter_ranges: ClassVar[dict[str, Any]] = {
        "noise": Interval(0, strict=True, optional=True),
        "explained": Interval(0, 1, strict=True),
    }

    def __init__(self, noise: float | None = None, explained: float = 0.7) -> None:
        self.noise = noise
        self.explained = explained

    def fit(self, subjects: Subjects, y: None = None, *, mapper: Mapper = map) -> Self:
        """Learn the prior from a sequence, perhaps lazy, of volumes-by-regions arrays."""
        self.check_parameters()
        series = each_subject(subjects, minimum=2)
        self.embedding_ = TangentEmbedding()
        vectors = self.embedding_.fit_transform(
            map_subjects(_first_estimate, series, len(subjects), mapper), mapper=mapper
        )
        self.root_ = self.embedding_.mean_ @ self.embedding_.whitening_
        self._fit_prior(vectors)
        if self.noise is None:
            self.noise_level_ = self._choose_noise_level(subjects, mapper)
        return self

    def _choose_noise_level(self, subjects: Subjects, mapper: Mapper) -> float:
        """Rehearse on short series: half of the subjects give a prior, and others test it."""
        some = tuning_subjects(subjects)
        rehearsal = PublishedPoSCE(1.0, self.explained)
        rehearsal.fit(
            [end for series in some[1::2] for end in ends(series, END_SHARE)], mapper=mapper
        )
        losses = sum(mapper(rehearsal._held_out_losses, some[::2][:TUNING_SUBJECTS]))
        return float(NOISE_LEVELS[np.argmin(losses)])

    def _fit_prior(self, vectors: np.ndarray) -> None:
        """The components come from the subjects' Gram matrix: none is edges by edges."""
        values, mixtures = np.linalg.eigh(vectors @ vectors.T / len(vectors))
        values, mixtures = values[::-1], mixtures[:, ::-1]
        count = np.searchsorted(np.cumsum(values), self.explained * values.sum()) + 1
        count = min(int(count), np.count_nonzero(values > 1e-12 * max(values[0], 1)))
        self.variances_ = values[:count]
        self.components_ = (
            mixtures[:, :count] / np.sqrt(len(vectors) * values[:count])
        ).T @ vectors
        self.residual_variance_ = max(float(values[count:].sum()), 0.0) / vectors.shape[1]

    def _embed(self, series: np.ndarray) -> np.ndarray:
        return self.embedding_.transform([_first_estimate(series)])[0]

    def _posterior_mean(self, vector: np.ndarray, noise: float) -> np.ndarray:
        kept = self.residual_variance_ / (self.residual_variance_ + noise)
        along = 1 - noise / (self.variances_ + self.residual_variance_ + noise)
        return kept * vector + ((along - kept) * (self.components_ @ vector)) @ self.components_

    def _held_out_losses(self, series: np.ndarray) -> np.ndarray:
        train, test = ends(standardize(series), END_SHARE)
        vector, white = self._embed(train), second_moment(test @ self.embedding_.whitening_)
        losses = []
        for noise in NOISE_LEVELS / (END_SHARE * effective_volumes(series)):
            logarithm = spd.from_vector(self._posterior_mean(vector, noise))
            precision = spd.map_eigenvalues(np.exp, -logarithm)
            losses.append(np.trace(logarithm) + np.vdot(precision, white))
        return np.array(losses)

    def _shrink(self, series: np.ndarray) -> np.ndarray:
        noise = self.noise or self.noise_level_ / effective_volumes(series)
        vector = self._posterior_mean(self._embed(series), noise)
        return rescale(_exponential(self.root_, vector), series.std(axis=0))

    def transform(self, subjects: Subjects, *, mapper: Mapper = map) -> np.ndarray:
        """Covariances in the units of each subject's series, subjects first."""
        check_is_fitted(self)
        series = each_subject(subjects, len(self.root_))
        return map_subjects(self._shrink, series, len(subjects), mapper)


def _first_estimate(series: np.ndarray) -> np.ndarray:
    return ledoit_wolf(standardize(series))[0]
