from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score

from bidsapp.methods.encoding import VoxelwiseRidge, penalties, voxelwise

ALPHAS = np.logspace(-2, 5, 8)


def problem(n_samples, n_features, n_voxels=30, smoothness=0.01):
    rng = np.random.default_rng(0)
    features = gaussian_filter1d(rng.normal(size=(n_samples, n_features)), smoothness, axis=0)
    features = 1 + features * rng.lognormal(0, 0.5, (n_samples, 1)) * rng.lognormal(size=n_features)
    signal = features @ rng.normal(size=(n_features, n_voxels))
    noise = gaussian_filter1d(rng.normal(size=signal.shape), smoothness, axis=0)
    return features, 3 + signal / signal.std() * np.linspace(0, 2, n_voxels) + noise / noise.std()


@pytest.mark.parametrize("shape", [(60, 8), (40, 90)])
def test_equals_scikit_learn_on_every_device(shape, device):
    features, responses = problem(*shape)
    model = VoxelwiseRidge(ALPHAS[::-1], device=device).fit(features[5:], responses[5:])
    expected = RidgeCV(ALPHAS, alpha_per_target=True).fit(features[5:], responses[5:])
    np.testing.assert_array_equal(model.alphas_, expected.alpha_)
    np.testing.assert_allclose(model.predict(features), expected.predict(features), atol=1e-6)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)


@pytest.mark.parametrize("by_run", [False, True])
@pytest.mark.parametrize("n_features", [30, 400])
def test_the_search_is_as_good_as_trying_every_penalty(n_features, by_run, monkeypatch, device):
    features, responses = problem(200, n_features, 100, smoothness=2 if by_run else 0.01)
    groups = np.arange(200) // 50 if by_run else None
    exhaustive = VoxelwiseRidge(ALPHAS).fit(features, responses, groups)
    monkeypatch.setattr(penalties, "EXHAUSTIVE_SIZE", 0)
    searched = VoxelwiseRidge(ALPHAS, device).fit(features, responses, groups)
    same = searched.alphas_ == exhaustive.alphas_
    assert same.mean() >= 0.95
    assert np.sum((exhaustive.validation_r2_ - searched.validation_r2_)[~same]) < 0.1


def test_runs_guard_against_autocorrelated_noise():
    features, responses = problem(300, 200, smoothness=2)
    train, test, runs = slice(240), slice(250, None), np.arange(240) // 60

    def score(groups):
        model = VoxelwiseRidge().fit(features[train], responses[train], groups)
        return r2_score(responses[test], model.predict(features[test]))

    assert score(runs) > score(None) + 0.05


def test_chunks_and_threads_change_nothing(monkeypatch):
    features, responses = problem(40, 10)
    expected = VoxelwiseRidge().fit(features, responses).predict(features)
    monkeypatch.setattr(voxelwise, "VOXELS_PER_CHUNK", 7)
    with ThreadPoolExecutor(2) as pool:
        model = VoxelwiseRidge().fit(features, responses, mapper=pool.map)
    np.testing.assert_allclose(model.predict(features), expected)


def test_one_voxel_one_penalty_and_constant_data():
    features, responses = problem(30, 50)
    predicted = VoxelwiseRidge(2.0).fit(features, responses[:, -1]).predict(features)
    expected = Ridge(2.0).fit(features, responses[:, -1]).predict(features)
    np.testing.assert_allclose(predicted, expected)
    flat = VoxelwiseRidge().fit(np.ones((30, 50)), np.full((30, 2), 4.0), np.arange(30) % 3)
    np.testing.assert_allclose(flat.predict(features), 4)


def test_float32_with_large_offsets_keeps_its_accuracy():
    features, responses = problem(80, 200)
    features, responses = features + 100, responses + 1000
    expected = VoxelwiseRidge(ALPHAS).fit(features[:60], responses[:60]).predict(features[60:])
    model = VoxelwiseRidge(ALPHAS).fit(features[:60].astype("f4"), responses[:60].astype("f4"))
    predicted = model.predict(features[60:])
    assert predicted.dtype == np.float32
    assert np.median(abs(predicted - expected)) < 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alphas": [0, 1]}, "positive"),
        ({"groups": np.zeros(10)}, "at least two"),
        ({"groups": np.arange(4)}, "groups has shape"),
        ({"responses": np.ones((9, 2))}, "10 rows of features and 9"),
        ({"responses": np.full((10, 2), np.nan)}, "NaN"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"features": np.eye(10), "responses": np.ones((10, 2))} | change
    with pytest.raises(ValueError, match=message):
        VoxelwiseRidge(arguments.pop("alphas", None)).fit(**arguments)
