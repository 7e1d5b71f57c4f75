"""One self-contained HTML page from the blocks of several stages."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, singledispatch
from typing import Any, Literal

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from bidsapp.numerics.geometry import Grid
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text, Viewer
from bidsapp.report.brains import brain_map
from bidsapp.report.figures import to_png
from bidsapp.report.viewer import viewer_data

MOST_ROWS = 500


@dataclass(frozen=True)
class Section:
    """What one stage has to say. Without blocks, it appears only in the summary."""

    title: str
    blocks: Iterable[Block] = ()
    status: Literal["done", "skipped", "failed"] = "done"
    methods: str = ""
    citations: Sequence[str] = ()
    reason: str = ""
    """Why it was skipped or failed."""
    excluded: Sequence[str] = ()
    """The runs, regions or subjects that were left out, each with its reason."""


def render_page(
    title: str, sections: Iterable[Section], *, about: Mapping[str, str] | None = None
) -> str:
    """The page: a summary, each section, then the methods of those that are done.

    ``about`` is listed at the foot, and suits the version, the command and the date. A methods
    text or citation that several sections share is given once.
    """
    drawn = [_draw(section) for section in sections]
    idle: dict[str, list[str]] = {}
    for each in filter(_is_idle, drawn):
        idle.setdefault(each["section"].reason, []).append(each["section"].title)
    done = [each["section"] for each in drawn if each["section"].status == "done"]
    return (
        _environment()
        .get_template("page.html")
        .render(
            title=title,
            drawn=[each for each in drawn if not _is_idle(each)],
            idle=idle,
            methods=list(dict.fromkeys(section.methods for section in done if section.methods)),
            citations=sorted({citation for section in done for citation in section.citations}),
            about=about or {},
        )
    )


def _draw(section: Section) -> dict[str, Any]:
    """Render the blocks as they come, so that only one figure at a time need be in memory."""
    html: list[Markup] = []
    warnings: list[str] = []
    headline = ""
    for block in section.blocks:
        if isinstance(block, Text) and block.warning:
            warnings.append(block.text)
        elif isinstance(block, Text) and len(html) == len(warnings):
            headline = block.text
        html.append(_html(block))
    return {"section": section, "html": html, "warnings": warnings, "headline": headline}


def _is_idle(drawn: dict[str, Any]) -> bool:
    section = drawn["section"]
    return section.status == "skipped" and not (drawn["html"] or section.excluded)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("bidsapp.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _macros() -> Any:
    return _environment().get_template("blocks.html").module


@singledispatch
def _html(block: object) -> Markup:
    raise TypeError(f"A report cannot show a {type(block).__name__}.")


@_html.register
def _(block: Text) -> Markup:
    return _macros().text(block.text, block.warning)


@_html.register
def _(block: Heading) -> Markup:
    return _macros().heading(block.text)


@_html.register
def _(block: Figure) -> Markup:
    png = b64encode(to_png(block.figure)).decode()
    return _macros().figure(png, round(100 * block.figure.get_figwidth()), block.caption)


@_html.register
def _(block: Table) -> Markup:
    frame = block.frame.head(MOST_ROWS)
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    columns = [column for _, column in frame.items()]
    numeric = [pd.api.types.is_numeric_dtype(column) for column in columns]
    rows = zip(*([_cell(value) for value in column] for column in columns), strict=True)
    hidden = len(block.frame) - len(frame)
    return _macros().table(list(frame.columns), numeric, list(rows), hidden, block.caption)


@_html.register
def _(block: Viewer) -> Markup:
    match block.domain.parts:
        case [Grid() as grid] if grid.size:
            data = viewer_data(block, grid)
            return _macros().viewer(data, _cell(data["low"]), _cell(data["high"]), block.caption)
    style = {key: getattr(block, key) for key in ("threshold", "template", "cmap", "limits")}
    figure = brain_map(block.values, block.domain, title="", unit=block.unit, **style)
    return _html(Figure(figure, block.caption))


def _cell(value: Any) -> str:
    """Three significant digits, without turning hundreds or thousands into powers of ten."""
    if pd.isna(value) is True:
        return "n/a"
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.0f}" if 100 <= abs(float(value)) < 1e7 else f"{value + 0:.3g}"
