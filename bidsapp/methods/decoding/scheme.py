"""Which samples are left out together, and which labels may be exchanged."""

from dataclasses import dataclass

import numpy as np

from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.splits import Fold, balanced_folds, block_folds, group_folds

N_BLOCKS = 5
MOST_BALANCED_FOLDS = 10
# A correlation within a fold needs several values.
VALUES_PER_FOLD = 5


@dataclass(frozen=True)
class Scheme:
    """Outer folds, in which each sample is tested once.

    Under the null hypothesis, the labels of ``units`` are exchangeable within ``strata``.
    Both have a number for each sample.
    """

    folds: list[Fold]
    units: np.ndarray
    strata: np.ndarray

    def shuffles(self, count: int, random_state: RandomState) -> np.ndarray:
        """Indices of shape (count, n_samples): ``y[row]`` is one shuffle of the labels."""
        rng = np.random.default_rng(random_state)
        first = np.unique(self.units, return_index=True)[1]
        sources = np.empty((count, len(first)), np.int32)
        for stratum in np.unique(self.strata):
            members = np.flatnonzero(self.strata[first] == stratum)
            sources[:, members] = rng.permuted(np.tile(first[members], (count, 1)), axis=1)
        return sources[:, self.units]


def fold_numbers(folds: list[Fold]) -> np.ndarray:
    """The fold in which each sample is tested."""
    numbers = np.empty(sum(len(test) for _, test in folds), int)
    for number, (_, test) in enumerate(folds):
        numbers[test] = number
    return numbers


def plan_scheme(
    values: np.ndarray,
    classes: bool,
    groups: np.ndarray,
    times: np.ndarray | None,
    gap: float,
    max_folds: int,
    random_state: RandomState,
) -> Scheme:
    """The scheme for labels ``values`` and ``groups`` that are numbered from zero."""
    samples = np.arange(len(values))
    if not groups.any():
        if times is None:
            raise ValueError(
                "All samples are in one group, so none can be left out. Give their times, to "
                "leave out contiguous blocks, or no groups if they are independent."
            )
        folds = block_folds(times, min(N_BLOCKS, max_folds), gap)
        return Scheme(folds, samples, fold_numbers(folds))
    own = values[np.unique(groups, return_index=True)[1]]
    if np.any(own[groups] != values):
        return Scheme(group_folds(groups, max_folds), samples, groups)
    # With one label for each group, leaving out single groups would tilt the rest against it.
    most = np.bincount(own).min() if classes else len(own) // VALUES_PER_FOLD
    n_folds = max(2, min(int(most), max_folds, MOST_BALANCED_FOLDS))
    folds = balanced_folds(groups, values, n_folds, np.random.default_rng(random_state))
    return Scheme(folds, groups, fold_numbers(folds))


def without_covariates(
    data: np.ndarray, covariates: np.ndarray | None, train: np.ndarray
) -> np.ndarray:
    """All rows of ``data``, less what the covariates predict by a fit to the training rows."""
    if covariates is None:
        return data
    centred = covariates - covariates[train].mean(axis=0)
    centred /= np.where(np.ptp(centred[train], axis=0), centred[train].std(axis=0), np.inf)
    slopes = np.linalg.pinv(centred[train], rcond=1e-8).astype(data.dtype) @ data[train]
    return data - centred.astype(data.dtype) @ slopes
