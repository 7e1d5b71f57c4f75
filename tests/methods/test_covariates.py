"""Prediction and inference beyond covariates, where subjects' noise differs.

``-m slow -s`` prints the figures of the decoding, covariance and ecdl pages.
"""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage, stats

from bidsapp.methods.connectivity import ConnectomePrediction, EdgewiseTest, LinearShrinkage
from bidsapp.methods.decoding import RidgeClassifier, RidgeRegressor, cross_decode
from bidsapp.methods.inference import CDL, ECDL, MarginalTest
from bidsapp.numerics.flipping import FreeRows, uncorrelated_residuals
from bidsapp.numerics.noise import noise_variances
from tests.methods.connectivity.planted import draw, vary

COUNT, SHAPE = 40, (8, 8, 5)
MASK = nib.Nifti1Image(np.ones(SHAPE), np.eye(4))
SITES = np.repeat([0, 1, 2], [28, 8, 4])
DESIGNS = ["determined", "uneven score", "rare group"]


def cohort(design, rng):
    """A target that follows site and age, those covariates, and each subject's noise level."""
    age, own = rng.normal(size=(2, COUNT))
    known = np.array([-0.5, 1, 2])[SITES] + 0.3 * age
    score = known + np.array([0.3, 0.7, 1.2])[SITES] * own
    target = {
        "determined": known > np.median(known),
        "uneven score": score,
        "rare group": score > np.quantile(score, 0.75),
    }[design]
    return target, np.c_[SITES == 1, SITES == 2, age], (1 + SITES) * rng.lognormal(0, 0.5, COUNT)


def unexplained(y, covariates):
    design = np.c_[np.ones(COUNT), covariates]
    return stats.zscore(y - design @ np.linalg.lstsq(design, y)[0])


def study(design, seed, effect=0.0):
    rng = np.random.default_rng(seed)
    y, covariates, levels = cohort(design, rng)
    maps = ndimage.gaussian_filter(rng.normal(size=(COUNT + 3, *SHAPE)), (0, 0.6, 0.6, 0.6))
    maps = maps.reshape(len(maps), -1) / maps.std()
    X = levels[:, None] * maps[3:] + covariates @ maps[:3]
    X[:, :10] += effect * unexplained(y, covariates)[:, None]
    return X, y, covariates


def decode(X, y, covariates, groups=None, **options):
    decoder = (RidgeClassifier if y.dtype == bool else RidgeRegressor)(n_alphas=1, n_folds=2)
    options = {"n_permutations": 99, "max_folds": 5} | options
    return cross_decode(decoder, X, y, groups, covariates=covariates, **options)


def predict(design, seed, effect=0.0):
    rng = np.random.default_rng(seed)
    y, covariates, levels = cohort(design, rng)
    planted = np.tile(np.eye(20), (COUNT, 1, 1))
    planted[:, [0, 2, 4], [1, 3, 5]] = effect * unexplained(y, covariates)[:, None]
    planted[:, 6, 7] = 0.1 * covariates.sum(axis=1)
    covariances = [mixing @ vary(rng, np.eye(20), 0.3) @ mixing.T for mixing in planted]
    lengths = np.clip(600 / levels**2, 30, 900).astype(int)
    subjects = [draw(rng, *own) for own in zip(covariances, lengths, strict=True)]
    return ConnectomePrediction(LinearShrinkage(), 5, 99, seed).fit(subjects, y, covariates)


def holds_the_level(p):
    return np.sum(np.asarray(p) <= 0.05) <= stats.binom.isf(0.005, len(p), 0.05)


def test_free_rows_have_equal_uncorrelated_noise_and_none_of_the_covariates():
    rng = np.random.default_rng(0)
    _, covariates, levels = cohort("determined", rng)
    gram = np.diag(levels**2) + 9 * covariates @ covariates.T
    np.testing.assert_allclose(
        noise_variances(gram, covariates), levels**2 / np.median(levels**2), rtol=0.1
    )
    rows = FreeRows.find(gram, covariates)
    np.testing.assert_allclose(rows.rotation @ np.c_[np.ones(COUNT), covariates], 0, atol=1e-9)
    np.testing.assert_allclose(rows.gram(gram) / np.median(levels**2), np.eye(36), atol=0.1)
    X, signs = rng.normal(size=(COUNT, 3)), rows.signs(1, 0)[1]
    flipped = rows.rotation @ (X + rows.change(X, signs))
    np.testing.assert_allclose(flipped, signs[:, None] * (rows.rotation @ X), atol=1e-9)


@pytest.mark.parametrize("own_share", [0, 0.3])
def test_near_copies_and_empty_maps_do_not_outweigh_the_rest(own_share):
    X = np.random.default_rng(0).normal(size=(COUNT, 500))
    X[1], X[2] = X[0] + own_share * X[1], 0
    assert noise_variances(X @ X.T, np.ones((COUNT, 1))).min() > 0.4


def test_removing_the_means_of_sites_does_not_mix_them():
    rows, kept = uncorrelated_residuals(np.linalg.qr(np.vander(SITES, 3))[0], np.eye(COUNT))
    np.testing.assert_allclose(rows @ rows.T, np.eye(37), atol=1e-12)
    np.testing.assert_allclose(rows[SITES[kept, None] != SITES], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("design", "count"),
    [("determined", 25), *(pytest.param(name, 400, marks=pytest.mark.slow) for name in DESIGNS)],
)
def test_decoding_holds_the_level_and_finds_an_effect(design, count):
    found = [decode(*study(design, seed), random_state=seed) for seed in range(count)]
    gains, p = np.transpose([(one.score - one.chance, one.test.p_value) for one in found])
    power = np.mean([decode(*study(design, s, 2)).test.p_value <= 0.05 for s in range(count // 4)])
    print(f"\n{design}: {gains.mean():+.3f}, level {np.mean(p <= 0.05):.3f}, power {power:.2f}")
    assert holds_the_level(p)
    # Noise levels are estimated, which leaves a trace. An unweighted fit gains up to 0.14.
    assert gains.mean() < 0.06
    assert power > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_connectomes_of_unequal_length_hold_the_level_and_show_an_effect(design):
    found = [predict(design, seed) for seed in range(150)]
    gains, p = np.transpose([(one.score_ - one.chance_, one.pvalue_) for one in found])
    power = np.mean([predict(design, seed, 0.2).pvalue_ <= 0.05 for seed in range(30)])
    print(f"\n{design}: {gains.mean():+.3f}, level {np.mean(p <= 0.05):.3f}, power {power:.2f}")
    assert holds_the_level(p)
    assert gains.mean() < 0.06
    assert power > 0.3


def test_connectomes_are_tested_on_what_the_covariates_leave_of_the_target():
    found = predict("uneven score", 0, 0.4)
    assert found.tested_score_ > 0.5
    assert found.pvalue_ == 0.01
    assert abs(found.null_scores_.mean()) < 0.1


@pytest.mark.parametrize(
    ("design", "count"),
    [("rare group", 30), *(pytest.param(name, 400, marks=pytest.mark.slow) for name in DESIGNS)],
)
def test_maps_of_p_values_hold_the_level(design, count):
    models = ECDL(MASK, 32, 2 + count // 50), CDL(MASK, 32), MarginalTest(199, 4)

    def least_p(X, y, covariates):
        return [model.fit(X, y, None, covariates).corrected_pvalues_.min() for model in models]

    p = np.array([least_p(*study(design, seed)) for seed in range(count)])
    power = np.mean([np.array(least_p(*study(design, s, 2))) <= 0.05 for s in range(count // 4)], 0)
    print(f"\n{design}: level {np.mean(p <= 0.05, axis=0)}, power {power}")
    assert all(map(holds_the_level, p.T))
    assert power.min() > 0.3


@pytest.mark.parametrize(
    ("design", "count"),
    [("uneven score", 30), *(pytest.param(name, 400, marks=pytest.mark.slow) for name in DESIGNS)],
)
def test_edges_hold_the_familywise_level(design, count):
    def least_p(seed, effect):
        return EdgewiseTest(99, seed).fit(*study(design, seed, effect)).corrected_pvalues_.min()

    p = np.array([least_p(seed, 0) for seed in range(count)])
    power = np.mean([least_p(seed, 2) <= 0.05 for seed in range(count // 4)])
    print(f"\n{design}: level {np.mean(p <= 0.05):.3f}, power {power:.2f}")
    assert holds_the_level(p)
    assert power > 0.3


def test_refitting_flips_the_maps_of_whole_subjects():
    X, y, covariates = (np.repeat(part, 2, axis=0) for part in study("determined", 0, 6))
    found = decode(X, y, covariates, np.arange(2 * COUNT) // 2, refit=True, n_permutations=9)
    assert found.test.flipped
    assert found.test.score == found.score > found.test.shuffled.max()


def test_a_target_that_is_a_covariate_is_refused():
    X, y, covariates = study("uneven score", 0)
    with pytest.raises(ValueError, match="explain the target entirely"):
        decode(X, y, np.c_[covariates, 2 * y])
