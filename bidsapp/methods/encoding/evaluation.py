"""Nested cross-validation of encoding models, and of the decoders that are built on them."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.base import clone

from bidsapp.methods.encoding.features import Layers
from bidsapp.methods.encoding.identification import Identification, LibraryDecoder, identify
from bidsapp.methods.encoding.layers import LayerEncoder
from bidsapp.methods.encoding.local import MultiscaleDecoder
from bidsapp.methods.encoding.samples import NO_STIMULUS, Samples, content_numbers
from bidsapp.methods.encoding.scores import Tally
from bidsapp.numerics.fanout import Mapper
from bidsapp.numerics.significance import fdr_threshold

Library = tuple[Layers, np.ndarray]
"""The features of candidate stimuli, and their images."""


@dataclass(eq=False)
class Evaluation:
    """Held-out results of the model on all layers together, and ``layer_r2`` of each alone.

    ``predictable`` marks the voxels with a positive ``r2`` whose predictions correlate with
    their responses, at a false discovery rate of 5%. ``reconstructions`` has an image for each
    sample from the ``"local"`` decoders and from the ``"library"``; ``mean_images`` are those of
    the training sets, which a reconstruction has to beat.
    """

    r2: np.ndarray = field(init=False)
    layer_r2: dict[str, np.ndarray] = field(init=False)
    predictable: np.ndarray = field(init=False)
    identifications: list[Identification] = field(default_factory=list)
    reconstructions: dict[str, np.ndarray] = field(default_factory=dict)
    mean_images: np.ndarray | None = None


def evaluate(
    samples: Samples,
    encoder: LayerEncoder,
    n_voxels: int = 500,
    library: Library | None = None,
    *,
    mapper: Mapper = map,
) -> Evaluation:
    """Predict, identify and, if the samples have images, reconstruct each held-out sample.

    Decoders use the ``n_voxels`` best voxels of each training set. Without a ``library``, the
    candidates for reconstruction are the training stimuli.
    """
    result, overall = Evaluation(), Tally(samples.responses.shape[1])
    alone = {name: Tally(samples.responses.shape[1]) for name in samples.layers}
    if samples.images is not None:
        result.mean_images = np.empty_like(samples.images)
    for train, test, rows in samples.splits():
        model, groups = clone(encoder), train.groups()
        for name, features in train.layers.items() if len(alone) > 1 else ():
            model.fit({name: features}, train.responses, groups, mapper=mapper)
            alone[name].add(test.responses, model.predict(test.layers))
        model.fit(train.layers, train.responses, groups, mapper=mapper)
        predicted, voxels = model.predict(test.layers), model.best_voxels(n_voxels)
        overall.add(test.responses, predicted)
        result.identifications.append(_identify(model, test, predicted, voxels))
        if train.images is not None and result.mean_images is not None:
            result.mean_images[rows] = train.images.mean(axis=0)
            decoded = _reconstruct(model, train, test, voxels, library, mapper)
            for name, images in decoded.items():
                whole = result.reconstructions.setdefault(name, np.empty_like(result.mean_images))
                whole[rows] = images
    result.r2, z = overall.r2(), overall.z()
    result.layer_r2 = {name: own.r2() if own.count else result.r2 for name, own in alone.items()}
    result.predictable = (result.r2 > 0) & (z >= fdr_threshold(z, two_sided=False))
    return result


def _identify(
    model: LayerEncoder, test: Samples, predicted: np.ndarray, voxels: np.ndarray
) -> Identification:
    identity = content_numbers(zip(*test.layers.values(), strict=True))
    candidates = np.unique(identity, return_index=True)[1]
    correct = identity[:, None] == identity[candidates]
    if test.serial:
        same_run, steps = test.runs[:, None] == test.runs[candidates], np.diff(test.times)
        step = np.median(abs(steps)) if len(steps) else 0
        correct |= same_run & (abs(test.times[:, None] - test.times[candidates]) < 1.5 * step)
        known = test.stimuli[:, None] != NO_STIMULUS
        correct |= known & (test.stimuli[:, None] == test.stimuli[candidates])
    mean, spread = model.ridge_.mean_[voxels], np.sqrt(model.ridge_.variance_[voxels])
    seen, expected = (
        (rows - mean) / np.where(spread > 0, spread, np.inf)
        for rows in (test.responses[:, voxels], predicted[:, voxels][candidates])
    )
    return Identification(identify(seen, expected), correct)


def _reconstruct(
    model: LayerEncoder,
    train: Samples,
    test: Samples,
    voxels: np.ndarray,
    library: Library | None,
    mapper: Mapper,
) -> dict[str, np.ndarray]:
    assert train.images is not None
    known, unknown = train.responses[:, voxels], test.responses[:, voxels]
    fitted = model.predict(train.layers, voxels)
    ranking = LibraryDecoder().fit(known - fitted, model.ridge_.noise_variance_[voxels])
    expected = fitted if library is None else model.predict(library[0], voxels)
    images = train.images if library is None else library[1]
    local = MultiscaleDecoder().fit(known, train.images, train.groups(), mapper=mapper)
    return {
        "local": local.predict(unknown),
        "library": ranking.reconstruct(unknown, expected, images),
    }
