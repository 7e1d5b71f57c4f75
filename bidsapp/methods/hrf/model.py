"""What the task models share: checking, whitening, predicting and contrasting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.hrf.basis import BASES, Basis
from bidsapp.methods.hrf.contrasts import Contrast, is_estimable, omnibus_test
from bidsapp.methods.hrf.design import check_events, condition_names, condition_regressors
from bidsapp.methods.hrf.expressions import contrast_weights
from bidsapp.methods.hrf.moments import compute_moments
from bidsapp.methods.hrf.noise import Noise, fit_noise, white_noise
from bidsapp.methods.hrf.runs import Run, check_runs
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval, check_range

NOT_ESTIMABLE = (
    "a condition has no response within the volumes that are kept, or cannot be told from the "
    "others or from the confounds"
)


class TaskModel(Estimator, ABC):
    """A linear model of the responses to conditions, with autoregressive noise."""

    parameter_ranges: ClassVar = {
        "basis": tuple(BASES),
        "separate": (False, True),
        "high_pass": Interval(0, optional=True),
        "ar_order": Interval(0, 50, integer=True, optional=True),
    }

    t_r: Any
    basis: str
    separate: bool
    high_pass: float | None
    ar_order: int | None
    coef_: np.ndarray
    hrf_weights_: np.ndarray
    time_to_peak_: np.ndarray
    width_: np.ndarray

    def fit(
        self,
        runs: Sequence[Any],
        events: Sequence[pd.DataFrame],
        confounds: Sequence[Any] | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Fit one amplitude for each condition and voxel to all the runs.

        Parameters
        ----------
        runs : list of arrays of shape (volumes, voxels)
            Volume ``i`` is at ``i * t_r`` seconds.
        events : list of DataFrames
            ``onset``, ``duration``, ``trial_type`` and, optionally, ``modulation``.
        confounds : list of arrays of shape (volumes, confounds), optional
            They may be redundant. A column that is zero but at one volume censors that volume.
        mapper : callable
            Like ``map``; the results do not depend on it.
        """
        self.check_parameters()
        return self.fit_runs(check_runs(runs, events, confounds, self.t_r, self.high_pass), mapper)

    def fit_runs(self, runs: Sequence[Run], mapper: Mapper) -> Self:
        """``fit``, for runs that have been checked."""
        self.conditions_ = condition_names(run.events for run in runs)
        self.basis_ = Basis.named(self.basis, max(run.t_r for run in runs))
        if not self.conditions_:
            raise ValueError("There are no events.")
        if self.ar_order == 0 and len(runs) == 1 and not self._shrinks():
            noise = white_noise(runs[0].data.shape[1])
        else:
            noise = fit_noise(runs, self.ar_order, mapper)
        self.autocorrelation_ = noise.autocorrelation[noise.groups]
        self.moments_ = compute_moments(runs, self.conditions_, self.basis_, noise, mapper)
        if self.moments_.canonical_gram.trace() < 1e-16:
            raise ValueError("No event has a response within the runs that the confounds leave.")
        self.subject_weights_ = self.basis_.canonical
        self._fit_moments(noise, mapper)
        self.subject_hrf_ = self.basis_.curves @ self.subject_weights_
        return self

    def predict(self, events: pd.DataFrame, n_volumes: int, t_r: float | None = None) -> np.ndarray:
        """The task signal of a run with these events, of shape (volumes, voxels).

        ``t_r`` is needed only if the fitted runs differ in theirs.
        """
        check_is_fitted(self)
        check_range("n_volumes", n_volumes, Interval(1, integer=True))
        t_rs = np.unique(self.t_r if t_r is None else t_r)
        if len(t_rs) > 1:
            raise ValueError("The fitted runs differ in their t_r, so predict needs one.")
        table = check_events(events)
        design = condition_regressors(table, self.conditions_, n_volumes, t_rs[0], self.basis_)
        return np.tensordot(design, self.response_weights(slice(None)))

    def contrast(self, contrast: Any) -> Contrast:
        """Effect, variance and z maps of a contrast such as ``"face - house"``.

        See ``contrast_weights`` for the ways to write one, F contrasts among them.
        """
        return self.contrasts([contrast])[0]

    def contrasts(self, contrasts: Sequence[Any], *, mapper: Mapper = map) -> list[Contrast]:
        """Several contrasts, in little more time than one."""
        check_is_fitted(self)
        all_weights = [contrast_weights(contrast, self.conditions_) for contrast in contrasts]
        for contrast, weights in zip(contrasts, all_weights, strict=True):
            if not self.is_estimable(weights):
                raise ValueError(f"The contrast {contrast!r} cannot be estimated: {NOT_ESTIMABLE}.")
        maps = iter(self.moments_.gather(self._test_blocks(all_weights, mapper)))
        return [
            Contrast(_one_or_all(next(maps)), _one_or_all(next(maps)), next(maps), weights)
            for weights in all_weights
        ]

    def omnibus_z(self, *, mapper: Mapper = map) -> np.ndarray:
        """The one-sided z of a response to any condition, on the subject's HRF."""
        check_is_fitted(self)
        self._require_dof(len(self.conditions_))
        test = partial(omnibus_test, hrf=self.subject_weights_)
        return self.moments_.gather(mapper(test, self.moments_.blocks))[0]

    def is_estimable(self, contrast: Any) -> bool:
        """Whether the runs determine this contrast."""
        check_is_fitted(self)
        weights = contrast_weights(contrast, self.conditions_)
        return is_estimable(weights, self.moments_.canonical_gram)

    @abstractmethod
    def response_weights(self, voxels: slice) -> np.ndarray:
        """The basis weights of each response, of shape (conditions, curves, voxels)."""

    def hrf_curves(self, voxels: Any) -> np.ndarray:
        """The HRFs of these voxels at ``TIMES``, of shape (voxels, times); each peaks at 1."""
        check_is_fitted(self)
        return self.hrf_weights_[:, voxels].T @ self.basis_.curves.T

    def _shrinks(self) -> bool:
        return False

    @abstractmethod
    def _fit_moments(self, noise: Noise, mapper: Mapper) -> None:
        """Set the fitted attributes from ``moments_``."""

    @abstractmethod
    def _test_blocks(self, all_weights: list[np.ndarray], mapper: Mapper) -> Any:
        """For each block, the effect, variance and z of each contrast in turn."""

    def _require_dof(self, n_parameters: int) -> None:
        if self.moments_.dof <= n_parameters:
            raise ValueError(
                f"The model has {n_parameters} parameters for each voxel, but the runs leave only "
                f"{self.moments_.dof} degrees of freedom. Use fewer conditions or a smaller basis."
            )


def _one_or_all(rows: np.ndarray) -> np.ndarray:
    return rows[0] if len(rows) == 1 else rows
