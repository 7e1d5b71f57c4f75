"""Comparing estimators on volumes that they have not seen."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bidsapp.methods.connectivity import measures
from bidsapp.methods.connectivity.group import SUBJECTS_IN_FLIGHT, GroupEstimator, Subjects
from bidsapp.methods.connectivity.series import LazyMap, check_series, pearson, standardize
from bidsapp.numerics import spd
from bidsapp.numerics.fanout import Mapper, chunks

# The volumes between the two halves are left out, since filtering ties neighbours together.
HALF_SHARE = 0.475


class HeldOutScores(NamedTuple):
    """One value for each subject."""

    log_likelihood: np.ndarray
    """Of the second half, per volume and region, under the estimate from the first."""
    density: np.ndarray
    """The share of pairs with a direct connection in that estimate."""
    identified: np.ndarray
    """Whether, of everyone's estimates, the subject's own is best for its second half."""


def score_halves(
    estimator: GroupEstimator, subjects: Subjects, *, mapper: Mapper = map
) -> HeldOutScores:
    """Fit ``estimator`` to every subject's first half, and score it on the second halves."""
    estimates = estimator.fit_transform(LazyMap(partial(_half, False), subjects), mapper=mapper)
    densities = np.array(list(map(measures.density, estimates)))
    log_dets = np.array(list(map(spd.log_det, estimates)))
    for estimate in estimates:
        estimate[:] = spd.inverse(estimate)
    precisions = estimates.reshape(len(estimates), -1)
    scores = np.empty((len(subjects), len(subjects)))
    for at in chunks(len(subjects), SUBJECTS_IN_FLIGHT):
        samples = [pearson(_half(True, subjects[i])).ravel() for i in range(at.start, at.stop)]
        scores[at] = -(np.array(samples) @ precisions.T + log_dets) / (2 * estimates.shape[1])
    own = scores.diagonal().copy()
    np.fill_diagonal(scores, -np.inf)
    return HeldOutScores(own, densities, own > scores.max(axis=1) + 1e-12)


def _half(second: bool, subject: ArrayLike) -> np.ndarray:
    series = np.asarray(subject)
    length = int(HALF_SHARE * len(series))
    return standardize(check_series(series[-length:] if second else series[:length], "A half"))
