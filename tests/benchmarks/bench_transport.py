"""Barycenters against POT's dense solver, and how their time grows."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from bidsapp.methods.transport import Barycenter
from tests.benchmarks.timing import row, timed, timed_command
from tests.benchmarks.transport_scenarios import ellipsoid, noisy_maps, sphere
from tests.study import Study


def pot_seconds(domain, maps, epsilon):
    """100 iterations; the distances are not counted."""
    import ot

    cost = cdist(domain.coordinates, domain.coordinates, "sqeuclidean")
    # A kernel of subnormal numbers would slow the peer for no fault of its method.
    np.minimum(cost, 300 * epsilon, out=cost)
    histograms = np.ascontiguousarray((maps / maps.sum(axis=1, keepdims=True)).T) + 1e-12
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: ot.barycenter(histograms, cost, epsilon, numItermax=100, stopThr=0))[0]


def fit(domain, maps, repeats=1, **parameters):
    seconds, model = timed(lambda: Barycenter(domain, **parameters).fit(maps), repeats)
    each = 1e9 * seconds / model.n_iter_ / maps.size
    return (
        seconds,
        f"error {model.error_:.1e} in {model.n_iter_} iterations of {each:.0f} ns a value",
    )


def positive_maps(domain, n_maps):
    return np.maximum(noisy_maps(domain, n_maps), 0)


def command_row(n_voxels, voxel_size):
    """The stage with its defaults: both signs, both halves of the group, and the report."""
    grid = (domain := ellipsoid(n_voxels, voxel_size)).parts[0]
    affine = grid.affine.astype(float)
    affine[:3, 3] = [0, -18, 8] - domain.coordinates.mean(axis=0)
    with tempfile.TemporaryDirectory() as folder:
        study = Study(Path(folder))
        for number, values in enumerate(noisy_maps(domain, 20)):
            study.add_map(number, grid.expand(values), affine=affine)
        flags = "--stages", "barycenter", "--nprocs", 1, "--device", "cpu"
        program = Path(sys.executable).with_name("bidsapp")
        seconds, megabytes = timed_command(program, *study.arguments(*flags, level="group"))
    work = f"`barycenter` stage, 20 signed maps of {n_voxels:,} voxels of {voxel_size} mm"
    row(work, seconds, quality=f"with split halves and report; peak memory {megabytes:.0f} MB")


def main():
    command_row(8_735, 6)
    domain = ellipsoid(8_735, 6)
    maps = positive_maps(domain, 20)
    seconds, quality = fit(domain, maps, repeats=3)
    peer = "POT, 100 dense iterations", pot_seconds(domain, maps, 6**2)
    row("Barycenter, 20 maps of 8,735 voxels of 6 mm", seconds, *peer, quality)
    for name, domain, n_maps, parameters in [
        ("200 maps of 8,735 voxels of 6 mm", ellipsoid(8_735, 6), 200, {}),
        ("20 maps of 69,880 voxels of 3 mm", ellipsoid(69_880, 3), 20, {}),
        ("p=1, 20 maps of 8,735 voxels of 6 mm", ellipsoid(8_735, 6), 20, {"p": 1}),
        ("20 maps of 10,242 vertices", sphere(10_242), 20, {}),
    ]:
        seconds, quality = fit(domain, positive_maps(domain, n_maps), repeats=2, **parameters)
        row(f"Barycenter, {name}", seconds, quality=quality)
