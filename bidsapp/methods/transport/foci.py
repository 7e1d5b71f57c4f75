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
from bidsapp.numerics.peaks import clusters

# Of the magnitude of a standard normal variable.
NORMAL_MEDIAN = 0.6745
NORMAL_MEAN = 0.7979

FEW_ZEROS = 0.02
LOCAL_FWHM = 8.0
LARGEST_LOCAL_RISE = 3.0
"""Over a map's own level. Beyond it, what looks like noise is more likely a focus next door."""


@dataclass(frozen=True, eq=False)
class NoiseFloor:
    """The heights up to which values are noise."""

    baselines: np.ndarray
    """The level of each map from which heights count, so that an offset is no noise."""
    of_maps: np.ndarray
    of_locations: dict[int, np.ndarray]
    """For each sign."""

    @classmethod
    def measure(
        cls, maps: np.ndarray, weights: np.ndarray, domain: Domain, deviations: float
    ) -> Self:
        """Floors at this many standard deviations of the noise."""
        if not deviations:
            none = np.zeros(len(maps))
            return cls(none, none, dict.fromkeys((1, -1), np.zeros(domain.size)))
        baselines = np.array([_baseline(one) for one in maps])
        maps = maps - baselines[:, None].astype(maps.dtype)
        local = {sign: deviations * _local_noise(-sign * maps, weights, domain) for sign in (1, -1)}
        return cls(baselines, deviations * np.array([_noise(one) for one in maps]), local)

    def foci(self, maps: np.ndarray, sign: int, columns: slice = slice(None)) -> np.ndarray:
        """The magnitudes of one sign, shrunk by the non-negative garrote (Breiman 1995).

        Unlike a soft threshold it leaves high values nearly whole, and unlike a hard one it
        makes no step at the edge of a focus.
        """
        foci, local = np.zeros(maps[:, columns].shape), self.of_locations[sign][columns]
        for row, out in enumerate(foci):
            # A map without values of this sign gives the barycenter none.
            if not (sign * maps[row] > 0).any():
                continue
            own, level = maps[row, columns] - self.baselines[row], self.of_maps[row]
            floor = np.clip(local, level, LARGEST_LOCAL_RISE * level)
            above = np.flatnonzero(sign * own > floor)
            heights, floor = sign * own[above], floor[above]
            out[above] = heights - floor * (floor / heights)
        return foci

    def signed_foci(self, maps: np.ndarray) -> np.ndarray:
        return self.foci(maps, 1) - self.foci(maps, -1)


def _baseline(values: np.ndarray) -> float:
    """Zero, which means no effect, unless the map's median lies beyond its noise.

    A map that is cut off at zero, as a thresholded one is, keeps zero too.
    """
    median = float(np.median(values))
    noise = _noise(values - median)
    if abs(median) <= noise or np.mean(values == 0) > FEW_ZEROS:
        return 0.0
    return median - noise * (noise / median)


def without_specks(foci: np.ndarray, noise: np.ndarray, domain: Domain) -> np.ndarray:
    """The clusters that rise above what noise of each map's standard deviation reaches at all."""
    kept, highest = np.zeros_like(foci), math.sqrt(2 * math.log(foci.size)) * noise
    for own, least, out in zip(foci, highest, kept, strict=True):
        columns, labels = clusters(own, domain, 0)
        tall = columns[np.isin(labels, labels[abs(own[columns]) > least])]
        out[tall] = own[tall]
    return kept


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

    It is measured on their squares, in which the fringe that noise leaves counts for little.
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
