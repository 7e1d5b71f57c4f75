"""Models with an ℓ2 penalty, solved from the Gram matrix of the samples."""

import numpy as np
from scipy.linalg.lapack import dposv

from bidsapp.methods.decoding.losses import LEAST_SQUARES, SmoothLoss
from bidsapp.numerics.ridge import decompose_kernel

MAX_NEWTON_STEPS = 200


def centred_gram(gram: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Inner products of all samples with the training ones, about the training mean."""
    columns = gram[:, train].astype(float)
    columns -= columns.mean(axis=1, keepdims=True)
    return columns - columns[train].mean(axis=0)


def dual_path(
    gram: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    loss: SmoothLoss,
    alphas: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Minimise Σ weight·loss + α‖w‖²/2 with a free intercept, for each α and each target.

    Parameters
    ----------
    gram : ndarray of shape (n_samples, n_samples)
        XXᵀ for centred X.
    targets : ndarray of shape (n_samples, n_targets)
        A constant column gets zero weights.
    sample_weights : ndarray of shape (n_samples,)
    loss : SmoothLoss
    alphas : ndarray of shape (n_alphas,)
        Positive and decreasing: each solution starts the next.

    Returns
    -------
    duals : ndarray of shape (n_alphas, n_samples, n_targets)
        The weights are w = Xᵀ·dual. Duals sum to zero over the samples.
    converged : bool
    """
    if loss == LEAST_SQUARES and not np.ptp(sample_weights):
        return _ridge_path(gram, targets - targets.mean(axis=0), alphas / sample_weights[0]), True
    duals, converged = np.zeros((len(alphas), *targets.shape)), True
    for column in np.flatnonzero(np.ptp(targets, axis=0)):
        newton = _Newton(gram, targets[:, column].copy(), sample_weights, loss)
        for row, alpha in enumerate(alphas):
            converged &= newton.solve(alpha)
            duals[row, :, column] = newton.dual
    return duals, converged


def _ridge_path(gram: np.ndarray, targets: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    # An eigendecomposition costs about as much as ten Cholesky factorisations.
    if len(alphas) < 10:
        return np.stack([_solve(gram.copy(), alpha, targets) for alpha in alphas])
    basis = decompose_kernel(gram)
    projected = basis.project(targets)
    return np.stack([basis.vectors @ basis.weights(projected, float(alpha)) for alpha in alphas])


def _solve(matrix: np.ndarray, diagonal: np.ndarray | float, sides: np.ndarray) -> np.ndarray:
    """Solve with ``diagonal`` added to a positive semi-definite ``matrix``, which is spoilt."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    _, solution, failure = dposv(matrix.T, sides, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The penalty is too small for the precision of the data.")
    return solution


class _Newton:
    """Newton's method on the samples at which the loss bends, with a line search."""

    def __init__(
        self, gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, loss: SmoothLoss
    ) -> None:
        self.gram, self.targets, self.weights, self.loss = gram, targets, weights, loss
        self.dual, self.decisions = np.zeros(len(gram)), np.zeros(len(gram))

    def solve(self, alpha: float) -> bool:
        objective = self._objective(self.dual, self.decisions, alpha)
        slopes = self.weights * self.loss.slope(self.decisions, self.targets)
        for _ in range(MAX_NEWTON_STEPS):
            dual, decisions = self._quadratic_optimum(slopes, alpha)
            for _ in range(40):
                new_objective = self._objective(dual, decisions, alpha)
                if new_objective <= objective * (1 + 1e-12):
                    break
                dual, decisions = (dual + self.dual) / 2, (decisions + self.decisions) / 2
            self.dual, self.decisions, objective = dual, decisions, new_objective
            slopes = self.weights * self.loss.slope(decisions, self.targets)
            # At the optimum each dual is minus its sample's slope over α.
            if abs(alpha * dual + slopes).max() <= 1e-3 * abs(slopes).max():
                return True
        return False

    def _objective(self, dual: np.ndarray, decisions: np.ndarray, alpha: float) -> float:
        # The intercept drops out of the last product, as the duals sum to zero.
        fit = self.weights @ self.loss.value(decisions, self.targets)
        return float(fit + alpha / 2 * dual @ decisions)

    def _quadratic_optimum(self, slopes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        bends = self.weights * self.loss.bend(self.decisions, self.targets)
        active, dual = np.flatnonzero(bends), np.zeros(len(bends))
        if not len(active):
            return dual, dual.copy()
        sides = np.ones((len(active), 2), order="F")
        sides[:, 0] = self.decisions[active] - slopes[active] / bends[active]
        rows = self.gram[active]
        fitted, constant = _solve(rows.take(active, axis=1), alpha / bends[active], sides).T
        intercept = fitted.sum() / constant.sum()
        dual[active] = fitted - intercept * constant
        return dual, dual[active] @ rows + intercept
