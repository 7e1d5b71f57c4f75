"""Voxelwise ridge against himalaya, and the whole stage."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from sklearn.model_selection import LeaveOneGroupOut

from bidsapp.methods.encoding import VoxelwiseRidge
from bidsapp.simulate import simulate_dataset
from tests.benchmarks.encoding_scenarios import ALPHAS, five_runs, ridge_problem
from tests.benchmarks.timing import row, timed, timed_command


def ridge(n_samples, n_features, n_voxels):
    features, responses, new, truth = ridge_problem(n_samples, n_features, n_voxels)
    runs = five_runs(n_samples)

    def correlation(predicted):
        first, second = predicted - predicted.mean(axis=0), truth - truth.mean(axis=0)
        return np.mean(np.mean(first * second, axis=0) / (first.std(axis=0) * second.std(axis=0)))

    def predict(groups):
        return VoxelwiseRidge(ALPHAS).fit(features, responses, groups).predict(new)

    folds = list(LeaveOneGroupOut().split(features, groups=runs))
    form = KernelRidgeCV if n_features > n_samples else RidgeCV
    peer = form(ALPHAS, cv=folds, fit_intercept=True)
    theirs, expected = timed(lambda: peer.fit(features, responses).predict(new))
    for name, groups in (("independent samples", None), ("5 runs", runs)):
        ours, predicted = timed(partial(predict, groups))
        row(
            f"Voxelwise ridge, {n_samples:,} × {n_features:,} features × {n_voxels:,} voxels, "
            f"10 penalties, {name}",
            ours,
            f"himalaya `{form.__name__}`, 5 folds",
            theirs,
            f"held-out correlation {correlation(predicted):.4f}; peer {correlation(expected):.4f}",
        )


def command_line(voxel_size):
    with tempfile.TemporaryDirectory() as folder:
        options = {"n_subjects": 1, "tasks": [], "stimuli": ["pictures"], "voxel_size": voxel_size}
        dataset, out = simulate_dataset(Path(folder, "in"), **options), Path(folder, "out")
        program = Path(sys.executable).with_name("bidsapp")
        flags = ["participant", "--stages", "encoding", "--nprocs", 1]
        seconds, memory = timed_command(program, dataset, out, *flags)
        (path,) = out.rglob("*identification_scores.json")
        n_voxels = len(np.load(dataset / "sourcedata" / "truth" / "tuning.npz")["parts"])
        row(
            f"`--stages encoding`, 171 pictures in 3 runs, {n_voxels:,} voxels, with the report",
            seconds,
            quality=f"{json.loads(path.read_text())['Accuracy']:.0%} identified; {memory:.0f} MB",
        )


def main():
    command_line(6)
    ridge(600, 2000, 10_000)
    ridge(1750, 5000, 20_000)
    ridge(3000, 400, 10_000)
