"""The maps of all studies, on the locations that they share, reduced on atoms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.atlas import load_atlas
from bidsapp.io.bold import Bold
from bidsapp.io.coverage import shared_locations
from bidsapp.io.images import sampler_from
from bidsapp.io.inputs import space_of
from bidsapp.io.journal import Journal, listing
from bidsapp.io.names import format_entities, parse_name
from bidsapp.io.outputs import Map
from bidsapp.io.workspace import mapped, stash
from bidsapp.methods.multistudy import Loadings, even_parcels
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job
from bidsapp.stages.multistudy import Options
from bidsapp.stages.multistudy.sources import Study, learned_atoms

PARCELS = (16, 64, 256)


@dataclass(frozen=True, eq=False)
class Condition:
    """One contrast of one study. Its maps wait in the work folder, on their own domain."""

    study: Study
    contrast: str
    subjects: list[str]
    units: str
    domain: Domain
    path: Path
    count: Map

    @property
    def source(self) -> Path:
        return self.study.contrasts[self.contrast][0].paths[0]

    def maps(self, domain: Domain) -> np.ndarray:
        return sampler_from(self.source, self.domain, domain)(mapped(self.path))


@dataclass(frozen=True, eq=False)
class Collection:
    domain: Domain
    loadings: Loadings
    conditions: list[Condition]
    samples: pd.DataFrame
    """For each map: its ``study``, ``subject``, ``contrast``, the number of its ``condition``,
    and its mean square, ``power``."""
    X: np.ndarray
    unlabelled: dict[object, np.ndarray]


def collect(job: Job[Options], studies: list[Study]) -> Collection:
    """Only one contrast's maps are in memory at a time."""
    conditions = [_read(job, study, contrast) for study in studies for contrast in study.contrasts]
    for study in studies:
        if len(units := {c.units for c in conditions if c.study is study} - {"a.u."}) > 1:
            raise BadData(f"The maps of {study.name} differ in units ({listing(sorted(units))}).")
    bolds = _unlabelled_runs(job)
    domain = _shared_domain(job, conditions, bolds)
    loadings = Loadings(_dictionaries(job, domain))
    tables, reduced = [], []
    for number, condition in enumerate(conditions):
        maps = condition.maps(domain)
        names = {"study": condition.study.name, "subject": condition.subjects}
        power = np.mean(np.square(maps, dtype=float), axis=1)
        about = {"contrast": condition.contrast, "condition": number, "power": power}
        tables.append(pd.DataFrame(names | about))
        reduced.append(loadings.of(maps))
    unlabelled: dict[object, np.ndarray] = {
        subject: _reduced_volumes(bold, domain, loadings) for subject, bold in bolds.items()
    }
    samples = pd.concat(tables, ignore_index=True)
    return Collection(domain, loadings, conditions, samples, np.concatenate(reduced), unlabelled)


def _read(job: Job[Options], study: Study, contrast: str) -> Condition:
    journal = Journal()
    maps = replace(job, inputs=tuple(study.contrasts[contrast]), journal=journal).maps(contrast)
    for note in journal.notes:
        if note.warning:
            job.journal.note(f"{study.name}, {contrast}: {note.text}", warning=True)
        elif not note.text.startswith("The group mask"):
            job.journal.note(note.text)
    path, count = stash(job.workspace.folder, maps.values[contrast]), journal.subject_count
    assert count is not None
    # Counts are kept for every contrast, so they are kept small.
    count = replace(count, values=count.values.astype(np.uint16))
    return Condition(study, contrast, maps.subjects, maps.units, maps.domain, path, count)


def _unlabelled_runs(job: Job[Options]) -> dict[str, Bold]:
    if not (task := job.options.unlabelled_task):
        return {}
    runs = job.related(task)
    if other := {space_of(item.entities) for item in runs.inputs} - {space_of(job.entities)}:
        raise BadData(
            f"The runs of {task} are in {listing(sorted(other))} space and the maps are not. "
            "Choose one space with --space-label."
        )
    return runs.bolds(task_model=False, common=True, streamed=True)


def _reduced_volumes(bold: Bold, domain: Domain, loadings: Loadings) -> np.ndarray:
    sample = sampler_from(bold.runs[0].source.paths[0], bold.domain, domain)
    return np.concatenate([loadings.of(sample(run.cleaned()[run.keep])) for run in bold.runs])


def _shared_domain(job: Job, conditions: list[Condition], bolds: dict[str, Bold]) -> Domain:
    """What every study covers, on the grid of the one with most subjects."""
    largest = max(conditions, key=lambda condition: len(condition.subjects))
    grid = largest.count.domain
    covered: dict[str, np.ndarray] = {}
    counts: dict[str, np.ndarray] = {}
    owners = [(c.study.name, c.source, c.domain) for c in conditions]
    for bold in list(bolds.values())[:1]:
        owners.append(("The unlabelled task", bold.runs[0].source.paths[0], bold.domain))
    for name, path, own in owners:
        seen = sampler_from(path, own, grid, nearest=True).covered
        covered[name] = covered.get(name, seen) & seen
    for condition in conditions:
        sample = sampler_from(condition.source, condition.count.domain, grid, nearest=True)
        count = np.zeros(grid.size, int)
        count[sample.covered] = sample(condition.count.values)
        counts[condition.study.name] = np.minimum(counts.get(condition.study.name, count), count)
    job.journal.subject_count = Map({}, np.sum([*counts.values()], axis=0), grid, suffix="count")
    inside, worst, cost = shared_locations(covered, len(covered))
    if not inside.any():
        raise Unsuited(f"the studies share no location; leave out {worst}, which shrinks them most")
    text = f"All studies cover {inside.sum()} locations."
    text += f" {worst} shrinks that most, by {cost}." if cost else ""
    job.journal.note(text, warning=cost > 0.25 * inside.sum())
    within = sampler_from(largest.source, grid.restrict(inside), largest.domain, nearest=True)
    return largest.domain.restrict(within.covered)


def _dictionaries(job: Job[Options], domain: Domain) -> list:
    paths = job.options.atoms or _own_atoms(job)
    scales = _atlases(job, paths, domain) if paths else []
    if not job.options.atoms:
        scales += _parcels(job, domain, max((atoms.shape[0] for atoms in scales), default=0))
    if not scales:
        raise Unsuited("it needs atoms (--multistudy-atoms) or the surface's geometry (--mesh)")
    return scales


def _atlases(job: Job[Options], paths: Sequence[Path], domain: Domain) -> list:
    atlases = [
        load_atlas(list(map(str, files)), job.inputs[0], domain).weights for files in _scales(paths)
    ]
    reached = float(np.mean(sum(abs(atlas).sum(axis=0) for atlas in atlases) > 0))
    if not reached:
        raise BadData(f"The atoms in {paths[0]} lie outside the maps. Are they in the same space?")
    sizes = listing(sorted(atlas.shape[0] for atlas in atlases))
    job.journal.methods[f"Scales of {sizes} atoms came from atlases."] = None
    job.journal.note(
        f"The atoms of {listing(path.name for path in paths)} reach {reached:.0%} of the maps.",
        warning=reached < 0.5,
    )
    return atlases


def _own_atoms(job: Job[Options]) -> list[Path]:
    paths = learned_atoms(job)
    sets = {
        format_entities({k: v for k, v in entities.items() if k not in ("atlas", "hemi")})
        for entities in (parse_name(path.name).entities for path in paths)
    }
    if len(sets) > 1:
        raise Unsuited(
            f"there are several sets of atoms ({listing(sorted(sets))}); choose the files of one "
            "with --multistudy-atoms"
        )
    return paths


def _scales(paths: Sequence[Path]) -> list[list[Path]]:
    """Each file by itself, but two hemispheres together."""
    scales: dict[Path, list[Path]] = {}
    for path in dict.fromkeys(paths):
        scales.setdefault(path.with_name(path.name.replace("hemi-R", "hemi-L")), []).append(path)
    return list(scales.values())


def _parcels(job: Job[Options], domain: Domain, finest: int) -> list:
    """Parcels at the scales that are much finer than the ``finest`` atoms."""
    sizes = sorted(n for n in {min(size, domain.size) for size in PARCELS} if n > 2 * finest)
    if not (sizes and domain.has_geometry):
        return []
    job.journal.methods[
        f"Scales of {listing(sizes)} even parcels came from k-means on the coordinates."
    ] = None
    job.journal.note(
        f"There are no atoms at the scale of {listing(sizes)}, so even parcels stand in. To use "
        "functional atoms, learn them with the stage atoms or give --multistudy-atoms."
    )
    return [even_parcels(domain.coordinates, size, job.seed) for size in sizes]
