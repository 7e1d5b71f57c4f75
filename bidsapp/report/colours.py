"""How values become colours, the same in every figure and in the viewer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize


@dataclass(frozen=True)
class Scale:
    """A colour map between two limits. Values of magnitude up to ``threshold`` are not drawn."""

    cmap: Colormap
    low: float
    high: float
    threshold: float | None = None

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        threshold: float | None = None,
        cmap: str | None = None,
        limits: tuple[float, float] | None = None,
    ) -> Self:
        """By default span all values, and centre on zero if any is negative."""
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        reach = max(-low, high, 1.25 * (threshold or 0))
        if limits is not None:
            low, high = limits
        elif low < 0:
            low, high = -reach, reach
        elif threshold is not None or low == high:
            low, high = 0, reach
        sequential = "viridis" if threshold is None else "YlOrRd"
        colours = colormaps[cmap or ("RdBu_r" if low < 0 else sequential)]
        return cls(colours, float(low), float(high if high > low else low + 1), threshold)

    @property
    def mappable(self) -> ScalarMappable:
        return ScalarMappable(Normalize(self.low, self.high), self.cmap)

    def shows(self, values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values) if self.threshold is None else abs(values) > self.threshold

    def colours(self, values: np.ndarray) -> np.ndarray:
        """RGBA from 0 to 1, transparent where a value is not drawn."""
        rgba = self.cmap(np.clip((values - self.low) / (self.high - self.low), 0, 1))
        rgba[..., 3] = self.shows(values)
        return rgba

    def add_bar(self, axes: Any, unit: str, **placement: Any) -> None:
        """A colour bar beside some axes, grey over the values that are not drawn."""
        options = {"shrink": 0.85, "aspect": 15, "pad": 0.015} | placement
        bar = axes.figure.colorbar(self.mappable, ax=axes, label=unit, **options)
        bar.outline.set_linewidth(0.5)
        if self.threshold:
            hidden = np.clip([-self.threshold, self.threshold], self.low, self.high)
            bar.ax.axhspan(*hidden, color="0.75", linewidth=0)
