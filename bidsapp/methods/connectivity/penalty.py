"""Choosing a sparsity penalty by held-out likelihood, and what the sparse estimators share."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.connectivity.dual import Problem, approximate, edge_norms
from bidsapp.methods.connectivity.measures import gaussian_loss, is_singular
from bidsapp.methods.connectivity.series import Fold, time_folds
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval

SPARSE_RANGES = {
    "alpha": Interval(0, strict=True, optional=True),
    "tol": Interval(0, strict=True),
    "max_iter": Interval(1, integer=True),
}
N_FOLDS = 4
# Four folds ask for a little less than halves do. Under this share of it, they are leaking.
LEAK_SHARE = 0.5
RATIO = 0.6
MIN_PENALTIES, MAX_PENALTIES = 4, 14
# Held-out losses of neighbouring penalties differ by far more than this gap per region.
PATH_TOL = 1e-3
PATH_MAX_ITER = 300


class Choice(NamedTuple):
    """A penalty for all the volumes, and the held-out loss that earned it."""

    alpha: float
    loss: float


def uniform_pattern(n_regions: int) -> np.ndarray:
    """Relative penalties that are equal on all edges."""
    return 1 - np.eye(n_regions)


def choose_over_time(
    subjects: Sequence[np.ndarray],
    weights: np.ndarray,
    patterns: Sequence[np.ndarray],
    mapper: Mapper = map,
) -> tuple[int, float]:
    """Which pattern, and what multiple of it, best predicts held-out stretches of the series.

    After a sharp filter or many confounds, three quarters of a series can span all of it. The
    held-out quarter then rewards ever smaller penalties, and the halves decide instead.
    """

    def choose(folds: Sequence[Fold], floors: Sequence[float]) -> list[Choice]:
        pairs = zip(patterns, floors, strict=True)
        return [choose_penalty(folds, weights, pattern, mapper, floor) for pattern, floor in pairs]

    folds, halves, floors = time_folds(subjects, N_FOLDS), [], [0.0] * len(patterns)
    if any(map(is_singular, folds[0].train)):
        halves = choose(time_folds(subjects, 2), floors)
        floors = [LEAK_SHARE * choice.alpha for choice in halves]
    choices = choose(folds, floors)
    if any(choice.alpha < floor for choice, floor in zip(choices, floors, strict=True)):
        choices = halves
    best = int(np.argmin([choice.loss for choice in choices]))
    return best, choices[best].alpha


def choose_penalty(
    folds: Sequence[Fold],
    weights: np.ndarray,
    pattern: np.ndarray,
    mapper: Mapper = map,
    floor: float = 0.0,
) -> Choice:
    """The multiple of ``pattern`` under which held-out volumes are most likely.

    Penalties fall from the one that empties the graph until the loss rises again or they pass
    ``floor``, so the small, slow ones are solved only where they matter.
    """
    strength = np.max([edge_norms(weights[:, None, None] * fold.train) for fold in folds], axis=0)
    alpha = largest = max(float(np.max(strength[pattern > 0] / pattern[pattern > 0])), 1e-6)
    duals = [Problem(fold.train, weights, alpha * pattern).start() for fold in folds]
    losses: list[float] = []
    while len(losses) < MAX_PENALTIES:
        score = partial(_score_fold, weights, alpha * pattern)
        results = list(mapper(score, list(zip(folds, duals, strict=True))))
        losses.append(float(np.mean([loss for loss, _ in results])))
        if len(losses) >= MIN_PENALTIES and (losses[-1] > min(losses) or alpha < floor):
            break
        # Between the last solution and the sample covariance, so positive definite and feasible.
        duals = [RATIO * dual for _, dual in results]
        alpha *= RATIO
    position, loss = _minimum(losses)
    # Sampling noise, and with it the best penalty, falls with the root of the number of volumes.
    all_volumes = np.sqrt(np.mean([fold.train_share for fold in folds])) if position else 1.0
    return Choice(float(largest * RATIO**position * all_volumes), loss)


def _score_fold(
    weights: np.ndarray, penalty: np.ndarray, item: tuple[Fold, np.ndarray]
) -> tuple[float, np.ndarray]:
    fold, start = item
    problem = Problem(fold.train, weights, penalty)
    iterate = approximate(problem, start, PATH_TOL * len(penalty), PATH_MAX_ITER)
    if iterate is None:
        return np.inf, start
    return float(weights @ list(map(gaussian_loss, iterate.precisions, fold.test))), iterate.dual


def _minimum(values: Sequence[float]) -> tuple[float, float]:
    """Position and height of the parabola's vertex through the least value and its neighbours."""
    best = int(np.argmin(values))
    if best in (0, len(values) - 1) or values[best + 1] == np.inf:
        return best, values[best]
    before, least, after = values[best - 1 : best + 2]
    offset = (before - after) / (2 * (before - 2 * least + after))
    return best + offset, least - (before - after) * offset / 4


def warn_unless_converged(gap: float, tol: float) -> None:
    """Emit a ``ConvergenceWarning`` for a duality gap above the tolerance."""
    if not gap < tol:
        warnings.warn(
            f"The sparse graph stopped at a duality gap of {gap:.2g}, above {tol:g}. "
            "Raise max_iter or the penalty.",
            ConvergenceWarning,
            stacklevel=3,
        )
