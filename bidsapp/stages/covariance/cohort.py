"""The subjects and regions that the stage works on, and the saved prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.journal import listing
from bidsapp.io.outputs import Arrays, Table
from bidsapp.io.relmat import relmat
from bidsapp.io.tables import read_arrays
from bidsapp.methods.connectivity import PopulationShrinkage, Prior
from bidsapp.methods.connectivity.series import LazyMap, pool_runs
from bidsapp.stages.covariance import Options
from bidsapp.stages.job import Job

# Scoring takes half of a series, and tuning a part of that half.
LEAST_VOLUMES = 20


@dataclass(frozen=True, eq=False)
class Cohort:
    """Each subject's pooled series, read when needed, on the regions that are ``present``."""

    atlas: str
    subjects: list[str]
    series: Sequence[np.ndarray]
    regions: pd.DataFrame
    present: np.ndarray

    @property
    def names(self) -> pd.Series:
        return self.regions["name"][self.present]

    @property
    def participant_ids(self) -> list[str]:
        return [f"sub-{subject}" for subject in self.subjects]

    def of(self, subjects: list[str]) -> Self:
        positions = [self.subjects.index(subject) for subject in subjects]
        return replace(self, subjects=subjects, series=LazyMap(self.series.__getitem__, positions))

    def relmat(self, matrix: np.ndarray, metadata: Mapping[str, Any], **entities: str) -> Table:
        names = self.regions["name"]
        return relmat({"atlas": self.atlas} | entities, matrix, names, self.present, metadata)

    def table(self, desc: str, suffix: str, frame: pd.DataFrame, **metadata: Any) -> Table:
        return Table({"atlas": self.atlas, "desc": desc}, frame, suffix, metadata)

    def saved(self, prior: Prior) -> Arrays:
        arrays = prior._asdict() | {"regions": self.names.to_numpy(str)}
        metadata = {"Subjects": len(prior.members)}
        return Arrays({"atlas": self.atlas, "desc": "prior"}, arrays, metadata=metadata)


def read_cohort(job: Job[Options]) -> Cohort:
    group = job.group_series()
    subjects = []
    for subject, runs in zip(group.subjects, group.runs, strict=True):
        if (volumes := sum(map(len, runs))) >= LEAST_VOLUMES:
            subjects.append(subject)
        else:
            job.journal.exclude(f"sub-{subject}", f"it has {volumes} of {LEAST_VOLUMES} volumes")
    if len(subjects) < (1 if job.options.prior else 2):
        raise Unsuited(f"only {len(subjects)} subjects are left")
    series = LazyMap(pool_runs, group.runs)
    return Cohort(group.atlas, group.subjects, series, group.regions, group.present).of(subjects)


def load_prior(job: Job[Options], path: Path, cohort: Cohort) -> tuple[PopulationShrinkage, Cohort]:
    """The saved estimator and the cohort, both on the regions that they share by name."""
    arrays = read_arrays(path)
    try:
        names = pd.Index(arrays.pop("regions"))
        prior = PopulationShrinkage.from_prior(Prior(**arrays)).prior_
        known = pd.Series(np.arange(len(prior.mean)), names).reindex(cohort.names)
    except (KeyError, TypeError, ValueError) as error:
        raise BadData(f"{path} is not a desc-prior_model.npz of the covariance stage.") from error
    shared = known.notna().to_numpy()
    if shared.mean() < 0.5 or shared.sum() < 2:
        raise BadData(
            f"{path} has {shared.sum()} of the {len(shared)} regions. Is it from another atlas?"
        )
    if not shared.all():
        lacking = listing(cohort.names[~shared])
        job.journal.exclude(f"the regions {lacking}", "the prior does not have them")
        present = cohort.regions["name"].isin(cohort.names[shared]).to_numpy()
        series = LazyMap(partial(np.compress, shared, axis=1), cohort.series)
        cohort = replace(cohort, series=series, present=present)
    return PopulationShrinkage.from_prior(prior.restrict(known.dropna().to_numpy(int))), cohort
