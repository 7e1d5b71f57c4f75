"""Ridge regression for many targets and penalties from one eigendecomposition.

Every function takes its array namespace from its inputs, so the same code runs on a GPU.
Targets are columns. The loss is ``‖y − Xw − b‖² + α‖w‖²``, as in scikit-learn's ``Ridge``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from array_api_compat import array_namespace, device

from bidsapp.numerics.device import Array


@dataclass(frozen=True, eq=False)
class RidgeBasis:
    """Orthonormal eigenvectors of the sample-by-sample kernel, with their eigenvalues.

    An intercept is the constant vector with an infinite eigenvalue, which no penalty shrinks.
    ``features`` are the training features less ``mean``; a basis made from a kernel has neither.
    """

    vectors: Array
    eigenvalues: Array
    features: Array = None
    mean: Array = None

    @property
    def is_complete(self) -> bool:
        """Whether the vectors span all samples, as they do in kernel form."""
        return bool(self.vectors.shape[0] == self.vectors.shape[1])

    def project(self, targets: Array) -> Array:
        """The coordinates of the targets in this basis."""
        return self.vectors.T @ targets

    def weights(self, projected: Array, alphas: Array | float) -> Array:
        """The solution in this basis, for one penalty or for one penalty per target.

        ``vectors @ weights`` are the dual coefficients.
        """
        xp = array_namespace(projected)
        # Directions that the features do not span would only amplify rounding errors.
        eigenvalues = xp.where(self.eigenvalues > 0, self.eigenvalues, math.inf)
        return projected / (eigenvalues[:, None] + alphas)

    def coefficients(self, weights: Array) -> Array:
        """The coefficients of the features, of shape (features, targets)."""
        return _product(self.features.T, self.vectors, weights)

    def scores(self, features: Array) -> Array:
        """The matrix that turns ``weights`` into predictions, less the mean, for new samples."""
        return _product(features - self.mean, self.features.T, self.vectors)

    def retained(self, alphas: Array) -> Array:
        """The share of each direction that stays in the residual, of shape (alphas, rank)."""
        return alphas[:, None] / (self.eigenvalues + alphas[:, None])


def _product(first: Array, second: Array, third: Array) -> Array:
    """``first @ second @ third`` in the cheaper order."""
    (a, b), (c, d) = first.shape, third.shape
    if a * c * (b + d) <= b * d * (a + c):
        return (first @ second) @ third
    return first @ (second @ third)


def decompose(features: Array, fit_intercept: bool = True) -> RidgeBasis:
    """The basis of a float32 or float64 feature matrix, in the cheaper of the two forms."""
    xp = array_namespace(features)
    n_samples, n_features = features.shape
    mean = xp.astype(xp.sum(features, axis=0, dtype=xp.float64) / n_samples, features.dtype)
    mean = mean if fit_intercept else xp.zeros_like(mean)
    centred = features - mean
    if n_features + fit_intercept >= n_samples:
        basis = decompose_kernel(centred @ centred.T, fit_intercept)
    else:
        basis = _decompose_primal(centred, fit_intercept)
    return replace(basis, features=centred, mean=mean)


def decompose_kernel(kernel: Array, fit_intercept: bool = False) -> RidgeBasis:
    """The basis of ``X @ X.T``. With an intercept, the kernel is centred here."""
    xp = array_namespace(kernel)
    dtype, matrix = kernel.dtype, xp.astype(kernel, xp.float64)
    if fit_intercept:
        matrix -= xp.mean(matrix, axis=0)
        matrix -= xp.mean(matrix, axis=1, keepdims=True)
        # This lifts the constant vector out of the null space, to be the last eigenvector.
        matrix += (2 * float(xp.linalg.trace(matrix)) or 1.0) / matrix.shape[0]
    eigenvalues, vectors = xp.linalg.eigh(matrix)
    largest = float(eigenvalues[-2 if fit_intercept and matrix.shape[0] > 1 else -1])
    eigenvalues = xp.where(eigenvalues > _rounding(kernel) * largest, eigenvalues, 0.0)
    if fit_intercept:
        eigenvalues[-1] = math.inf
    return RidgeBasis(xp.astype(vectors, dtype), xp.astype(eigenvalues, dtype))


def _rounding(matrix: Array) -> float:
    """The relative size below which an eigenvalue of ``matrix`` is rounding error."""
    return max(float(array_namespace(matrix).finfo(matrix.dtype).eps), 1e-13)


def _decompose_primal(centred: Array, fit_intercept: bool) -> RidgeBasis:
    xp = array_namespace(centred)
    precise = xp.astype(centred, xp.float64)
    if fit_intercept:
        precise -= xp.mean(precise, axis=0)
    eigenvalues, axes = xp.linalg.eigh(precise.T @ precise)
    first = int(xp.count_nonzero(eigenvalues <= _rounding(precise) * eigenvalues[-1]))
    eigenvalues = eigenvalues[first:]
    vectors = precise @ (axes[:, first:] / xp.sqrt(eigenvalues))
    if fit_intercept:
        constant = xp.ones_like(precise[:, :1]) / math.sqrt(precise.shape[0])
        vectors = xp.concat([vectors, constant], axis=1)
        eigenvalues = xp.concat([eigenvalues, xp.full_like(constant[0, :], math.inf)])
    return RidgeBasis(xp.astype(vectors, centred.dtype), xp.astype(eigenvalues, centred.dtype))


class LeaveOneOut:
    """Exact squared errors of leaving out each sample, with no refit. For independent samples."""

    def __init__(self, basis: RidgeBasis, alphas: Array) -> None:
        xp = array_namespace(basis.vectors)
        self.basis, self.retained = basis, basis.retained(alphas)
        squares = xp.astype(basis.vectors, xp.float64) ** 2
        unfitted = xp.astype(self.retained, xp.float64) @ squares.T
        if not basis.is_complete:
            unfitted += xp.clip(1 - xp.sum(squares, axis=1), min=0.0)
        self.inflation = xp.astype(1 / unfitted, basis.vectors.dtype)

    def residuals(self, index: int, targets: Array, projected: Array) -> Array:
        """Each sample less its prediction from the others, at penalty number ``index``."""
        fitted = _residuals(self.basis.vectors, self.retained[index, :], targets, projected)
        fitted *= self.inflation[index, :, None]
        return fitted

    def errors(self, index: int, targets: Array, projected: Array) -> Array:
        """The sum of the squared residuals of each target."""
        return squared_norms(self.residuals(index, targets, projected))


class LeaveGroupOut:
    """Exact squared errors of leaving out each group of samples, with no refit.

    The held-out residuals of a group are its training residuals times the inverse of its
    diagonal block of ``I − H``, where ``H`` is the hat matrix.
    """

    def __init__(self, basis: RidgeBasis, alphas: Array, groups: Sequence[Array]) -> None:
        """``groups`` holds the row numbers of each group."""
        self.basis, self.retained = basis, basis.retained(alphas)
        self.blocks = [self._block(rows) for rows in groups]

    def _block(self, rows: Array) -> tuple[Array, Array, Array, list[Array]]:
        xp = array_namespace(self.basis.vectors)
        dtype, span = self.basis.vectors.dtype, None
        vectors = xp.astype(xp.take(self.basis.vectors, rows, axis=0), xp.float64)
        if vectors.shape[0] > vectors.shape[1]:
            # Only the part of a long group that the features span depends on the penalty.
            span, vectors = xp.linalg.qr(vectors)
            span = xp.astype(span, dtype)
        outside = 0.0
        if not self.basis.is_complete:
            identity = xp.eye(vectors.shape[0], dtype=xp.float64, device=device(vectors))
            # The floor is for a feature that occurs in this group only.
            outside = identity * (1 + _rounding(self.basis.vectors)) - vectors @ vectors.T
        inverses = []
        for index in range(self.retained.shape[0]):
            scaled = vectors * xp.sqrt(xp.astype(self.retained[index, :], xp.float64))
            inverses.append(xp.astype(xp.linalg.inv(scaled @ scaled.T + outside), dtype))
        return rows, span, xp.astype(vectors, dtype), inverses

    def errors(self, index: int, targets: Array, projected: Array) -> Array:
        """The sum over groups of each target's squared error, at penalty number ``index``."""
        xp = array_namespace(targets)
        retained, total = self.retained[index, :, None], 0.0
        complete = self.basis.is_complete
        shrunk = projected * (retained if complete else retained - 1)
        for rows, span, vectors, inverses in self.blocks:
            residuals = vectors @ shrunk
            if not complete:
                observed = xp.take(targets, rows, axis=0)
                if span is not None:
                    total += squared_norms(observed)
                    observed = span.T @ observed
                    total -= squared_norms(observed)
                residuals += observed
            total += squared_norms(inverses[index] @ residuals)
        return total


def _residuals(vectors: Array, retained: Array, targets: Array, projected: Array) -> Array:
    if vectors.shape[0] == vectors.shape[1]:
        # Small penalties leave tiny residuals, which a subtraction would lose.
        return vectors @ (retained[:, None] * projected)
    return targets - vectors @ ((1 - retained[:, None]) * projected)


def squared_norms(columns: Array) -> Array:
    """The sum of squares of each column."""
    return array_namespace(columns).sum(columns * columns, axis=0)


def fit_ridge(
    features: Array,
    targets: Array,
    alphas: Sequence[float],
    groups: Sequence[Array] | None = None,
    per_target: bool = True,
) -> tuple[Array, Array, Array]:
    """Coefficients (features, targets), intercepts and penalties of a cross-validated ridge.

    The penalty has the least squared error when each of ``groups`` (arrays of row numbers), or
    else each sample, is left out: for each target, or without ``per_target`` for all together.
    """
    xp = array_namespace(features, targets)
    grid = xp.asarray(list(map(float, alphas)), dtype=features.dtype, device=device(features))
    basis, mean = decompose(features), xp.mean(targets, axis=0)
    centred = targets - mean
    projected = basis.project(centred)
    folds = LeaveOneOut(basis, grid) if groups is None else LeaveGroupOut(basis, grid, groups)
    errors = xp.stack([folds.errors(index, centred, projected) for index in range(len(alphas))])
    if not per_target:
        errors = xp.broadcast_to(xp.sum(errors, axis=1, keepdims=True), errors.shape)
    chosen = xp.take(grid, xp.argmin(errors, axis=0))
    coefficients = basis.coefficients(basis.weights(projected, chosen))
    return coefficients, mean - basis.mean @ coefficients, chosen
