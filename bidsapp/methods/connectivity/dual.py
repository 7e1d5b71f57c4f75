"""Sparse precision matrices by projected gradient ascent on the dual.

The problem is to minimise ``Σ_s w_s (tr(S_s K_s) - logdet K_s) + Σ_ij Λ_ij ‖K_·ij‖``, where the
norm runs over subjects; with one subject this is the graphical lasso. Its dual maximises
``Σ_s w_s (logdet(S_s + U_s / w_s) + p)`` over ``‖U_·ij‖ ≤ Λ_ij``. Every iterate is positive
definite however singular S is, and the duality gap bounds the distance to the optimum.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from bidsapp.methods.connectivity.measures import gaussian_loss
from bidsapp.numerics import spd

LINE_SEARCH_MEMORY = 10
MAX_BACKTRACKS = 20
# Near the optimum the gradient still improves when the objective no longer shows it. This many
# rounding errors for each region are therefore forgiven.
ROUNDING = 100
# Down to this duality gap per region, float32 does as well as float64 in less time.
FLOAT32_TOL = 2e-5
# Unless it stalls before: steps without a new least gap.
PATIENCE = 30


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

    def dual_value(self, dual: np.ndarray) -> float:
        """The dual objective; minus infinity outside its domain."""
        log_dets = list(map(spd.log_det, self.samples + dual / self.weights[:, None, None]))
        return float(self.weights @ log_dets) + len(self.penalty)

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
        return objective - self.dual_value(self.project(dual * self.weights[:, None, None]))


class Iterate(NamedTuple):
    """A dual point, its dense precisions, their duality gap and the next gradient step."""

    dual: np.ndarray
    precisions: np.ndarray
    gap: float
    step: np.ndarray

    def sparse(self, penalty: np.ndarray) -> np.ndarray:
        """The precisions, zero wherever the constraint does not bind."""
        binding = edge_norms(self.dual + self.step * self.precisions) > penalty
        return spd.symmetric(self.precisions) * (binding & binding.T) + 0.0


def _evaluate(
    samples: np.ndarray, weights: np.ndarray, dual: np.ndarray
) -> tuple[float, np.ndarray]:
    """`kernels.evaluate` by Cholesky factors: slower, but accurate however small the penalty."""
    size = math.isqrt(dual.shape[1])
    inverses, value = np.empty_like(dual), 0.0
    for s, weight in enumerate(weights):
        factor = spd.cholesky((samples[s] + dual[s] / weight).reshape(size, size))
        if factor is None:
            return -np.inf, inverses
        value += weight * spd.factor_log_det(factor)
        inverses[s] = spd.factor_inverse(factor).ravel()
    return value, inverses


def ascend(problem: Problem, start: np.ndarray, dtype: type) -> Iterator[Iterate]:
    """Barzilai-Borwein steps under a non-monotone line search, until rounding stops them."""
    from bidsapp.methods.connectivity import kernels  # Only sparse graphs pay to import Numba.

    shape, size = start.shape, len(problem.penalty)
    samples: np.ndarray = problem.samples.reshape(shape[0], -1).astype(dtype, order="C")
    dual: np.ndarray = start.reshape(shape[0], -1).astype(dtype, order="C")
    weights: np.ndarray = problem.weights.astype(dtype)
    penalty: np.ndarray = problem.penalty.ravel().astype(dtype)
    evaluate = kernels.evaluate if dtype is np.float32 else _evaluate
    slack = ROUNDING * size * float(np.finfo(dual.dtype).eps)
    value, gradient = evaluate(samples, weights, dual)
    if value == -np.inf:
        return
    recent = deque([value], maxlen=LINE_SEARCH_MEMORY)
    old, length = (dual, gradient), 1 / len(dual)
    for iteration in count():
        # The Hessian's diagonal evens out regions that are predicted well and badly.
        variances = 1 / (weights @ gradient[:, :: size + 1])
        metric = np.outer(variances, variances).ravel()
        moves, curvatures, changes, squares, products = kernels.edge_sums(dual, gradient, *old)
        if (curvature := float(curvatures.sum())) > 0:
            if iteration % 2:
                length = float(moves @ (1 / metric)) / curvature
            else:
                length = curvature / float(changes @ metric)
        elif iteration:
            return
        gap = float(penalty @ np.sqrt(squares) - products.sum())
        step = length * metric.reshape(size, size)
        yield Iterate(dual.reshape(shape), gradient.reshape(shape), gap, step)

        old = dual, gradient
        for _ in range(MAX_BACKTRACKS):
            dual = kernels.projected_step(*old, length * metric, penalty)
            value, gradient = evaluate(samples, weights, dual)
            if value > min(recent) - slack:
                break
            length /= 4
        else:
            return
        recent.append(value)


def _descend_gap(
    problem: Problem, start: np.ndarray, tol: float, max_iter: int, dtype: type
) -> Iterate | None:
    """An iterate within ``tol`` or as near as it gets; ``None`` if it cannot start."""
    best, found = None, 0
    for iteration, iterate in enumerate(islice(ascend(problem, start, dtype), max_iter)):
        if best is None or iterate.gap < best.gap:
            best, found = iterate, iteration
        if best.gap < tol or iteration > found + PATIENCE:
            break
    return best


def _restart(problem: Problem, rough: Iterate | None, start: np.ndarray) -> np.ndarray:
    """Where float64 takes over: at the float32 iterate, unless rounding made that worse."""
    if rough is None:
        return start
    lower = np.tril(rough.dual).astype(np.float64)
    return max(problem.project(lower + lower.swapaxes(1, 2)), start, key=problem.dual_value)


def approximate(problem: Problem, start: np.ndarray, tol: float, max_iter: int) -> Iterate | None:
    """A dense iterate within a loose ``tol``, in float32 where that suffices."""
    rough = _descend_gap(problem, start, tol, max_iter, np.float32)
    if rough is not None and rough.gap < tol:
        return rough
    return _descend_gap(problem, _restart(problem, rough, start), tol, max_iter, np.float64)


class Solution(NamedTuple):
    """Sparse positive-definite precisions, their duality gap and the dual point."""

    precisions: np.ndarray
    gap: float
    dual: np.ndarray


def solve(problem: Problem, tol: float, max_iter: int, start: np.ndarray | None = None) -> Solution:
    """Ascend until the sparse precisions themselves prove a duality gap under ``tol``."""
    start = problem.start() if start is None else start
    rough = _descend_gap(problem, start, FLOAT32_TOL * len(problem.penalty), max_iter, np.float32)
    start = _restart(problem, rough, start)
    iterate, threshold = None, tol / 5
    for iterate in islice(ascend(problem, start, np.float64), max_iter):
        if iterate.gap < threshold:
            precisions = iterate.sparse(problem.penalty)
            if (gap := problem.duality_gap(precisions)) < tol:
                return Solution(precisions, gap, iterate.dual)
            # The proof costs several steps, and its gap falls in step with the iterate's.
            threshold = iterate.gap * np.clip(3 * tol / gap, 0.1, 0.7)
    if iterate is None:
        raise ValueError("The penalty is too small for series that are this near to singular.")
    precisions = iterate.sparse(problem.penalty)
    # Far from the optimum, zeroing entries can break positive definiteness.
    if problem.objective(precisions) == np.inf:
        precisions = spd.symmetric(iterate.precisions)
    return Solution(precisions, problem.duality_gap(precisions), iterate.dual)
