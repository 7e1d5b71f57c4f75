"""Fitting and scoring a participant's encoding models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited
from bidsapp.io.atlas import Atlas, load_atlas
from bidsapp.io.networks import load_network
from bidsapp.io.outputs import Arrays, Map, Note, Output, Table
from bidsapp.methods import encoding
from bidsapp.methods.encoding import Evaluation, LayerEncoder, Samples
from bidsapp.methods.encoding.features import LUMINANCE
from bidsapp.numerics.domain import Domain
from bidsapp.stages.encoding import Options
from bidsapp.stages.encoding.design import Design
from bidsapp.stages.encoding.new_stimuli import Synthesis, read_library
from bidsapp.stages.encoding.sources import chosen_features
from bidsapp.stages.encoding.tracks import COLUMNS, RECORDINGS
from bidsapp.stages.job import Job

ENCODING = {"desc": "encoding"}
RECONSTRUCTION_METHODS = (
    "Stimuli were reconstructed by multiscale local decoders (Miyawaki et al., 2008) and by "
    "ranking a library of candidates (Nishimoto et al., 2011)."
)


def run(job: Job[Options]) -> Iterator[Output]:
    # Whatever can be refused is read before the long fits.
    options = job.options
    if options.network:
        load_network(options.network, job.device)
    bold = job.bold(task_model=True)
    design = Design(job, bold.runs, chosen_features(job))
    samples = design.samples()
    atlas = _atlas(job, bold.domain) if len(samples.layers) > 1 else None
    library = read_library(design, options.library) if options.library else None
    synthesis = Synthesis.read(design, options.synthesize) if options.synthesize else None
    job.journal.methods[design.methods_text()] = None
    if samples.images is not None:
        job.journal.methods[RECONSTRUCTION_METHODS] = None

    tabular = [name for name in samples.layers if name.startswith((COLUMNS, RECORDINGS))]
    encoder, mapper = LayerEncoder(tabular, job.device), job.mapper("Fitting encoders")
    result = encoding.evaluate(samples, encoder, options.n_voxels, library, mapper=mapper)
    details = {
        "Samples": "volumes" if samples.serial else "trials",
        "NumberOfSamples": len(samples.responses),
        "Layers": {name: rows.shape[1] for name, rows in samples.layers.items()},
    }
    yield Map({"stat": "r2", **ENCODING}, result.r2, bold.domain, details)
    yield Map({"desc": "predictable"}, result.predictable.astype(float), bold.domain)
    if not result.predictable.any():
        yield Note("No voxel is predicted better than chance from these features.", warning=True)
    if len(samples.layers) > 1:
        deep = [name for name in samples.layers if name not in (*tabular, LUMINANCE)]
        yield from _layer_outputs(result, deep, bold.domain, atlas)
    yield _identification(result, job.seed)
    yield from _reconstruction(samples, result)
    if synthesis:
        encoder.fit(samples.layers, samples.responses, samples.groups(), mapper=mapper)
        yield from synthesis.maps(encoder, bold, result.predictable)


def _atlas(job: Job[Options], domain: Domain) -> Atlas | None:
    """Fingerprints are left out where the default atlas does not fit the data."""
    try:
        if reason := job.atlas_unsuited():
            raise Unsuited(reason)
        return load_atlas(job.settings.model.atlas, job.inputs[0], domain)
    except Unsuited as error:
        job.journal.note(f"There are no fingerprints of regions: {error}.")
        return None


def _layer_outputs(
    result: Evaluation, deep: list[str], domain: Domain, atlas: Atlas | None
) -> Iterator[Output]:
    """``deep`` names the layers that have an order of depth, which come first."""
    scores, names = np.stack(list(result.layer_r2.values())), {"Layers": list(result.layer_r2)}
    for name, r2 in result.layer_r2.items():
        yield Map({"layer": name, "stat": "r2", "desc": "layerwise"}, r2, domain)
    best = (scores.argmax(axis=0) + 1) * result.predictable
    yield Map({"stat": "bestLayer", **ENCODING}, best, domain, names)
    if len(deep) > 1:
        slope = np.where(result.predictable, encoding.depth_slope(scores[: len(deep)]), 0)
        yield Map({"stat": "slope", **ENCODING}, slope, domain, {"Layers": deep})
    if atlas is None:
        return
    weights = abs(atlas.weights).multiply(result.predictable).tocsr()
    means = encoding.fingerprints(scores, weights)
    table = atlas.regions[["index", "name"]].assign(n_predictable=(weights > 0).sum(axis=1))
    table = table.assign(**dict(zip(result.layer_r2, means, strict=True)))
    if len(deep) > 1:
        table["slope"] = encoding.depth_slope(means[: len(deep)])
    yield Table({"atlas": atlas.label, **ENCODING}, table, "fingerprints", names)


def _identification(result: Evaluation, seed: int) -> Table:
    table = pd.DataFrame(
        [
            (n, *fold.correct.shape, fold.accuracy, fold.chance)
            for n, fold in enumerate(result.identifications, 1)
        ],
        columns=["fold", "n_samples", "n_candidates", "accuracy", "chance"],
    )
    summary = {
        "Accuracy": float(np.average(table["accuracy"], weights=table["n_samples"])),
        "Chance": float(np.average(table["chance"], weights=table["n_samples"])),
        "PValue": encoding.identification_p_value(result.identifications, random_state=seed),
    }
    return Table({"desc": "identification"}, table, "scores", summary)


def _reconstruction(samples: Samples, result: Evaluation) -> Iterator[Output]:
    if samples.images is None or result.mean_images is None:
        return
    rows = [
        (name, *encoding.reconstruction_scores(samples.images, images, result.mean_images))
        for name, images in result.reconstructions.items()
    ]
    entities = {"desc": "reconstruction"}
    yield Table(entities, pd.DataFrame(rows, columns=["method", "correlation", "r2"]), "scores")
    arrays = {"seen": samples.images, "run": samples.runs + 1, "time": samples.times}
    yield Arrays(entities, arrays | result.reconstructions, "images")
