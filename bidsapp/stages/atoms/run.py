"""Stream the cleaned runs through a dictionary of each scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.errors import BadData
from bidsapp.io.bold import Run
from bidsapp.io.journal import listing
from bidsapp.io.outputs import Map, Note, Output, Table
from bidsapp.methods.atoms import OnlineDictionary, Scale, learn_scales
from bidsapp.numerics.domain import Domain
from bidsapp.stages.atoms import DEFAULT_SCALES, REPRODUCED, Options
from bidsapp.stages.job import Job

DIMENSIONS_PER_ATOM = 3


@dataclass(frozen=True)
class CleanedRuns(Sequence[np.ndarray]):
    """The kept volumes of each run, cleaned when they are asked for."""

    runs: list[Run]

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, number: Any) -> Any:
        return self.runs[number].cleaned()[self.runs[number].keep]


def run(job: Job[Options]) -> Iterator[Output]:
    options = job.options
    bolds = job.bolds(task_model=False, common=len(job.subjects) > 1, streamed=True)
    runs = [run for bold in bolds.values() for run in bold.runs]
    domain = runs[0].stored.domain
    sizes = _sizes(job, domain, runs)
    # Learning holds two arrays over the columns, and writing one over the whole field of view.
    n_values = domain.size + sum(part.mask.size for part in domain.parts) / 2
    job.workspace.require_memory(4 * max(sizes) * n_values, f"--atoms-components {max(sizes)}")
    model = OnlineDictionary(
        sparsity=options.sparsity,
        positive=options.positive,
        reduction=options.reduction,
        n_epochs=options.epochs,
        random_state=job.seed,
    )
    groups = [run.source.subject if len(bolds) > 1 else run.source.name for run in runs]
    scales = learn_scales(
        model,
        CleanedRuns(runs),
        sizes,
        groups if options.split_half else None,
        job.mapper("Learning atoms"),
    )
    rows = []
    for size, scale in zip(sizes, scales, strict=True):
        entities, labels = {"atlas": f"atoms{size}"}, scale.labels
        metadata = {"Subjects": list(bolds), "Reduction": scale.reduction, "Epochs": scale.n_epochs}
        yield Map(entities, scale.atoms.toarray(), domain, metadata, "probseg")
        yield Map(entities, labels, domain, metadata, "dseg")
        yield Table(entities, _described(scale, domain), "dseg")
        rows.append(
            {
                "atoms": size,
                "coverage": np.mean(labels > 0),
                "held_out_variance": scale.held_out_variance,
                "white_noise_variance": size / domain.size,
                "reproducibility": (median := np.median(scale.reproducibility)),
            }
        )
        if median < REPRODUCED:
            yield Note(
                f"Most of the {size} atoms do not recur in two halves of the data (median "
                f"correlation {median:.2f}). They are noise, or cut up one smooth region at "
                "random. Try another number of atoms, more runs or --smoothing-fwhm.",
                warning=True,
            )
        elif options.split_half and np.isnan(median):
            yield Note(f"The runs are too few to check {size} atoms on two halves.", warning=True)
    yield Table({"desc": "atoms"}, pd.DataFrame(rows), "scores")


def _sizes(job: Job[Options], domain: Domain, runs: list[Run]) -> list[int]:
    freedom = sum(run.model.degrees_of_freedom for run in runs)
    room, asked = min(freedom, domain.size), sorted(set(job.options.components))
    data = f"the runs have {domain.size} locations and {freedom} degrees of freedom"
    if asked:
        if asked[-1] > room:
            raise BadData(f"--atoms-components {asked[-1]} is too many: {data}. Ask for fewer.")
        return asked
    sizes = [size for size in DEFAULT_SCALES if size * DIMENSIONS_PER_ATOM <= room]
    if not sizes:
        raise BadData(f"The default scales are too fine: {data}. Give --atoms-components.")
    if left := DEFAULT_SCALES[len(sizes) :]:
        job.journal.note(f"Left out the scale of {listing(left)} atoms: {data}.")
    return sizes


def _described(scale: Scale, domain: Domain) -> pd.DataFrame:
    index = np.arange(1, scale.atoms.shape[0] + 1)
    table = pd.DataFrame({"index": index, "name": [f"atom{number}" for number in index]})
    if domain.has_geometry:
        table[["x", "y", "z"]] = domain.coordinates[scale.atoms.argmax(axis=1)].round(1)
    return table.assign(size=np.diff(scale.atoms.indptr), reproducibility=scale.reproducibility)
