"""Runs as masked float32 files in the work folder: decompressed once, shared by all stages."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsapp.errors import BadData
from bidsapp.io.images import open_image, read_mask, sampler_from
from bidsapp.io.inputs import Input
from bidsapp.io.meshes import with_geometry
from bidsapp.io.settings import Settings
from bidsapp.io.workspace import mapped, stash
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import chunks

_BLOCK = 16
# Keeps voxels at the mask's edge, whose mean is near 0, from changing by thousands of percent.
_LOWEST_BASELINE = 0.01


@dataclass(frozen=True, eq=False)
class Stored:
    """A run's departures from its mean, which are zero at censored volumes."""

    path: Path
    domain: Domain
    baseline: np.ndarray | None
    """What 100% stands for in each column; ``None`` if the values are in the file's units."""


def store_run(run: tuple[Input, np.ndarray], settings: Settings, folder: Path) -> Stored:
    """Read a run inside its own mask. Nothing depends on the volumes that are not kept."""
    source, keep = run
    image = open_image(source.paths)
    inside = (
        read_mask([source.mask], image.domain) if source.mask else np.ones(image.domain.size, bool)
    )
    data, domain = image.read(inside), image.domain.restrict(inside)
    del image
    data[~keep] = data[np.argmax(keep)]
    lowest, highest = data.min(axis=0), data.max(axis=0)
    usable = np.isfinite(lowest) & np.isfinite(highest) & (lowest < highest)
    if not usable.any():
        raise BadData(f"{source.paths[0]} has no voxel that is finite and varies in time.")
    data = _compact(data, usable)
    domain = with_geometry(
        domain.restrict(usable), source.entities, source.root, settings.locations.mesh
    )
    if fwhm := settings.cleaning.smoothing_fwhm:
        for rows in chunks(len(data), _BLOCK):
            data[rows] = domain.smooth(data[rows], fwhm)

    data[~keep] = 0
    mean = (data.sum(axis=0, dtype=float) / keep.sum()).astype(np.float32)
    data -= mean
    data[~keep] = 0
    baseline = _baseline(mean, np.sqrt(np.einsum("tv,tv->v", data, data) / keep.sum()))
    if baseline is not None:
        data *= 100 / baseline
    return Stored(stash(folder, data), domain, baseline)


def _compact(data: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """``data[:, usable]`` in the memory of ``data``."""
    if usable.all():
        return data
    compact = data.ravel()[: len(data) * usable.sum()].reshape(len(data), -1)
    for row, volume in zip(compact, data, strict=True):
        row[:] = volume[usable]
    return compact


def _baseline(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray | None:
    """None for data that are already centred, of which a percentage means nothing."""
    # Background can be most of an image without a mask, so the brightest part decides.
    bright = mean >= np.quantile(mean, 0.9)
    level = np.median(mean[bright])
    if level <= 5 * np.median(deviation[bright]) or np.quantile(mean, 0.25) < -0.1 * level:
        return None
    return np.maximum(mean, np.float32(_LOWEST_BASELINE * level))


def move_run(run: tuple[Input, Stored, Domain], folder: Path) -> Stored:
    """A stored run on another domain, all of which it covers."""
    source, stored, domain = run
    sample = sampler_from(source.paths[0], stored.domain, domain)
    if sample.weights is None and np.array_equal(sample.columns, np.arange(stored.domain.size)):
        return Stored(stored.path, domain, stored.baseline)
    baseline = None if stored.baseline is None else sample(stored.baseline)
    return Stored(stash(folder, sample(mapped(stored.path))), domain, baseline)
