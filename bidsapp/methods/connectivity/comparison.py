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
    """Whether, of everyone's estimates, the subject's own is most like its second half.

    Likeness is the correlation over edges, once the group's mean is removed from both halves.
    """


def score_halves(
    estimator: GroupEstimator, subjects: Subjects, *, mapper: Mapper = map
) -> HeldOutScores:
    """Fit ``estimator`` to every subject's first half, and score it on the second halves."""
    estimates = estimator.fit_transform(LazyMap(partial(_half, False), subjects), mapper=mapper)
    count = len(estimates)
    densities = np.array(list(map(measures.density, estimates)))
    fingerprints = _fingerprints(estimates)
    likelihoods, likeness = np.empty(count), np.empty((count, count))
    for at in chunks(count, SUBJECTS_IN_FLIGHT):
        samples = [pearson(_half(True, subjects[i])) for i in range(at.start, at.stop)]
        likelihoods[at] = list(map(measures.log_likelihood, estimates[at], samples))
        likeness[at] = measures.edges(np.array(samples)) @ fingerprints.T
    likeness -= likeness.mean(axis=0)
    own = likeness.diagonal().copy()
    np.fill_diagonal(likeness, -np.inf)
    return HeldOutScores(likelihoods, densities, own > likeness.max(axis=1))


def _fingerprints(covariances: np.ndarray) -> np.ndarray:
    """Each subject's departure from the mean correlations, centred and of unit length."""
    prints = np.array([measures.edges(spd.unit_diagonal(matrix)) for matrix in covariances])
    prints -= prints.mean(axis=0)
    prints -= prints.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("se,se->s", prints, prints))
    # Where everyone has one graph, only rounding errors are left.
    prints /= np.where(lengths > 1e-8, lengths, np.inf)[:, None]
    return prints


def _half(second: bool, subject: ArrayLike) -> np.ndarray:
    series = np.asarray(subject)
    length = int(HALF_SHARE * len(series))
    return standardize(check_series(series[-length:] if second else series[:length], "A half"))
