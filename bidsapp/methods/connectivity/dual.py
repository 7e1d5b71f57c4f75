"""Sparse precision matrices by projected gradient ascent on the dual.

The problem is to minimise ``Σ_s w_s (tr(S_s K_s) - logdet K_s) + Σ_ij Λ_ij ‖K_·ij‖``, where the
norm runs over subjects; with one subject this is the graphical lasso. Its dual maximises
``Σ_s w_s (logdet(S_s + U_s / w_s) + p)`` over ``‖U_·ij‖ ≤ Λ_ij``. Every iterate is positive
definite however singular S is, and the duality gap bounds the distance to the optimum.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsapp.methods.connectivity.measures import gaussian_loss
from bidsapp.numerics import spd

LINE_SEARCH_MEMORY = 10
MAX_HALVINGS = 40
CERTIFICATE_PERIOD = 5


def edge_norms(matrices: np.ndarray) -> np.ndarray:
    """The Euclidean norm of each entry across subjects."""
    if len(matrices) == 1:
        return np.abs(matrices[0])
    return np.sqrt(np.einsum("sij,sij->ij", matrices, matrices))


@dataclass(frozen=True)
class Problem:
    """Covariances (subjects first), weights that sum to 1, and penalties with a zero diagonal."""

    samples: np.ndarray
    weights: np.ndarray
    penalty: np.ndarray

    def project(self, dual: np.ndarray) -> np.ndarray:
        """Move ``dual``, in place, to the nearest point that meets the constraints."""
        dual *= self.penalty / np.maximum(edge_norms(dual), self.penalty + 1e-300)
        return dual

    def start(self) -> np.ndarray:
        """A feasible point: every covariance shrunk toward its diagonal as far as allowed."""
        dual = -self.weights[:, None, None] * self.samples * (self.penalty > 0)
        return dual / max(1.0, np.max(edge_norms(dual) / (self.penalty + 1e-300)))

    def dual_value(self, dual: np.ndarray) -> tuple[float, list[np.ndarray]]:
        """The dual objective and Cholesky factors; minus infinity outside its domain."""
        value, factors = float(len(self.penalty)), []
        for sample, weight, shift in zip(self.samples, self.weights, dual, strict=True):
            factor = spd.cholesky(sample + shift * (1 / weight))
            if factor is None:
                return -np.inf, []
            value += weight * spd.factor_log_det(factor)
            factors.append(factor)
        return value, factors

    def objective(self, precisions: np.ndarray) -> float:
        """The penalised loss."""
        losses = list(map(gaussian_loss, precisions, self.samples))
        return float(self.weights @ losses + np.vdot(self.penalty, edge_norms(precisions)))

    def duality_gap(self, precisions: np.ndarray) -> float:
        """A bound on the objective's excess that anyone can check from the precisions alone."""
        objective = self.objective(precisions)
        if objective == np.inf:
            return objective
        dual = np.array(list(map(spd.inverse, precisions))) - self.samples
        return objective - self.dual_value(self.project(dual * self.weights[:, None, None]))[0]


class Iterate(NamedTuple):
    """A dual point, its dense precisions, their duality gap and the next gradient step."""

    dual: np.ndarray
    precisions: np.ndarray
    gap: float
    step: np.ndarray

    def sparse(self, penalty: np.ndarray) -> np.ndarray:
        """The precisions, zero wherever the constraint does not bind."""
        binding = edge_norms(self.dual + self.step * self.precisions) > penalty
        return np.where(binding, self.precisions, 0.0)


def ascend(problem: Problem, dual: np.ndarray, max_iter: int) -> Iterator[Iterate]:
    """Barzilai-Borwein steps under a non-monotone line search, from a feasible ``dual``."""
    value, factors = problem.dual_value(dual)
    precisions = _inverses(factors)
    recent = deque([value], maxlen=LINE_SEARCH_MEMORY)
    length = 1 / len(dual)
    for iteration in range(max_iter):
        # The Hessian's diagonal evens out regions that are predicted well and badly.
        variances = 1 / (problem.weights @ precisions.diagonal(axis1=1, axis2=2))
        metric = np.outer(variances, variances)
        step = length * metric
        gap = np.vdot(problem.penalty, edge_norms(precisions)) - np.vdot(dual, precisions)
        yield Iterate(dual, precisions, float(gap), step)

        move = problem.project(dual + step * precisions)
        move -= dual
        slope = np.vdot(move, precisions)
        for _ in range(MAX_HALVINGS):
            trial = dual + move
            value, factors = problem.dual_value(trial)
            if value >= min(recent) + 1e-4 * slope:
                break
            move /= 2
            slope /= 2
        else:
            return
        recent.append(value)
        dual, previous, precisions = trial, precisions, _inverses(factors)
        change = previous - precisions
        curvature = np.vdot(move, change)
        if curvature <= 0:
            return
        if iteration % 2:
            length = np.vdot(move, move / metric) / curvature
        else:
            length = curvature / np.vdot(change, change * metric)


def _inverses(factors: list[np.ndarray]) -> np.ndarray:
    inverses = np.empty((len(factors), *factors[0].shape))
    for index, factor in enumerate(factors):
        inverses[index] = spd.factor_inverse(factor)
    return inverses


def approximate(problem: Problem, start: np.ndarray, tol: float, max_iter: int) -> Iterate:
    """The first iterate whose dense precisions are within ``tol``: enough to score a penalty."""
    for iterate in ascend(problem, start, max_iter):
        if iterate.gap < tol:
            break
    return iterate


class Solution(NamedTuple):
    """Sparse positive-definite precisions, their duality gap and the dual point."""

    precisions: np.ndarray
    gap: float
    dual: np.ndarray


def solve(problem: Problem, tol: float, max_iter: int, start: np.ndarray | None = None) -> Solution:
    """Ascend until the sparse precisions themselves prove a duality gap under ``tol``."""
    next_check = 0
    start = problem.start() if start is None else start
    for iteration, iterate in enumerate(ascend(problem, start, max_iter)):
        if iterate.gap < tol and iteration >= next_check:
            precisions = iterate.sparse(problem.penalty)
            if (gap := problem.duality_gap(precisions)) < tol:
                return Solution(precisions, gap, iterate.dual)
            next_check = iteration + CERTIFICATE_PERIOD
    precisions = iterate.sparse(problem.penalty)
    # Far from the optimum, zeroing entries can break positive definiteness.
    if problem.objective(precisions) == np.inf:
        precisions = iterate.precisions
    return Solution(precisions, problem.duality_gap(precisions), iterate.dual)
