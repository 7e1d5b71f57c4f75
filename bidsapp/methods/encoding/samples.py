"""Responses with their stimuli, and folds that share neither runs nor stimuli."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Self

import numpy as np
from scipy.special import fdtri

from bidsapp.methods.encoding.features import Layers
from bidsapp.numerics.splits import Fold, block_folds, group_folds

N_FOLDS = 5
GAP = 12.0
"""Seconds that are left out around the test block of a single run."""
NO_STIMULUS = -1


def content_numbers(items: Iterable[Iterable[np.ndarray]]) -> np.ndarray:
    """A number from 0 for each item, the same for those whose arrays are the same."""
    numbers: dict[bytes, int] = {}
    keys = (sha256(b"".join(part.tobytes() for part in item)).digest() for item in items)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def remove_run_offsets(responses: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Trial responses, less the part of each run's mean that its trials do not account for.

    In a fast design the mean response of a run is nearly confounded with its baseline, so all
    its trials share an error. Offsets are treated as a random effect, whose variance relative
    to the trials' is pooled over voxels: where runs differ by chance only, little is removed.
    """
    _, codes, counts = np.unique(runs, return_inverse=True, return_counts=True)
    n_trials, n_runs = len(codes), len(counts)
    if not 1 < n_runs < n_trials:
        return responses
    own = [responses[codes == run] for run in range(n_runs)]
    offsets = np.stack([rows.mean(axis=0, dtype=float) for rows in own])
    offsets -= counts @ offsets / n_trials
    within = counts @ [rows.var(axis=0, dtype=float) for rows in own] / (n_trials - n_runs)
    between = counts @ offsets**2 / (n_runs - 1)
    if not (varies := within > 0).any():
        return responses
    # Without offsets, the ratio of the two follows an F distribution.
    excess = np.median(between[varies] / within[varies])
    excess = max(excess / fdtri(n_runs - 1, n_trials - n_runs, 0.5) - 1, 0)
    ratio = excess * counts / counts.mean()
    return responses - (offsets * (ratio / (1 + ratio))[:, None]).astype(responses.dtype)[codes]


@dataclass(frozen=True, eq=False)
class Samples:
    """Trials or volumes, in the order of time within each run.

    Parameters
    ----------
    layers : dict of ndarray of shape (n_samples, n_features)
        The feature spaces, shallow ones first.
    responses : ndarray of shape (n_samples, n_voxels)
    runs, times : ndarray of shape (n_samples,)
        The run of each sample, and its time there in seconds.
    stimuli : ndarray of int
        The same number for repeats of a stimulus, close numbers for successive moments of a
        film, and ``NO_STIMULUS`` where repeats do not matter.
    images : ndarray of shape (n_samples, height, width), optional
        What was seen, to be reconstructed.
    serial : bool
        Whether the samples are successive volumes.
    relearn : callable, optional
        Where the responses rest on something learned, such as an HRF: takes run numbers, and
        gives all responses again with that learned on those runs only.
    """

    layers: Layers
    responses: np.ndarray
    runs: np.ndarray
    times: np.ndarray
    stimuli: np.ndarray
    images: np.ndarray | None = None
    serial: bool = False
    relearn: Callable[[np.ndarray], np.ndarray] | None = None

    def take(self, rows: np.ndarray) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        layers = {name: features[rows] for name, features in self.layers.items()}
        return replace(self, layers=layers, relearn=None, **arrays)

    def splits(self) -> Iterator[tuple[Self, Self, np.ndarray]]:
        """The training samples, the test samples and the test rows of each fold."""
        current, learned_on = self, np.empty(0, int)
        for train, test in self.folds():
            runs = np.setdiff1d(self.runs, self.runs[test])
            if self.relearn and len(runs) and not np.array_equal(runs, learned_on):
                current, learned_on = replace(self, responses=self.relearn(runs)), runs
            yield current.take(train), current.take(test), test

    def folds(self) -> list[Fold]:
        """Test each sample once, after training on other runs and on other stimuli.

        A single run is cut into blocks.
        """
        if len(np.unique(self.runs)) > 1:
            outer = group_folds(self.runs, N_FOLDS)
        else:
            outer = block_folds(self.times, N_FOLDS, GAP)
        folds = [fold for train, test in outer for fold in self._without_repeats(train, test)]
        if (fewest := min(len(train) for train, _ in folds)) < 2 * N_FOLDS:
            raise ValueError(
                f"Only {fewest} of {len(self.runs)} samples are left to train on once a run and "
                "its stimuli are held out. An encoding model needs more distinct stimuli."
            )
        return folds

    def _without_repeats(self, train: np.ndarray, test: np.ndarray) -> list[Fold]:
        """Where runs repeat their stimuli, test a few of these at a time and train on the rest."""
        shown = np.unique(self.stimuli[test])
        for n_parts in range(1, min(N_FOLDS, len(shown)) + 1):
            folds = [
                (
                    train[~np.isin(self.stimuli[train], part[part != NO_STIMULUS])],
                    test[np.isin(self.stimuli[test], part)],
                )
                for part in np.array_split(shown, n_parts)
            ]
            if min(len(kept) for kept, _ in folds) >= 0.6 * len(train):
                break
        return folds

    def groups(self) -> np.ndarray:
        """What to leave out together when choosing penalties: runs, with their stimuli."""
        _, runs = np.unique(self.runs, return_inverse=True)
        groups = runs % (2 * N_FOLDS) if runs.any() else np.arange(len(runs)) * N_FOLDS // len(runs)
        known = self.stimuli != NO_STIMULUS
        _, first, codes = np.unique(self.stimuli[known], return_index=True, return_inverse=True)
        home = groups[known][first][codes]
        if len(first) > 1 and (home != groups[known]).any():
            # Repeats stay together, or the penalty would reward remembering them.
            balanced = np.bincount(home).max() < 0.6 * len(home)
            groups[known] = home if balanced else codes * N_FOLDS // len(first)
        return groups
