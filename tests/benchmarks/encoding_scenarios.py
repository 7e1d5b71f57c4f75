"""Ridge problems for the benchmarks and the GPU checks."""

import numpy as np

ALPHAS = np.logspace(-1, 8, 10)
N_TEST = 120


def ridge_problem(n_samples, n_features, n_voxels):
    """Training and test features with a falling spectrum, and voxels with 0 to 50% signal."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((n_samples + N_TEST, n_features), np.float32)
    features *= (np.arange(1, n_features + 1) ** -0.5 * 10).astype(np.float32)
    responses = features @ rng.standard_normal((n_features, n_voxels), np.float32)
    responses *= (rng.uniform(-0.3, 1, n_voxels).clip(0) / responses.std(axis=0)).astype("f4")
    responses += rng.standard_normal(responses.shape, np.float32)
    return features[:n_samples], responses[:n_samples], features[n_samples:], responses[n_samples:]


def five_runs(n_samples):
    return np.arange(n_samples) * 5 // n_samples
