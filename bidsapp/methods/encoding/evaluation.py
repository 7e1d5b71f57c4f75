"""Nested cross-validation of encoding models, and of the decoders that are built on them."""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.base import clone

from bidsapp.methods.encoding.features import Layers
from bidsapp.methods.encoding.identification import Identification, LibraryDecoder, identify
from bidsapp.methods.encoding.layers import LayerEncoder
from bidsapp.methods.encoding.local import MultiscaleDecoder
from bidsapp.methods.encoding.samples import NO_STIMULUS, Samples
from bidsapp.numerics.fanout import Mapper, chunks
from bidsapp.numerics.significance import fdr_threshold

Library = tuple[Layers, np.ndarray]
"""The features of candidate stimuli, and their images."""


@dataclass(eq=False)
class Evaluation:
    """Held-out results of the model on all layers together.

    ``predictable`` marks the voxels with a positive ``r2`` whose predictions correlate with
    their responses, at a false discovery rate of 5%. ``reconstructions`` has an image for each
    sample from the ``"local"`` decoders and from the ``"library"``; ``mean_images`` are those of
    the training sets, which a reconstruction has to beat.
    """

    r2: np.ndarray = field(init=False)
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
    result, predicted = Evaluation(), np.empty(samples.responses.shape, np.float32)
    if samples.images is not None:
        result.mean_images = np.empty_like(samples.images)
    for train_rows, rows in samples.folds():
        train, test = samples.take(train_rows), samples.take(rows)
        model = clone(encoder).fit(train.layers, train.responses, train.groups(), mapper=mapper)
        predicted[rows] = model.predict(test.layers)
        voxels = model.best_voxels(n_voxels)
        result.identifications.append(_identify(model, test, voxels))
        if train.images is not None and result.mean_images is not None:
            result.mean_images[rows] = train.images.mean(axis=0)
            decoded = _reconstruct(model, train, test, voxels, library, mapper)
            for name, images in decoded.items():
                whole = result.reconstructions.setdefault(name, np.empty_like(result.mean_images))
                whole[rows] = images
    result.r2, z = _scores(samples.responses, predicted)
    result.predictable = (result.r2 > 0) & (z >= fdr_threshold(z, two_sided=False))
    return result


def layer_scores(samples: Samples, encoder: LayerEncoder, *, mapper: Mapper = map) -> np.ndarray:
    """The held-out R² (layers, voxels) of a model on each layer alone."""
    scores, predicted = [], np.empty(samples.responses.shape, np.float32)
    for name, features in samples.layers.items():
        alone = replace(samples, layers={name: features}, images=None)
        for train_rows, rows in samples.folds():
            train = alone.take(train_rows)
            model = clone(encoder).fit(train.layers, train.responses, train.groups(), mapper=mapper)
            predicted[rows] = model.predict({name: features[rows]})
        scores.append(_scores(samples.responses, predicted)[0])
    return np.stack(scores)


def reconstruction_scores(
    images: np.ndarray, reconstructed: np.ndarray, mean_images: np.ndarray
) -> tuple[float, float]:
    """The mean correlation over pixels, and R², both beyond what the mean image gives."""
    seen, found = (
        (part - mean_images).reshape(len(images), -1) for part in (images, reconstructed)
    )
    r2 = 1 - np.sum((seen - found) ** 2) / max(np.sum(seen**2), 1e-30)
    return float(np.mean(_cosines(seen.T - seen.mean(axis=1), found.T - found.mean(axis=1)))), r2


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.sum(first * second, axis=0) / np.where(norms > 0, norms, np.inf)


def _scores(responses: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's R², and an approximate z of its correlation."""
    r2, z = np.empty((2, responses.shape[1]))
    for voxels in chunks(len(r2), 4096):
        seen, found = responses[:, voxels].astype(float), predicted[:, voxels].astype(float)
        error = np.sum((seen - found) ** 2, axis=0)
        seen -= seen.mean(axis=0)
        found -= found.mean(axis=0)
        total = np.sum(seen**2, axis=0)
        r2[voxels] = 1 - np.divide(error, total, out=np.ones_like(total), where=total > 0)
        shared = (_cosines(seen[1:], seen[:-1]) * _cosines(found[1:], found[:-1])).clip(0, 0.95)
        # Bartlett's correction. Two folds train on each other, which doubles the variance again.
        effective = len(seen) * (1 - shared) / (1 + shared) / 2
        z[voxels] = np.arctanh(_cosines(seen, found).clip(-0.999999, 0.999999)) * effective**0.5
    return r2, z


def _identify(model: LayerEncoder, test: Samples, voxels: np.ndarray) -> Identification:
    codes: dict[bytes, int] = {}
    keys = (
        b"".join(part.tobytes() for part in row) for row in zip(*test.layers.values(), strict=True)
    )
    identity = np.array([codes.setdefault(key, len(codes)) for key in keys])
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
        for rows in (test.responses[:, voxels], model.predict(test.layers, voxels)[candidates])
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
    variances = (model.ridge_.variance_ * (1 - model.ridge_.validation_r2_))[voxels]
    ranking = LibraryDecoder().fit(known - fitted, variances.clip(0))
    expected = fitted if library is None else model.predict(library[0], voxels)
    images = train.images if library is None else library[1]
    local = MultiscaleDecoder().fit(known, train.images, train.groups(), mapper=mapper)
    return {
        "local": local.predict(unknown),
        "library": ranking.reconstruct(unknown, expected, images),
    }
