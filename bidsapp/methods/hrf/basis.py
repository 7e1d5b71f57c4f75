"""Sets of curves that span haemodynamic response functions (HRFs), and what a curve measures."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.jit import kernel

STEP = 0.1
TIMES = np.arange(321) * STEP
"""The seconds after an impulse at which every curve is sampled."""

FIR_SECONDS = 20.0


def _double_gamma(times: ArrayLike, dispersion: float = 1.0) -> np.ndarray:
    after = np.clip(times, 0, None)

    def density(shape: float, scale: float) -> np.ndarray:
        scaled = after / scale
        return np.exp(special.xlogy(shape - 1, scaled) - scaled - special.gammaln(shape)) / scale

    return density(6 / dispersion, dispersion) - density(16, 1) / 6


def canonical_hrf(times: ArrayLike) -> np.ndarray:
    """SPM's double gamma (Friston et al. 1998) at ``times`` seconds; its peak is 1, at 5 s."""
    return _double_gamma(times) / _double_gamma(5.0)


def _canonical_curves(t_r: float) -> np.ndarray:
    return canonical_hrf(TIMES)[:, np.newaxis]


def _derivative_curves(t_r: float) -> np.ndarray:
    time = (_double_gamma(TIMES + 0.05) - _double_gamma(TIMES - 0.05)) / 0.1
    dispersion = (_double_gamma(TIMES, 0.99) - _double_gamma(TIMES, 1.01)) / 0.02
    return np.column_stack([_double_gamma(TIMES), time, dispersion]) / _double_gamma(5.0)


def _fir_curves(t_r: float) -> np.ndarray:
    """One free value for each TR, joined by a spline so that onsets need not fall on a volume."""
    from scipy.interpolate import CubicSpline

    lags = np.arange(np.ceil(FIR_SECONDS / t_r - 1e-6) + 1) * t_r
    spline = CubicSpline(lags, np.eye(len(lags))[:, :-1], bc_type="natural")
    return spline(np.minimum(TIMES, lags[-1]))


BASES = {"3hrf": _derivative_curves, "fir": _fir_curves, "canonical": _canonical_curves}


class Shape(NamedTuple):
    """For each curve: its signed size, and the timing in seconds of the curve divided by it.

    The size is the largest magnitude, with the sign of the inner product with the canonical HRF.
    The width is that of the peak at half its height.
    """

    size: np.ndarray
    time_to_peak: np.ndarray
    width: np.ndarray


@dataclass(frozen=True, eq=False)
class Basis:
    """Curves sampled at ``TIMES``, one in each column. An HRF is a vector of their weights."""

    curves: np.ndarray

    @classmethod
    def named(cls, name: str, t_r: float) -> "Basis":
        return cls(BASES[name](t_r))

    @property
    def size(self) -> int:
        return self.curves.shape[1]

    @cached_property
    def canonical(self) -> np.ndarray:
        """The weights that come closest to the canonical HRF."""
        return np.linalg.lstsq(self.curves, canonical_hrf(TIMES))[0]

    @cached_property
    def likeness(self) -> np.ndarray:
        """Each curve's inner product with the canonical HRF."""
        return canonical_hrf(TIMES) @ self.curves

    def measure(self, hrfs: np.ndarray) -> Shape:
        """The shape of the curve of each column of weights."""
        shape = np.empty((3, hrfs.shape[1]))
        signs = np.where(self.likeness @ hrfs < 0, -1.0, 1.0)
        for block in chunks(len(signs), 256):
            curves = (hrfs[:, block] * signs[block]).T @ self.curves.T
            _measure_curves(curves, shape[0, block], shape[1, block], shape[2, block])
        return Shape(shape[0] * signs, shape[1] * STEP, shape[2] * STEP)


@kernel
def _measure_curves(
    curves: np.ndarray, sizes: np.ndarray, peaks: np.ndarray, widths: np.ndarray
) -> None:
    for index in range(len(curves)):
        curve = curves[index]
        peak, highest, lowest = 0, curve[0], curve[0]
        for sample in range(len(curve)):
            lowest = min(lowest, curve[sample])
            if curve[sample] > highest:
                peak, highest = sample, curve[sample]
        sizes[index], peaks[index], widths[index] = max(highest, -lowest), peak, 0.0
        for direction in (-1, 1):
            at = peak
            while 0 <= at + direction < len(curve) and curve[at + direction] > highest / 2:
                at += direction
            widths[index] += abs(at - peak)
            if 0 <= at + direction < len(curve) and highest > 0:
                widths[index] += (curve[at] - highest / 2) / (curve[at] - curve[at + direction])
