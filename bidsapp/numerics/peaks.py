"""Clusters of a thresholded map, and their peaks."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid


def cluster_table(
    values: np.ndarray, domain: Domain, threshold: float, min_size: int = 1
) -> pd.DataFrame:
    """A row for each connected set of one sign with ``|values| > threshold``, highest first.

    Voxels connect through their faces, and vertices along edges. ``x``, ``y`` and ``z`` locate
    the ``peak`` in mm; where several locations tie, it is the one nearest their centre.
    ``size`` counts locations, and ``volume`` is in mm³, or NaN on a surface.
    """
    values = np.asarray(values, float)
    if values.shape != (domain.size,):
        raise ValueError(f"A map of shape {values.shape} does not fit {domain.size} locations.")
    cell_volumes = np.repeat(
        [abs(np.linalg.det(p.affine)) if isinstance(p, Grid) else np.nan for p in domain.parts],
        [part.size for part in domain.parts],
    )
    columns, labels = clusters(values, domain, threshold)
    peaks = columns[_peak_rows(abs(values[columns]), domain.coordinates[columns], labels)]
    sizes = np.bincount(labels)
    table = pd.DataFrame(domain.coordinates[peaks], columns=["x", "y", "z"])
    table = table.assign(peak=values[peaks], size=sizes, volume=sizes * cell_volumes[peaks])
    return table[sizes >= min_size].sort_values(
        ["peak", "size"], key=abs, ascending=False, ignore_index=True
    )


def clusters(values: np.ndarray, domain: Domain, threshold: float) -> tuple[np.ndarray, ...]:
    """The columns beyond the threshold, and the cluster of each, numbered from 0."""
    columns, labels, found = [], [], 0
    for sign in (1, -1):
        chosen = np.flatnonzero(sign * values > max(threshold, 0))
        count, numbers = connected_components(domain.adjacency[chosen][:, chosen], directed=False)
        columns.append(chosen)
        labels.append(numbers + found)
        found += count
    return np.concatenate(columns), np.concatenate(labels)


def _peak_rows(heights: np.ndarray, positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    tied = np.flatnonzero(heights == pd.Series(heights).groupby(labels).transform("max"))
    centres = pd.DataFrame(positions[tied]).groupby(labels[tied]).transform("mean").to_numpy()
    distances = pd.Series(np.linalg.norm(positions[tied] - centres, axis=1), tied)
    return distances.groupby(labels[tied]).idxmin().to_numpy(int)
