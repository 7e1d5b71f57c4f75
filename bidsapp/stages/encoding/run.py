"""Fitting and scoring a participant's encoding models."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import Unsuited
from bidsapp.io.atlas import load_atlas
from bidsapp.io.bold import Bold
from bidsapp.io.names import to_labels
from bidsapp.io.outputs import Arrays, Map, Note, Output, Table
from bidsapp.io.stimuli import is_film, stimuli_in
from bidsapp.methods import encoding
from bidsapp.methods.encoding import Evaluation, LayerEncoder, Samples
from bidsapp.methods.encoding.evaluation import Library
from bidsapp.methods.encoding.features import FILM_STEP, stack_layers
from bidsapp.numerics.domain import Domain
from bidsapp.stages.encoding import Options
from bidsapp.stages.encoding.design import COLUMNS, RECORDINGS, Design, Track
from bidsapp.stages.encoding.sources import chosen_features
from bidsapp.stages.encoding.visual import THUMBNAILS
from bidsapp.stages.job import Job

ENCODING = {"desc": "encoding"}


def run(job: Job[Options]) -> Iterator[Output]:
    bold = job.bold(task_model=True)
    design = Design(job, bold.runs, chosen_features(job))
    samples = design.samples()
    try:
        samples.folds()
    except ValueError as error:
        raise Unsuited(str(error).rstrip(".")) from None
    arrays = [samples.responses, *samples.layers.values()]
    job.workspace.require_memory(2 * sum(array.nbytes for array in arrays), "The encoding model")
    tabular = [name for name in samples.layers if name.startswith((COLUMNS, RECORDINGS))]
    encoder = LayerEncoder(tabular, job.device)
    library = _library(design, job.options.library) if job.options.library else None
    result = encoding.evaluate(
        samples, encoder, job.options.n_voxels, library, mapper=job.mapper("Fitting encoders")
    )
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
        scores = encoding.layer_scores(samples, encoder, mapper=job.mapper("Fitting each layer"))
        by_name = dict(zip(samples.layers, scores, strict=True))
        deep = [name for name in by_name if name not in tabular]
        yield from _layer_outputs(job, bold.domain, by_name, deep, result.predictable)
    yield _identification(result, job.seed)
    yield from _reconstruction(samples, result)
    if job.options.synthesize:
        mapper = job.mapper("Fitting on all runs")
        encoder.fit(samples.layers, samples.responses, samples.groups(), mapper=mapper)
        yield from _synthesis(encoder, design, job.options.synthesize, bold)


def _layer_outputs(
    job: Job[Options],
    domain: Domain,
    by_name: dict[str, np.ndarray],
    deep: list[str],
    predictable: np.ndarray,
) -> Iterator[Output]:
    """``deep`` names the layers that have an order of depth, which come first."""
    scores, names = np.stack(list(by_name.values())), {"Layers": list(by_name)}
    for name, r2 in by_name.items():
        yield Map({"layer": name, "stat": "r2", **ENCODING}, r2, domain)
    best = (scores.argmax(axis=0) + 1) * predictable
    yield Map({"stat": "bestLayer", **ENCODING}, best, domain, names)
    if len(deep) > 1:
        slope = encoding.depth_slope(scores[: len(deep)]) * predictable
        yield Map({"stat": "slope", **ENCODING}, slope, domain, {"Layers": deep})
    if reason := job.atlas_unsuited():
        yield Note(f"There are no fingerprints of regions: {reason}.")
        return
    atlas = load_atlas(job.settings.model.atlas, job.inputs[0], domain)
    weights = abs(atlas.weights).multiply(predictable).tocsr()
    means = encoding.fingerprints(scores, weights)
    table = pd.DataFrame(
        {"name": atlas.regions["name"], "n_predictable": (weights > 0).sum(axis=1)}
    )
    table = table.assign(**dict(zip(by_name, means, strict=True)))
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


def _library(design: Design, folder: Path) -> Library:
    """Each image, and each moment of each film, as the model would be given it."""
    options, paths = design.job.options, stimuli_in(folder)
    films = [path for path in paths if design.serial and is_film(path)]
    stills = sorted(set(paths) - set(films))
    parts = [design.visual.steady(stills)] if stills else []
    for layers in design.visual.describe(films):
        onsets = np.arange(len(layers[THUMBNAILS])) * FILM_STEP
        track = Track(layers, onsets, np.full(len(onsets), FILM_STEP))
        times = np.arange(1, max(onsets[-1], 1.5), design.runs[0].t_r) + np.median(options.lags)
        parts.append(track.lagged(times, options.lags))
    layers = stack_layers(parts)
    images = layers.pop(THUMBNAILS).reshape(-1, options.image_size, options.image_size)
    if design.serial:
        # The features of each run were centred with its responses.
        layers = {name: rows - rows.mean(axis=0) for name, rows in layers.items()}
    return layers, images


def _synthesis(encoder: LayerEncoder, design: Design, folder: Path, bold: Bold) -> Iterator[Map]:
    paths = stimuli_in(folder)
    predicted = encoder.predict(design.visual.steady(paths))
    names = [path.relative_to(folder) for path in paths]
    about = {"Stimuli": list(map(str, names)), "Units": bold.units}
    yield Map({"desc": "synthesized"}, predicted, bold.domain, about)
    classes = np.array([name.parts[0] if len(name.parts) > 1 else "" for name in names])
    for name in to_labels(sorted(set(classes) - {""})) if len(set(classes)) > 1 else ():
        maps = encoding.class_contrast(predicted, classes == name)
        for stat, values in zip(("effect", "t"), maps, strict=True):
            yield Map({"contrast": name, "stat": stat, "desc": "synthesized"}, values, bold.domain)
