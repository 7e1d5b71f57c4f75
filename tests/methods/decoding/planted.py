"""Maps of smooth noise, with regions that carry classes or a value."""

from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy import ndimage

from bidsapp.methods import decoding

CLASSIFIERS = [name for name in decoding.__all__ if name.endswith("Classifier")]
REGRESSORS = [name for name in decoding.__all__ if name.endswith("Regressor")]


def make(name, mask, **parameters):
    kind = getattr(decoding, name)
    unmasked = name.startswith(("Ridge", "Logistic", "SVM"))
    return kind(**parameters) if unmasked else kind(mask, **parameters)


def ellipsoid(shape, voxel_size=4.0):
    axes = np.meshgrid(*(np.linspace(-1, 1, n + 2)[1:-1] for n in shape), indexing="ij")
    inside = sum(axis**2 for axis in axes) < 1
    return nib.Nifti1Image(inside.astype("u1"), np.diag([voxel_size] * 3 + [1]))


def noise(rng, mask, count, sigma=1.0):
    """Rows of unit variance, smoothed by ``sigma`` voxels."""
    inside = mask.get_fdata() > 0
    fields = (rng.standard_normal(inside.shape, np.float32) for _ in range(count))
    rows = np.stack([ndimage.gaussian_filter(f, sigma, mode="wrap")[inside] for f in fields])
    return rows / rows.std()


def regions(rng, mask, count, radius):
    """The indicators of balls at random places, one in each row."""
    places = np.argwhere(mask.get_fdata() > 0)
    centres = places[rng.choice(len(places), count, replace=False)]
    return np.linalg.norm(places - centres[:, None], axis=2) <= radius


class Planted(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    support: np.ndarray


def classes(seed, mask, count, n_classes=2, amplitude=1.0, radius=2.0, sigma=1.0):
    """Classes in turn, each of which raises two regions."""
    rng = np.random.default_rng(seed)
    own = regions(rng, mask, 2 * n_classes, radius).reshape(n_classes, 2, -1).any(axis=1)
    y = np.arange(count) % n_classes
    X = noise(rng, mask, count, sigma) + np.float32(amplitude) * own[y]
    return Planted(X, y, own.any(axis=0))


def values(seed, mask, count, radius=2.0, sigma=1.0, noise_level=0.3):
    """A target that is the sum over two regions less that over a third, plus noise."""
    rng = np.random.default_rng(seed)
    weights = np.array([1.0, 1, -1]) @ regions(rng, mask, 3, radius)
    X = noise(rng, mask, count, sigma)
    signal = X @ weights
    return Planted(X, signal / signal.std() + noise_level * rng.normal(size=count), weights != 0)


def patterns(seed, mask, count, n_classes=2, amplitude=0.1, radius=6.0, sigma=1.0):
    """Classes in turn, each with its own voxel-by-voxel pattern in one large region."""
    rng = np.random.default_rng(seed)
    (region,) = regions(rng, mask, 1, radius)
    own = (amplitude * region * rng.normal(size=(n_classes, len(region)))).astype("f4")
    y = np.arange(count) % n_classes
    return Planted(noise(rng, mask, count, sigma) + own[y], y, region)
