"""A barycenter beside the usual group maps, and the figures by which to judge them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsapp.methods.transport.barycenter import Barycenter, Maps, check_maps, check_weights
from bidsapp.numerics.domain import Domain, as_domain
from bidsapp.numerics.fanout import Mapper, RandomState
from bidsapp.numerics.peaks import cluster_table

FEWEST_TO_SPLIT = 4
PEAK_RADIUS = 10.0


@dataclass(frozen=True, eq=False)
class Comparison:
    """The ``maps`` named ``barycenter``, ``mean``, ``smoothed_mean`` and ``t``."""

    domain: Domain
    maps: dict[str, np.ndarray]
    scores: pd.DataFrame
    """A row for each map, and the average over single ``subjects``: ``maximum``, ``minimum``,
    ``focus_size``, ``roughness``, and ``split_half``, the correlation between two halves of the
    group."""

    def peaks(self, count: int = 10) -> pd.DataFrame:
        """The barycenter's highest peaks, with each map's extreme within 10 mm of them."""
        values, coordinates = self.maps["barycenter"], self.domain.coordinates
        heights = abs(values)
        rows: list[list[float]] = []
        for own, other in (self.domain.edges.T, self.domain.edges.T[::-1]):
            heights[own[np.sign(values[own]) * (values[other] - values[own]) > 0]] = 0
        while len(rows) < count and heights.any():
            peak = heights.argmax()
            near = np.linalg.norm(coordinates - coordinates[peak], axis=1) <= PEAK_RADIUS
            sign = np.sign(values[peak])
            extremes = [sign * np.max(sign * other[near]) for other in self.maps.values()]
            # The flank of a higher peak may reach into the neighbourhood.
            if sign * extremes[0] <= heights[peak]:
                rows.append([*coordinates[peak], *extremes])
            heights[near & (sign * values > 0)] = 0
        return pd.DataFrame(rows, columns=["x", "y", "z", *self.maps], dtype=float)


def compare_averages(
    barycenter: Barycenter,
    maps: Maps,
    *,
    sample_weight: np.ndarray | None = None,
    covered: np.ndarray | None = None,
    fwhm: float = 8.0,
    split_half: bool = True,
    random_state: RandomState = 0,
    mapper: Mapper = map,
) -> Comparison:
    """Fit ``barycenter``, and score it beside the mean, the smoothed mean and the t map.

    The t map is not weighted, and leaves out values at which ``covered`` is false, such as
    imputed ones. With four subjects or more, each map is also made from two random halves.
    """
    maps = check_maps(maps)
    domain = as_domain(barycenter.mask, maps.shape[1])
    weights = np.ones(len(maps)) if sample_weight is None else sample_weight
    weightings = [check_weights(weights, len(maps))]
    members = np.flatnonzero(weightings[0])
    if split_half and len(members) >= FEWEST_TO_SPLIT:
        shuffled = np.random.default_rng(random_state).permutation(members)
        first = np.isin(np.arange(len(maps)), shuffled[::2])
        weightings += [check_weights(weightings[0] * half, len(maps)) for half in (first, ~first)]
    covered = np.ones(maps.shape, bool) if covered is None else covered
    means = np.stack(weightings) @ maps
    averages = {
        "barycenter": barycenter.fit_weightings(maps, weightings, mapper=mapper),
        "mean": means,
        "smoothed_mean": domain.smooth(means, fwhm),
        "t": np.stack([one_sample_t(maps, covered & (w > 0)[:, None]) for w in weightings]),
    }
    scores = {
        name: _describe(whole, domain) | {"split_half": _agreement(halves)}
        for name, (whole, *halves) in averages.items()
    }
    scores["subjects"] = dict(pd.DataFrame([_describe(maps[i], domain) for i in members]).mean())
    table = pd.DataFrame.from_dict(scores, orient="index").rename_axis("map")
    return Comparison(domain, {name: rows[0] for name, rows in averages.items()}, table)


def one_sample_t(maps: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """t over the ``counted`` values of each column; zero where they do not vary."""
    n = np.maximum(counted.sum(axis=0), 1)
    mean = np.sum(maps, axis=0, where=counted, dtype=float) / n
    squares = np.sum((maps - mean) ** 2, axis=0, where=counted)
    varies = squares > 1e-20 * mean**2
    return np.where(varies, mean * np.sqrt(n * (n - 1) / np.where(varies, squares, 1)), 0)


def roughness(values: np.ndarray, domain: Domain) -> float:
    """The norm of the differences between neighbours over the norm of the map."""
    first, second = values[domain.edges.T].astype(float)
    norm = np.linalg.norm(values.astype(float))
    return float(np.linalg.norm(first - second) / norm) if norm else np.nan


def focus_size(values: np.ndarray, domain: Domain) -> float:
    """How many connected locations around the extreme value have over half its height."""
    clusters = cluster_table(values, domain, abs(values).max() / 2)
    return float(clusters["size"][0]) if len(clusters) else np.nan


def _describe(values: np.ndarray, domain: Domain) -> dict[str, float]:
    return {
        "maximum": float(values.max()),
        "minimum": float(values.min()),
        "focus_size": focus_size(values, domain),
        "roughness": roughness(values, domain),
    }


def _agreement(halves: list[np.ndarray]) -> float:
    # Smoothing leaves rounding errors on a flat map.
    if not halves or any(np.ptp(half) <= 1e-9 * abs(half).max() for half in halves):
        return np.nan
    return float(np.corrcoef(halves)[0, 1])
