"""The table of cognitive terms, and the forward and reverse maps of each."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import BadData
from bidsapp.io.journal import Journal, listing
from bidsapp.io.names import to_label
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.io.tables import MISSING, find_column, read_table, require_column
from bidsapp.methods.multistudy import forward_inference, overlap, reverse_inference
from bidsapp.stages.job import Job
from bidsapp.stages.multistudy import Options
from bidsapp.stages.multistudy.collection import Collection
from bidsapp.stages.multistudy.sources import Study

Terms = dict[tuple[str, str], set[str]]
"""The terms of each study's contrasts."""
_LAYOUT = "It needs the columns contrast and terms, and may have study."
_MEANINGS = {1: "forward only", 2: "reverse only", 3: "both"}


def read_terms(path: Path, studies: list[Study], journal: Journal) -> Terms:
    table = read_table(path)
    contrasts = table[require_column(table, "contrast", path, _LAYOUT)]
    lists = table[find_column(table, "term", path) or require_column(table, "terms", path, _LAYOUT)]
    owner = find_column(table, "study", path) or find_column(table, "task", path)
    found: Terms = {}
    spellings: dict[str, str] = {}
    unmatched = []
    for line, contrast in contrasts.items():
        name = table[owner][line] if owner else ""
        if contrast is None or name is None:
            raise BadData(f"{path}, line {line}: each row must name its contrast and its study.")
        terms = _split(lists[line] or "")
        for term in terms:
            if (other := spellings.setdefault(_key(term), term)) != term:
                raise BadData(
                    f"{path}, line {line}: {term!r} and {other!r} differ only in letter case or "
                    "typing. Spell each term in one way."
                )
        matches = [
            (study.name, own)
            for study in studies
            for own in study.contrasts
            if _key(own) == _key(contrast.removeprefix("contrast-"))
            and (
                not name or _key(name.removeprefix("task-")) in map(_key, (study.name, study.task))
            )
        ]
        unmatched += [] if matches else [f"{line} ({contrast})"]
        for match in matches:
            found.setdefault(match, set()).update(terms)
    known = [(study.name, contrast) for study in studies for contrast in study.contrasts]
    if len({study for study, _ in found}) < 2 or not any(found.values()):
        raise BadData(
            f"{path} must give terms to the contrasts of at least two studies. There are: "
            f"{listing(map(' '.join, known))}."
        )
    if unmatched:
        journal.note(f"{path.name}: no maps match the lines {listing(unmatched)}.", warning=True)
    if unlisted := [" ".join(pair) for pair in known if pair not in found]:
        journal.exclude(f"{listing(unlisted)} from the terms", f"{path.name} has no row for them")
    return found


def _split(cell: str) -> list[str]:
    terms = (" ".join(term.split()) for term in re.split("[,;|\n]", cell))
    return [re.sub(" ?/ ?", "/", term) for term in terms if term not in MISSING]


def _key(name: str) -> str:
    return to_label(name).lower()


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
