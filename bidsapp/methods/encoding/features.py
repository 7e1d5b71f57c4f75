"""Features of images and films, as layers from small to large receptive fields."""

from collections.abc import Iterable

import numpy as np

Layers = dict[str, np.ndarray]
"""Feature matrices by name, shallow layers first, with a row for each sample."""

FILM_STEP = 0.5
"""Seconds of a film that each row of its features covers."""

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
TEMPORAL_FREQUENCIES = (0, -2, 2, -4, 4)


def luminance(images: np.ndarray) -> np.ndarray:
    """Grey values from 0 to 1 of images (n, height, width[, 3]); integers run to 255."""
    images = np.asarray(images)
    if images.ndim != 3 and (images.ndim != 4 or images.shape[3] != 3):
        raise ValueError(f"Images have shape (n, height, width[, 3]), not {images.shape}.")
    if not np.isfinite(images).all():
        raise ValueError("The images contain NaN or infinity.")
    grey = images @ LUMA if images.ndim == 4 else images
    return grey.astype(np.float32) / (255 if images.dtype.kind in "iu" else 1)


def stack_layers(batches: Iterable[Layers]) -> Layers:
    """The rows of several batches in one matrix for each layer."""
    found = list(batches)
    return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}


def gabor_energy(images: np.ndarray) -> Layers:
    """A Gabor pyramid (Kay et al., 2008): a layer for each octave, from 32 to 2 cycles.

    A layer holds the square root of the amplitude at 8 orientations, and the local luminance,
    at one position per cycle. Octaves too fine for the images are left out.
    """
    grey, layers = luminance(images), {}
    for cycles in _octaves(grey, finest=32):
        responses, mean = _gabor_responses(grey, cycles, n_orientations=8)
        layers[f"gabor{cycles}"] = np.hstack([np.sqrt(abs(responses)), mean - 0.5])
    return layers


def motion_energy(batches: Iterable[np.ndarray], frame_rate: float) -> Layers:
    """Spatiotemporal Gabor energy (Nishimoto et al., 2011), a row for each ``FILM_STEP``.

    ``batches`` are consecutive frames of one film. A layer, from 16 to 2 cycles, holds 4
    orientations that stand still or drift either way at 2 and 4 Hz, and the local luminance.
    """
    from scipy.ndimage import convolve1d

    if frame_rate <= 2 * max(TEMPORAL_FREQUENCIES):
        raise ValueError(f"Motion at 4 Hz needs over 8 frames a second; got {frame_rate:g}.")
    spatial: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    for grey in map(luminance, batches):
        for cycles in _octaves(grey, finest=16):
            spatial.setdefault(cycles, []).append(_gabor_responses(grey, cycles, n_orientations=4))
    layers = {}
    for cycles in list(spatial):
        responses, mean = map(np.concatenate, zip(*spatial.pop(cycles), strict=True))
        channels = [
            _step_means(np.sqrt(abs(convolve1d(responses, taps, 0, mode="nearest"))), frame_rate)
            for taps in _temporal_filters(frame_rate)
        ]
        layers[f"motion{cycles}"] = np.hstack([*channels, _step_means(mean - 0.5, frame_rate)])
    return layers


def pool_activations(activations: np.ndarray, max_features: int = 25_000) -> np.ndarray:
    """A network layer (n, channels, height, width) as at most ``max_features`` columns.

    Each channel is smoothed by 0.35 times the spacing of the samples that are kept, as in
    Eickenberg et al. (2017). At least one value of each channel remains.
    """
    n_images, n_channels, height, width = activations.shape
    share = min(1.0, np.sqrt(max_features / (n_channels * height * width)))
    if share < 1:
        rows = max(1, int(height * share))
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


def _gabor_responses(
    grey: np.ndarray, cycles: int, n_orientations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Complex responses and local means. A round Gabor filter is separable, so two products."""
    # This width gives a bandwidth of one octave.
    down, across = (_windows(length, cycles, 0.56) for length in grey.shape[1:])
    mean, responses = down @ grey @ across.T, []
    for angle in np.pi * np.arange(n_orientations) / n_orientations:
        first, second = (
            windows * np.exp(2j * np.pi * frequency * np.arange(length) / length, dtype="c8")
            for windows, length, frequency in (
                (down, grey.shape[1], cycles * np.sin(angle)),
                (across, grey.shape[2], cycles * np.cos(angle)),
            )
        )
        uniform = np.outer(first.sum(axis=1), second.sum(axis=1))
        responses.append(first @ grey @ second.T - mean * uniform)
    return np.stack(responses, axis=1).reshape(len(grey), -1), mean.reshape(len(grey), -1)


def _temporal_filters(frame_rate: float) -> list[np.ndarray]:
    reach = int(0.45 * frame_rate)
    times = np.arange(-reach, reach + 1) / frame_rate
    window = np.exp(-0.5 * (times / 0.17) ** 2)
    window /= window.sum()
    waves = [np.exp(2j * np.pi * frequency * times) for frequency in TEMPORAL_FREQUENCIES[1:]]
    return [window, *(window * (wave - window @ wave) for wave in waves)]


def _step_means(rows: np.ndarray, frame_rate: float) -> np.ndarray:
    steps = (np.arange(len(rows)) / (frame_rate * FILM_STEP)).astype(int)
    _, starts, counts = np.unique(steps, return_index=True, return_counts=True)
    return np.add.reduceat(rows, starts) / counts[:, None].astype(np.float32)
