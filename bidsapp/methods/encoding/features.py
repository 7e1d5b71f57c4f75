"""Features of images and films, as layers from small to large receptive fields."""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import sparse

Layers = dict[str, np.ndarray]
"""Feature matrices by name, shallow layers first, with a row for each sample."""

FILM_STEP = 0.5
"""Seconds of a film that each row of its features covers."""

LUMINANCE = "luminance"
"""The last layer of a pyramid: local means at every scale. It has no place in depth."""

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
DRIFT_FREQUENCIES = (-2, 2, -4, 4)
GABOR_WIDTH = 0.56
"""The SD of a filter, in cycles, that gives a bandwidth of one octave."""


def luminance(images: np.ndarray) -> np.ndarray:
    """Grey values from 0 to 1 of images (n, height, width[, 3]); integers run to 255."""
    images = np.asarray(images)
    if images.ndim != 3 and (images.ndim != 4 or images.shape[3] != 3):
        raise ValueError(f"Images have shape (n, height, width[, 3]), not {images.shape}.")
    if not np.isfinite(images).all():
        raise ValueError("The images contain NaN or infinity.")
    grey = images @ LUMA if images.ndim == 4 else images
    return grey.astype(np.float32) / (255 if images.dtype.kind in "iu" else 1)


def thumbnails(images: np.ndarray, size: int) -> np.ndarray:
    """Each image as a row of ``size`` by ``size`` grey pixels, averaged over their areas."""
    grey = luminance(images)
    down, across = (
        np.diff(np.clip(np.linspace(0, n, size + 1)[:, None] - np.arange(n), 0, 1), axis=0)
        * size
        / n
        for n in grey.shape[1:]
    )
    return (down.astype("f4") @ grey @ across.T.astype("f4")).reshape(len(grey), -1)


def stack_layers(batches: Iterable[Layers]) -> Layers:
    """The rows of several batches in one matrix for each layer."""
    found = list(batches)
    return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}


def gabor_energy(images: np.ndarray) -> Layers:
    """A Gabor pyramid (Kay et al., 2008): a layer for each octave, from 32 to 2 cycles.

    A layer holds the square root of the amplitude at 8 orientations, at one position per
    cycle. Octaves too fine for the images are left out. ``LUMINANCE`` comes last.
    """
    grey, layers, means = luminance(images), {}, []
    for cycles in _octaves(grey, finest=32):
        responses, mean = _gabor_responses(grey, cycles, n_orientations=8)
        layers[f"gabor{cycles}"] = np.sqrt(abs(responses))
        means.append(mean - 0.5)
    return layers | {LUMINANCE: np.hstack(means)}


def motion_energy(batches: Iterable[np.ndarray], frame_rate: float) -> Layers:
    """Spatiotemporal Gabor energy (Nishimoto et al., 2011), a row for each ``FILM_STEP``.

    ``batches`` are consecutive frames of one film. A layer, from 16 to 2 cycles, holds 4
    orientations that stand still or drift either way at 2 and 4 Hz. ``LUMINANCE`` comes last.
    """
    if frame_rate <= 2 * max(DRIFT_FREQUENCIES):
        raise ValueError(f"Motion at 4 Hz needs over 8 frames a second; got {frame_rate:g}.")
    spatial: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for grey in map(luminance, batches):
        for cycles in _octaves(grey, finest=16):
            spatial.setdefault(cycles, []).append(_gabor_responses(grey, cycles, n_orientations=4))
    layers, means = {}, []
    for cycles in list(spatial):
        responses, mean = map(np.concatenate, zip(*spatial.pop(cycles), strict=True))
        filters = _temporal_filters(len(mean), frame_rate)
        layers[f"motion{cycles}"] = np.hstack([np.sqrt(abs(each @ responses)) for each in filters])
        means.append(filters[0].real @ mean - 0.5)
    layers[LUMINANCE] = np.hstack(means)
    return {name: (moments[::2] + moments[1::2]) / 2 for name, moments in layers.items()}


def pool_activations(activations: np.ndarray, max_features: int = 25_000) -> np.ndarray:
    """A network layer (n, channels, height, width) as at most ``max_features`` columns.

    Each channel is smoothed by 0.35 times the spacing of the samples that are kept, as in
    Eickenberg et al. (2017). At least one value of each channel remains.
    """
    n_images, n_channels, height, width = activations.shape
    share = min(1.0, np.sqrt(max_features / (n_channels * height * width)))
    if share < 1:
        rows = max(1, min(int(height * share), max_features // n_channels))
        columns = max(1, min(int(width * share), max_features // (n_channels * rows)))
        down, across = _windows(height, rows, 0.35), _windows(width, columns, 0.35)
        activations = down @ activations @ across.T
    return activations.reshape(n_images, -1).astype(np.float32)


def _octaves(grey: np.ndarray, finest: int) -> list[int]:
    found = [
        cycles for cycles in (32, 16, 8, 4, 2) if cycles <= min(finest, min(grey.shape[1:]) / 3)
    ]
    if not found:
        raise ValueError(f"Images of {grey.shape[1:]} pixels are too small; 6 by 6 is the least.")
    return found


def _windows(length: int, count: int, width: float) -> np.ndarray:
    """Evenly spaced Gaussians that each sum to one, with an SD of ``width`` spacings."""
    offsets = (np.arange(length) + 0.5) * count / length - (np.arange(count)[:, None] + 0.5)
    windows = np.exp(-0.5 * (offsets / width) ** 2) * (abs(offsets) < 5 * width)
    return (windows / windows.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def _gabor_filters(length: int, cycles: int, n_orientations: int, phase: float) -> np.ndarray:
    """One axis's factor of each filter, of shape (orientations, positions, pixels)."""
    angles = np.pi * np.arange(n_orientations) / n_orientations + phase
    waves = np.exp(2j * np.pi * cycles * np.outer(np.sin(angles), np.arange(length) / length))
    return (waves[:, None] * _windows(length, cycles, GABOR_WIDTH)).astype(np.complex64)


def _gabor_responses(
    grey: np.ndarray, cycles: int, n_orientations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Complex responses and local means. A round Gabor filter is separable, so two products."""
    n_images, height, width = grey.shape
    mean = _windows(height, cycles, GABOR_WIDTH) @ grey @ _windows(width, cycles, GABOR_WIDTH).T
    down = _gabor_filters(height, cycles, n_orientations, 0)
    across = _gabor_filters(width, cycles, n_orientations, np.pi / 2)
    # Real and imaginary parts side by side make the larger product a real one.
    columns = np.ascontiguousarray(across.reshape(-1, width).T).view(np.float32)
    rows = (grey.reshape(-1, width) @ columns).view(np.complex64)
    responses = down @ rows.reshape(n_images, height, n_orientations, cycles).swapaxes(1, 2)
    responses -= mean[:, None] * (down.sum(axis=2)[:, :, None] * across.sum(axis=2)[:, None])
    return responses.reshape(n_images, -1), mean.reshape(n_images, -1)


def _temporal_filters(n_frames: int, frame_rate: float) -> list[sparse.csr_array]:
    """Matrices that filter the frames at two moments of every step; a film's ends are held."""
    n_steps = math.ceil(n_frames / (frame_rate * FILM_STEP))
    centres = (np.arange(2 * n_steps) + 0.5) * frame_rate * FILM_STEP / 2
    offsets = np.arange(-int(0.45 * frame_rate), int(0.45 * frame_rate) + 1)
    frames = (centres.astype(int)[:, None] + offsets).clip(0, n_frames - 1)
    window = np.exp(-0.5 * (offsets / frame_rate / 0.17) ** 2)
    window /= window.sum()
    waves = [np.exp(2j * np.pi * hertz * offsets / frame_rate) for hertz in DRIFT_FREQUENCIES]
    positions = np.repeat(np.arange(len(frames)), len(offsets)), frames.ravel()
    return [
        sparse.csr_array((np.tile(taps, len(frames)), positions), (len(frames), n_frames), "c8")
        for taps in [window, *(window * (wave - window @ wave) for wave in waves)]
    ]
