"""Estimating one subject's connectomes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, MissingInput, Unsuited, UsageError
from bidsapp.io.outputs import Note, Output
from bidsapp.io.relmat import read_relmat, relmat
from bidsapp.io.series import RegionSeries
from bidsapp.methods.connectivity import PCDAG, AnatomicalLasso, GraphicalLasso, LedoitWolf, Pearson
from bidsapp.methods.connectivity.measures import MEASURES, NEED_INVERSE, density, is_singular
from bidsapp.methods.connectivity.series import MIN_VOLUMES, effective_volumes, pool_runs
from bidsapp.methods.connectivity.subject import SubjectEstimator
from bidsapp.stages.connectome import Options
from bidsapp.stages.job import Job

SIDECAR_KEYS = {
    "shrinkage_": "Shrinkage",
    "alpha_": "Penalty",
    "sigma_": "FibreScale",
    "duality_gap_": "DualityGap",
}


def run(job: Job[Options]) -> Iterator[Output]:
    if ("anatomical-lasso" in job.options.method) != (job.options.structural is not None):
        raise UsageError(
            "--connectome-method anatomical-lasso and --connectome-structural need each other."
        )
    regions = job.region_series()
    series = pool_runs([run[:, regions.present] for run in regions.runs])
    if len(series) < MIN_VOLUMES:
        raise Unsuited(f"a connectome needs {MIN_VOLUMES} volumes, and there are {len(series)}")
    yield from regions.outputs()
    volumes = {"Volumes": len(series), "EffectiveVolumes": round(effective_volumes(series), 1)}
    for method in dict.fromkeys(job.options.method):
        estimator = _estimator(method, job, regions.regions["name"][regions.present])
        estimator.fit(series, mapper=job.mapper(f"Fitting {method}"))
        yield from _matrices(estimator, method, job.options, regions, volumes)


def _estimator(method: str, job: Job[Options], names: pd.Series) -> SubjectEstimator:
    options = job.options
    makers: dict[str, Callable[[], SubjectEstimator]] = {
        "ledoit-wolf": LedoitWolf,
        "pearson": Pearson,
        "graphical-lasso": lambda: GraphicalLasso(options.alpha),
        "anatomical-lasso": lambda: AnatomicalLasso(_fibres(job, names), options.alpha),
        "pc-dag": lambda: PCDAG(options.pc_level, options.pc_depth),
    }
    return makers[method]()


def _fibres(job: Job[Options], names: pd.Series) -> np.ndarray:
    path = job.options.structural
    assert path is not None
    if path.is_dir():
        pattern = f"sub-{job.subjects[0]}_*relmat.tsv"
        if len(found := sorted(path.rglob(pattern))) != 1:
            raise MissingInput(f"{path} must hold exactly one {pattern}; it has {len(found)}.")
        path = found[0]
    fibres = read_relmat(path, names)
    np.fill_diagonal(fibres, 0)
    if not (np.all(fibres >= 0) and fibres.any()):
        raise BadData(f"{path} must hold fibre counts: none negative or n/a, and not all zero.")
    return fibres


def _matrices(
    estimator: SubjectEstimator,
    method: str,
    options: Options,
    regions: RegionSeries,
    volumes: dict[str, Any],
) -> Iterator[Output]:
    covariance, learned = estimator.covariance_in_units(), vars(estimator)
    singular = "precision_" not in learned and is_singular(covariance)
    metadata = {"Estimator": method} | volumes
    metadata |= {key: float(learned[name]) for name, key in SIDECAR_KEYS.items() if name in learned}
    if not singular:
        metadata["Density"] = density(covariance)
    for measure in dict.fromkeys(options.measure):
        if singular and measure in NEED_INVERSE:
            yield Note(
                f"The {method} covariance is singular, so it has no {measure}. "
                "Any other --connectome-method has one.",
                warning=True,
            )
            continue
        entities = {"atlas": regions.atlas, "meas": measure, "desc": method}
        matrix, names = MEASURES[measure](covariance), regions.regions["name"]
        yield relmat(entities, matrix, names, regions.present, metadata | {"Measure": measure})
