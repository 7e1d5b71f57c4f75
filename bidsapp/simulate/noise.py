"""Noise and nuisance, and the confounds table in which fMRIPrep would report them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.simulate.study import T_R

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
# Rotations count as arcs on a head of this radius, in mm.
MM_PER_UNIT = np.array([1, 1, 1, 50, 50, 50])
N_COMPCOR = 6
COMPCOR_MASKS = {"a": "combined", "c": "CSF", "w": "WM"}


def autoregressive(
    shape: tuple[int, int], coefficient: float, rng: np.random.Generator
) -> np.ndarray:
    """Stationary AR(1) noise of unit variance, with time in rows."""
    series = rng.standard_normal(shape, np.float32)
    series[1:] *= np.float32(np.sqrt(1 - coefficient**2))
    for time in range(1, len(series)):
        series[time] += coefficient * series[time - 1]
    return series


@dataclass(frozen=True, eq=False)
class Nuisance:
    """What disturbs one run; time is in rows."""

    motion: np.ndarray
    jerks: np.ndarray
    tissues: np.ndarray
    cosines: np.ndarray
    n_unsteady: int

    @classmethod
    def draw(cls, n_volumes: int, rng: np.random.Generator) -> "Nuisance":
        steps = 0.02 * rng.standard_normal((n_volumes, len(MOTION)))
        jerks = rng.choice(np.arange(8, n_volumes), n_volumes // 75 + 1, replace=False)
        steps[jerks] += rng.choice([-0.15, 0.15], (len(jerks), len(MOTION)))
        # fMRIPrep's cosines span the periods over 128 s.
        orders = np.arange(1, max(int(2 * n_volumes * T_R / 128), 2))
        phases = np.pi / n_volumes * np.outer(np.arange(n_volumes) + 0.5, orders)
        return cls(
            motion=steps.cumsum(axis=0) / MM_PER_UNIT,
            jerks=jerks,
            tissues=autoregressive((n_volumes, 2), 0.3, rng).astype(float),
            cosines=np.sqrt(2 / n_volumes) * np.cos(phases),
            n_unsteady=int(rng.integers(1, 4)),
        )

    def add_to(self, signal: np.ndarray, rng: np.random.Generator) -> None:
        """Mix every source into a signal in percent, each with its own weight per location."""
        size = signal.shape[1]
        slow = np.column_stack([self.motion, self.cosines])
        sources = np.column_stack([(slow - slow.mean(axis=0)) / slow.std(axis=0), self.tissues])
        # Weights with a positive mean make regions correlate until the sources are removed.
        weights = 0.3 + 0.2 * rng.standard_normal((sources.shape[1], size), np.float32)
        signal += sources.astype(np.float32) @ weights
        signal[self.jerks] += 2.5 * rng.standard_normal((len(self.jerks), size), np.float32)
        signal[: self.n_unsteady] += np.geomspace(12, 4, self.n_unsteady)[:, None]

    def table(self, bold: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        """The confounds of a run, with fMRIPrep's names and its gaps in the first row."""
        csf, white_matter = (self.tissues * (6, 3) + (1400, 800)).T
        signals = {"global_signal": bold.mean(axis=1, dtype=float), "csf": csf}
        signals |= {"white_matter": white_matter} | dict(zip(MOTION, self.motion.T, strict=True))
        columns: dict[str, np.ndarray] = {}
        for name, series in signals.items():
            derivative = np.diff(series, prepend=np.nan)
            columns |= {name: series, f"{name}_derivative1": derivative}
            columns |= {f"{name}_power2": series**2, f"{name}_derivative1_power2": derivative**2}
        dvars = np.r_[np.nan, np.sqrt(np.mean(np.diff(bold, axis=0) ** 2, axis=1))]
        displacement = abs(np.diff(self.motion, axis=0, prepend=np.nan)) @ MM_PER_UNIT
        columns |= {"dvars": dvars, "std_dvars": dvars / np.nanmedian(dvars)}
        columns["framewise_displacement"] = displacement
        outliers = (displacement > 0.5) | (columns["std_dvars"] > 1.5)
        volumes = np.eye(len(bold), dtype=int)
        numbered = {f"{kind}_comp_cor_": self._compcor(rng) for kind in COMPCOR_MASKS}
        numbered["cosine"] = self.cosines
        numbered["non_steady_state_outlier"] = volumes[:, : self.n_unsteady]
        numbered["motion_outlier"] = volumes[:, outliers]
        for prefix, block in numbered.items():
            columns |= {f"{prefix}{number:02}": series for number, series in enumerate(block.T)}
        return pd.DataFrame(columns)

    def _compcor(self, rng: np.random.Generator) -> np.ndarray:
        """Principal components of high-passed noise voxels, which carry the tissue signals."""
        voxels = self.tissues @ rng.standard_normal((2, 60))
        voxels += rng.standard_normal(voxels.shape)
        voxels -= voxels.mean(axis=0) + self.cosines @ (self.cosines.T @ voxels)
        return np.linalg.svd(voxels, full_matrices=False)[0][:, :N_COMPCOR]


def confounds_sidecar() -> dict[str, Any]:
    """The mask of each CompCor column, which readers use to choose among them."""
    return {
        f"{kind}_comp_cor_{number:02}": {"Mask": mask, "Method": "aCompCor", "Retained": True}
        for kind, mask in COMPCOR_MASKS.items()
        for number in range(N_COMPCOR)
    }
