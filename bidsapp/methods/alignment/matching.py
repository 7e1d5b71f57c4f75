"""Time-segment matching: is a subject's window most like the same window of the others?"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsapp.methods.alignment.series import lined_up, zscore
from bidsapp.numerics.jit import kernel

TIE = 1e-5
"""Correlations that differ by less are equal, and the true window has not won."""
FLAT = 1e-6
"""The share of its mean square under which a window's variance is rounding."""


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
    """The accuracy of each z-scored float32 series in a stack against its own reference."""
    *stack, n_volumes, n_components = own.shape
    count = count_windows(n_volumes, window)
    series = (
        np.ascontiguousarray(x.mT).reshape(-1, n_components, n_volumes) for x in (own, references)
    )
    moments = lined_up(4, n_volumes)
    right = lined_up(n_components, window + moments.shape[1])
    cross = lined_up(window + n_volumes, right.shape[1])
    return _count_hits(*series, window, right, cross, moments).reshape(stack) / count


@kernel
def _count_hits(
    own: np.ndarray,
    references: np.ndarray,
    window: int,
    right: np.ndarray,
    cross: np.ndarray,
    moments: np.ndarray,
) -> np.ndarray:
    """For series by components by volumes; the other arrays are zeros to work in.

    The product of two windows is a sum along a diagonal of the products of volumes, so each
    follows from the one before. Windows are known by their last volume, and zeros in front of
    the series start the sums.
    """
    n_series, n_components, n_volumes = own.shape
    own_sums, own_scales, sums, scales = moments[0], moments[1], moments[2], moments[3]
    width, front = len(sums), right.shape[1] - len(sums)
    left = np.zeros((n_components, window + n_volumes), np.float32)
    diagonals, hits = np.zeros(n_volumes + width, np.float32), np.zeros(n_series)
    for series in range(n_series):
        _load_windows(own[series], window, left, window, own_sums, own_scales)
        _load_windows(references[series], window, right, front, sums, scales)
        np.dot(left.T, right, cross)
        diagonals[:] = true = np.float32(0)
        for end in range(n_volumes):
            products, level = diagonals[n_volumes - end :], own_sums[end]
            entering, leaving = cross[end + window, front:], cross[end, front - window :]
            true += entering[end] - leaving[end]
            bar = (true - level * sums[end]) * scales[end] - np.float32(TIE) / own_scales[end]
            better = np.int32(0)
            for other in range(width):
                products[other] = product = products[other] + entering[other] - leaving[other]
                better = np.int32(better + ((product - level * sums[other]) * scales[other] >= bar))
            if end >= window - 1 and better < 2 * window:
                overlapping = 0
                for other in range(end - window + 1, min(end + window, n_volumes)):
                    overlapping += (products[other] - level * sums[other]) * scales[other] >= bar
                hits[series] += better <= overlapping
    return hits


@kernel
def _load_windows(
    series: np.ndarray,
    window: int,
    padded: np.ndarray,
    front: int,
    sums: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Copy a series behind ``front`` zeros, and set what centres and scales each of its windows.

    Where no whole window ends, the scale is NaN, which loses every comparison.
    """
    n_components, n_volumes = series.shape
    totals, squares = np.zeros(n_volumes, np.float32), np.zeros(n_volumes, np.float32)
    for component in range(n_components):
        values, copy = series[component], padded[component, front:]
        for volume in range(n_volumes):
            copy[volume] = value = values[volume]
            totals[volume] += value
            squares[volume] += value * value
    sums[:] = scales[:] = 0
    for lag in range(window):
        later_sums, later_squares = sums[lag:], scales[lag:]
        for volume in range(n_volumes - lag):
            later_sums[volume] += totals[volume]
            later_squares[volume] += squares[volume]
    share = np.float32((window * n_components) ** -0.5)
    for end in range(len(sums)):
        sums[end] *= share
        spread = scales[end] - sums[end] * sums[end]
        varies = spread > np.float32(FLAT) * scales[end]
        scale = np.float32(1) / np.sqrt(spread) if varies else np.float32(0)
        scales[end] = scale if window - 1 <= end < n_volumes else np.float32(np.nan)
