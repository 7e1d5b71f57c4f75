"""The page of a subject or of the group, from its records and the files that they list."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.engine.plan import Unit
from bidsapp.engine.records import Record, folder_of, load_records
from bidsapp.engine.request import Request
from bidsapp.io.journal import EXCLUDED
from bidsapp.io.meshes import with_geometry
from bidsapp.io.names import format_entities, natural_key
from bidsapp.io.results import Results, Written
from bidsapp.io.writing import replace_text
from bidsapp.report.blocks import Block, Figure, Heading, Table, Text
from bidsapp.report.brains import brain_map
from bidsapp.report.page import Section, render_page
from bidsapp.stages import STAGES
from bidsapp.stages.declaration import Stage

_QC_HEADINGS = {
    "run": "Run",
    "repetition_time": "TR (s)",
    "start_time": "Start (s)",
    "mean_framewise_displacement": "Mean FD (mm)",
    "volumes": "Volumes",
    "volumes_kept": "Kept",
    "regressors": "Regressors",
    "degrees_of_freedom": "Degrees of freedom",
    "events": "Events",
    "events_left_out": "Events left out",
    "excluded": "Excluded",
}
Fail = Callable[[str, Exception], str]


def write_report(request: Request, unit: Unit, fail: Fail) -> Path:
    """Write the page, unless it already shows these very records."""
    output_dir, execution = request.settings.output_dir, request.execution
    stages = {stage.name: stage for stage in STAGES if stage.level == request.level}
    records = [
        r for r in load_records(folder_of(output_dir, unit.subject)).values() if r.stage in stages
    ]
    records.sort(key=lambda record: list(stages).index(record.stage))
    digest = hashlib.sha256(repr([__version__, records]).encode()).hexdigest()[:16]
    path = output_dir / f"{unit.title}.html"
    if (
        path.exists()
        and not (execution.reports_only or execution.overwrite)
        and digest.encode() in path.read_bytes()
    ):
        return path

    root = next((job.inputs[0].root for job in unit.jobs.values()), request.settings.bids_dir)
    failures: list[str] = []
    sections = [
        _section(
            record,
            stages[record.stage],
            _results(record, root, request),
            lambda *why: failures.append(fail(*why)),
        )
        for record in records
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as a glyph that the font lacks.
        page = render_page(unit.title, sections, about={"Version": __version__, "Results": digest})
    # Without its digest, a page with a gap is drawn again by the next run.
    replace_text(path, page.replace(digest, "incomplete") if failures else page)
    return path


def _results(record: Record, root: Path, request: Request) -> Results:
    settings = request.settings
    geometry = partial(
        with_geometry, entities=record.entities, root=root, given=settings.locations.mesh
    )
    files = (tuple(settings.output_dir / path for path in paths) for paths in record.outputs)
    return Results(record.entities, tuple(Written(paths, geometry) for paths in files))


def _section(record: Record, stage: Stage, results: Results, fail: Callable) -> Section:
    shown = {k: v for k, v in record.entities.items() if k not in ("sub", "space", "res", "den")}
    title = ", ".join([stage.name, *filter(None, format_entities(shown).split("_"))])
    if record.status == "interrupted":
        return Section(title, status="failed", reason="It was interrupted. Run it again.")
    if record.status == "failed":
        return Section(title, status="failed", reason=record.reason)
    excluded = [
        text.removeprefix(EXCLUDED) for text, _ in record.notes if text.startswith(EXCLUDED)
    ]
    status: Any = "done" if record.status == "done" else "skipped"
    blocks = _guarded(_blocks(record, stage, results), partial(fail, f"the report on {title}"))
    return Section(
        title,
        blocks,
        status,
        record.methods,
        stage.citations,
        record.reason,
        sorted(excluded, key=natural_key),
    )


def _blocks(record: Record, stage: Stage, results: Results) -> Iterator[Block]:
    yield from (
        Text(text, True)
        for text, warning in record.notes
        if warning and not text.startswith(EXCLUDED)
    )
    if record.status == "done":
        yield from stage.load("report")(results)
    quality, counts = (results.find(suffix, desc=stage.name) for suffix in ("qc", "count"))
    notes = [text for text, warning in record.notes if not warning]
    if quality or counts or notes:
        yield Heading("Data and notes")
    yield from map(Text, notes)
    for written in quality:
        table = written.table()[list(_QC_HEADINGS)].dropna(axis=1, how="all")
        yield Table(table.rename(columns=_QC_HEADINGS), "The runs, and what cleaning left of them.")
    for written in counts:
        values, domain = written.map()
        figure = brain_map(
            values,
            domain,
            title="Coverage",
            unit="subjects",
            template=results.in_mni,
            limits=(0, values.max()),
        )
        yield Figure(figure, "How many subjects cover each location.")


def _guarded(blocks: Iterator[Block], fail: Callable[[Exception], None]) -> Iterator[Block]:
    """One stage's figures may fail without taking the page with them."""
    try:
        yield from blocks
    except Exception as error:
        fail(error)
        yield Text(f"The rest of this section could not be drawn: {error}", warning=True)
