"""Test the decoder's weights and each location on its own, and write both."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bidsapp.errors import Unsuited
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.inference import (
    CDL,
    ECDL,
    ECKO,
    CorrectedRidge,
    MarginalTest,
    MultiSplit,
    Relevance,
    cross_relevance,
)
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.peaks import cluster_table
from bidsapp.stages.ecdl import MOST_CLUSTERS, PRIOR_DOF, Options
from bidsapp.stages.ecdl.samples import Samples, paired_samples, trait_samples, trial_samples
from bidsapp.stages.job import Job

METHODS: dict[str, Callable[..., Any]] = {
    "ecdl": ECDL,
    "cdl": lambda mask, n_clusters, n_clusterings, random_state: CDL(
        mask, n_clusters, random_state
    ),
    "ridge": partial(ECDL, test=CorrectedRidge()),
    # Each clustering draws a split of its own, so one aggregation serves both.
    "multisplit": partial(ECDL, test=MultiSplit(n_splits=1)),
    "ecko": ECKO,
}
# A p that rounds to 0 in float32 would read as outside the mask.
SMALLEST_P = float(np.finfo(np.float32).tiny)


def run_group(job: Job[Options]) -> Iterator[Output]:
    yield from _infer(job, trait_samples(job) if job.target else paired_samples(job))


def run_participant(job: Job[Options]) -> Iterator[Output]:
    yield from _infer(job, trial_samples(job))


def _infer(job: Job[Options], samples: Samples) -> Iterator[Output]:
    options, domain = job.options, samples.domain
    if not domain.has_geometry:
        raise Unsuited("clusters need the surface's geometry: give it with --mesh")
    data = (samples.X, samples.y, samples.groups, samples.covariates)
    n_clusters = options.n_clusters or min(MOST_CLUSTERS, -(-domain.size // 10))
    model = METHODS[options.method](
        domain, n_clusters, n_clusterings=options.n_clusterings, random_state=job.seed
    )
    model.fit(*data, mapper=job.mapper("Testing clusterings"))
    marginal = MarginalTest(prior_dof=PRIOR_DOF, random_state=job.seed)
    marginal.fit(*data, mapper=job.mapper("Flipping signs"))

    selected = model.corrected_pvalues_ <= options.alpha
    selected_z = np.where(selected, model.z_, 0)
    regions = _regions(model, selected_z, domain)
    related = marginal.corrected_pvalues_ <= options.alpha
    relevance = cross_relevance(related, selected)
    shared = samples.metadata | {
        "Question": samples.question,
        "PositiveMeans": samples.positive,
        "Alpha": options.alpha,
    }
    error = "false discovery rate" if options.method == "ecko" else "familywise error"
    own = shared | {"ErrorRate": error, "DeltaMm": model.delta_, "Clusters": model.n_clusters_}
    levels = {str(case.value): case.name.lower().replace("_", " ") for case in Relevance}
    for stat, desc, values, metadata in [
        ("p", "ecdl", np.maximum(model.corrected_pvalues_, SMALLEST_P), own),
        ("z", "ecdl", model.z_, own),
        ("z", "selected", selected_z, own),
        ("delta", "ecdl", model.local_delta_, own | {"Units": "mm"}),
        ("p", "marginal", marginal.corrected_pvalues_, shared | {"ErrorRate": "familywise error"}),
        ("z", "marginal", marginal.z_, shared),
        ("relevance", "ecdl", relevance, own | {"Levels": levels}),
    ]:
        yield Map({"stat": stat, "desc": desc}, values, domain, metadata)
    yield Table({"desc": "ecdl"}, regions, "regions", own)
    yield Note(
        f"{samples.question}. Regions selected at a {error} of {options.alpha:g}: {len(regions)}, "
        f"with a spatial tolerance δ of {model.delta_:.0f} mm. "
        f"Locations that are significant on their own: {related.sum()}."
    )


def _regions(model: Any, selected_z: np.ndarray, domain: Domain) -> pd.DataFrame:
    table = cluster_table(selected_z, domain, 0)
    selected = np.flatnonzero(selected_z)
    peaks = selected[KDTree(domain.coordinates[selected]).query(table[["x", "y", "z"]])[1]]
    return table.rename(columns={"peak": "peak_z"}).assign(
        p_corrected=model.corrected_pvalues_[peaks], delta_mm=model.local_delta_[peaks]
    )
