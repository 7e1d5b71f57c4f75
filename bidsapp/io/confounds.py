"""Which volumes of a run are kept, and what is regressed out of them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, MissingInput, UsageError
from bidsapp.io.inputs import Input
from bidsapp.io.journal import listing
from bidsapp.io.settings import Cleaning
from bidsapp.io.sidecars import read_json, sidecar_of
from bidsapp.io.tables import find_column, numbers, read_table


def _expanded(*names: str) -> tuple[str, ...]:
    endings = ("", "_derivative1", "_power2", "_derivative1_power2")
    return tuple(name + ending for name in names for ending in endings)


MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
PRESETS = {
    "none": (),
    "motion": MOTION,
    "simple": (*_expanded(*MOTION), "white_matter", "csf"),
    "scrubbing": _expanded(*MOTION, "white_matter", "csf"),
    "compcor": _expanded(*MOTION),  # The components differ from run to run.
}
_PRESET_WORDS = {
    "motion": "6 motion parameters",
    "simple": "24 motion terms and the white-matter and CSF means",
    "scrubbing": "24 motion terms and 8 white-matter and CSF terms",
    "compcor": "24 motion terms and the anatomical CompCor components",
}
_SCRUBBING_LIMITS = {"framewise_displacement": 0.5, "std_dvars": 1.5}
_DEFAULT_HIGH_PASS = 1 / 128
_UNDEFINED_AT_FIRST = re.compile(r"derivative|displacement|dvars|rmsd", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Nuisance:
    keep: np.ndarray
    regressors: np.ndarray
    """Intercept, drifts, confounds and filter; zero at censored volumes."""
    confounds: tuple[str, ...] = ()
    mean_displacement: float = np.nan

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns that span the regressors on the kept volumes."""
        vectors, values, _ = np.linalg.svd(self.regressors, full_matrices=False)
        return vectors[:, values > 1e-7 * values[0]] * self.keep[:, None]

    @property
    def degrees_of_freedom(self) -> int:
        return int(self.keep.sum()) - self.basis.shape[1]

    def with_spikes(self) -> np.ndarray:
        """The basis and a column for each censored volume, for a model of the whole run."""
        spikes = np.arange(len(self.keep))[:, None] == np.flatnonzero(~self.keep)
        return np.hstack([self.basis, spikes])

    def remove_from(self, series: np.ndarray) -> np.ndarray:
        """The residuals of the kept volumes, and zero at the others."""
        basis = self.basis.astype(series.dtype)
        residuals = series - basis @ (basis.T @ series)
        residuals[~self.keep] = 0
        return residuals


@dataclass(frozen=True)
class _Table:
    cells: pd.DataFrame
    path: Path

    def starting_with(self, prefix: str) -> list[str]:
        return [name for name in self.cells.columns if name.lower().startswith(prefix)]

    def column(self, name: str, first: float | None = None) -> np.ndarray:
        """A column without gaps. An undefined first row takes ``first``, or the second row."""
        if (column := find_column(self.cells, name, self.path)) is None:
            raise BadData(
                f"{self.path} has no column {name!r}. Name a preset or columns that it has with "
                f"--confounds, or use --confounds none. It has {listing(self.cells.columns)}."
            )
        values = numbers(self.cells, column, self.path)
        if np.isnan(values[0]) and _UNDEFINED_AT_FIRST.search(name):
            values[0] = values[min(1, len(values) - 1)] if first is None else first
        if (gaps := np.isnan(values)).any():
            raise BadData(
                f"{self.path}, column {column!r}: line {self.cells.index[gaps][0]} has no value. "
                "Fill it in, or leave the column out of --confounds."
            )
        return values

    def anatomical_components(self) -> list[str]:
        """CompCor from the combined mask. Before fMRIPrep 21 all masks shared one prefix."""
        names = self.starting_with("a_comp_cor_")
        if (sidecar := sidecar_of(self.path)).exists():
            described = read_json(sidecar)
            names = [n for n in names if described.get(n, {}).get("Mask") == "combined"]
        elif not self.starting_with("w_comp_cor_"):
            raise MissingInput(f"--confounds compcor needs {sidecar} to tell the masks apart.")
        if not names:
            raise BadData(f"{self.path} has no CompCor components of the combined mask.")
        return names


def chosen_confounds(cleaning: Cleaning, task_model: bool) -> tuple[str, ...]:
    """The presets and columns in force."""
    chosen = tuple(name for given in cleaning.confounds for name in given.split(",") if name)
    return chosen or ("motion" if task_model else "simple",)


def plan_nuisance(source: Input, n_volumes: int, cleaning: Cleaning, task_model: bool) -> Nuisance:
    keep = np.arange(n_volumes) >= cleaning.dummy_scans
    if source.denoised:
        return Nuisance(keep, _standardised([], keep))
    chosen = chosen_confounds(cleaning, task_model)
    names = [name for choice in chosen for name in PRESETS.get(choice, (choice,))]
    names += ["global_signal"] * cleaning.global_signal
    limits = _scrubbing_limits(cleaning, chosen)
    table = _open(source, n_volumes, needed=bool(names or limits))

    columns, drifts, displacement = [], [], np.nan
    if table is not None:
        names += table.anatomical_components() if "compcor" in chosen else []
        columns = [table.column(name) for name in dict.fromkeys(names)]
        drifts = [table.column(name) for name in table.starting_with("cosine")]
        keep &= _kept(table, limits, cleaning.min_segment)
        if column := find_column(table.cells, "framewise_displacement", table.path):
            displacement = pd.Series(numbers(table.cells, column, table.path)).mean()
    if cleaning.high_pass is not None and any("comp_cor" in name for name in names):
        raise UsageError("CompCor goes with fMRIPrep's own cosines: leave out --high-pass.")

    assert source.t_r is not None
    frequencies = np.arange(1, n_volumes) / (2 * n_volumes * source.t_r)
    removed = np.zeros(len(frequencies), bool)
    if cleaning.high_pass is not None or not drifts:
        high_pass = _DEFAULT_HIGH_PASS if cleaning.high_pass is None else cleaning.high_pass
        drifts, removed = [], frequencies <= high_pass
    if cleaning.low_pass is not None and not task_model:
        removed |= frequencies > cleaning.low_pass
    times = (np.arange(n_volumes) + 0.5) * source.t_r
    cosines = np.cos(2 * np.pi * np.outer(frequencies[removed], times))
    regressors = _standardised([*drifts, *columns, *cosines], keep)
    return Nuisance(keep, regressors, tuple(dict.fromkeys(names)), displacement)


def describe_cleaning(source: Input, cleaning: Cleaning, task_model: bool) -> str:
    """Sentences for a paper's methods section."""
    fwhm = cleaning.smoothing_fwhm
    smoothed = f" Images were smoothed inside the mask ({fwhm:g} mm FWHM)." if fwhm else ""
    if source.denoised:
        return f"The series were already denoised, and only their mean was removed.{smoothed}"
    chosen = chosen_confounds(cleaning, task_model)
    removed = ["the mean"]
    if cleaning.high_pass != 0:
        removed += [
            f"drifts below {cleaning.high_pass:g} Hz"
            if cleaning.high_pass
            else "slow drifts (cosines)"
        ]
    removed += [_PRESET_WORDS.get(choice, choice) for choice in chosen if choice != "none"]
    removed += ["the global signal"] * cleaning.global_signal
    if cleaning.low_pass and not task_model:
        removed += [f"frequencies above {cleaning.low_pass:g} Hz"]
    censored = ["flagged as non-steady-state"]
    censored += [f"among the first {cleaning.dummy_scans}"] * bool(cleaning.dummy_scans)
    censored += [
        f"with {name} above {limit:g}"
        for name, limit in _scrubbing_limits(cleaning, chosen).items()
    ]
    return (
        f"Volumes {' or '.join(censored)} were censored, and the following were regressed out of "
        f"the others jointly: {'; '.join(removed)}.{smoothed}"
    )


def _scrubbing_limits(cleaning: Cleaning, chosen: tuple[str, ...]) -> dict[str, float]:
    given = zip(_SCRUBBING_LIMITS, (cleaning.fd_threshold, cleaning.dvars_threshold), strict=True)
    defaults = _SCRUBBING_LIMITS if "scrubbing" in chosen else {}
    return defaults | {name: limit for name, limit in given if limit is not None}


def _open(source: Input, n_volumes: int, needed: bool) -> _Table | None:
    path = source.confounds
    if not needed and (path is None or (path.exists() and not path.stat().st_size)):
        return None
    if path is None:
        raise MissingInput(
            f"{source.paths[0]} has no confounds table (desc-confounds_timeseries.tsv) beside it. "
            "Add it, or use --confounds none."
        )
    cells = read_table(path)
    if len(cells) != n_volumes:
        raise BadData(
            f"{path} has {len(cells)} rows in each column ({listing(cells.columns, 3)}), but "
            f"{source.paths[0].name} has {n_volumes} volumes. They must be of one run, uncut."
        )
    return _Table(cells, path)


def _kept(table: _Table, limits: dict[str, float], min_segment: int) -> np.ndarray:
    keep = np.ones(len(table.cells), bool)
    for name, limit in limits.items():
        keep &= table.column(name, first=0.0) <= limit
    if not keep.all():
        for start, stop in np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(
            -1, 2
        ):
            keep[start:stop] = stop - start >= min_segment
    for name in table.starting_with("non_steady_state_outlier"):
        keep &= table.column(name) == 0
    return keep


def _standardised(columns: list[np.ndarray], keep: np.ndarray) -> np.ndarray:
    """An intercept and the columns, all of one scale, so that their rank can be judged."""
    regressors = np.zeros((len(keep), 1 + len(columns)))
    regressors[keep, 0] = 1
    for number, column in enumerate(columns, start=1):
        if keep.any() and np.ptp(kept := column[keep]) > 0:
            regressors[keep, number] = (kept - kept.mean()) / kept.std()
    return regressors
