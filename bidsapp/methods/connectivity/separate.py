"""A one-subject estimator in the place of a group's."""

from functools import partial
from typing import Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.connectivity.group import Inductive, Subjects, map_subjects
from bidsapp.methods.connectivity.series import each_subject
from bidsapp.methods.connectivity.subject import LedoitWolf, SubjectEstimator
from bidsapp.numerics.fanout import Mapper


class Separately(Inductive):
    """Each subject on its own, so that such estimates can be compared with a group's.

    Parameters
    ----------
    estimator : SubjectEstimator, optional
        `LedoitWolf` by default.
    """

    def __init__(self, estimator: SubjectEstimator | None = None) -> None:
        self.estimator = estimator

    def fit(self, subjects: Subjects, y: None = None, *, mapper: Mapper = map) -> Self:
        """Check the series. Nothing but their number of regions is learned from the group."""
        for series in each_subject(subjects):
            self.n_regions_ = series.shape[1]
        return self

    def transform(self, subjects: Subjects, *, mapper: Mapper = map) -> np.ndarray:
        """Covariances in the units of each subject's series, subjects first."""
        check_is_fitted(self)
        series = each_subject(subjects, self.n_regions_)
        estimate = partial(_estimate, self.estimator or LedoitWolf())
        return map_subjects(estimate, series, len(subjects), mapper)


def _estimate(estimator: SubjectEstimator, series: np.ndarray) -> np.ndarray:
    return clone(estimator).fit(series).covariance_in_units()
