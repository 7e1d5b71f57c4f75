"""Barycenters against POT's dense solver, and how their time grows."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist

from bidsapp.methods.transport import Barycenter
from tests.benchmarks.timing import row, timed
from tests.benchmarks.transport_scenarios import box, ellipsoid, jittered_foci, noisy_maps, sphere


def pot_seconds(domain, maps, epsilon):
    """100 iterations, extrapolated from runs of 1 and 11; the distances are not counted."""
    import ot

    cost = cdist(domain.coordinates, domain.coordinates, "sqeuclidean")
    # A kernel of subnormal numbers would slow the peer for no fault of its method.
    np.minimum(cost, 300 * epsilon, out=cost)
    histograms = np.ascontiguousarray((maps / maps.sum(axis=1, keepdims=True)).T) + 1e-12

    def run(n_iter):
        return timed(lambda: ot.barycenter(histograms, cost, epsilon, numItermax=n_iter, stopThr=0))

    with warnings.catch_warnings(action="ignore"):
        one, eleven = run(1)[0], run(11)[0]
    return one + 9.9 * (eleven - one)


def fit(domain, maps, repeats=1, **parameters):
    seconds, model = timed(lambda: Barycenter(domain, **parameters).fit(maps), repeats)
    return seconds, f"{model.n_iter_} iterations, error {model.error_:.1e}"


def positive_maps(domain, n_maps):
    return np.maximum(noisy_maps(domain, n_maps), 0)


def main():
    for voxel_size in (6, 3):
        domain = ellipsoid(8_735, voxel_size)
        maps = positive_maps(domain, 20)
        seconds, quality = fit(domain, maps, repeats=3)
        peer = "POT, 100 dense iterations (extrapolated)", pot_seconds(domain, maps, voxel_size**2)
        row(f"Barycenter, 20 maps of 8,735 voxels of {voxel_size} mm", seconds, *peer, quality)
    for name, domain, n_maps, parameters in [
        ("80 maps of 8,735 voxels of 3 mm", ellipsoid(8_735, 3), 80, {}),
        ("20 maps of 69,880 voxels of 3 mm", ellipsoid(69_880, 3), 20, {}),
        ("p=1, 20 maps of 8,735 voxels of 3 mm", ellipsoid(8_735, 3), 20, {"p": 1}),
        ("20 maps of 10,242 vertices", sphere(10_242), 20, {}),
    ]:
        seconds, quality = fit(domain, positive_maps(domain, n_maps), **parameters)
        row(f"Barycenter, {name}", seconds, quality=quality)
    jitter_row()


def jitter_row():
    domain = box((23, 23, 23))
    groups = [jittered_foci(domain, seed=seed) for seed in range(10)]
    seconds, found = timed(lambda: [Barycenter(domain).fit(maps).barycenter_ for maps in groups])
    peaks = np.max(groups, axis=2).mean(axis=1)
    kept, plain = np.max(found, axis=1) / peaks, np.mean(groups, axis=1).max(axis=1) / peaks
    quality = f"peak kept {kept.min():.0%} to {kept.max():.0%}; the mean keeps {plain.mean():.0%}"
    row("Barycenter, 20 jittered foci in 12,167 voxels", seconds / len(groups), quality=quality)
