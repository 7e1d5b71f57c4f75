"""Time-segment matching: is a subject's window most like the same window of the others?"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsapp.methods.alignment.series import zscore
from bidsapp.numerics.jit import kernel


@dataclass
class Products:
    """What matching needs of two series. It adds up over blocks of their columns."""

    cross: np.ndarray
    moments: np.ndarray
    n_features: int

    @classmethod
    def of(cls, own: np.ndarray, reference: np.ndarray) -> Self:
        moments = [[x.sum(axis=1), np.vecdot(x, x)] for x in (own, reference)]
        return cls(own @ reference.T, np.array(moments, np.float64), own.shape[1])

    def __add__(self, other: "Products") -> "Products":
        return Products(
            self.cross + other.cross,
            self.moments + other.moments,
            self.n_features + other.n_features,
        )

    def correlations(self, window: int) -> np.ndarray:
        """The correlation of each flattened window with each window of the reference."""
        count = count_windows(len(self.cross), window)
        cross = self.cross[:count, :count].copy()
        for lag in range(1, window):
            cross += self.cross[lag : lag + count, lag : lag + count]
        moments = np.sum([self.moments[..., lag : lag + count] for lag in range(window)], axis=0)
        sums = moments[:, 0] / np.sqrt(window * self.n_features)
        squares = moments[:, 1] - sums**2
        scales = ((squares > 1e-12) / np.sqrt(np.maximum(squares, 1e-12))).astype(cross.dtype)
        cross -= np.outer(*sums.astype(cross.dtype))
        return cross * scales[0][:, None] * scales[1]

    def accuracy_by_shift(self, window: int) -> np.ndarray:
        """The accuracy for every circular shift of the reference, from no shift on."""
        wins = _wins(self.correlations(window), window)
        own, winner = np.nonzero(wins)
        return np.bincount((winner - own) % len(wins), minlength=len(wins)) / len(wins)

    def chance(self, window: int) -> float:
        """The mean accuracy over all shifts, with the sign of the reference flipped.

        One over the number of candidates holds only for white series. In smooth ones the rivals
        resemble each other, so that fewer count. The flip keeps true matches out of the estimate.
        """
        return float(_wins(-self.correlations(window), window).mean())


def _wins(scores: np.ndarray, window: int) -> np.ndarray:
    """Whether a window beats all in its row that lie a whole window or more from it."""
    wins = np.ones(scores.shape, bool)
    before = np.maximum.accumulate(scores, axis=1)
    wins[:, window:] = scores[:, window:] > before[:, :-window]
    after = np.maximum.accumulate(scores[:, ::-1], axis=1)[:, ::-1]
    wins[:, :-window] &= scores[:, :-window] > after[:, window:]
    return wins


def shortest_series(window: int) -> int:
    """The fewest volumes in which every window has a rival that it does not overlap."""
    return 3 * window - 1


def count_windows(n_volumes: int, window: int) -> int:
    """The number of windows; ``ValueError`` if there are too few to compete."""
    if n_volumes < shortest_series(window):
        raise ValueError(
            f"Matching windows of {window} volumes needs {shortest_series(window)} held-out "
            f"volumes or more; got {n_volumes}."
        )
    return n_volumes - window + 1


def match_segments(projected: np.ndarray, window: int = 6) -> np.ndarray:
    """Each subject's accuracy at finding its windows in the mean of the others.

    Each component is z-scored. A flattened window is correlated with all windows of the other
    subjects' mean, but for those that partly overlap it, and is a hit if the true one wins.

    Parameters
    ----------
    projected : array-like of shape (n_subjects, n_volumes, n_components)
        Held-out series in the shared space.
    window : int
        The length of a segment, in volumes.
    """
    scores = zscore(np.asarray(projected, np.float32))
    if scores.ndim != 3 or len(scores) < 2 or not np.isfinite(scores).all():
        raise ValueError("Matching needs finite series of one shape from two subjects or more.")
    return match_against(scores, scores.sum(axis=0) - scores, window)


def match_against(own: np.ndarray, references: np.ndarray, window: int) -> np.ndarray:
    """The accuracy of each z-scored float32 series against its own reference."""
    count = count_windows(own.shape[1], window)
    return _count_hits(np.ascontiguousarray(own), np.ascontiguousarray(references), window) / count


@kernel
def _count_hits(own: np.ndarray, references: np.ndarray, window: int) -> np.ndarray:
    n_subjects, n_volumes, n_components = own.shape
    count, size = n_volumes - window + 1, window * n_components
    hits = np.zeros(n_subjects)
    scales, segment = np.empty(count, np.float32), np.empty(size, np.float32)
    for subject in range(n_subjects):
        series, reference = own[subject].ravel(), references[subject].ravel()
        for start in range(count):
            _centre(reference[start * n_components :], segment)
            square = _dot(segment, segment)
            scales[start] = 1 / np.sqrt(square) if square > 1e-12 else 0
        rival = 0
        for start in range(count):
            _centre(series[start * n_components :], segment)
            true = _dot(segment, reference[start * n_components :]) * scales[start]
            hits[subject] += 1
            # One better rival settles a miss, and the last window's usually moves along with it.
            for _ in range(count):
                rival = rival + 1 if rival + 1 < count else 0
                if abs(rival - start) >= window and (
                    _dot(segment, reference[rival * n_components :]) * scales[rival] >= true
                ):
                    hits[subject] -= 1
                    break
    return hits


@kernel
def _centre(values: np.ndarray, segment: np.ndarray) -> None:
    total = np.float32(0)
    for index in range(len(segment)):
        total += values[index]
    for index in range(len(segment)):
        segment[index] = values[index] - total / np.float32(len(segment))


@kernel
def _dot(segment: np.ndarray, values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(segment)):
        total += segment[index] * values[index]
    return total
