"""The BOLD signal of one run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bidsapp.simulate.noise import Nuisance, autoregressive
from bidsapp.simulate.study import START_TIME, T_R
from bidsapp.simulate.truth import Individual, Population

BASELINE = 1000.0
NOISE_AUTOCORRELATION = 0.3
# The SD of the regions' fluctuations in percent; a task or a film damps them.
FLUCTUATION = {"localizer": 0.3, "rest": 2.0, "film": 0.3}
TRIAL_DURATION, TRIAL_SPACING = 1.0, 8.0


@dataclass(frozen=True, eq=False)
class Run:
    """The data of a run, with time in rows, and its tables."""

    bold: np.ndarray
    confounds: pd.DataFrame
    events: pd.DataFrame | None


def draw_run(
    task: str, number: int, population: Population, subject: Individual, rng: np.random.Generator
) -> Run:
    n_volumes, size = population.shared_response.shape[1], len(population.regions)
    signal = autoregressive((n_volumes, size), NOISE_AUTOCORRELATION, rng)
    fluctuations = FLUCTUATION[task] * _region_signals(subject.precision, n_volumes, rng)
    signal += fluctuations.astype(np.float32)[:, population.regions]
    events = None
    if task == "localizer":
        events = _draw_events(population.conditions, n_volumes, rng)
        _add_responses(signal, events, population, subject.effects)
    if task == "film":
        signal += population.shared_response[number - 1] @ subject.topography
    return finish_run(signal, events, rng)


def finish_run(signal: np.ndarray, events: pd.DataFrame | None, rng: np.random.Generator) -> Run:
    """Add nuisance to a signal in percent, and put it on the scanner's scale, in place."""
    nuisance = Nuisance.draw(len(signal), rng)
    nuisance.add_to(signal, rng)
    signal *= BASELINE / 100
    signal += BASELINE
    return Run(signal, nuisance.table(signal, rng), events)


def hrf(times: np.ndarray, time_to_peak: float) -> np.ndarray:
    """The double gamma, which peaks at 5 s, stretched in time to peak at ``time_to_peak``."""
    times = np.maximum(times, 0) * 5 / time_to_peak
    return np.exp(-times) * (times**5 / 120 - times**15 / 1_307_674_368_000 / 6)


def _region_signals(precision: np.ndarray, n_volumes: int, rng: np.random.Generator) -> np.ndarray:
    sources = autoregressive((n_volumes, len(precision)), NOISE_AUTOCORRELATION, rng)
    return solve_triangular(np.linalg.cholesky(precision).T, sources.T).T


def _draw_events(conditions: np.ndarray, n_volumes: int, rng: np.random.Generator) -> pd.DataFrame:
    """Equally many trials of each condition, in random order and at jittered times."""
    first, last = 8.0, n_volumes * T_R - 8
    repeats = int((last - first) / TRIAL_SPACING) // len(conditions)
    onsets = np.linspace(first, last, repeats * len(conditions), endpoint=False)
    return pd.DataFrame(
        {
            "onset": np.round(onsets + rng.uniform(0, 4, len(onsets)), 1),
            "duration": TRIAL_DURATION,
            "trial_type": rng.permutation(np.repeat(conditions, repeats)),
        }
    )


def _add_responses(
    signal: np.ndarray, events: pd.DataFrame, population: Population, effects: np.ndarray
) -> None:
    """Add each trial's response, through the HRF of each location, peaking at its effect."""
    lags = START_TIME + T_R * np.arange(len(signal))[:, None] - events["onset"].to_numpy()
    is_condition = events["trial_type"].to_numpy(str)[:, None] == population.conditions
    clock = np.arange(0, 40, 0.05)
    during_trial = np.linspace(0, TRIAL_DURATION, 11)
    active = effects.any(axis=0)
    for peak in np.unique(population.time_to_peak[active]):
        trial = hrf(clock[:, None] - during_trial, peak).mean(axis=1)
        regressors = np.interp(lags, clock, trial / trial.max(), right=0) @ is_condition
        columns = active & (population.time_to_peak == peak)
        signal[:, columns] += regressors @ effects[:, columns]
