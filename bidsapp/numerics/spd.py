"""Symmetric positive-definite matrices: factors, matrix functions and the geometric mean."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bidsapp.numerics.fanout import Mapper, chunks

MATRICES_PER_TASK = 16


def cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The lower Cholesky factor, or ``None`` if the matrix is not positive definite."""
    # The transpose of a symmetric matrix is itself, already in LAPACK's order.
    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed else factor


def factor_log_det(factor: np.ndarray) -> float:
    """The log-determinant of the matrix whose Cholesky factor is given."""
    return 2 * float(np.log(factor.diagonal()).sum())


def factor_inverse(factor: np.ndarray) -> np.ndarray:
    """The inverse of the matrix whose lower Cholesky factor is given."""
    root = lapack.dtrtri(factor, lower=True)[0]
    return root.T @ root


def log_det(matrix: np.ndarray) -> float:
    """The log-determinant; minus infinity if the matrix is not positive definite."""
    factor = cholesky(matrix)
    return -np.inf if factor is None else factor_log_det(factor)


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse, exactly symmetric. Raises ``LinAlgError`` unless positive definite."""
    return factor_inverse(np.linalg.cholesky(matrix))


def map_eigenvalues(function: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray) -> np.ndarray:
    """A function of a symmetric matrix, such as its logarithm for ``np.log``."""
    values, vectors = np.linalg.eigh(matrix)
    return symmetric((vectors * function(values)) @ vectors.T)


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """A real power of a positive-definite matrix."""
    return map_eigenvalues(lambda values: values**exponent, matrix)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """The symmetric part, which rounding leaves out of products such as ``A @ S @ A``."""
    return (matrix + matrix.swapaxes(-1, -2)) / 2


def unit_diagonal(matrix: np.ndarray) -> np.ndarray:
    """Rescale rows and columns to a diagonal of ones, as from covariance to correlation."""
    scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    return matrix / (scale[..., :, None] * scale[..., None, :])


def to_vector(matrix: np.ndarray) -> np.ndarray:
    """The lower triangle with its diagonal over √2, so that sampling noise is equal throughout."""
    rows, columns = np.tril_indices(matrix.shape[-1])
    return matrix[..., rows, columns] * np.where(rows == columns, np.sqrt(0.5), 1.0)


def from_vector(vector: np.ndarray) -> np.ndarray:
    """The symmetric matrix that `to_vector` maps to ``vector``."""
    size = int(np.sqrt(2 * vector.shape[-1]))
    rows, columns = np.tril_indices(size)
    matrix = np.empty((*vector.shape[:-1], size, size))
    values = vector * np.where(rows == columns, np.sqrt(2.0), 1.0)
    matrix[..., rows, columns] = matrix[..., columns, rows] = values
    return matrix


def tangent_vectors(whitening: np.ndarray, matrices: Iterable[np.ndarray]) -> np.ndarray:
    """The vectorised logarithm of ``whitening @ matrix @ whitening.T`` for each matrix."""
    logarithms = (map_eigenvalues(np.log, whitening @ matrix @ whitening.T) for matrix in matrices)
    return np.array([to_vector(logarithm) for logarithm in logarithms])


class GeometricMean(NamedTuple):
    """The mean, each matrix's tangent vector at it, and whether the tolerance was reached."""

    mean: np.ndarray
    vectors: np.ndarray
    converged: bool


def geometric_mean(
    matrices: np.ndarray, tol: float = 1e-5, max_iter: int = 50, *, mapper: Mapper = map
) -> GeometricMean:
    """The Riemannian mean, by gradient steps of Barzilai-Borwein length.

    It stops when the root mean square of the mean logarithm's entries is under ``tol``.
    """
    count, size, _ = matrices.shape
    pieces = chunks(count, MATRICES_PER_TASK)
    vectors = np.empty((count, size * (size + 1) // 2))
    # Moving the whitening along with the mean keeps successive gradients in one frame.
    whitening = power(matrices.mean(axis=0), -0.5)
    step, previous, converged = 1.0, None, False
    for iteration in range(1, max_iter + 1):
        results = mapper(partial(tangent_vectors, whitening), [matrices[at] for at in pieces])
        for at, result in zip(pieces, results, strict=True):
            vectors[at] = result
        gradient = from_vector(vectors.mean(axis=0))
        converged = bool(np.linalg.norm(gradient) < tol * size)
        if converged or iteration == max_iter:
            break
        if previous is not None:
            change = previous - gradient
            step = min(1.0, abs(step * np.vdot(previous, change) / np.vdot(change, change)))
        whitening = map_eigenvalues(np.exp, -step / 2 * gradient) @ whitening
        previous = gradient
    mean = inverse(whitening.T @ whitening)
    rotation = whitening @ power(mean, 0.5)
    for vector in vectors:
        vector[:] = to_vector(rotation.T @ from_vector(vector) @ rotation)
    return GeometricMean(mean, vectors, converged)
