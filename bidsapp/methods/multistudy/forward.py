"""Forward inference: where the maps of conditions with a term exceed those without it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize
from sklearn.utils.validation import check_array

from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.significance import t_to_z

POOLED_VOXELS, CHUNK = 2000, 20_000
FEWEST_DEGREES = 2


def forward_inference(
    means: ArrayLike,
    present: ArrayLike,
    studies: ArrayLike,
    members: ArrayLike,
    families: Sequence[object] | None = None,
) -> np.ndarray:
    """A z map (terms, voxels) for each term, from a GLM on all of them (Schwartz et al., 2013).

    Conditions are the random sample, so the maps speak of new conditions and not only of new
    subjects. Their errors have parts that are their own, their study's and their subjects', in
    proportions that restricted maximum likelihood pools over voxels. A term that the design
    cannot tell from the others has a map of NaN.

    Parameters
    ----------
    means : array-like of shape (n_conditions, n_voxels)
        Each condition's mean over subjects, in comparable units.
    present : array-like of shape (n_conditions, n_terms)
        Whether each condition involves each term.
    studies : array-like of shape (n_conditions,)
    members : array-like of shape (n_conditions, n_subjects)
        Whether each subject is in each mean.
    families : sequence of length n_terms, optional
        A term is contrasted with the mean of the others in its family; ``None`` is no family.
    """
    maps, terms = check_array(means), check_array(present, dtype=float)
    design = np.column_stack([terms, np.ones(len(terms))])
    contrasts = _contrasts(families or [None] * terms.shape[1])
    residual = linalg.null_space(design.T)
    z = np.full((len(contrasts), maps.shape[1]), np.nan, np.float32)
    estimable = abs(contrasts @ linalg.null_space(design)).sum(axis=1) < 1e-8
    if (freedom := residual.shape[1]) < FEWEST_DEGREES or not estimable.any():
        return z
    pooled = maps[:, :: max(1, maps.shape[1] // POOLED_VOXELS)]
    covariance = _error_covariance(
        pooled, residual, np.asarray(studies), np.asarray(members, float)
    )
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    white = whitening @ design
    estimator = contrasts[estimable] @ np.linalg.pinv(white, 1e-10)
    estimator /= np.linalg.norm(estimator, axis=1, keepdims=True)
    leftover = linalg.null_space(white.T, 1e-10).T
    for columns in chunks(maps.shape[1], CHUNK):
        values = whitening @ maps[:, columns]
        noise = np.sqrt(np.mean((leftover @ values) ** 2, axis=0))
        noise[noise <= 1e-7 * abs(values).max(axis=0)] = np.inf
        z[estimable, columns] = t_to_z(estimator @ values / noise, freedom)
    return z


def _contrasts(families: Sequence[object]) -> np.ndarray:
    siblings = np.array([[a is not None and a == b for b in families] for a in families], float)
    np.fill_diagonal(siblings, 0)
    against = np.eye(len(families)) - siblings / siblings.sum(axis=1, keepdims=True).clip(1)
    return np.pad(against, ((0, 0), (0, 1)))


def _error_covariance(
    maps: np.ndarray, residual: np.ndarray, studies: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Up to a factor, which each voxel has for itself."""
    averaging = members / members.sum(axis=1, keepdims=True)
    by_subject = averaging @ averaging.T / np.sum(averaging**2, axis=1).mean()
    together = 1.0 * (studies[:, None] == studies)
    parts = np.array([np.eye(len(maps)), np.diag(by_subject.diagonal()), together, by_subject])
    errors, seen = residual.T @ maps, residual.T @ parts @ residual
    errors = errors[:, np.linalg.norm(errors, axis=0) > 1e-7 * np.linalg.norm(maps, axis=0)]

    def deviance(logs: np.ndarray) -> float:
        root = np.linalg.cholesky(np.tensordot(np.exp(logs), seen, 1))
        squares = np.sum(linalg.solve_triangular(root, errors, lower=True) ** 2, axis=0)
        return float(len(root) * np.log(squares).mean() + 2 * np.log(root.diagonal()).sum())

    if not errors.size:
        return parts[0]
    found = optimize.minimize(deviance, np.zeros(len(parts)), bounds=[(-5, 5)] * len(parts))
    return np.tensordot(np.exp(found.x), parts, 1)
