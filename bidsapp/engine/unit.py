"""Running the jobs of one subject, or of the group: each is skipped, resumed or done."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from logging import ERROR, INFO, WARNING
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from bidsapp.engine.failures import explain
from bidsapp.engine.plan import Unit
from bidsapp.engine.provenance import all_inputs, events_key, resume_key
from bidsapp.engine.publishing import Publisher
from bidsapp.engine.records import LOG, Record, folder_of, load_records, save_record
from bidsapp.engine.request import Request
from bidsapp.engine.staleness import orphans
from bidsapp.errors import AppError, Excluded, MissingInput, Unsuited
from bidsapp.io.names import format_entities
from bidsapp.io.outputs import Note, Table
from bidsapp.io.sidecars import sidecar_of
from bidsapp.io.workspace import Workspace
from bidsapp.numerics.fanout import Mapper
from bidsapp.stages.declaration import Stage
from bidsapp.stages.job import Job


@dataclass
class Outcome:
    title: str
    records: list[Record] = field(default_factory=list)
    errors: list[AppError] = field(default_factory=list)
    report: Path | None = None
    busy: bool = False
    """Another job has the subject, and nothing was done."""


@dataclass
class UnitRunner:
    request: Request
    unit: Unit
    device: str
    memory: float
    say: Callable[[int, str], None]
    mapper: Callable[[Path, str], Mapper]
    """Makes a ``map`` from the scratch folder and a label for its progress."""

    def run(self, wait: bool = True) -> Outcome:
        self.outcome = Outcome(self.unit.title)
        self.folder = folder_of(self.request.settings.output_dir, self.unit.subject)
        self.said: set[str | tuple[str, str]] = set()
        try:
            with self._locked(wait) as locked, threadpool_limits(1):
                if not locked:
                    return replace(self.outcome, busy=True)
                if not self.request.execution.reports_only:
                    self._run_jobs()
                if not self.request.execution.no_reports:
                    self._report()
        except Exception as error:
            self._fail(self.unit.title, error)
        return self.outcome

    def _run_jobs(self) -> None:
        for stage in self.unit.without_input:
            self._skip(Record(stage.name, stage.name, {}, "skipped", lacking_input(stage)))
        with self._scratch() as workspace:
            previous = None
            for name, job in self.unit.jobs.items():
                if job.inputs[0].paths != previous:
                    workspace.clear()
                previous = job.inputs[0].paths
                self._run_job(name, self._equipped(job, workspace))
        if self.unit.subject is not None:
            self._retire_orphans()
        if self.request.execution.stages:
            self._check_named_stages()

    def _equipped(self, job: Job, workspace: Workspace) -> Job:
        def mapper(label: str) -> Mapper:
            return self.mapper(workspace.folder, f"{self.unit.title} {job.stage.name}: {label}")

        return replace(job, device=self.device, workspace=workspace, mapper=mapper)

    def _run_job(self, name: str, job: Job) -> None:
        record = Record(name, job.stage.name, dict(job.entities), "done")
        earlier = load_records(self.folder).get(name)
        try:
            record = replace(record, events_key=events_key(job))
            if reason := unsuited(job):
                return self._skip(replace(record, status="skipped", reason=reason))
            record = replace(record, key=resume_key(job))
            if earlier and self._is_current(earlier, record.key):
                record = replace(earlier, status="done", reason="")
                if record != earlier:
                    save_record(record, self.folder)
                self.say(INFO, f"{self._title(record)}: up to date")
                self._say_notes(record, warnings_only=True)
            else:
                record = self._compute(job, record)
        except Exception as error:
            # What the job had noticed may explain its failure.
            self._say_notes(replace(record, notes=_notes(job)), warnings_only=True)
            reason = self._fail(self._title(record), error)
            # Earlier results stay, but the group level will not take them.
            record = replace(earlier or replace(record, key=""), status="failed", reason=reason)
            with suppress(OSError):
                save_record(record, self.folder)
        return self.outcome.records.append(record)

    def _is_current(self, record: Record, key: str) -> bool:
        files = (self.folder.parent / path for paths in record.outputs for path in paths)
        return (
            record.key == key
            and not self.request.execution.overwrite
            and all(path.exists() and sidecar_of(path).exists() for path in files)
        )

    def _compute(self, job: Job, record: Record) -> Record:
        self.say(INFO, f"{self._title(record)}: started")
        started, publisher = time.monotonic(), Publisher(job, self.folder)
        try:
            try:
                _drain(job, publisher)
                record = replace(record, methods=job.methods_text())
            except Unsuited as reason:
                if not isinstance(reason, Excluded):
                    self._skip(
                        skipped := replace(record, status="skipped", reason=str(reason), key=""),
                        False,
                    )
                    return skipped
                record = replace(record, status="excluded", reason=str(reason), key="")
            _write_journal(job, publisher)
            record = publisher.publish(replace(record, notes=_notes(job)))
        finally:
            publisher.discard()
        self._say_notes(record)
        ending = record.reason or f"done in {time.monotonic() - started:.1f} s"
        self.say(INFO if record.status == "done" else WARNING, f"{self._title(record)}: {ending}")
        return record

    def _skip(self, record: Record, listed: bool = True) -> None:
        self.say(INFO, f"{self._title(record)}: skipped: {record.reason}")
        # Results that were made with other options, such as --target, are not lost by a skip.
        others = load_records(self.folder)
        if not any(old.outputs and record.name in (old.name, old.stage) for old in others.values()):
            save_record(record, self.folder)
        elif (old := others.get(record.name)) and old.events_key not in ("", record.events_key):
            self._retire(old, f"the events have changed, and {record.reason.rstrip('.')}")
        if listed:
            self.outcome.records.append(record)

    def _retire_orphans(self) -> None:
        earlier = load_records(self.folder).values()
        for old, run in orphans(earlier, self.outcome.records, self.request.settings):
            self._retire(old, f"{run} is no longer in the input")

    def _retire(self, old: Record, why: str) -> None:
        """The files stay, and count again once their inputs are back."""
        if old.status == "done":
            reason = f"The earlier results are out of date and are left out of groups: {why}."
            save_record(replace(old, status="skipped", reason=reason), self.folder)
            self.say(WARNING, f"{self._title(old)}: {reason}")

    def _check_named_stages(self) -> None:
        for stage in self.request.stages:
            records = [record for record in self.outcome.records if record.stage == stage.name]
            if all(record.status == "skipped" for record in records):
                kind = MissingInput if stage in self.unit.without_input else Unsuited
                reasons = "; ".join(dict.fromkeys(record.reason.rstrip(".") for record in records))
                self._fail(self.unit.title, kind(f"the stage {stage.name} cannot run: {reasons}."))

    def _report(self) -> None:
        from bidsapp.engine.reports import write_report

        self.outcome.report = write_report(self.request, self.unit, self._fail)

    def _title(self, record: Record) -> str:
        rest = {
            key: value
            for key, value in record.entities.items()
            if key not in ("sub", "space", "res", "den")
        }
        return " ".join(filter(None, [self.unit.title, format_entities(rest), record.stage]))

    def _say_notes(self, record: Record, warnings_only: bool = False) -> None:
        """Stages on the same runs repeat each other's notes; another task or session does not."""
        runs = format_entities(record.entities)
        for text, warning in record.notes:
            if (runs, text) not in self.said and (warning or not warnings_only):
                self.said.add((runs, text))
                self.say(WARNING if warning else INFO, f"{self._title(record)}: {text}")

    def _fail(self, title: str, error: Exception) -> str:
        """Stages that stumble over the same file give one message."""
        explained = explain(error, self.request.execution.debug)
        self.outcome.errors.append(explained)
        if (text := str(explained)) not in self.said:
            self.said.add(text)
            self.say(ERROR, f"{title}: {text}")
        return text

    @contextmanager
    def _locked(self, wait: bool) -> Iterator[bool]:
        """Jobs on one subject take turns. The lock dies with its process."""
        (self.folder / LOG).mkdir(parents=True, exist_ok=True)
        with (self.folder / LOG / ".lock").open("w") as lock:
            free = True
            with suppress(OSError):  # Some cluster file systems have no locks.
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    free = False
                    if wait:
                        self.say(INFO, f"{self.unit.title}: waiting for another job to finish")
                        fcntl.flock(lock, fcntl.LOCK_EX)
            yield free or wait

    @contextmanager
    def _scratch(self) -> Iterator[Workspace]:
        """A private folder, named so that a rerun can remove what a killed job left."""
        parent = self.request.execution.work_dir or Path(tempfile.gettempdir())
        owner = hashlib.sha256(f"{os.getuid()} {self.folder} {self.folder.stat().st_ino}".encode())
        prefix = f"bidsapp-{owner.hexdigest()[:16]}-"
        for leftover in parent.glob(f"{prefix}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=parent, ignore_cleanup_errors=True
        ) as folder:
            yield Workspace(Path(folder), self.memory)


def lacking_input(stage: Stage) -> str:
    kinds = " or ".join(kind.value for kind in stage.reads)
    made_by_us = stage.level == "group" and "BOLD" not in kinds
    return f"there are no {kinds}" + "; the participant level makes them" * made_by_us


def unsuited(job: Job) -> str | None:
    """Why the job is skipped, if it is. One that would run on a faulty input raises the fault."""
    reason = job.stage.unsuited(job)
    problem = next((item.problem for item in all_inputs(job) if item.problem), None)
    # A run without its timing was never paired with events, so it only seems not to suit.
    if problem and (not reason or job.stage.level == "participant"):
        raise problem
    return reason


def _notes(job: Job) -> list[tuple[str, bool]]:
    return [(note.text, note.warning) for note in job.journal.notes]


def _drain(job: Job, publisher: Publisher) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", UserWarning)  # ConvergenceWarning is one.
        for output in job.stage.load("run")(job):
            if isinstance(output, Note):
                job.journal.note(output.text, output.warning)
            else:
                publisher.write(output)
    for warning in caught:
        job.journal.note(str(warning.message), warning=True)


def _write_journal(job: Job, publisher: Publisher) -> None:
    described = {"desc": job.stage.name}
    if rows := list(job.journal.quality.values()):
        publisher.write(Table(described, pd.DataFrame(rows), "qc"))
    if count := job.journal.subject_count:
        publisher.write(replace(count, entities=described))
