"""A fitted model with its subjects, and what can be written from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, UsageError
from bidsapp.io.bold import Bold, Run
from bidsapp.io.images import read_on, sampler_from
from bidsapp.io.names import parse_name
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.alignment import Aligner, MappedSpace, zscore
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job
from bidsapp.stages.srm import Options
from bidsapp.stages.srm.timeline import Film

LEAST_COVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class Aligned:
    """``bolds`` has the model's subjects, in its order."""

    job: Job[Options]
    model: Aligner
    bolds: Mapping[str, Bold]

    @property
    def mapped(self) -> MappedSpace:
        assert isinstance(self.model, MappedSpace)
        return self.model

    def position(self, subject: str) -> int:
        return list(self.bolds).index(subject)

    def related(self, task: str, task_model: bool) -> dict[str, Bold]:
        """The runs of another task, of the model's subjects who have some."""
        found = self.job.related(task).bolds(task_model=task_model)
        for subject in self.bolds.keys() - found.keys():
            self.job.journal.exclude(f"sub-{subject} from task-{task}", "it has no usable run")
        return {subject: found[subject] for subject in self.bolds if subject in found}

    def subject_maps(self) -> Iterator[Output]:
        for number, (subject, bold) in enumerate(self.bolds.items()):
            both = {"srm": self.mapped.maps_[number]}
            if self.model.penalty_ is not None:
                both["srmProjection"] = self.mapped.projections_[number]
            for desc, maps in both.items():
                yield Map({"sub": subject, "desc": desc}, maps.T, bold.domain, suffix="components")

    def projected_runs(self, bolds: Mapping[str, Bold], table: bool) -> Iterator[Output]:
        """Whole runs as a table in the shared space, and denoised, as far as is asked for."""
        for subject, bold in bolds.items():
            domain, position = self.bolds[subject].domain, [self.position(subject)]
            for run in bold.runs:
                cleaned = move(self.job, run.cleaned(), bold, domain)
                series, entities = zscore(cleaned), self._entities(run)
                if table:
                    frame = components_frame(self.model.transform([series], position)[0])
                    frame.loc[~run.keep] = np.nan
                    metadata = {"RepetitionTime": run.t_r}
                    yield Table(entities | {"desc": "srmProjected"}, frame, "response", metadata)
                if self.job.options.denoise:
                    values = self.mapped.denoise([series], position)[0] * cleaned.std(axis=0)
                    yield _bold(entities | {"desc": "srmDenoised"}, values, domain, bold, run)

    def split_runs(self, film: Film) -> Iterator[Output]:
        ends = list(accumulate(film.run_lengths, initial=0))
        for number, (subject, series) in enumerate(film.by_subject.items()):
            residual, bold = (
                self.mapped.individual_response([series], [number])[0],
                self.bolds[subject],
            )
            for run, rows, start, stop in zip(
                series.runs, series.rows, ends, ends[1:], strict=False
            ):
                cleaned = run.cleaned()[rows]
                individual = residual[start:stop] * cleaned.std(axis=0)
                parts = {"srmShared": cleaned - individual, "srmIndividual": individual}
                individual[~run.keep[rows]] = 0
                for desc, values in parts.items():
                    yield _bold(
                        self._entities(run) | {"desc": desc}, values, bold.domain, bold, run
                    )

    def transferred_maps(self) -> Iterator[Output]:
        paths, phase = self.job.options.transfer, self.job.options.transfer_phase
        source = transfer_source(paths, list(self.bolds))
        values = read_on(paths, self.bolds[source].domain, nearest=phase)
        if not (known := np.isfinite(values)).any():
            raise BadData(f"{paths[0]} has no value where the runs of sub-{source} lie.")
        if not known.all():
            yield Note(f"{paths[0].name} lacks {1 - known.mean():.0%} of sub-{source}'s locations.")
        for target, (subject, bold) in enumerate(self.bolds.items()):
            if subject != source:
                moved = self.mapped.transfer(values, self.position(source), target, phase=phase)
                moved = moved[0] if len(moved) == 1 else moved
                metadata = {"FromSubject": source, "FromFile": paths[0].name}
                yield Map({"sub": subject, "desc": "srmTransfer"}, moved, bold.domain, metadata)

    def _entities(self, run: Run) -> dict[str, str]:
        shared = self.job.entities
        return {key: value for key, value in run.entities.items() if shared.get(key) != value}


def transfer_source(paths: tuple[Path, ...], subjects: list[str]) -> str:
    """The subject whose map is transferred."""
    subject = parse_name(paths[0].name).entities.get("sub")
    if subject not in subjects:
        raise UsageError(
            f"--srm-transfer: the name of {paths[0]} must hold the sub- label of an aligned "
            "subject."
        )
    return subject


def components_frame(response: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(response, columns=[f"component_{n + 1}" for n in range(response.shape[1])])


def move(job: Job, values: np.ndarray, bold: Bold, domain: Domain) -> np.ndarray:
    """Centred rows of a subject's runs on another domain, with zero where they do not reach."""
    source = bold.runs[0].source
    sample = sampler_from(source.paths[0], bold.domain, domain)
    if (share := sample.covered.mean()) < LEAST_COVERAGE:
        job.journal.note(
            f"{source.name} covers {share:.0%} of the aligned locations.", warning=True
        )
    moved = np.zeros((len(values), domain.size), np.float32)
    moved[:, sample.covered] = sample(values)
    return moved


def _bold(
    entities: dict[str, str], values: np.ndarray, domain: Domain, bold: Bold, run: Run
) -> Map:
    metadata = {"RepetitionTime": run.t_r, "Units": bold.units}
    return Map(entities, values, domain, metadata, suffix="bold", t_r=run.t_r)
