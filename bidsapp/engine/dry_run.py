"""``--dry-run``: each selected file with what belongs to it, and the stages that would take it."""

from collections.abc import Iterator
from logging import ERROR, INFO
from pathlib import Path

from bidsapp.engine.console import Console
from bidsapp.engine.plan import Unit
from bidsapp.engine.unit import lacking_input, unsuited
from bidsapp.errors import AppError, MissingInput, Unsuited
from bidsapp.io.inputs import Input, Kind


def dry_run(units: list[Unit], named: bool, console: Console) -> list[AppError]:
    """Print the plan, and return the errors that a real run would meet before any work."""
    errors: dict[str, AppError] = {}
    for unit in units:
        inputs: dict[tuple[Path, ...], tuple[Input, dict[str, str | None]]] = {}
        for job in unit.jobs.values():
            try:
                reason = unsuited(job)
            except AppError as error:
                errors[str(error)], reason = error, "see the error"
            for item in job.inputs:
                inputs.setdefault(item.paths, (item, {}))[1][job.stage.name] = reason
        for item, reasons in inputs.values():
            console.say(INFO, "\n  ".join(_lines(item, reasons)))
        for stage in unit.without_input:
            console.say(INFO, text := f"{unit.title} {stage.name}: skipped: {lacking_input(stage)}")
            errors |= {text: MissingInput(text)} if named else {}
        for name in dict.fromkeys(job.stage.name for job in unit.jobs.values()):
            why = [reasons[name] for _, reasons in inputs.values() if name in reasons]
            if named and all(why) and not errors:
                errors[name] = Unsuited(f"{unit.title}: the stage {name} cannot run: {why[0]}.")
    for problem in errors.values():
        console.say(ERROR, str(problem))
    return list(errors.values())


def _lines(item: Input, reasons: dict[str, str | None]) -> Iterator[str]:
    yield " + ".join(map(str, item.paths))
    if item.kind is Kind.BOLD and item.t_r:
        yield f"TR: {item.t_r:g} s, start time: {item.start_time:g} s"
        yield f"events: {item.events or 'none'}"
        yield f"confounds: {item.confounds or ('already denoised' if item.denoised else 'none')}"
        yield f"mask: {item.mask or 'none'}"
    elif item.t_r:
        yield f"TR: {item.t_r:g} s"
    yield f"stages: {', '.join(name for name, why in reasons.items() if not why) or 'none'}"
    yield from (f"not {name}: {why}" for name, why in reasons.items() if why)
    yield from (f"note: {note}" for note in item.notes)
