"""A response map for each trial."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.hrf.basis import BASES, Basis
from bidsapp.methods.hrf.design import event_regressors
from bidsapp.methods.hrf.runs import HIGH_PASS, Run, check_runs, voxel_chunks
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.ranges import Interval


class TrialResponses(Estimator):
    """One response map for each event, on an HRF that is learned without the labels."""

    parameter_ranges: ClassVar = {"basis": tuple(BASES), "high_pass": Interval(0, optional=True)}

    def __init__(self, t_r: Any, basis: str = "3hrf", *, high_pass: float | None = HIGH_PASS):
        self.t_r = t_r
        self.basis = basis
        self.high_pass = high_pass

    def fit(
        self,
        runs: Sequence[Any],
        events: Sequence[pd.DataFrame],
        confounds: Any = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Learn the subject's HRF, with all events as one condition."""
        self.check_parameters()
        checked = check_runs(runs, events, confounds, self.t_r, self.high_pass)
        basis = Basis.named(self.basis, max(run.t_r for run in checked))
        designs = [
            run.clean(event_regressors(run.events, run.n_volumes, run.t_r, basis).sum(axis=1))
            for run in checked
        ]
        vectors, triangle = np.linalg.qr(np.concatenate(designs))
        scatter = np.zeros((basis.size, basis.size))
        for voxels in voxel_chunks(checked):
            data = np.concatenate([run.clean(run.columns(voxels).centred()) for run in checked])
            scores = vectors.T @ data / np.maximum(np.linalg.norm(data, axis=0), 1e-30)
            scatter += (scores * np.sum(scores**2, axis=0)) @ scores.T
        weights = np.linalg.solve(triangle, np.linalg.eigh(scatter)[1][:, -1:])
        self.hrf_ = (basis.curves @ weights / basis.measure(weights).size)[:, 0]
        return self

    def transform(
        self,
        runs: Sequence[Any],
        events: Sequence[pd.DataFrame],
        confounds: Any = None,
        *,
        mapper: Mapper = map,
    ) -> np.ndarray:
        """Float32 maps, a row for each event; a trial that cannot be estimated is all NaN."""
        check_is_fitted(self)
        checked = check_runs(runs, events, confounds, self.t_r, self.high_pass)
        return np.concatenate(list(mapper(self._responses, checked)))

    def _responses(self, run: Run) -> np.ndarray:
        raw = event_regressors(run.events, run.n_volumes, run.t_r, Basis(self.hrf_[:, None]))[
            ..., 0
        ]
        own = run.clean(raw)
        others = own.sum(axis=1, keepdims=True) - own
        own = own - others * np.sum(own * others, axis=0) / (np.sum(others**2, axis=0) + 1e-12)
        energy = np.sum(own**2, axis=0)
        weights = own / np.where(energy > 1e-4 * energy.max(), energy, np.nan)
        return weights.T.astype(np.float32) @ run.centred(np.float32)
