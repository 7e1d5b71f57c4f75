import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import signal

from bidsapp.methods.hrf import TrialResponses
from bidsapp.methods.inference import CDL, MarginalTest, average_streaks, prewhiten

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


ORDERS = {
    "random trials": (8, 1, lambda rng, n: rng.permutation(n) % 2),
    "trials in turn": (12, 1, lambda rng, n: np.arange(n) % 2),
    "random blocks": (20, 20, lambda rng, n: rng.permutation(n) % 2),
    "blocks in turn": (26, 16, lambda rng, n: np.arange(n) % 2),
    "blocks of trials": (3, 1, lambda rng, n: np.arange(n) // 6 % 2),
    "uneven streaks": (4, 1, lambda rng, n: np.cumsum(rng.random(n) > 0.85) % 2),
}


def null_tests(order, n_studies, n_voxels):
    """The marginal test of two conditions in three runs of noise, less drifts."""
    (step, duration, labels), rng = ORDERS[order], np.random.default_rng(0)
    onsets = np.arange(6.0, 240, step)
    events = [pd.DataFrame({"onset": onsets + rng.random(len(onsets)), "duration": duration})] * 3
    model = TrialResponses(2, "canonical").fit(list(rng.normal(size=(3, 130, 5))), events)
    filters, runs = model.filters([130] * 3, events), np.repeat(list("abc"), len(onsets))
    for _ in range(n_studies):
        noise = signal.lfilter([1], [1, -0.3], rng.normal(size=(3, 130, n_voxels)), axis=1)
        X = np.concatenate(filters.reshape(3, -1, 130) @ noise)
        y = np.concatenate([labels(rng, len(onsets)) for _ in range(3)])
        streaks = np.cumsum((y != np.roll(y, 1)) | (runs != np.roll(runs, 1)))
        X, y, own = average_streaks(X, y, runs, streaks, filters)
        yield MarginalTest(199, 4).fit(X, y, covariates=own)


@pytest.mark.parametrize("order", ["random trials", "blocks in turn", "blocks of trials"])
def test_removing_drifts_does_not_inflate_the_contrast_of_two_conditions(order):
    assert 0.85 < np.std([test.z_ for test in null_tests(order, 5, 1000)]) < 1.04


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
def test_two_conditions_hold_the_familywise_level(order):
    rate = np.mean([test.corrected_pvalues_.min() <= 0.05 for test in null_tests(order, 400, 100)])
    print(f"\n{order}: {rate:.3f}")
    assert rate < 0.08


def test_a_few_runs_given_as_groups_draw_a_warning():
    rng, mask = np.random.default_rng(0), nib.Nifti1Image(np.ones((3, 3, 3)), np.eye(4))
    with pytest.warns(UserWarning, match="Only 3 groups"):
        CDL(mask, 5).fit(rng.normal(size=(120, 27)), rng.normal(size=120), RUNS)
