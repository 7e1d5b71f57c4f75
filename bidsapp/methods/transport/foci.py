"""What stands out of the maps' noise, and how wide that is.

Noise carries mass everywhere. Transport can then explain a displaced focus by shifting the noise
a little all along the way, which leaves the focus as low as in the mean; and where subjects' noise
differs over whole regions, it piles that noise up. So only the foci are transported.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsapp.numerics.domain import Domain

# Of the magnitude of a standard normal variable.
NORMAL_MEDIAN = 0.6745
NORMAL_MEAN = 0.7979

LOCAL_FWHM = 8.0
LARGEST_LOCAL_RISE = 3.0
"""Over a map's own level. Beyond it, what looks like noise is more likely a focus next door."""


@dataclass(frozen=True, eq=False)
class NoiseFloor:
    """The heights up to which values are noise."""

    of_maps: np.ndarray
    of_locations: dict[int, np.ndarray]
    """For each sign."""

    @classmethod
    def measure(
        cls, maps: np.ndarray, weights: np.ndarray, domain: Domain, deviations: float
    ) -> Self:
        """Floors at this many standard deviations of the noise."""
        if not deviations:
            return cls(np.zeros(len(maps)), dict.fromkeys((1, -1), np.zeros(domain.size)))
        local = {sign: deviations * _local_noise(-sign * maps, weights, domain) for sign in (1, -1)}
        return cls(deviations * np.array([_noise(one) for one in maps]), local)

    def foci(self, maps: np.ndarray, sign: int, columns: slice = slice(None)) -> np.ndarray:
        """The magnitudes of one sign, shrunk by the non-negative garrote (Breiman 1995).

        Unlike a soft threshold it leaves high values nearly whole, and unlike a hard one it
        makes no step at the edge of a focus.
        """
        foci, local = np.zeros(maps[:, columns].shape), self.of_locations[sign][columns]
        for own, level, out in zip(maps[:, columns], self.of_maps, foci, strict=True):
            floor = np.clip(local, level, LARGEST_LOCAL_RISE * level)
            above = np.flatnonzero(sign * own > floor)
            heights, floor = sign * own[above], floor[above]
            out[above] = heights - floor * (floor / heights)
        return foci

    def signed_foci(self, maps: np.ndarray) -> np.ndarray:
        return self.foci(maps, 1) - self.foci(maps, -1)


def _noise(values: np.ndarray) -> float:
    """The standard deviation of a map's noise, from its median magnitude.

    Zeros do not count, so that a map's positive part has the map's level. But a map that is
    mostly zero has been thresholded, and has no noise left.
    """
    magnitudes = abs(values[values != 0])
    rank = min(len(magnitudes) // 2, len(magnitudes) - len(values) // 4 - 1)
    return float(np.partition(magnitudes, rank)[rank]) / NORMAL_MEDIAN if rank >= 0 else 0.0


def _local_noise(opposite: np.ndarray, weights: np.ndarray, domain: Domain) -> np.ndarray:
    """The same near each location, from values of the opposite sign, which a focus cannot raise."""
    sums = np.stack([weights @ np.maximum(opposite, 0), weights @ (opposite > 0)])
    total, share = domain.smooth(sums, LOCAL_FWHM)
    return total / np.maximum(share, 1e-6) / NORMAL_MEAN


def focus_width(foci: np.ndarray, weights: np.ndarray, domain: Domain) -> float:
    """The σ in mm of Gaussians that are as smooth as these foci; infinite if they have no slope.

    It is measured on their squares, in which the specks that noise leaves count for little.
    Between points a step h apart, the squares of Gaussians correlate exp(-h²/2σ²).
    """
    first, second = domain.edges.T
    members = np.flatnonzero(weights)
    top, shared, total = max(abs(foci[i]).max() for i in members) or 1.0, 0.0, 0.0
    for i in members:
        squares = (foci[i] / top) ** 2
        one, other = squares[first], squares[second]
        shared += weights[i] * (one @ other)
        total += weights[i] * (one @ one + other @ other) / 2
    if shared >= total:
        return math.inf
    steps = np.sum((domain.coordinates[first] - domain.coordinates[second]) ** 2, axis=1)
    return math.sqrt(steps.mean() / 2 / math.log(total / shared)) if shared else 0.0
