"""Empty figures, matrices, and the way from a figure to an image."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib.text
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from bidsapp.report.colours import Scale

WIDTH, DPI = 9.0, 130
MOST_TICK_LABELS = 40


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    width: float = WIDTH,
    height: float = 3.0,
    title: str = "",
    **subplots: Any,
) -> tuple[Figure, Any]:
    """A figure and its axes, like ``pyplot.subplots`` but free of global state; sizes in inches."""
    figure = Figure(figsize=(width, height), dpi=DPI, layout="constrained")
    axes = figure.subplots(rows, columns, **subplots)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    if title:
        figure.suptitle(title, x=0.005, ha="left", fontsize=11, fontweight="bold")
    return figure, axes


def matrix(
    values: np.ndarray,
    *,
    title: str,
    unit: str,
    labels: Sequence[str] | None = None,
    networks: Sequence[Any] | None = None,
    diagonal: bool = False,
    cmap: str | None = None,
    limits: tuple[float, float] | None = None,
) -> Figure:
    """A square matrix, with its rows grouped by ``networks`` if these are given.

    NaN is grey, and so is the diagonal unless asked for, since it would take up the scale.
    ``labels`` name the rows of a small matrix.
    """
    values = np.array(values, float)
    if not diagonal:
        np.fill_diagonal(values, np.nan)
    figure, axes = new_figure(width=6.6, height=5.6, title=title)
    if networks is not None:
        names, counts = np.unique(np.asarray(networks, str), return_counts=True)
        order = np.argsort(np.asarray(networks, str), kind="stable")
        values, borders = values[np.ix_(order, order)], np.cumsum(counts) - 0.5
        for draw in (axes.hlines, axes.vlines):
            draw(borders[:-1], -0.5, len(values) - 0.5, color="0.2", linewidth=0.4)
        _name_ticks(axes, _spread(borders - counts / 2, len(values) / 42), names)
        axes.tick_params(length=0)
    elif labels is not None:
        _name_ticks(axes, np.arange(len(values)), labels)
    scale = Scale.fit(values, cmap=cmap, limits=limits)
    axes.set_facecolor("0.85")
    axes.spines[:].set_visible(True)
    # While each cell has a pixel, blending would only blur the image and swell its file.
    axes.imshow(scale.colours(values), interpolation="nearest" if len(values) <= 450 else None)
    scale.add_bar(axes, unit, shrink=0.7, aspect=22, pad=0.03)
    return figure


def _spread(positions: np.ndarray, gap: float) -> np.ndarray:
    """Move rising positions apart until ``gap`` separates them, so that labels do not collide."""
    steps = gap * np.arange(len(positions))
    slack = positions - steps
    return steps + (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2


def _name_ticks(axes: Any, positions: np.ndarray, names: Any) -> None:
    if len(names) <= MOST_TICK_LABELS:
        short = [name if len(name) <= 24 else f"{name[:23]}…" for name in map(str, names)]
        axes.set_xticks(positions, short, rotation=90, fontsize=7)
        axes.set_yticks(positions, short, fontsize=7)


def to_png(figure: Figure) -> bytes:
    """Draw a figure. Dollar signs in its texts, which may be a user's, stay dollar signs."""
    # Asking for tick labels also fills them in. Only logarithmic ones are really formulas.
    labels = [
        (axis.get_scale(), label)
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for label in axis.get_ticklabels(which="both")
    ]
    formulas = {label for scale, label in labels if scale != "linear"}
    for text in figure.findobj(matplotlib.text.Text):
        if "$" in text.get_text() and text not in formulas:
            text.set_parse_math(False)
    canvas, file = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(
        file, "png", compress_level=3
    )
    return file.getvalue()
