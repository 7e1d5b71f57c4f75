"""The barycenter and its companions for each contrast."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData, Unsuited
from bidsapp.io.journal import listing
from bidsapp.io.maps import GroupMaps
from bidsapp.io.names import to_label
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.io.participants import read_columns
from bidsapp.methods.transport import Barycenter, compare_averages
from bidsapp.stages.barycenter import MAP_ENTITIES, Options
from bidsapp.stages.job import Job


def run(job: Job[Options]) -> Iterator[Output]:
    if absent := [n for n in job.contrast_expressions() if to_label(n) not in job.map_contrasts()]:
        yield Note(f"There are no maps of {listing(absent)}, which --contrast names.")
    weights = _subject_weights(job)
    weighed = job.of_subjects(weights.index)
    for contrast in job.map_contrasts():
        if len({i.subject for i in weighed.inputs if i.entities["contrast"] == contrast}) < 2:
            job.journal.exclude(f"contrast {contrast}", "it needs two subjects")
            continue
        maps = weighed.maps(contrast)
        if not maps.domain.has_geometry:
            raise Unsuited("distances on this surface need its geometry; give it with --mesh")
        yield from _average(job, contrast, maps, weights[maps.subjects].to_numpy())


def _subject_weights(job: Job[Options]) -> pd.Series:
    """Of the subjects who have one above zero."""
    if (name := job.options.weights) is None:
        return pd.Series(1.0, job.subjects)
    column = read_columns(job.participants_file, [name], job.subjects, job.journal)[name]
    if column.dtype != float or column.min() < 0 or not column.any():
        raise BadData(
            f"{job.participants_file}, column {name!r}: --barycenter-weights needs numbers that "
            "are not negative and not all zero."
        )
    return column[column > 0]


def _average(
    job: Job[Options], contrast: str, maps: GroupMaps, weights: np.ndarray
) -> Iterator[Output]:
    options = job.options
    model = Barycenter(
        maps.domain,
        method=options.method,
        p=options.power,
        blur=options.blur,
        reach=options.reach,
        sharpen=options.sharpen,
        threshold=options.threshold,
        background=options.background,
        tol=options.tol,
        max_iter=options.max_iter,
        device=job.device,
    )
    comparison = compare_averages(
        model,
        maps.values[contrast],
        sample_weight=weights,
        covered=maps.covered,
        fwhm=options.fwhm,
        split_half=options.split_half,
        random_state=job.seed,
        mapper=job.mapper(f"Transporting {contrast}"),
    )
    if options.threshold and not model.barycenter_.any():
        yield Note(f"No effect of {contrast} is above --barycenter-threshold.", warning=True)
    if not comparison.maps["t"].any():
        yield Note(f"The t map of {contrast} is written as 0: no effect varies between subjects.")
    if model.background_:
        job.journal.methods[
            "Each map was split by the non-negative garrote (Breiman, 1995), at "
            f"{model.background_:g} standard deviations of its noise, into foci, which were "
            "transported, and a rest, which was averaged in place."
        ] = None
    freedom = maps.covered.sum(axis=0) - 1
    uniform = not np.ptp(freedom)
    details: dict[str, dict[str, Any]] = {
        "barycenter": {
            "Blur": model.blur_,
            "Background": model.background_,
            "TransportedShare": model.transported_,
            "Iterations": model.n_iter_,
            "MarginalError": model.error_,
            "Converged": model.converged_,
            "Device": job.device,
        },
        "t": {"Units": "t"} | ({"DegreesOfFreedom": int(freedom[0])} if uniform else {}),
    }
    for name, values in comparison.maps.items():
        metadata = {"Units": maps.units, "Subjects": maps.subjects} | details.get(name, {})
        yield Map({"contrast": contrast, **MAP_ENTITIES[name]}, values, maps.domain, metadata)
    if not uniform:
        yield Map({"contrast": contrast, **MAP_ENTITIES["t"], "stat": "dof"}, freedom, maps.domain)
        yield Note(
            f"{contrast}: where a subject has no data, the averages take the other subjects' mean "
            "in its place, and the t map leaves the subject out."
        )
    entities = {"contrast": contrast, "desc": "barycenter"}
    yield Table(entities, comparison.scores.reset_index(), "scores")
    yield Table(entities, comparison.peaks(), "peaks")
