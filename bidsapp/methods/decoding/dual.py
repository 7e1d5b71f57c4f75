"""Models with an ℓ2 penalty, solved from the Gram matrix of the samples."""

import numpy as np

from bidsapp.methods.decoding.kernels import Kernel
from bidsapp.methods.decoding.losses import LEAST_SQUARES, SmoothLoss

MAX_NEWTON_STEPS = 200


def dual_path(
    kernel: Kernel,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    loss: SmoothLoss,
    alphas: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Minimise Σ weight·loss + α‖w‖²/2 with a free intercept, for each α and each target.

    Parameters
    ----------
    kernel : Kernel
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
        centred = targets - targets.mean(axis=0)
        return np.stack([kernel.ridge(a, centred) for a in alphas / sample_weights[0]]), True
    duals, converged = np.zeros((len(alphas), *targets.shape)), True
    for column in np.flatnonzero(np.ptp(targets, axis=0)):
        newton = _Newton(kernel, targets[:, column].copy(), sample_weights, loss)
        for row, alpha in enumerate(alphas):
            converged &= newton.solve(alpha)
            duals[row, :, column] = newton.dual
    return duals, converged


class _Newton:
    """Newton's method on the samples at which the loss bends, with a line search."""

    def __init__(
        self, kernel: Kernel, targets: np.ndarray, weights: np.ndarray, loss: SmoothLoss
    ) -> None:
        self.kernel, self.targets, self.weights, self.loss = kernel, targets, weights, loss
        self.dual, self.decisions = np.zeros(len(targets)), np.zeros(len(targets))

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
        fitted, constant = self.kernel.solve(active, alpha / bends[active], sides).T
        intercept = fitted.sum() / constant.sum()
        dual[active] = fitted - intercept * constant
        return dual, self.kernel.times(dual) + intercept
