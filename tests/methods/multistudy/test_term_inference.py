import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from bidsapp.methods.multistudy import forward_inference, overlap, reverse_inference

STUDIES = np.repeat(np.arange(8), 4)
SIZES = np.array([40, 4, 4, 6, 6, 8, 8, 12])
MEMBERS = STUDIES[:, None] == np.repeat(np.arange(8), SIZES)
# A term that varies within studies, and one that varies only between them.
PRESENT = np.c_[np.arange(32) % 2, STUDIES < 4]


def test_forward_maps_hold_their_level_under_study_effects_and_unequal_sizes():
    rng = np.random.default_rng(0)
    means = 3 * rng.normal(size=(32, 6000)) / np.sqrt(SIZES[STUDIES])[:, None]
    means += 2 * rng.normal(size=(8, 6000))[STUDIES] + 0.3 * rng.normal(size=(32, 6000))
    z = forward_inference(means * rng.lognormal(size=6000), PRESENT, STUDIES, MEMBERS)
    assert np.mean(z > 1.645, axis=1) == pytest.approx([0.05, 0.05], abs=0.01)
    naive = stats.ttest_ind(means[:16], means[16:], alternative="greater").pvalue
    assert np.mean(naive < 0.05) > 0.12


def test_forward_maps_of_independent_conditions_are_t_tests():
    means = np.random.default_rng(0).normal(size=(12, 50))
    (z,) = forward_inference(means, np.arange(12)[:, None] < 5, np.arange(12), np.eye(12))
    p = stats.ttest_ind(means[:5], means[5:], alternative="greater").pvalue
    assert np.allclose(z, stats.norm.isf(p), atol=1e-4)


def test_alternatives_are_estimable_only_as_a_family():
    present = np.c_[PRESENT[:, 0], 1 - PRESENT[:, 0]]
    means = np.random.default_rng(0).normal(size=(32, 40))
    means[:, :2] += 4 * present
    means[:, -1] = 3
    assert np.isnan(forward_inference(means, present, STUDIES, MEMBERS)).all()
    z = forward_inference(means, present, STUDIES, MEMBERS, ["hand", "hand"])
    assert z.argmax(axis=1).tolist() == [0, 1]
    assert np.allclose(z[0], -z[1])
    assert not z[:, -1].any()


def samples(rng, n_features=20):
    conditions = np.repeat(np.arange(32), SIZES[STUDIES])
    X = rng.normal(size=(len(conditions), n_features))
    X += (rng.normal(size=(8, n_features))[STUDIES] + rng.normal(size=(32, n_features)))[
        conditions
    ] / 2
    return X, conditions


def test_reverse_inference_is_a_weighted_ridge_that_carries_to_new_studies():
    X, conditions = samples(np.random.default_rng(0))
    present = np.c_[PRESENT, np.arange(32) == 0]
    X[:, :2] += 3 * PRESENT[conditions]
    result = reverse_inference(X, conditions, present, STUDIES)
    shares = 1 / (32 * np.bincount(conditions)[conditions])
    noise = np.sqrt(np.linalg.lstsq(np.eye(32)[conditions], X)[1] / (len(X) - 32))
    peer = Ridge(1).fit(X / noise, present[conditions], sample_weight=shares)
    assert np.allclose(result.weights, peer.coef_ / noise, atol=1e-3)
    assert (result.scores["balanced_accuracy"][:2] > 0.75).all()
    assert (result.scores["p_value"][:2] <= 0.05).all()
    assert result.scores.loc[2, ["balanced_accuracy", "p_value"]].isna().all()


def test_what_only_one_study_shows_does_not_count():
    rng, accuracies = np.random.default_rng(1), []
    for _ in range(15):
        X, conditions = samples(rng, 8)
        X += 5 * np.eye(8)[STUDIES[conditions]] * (2 * PRESENT[conditions, :1] - 1)
        scores = reverse_inference(X, conditions, PRESENT[:, :1], STUDIES, 1).scores
        accuracies.append(scores["balanced_accuracy"][0])
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_reverse_p_values_hold_on_noise():
    rng = np.random.default_rng(0)
    tests = [reverse_inference(*samples(rng), PRESENT, STUDIES, 99, rng) for _ in range(400)]
    rates = np.mean([test.scores["p_value"] <= 0.05 for test in tests], axis=0)
    print(rates)
    assert rates.max() < 0.075


def test_the_overlap_names_who_found_each_location():
    z, weights = np.r_[6, 6, 0, -6, np.zeros(36)], np.r_[0, 2, 2, -9, np.zeros(36)]
    assert overlap(z, weights)[:5].tolist() == [1, 3, 2, 0, 0]
    assert overlap(z, None)[:5].tolist() == [1, 1, 0, 0, 0]
