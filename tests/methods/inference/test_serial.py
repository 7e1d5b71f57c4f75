import nibabel as nib
import numpy as np
import pytest
from scipy import signal

from bidsapp.methods.inference import CDL, MarginalTest, prewhiten

RUNS = np.arange(120) // 40


def slow(rng, *shape):
    return signal.lfilter([1], [1, -0.8], rng.normal(size=shape), axis=0)


def test_slow_noise_does_not_match_a_prewhitened_slow_target():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        X, y = slow(rng, 120, 30), slow(rng, 120)
        fits = (
            MarginalTest(99).fit(*data, covariates=RUNS.astype(str))
            for data in ((X, y), prewhiten(X, y, RUNS)[:2])
        )
        found.append([fit.corrected_pvalues_.min() <= 0.05 for fit in fits])
    before, after = np.mean(found, axis=0)
    assert after <= 0.12 < 0.5 < before


def test_prewhitening_keeps_the_weights():
    X = slow(np.random.default_rng(0), 120, 3)
    X, y, order = prewhiten(X, X @ [1, -2, 0] + 5 * RUNS, RUNS)
    assert order >= 1
    np.testing.assert_allclose(X @ [1, -2, 0], y, atol=1e-10)


def test_a_few_runs_given_as_groups_draw_a_warning():
    rng, mask = np.random.default_rng(0), nib.Nifti1Image(np.ones((3, 3, 3)), np.eye(4))
    with pytest.warns(UserWarning, match="Only 3 groups"):
        CDL(mask, 5).fit(rng.normal(size=(120, 27)), rng.normal(size=120), RUNS)
