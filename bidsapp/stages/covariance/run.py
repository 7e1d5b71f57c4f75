"""Estimating a group's connectomes, and summarising them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import UsageError
from bidsapp.io.outputs import Output
from bidsapp.io.relmat import grouping
from bidsapp.methods.connectivity import (
    PopulationShrinkage,
    SpectralCommunities,
    network_information,
    score_halves,
)
from bidsapp.methods.connectivity.measures import mean_measure
from bidsapp.methods.connectivity.tangent import each_measure
from bidsapp.stages.covariance import Options
from bidsapp.stages.covariance.cohort import Cohort, load_prior, read_cohort
from bidsapp.stages.covariance.estimators import make_estimator
from bidsapp.stages.covariance.target import analyse_target, read_target
from bidsapp.stages.job import Job

BASELINES = ("linear", "ledoit-wolf")
SIDECAR_KEYS = {"alpha_": "Penalty", "duality_gap_": "DualityGap", "noise_level_": "NoiseLevel"}


def run(job: Job[Options]) -> Iterator[Output]:
    options, cohort, saved = job.options, read_cohort(job), None
    if options.prior is not None:
        if "posce" not in options.method:
            raise UsageError("--covariance-prior is for --covariance-method posce.")
        saved, cohort = load_prior(job, options.prior, cohort)
    participants = read_target(job, cohort)
    for index, method in enumerate(dict.fromkeys(options.method)):
        mapper = job.mapper(f"Fitting {method}")
        estimator = make_estimator(method, options.alpha)
        if saved is not None and method == "posce":
            covariances = saved.transform(cohort.series, mapper=mapper)
        else:
            covariances = estimator.fit_transform(cohort.series, mapper=mapper)
            if isinstance(estimator, PopulationShrinkage):
                yield cohort.saved(estimator.prior_)
        learned = vars(estimator)
        metadata = {key: learned[name] for name, key in SIDECAR_KEYS.items() if name in learned}
        yield from _matrices(job, cohort, covariances, method, metadata)
        if index == 0:
            yield from _networks(job, cohort, covariances, method)
            if participants is not None:
                yield from analyse_target(job, cohort, covariances, participants)
        del covariances
    if len(cohort.subjects) > 1:
        yield from _comparison(job, cohort)


def _matrices(
    job: Job[Options], cohort: Cohort, covariances: np.ndarray, method: str, fit: dict[str, Any]
) -> Iterator[Output]:
    for measure in dict.fromkeys(job.options.measure):
        matrices = each_measure(measure, covariances, job.mapper("Embedding connectomes"))
        metadata = {"Estimator": method, "Measure": measure} | fit
        for subject, matrix in zip(cohort.subjects, matrices, strict=True):
            yield cohort.relmat(matrix, metadata, sub=subject, meas=measure, desc=method)


def _networks(
    job: Job[Options], cohort: Cohort, covariances: np.ndarray, method: str
) -> Iterator[Output]:
    means = {
        name: mean_measure(name, covariances) for name in ("correlation", "partial-correlation")
    }
    for measure, mean in means.items():
        metadata = {"Estimator": method, "Measure": measure, "Subjects": len(covariances)}
        yield cohort.relmat(mean, metadata, meas=measure, desc="mean")

    found = SpectralCommunities(random_state=job.seed).fit(means["partial-correlation"])
    regions = cohort.regions.drop(columns="coverage", errors="ignore")
    labels = [f"C{label + 1:02}" if label >= 0 else None for label in found.labels_]
    regions["community"] = pd.Series(labels, regions.index[cohort.present])
    yield cohort.table("communities", "regions", regions, Modularity=found.modularity_)

    by = grouping(regions)
    networks = regions[by][cohort.present]
    if networks.notna().any():
        tables = [network_information(covariance, networks) for covariance in covariances]
        frame = pd.concat(tables, keys=cohort.participant_ids, names=["participant_id"])
        yield cohort.table("information", "networks", frame.reset_index(0), Units="nats", By=by)


def _comparison(job: Job[Options], cohort: Cohort) -> Iterator[Output]:
    tables = []
    for method in dict.fromkeys([*job.options.method, *BASELINES]):
        estimator = make_estimator(method, job.options.alpha)
        scores = score_halves(estimator, cohort.series, mapper=job.mapper(f"Scoring {method}"))
        keys = {"estimator": method, "participant_id": cohort.participant_ids}
        tables.append(pd.DataFrame(keys | scores._asdict()).astype({"identified": int}))
    halves = pd.concat(tables, ignore_index=True)
    # Subjects differ far more than estimators do, so the comparison is made within each.
    best = max((table["log_likelihood"] for table in tables), key=np.mean)
    paired = halves.assign(behind=np.tile(best, len(tables)) - halves["log_likelihood"])
    summary = paired.groupby("estimator", as_index=False).agg(
        log_likelihood=("log_likelihood", "mean"),
        behind_best=("behind", "mean"),
        standard_error=("behind", "sem"),
        density=("density", "mean"),
        identification=("identified", "mean"),
    )
    summary = summary.sort_values("log_likelihood", ascending=False)
    yield cohort.table("estimators", "scores", summary, Subjects=len(cohort.subjects))
    yield cohort.table("halves", "scores", halves)
