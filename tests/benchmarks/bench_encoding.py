"""Voxelwise ridge against himalaya."""

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from sklearn.model_selection import LeaveOneGroupOut

from bidsapp.methods.encoding import VoxelwiseRidge
from tests.benchmarks.timing import row, timed

ALPHAS = np.logspace(-1, 8, 10)
N_TRAIN, N_TEST, N_FEATURES, N_VOXELS = 1750, 120, 5000, 20_000


def simulate():
    """Features with a falling spectrum, and voxels from pure noise to 50% signal."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((N_TRAIN + N_TEST, N_FEATURES), np.float32)
    features *= (np.arange(1, N_FEATURES + 1) ** -0.5 * 10).astype(np.float32)
    responses = features @ rng.standard_normal((N_FEATURES, N_VOXELS), np.float32)
    responses *= (rng.uniform(-0.3, 1, N_VOXELS).clip(0) / responses.std(axis=0)).astype("f4")
    responses += rng.standard_normal(responses.shape, np.float32)
    return features[:N_TRAIN], responses[:N_TRAIN], features[N_TRAIN:], responses[N_TRAIN:]


def main():
    features, responses, new, truth = simulate()
    runs = np.arange(N_TRAIN) * 5 // N_TRAIN

    def correlation(predicted):
        first, second = predicted - predicted.mean(axis=0), truth - truth.mean(axis=0)
        return np.mean(np.mean(first * second, axis=0) / (first.std(axis=0) * second.std(axis=0)))

    folds = list(LeaveOneGroupOut().split(features, groups=runs))
    peer = KernelRidgeCV(ALPHAS, cv=folds, fit_intercept=True, warn=False)
    theirs, expected = timed(lambda: peer.fit(features, responses).predict(new))
    for name, groups in (("independent samples", None), ("5 runs", runs)):
        ours, predicted = timed(
            lambda groups=groups: (
                VoxelwiseRidge(ALPHAS).fit(features, responses, groups).predict(new)
            )
        )
        row(
            f"Voxelwise ridge, 1,750 × 5,000 features × 20,000 voxels, 10 penalties, {name}",
            ours,
            "himalaya, 5 folds",
            theirs,
            f"held-out correlation {correlation(predicted):.4f}; peer {correlation(expected):.4f}",
        )
