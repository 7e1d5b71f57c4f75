"""Finding each voxel's penalty with few exact validations.

Validating one penalty costs as much as the fit itself. The diagonal of the leave-one-out
error's quadratic form estimates it for all penalties at almost no cost, so exact errors are
only computed from the estimate's minimum, downhill.
"""

import math
from collections.abc import Sequence

import numpy as np
from array_api_compat import array_namespace, device

from bidsapp.numerics.device import Array, to_host
from bidsapp.numerics.ridge import LeaveGroupOut, LeaveOneOut, RidgeBasis, squared_norms

EXHAUSTIVE_SIZE = 100_000
"""Up to this many entries in the basis, every penalty is validated for every voxel."""

DOUBT = 4
"""Penalties within this many standard errors of the estimate's minimum are validated."""


def default_penalties(eigenvalues: np.ndarray) -> np.ndarray:
    """Half decades, from a fit that is barely shrunk to one that is almost the mean."""
    spanned = eigenvalues[(eigenvalues > 0) & np.isfinite(eigenvalues)].astype(float)
    if not len(spanned):
        return np.ones(1)
    exponents = np.arange(-3, np.log10(spanned.max() / spanned.mean()) + 2.5, 0.5)
    return spanned.mean() * 10**exponents


class PenaltySearch:
    """What the search needs of the features, prepared once for all chunks of voxels."""

    def __init__(self, basis: RidgeBasis, alphas: Array, groups: Sequence[Array] | None) -> None:
        """``alphas`` increase; ``groups`` holds the row numbers of each, or is ``None``."""
        xp = array_namespace(basis.vectors)
        n_samples, rank = basis.vectors.shape
        self.basis, self.alphas = basis, alphas
        self.exhaustive = n_samples * rank <= EXHAUSTIVE_SIZE
        single = LeaveOneOut(basis, alphas)
        self.folds = single if groups is None else LeaveGroupOut(basis, alphas, groups)
        squares, gains = basis.vectors**2, single.inflation**2
        self.inside = single.retained**2 * (gains @ squares)
        self.outside = gains @ (1 - xp.sum(squares, axis=1)) / max(n_samples - rank, 1)
        spread = to_host(xp.std(gains, axis=1) / xp.mean(gains, axis=1))
        self.margin = DOUBT * math.sqrt(2 / n_samples) * spread[:, None]
        self.lowest_start = 0
        if groups is not None:
            # Dependent samples flatter small penalties, where the error has no slope to follow.
            eigenvalues = to_host(basis.eigenvalues)
            flat = to_host(alphas) < np.median(eigenvalues[eigenvalues > 0]) / 10
            self.lowest_start = min(int(flat.sum()), len(flat) - 1)

    def __call__(self, targets: Array, projected: Array) -> tuple[np.ndarray, np.ndarray]:
        """The number of each target's penalty, and its held-out squared error."""
        estimates = self._estimates(targets, projected)
        numbers, columns = np.arange(len(estimates))[:, None], np.arange(estimates.shape[1])
        start = best = np.maximum(estimates.argmin(axis=0), self.lowest_start)
        errors, untried = np.full(estimates.shape, np.inf), np.ones(estimates.shape, bool)
        if isinstance(self.folds, LeaveOneOut) and not self.exhaustive:
            untried = estimates * (1 - self.margin) < (estimates * (1 + self.margin)).min(axis=0)
            settled = untried.sum(axis=0) <= 1
            errors[best[settled], columns[settled]] = estimates[best[settled], columns[settled]]
            untried[:, settled] = False
        reach = np.full(len(columns), len(errors) if self.exhaustive else 1)
        # The error over runs can have a second valley, which is entered from the top.
        top = (numbers == len(errors) - 1) & isinstance(self.folds, LeaveGroupOut)
        while (wanted := untried & (top | (abs(numbers - best) <= reach))).any():
            for number in np.flatnonzero(wanted.any(axis=1)):
                chosen = np.flatnonzero(wanted[number])
                errors[number, chosen] = self._errors(int(number), chosen, targets, projected)
            untried &= ~wanted
            best = errors.argmin(axis=0)
            # Where the estimate was far off, the error may be rough too: look past one bump.
            reach[abs(best - start) > 1] = 2
        return best, errors[best, columns]

    def _estimates(self, targets: Array, projected: Array) -> np.ndarray:
        estimates = self.inside @ projected**2
        if not self.basis.is_complete:
            unspanned = squared_norms(targets) - squared_norms(projected)
            estimates += self.outside[:, None] * abs(unspanned)
        return to_host(estimates)

    def _errors(
        self, number: int, columns: np.ndarray, targets: Array, projected: Array
    ) -> np.ndarray:
        xp = array_namespace(targets)
        if len(columns) < targets.shape[1]:
            chosen = xp.asarray(columns, device=device(targets))
            projected = xp.take(projected, chosen, axis=1)
            # A complete basis validates from the projection alone.
            targets = projected if self.basis.is_complete else xp.take(targets, chosen, axis=1)
        return to_host(self.folds.errors(number, targets, projected))
