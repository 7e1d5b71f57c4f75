"""Checked runs: the data, with the events and the nuisance signals that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bidsapp.methods.hrf.basis import Basis
from bidsapp.methods.hrf.design import check_events, condition_regressors
from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.ranges import Interval, check_range

HIGH_PASS = 1 / 128
CHUNK_VOXELS = 8192
CHUNK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Run:
    """One run. ``nuisance`` has orthonormal columns; ``censored`` volumes lie in their span."""

    data: np.ndarray
    events: pd.DataFrame
    t_r: float
    nuisance: np.ndarray
    censored: np.ndarray

    @property
    def n_volumes(self) -> int:
        return len(self.data)

    @property
    def dof(self) -> int:
        return self.n_volumes - self.nuisance.shape[1]

    def columns(self, voxels: slice) -> Self:
        return replace(self, data=self.data[:, voxels])

    def with_events(self, events: pd.DataFrame) -> Self:
        return replace(self, events=events)

    def censor(self, volumes: np.ndarray) -> Self:
        """The same run without the volumes that are true in ``volumes`` either."""
        censored = self.censored | volumes
        return replace(self, nuisance=_nuisance(self.nuisance, censored), censored=censored)

    def regressors(self, conditions: Sequence[str], basis: Basis) -> np.ndarray:
        return condition_regressors(self.events, conditions, self.n_volumes, self.t_r, basis)

    def centred(self) -> np.ndarray:
        """A float32 copy of the data less its first kept volume, with censored volumes at zero."""
        first = self.data[np.argmin(self.censored)].astype(np.result_type(self.data, np.float32))
        data = np.subtract(self.data, first, out=np.empty(self.data.shape, np.float32))
        data[self.censored] = 0
        if not np.isfinite(data).all():
            raise ValueError("The data contain NaN or infinity; leave those voxels out.")
        return data

    def clean(self, signals: np.ndarray) -> np.ndarray:
        """Signals, with time on the first axis, less what the nuisance explains."""
        flat = signals.reshape(len(signals), -1)
        return (flat - self.nuisance @ (self.nuisance.T @ flat)).reshape(signals.shape)


def orthonormal(matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns, whatever their units and rank."""
    norms = np.linalg.norm(matrix, axis=0)
    vectors, values, _ = np.linalg.svd(matrix[:, norms > 0] / norms[norms > 0], full_matrices=False)
    # Wide enough to merge two copies of a column, of which one was rounded to single precision.
    return vectors[:, values > 1e-6]


def _nuisance(signals: np.ndarray, censored: np.ndarray) -> np.ndarray:
    spikes = np.equal.outer(np.arange(len(censored)), np.flatnonzero(censored))
    return np.column_stack([orthonormal(signals * ~censored[:, np.newaxis]), spikes])


def voxel_chunks(runs: Sequence[Run]) -> list[slice]:
    """Fixed pieces of the voxels, each small enough to hold one run's worth as a copy."""
    longest = max(run.n_volumes for run in runs)
    return chunks(runs[0].data.shape[1], min(CHUNK_VOXELS, CHUNK_VALUES // longest))


def check_runs(
    runs: Sequence[Any], events: Sequence[Any], confounds: Any, t_r: Any, high_pass: float | None
) -> list[Run]:
    """Check the arguments of ``fit``, each of which has an item for each run."""
    if isinstance(events, pd.DataFrame) or getattr(runs, "ndim", 3) != 3:
        raise ValueError("runs and events are lists with an item per run, even for one run.")
    if len(runs) == 0:
        raise ValueError("There are no runs.")
    confounds = [None] * len(runs) if confounds is None else confounds
    t_rs = [t_r] * len(runs) if np.ndim(t_r) == 0 else t_r
    for name, items in {"events": events, "confounds": confounds, "t_r": t_rs}.items():
        if len(items) != len(runs):
            raise ValueError(f"{name} has {len(items)} items for {len(runs)} runs.")
    checked = []
    for number, items in enumerate(zip(runs, events, confounds, t_rs, strict=True), 1):
        try:
            checked.append(_check_run(*items, high_pass=high_pass))
        except ValueError as error:
            raise ValueError(f"Run {number}: {error}") from None
    widths = [run.data.shape[1] for run in checked]
    if len(set(widths)) > 1:
        raise ValueError(f"The runs differ in their number of voxels: {widths}.")
    return checked


def _check_run(data: Any, events: Any, confounds: Any, t_r: float, high_pass: float | None) -> Run:
    check_range("t_r", t_r, Interval(0, 30, strict=True))
    data = np.asanyarray(data)
    if data.ndim != 2 or data.size == 0 or data.dtype.kind not in "fiu":
        raise ValueError(f"The data must be numbers of shape (volumes, voxels), not {data.shape}.")
    table, seconds = check_events(events), len(data) * t_r
    if table["onset"].max() > 10 * seconds + 600:
        raise ValueError(
            f"Onsets reach {table['onset'].max():g} in a run of {seconds:g} s. "
            "Are they in milliseconds?"
        )
    extra = np.empty((len(data), 0)) if confounds is None else np.asarray(confounds, float)
    if extra.ndim not in (1, 2) or len(extra) != len(data):
        raise ValueError(f"Confounds of shape {extra.shape} do not fit {len(data)} volumes.")
    if not np.isfinite(extra).all():
        raise ValueError("The confounds contain NaN or infinity.")
    orders = np.arange(1 + int(2 * seconds * (high_pass or 0)))
    drifts = np.cos(np.pi * np.outer(np.arange(len(data)) + 0.5, orders) / len(data))
    extra = extra.reshape(len(data), extra.size // len(data))
    censored = np.count_nonzero(extra[:, np.count_nonzero(extra, axis=0) == 1], axis=1) > 0
    nuisance = _nuisance(np.column_stack([drifts, extra]), censored)
    if nuisance.shape[1] >= len(data):
        raise ValueError(f"Drifts and confounds use up all {len(data)} volumes.")
    return Run(data, table, float(t_r), nuisance, censored)
