"""Connectivity matrices and graphs, drawn from a table of regions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.report.blocks import Figure
from bidsapp.report.brains import glass_graph
from bidsapp.report.figures import matrix

STRONGEST_EDGES = 200


def region_matrix(
    values: np.ndarray, regions: pd.DataFrame, title: str, unit: str, by: str = "network"
) -> Figure:
    """A matrix grouped by a column of ``regions``, where that column exists."""
    groups = _groups(regions, by)
    sizes = np.abs(values[~np.eye(len(values), dtype=bool)])
    # A few strong edges would leave all others white.
    reach = float(np.quantile(sizes[sizes > 0], 0.995)) if np.any(sizes > 0) else 1.0
    figure = matrix(
        values,
        title=title,
        unit=unit,
        labels=regions["name"].tolist(),
        networks=groups,
        limits=(-reach, reach),
    )
    order = "in the atlas's order" if groups is None else f"grouped by {by}"
    return Figure(figure, f"{title}, with regions {order}. Grey regions have no data.")


def region_graph(
    values: np.ndarray, regions: pd.DataFrame, title: str, unit: str, by: str = "network"
) -> Iterator[Figure]:
    """The strongest edges in a glass brain, if the regions' positions in MNI space are known."""
    coordinates = regions.reindex(columns=list("xyz")).to_numpy(float)
    placed = np.isfinite(coordinates).all(axis=1)
    if placed.sum() > 1:
        figure = glass_graph(
            values[np.ix_(placed, placed)],
            coordinates[placed],
            title=title,
            unit=unit,
            networks=_groups(regions[placed], by),
            n_edges=STRONGEST_EDGES,
        )
        yield Figure(figure, f"{title}: the strongest edges, at most {STRONGEST_EDGES}.")


def _groups(regions: pd.DataFrame, by: str) -> list[str] | None:
    if by not in regions or regions[by].isna().all():
        return None
    return ["none" if pd.isna(value) else str(value) for value in regions[by]]
