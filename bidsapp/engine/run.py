"""One invocation, from the request to its exit code."""

import gc
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from functools import partial
from logging import ERROR, INFO, WARNING
from pathlib import Path
from typing import Any

from bidsapp.engine import workers
from bidsapp.engine.catalogue import Catalogue, find_inputs
from bidsapp.engine.cluster import Cluster, connect, whole_worker
from bidsapp.engine.console import Console
from bidsapp.engine.dry_run import dry_run
from bidsapp.engine.memory import available_memory
from bidsapp.engine.output_folder import check_output_folder, claim_output_folder, roots_of
from bidsapp.engine.plan import Unit, plan
from bidsapp.engine.records import folder_of, load_records
from bidsapp.engine.request import Request
from bidsapp.engine.unit import Outcome, UnitRunner
from bidsapp.errors import AppError, BadData, MissingInput, NothingSelected, UsageError
from bidsapp.io.datasets import subjects_in
from bidsapp.io.images import image_shape
from bidsapp.io.inputs import Kind
from bidsapp.io.journal import listing
from bidsapp.io.names import natural_key
from bidsapp.io.workspace import memory_needed
from bidsapp.numerics.device import resolve_device
from bidsapp.numerics.fanout import Mapper

_RETRY_SECONDS = 1
_MASKED_SHARE = 0.35  # Of a template's voxels, a brain mask holds at most about this.


def run(request: Request, console: Console) -> int:
    execution, errors = request.execution, []
    device = _device(request, console)
    if execution.reports_only:
        units = _finished_units(request)
    else:
        catalogue = find_inputs(request)
        units = plan(request, catalogue)
        errors = _subjects_without_data(request, catalogue, units, console)
        check_output_folder(request, roots_of(catalogue.inputs, request.settings.output_dir))
        if execution.dry_run:
            return _exit_code(errors + dry_run(units, bool(execution.stages), console))
        _announce_problems(units, console)
        claim_output_folder(request)
    with console.live():
        outcomes = list(_run_units(request, units, device, console))
    errors += [error for outcome in outcomes for error in outcome.errors]
    return _exit_code(errors or _nothing_done(request, units, outcomes, console), outcomes, console)


def _device(request: Request, console: Console) -> str:
    asked = request.execution.device
    # Remote workers have their own hardware, which cannot be seen from here.
    if request.execution.scheduler or request.cluster:
        return "cpu" if asked == "auto" else asked
    try:
        device = resolve_device(asked)
    except ValueError as error:
        raise UsageError(f"--device: {error}") from None
    if asked == "auto" and not (request.execution.dry_run or request.execution.reports_only):
        console.say(INFO, f"Device: {device}" + " (no GPU is available)" * (device == "cpu"))
    return device


def _finished_units(request: Request) -> list[Unit]:
    output_dir, named = request.settings.output_dir, request.settings.selection.participant_label
    subjects: Any = (
        [None]
        if request.level == "group"
        else named or sorted(subjects_in(output_dir), key=natural_key)
    )
    units = [Unit(subject) for subject in subjects if load_records(folder_of(output_dir, subject))]
    if not units:
        raise MissingInput(f"{output_dir} has no {request.level} results to report on.")
    if lacking := [f"sub-{s}" for s in subjects if named and Unit(s) not in units]:
        raise NothingSelected(f"{output_dir} has no results for {listing(lacking)}.")
    return units


def _subjects_without_data(
    request: Request, catalogue: Catalogue, units: list[Unit], console: Console
) -> list[AppError]:
    planned = {unit.subject for unit in units}
    if request.level == "group" or not (
        lacking := [s for s in catalogue.subjects if s not in planned]
    ):
        return []
    text = f"No preprocessed data match the selection for {listing(f'sub-{s}' for s in lacking)}."
    named = bool(request.settings.selection.participant_label)
    console.say(ERROR if named else WARNING, text)
    return [MissingInput(text)] * named


def _announce_problems(units: list[Unit], console: Console) -> None:
    """Content to fetch is worth knowing of at once, and not when its subject's turn comes."""
    jobs = (job for unit in units[1:] for job in unit.jobs.values())
    problems = (item.problem for job in jobs for item in job.inputs)
    if missing := {str(problem): None for problem in problems if isinstance(problem, MissingInput)}:
        console.say(
            WARNING,
            f"{len(missing)} inputs are missing, and their jobs will fail. {listing(missing, 1)}",
        )


def _run_units(
    request: Request, units: list[Unit], device: str, console: Console
) -> Iterator[Outcome]:
    execution = request.execution
    cores = min(execution.nprocs or 2**16, workers.available_cores())
    memory = min((execution.mem_mb or 2**40) * 2**20, available_memory())
    remote = bool(execution.scheduler or request.cluster)
    if remote and not execution.mem_mb:
        memory = 2**60

    def here(unit: Unit, spread: Callable[[Path], Mapper]) -> Outcome:
        def mapper(folder: Path, label: str) -> Mapper:
            return partial(_tracked, spread(folder), console, label)

        if unit is not units[0]:
            gc.collect()  # The last subject's figures hold their arrays in cycles.
        return UnitRunner(request, unit, device, memory, console.say, mapper).run()

    n_processes = min(cores, len(units))
    if n_processes > 1 and not remote:
        n_processes = int(max(1, min(n_processes, memory // _largest_need(units))))
    if n_processes == 1 and not remote:
        threads = partial(workers.on_threads, n_threads=cores)
        results = (here(unit, lambda folder: threads) for unit in units)
        yield from console.track(results, "Subjects", len(units)) if len(units) > 1 else results
        return

    with (
        tempfile.TemporaryDirectory(prefix="bidsapp-", dir=execution.work_dir) as folder,
        connect(request, n_processes, Path(folder), console.say) as cluster,
    ):
        if len(units) == 1:
            yield here(units[0], lambda shared: partial(cluster.map, shared=shared))
            return
        n_threads = 1 if remote else cores // n_processes
        console.say(INFO, f"Running {len(units)} subjects on dask workers.")
        task = partial(
            _in_worker, request=request, device=device, memory=memory, n_threads=n_threads
        )
        finished = _on_workers(cluster, task, units, request.settings.output_dir, console)
        yield from console.track(finished, "Subjects", len(units))


def _on_workers(
    cluster: Cluster, task: Callable, units: list[Unit], shared: Path, console: Console
) -> Iterator[Outcome]:
    """A subject that another job has is offered again after the rest."""
    busy: list[Unit] = []
    while units:
        for unit, result in cluster.as_finished(task, units, shared):
            if result is None:
                text = f"{unit.title}: it killed each worker that took it. Out of memory?"
                result = Outcome(unit.title, errors=[AppError(text)]), [(ERROR, text)]
            outcome, lines = result
            for level, text in lines:
                console.say(level, text)
            if outcome.busy:
                busy.append(unit)
            else:
                yield outcome
        units, busy = busy, []
        time.sleep(_RETRY_SECONDS if units else 0)


def _tracked(
    spread: Mapper, console: Console, label: str, function: Callable, items: Iterable
) -> Iterator:
    return console.track(
        spread(function, items), label, len(items) if isinstance(items, Sized) else None
    )


def _in_worker(
    unit: Unit, request: Request, device: str, memory: float, n_threads: int
) -> tuple[Outcome, list[tuple[int, str]]]:
    lines: list[tuple[int, str]] = []
    with whole_worker() as own_threads:
        threads = partial(workers.on_threads, n_threads=max(n_threads, own_threads))
        runner = UnitRunner(
            request, unit, device, memory, lambda *line: lines.append(line), lambda *_: threads
        )
        # A worker that waited for the subject's lock could be the one that its holder needs.
        return runner.run(wait=False), lines


def _largest_need(units: list[Unit]) -> float:
    """The memory for the pool of runs that is largest on disk, from its headers."""
    pools = [job.inputs for unit in units for job in unit.jobs.values() if job.kind is Kind.BOLD]
    pools = [pool for pool in pools if not any(item.problem for item in pool)]
    data = 0.0
    for item in max(
        pools, key=lambda pool: sum(i.paths[0].stat().st_size for i in pool), default=()
    ):
        with suppress(BadData):  # The job that reads the file reports it.
            n_volumes, n_locations = image_shape(item.paths)
            data += 4 * n_volumes * n_locations * (_MASKED_SHARE if item.mask else 1)
    return memory_needed(data)


def _nothing_done(
    request: Request, units: list[Unit], outcomes: list[Outcome], console: Console
) -> list[AppError]:
    done = {
        record.stage
        for outcome in outcomes
        for record in outcome.records
        if record.status == "done"
    }
    if request.execution.reports_only:
        return []
    if idle := [name for name in request.execution.stages if name not in done]:
        error: AppError = BadData(f"Nothing was left for {listing(idle)} after the exclusions.")
    elif (
        not done
        and request.level == "group"
        and all(job.kind is Kind.BOLD for job in units[0].jobs.values())
    ):
        error = MissingInput(
            f"{request.settings.output_dir} has no results. Run the participant level first."
        )
    else:
        if not done:
            console.say(WARNING, "No stage could run on these data.")
        return []
    console.say(ERROR, str(error))
    return [error]


def _exit_code(
    errors: list[AppError], outcomes: Iterable[Outcome] = (), console: Console | None = None
) -> int:
    outcomes = sorted(outcomes, key=lambda outcome: natural_key(outcome.title))
    if console and (reports := [outcome.report for outcome in outcomes if outcome.report]):
        console.say(INFO, f"Reports: {listing(reports, 3)}")
    if console and len(outcomes) > 1 and (failed := [o.title for o in outcomes if o.errors]):
        console.say(ERROR, f"{len(failed)} of {len(outcomes)} subjects failed: {listing(failed)}.")
    return max((error.exit_code for error in errors), default=0)
