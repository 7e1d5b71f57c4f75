"""The pieces of a report. All text in them is shown as it is, never read as markup."""

from dataclasses import KW_ONLY, dataclass

import matplotlib.figure
import numpy as np
import pandas as pd

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.peaks import cluster_table

MOST_CLUSTERS = 15


@dataclass(frozen=True)
class Text:
    """A paragraph. A warning, or one that opens a section, is repeated in the page's summary."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Heading:
    """The title of the blocks that follow, such as a contrast's name."""

    text: str


@dataclass(frozen=True)
class Figure:
    """A figure made without pyplot, by ``figures.new_figure`` or one of its users."""

    figure: matplotlib.figure.Figure
    caption: str


@dataclass(frozen=True, eq=False)
class Table:
    """A table. Its index is shown if it is named or is not made of integers."""

    frame: pd.DataFrame
    caption: str


@dataclass(frozen=True, eq=False)
class Viewer:
    """A map whose slices the reader can browse; on surfaces, a still figure.

    The keywords mean what they do in ``brains.brain_map``.
    """

    values: np.ndarray
    domain: Domain
    caption: str
    unit: str
    _: KW_ONLY
    threshold: float | None = None
    template: bool = False
    cmap: str | None = None
    limits: tuple[float, float] | None = None


Block = Text | Heading | Figure | Table | Viewer


def clusters(
    values: np.ndarray, domain: Domain, threshold: float, *, title: str, unit: str
) -> Table | Text:
    """The table of a map's highest clusters, or a sentence on why there is none."""
    if not domain.has_geometry:
        return Text(f"{title}: clusters need the surface's geometry; give it with --mesh.")
    table, rule = cluster_table(values, domain, threshold), f"|{unit}| > {threshold:.3g}"
    if table.empty:
        return Text(f"{title}: nowhere is {rule}.")
    shown = table.head(MOST_CLUSTERS).dropna(axis=1, how="all").round(dict.fromkeys("xyz", 0))
    names = {axis: f"{axis} (mm)" for axis in "xyz"}
    names |= {"peak": f"Peak {unit}", "size": "Voxels or vertices", "volume": "Volume (mm³)"}
    share = f", the highest {len(shown)} of {len(table)}" if len(shown) < len(table) else ""
    return Table(shown.rename(columns=names), f"{title}: clusters with {rule}{share}.")
