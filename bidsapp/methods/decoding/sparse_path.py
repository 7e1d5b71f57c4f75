"""Following a sparse penalty from strong to weak, for all of a decoder's weight maps."""

from collections.abc import Callable

import numpy as np

from bidsapp.methods.decoding.base import Problem
from bidsapp.numerics.proximal import Penalty, ProximalSolver

# Predictions settle long before the map does, so fits on the way are rough.
ROUGH_TOL, ROUGH_ITERATIONS = 0.05, 100
NEGLIGIBLE_GAIN = 0.005
PATIENCE = 2
GOOD_SCORE = 0.5


def largest_slope(problem: Problem, columns: np.ndarray) -> float:
    """The least ℓ1 penalty at which no feature gets a weight."""
    targets, weights = problem.targets.problems(problem.rows, problem.loss)
    shares = weights / weights.sum()
    slopes = shares[:, None] * problem.loss.slope(np.zeros(targets.shape), targets)
    slopes -= np.outer(shares, slopes.sum(axis=0))
    return float(abs(columns @ slopes.astype(np.float32)).max()) or 1.0


def first_best(scores: np.ndarray) -> int:
    """The strongest penalty that scores about as well as any."""
    return int(np.argmax(scores >= scores.max() - NEGLIGIBLE_GAIN))


class SparsePath:
    """Warm-started fits of ``columns`` to the targets of the ``train`` samples."""

    def __init__(
        self,
        problem: Problem,
        columns: np.ndarray,
        train: np.ndarray,
        make_penalty: Callable[[], Penalty],
    ) -> None:
        self.targets, self.columns = problem.targets, columns
        design = columns.take(train, axis=1)
        self.means = design.mean(axis=1, keepdims=True)
        design -= self.means
        targets, sample_weights = problem.targets.problems(train, problem.loss)
        self.weights = np.zeros((targets.shape[1], len(columns)), np.float32)
        self.solvers = {
            row: ProximalSolver(design, target, sample_weights, problem.loss, make_penalty())
            for row, target in enumerate(targets.T.copy())
            if np.ptp(target)
        }

    @property
    def n_iter(self) -> int:
        return max(solver.n_iter for solver in self.solvers.values())

    def solve(self, alpha: float, tol: float, max_iter: int) -> bool:
        """Set ``weights`` to the fit at ``alpha``, and say whether all maps converged."""
        converged = True
        for row, solver in self.solvers.items():
            converged &= solver.solve(alpha, tol, max_iter)
            self.weights[row] = solver.current.weights
        return converged

    def follow(self, alphas: np.ndarray) -> None:
        """Fit roughly at each penalty in turn."""
        for alpha in alphas:
            self.solve(alpha, ROUGH_TOL, ROUGH_ITERATIONS)

    def held_out(self, alphas: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Decisions (n_alphas, n_test, n_maps). Once they stop improving, the last repeat."""
        samples = (self.columns.take(test, axis=1) - self.means).T
        decisions = np.empty((len(alphas), len(test), len(self.weights)))
        best, stalled = -np.inf, 0
        for index in range(len(alphas)):
            self.follow(alphas[index : index + 1])
            decisions[index:] = samples @ self.weights.T
            score = self.targets.explained(decisions[index], test)
            # A plateau at a poor score may end, once weights that cancel noise come in.
            margin = NEGLIGIBLE_GAIN if best > GOOD_SCORE else -NEGLIGIBLE_GAIN
            stalled = stalled + 1 if score < best + margin else 0
            if self.weights.any():
                best = max(best, score)
            if stalled == PATIENCE:
                break
        return decisions
