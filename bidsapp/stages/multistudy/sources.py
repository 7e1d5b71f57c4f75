"""Which studies and atoms there are, from file names alone."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bidsapp.io.inputs import Input, by_subject, grouped
from bidsapp.io.journal import listing
from bidsapp.io.names import natural_key, parse_name, to_label

if TYPE_CHECKING:
    from bidsapp.stages.job import Job

FEWEST_SUBJECTS = 3
_IMAGES = (".nii.gz", ".func.gii", ".dscalar.nii")


@dataclass(frozen=True)
class Study:
    """One task of one dataset."""

    name: str
    task: str
    contrasts: dict[str, list[Input]]


def from_one_side(job: Job) -> Job:
    """With the participant level's results if there are any, and only else with other maps."""
    own = tuple(item for item in job.inputs if item.root == job.settings.output_dir)
    if job.options.mix_sources or len(own) in (0, len(job.inputs)):
        return job
    tasks = {i.entities.get("task", "") for i in job.inputs if i.root != job.settings.output_dir}
    job.journal.exclude(
        f"other tools' maps of {listing(sorted(tasks, key=natural_key))}",
        "they are mixed with the participant level's results only on --multistudy-mix-sources",
    )
    return replace(job, inputs=own)


def find_studies(job: Job) -> list[Study]:
    """The studies with the selected contrasts that enough subjects have."""
    by_source = grouped(job.inputs, lambda item: (item.root, item.entities.get("task", "")))
    selected, studies = job.map_contrasts(), []
    for (root, task), name in _names(list(by_source)).items():
        found, contrasts = grouped(by_source[root, task], lambda i: i.entities["contrast"]), {}
        for contrast in filter(found.__contains__, selected):
            if len(by_subject(found[contrast])) >= FEWEST_SUBJECTS:
                contrasts[contrast] = found[contrast]
            else:
                reason = f"fewer than {FEWEST_SUBJECTS} subjects have it"
                job.journal.exclude(f"the contrast {contrast} of {name}", reason)
        if contrasts:
            studies.append(Study(name, task, contrasts))
    return sorted(studies, key=lambda study: natural_key(study.name))


def _names(sources: list[tuple[Path, str]]) -> dict[tuple[Path, str], str]:
    """The task, after as many of the dataset's folders as it takes to tell studies apart."""
    depths = {source: 0 if source[1] else 1 for source in sources}
    for _ in range(max(len(root.parts) for root, _ in sources)):
        names = {
            (root, task): to_label(" ".join([*root.parts[len(root.parts) - depth :], task]))
            for (root, task), depth in depths.items()
        }
        counts = Counter(name.lower() for name in names.values())
        for source, name in names.items():
            depths[source] += counts[name.lower()] > 1
    return names


def learned_atoms(job: Job) -> list[Path]:
    """The files that the stage ``atoms`` has written in the space of the maps."""
    found = (job.settings.output_dir / "group").glob("*atlas-atoms*_probseg.*")
    names = {path: parse_name(path.name) for path in found}
    return sorted(
        path
        for path, name in names.items()
        if name.extension in _IMAGES
        and all(name.entities.get(key) == job.entities.get(key) for key in ("space", "cohort"))
    )
