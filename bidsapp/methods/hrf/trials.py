"""A response map for each trial."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bidsapp.methods.base import Estimator
from bidsapp.methods.hrf.basis import Basis
from bidsapp.methods.hrf.design import UNNAMED_CONDITION, event_regressors
from bidsapp.methods.hrf.model import TaskModel
from bidsapp.methods.hrf.objectives import pairs_from_sums, separate_amplitudes, separate_weights
from bidsapp.methods.hrf.rank_one import RankOneGLM
from bidsapp.methods.hrf.runs import HIGH_PASS, Run, check_runs, voxel_chunks
from bidsapp.numerics.fanout import Mapper

WORST_VARIANCE = 100.0
"""A trial counts as not estimable if it has this many times the variance that it would alone."""


class TrialResponses(Estimator):
    """A response map for each event, on an HRF that is learned without the labels.

    Each trial is fitted against the sum of its run's other trials (Mumford et al. 2012).
    ``trial_type`` is never read, so the maps can feed a cross-validated decoder.

    Parameters
    ----------
    t_r : float or list of float
        Seconds between volumes, for all runs or for each.
    basis : {"3hrf", "fir", "canonical"}
    voxelwise : bool
        Whether each voxel has its own HRF, shrunk as in ``RankOneGLM``, or the subject's.
    mask : image or Domain, optional
        Where the columns lie, for voxelwise HRFs.
    high_pass : float or None
        Drifts below this frequency in Hz are modelled by cosines. ``None`` adds an intercept only.

    Attributes
    ----------
    hrf_ : array of shape (321,)
        The subject's HRF at ``TIMES``; canonical unless the data reject that.
    """

    parameter_ranges: ClassVar = {
        "basis": TaskModel.parameter_ranges["basis"],
        "high_pass": TaskModel.parameter_ranges["high_pass"],
        "voxelwise": (False, True),
    }

    def __init__(
        self,
        t_r: Any,
        basis: str = "3hrf",
        *,
        voxelwise: bool = False,
        mask: Any = None,
        high_pass: float | None = HIGH_PASS,
    ):
        self.t_r = t_r
        self.basis = basis
        self.voxelwise = voxelwise
        self.mask = mask
        self.high_pass = high_pass

    def fit(
        self,
        runs: Sequence[Any],
        events: Sequence[pd.DataFrame],
        confounds: Sequence[Any] | None = None,
        *,
        mapper: Mapper = map,
    ) -> Self:
        """Learn the HRF, with all events as one condition. Arguments as in ``RankOneGLM.fit``."""
        checked = self._check(runs, events, confounds)
        model = RankOneGLM(self.t_r, self.basis, self.mask if self.voxelwise else None)
        model.fit_runs(checked, mapper)
        self.hrf_ = model.subject_hrf_
        self.basis_ = model.basis_ if self.voxelwise else Basis(self.hrf_[:, np.newaxis])
        self.hrf_weights_ = model.hrf_weights_ if self.voxelwise else None
        return self

    def transform(
        self,
        runs: Sequence[Any],
        events: Sequence[pd.DataFrame],
        confounds: Sequence[Any] | None = None,
        *,
        mapper: Mapper = map,
    ) -> np.ndarray:
        """Float32 amplitudes of shape (trials, voxels), in the order of the runs and their events.

        The row of a trial that cannot be estimated, such as a censored one, is all NaN.
        """
        check_is_fitted(self)
        checked, hrfs = self._check(runs, events, confounds), self.hrf_weights_
        count = checked[0].data.shape[1]
        if hrfs is not None and hrfs.shape[1] != count:
            raise ValueError(f"The runs have {count} voxels, but {hrfs.shape[1]} were fitted.")
        sizes = [len(run.events) for run in checked]
        responses = np.full((sum(sizes), count), np.nan, np.float32)
        pieces = voxel_chunks(checked)
        for run, rows in zip(checked, np.split(responses, np.cumsum(sizes)[:-1]), strict=True):
            estimable = _estimable(run, self.hrf_)
            if not estimable.any():
                continue
            design, pairs = _separate_designs(run, self.basis_)
            solve = partial(_solve, design=design.astype(np.float32), pairs=pairs)
            items = (
                (run.columns(voxels), np.ones((1, 1)) if hrfs is None else hrfs[:, voxels])
                for voxels in pieces
            )
            for voxels, amplitudes in zip(pieces, mapper(solve, items), strict=True):
                rows[:, voxels] = amplitudes
            rows[~estimable] = np.nan
        return responses

    def filters(
        self,
        n_volumes: Sequence[int],
        events: Sequence[pd.DataFrame],
        confounds: Sequence[Any] | None = None,
    ) -> np.ndarray:
        """The weight in each trial's map of each volume of its run, for the subject's HRF."""
        impulses = [np.eye(count, max(n_volumes), dtype=np.float32) for count in n_volumes]
        return self.transform(impulses, events, confounds)

    def _check(self, runs: Sequence[Any], events: Any, confounds: Any) -> list[Run]:
        self.check_parameters()
        if not isinstance(events, pd.DataFrame):
            events = [pd.DataFrame(table).assign(trial_type=UNNAMED_CONDITION) for table in events]
        return check_runs(runs, events, confounds, self.t_r, self.high_pass)


def _separate_designs(run: Run, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's regressors without the nuisance, and the Gram matrix of its own design."""
    design = run.clean(event_regressors(run.events, run.n_volumes, run.t_r, basis))
    own = np.einsum("tka,tkb->kab", design, design)
    return design, pairs_from_sums(own, np.tensordot(design, design.sum(axis=1), (0, 0)))


def _estimable(run: Run, hrf: np.ndarray) -> np.ndarray:
    """Whether enough of each trial's response is left once all else is accounted for."""
    if run.events.empty:
        return np.zeros(0, bool)
    basis = Basis(hrf[:, np.newaxis])
    own, common = separate_weights(_separate_designs(run, basis)[1], np.ones((1, 1)))
    # The same trial at the start of a run long enough to hold it sets the standard.
    whole = run.events.assign(onset=0.0)
    energy = np.sum(event_regressors(whole, run.n_volumes, run.t_r, basis) ** 2, axis=0)
    inflation = ((own + common) * energy)[:, 0]
    return (inflation > 0) & (inflation < WORST_VARIANCE)


def _solve(item: tuple[Run, np.ndarray], design: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    run, hrfs = item
    return separate_amplitudes(pairs, np.tensordot(design, run.centred(), (0, 0)), hrfs)
