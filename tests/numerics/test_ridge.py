import array_api_strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, RidgeCV

from bidsapp.numerics import ridge

ALPHAS = np.array([0.01, 1.0, 30.0, 1000.0])


def problem(n_samples, n_features, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(2, 1, (n_samples, n_features))
    signal = features @ rng.normal(size=(n_features, 5)) * [0, 0.03, 0.1, 0.3, 1]
    return features, signal + rng.normal(5, 1, signal.shape)


def refitted_errors(features, targets, groups, alpha):
    total = 0
    for rows in groups:
        train = np.setdiff1d(np.arange(len(features)), rows)
        model = Ridge(alpha).fit(features[train], targets[train])
        total += np.sum((model.predict(features[rows]) - targets[rows]) ** 2, axis=0)
    return total


@pytest.mark.parametrize("shape", [(40, 6), (40, 39), (20, 60)])
def test_leave_one_out_equals_scikit_learn(shape):
    features, targets = problem(*shape)
    coefficients, intercepts, alphas = ridge.fit_ridge(features, targets, ALPHAS)
    expected = RidgeCV(ALPHAS, alpha_per_target=True).fit(features, targets)
    np.testing.assert_array_equal(alphas, expected.alpha_)
    np.testing.assert_allclose(coefficients.T, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(intercepts, expected.intercept_, atol=1e-6)


def test_one_penalty_for_all_targets_equals_scikit_learn():
    features, targets = problem(30, 10)
    alphas = ridge.fit_ridge(features, targets, ALPHAS, per_target=False)[2]
    assert set(alphas) == {RidgeCV(ALPHAS).fit(features, targets).alpha_}


@given(st.integers(9, 30), st.integers(1, 40), st.integers(2, 3), st.booleans())
def test_group_errors_equal_those_of_refitting(n_samples, n_features, n_groups, repeats):
    features, targets = problem(n_samples, n_features)
    if repeats:
        features[1], features[:, -1] = features[0], features[:, 0]
    groups = np.array_split(np.random.default_rng(0).permutation(n_samples), n_groups)
    basis = ridge.decompose(features)
    folds = ridge.LeaveGroupOut(basis, ALPHAS, groups)
    for index in (0, 2):
        errors = folds.errors(index, targets, basis.project(targets))
        expected = refitted_errors(features, targets, groups, ALPHAS[index])
        np.testing.assert_allclose(errors, expected, rtol=1e-6)


def test_a_kernel_without_intercept_gives_the_dual_solution():
    features, targets = problem(15, 40)
    kernel = features @ features.T
    basis = ridge.decompose_kernel(kernel)
    dual = basis.vectors @ basis.weights(basis.project(targets), 3.0)
    np.testing.assert_allclose(dual, np.linalg.solve(kernel + 3 * np.eye(15), targets))


@pytest.mark.parametrize("shape", [(30, 4), (12, 30)])
@pytest.mark.parametrize("n_groups", [0, 3])
def test_another_array_library_gives_the_same_fit(shape, n_groups):
    features, targets = (array.astype(np.float32) for array in problem(*shape))
    groups = np.array_split(np.arange(shape[0]), n_groups) if n_groups else None
    expected = ridge.fit_ridge(features, targets, ALPHAS, groups)

    def move(array):
        return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))

    found = ridge.fit_ridge(move(features), move(targets), ALPHAS, groups and [*map(move, groups)])
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == array_api_strict.float32
        ours = np.asarray(ours.to_device(array_api_strict.Device("CPU_DEVICE")))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
