"""What a job's outputs depend on, for their sidecars and for the key by which work is resumed."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bidsapp import __version__
from bidsapp.engine.fingerprints import fingerprint, strict_fingerprint
from bidsapp.engine.records import FORMAT_VERSION
from bidsapp.io.atlas import atlas_files
from bidsapp.io.datasets import dataset_links
from bidsapp.io.inputs import Input, Kind
from bidsapp.io.settings import Settings
from bidsapp.io.sidecars import sidecar_of
from bidsapp.io.writing import plain
from bidsapp.stages.job import Job

RUN_DIGESTS, OPTION_DIGESTS = "RunDigests", "OptionDigests"


def shared_options(job: Job) -> dict[str, Any]:
    """The shared options that bear on this job."""
    settings, uses, model = job.settings, job.stage.uses, job.settings.model
    options: dict[str, Any] = {}
    if job.kind is Kind.BOLD or job.related_inputs:
        options |= asdict(settings.cleaning)
        options |= asdict(settings.events) if "events" in uses else {}
        options |= {"atlas": [Path(name).name for name in model.atlas]} if "atlas" in uses else {}
    if job.kind is Kind.MAPS:
        options["group_coverage"] = settings.locations.group_coverage
    if job.kind is not Kind.SERIES:
        options["mesh"] = [path.name for path in settings.locations.mesh]
    if "mask" in uses:
        options["mask"] = [path.name for path in settings.locations.mask]
    if "contrast" in uses:
        options["contrast"] = model.contrast
    if "target" in uses:
        options |= {"target": model.target, "covariates": model.covariates}
    return plain(options)


def provenance(job: Job) -> dict[str, Any]:
    return {
        "FormatVersion": FORMAT_VERSION,
        "AppVersion": __version__,
        "Stage": job.stage.name,
        "Method": job.stage.methods_text(job.options),
        "Parameters": plain(asdict(job.options)),
        "SharedParameters": shared_options(job),
        "RandomSeed": job.seed,
    }


def all_inputs(job: Job) -> list[Input]:
    return [*job.inputs, *(item for items in job.related_inputs.values() for item in items)]


def source_roots(settings: Settings) -> dict[str, Path]:
    return {"": settings.output_dir} | dataset_links(settings)


def source_uri(path: Path, roots: dict[str, Path]) -> str:
    name, root = next((n, r) for n, r in roots.items() if path.is_relative_to(r))
    return f"bids:{name}:{path.relative_to(root).as_posix()}"


def source_name(uri: str) -> str:
    return uri.rpartition("/")[2]


def is_gone(uri: str, roots: dict[str, Path]) -> bool:
    """Whether the datasets no longer have this source. A link without content still counts."""
    _, name, path = uri.split(":", 2)
    return name in roots and not any(os.path.lexists(root / path) for root in roots.values())


def events_key(job: Job) -> str:
    """A digest of the events, on which it depends whether a participant stage suits its runs."""
    if job.stage.level == "group" or "events" not in job.stage.uses:
        return ""
    files = [item.events and fingerprint(item.events) for item in job.inputs]
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def resume_key(job: Job) -> str:
    timing = [(item.t_r, item.start_time, item.metadata.get("Regions")) for item in all_inputs(job)]
    files = [(path.name, strict_fingerprint(path)) for path in _files(job)]
    content = json.dumps([provenance(job), timing, files, job.journal.notes], default=str)
    return hashlib.sha256(content.encode()).hexdigest()


def digests(job: Job) -> dict[str, Any]:
    """For a participant's sidecars: what the group level checks before it takes the results."""
    if job.stage.level == "group":
        return {}
    roots, unused = source_roots(job.settings), () if "events" in job.stage.uses else ("events",)
    runs = {source_uri(item.paths[0], roots): run_digests(item, unused) for item in job.inputs}
    options = {name: fingerprint(*paths) for name, paths in _option_files(job).items() if paths}
    return {RUN_DIGESTS: runs, OPTION_DIGESTS: options}


def run_digests(run: Input, without: Collection[str] = ()) -> dict[str, str]:
    files: dict[str, Sequence[Path | None]] = {"data": run.paths, "events": [run.events]}
    files |= {"confounds": [run.confounds], "mask": [run.mask]}
    found = {part: fingerprint(*paths) for part, paths in files.items() if part not in without}
    return found | {"timing": f"{run.t_r} {run.start_time}"}


def _option_files(job: Job) -> dict[str, Sequence[Path]]:
    options, locations = shared_options(job), job.settings.locations
    files = {"mask": locations.mask, "mesh": locations.mesh}
    atlas = {"atlas": atlas_files(job.settings.model.atlas)} if "atlas" in options else {}
    return {**{name: paths for name, paths in files.items() if name in options}, **atlas}


def _files(job: Job) -> Iterator[Path]:
    options = shared_options(job)
    for item in all_inputs(job):
        yield from (
            path for path in item.files if path != item.events or "events" in job.stage.uses
        )
        yield from [sidecar_of(item.confounds)] if item.confounds else []
    for paths in _option_files(job).values():
        yield from paths
    if options.get("target") or options.get("covariates"):
        yield from filter(None, [job.participants_file])
    for value in vars(job.options).values():
        for path in value if isinstance(value, tuple) else [value]:
            if isinstance(path, Path):
                yield from sorted(path.rglob("*")) if path.is_dir() else [path]
    yield from job.stage.other_files(job)
