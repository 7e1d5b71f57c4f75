"""Accelerated proximal gradient descent (FISTA) for a linear model with any loss and penalty."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bidsapp.numerics.jit import kernel


class Loss(Protocol):
    """A smooth convex function of each sample's decision value."""

    @property
    def curvature(self) -> float:
        """A bound on the second derivative."""

    def value(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The loss of each sample."""

    def slope(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Its first derivative."""


class Penalty(Protocol):
    """A convex function of the weights: a quadratic form ½wᵀQw plus a part with a prox."""

    def quadratic(self, weights: np.ndarray) -> np.ndarray | None:
        """Qw, or None where there is no such part."""

    def prox(
        self, point: np.ndarray, step: float, accuracy: float
    ) -> tuple[np.ndarray, float, float]:
        """The minimiser of ½‖w − point‖² + step·Ω(w), Ω there, and the duality gap left.

        An iterative prox aims at a gap under ``accuracy``.
        """


@dataclass
class Iterate:
    """Weights and intercept, with what is linear in them and so need not be recomputed."""

    weights: np.ndarray
    intercept: float
    decisions: np.ndarray
    quadratic: np.ndarray | None

    def beyond(self, previous: "Iterate", momentum: float) -> "Iterate":
        """The point that lies further along the step from ``previous``."""
        pairs = zip(vars(self).values(), vars(previous).values(), strict=True)
        moved: list = [now if now is None else now + momentum * (now - old) for now, old in pairs]
        return Iterate(*moved)


class ProximalSolver:
    """Minimise the weighted mean loss plus α times the penalty; the intercept is free.

    Each call of :meth:`solve` starts from the last one's solution, so a path over decreasing α
    is a loop. The step grows and backtracks, and momentum restarts when the objective rises.

    Parameters
    ----------
    columns : ndarray of shape (n_features, n_samples)
        The transposed design in float32, centred over the samples.
    targets, sample_weights : ndarray of shape (n_samples,)
    loss : Loss
    penalty : Penalty
    """

    def __init__(
        self,
        columns: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray,
        loss: Loss,
        penalty: Penalty,
    ) -> None:
        self.columns = np.ascontiguousarray(columns, np.float32)
        self.targets, self.shares = targets, sample_weights / sample_weights.sum()
        self.loss, self.penalty = loss, penalty
        self.lipschitz = loss.curvature
        self.current = self._iterate(np.zeros(len(columns), np.float32), 0.0)
        self.objective, self.n_iter = np.inf, 0

    def solve(self, alpha: float, tol: float, max_iter: int) -> bool:
        """Move ``current`` to the optimum, and say whether it was reached.

        It is reached when the length of the last gradient step times that of the weights,
        which estimates the distance in objective from above, is under ``tol`` of the objective.
        """
        alpha, ahead, speed, progress = float(alpha), self.current, 1.0, np.inf
        self.objective = np.inf
        for _ in range(max_iter):
            self.n_iter += 1
            new, objective, progress, excess = self._step(ahead, alpha, progress)
            if objective > self.objective:
                speed = 1.0
            next_speed = (1 + (1 + 4 * speed**2) ** 0.5) / 2
            ahead = new.beyond(self.current, (speed - 1) / next_speed)
            self.current, self.objective, speed = new, objective, next_speed
            if excess <= tol * objective:
                return True
        return False

    def _iterate(self, weights: np.ndarray, intercept: float) -> Iterate:
        decisions = _decide(self.columns, weights).astype(float) + intercept
        return Iterate(weights, intercept, decisions, self.penalty.quadratic(weights))

    def _step(
        self, start: Iterate, alpha: float, progress: float
    ) -> tuple[Iterate, float, float, float]:
        """The next iterate, its objective, the progress made and the estimated excess."""
        slopes = self.shares * self.loss.slope(start.decisions, self.targets)
        fit = self.shares @ self.loss.value(start.decisions, self.targets)
        gradient = self.columns @ slopes.astype(np.float32)
        if start.quadratic is not None:
            gradient += alpha * start.quadratic
        # Twice the intercept's own curvature leaves room for its coupling with the weights.
        shift = -float(slopes.sum()) / (2 * self.loss.curvature)
        intercept_progress = self.loss.curvature * shift**2
        self.lipschitz *= 0.9
        while True:
            step = 1 / self.lipschitz
            point = start.weights - step * gradient
            weights, penalty, gap = self.penalty.prox(point, alpha * step, progress * step)
            new = self._iterate(weights, start.intercept + shift)
            new_fit = self.shares @ self.loss.value(new.decisions, self.targets)
            move = weights - start.weights
            length = float(move @ move)
            bend = new_fit - fit - slopes @ (new.decisions - start.decisions)
            if new.quadratic is not None and start.quadratic is not None:
                bend += alpha / 2 * float(move @ (new.quadratic - start.quadratic))
                penalty += float(weights @ new.quadratic) / 2
            made = self.lipschitz / 2 * length + intercept_progress
            # The last term is the rounding error of decisions computed in float32.
            if not bend > made + 1e-11 * fit:
                break
            self.lipschitz = max(2 * self.lipschitz, bend / (length + 1e-30))
        reach = (length * float(weights @ weights)) ** 0.5
        excess = self.lipschitz * (reach + gap) + 1e3 * intercept_progress
        return new, float(new_fit + alpha * penalty), made, excess


@kernel
def _decide(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``weights @ columns``, skipping the many weights that are zero."""
    decisions = np.zeros(columns.shape[1], np.float32)
    for feature in range(len(weights)):
        weight = weights[feature]
        if weight != 0:
            for sample in range(len(decisions)):
                decisions[sample] += weight * columns[feature, sample]
    return decisions
