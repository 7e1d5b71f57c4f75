"""What the estimators of a group share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.base import Estimator
from bidsapp.methods.connectivity.series import check_series
from bidsapp.numerics.fanout import Mapper

Subjects = Sequence[ArrayLike]
SUBJECTS_IN_FLIGHT = 64


class GroupEstimator(Estimator):
    """An estimator of several subjects' connectomes."""

    def fit(self, subjects: Subjects, y: None = None, *, mapper: Mapper = map) -> Self:
        """Learn from a sequence, perhaps lazy, of volumes-by-regions arrays."""
        raise NotImplementedError

    def fit_transform(
        self, subjects: Subjects, y: None = None, *, mapper: Mapper = map
    ) -> np.ndarray:
        """Fit, and return covariances in the units of each subject's series, subjects first."""
        raise NotImplementedError


class Inductive(GroupEstimator):
    """An estimator that learns a population and then applies it to any subject."""

    def transform(self, subjects: Subjects, *, mapper: Mapper = map) -> np.ndarray:
        """Covariances in the units of each subject's series, subjects first."""
        raise NotImplementedError

    def fit_transform(
        self, subjects: Subjects, y: None = None, *, mapper: Mapper = map
    ) -> np.ndarray:
        """Fit, and return covariances in the units of each subject's series, subjects first."""
        return self.fit(subjects, mapper=mapper).transform(subjects, mapper=mapper)


def tuning_subjects(subjects: Subjects, at_most: int = 40) -> list[np.ndarray]:
    """The series of evenly spaced subjects, enough of them to settle a few settings."""
    step = -(-len(subjects) // at_most)
    return [check_series(subjects[index]) for index in range(0, len(subjects), step)]


def map_subjects(
    function: Callable[[Any], np.ndarray], items: Iterable[Any], count: int, mapper: Mapper
) -> np.ndarray:
    """Stack ``count`` results, holding only a few items at once even if the mapper is eager."""
    remaining = iter(items)
    stack, filled = np.empty(0), 0
    while batch := list(islice(remaining, SUBJECTS_IN_FLIGHT)):
        for result in mapper(function, batch):
            if not filled:
                stack = np.empty((count, *result.shape), result.dtype)
            stack[filled] = result
            filled += 1
    return stack
