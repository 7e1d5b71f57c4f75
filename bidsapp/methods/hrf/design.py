"""From events to regressors. Volume ``i`` of a run is at ``i * t_r`` seconds."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bidsapp.methods.hrf.basis import STEP, TIMES, Basis, canonical_hrf

IMPULSE_SECONDS = 1.0
"""An event of no duration weighs as much as one that lasts this long."""

CANONICAL_AREA = float(np.trapezoid(canonical_hrf(TIMES), dx=STEP))
"""Regressors are divided by this, so that a long block levels off at 1, as in SPM and nilearn."""

UNNAMED_CONDITION = "event"


def check_events(events: pd.DataFrame) -> pd.DataFrame:
    """A copy with just ``onset``, ``duration``, ``modulation`` and, as text, ``trial_type``."""
    if not isinstance(events, pd.DataFrame):
        raise ValueError(f"The events of a run are a DataFrame, not {type(events).__name__}.")
    if "onset" not in events:
        raise ValueError(f"Events need an onset column; these have {list(events.columns)}.")
    defaults = {"onset": 0.0, "duration": 0.0, "modulation": 1.0, "trial_type": UNNAMED_CONDITION}
    table = pd.DataFrame(
        {name: events.get(name, default) for name, default in defaults.items()}
    ).reset_index(drop=True)
    table["duration"] = table["duration"].fillna(0.0)
    for name in ("onset", "duration", "modulation"):
        table[name] = pd.to_numeric(table[name], errors="coerce").astype(float)
        if not np.isfinite(table[name]).all():
            raise ValueError(f"Every event needs a finite number as its {name}.")
    if (table["duration"] < 0).any():
        raise ValueError("An event has a negative duration.")
    if table["trial_type"].isna().any():
        raise ValueError("An event has no trial_type; name it or leave its row out.")
    return table.astype({"trial_type": str})


def condition_names(events: Iterable[pd.DataFrame]) -> list[str]:
    """The sorted conditions of the checked events of several runs."""
    return sorted({name for table in events for name in table["trial_type"]})


def _interpolate(curves: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    position = np.clip(seconds / STEP, 0, len(curves) - 1)
    below = np.minimum(position.astype(int), len(curves) - 2)
    share = (position - below)[..., np.newaxis]
    return curves[below] * (1 - share) + curves[below + 1] * share


def _responses(
    events: pd.DataFrame, n_volumes: int, t_r: float, basis: Basis
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The volumes that each event reaches, its row there, and its response on each curve."""
    curves = basis.curves / CANONICAL_AREA
    areas = (np.cumsum(curves, axis=0) - (curves + curves[0]) / 2) * STEP
    durations = events["duration"].to_numpy()
    lags = np.arange(n_volumes)[:, np.newaxis] * t_r - events["onset"].to_numpy()
    volumes, rows = np.nonzero((lags > -1e-6) & (lags - durations <= TIMES[-1]))
    lags, durations = lags[volumes, rows], durations[rows]
    responses = np.where(
        durations[:, np.newaxis] > 0,
        _interpolate(areas, lags) - _interpolate(areas, lags - durations),
        _interpolate(curves, lags) * IMPULSE_SECONDS,
    )
    return volumes, rows, responses * events["modulation"].to_numpy()[rows, np.newaxis]


def event_regressors(events: pd.DataFrame, n_volumes: int, t_r: float, basis: Basis) -> np.ndarray:
    """The response to each checked event, of shape (volumes, events, basis curves)."""
    volumes, rows, responses = _responses(events, n_volumes, t_r, basis)
    regressors = np.zeros((n_volumes, len(events), basis.size))
    regressors[volumes, rows] = responses
    return regressors


def condition_regressors(
    events: pd.DataFrame, conditions: Sequence[str], n_volumes: int, t_r: float, basis: Basis
) -> np.ndarray:
    """The response to each condition, of shape (volumes, conditions, basis curves)."""
    names, numbers = events["trial_type"].tolist(), {name: n for n, name in enumerate(conditions)}
    if unknown := sorted(set(names) - set(numbers)):
        raise ValueError(f"The conditions {unknown} are not among {list(conditions)}.")
    columns = np.array([numbers[name] for name in names], int)
    volumes, rows, responses = _responses(events, n_volumes, t_r, basis)
    regressors = np.zeros((n_volumes, len(conditions), basis.size))
    np.add.at(regressors, (volumes, columns[rows]), responses)
    return regressors


def design_matrix(
    events: pd.DataFrame,
    n_volumes: int,
    t_r: float,
    *,
    conditions: Sequence[str] | None = None,
    hrf: np.ndarray | None = None,
) -> pd.DataFrame:
    """The task regressors of one run, without intercept or drifts.

    Parameters
    ----------
    events : DataFrame
        ``onset`` and ``duration`` in seconds, ``trial_type`` and, optionally, the amplitude
        ``modulation``. An event of no duration weighs as much as one of a second.
    n_volumes : int
    t_r : float
        Volume ``i`` is at ``i * t_r`` seconds.
    conditions : sequence of str, optional
        The columns; those without events are zero. By default the sorted names in ``events``.
    hrf : array of shape (321,), optional
        A response function sampled at ``TIMES``. By default the canonical one.

    Returns
    -------
    DataFrame of shape (n_volumes, n_conditions)
    """
    table = check_events(events)
    names = condition_names([table]) if conditions is None else list(conditions)
    curve = canonical_hrf(TIMES) if hrf is None else np.asarray(hrf, float)
    if curve.shape != TIMES.shape:
        raise ValueError(f"hrf needs one value for each of the {len(TIMES)} TIMES.")
    regressors = condition_regressors(table, names, n_volumes, t_r, Basis(curve[:, np.newaxis]))
    return pd.DataFrame(regressors[:, :, 0], columns=names)
