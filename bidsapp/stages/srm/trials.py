"""The responses to a task's trials, and their classification between subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bidsapp.errors import BadData
from bidsapp.io.bold import Bold
from bidsapp.io.workspace import mapped, stash
from bidsapp.methods.alignment import predict_between_subjects, score_predictions, zscore
from bidsapp.methods.hrf import TrialResponses
from bidsapp.numerics.domain import Domain
from bidsapp.stages.job import Job
from bidsapp.stages.srm.aligned import move


@dataclass(frozen=True, eq=False)
class Trials:
    """For each subject in turn, z-scored responses on disk, with their conditions and runs."""

    job: Job
    bolds: Mapping[str, Bold]
    samples: list[np.ndarray]
    labels: list[np.ndarray]
    runs: list[np.ndarray]

    @classmethod
    def estimate(cls, job: Job, bolds: Mapping[str, Bold]) -> Self:
        if len(bolds) < 2:
            raise BadData("Classifying between subjects needs two subjects with the task.")
        samples, labels, runs = zip(*(_estimate(job, bold) for bold in bolds.values()), strict=True)
        return cls(job, bolds, list(samples), list(labels), list(runs))

    def on(self, domains: Sequence[Domain]) -> list[np.ndarray]:
        """Each subject's responses on another domain."""
        return [
            mapped(stash(self.job.workspace.folder, move(self.job, samples, bold, domain)))
            for samples, bold, domain in zip(
                self.samples, self.bolds.values(), domains, strict=True
            )
        ]

    def scores(self, predictions: Sequence[np.ndarray], common: Domain | None) -> pd.DataFrame:
        """The scores of these predictions, beside those of unaligned voxels where there are any."""
        scores = score_predictions(self.labels, predictions, self.runs, random_state=self.job.seed)
        scores.insert(0, "participant_id", [f"sub-{subject}" for subject in self.bolds])
        scores["anatomy_accuracy"] = np.nan
        if common is not None:
            voxels, mapper = (
                self.on([common] * len(self.bolds)),
                self.job.mapper("Classifying voxels"),
            )
            baseline = predict_between_subjects(voxels, self.labels, mapper=mapper)
            anatomy = score_predictions(self.labels, baseline, n_permutations=0)
            scores["anatomy_accuracy"] = anatomy["balanced_accuracy"]
        return scores.assign(trials=[len(labels) for labels in self.labels])


def _estimate(job: Job, bold: Bold) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    runs = [run for run in bold.runs if len(run.trials)]
    if not runs:
        raise BadData(f"{bold.runs[0].source.name} has no events, so it has no trials to classify.")
    trials = [run.trials for run in runs]
    data = [run.data for run in runs], trials, [run.nuisance for run in runs]
    mapper = job.mapper(f"Trials of sub-{runs[0].source.subject}")
    model = TrialResponses([run.t_r for run in runs], high_pass=None).fit(*data, mapper=mapper)
    responses = model.transform(*data, mapper=mapper)
    known = ~np.isnan(responses[:, 0])
    labels = pd.concat(trials)["trial_type"].to_numpy(str)
    numbers = np.repeat(np.arange(len(runs)), [len(each) for each in trials])
    samples = mapped(stash(job.workspace.folder, zscore(responses[known])))
    return samples, labels[known], numbers[known]
