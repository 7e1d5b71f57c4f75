"""Shrinking each subject's covariance toward the population's."""

import hashlib
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.connectivity import spectrum
from bidsapp.methods.connectivity.group import Inductive, Subjects, map_subjects, tuning_subjects
from bidsapp.methods.connectivity.measures import rescale
from bidsapp.methods.connectivity.series import (
    each_subject,
    effective_volumes,
    pearson,
    standardize,
)
from bidsapp.numerics.fanout import Mapper


class Prior(NamedTuple):
    """All that `PopulationShrinkage` learns, as plain arrays that `numpy.savez` can hold."""

    mean: np.ndarray
    """The mean correlation matrix."""
    spread: np.ndarray
    """The mean pattern of log standard deviations over regions."""
    losses: np.ndarray
    """The mean held-out losses of every setting."""
    members: np.ndarray
    """A digest of each series in the mean."""

    def restrict(self, regions: np.ndarray) -> "Prior":
        """The prior of these regions alone, given by their positions."""
        spread = self.spread[regions]
        return self._replace(
            mean=self.mean[np.ix_(regions, regions)], spread=spread - spread.mean()
        )

    def mean_of_others(self, series: np.ndarray) -> np.ndarray:
        """The mean correlation, without this subject if it is one of the members."""
        if _digest(series) not in self.members:
            return self.mean
        return _leave_out(self.mean, len(self.members), pearson(series))


def _digest(series: np.ndarray) -> str:
    return hashlib.blake2b(series.tobytes(), digest_size=12).hexdigest()


def _leave_out(mean: np.ndarray, count: int, member: np.ndarray) -> np.ndarray:
    return (count * mean - member) / (count - 1)


class MeanShrinkage(Inductive):
    """What the estimators that shrink toward the mean correlation share."""

    def fit(self, subjects: Subjects, y: None = None, *, mapper: Mapper = map) -> Self:
        """Learn the population from a sequence, perhaps lazy, of volumes-by-regions arrays."""
        total: Any = 0.0
        spreads, members = [], []
        for series in each_subject(subjects, minimum=2):
            total += pearson(series)
            spreads.append(spectrum.log_spread(series))
            members.append(_digest(series))
        prior = Prior(total / len(members), np.mean(spreads, 0), np.empty(0), np.array(members))
        losses = mapper(partial(self._held_out_losses, prior), tuning_subjects(subjects))
        self.prior_ = prior._replace(losses=np.mean(list(losses), axis=0))
        return self

    def transform(self, subjects: Subjects, *, mapper: Mapper = map) -> np.ndarray:
        """Covariances in the units of each subject's series, subjects first."""
        check_is_fitted(self)
        series = each_subject(subjects, len(self.prior_.mean))
        return map_subjects(self._shrink, series, len(subjects), mapper)

    def _held_out_losses(self, prior: Prior, series: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _shrink(self, series: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class PopulationShrinkage(MeanShrinkage):
    """Covariances shrunk toward the population, with settings chosen on held-out volumes.

    It has the aim of PoSCE (Rahim et al. 2019), but never takes the logarithm of a nearly
    singular matrix: it whitens a subject by the population's mean and shrinks the eigenvalues.
    Each subject gets its own target, curve and strength, those under which one end of its
    series best predicts the other, steadied by what was best in the population. So scans of
    another length or from another site need no tuning.

    A subject seen in `fit` is left out of its own mean, and so is treated like a new one.

    Covariances are in the units of the series: standardised series give matrices with a diagonal
    near, but not exactly, 1.

    Attributes
    ----------
    prior_ : Prior
        Save its arrays, and restore them with `from_prior`.
    """

    @classmethod
    def from_prior(cls, prior: Prior) -> Self:
        """An estimator that is ready to `transform` new subjects."""
        size = prior.spread.size
        if prior.mean.shape != (size, size) or prior.losses.shape != (3, *spectrum.SETTINGS_SHAPE):
            raise ValueError("The prior's arrays do not have the shapes that this version writes.")
        if not all(np.isfinite(array).all() for array in prior[:3]):
            raise ValueError("The prior holds NaN or infinity.")
        estimator = cls()
        estimator.prior_ = prior
        return estimator

    def _held_out_losses(self, prior: Prior, series: np.ndarray) -> np.ndarray:
        scale = spectrum.shrunk_scale(series, prior.spread)
        mean = prior.mean_of_others(series)
        return spectrum.held_out_losses(series / scale, mean, spectrum.strong_modes(mean))

    def _shrink(self, series: np.ndarray) -> np.ndarray:
        scale = spectrum.shrunk_scale(series, self.prior_.spread)
        mean = self.prior_.mean_of_others(series)
        return rescale(spectrum.shrink(series / scale, mean, self.prior_.losses), scale)


class LinearShrinkage(MeanShrinkage):
    """A weighted average of a subject's correlation and the group's mean: the plain baseline.

    The subject's weight grows with its volumes, at a rate chosen on held-out volumes.

    Attributes
    ----------
    prior_ : Prior
        With a mean that holds a little of the identity, so that it is always invertible.
    """

    def _held_out_losses(self, prior: Prior, series: np.ndarray) -> np.ndarray:
        return spectrum.linear_losses(standardize(series), _invertible_mean(prior, series))

    def _shrink(self, series: np.ndarray) -> np.ndarray:
        rate = spectrum.RATES[self.prior_.losses.argmin()]
        weight = spectrum.linear_weight(rate, effective_volumes(series))
        blend = weight * pearson(series) + (1 - weight) * _invertible_mean(self.prior_, series)
        return rescale(blend, series.std(axis=0))


def _invertible_mean(prior: Prior, series: np.ndarray) -> np.ndarray:
    identity = 1 / (len(prior.members) + 1)
    return (1 - identity) * prior.mean_of_others(series) + identity * np.eye(len(prior.mean))
