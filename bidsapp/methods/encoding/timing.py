"""From features that last a while to the delayed regressors of each volume."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

LAGS = (2.0, 4.0, 6.0, 8.0)
WINDOW = 2.0
"""Seconds over which the stimulus is averaged at each lag."""


def overlaps(onsets: np.ndarray, durations: np.ndarray, centres: np.ndarray) -> sparse.csr_array:
    """The share of the window around each of the increasing ``centres`` that each event fills."""
    starts, stops = centres - WINDOW / 2, centres + WINDOW / 2
    ends = onsets + durations
    first = np.searchsorted(stops, onsets, side="right")
    counts = np.maximum(np.searchsorted(starts, ends) - first, 0)
    events = np.repeat(np.arange(len(onsets)), counts)
    windows = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
    shared = np.minimum(ends[events], stops[windows]) - np.maximum(onsets[events], starts[windows])
    shares = (shared / WINDOW).astype(np.float32)
    return sparse.csr_array((shares, (windows, events)), (len(centres), len(onsets)))


def lagged_features(
    values: np.ndarray,
    onsets: np.ndarray,
    durations: np.ndarray,
    times: np.ndarray,
    lags: Sequence[float] = LAGS,
) -> np.ndarray:
    """A row for each of a run's volume ``times``: the features that each lag earlier were on.

    ``values`` has a row for each event, frame or sample of a recording. Where there is none the
    features are zero. All times are in seconds.
    """
    return np.hstack([overlaps(onsets, durations, times - lag) @ values for lag in lags])
