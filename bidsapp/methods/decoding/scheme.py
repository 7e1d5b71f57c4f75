"""Which samples are left out together, and which labels may be exchanged."""

from dataclasses import dataclass, replace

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
    cycles: tuple[np.ndarray, ...] = ()
    """Each stratum's samples in order of time, if labels are rotated in place of shuffled."""

    def keeping_order(self, coded: np.ndarray, times: np.ndarray) -> "Scheme":
        """Rotate the labels if successive ones are alike; ``coded`` has a row for each sample.

        A shuffle would break up their slow course, and so understate how well slow noise can
        match it by chance.
        """
        if self.units.max() + 1 < len(times):
            return self
        order = np.argsort(times, kind="stable")
        cycles = tuple(order[self.strata[order] == stratum] for stratum in np.unique(self.strata))
        centred = [coded[rows] - coded[rows].mean(axis=0) for rows in cycles]
        alike = sum(np.sum(own * np.roll(own, 1, axis=0)) for own in centred)
        # The mean and two standard errors of a serial correlation in a random order.
        limit = 2 / np.sqrt(coded.size) - len(cycles) / len(times)
        serial = alike > max(limit, 0) * sum(np.sum(own**2) for own in centred)
        return replace(self, cycles=cycles) if serial else self

    def in_order(self, parts: list[np.ndarray]) -> np.ndarray:
        """The folds' predictions, which have samples on the last axis, in the samples' order."""
        rows = np.concatenate([test for _, test in self.folds])
        return np.concatenate(parts, axis=-1)[..., np.argsort(rows)]

    def shuffles(self, count: int, random_state: RandomState) -> np.ndarray:
        """Indices of shape (count, n_samples): ``y[row]`` is one shuffle of the labels."""
        rng = np.random.default_rng(random_state)
        first = np.unique(self.units, return_index=True)[1]
        sources = np.empty((count, len(first)), np.int32)
        if self.cycles:
            for rows in self.cycles:
                steps = rng.integers(len(rows), size=(count, 1))
                sources[:, rows] = rows[(np.arange(len(rows)) + steps) % len(rows)]
            return sources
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
