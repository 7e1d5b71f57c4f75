"""Domains and maps for the transport tests and timings, with only what the methods need."""

import nibabel as nib
import numpy as np
from scipy.spatial import ConvexHull

from bidsapp.numerics.domain import Domain

BRAIN_RADII = np.array([73.0, 91.0, 68.0])


def box(shape, voxel_size=3.0):
    return Domain.from_mask(np.ones(shape), np.diag([*np.broadcast_to(voxel_size, 3), 1]))


def ellipsoid(n_voxels, voxel_size):
    """Exactly ``n_voxels`` in a brain's proportions: a brain has 8,735 of 6 mm, 235,375 of 2 mm."""
    radii = BRAIN_RADII * (n_voxels / (4 * BRAIN_RADII.prod())) ** (1 / 3)
    x, y, z = np.meshgrid(*(np.arange(-r // 1, r + 1) / r for r in radii), indexing="ij")
    mask = np.zeros(x.shape, bool)
    mask.flat[np.argsort(x**2 + y**2 + z**2, axis=None, kind="stable")[:n_voxels]] = True
    return Domain.from_mask(mask, np.diag([voxel_size] * 3 + [1]))


def sphere(n_vertices, radius=75.0):
    """An even mesh; by default with about the area of a hemisphere's cortex."""
    height = np.linspace(-1, 1, 2 * n_vertices + 1)[1::2]
    angle = np.pi * (1 + 5**0.5) * np.arange(n_vertices)
    ring = np.sqrt(1 - height**2)
    vertices = radius * np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])
    return Domain.from_mesh(vertices, ConvexHull(vertices).simplices)


def focus(domain, centre, sigma=5.0):
    return np.exp(-np.sum((domain.coordinates - centre) ** 2, axis=1) / (2 * sigma**2))


def jittered_foci(domain, n_maps=20, seed=0):
    """A focus of σ 5 mm for each map, moved by 6 mm on each axis, of height 0.8 to 1.2."""
    rng, centre = np.random.default_rng(seed), domain.coordinates.mean(axis=0)
    return np.stack(
        [rng.uniform(0.8, 1.2) * focus(domain, rng.normal(centre, 6)) for _ in range(n_maps)]
    )


def unit_noise(domain, n_maps, fwhm, rng):
    """White or smooth noise with a standard deviation of about one everywhere, edges included."""
    noise = domain.smooth(rng.normal(size=(n_maps, domain.size)), fwhm)
    return noise / np.sqrt(domain.smooth(np.mean(noise**2, axis=0), 20))


def planted_group(seed, voxel=3, sigma=5, jitter=6, n_maps=16, noise=0, fwhm=0, signs=(1,), gap=45):
    """A domain, maps of jittered foci of height 0.8 to 1.2, and their ideal average.

    That has each focus at its mean place and height. Without a ``voxel`` size it is on a mesh.
    """
    rng, along = np.random.default_rng(seed), np.arange(len(signs)) - (len(signs) - 1) / 2
    if voxel:
        extent = np.array([72 + gap * (len(signs) - 1), 72, 72])
        domain = box((extent / voxel).astype(int), voxel)
        middle = domain.coordinates.mean(axis=0) + rng.uniform(-2, 2, 3)
    else:
        domain, middle = sphere(3000, 45.0), np.array([0, 45, 0])
    places = rng.normal(middle + np.outer(along, [gap, 0, 0]), jitter, (n_maps, len(signs), 3))
    heights = rng.uniform(0.8, 1.2, (n_maps, len(signs))) * signs

    def draw(heights, places):
        if not voxel:
            places = 45 * places / np.linalg.norm(places, axis=1, keepdims=True)
        return heights @ np.stack([focus(domain, place, sigma) for place in places])

    maps = np.stack(list(map(draw, heights, places)))
    if noise:
        maps += noise * unit_noise(domain, n_maps, fwhm, rng)
    return domain, maps, draw(heights.mean(axis=0), places.mean(axis=0))


def noisy_maps(domain, n_maps, seed=0):
    """Signed maps with mass everywhere, like real ones: five jittered foci in smooth noise."""
    rng = np.random.default_rng(seed)
    centres = rng.choice(domain.coordinates, 5)
    noise = domain.smooth(rng.normal(size=(n_maps, domain.size)), 8)
    foci = [sum(focus(domain, at) for at in rng.normal(centres, 4)) for _ in range(n_maps)]
    return (4 * np.stack(foci) + noise / noise.std()) * rng.uniform(0.5, 1.5, (n_maps, 1))


def faces(data_folder):
    """The domain and the public maps of faces against scrambled ones."""
    images = [nib.load(path) for path in sorted(data_folder.glob("faces/sub-*/func/*.nii.gz"))]
    volumes = np.stack([image.get_fdata() for image in images])
    inside = np.isfinite(volumes).all(axis=0)
    return Domain.from_mask(inside, images[0].affine), volumes[:, inside]


def positive_faces(data_folder):
    domain, maps = faces(data_folder)
    return domain, np.maximum(maps, 0)


def without_effect(maps, seed=0):
    """Real noise: the subjects' departures from their mean, half of them negated."""
    signs = np.random.default_rng(seed).permutation(np.resize([1, -1], len(maps)))
    return signs[:, None] * (maps - maps.mean(axis=0))
