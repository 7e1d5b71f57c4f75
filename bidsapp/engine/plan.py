"""Sorting inputs into jobs: a subject's pooled runs, or a group's inputs, for each stage."""

from dataclasses import dataclass, field
from functools import partial

from bidsapp.engine.catalogue import Catalogue, EveryRun
from bidsapp.engine.comparability import checked_group
from bidsapp.engine.request import Request
from bidsapp.engine.staleness import Staleness
from bidsapp.errors import NothingSelected, UsageError
from bidsapp.io.events import check_condition_names
from bidsapp.io.inputs import Input, Kind, by_subject, grouped
from bidsapp.io.journal import listing
from bidsapp.io.names import comparable, format_entities, natural_key, to_label
from bidsapp.stages.declaration import Stage
from bidsapp.stages.job import Job

_NEVER_POOLED = ("sub", "task", "space", "cohort", "atlas")
_OFTEN_POOLED = ("ses", "acq", "ce", "rec", "dir", "run")


@dataclass
class Unit:
    """The work of one subject, or of the group. Jobs on the same runs are consecutive."""

    subject: str | None
    jobs: dict[str, Job] = field(default_factory=dict)
    """By a name that stays the same when runs are added or removed."""
    without_input: list[Stage] = field(default_factory=list)

    @property
    def title(self) -> str:
        return "group" if self.subject is None else f"sub-{self.subject}"


def plan(request: Request, catalogue: Catalogue) -> list[Unit]:
    selection = request.settings.selection
    if fixed := [key for key in selection.pool if key in _NEVER_POOLED]:
        raise UsageError(f"--pool: runs are never pooled across {listing(fixed)}.")
    # Results of the participant level no longer have the entities that were pooled.
    known = {*_OFTEN_POOLED, *(key for item in catalogue.inputs for key in item.entities)}
    if request.level == "participant" and (unknown := set(selection.pool) - known):
        raise UsageError(
            f"--pool: no run has the entity {listing(sorted(unknown))}. Write it as in the file "
            f"names: {listing(_OFTEN_POOLED)}."
        )
    tasks = selection.task_label
    inputs = [item for item in catalogue.inputs if not tasks or item.entities.get("task") in tasks]
    if not inputs:
        raise NothingSelected("No run matches the session, task and space labels all at once.")
    if any("events" in stage.uses for stage in request.stages):
        runs = EveryRun(inputs, request)
        of_tasks = (run for run in runs if not tasks or run.entities.get("task") in tasks)
        check_condition_names(of_tasks, request.settings.events)
    if request.level == "group":
        return [_unit(None, inputs, request, catalogue)]
    own = by_subject(inputs)
    return [_unit(s, own[s], request, catalogue) for s in catalogue.subjects if s in own]


def _unit(subject: str | None, inputs: list[Input], request: Request, catalogue: Catalogue) -> Unit:
    unit, named = Unit(subject), []
    staleness = Staleness(request, catalogue) if subject is None else None
    for order, stage in enumerate(request.stages):
        usable = _of_best_kind(stage, inputs, request)
        if not usable:
            unit.without_input.append(stage)
        pools = (
            _group_pools(stage, usable, request)
            if subject is None
            else _subject_pools(usable, request)
        )
        for pool in pools:
            job = stage.narrowed(_job(stage, pool, request, catalogue))
            # A group's name is that of its outputs, so that runs on other sessions stand beside it.
            entities = job.entities if subject is None else _pool_entities(pool[0], request)
            prefix = format_entities(entities)
            if staleness:
                job = checked_group(job, catalogue, staleness)
            turn = (stage.runs_last, natural_key(prefix), order)
            named.append((turn, f"{prefix}_{stage.name}".lstrip("_"), job))
    unit.jobs = {name: job for _, name, job in sorted(named, key=lambda entry: entry[0])}
    return unit


def _of_best_kind(stage: Stage, inputs: list[Input], request: Request) -> list[Input]:
    """For each task, the inputs of the first kind that the stage reads and the task has."""
    chosen = []
    atlases = {to_label(name).lower() for name in request.settings.model.atlas}
    for items in grouped(inputs, lambda item: item.entities.get("task")).values():
        by_kind = grouped(items, lambda item: item.kind)
        best = next((by_kind[kind] for kind in stage.reads if kind in by_kind), [])
        chosen += [i for i in best if i.entities.get("atlas", "").lower() in atlases] or best
    return chosen


def _pool_entities(item: Input, request: Request) -> dict[str, str]:
    return comparable(item.entities, without=("run", "contrast", *request.settings.selection.pool))


def _subject_pools(inputs: list[Input], request: Request) -> list[list[Input]]:
    return list(
        grouped(inputs, lambda item: format_entities(_pool_entities(item, request))).values()
    )


def _group_pools(stage: Stage, inputs: list[Input], request: Request) -> list[list[Input]]:
    """Split by an entity such as ``acq`` only where a subject has several; sites may differ."""
    fixed = [key for key in _NEVER_POOLED[1:] if key != "task" or not stage.across_tasks]
    combined = {"ses", "run", "contrast", *_NEVER_POOLED, *request.settings.selection.pool}
    pools: list[list[Input]] = []
    for items in grouped(inputs, partial(_values, keys=fixed)).values():
        sessions = grouped(items, partial(_values, keys=["sub", "ses", "task"]))
        keys = sorted({key for item in items for key in item.entities} - combined)
        split = [
            k
            for k in keys
            if any(len({i.entities.get(k) for i in own}) > 1 for own in sessions.values())
        ]
        pools += grouped(items, partial(_values, keys=split)).values()
    return pools


def _values(item: Input, keys: list[str]) -> tuple[str | None, ...]:
    return tuple(map(item.entities.get, keys))


def _job(stage: Stage, pool: list[Input], request: Request, catalogue: Catalogue) -> Job:
    options, subjects = request.options[stage.name], {item.subject for item in pool}
    related = {
        task: tuple(
            item
            for item in catalogue.inputs
            if item.kind is Kind.BOLD
            and item.subject in subjects
            and item.entities.get("task") == task
        )
        for task in stage.related_tasks(options)
    }
    by_name = bool(request.execution.stages)
    contrasted = request.settings.model.contrast and {"events", "contrast"} <= set(stage.uses)
    every_run = EveryRun(catalogue.inputs, request) if contrasted else ()
    return Job(stage, options, request.settings, tuple(pool), by_name, related, every_run)
