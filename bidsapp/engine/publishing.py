"""Outputs gather in a hidden folder and take their final names only once the job is complete."""

import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bidsapp.engine.output_folder import ENGINE_WRITES
from bidsapp.engine.provenance import all_inputs, digests, provenance, source_roots, source_uri
from bidsapp.engine.records import LOG, Record, load_records, save_record
from bidsapp.io.names import parse_name, to_label
from bidsapp.io.outputs import Arrays, Map, Table
from bidsapp.io.sidecars import sidecar_of
from bidsapp.io.writing import write_output
from bidsapp.stages.job import Job

STAGING = ".partial"


@dataclass
class Publisher:
    job: Job
    folder: Path
    """The subject's folder, or the group's."""
    outputs: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.staging = self.folder / LOG / STAGING
        shutil.rmtree(self.staging, ignore_errors=True)
        self.staging.mkdir()
        self.provenance, self.entities = provenance(self.job) | digests(self.job), self.job.entities
        self.roots = source_roots(self.job.settings)
        self.destination = self.folder
        if self.job.stage.level == "participant":
            session = f"ses-{self.entities['ses']}" if "ses" in self.entities else ""
            self.destination = self.folder / session / "func"

    def write(self, output: Map | Table | Arrays) -> None:
        own = {key: to_label(str(value)) for key, value in output.entities.items()}
        sidecar: dict[str, Any] = {"Description": self._description(own, output.suffix)}
        sidecar |= self.provenance | {"Sources": self._sources(own)}
        names = write_output(output, self.staging, {**self.entities, **own}, sidecar)
        relative = self.destination.relative_to(self.folder.parent)
        self.outputs.append([(relative / name).as_posix() for name in names])

    def _description(self, entities: dict[str, str], suffix: str) -> str:
        """From the declared name that fits best; a value in capitals there stands for any."""
        fitting = {0.0: self.job.stage.summary}
        for pattern, description in (ENGINE_WRITES | self.job.stage.writes).items():
            name = parse_name(pattern)
            fixed = {k: v for k, v in name.entities.items() if not re.search("[A-Z]{2}", v)}
            if (
                name.suffix == suffix
                and name.entities.keys() <= entities.keys()
                and fixed.items() <= entities.items()
            ):
                fitting[len(name.entities) + len(fixed) + 0.5] = description
        return fitting[max(fitting)]

    def _sources(self, entities: dict[str, str]) -> list[str]:
        inputs = all_inputs(self.job)
        for key in {"sub", "contrast"} & entities.keys():
            inputs = [item for item in inputs if item.entities.get(key) == entities[key]] or inputs
        return [source_uri(path, self.roots) for item in inputs for path in item.files]

    def publish(self, record: Record) -> Record:
        """Replace what this job supersedes. Killed at any step, a rerun still finds every file."""
        sources = [source_uri(item.paths[0], self.roots) for item in self.job.inputs]
        record = replace(record, outputs=self.outputs, sources=sources)
        earlier = [
            old for old in load_records(self.folder).values() if self._supersedes(record, old)
        ]
        stale = [paths for old in earlier for paths in old.outputs]
        save_record(
            replace(record, status="interrupted", key="", outputs=stale + self.outputs), self.folder
        )
        for old in earlier:
            if old.name != record.name:
                (self.folder / LOG / f"{old.name}.json").unlink()
        for path in (self.folder.parent / path for paths in stale for path in paths):
            # A record is only a file, so it may not point the deletion elsewhere.
            if path.parent.resolve().is_relative_to(self.folder.resolve()):
                path.unlink(missing_ok=True)
                sidecar_of(path).unlink(missing_ok=True)
        for path in sorted(self.staging.iterdir(), key=lambda path: path.suffix != ".json"):
            self.destination.mkdir(parents=True, exist_ok=True)
            path.replace(self.destination / path.name)
        save_record(record, self.folder)
        return record

    def _supersedes(self, record: Record, old: Record) -> bool:
        """Pooled in another way, the same runs would otherwise reach the group level twice."""
        if old.stage != record.stage:
            return False
        repooled = self.job.stage.level == "participant" and set(old.sources) & set(record.sources)
        return old.name in (record.name, record.stage) or bool(repooled)

    def discard(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
