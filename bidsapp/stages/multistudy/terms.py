"""The forward and reverse maps of each cognitive term."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.io.journal import listing
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.multistudy import forward_inference, overlap, reverse_inference
from bidsapp.stages.job import Job
from bidsapp.stages.multistudy import Options
from bidsapp.stages.multistudy.collection import Collection
from bidsapp.stages.multistudy.term_table import Terms

_MEANINGS = {1: "forward only", 2: "reverse only", 3: "both"}


def infer_terms(job: Job[Options], maps: Collection, terms: Terms) -> Iterator[Output]:
    options, names = job.options, sorted(set().union(*terms.values()))
    listed = {n: c for n, c in enumerate(maps.conditions) if (c.study.name, c.contrast) in terms}
    samples = maps.samples[maps.samples["condition"].isin(listed)]
    scales = np.sqrt(samples.groupby("study")["power"].mean())
    studies = [condition.study.name for condition in listed.values()]
    present = [[t in terms[c.study.name, c.contrast] for t in names] for c in listed.values()]

    job.workspace.require_memory(4 * len(listed) * maps.domain.size, "Forward inference")
    means = np.empty((len(listed), maps.domain.size), np.float32)
    for mean, condition in zip(means, listed.values(), strict=True):
        mean[:] = condition.maps(maps.domain).mean(axis=0) / scales[condition.study.name]
    members = pd.crosstab(samples["condition"], samples["subject"])
    families = [name.rpartition("/")[0].lower() or None for name in names]
    forward = forward_inference(means, present, studies, members, families)
    reverse = reverse_inference(
        maps.X[samples.index] / scales[samples["study"]].to_numpy()[:, None],
        pd.factorize(samples["condition"])[0],
        present,
        studies,
        options.permutations,
        job.seed,
    )

    extents = []
    for name, z, weights, p in zip(
        names, forward, reverse.weights, reverse.scores["p_value"], strict=True
    ):
        term, weights = {"term": name}, maps.loadings.voxel_weights(weights)
        found = overlap(
            z, weights if p <= options.alpha else None, options.alpha, options.top_share
        )
        if estimable := not np.isnan(z).all():
            yield Map(term | {"stat": "z", "desc": "forward"}, z, maps.domain, {"Units": "z"})
        yield Map(term | {"stat": "weight", "desc": "reverse"}, weights, maps.domain)
        yield Map(term | {"desc": "overlap"}, found, maps.domain, {"Levels": _MEANINGS}, "dseg")
        extents.append(
            {
                "forward_locations": np.sum(found % 2) if estimable else np.nan,
                "overlap_locations": np.sum(found == 3),
            }
        )
    table = pd.concat(
        [pd.DataFrame({"term": names}), reverse.scores, pd.DataFrame(extents)], axis=1
    )
    yield Table({"desc": "terms"}, table, "scores")
    if len(lost := table["term"][table["forward_locations"].isna()]):
        yield Note(
            f"No forward map for {listing(lost)}: {len(listed)} conditions cannot tell these terms "
            "from the others. Add studies, use fewer terms, or write alternatives as family/term.",
            warning=True,
        )
    if len(lost := table["term"][table["p_value"].isna()]):
        yield Note(
            f"Reverse inference on {listing(lost)} could not be validated: a term must occur in "
            "two studies, and be absent from a contrast in two.",
            warning=True,
        )
