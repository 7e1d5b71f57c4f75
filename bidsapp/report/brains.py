"""Figures of maps and graphs, on any domain. The left of the brain is on the left."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from nibabel.affines import apply_affine

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Grid, Mesh
from bidsapp.report.colours import Scale
from bidsapp.report.figures import WIDTH, new_figure
from bidsapp.report.panels import Panel, slice_panels, surface_panels, upright_columns

GAP, LABEL_HEIGHT = 8, 30
# For each direction of projection: the two axes that remain, and their shift in the figure.
GLASS_VIEWS = {"x": ([1, 2], (0, 0)), "y": ([0, 2], (170, 0)), "z": ([0, 1], (335, 20))}


def brain_map(
    values: np.ndarray,
    domain: Domain,
    *,
    title: str,
    unit: str,
    threshold: float | None = None,
    template: bool = False,
    cmap: str | None = None,
    limits: tuple[float, float] | None = None,
) -> Figure:
    """Slices of a volume, lateral and medial views of surfaces, or both.

    NaN is not drawn, nor magnitudes up to ``threshold``; with a threshold, slices go through
    peaks. ``template`` says that the domain is in MNI space, and puts the anatomy underneath.
    Surfaces without geometry give a plot of the values against their column.
    """
    values = checked_map(values, domain)
    scale = Scale.fit(values, threshold, cmap, limits)
    if not domain.has_geometry:
        return _by_column(values, domain, scale, title, unit)
    surfaces: list[tuple[Panel, np.ndarray]] = []
    slices: list[tuple[Panel, np.ndarray]] = []
    for part, columns in zip(domain.parts, domain.slices, strict=True):
        own = values[columns]
        if isinstance(part, Mesh):
            surfaces += [(panel, own) for panel in surface_panels(part)]
        elif part.size:
            salience = None if threshold is None else np.where(scale.shows(own), abs(own), 0)
            slices += [(panel, own) for panel in slice_panels(part, salience, template)]
    image, labels = _mosaic([row for row in (surfaces, slices) if row], scale)
    inches = min((WIDTH - 1) / image.shape[1], 0.012)
    figure, axes = new_figure(
        width=max(inches * image.shape[1] + 1, 5),
        height=max(inches * len(image) + 0.4, 1.5),
        title=title,
    )
    axes.set_axis_off()
    axes.imshow(image, interpolation="nearest")
    for label in labels:
        axes.text(*label, ha="center", va="top", fontsize=8)
    if slices and not slices[0][0].label.startswith("x"):
        axes.text(0, labels[-1][1], "L", va="top", fontsize=8, fontweight="bold")
    scale.add_bar(axes, unit)
    return figure


def checked_map(values: np.ndarray, domain: Domain) -> np.ndarray:
    if np.shape(values) != (domain.size,):
        raise ValueError(f"A map of shape {np.shape(values)} does not fit {domain.size} locations.")
    return np.asarray(values, float)


def is_volume(domain: Domain) -> bool:
    return len(domain.parts) == 1 and isinstance(domain.parts[0], Grid) and domain.size > 0


def _mosaic(
    rows: list[list[tuple[Panel, np.ndarray]]], scale: Scale
) -> tuple[np.ndarray, list[tuple[float, int, str]]]:
    """One image of all the panels, and the place and text of each label."""
    heights = [max(len(panel.grey) for panel, _ in row) + LABEL_HEIGHT for row in rows]
    widths = [sum(panel.grey.shape[1] + GAP for panel, _ in row) for row in rows]
    image, labels, top = np.ones((sum(heights) or 1, max(widths, default=1), 3)), [], 0
    for row, height, width in zip(rows, heights, widths, strict=True):
        left = (image.shape[1] - width) // 2
        for panel, values in row:
            rgba = scale.colours(np.append(values, np.nan)[panel.columns])
            tile = np.where(rgba[..., 3:] > 0, rgba[..., :3], panel.grey[..., None])
            image[top : top + len(tile), left : left + tile.shape[1]] = tile
            labels.append((left + tile.shape[1] / 2, top + height - LABEL_HEIGHT + 4, panel.label))
            left += tile.shape[1] + GAP
        top += height
    return (255 * image).astype(np.uint8), labels


def _by_column(values: np.ndarray, domain: Domain, scale: Scale, title: str, unit: str) -> Figure:
    figure, axes = new_figure(height=2.4, title=title)
    for part, columns in zip(domain.parts, domain.slices, strict=True):
        name = part.hemisphere if isinstance(part, Mesh) else "voxels"
        axes.plot(np.arange(domain.size)[columns], values[columns], ",", label=name)
    for level in (-scale.threshold, scale.threshold) if scale.threshold else ():
        axes.axhline(level, color="0.3", linewidth=0.6, linestyle="--")
    axes.set(xlabel="Column (the surface's geometry is unknown)", ylabel=unit)
    axes.set_ylim(scale.low, scale.high)
    figure.legend(loc="outside right center", labelcolor="markerfacecolor", frameon=False)
    return figure


def glass_brain(
    values: np.ndarray,
    domain: Domain,
    *,
    title: str,
    unit: str,
    threshold: float | None = None,
    template: bool = False,
    cmap: str | None = None,
    limits: tuple[float, float] | None = None,
) -> Figure:
    """The value of greatest magnitude along each axis, within nilearn's outlines.

    The outlines fit only volumes in MNI space (``template``); anything else gets ``brain_map``.
    """
    grid = domain.parts[0]
    if not (template and is_volume(domain) and isinstance(grid, Grid)):
        style: dict[str, Any] = {"threshold": threshold, "cmap": cmap, "limits": limits}
        return brain_map(values, domain, title=title, unit=unit, template=template, **style)
    values = checked_map(values, domain)
    scale = Scale.fit(values, threshold, cmap, limits)
    figure, axes = _glass_figure(title)
    columns, affine = upright_columns(grid)
    volume = np.append(values, np.nan)[columns]
    magnitude = np.nan_to_num(abs(volume), nan=-1)
    corners = apply_affine(affine, [[-0.5] * 3, np.array(volume.shape) - 0.5])
    for axis, (plane, shift) in enumerate(GLASS_VIEWS.values()):
        highest = magnitude.argmax(axis, keepdims=True)
        projection = np.take_along_axis(volume, highest, axis).squeeze(axis)
        extent = (corners[:, plane] + shift).T.ravel()
        axes.imshow(
            scale.colours(projection.T), origin="lower", extent=extent, interpolation="nearest"
        )
    scale.add_bar(axes, unit)
    return figure


def glass_graph(
    weights: np.ndarray,
    coordinates: np.ndarray,
    *,
    title: str,
    unit: str,
    networks: Sequence[Any] | None = None,
    n_edges: int = 200,
) -> Figure:
    """The ``n_edges`` strongest edges of a symmetric matrix between points in MNI space.

    Zero and NaN are no edge. Nodes take the colour of their network, or community.
    """
    coordinates, (first, second) = np.asarray(coordinates, float), np.triu_indices(len(weights), 1)
    strengths = np.nan_to_num(np.asarray(weights, float)[first, second])
    chosen = np.argsort(-abs(strengths))[: min(n_edges, np.count_nonzero(strengths))][::-1]
    pairs, strengths = np.column_stack([first, second])[chosen], strengths[chosen]
    reach = abs(strengths).max(initial=0) or 1.0
    scale = Scale.fit(strengths, limits=(-reach, reach))
    figure, axes = _glass_figure(title)
    nodes = "0.25" if networks is None else _colour_nodes(figure, networks)
    for plane, shift in GLASS_VIEWS.values():
        points = coordinates[:, plane] + shift
        lines = LineCollection(list(points[pairs]), colors=scale.colours(strengths), linewidths=1)
        axes.add_collection(lines, autolim=False)
        axes.scatter(*points.T, s=8, color=nodes, linewidths=0, zorder=3)
    scale.add_bar(axes, unit)
    return figure


def _colour_nodes(figure: Figure, networks: Sequence[Any]) -> np.ndarray:
    """A colour for each node, and their legend while they are few enough to tell apart."""
    names, members = np.unique(np.asarray(networks, str), return_inverse=True)
    palette = colormaps["tab20"](np.resize(np.r_[0:20:2, 1:20:2], len(names)))
    if len(names) <= 20:
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette]
        figure.set_figheight(figure.get_figheight() + 0.2 * (len(names) // 6 + 1))
        figure.legend(dots, names, loc="outside lower center", ncols=6, fontsize=7, frameon=False)
    return palette[members]


def _glass_figure(title: str) -> tuple[Figure, Any]:
    figure, axes = new_figure(height=3.3, title=title)
    axes.set(xlim=(-115, 415), ylim=(-95, 102), aspect="equal")
    axes.set_axis_off()
    paths, colours, widths = _outlines()
    outlines = PathCollection(paths, facecolors="none", edgecolors=colours, linewidths=widths)
    axes.add_collection(outlines, autolim=False)
    for _, (centre, _) in (GLASS_VIEWS["y"], GLASS_VIEWS["z"]):
        for letter, offset in (("L", -62), ("R", 62)):
            axes.text(centre + offset, 85, letter, ha="center", fontsize=8, fontweight="bold")
    return figure, axes


@cache
def _outlines() -> tuple[list[Any], list[Any], list[float]]:
    """The paths, colours and widths of nilearn's three drawings, which are slow to build."""
    from matplotlib.transforms import Affine2D
    from nilearn.plotting.glass_brain import plot_brain_schematics

    paths, patches = [], []
    for direction, (_, shift) in GLASS_VIEWS.items():
        scratch = Figure().add_subplot()
        plot_brain_schematics(scratch, direction)
        for patch in scratch.patches:
            to_mm = patch.get_transform() - scratch.transData
            paths.append(patch.get_path().transformed(to_mm + Affine2D().translate(*shift)))
            patches.append(patch)
    return paths, [p.get_edgecolor() for p in patches], [p.get_linewidth() / 2 for p in patches]
