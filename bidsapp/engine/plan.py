"""Sorting inputs into jobs: a subject's pooled runs, or a group's inputs, for each stage."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from bidsapp.engine.catalogue import Catalogue
from bidsapp.engine.request import Request
from bidsapp.errors import BadData, NothingSelected, UsageError
from bidsapp.io.events import check_condition_names
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.journal import listing
from bidsapp.io.names import comparable, format_entities, natural_key, to_label
from bidsapp.stages.declaration import Stage
from bidsapp.stages.job import Job

_NEVER_POOLED = ("sub", "task", "space", "cohort", "atlas")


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
    tasks = selection.task_label
    inputs = [item for item in catalogue.inputs if not tasks or item.entities.get("task") in tasks]
    if not inputs:
        raise NothingSelected("No run matches the session, task and space labels all at once.")
    if any("events" in stage.uses for stage in request.stages):
        check_condition_names(inputs, request.settings.events)
    if request.level == "group":
        return [_unit(None, inputs, request, catalogue)]
    by_subject = _grouped(inputs, lambda item: item.subject)
    return [
        _unit(s, by_subject[s], request, catalogue) for s in catalogue.subjects if s in by_subject
    ]


def _grouped(inputs: Iterable[Input], key: Any) -> dict[Any, list[Input]]:
    groups: dict[Any, list[Input]] = {}
    for item in inputs:
        groups.setdefault(key(item), []).append(item)
    return groups


def _unit(subject: str | None, inputs: list[Input], request: Request, catalogue: Catalogue) -> Unit:
    unit, named = Unit(subject), []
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
            job = _job(stage, pool, request, catalogue)
            # A group's name is that of its outputs, so that runs on other sessions stand beside it.
            entities = job.entities if subject is None else _pool_entities(pool[0], request)
            prefix = format_entities(entities)
            if subject is None:
                job = _checked_group(job, catalogue)
            named.append(((natural_key(prefix), order), f"{prefix}_{stage.name}".lstrip("_"), job))
    unit.jobs = {name: job for _, name, job in sorted(named, key=lambda entry: entry[0])}
    return unit


def _of_best_kind(stage: Stage, inputs: list[Input], request: Request) -> list[Input]:
    """For each task, the inputs of the first kind that the stage reads and the task has."""
    chosen = []
    atlases = {to_label(name).lower() for name in request.settings.model.atlas}
    for items in _grouped(inputs, lambda item: item.entities.get("task")).values():
        by_kind = _grouped(items, lambda item: item.kind)
        best = next((by_kind[kind] for kind in stage.reads if kind in by_kind), [])
        chosen += [i for i in best if i.entities.get("atlas", "").lower() in atlases] or best
    return chosen


def _pool_entities(item: Input, request: Request) -> dict[str, str]:
    return comparable(item.entities, without=("run", "contrast", *request.settings.selection.pool))


def _subject_pools(inputs: list[Input], request: Request) -> list[list[Input]]:
    return list(
        _grouped(inputs, lambda item: format_entities(_pool_entities(item, request))).values()
    )


def _group_pools(stage: Stage, inputs: list[Input], request: Request) -> list[list[Input]]:
    """Split by an entity such as ``acq`` only where a subject has several; sites may differ."""
    fixed = [key for key in _NEVER_POOLED[1:] if key != "task" or not stage.across_tasks]
    combined = {"ses", "run", "contrast", *_NEVER_POOLED, *request.settings.selection.pool}
    pools: list[list[Input]] = []
    for items in _grouped(inputs, lambda item: tuple(map(item.entities.get, fixed))).values():
        sessions = _grouped(
            items, lambda item: tuple(map(item.entities.get, ("sub", "ses", "task")))
        )
        keys = sorted({key for item in items for key in item.entities} - combined)
        split = [
            k
            for k in keys
            if any(len({i.entities.get(k) for i in own}) > 1 for own in sessions.values())
        ]
        pools += _grouped(
            items, lambda item, split=split: tuple(map(item.entities.get, split))
        ).values()
    return pools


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
    selected = tuple(catalogue.inputs) if contrasted else ()
    return Job(stage, options, request.settings, tuple(pool), by_name, related, selected)


def _checked_group(job: Job, catalogue: Catalogue) -> Job:
    """Name the subjects who are missing, and refuse results made with different settings."""
    present = set(job.subjects)
    if missing := [f"sub-{subject}" for subject in catalogue.subjects if subject not in present]:
        job.journal.exclude(
            listing(missing, len(missing)), f"no finished {job.kind.value} for this analysis"
        )
    for items in _grouped(
        job.inputs, lambda item: (item.entities.get("task"), item.entities.get("contrast"))
    ).values():
        by_settings = _grouped(items, lambda item: frozenset(_made_with(item).items()))
        if len(by_settings) > 1:
            usual = max(by_settings, key=lambda settings: len(by_settings[settings]))
            others = sorted(
                {f"sub-{i.subject}" for s, own in by_settings.items() if s != usual for i in own}
            )
            differing = sorted({name for settings in by_settings for name, _ in settings ^ usual})
            problem = BadData(
                f"{listing(others, len(others))}: processed with other settings than the rest "
                f"({listing(differing)}). Run the participant level again with one set of options, "
                "or select subjects with --participant-label."
            )
            return replace(job, inputs=(replace(job.inputs[0], problem=problem), *job.inputs[1:]))
    return job


def _made_with(item: Input) -> dict[str, str]:
    """The settings that shaped one of the participant level's results."""
    if "FormatVersion" not in item.metadata:
        return {}
    settings = dict(item.metadata.get("SharedParameters", {}))
    # Meshes and regions of interest may be each subject's own.
    for own in ("mesh", "mask", "atlas"):
        settings.pop(own, None)
    if item.kind is Kind.MAPS:
        pairs = (text.partition("=") for text in settings.pop("contrast", []))
        defined = {to_label(name.strip()): "".join(terms.split()) for name, _, terms in pairs}
        settings["contrast"] = defined.get(item.entities["contrast"]) or None
        stage = item.metadata.get("Stage")
        settings |= {
            f"{stage}_{key}": value for key, value in item.metadata.get("Parameters", {}).items()
        }
    flags = {f"--{key.replace('_', '-')}": str(value) for key, value in settings.items()}
    return flags | {"the version of bidsapp": str(item.metadata.get("AppVersion"))}
