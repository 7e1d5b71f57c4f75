from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.inference import (
    CorrectedRidge,
    DesparsifiedLasso,
    Knockoffs,
    MultiSplit,
    weights,
)
from bidsapp.methods.inference.design import Rows
from bidsapp.methods.inference.evidence import Evidence, aggregate, aggregate_pvalues
from bidsapp.methods.inference.knockoffs import draw_knockoffs, knockoff_pvalues
from bidsapp.numerics.lasso import nodewise_lasso
from bidsapp.numerics.significance import fdr_adjust

FAMILYWISE = [DesparsifiedLasso(), CorrectedRidge(), MultiSplit(5)]


def correlated(rng, n, p):
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(toeplitz(0.5 ** np.arange(p))).T


def test_without_a_nodewise_penalty_the_weights_are_least_squares():
    rng = np.random.default_rng(0)
    X = correlated(rng, 50, 8)
    y = X[:, 0] + rng.normal(size=50)
    found = weights.desparsified_lasso(Rows(X, y, None), 0, rng)
    np.testing.assert_allclose(found.coef, np.linalg.lstsq(X, y)[0])
    sigma = found.errors / np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    np.testing.assert_allclose(sigma, sigma[0])
    assert sigma[0] == pytest.approx(1, abs=0.2)
    with pytest.raises(ValueError, match="independent columns"):
        DesparsifiedLasso(0).fit(X[:6], y[:6])


@pytest.mark.parametrize("model", FAMILYWISE, ids=repr)
def test_planted_weights_are_found_with_their_sign(model):
    rng = np.random.default_rng(0)
    X = correlated(rng, 100, 120)
    model.fit(X, 2 * X[:, 10] - 2 * X[:, 70] + rng.normal(size=100))
    assert np.flatnonzero(model.corrected_pvalues_ < 0.05).tolist() == [10, 70]
    assert model.z_[10] > 3 > -3 > model.z_[70]


@pytest.mark.parametrize("model", FAMILYWISE, ids=repr)
def test_noise_is_not_significant_in_a_small_sample(model):
    rng = np.random.default_rng(0)
    least = [
        model.fit(correlated(rng, 16, 60), rng.normal(size=16)).corrected_pvalues_.min()
        for _ in range(100)
    ]
    assert np.mean(np.less(least, 0.05)) <= 0.05


def test_pvalues_of_null_weights_are_uniform():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(30):
        X = correlated(rng, 100, 60)
        pvalues.append(DesparsifiedLasso().fit(X, X[:, 0] + rng.normal(size=100)).pvalues_[2:])
    np.testing.assert_allclose(np.quantile(pvalues, [0.05, 0.5]), [0.05, 0.5], rtol=0.25)


def test_unconverged_lassos_are_reported(monkeypatch):
    monkeypatch.setattr(weights, "nodewise_lasso", partial(nodewise_lasso, max_iter=1))
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning):
        DesparsifiedLasso().fit(correlated(rng, 20, 30), rng.normal(size=20))


def test_knockoffs_have_the_joint_covariance_that_makes_them_exchangeable():
    rng, correlation = np.random.default_rng(0), toeplitz(0.5 ** np.arange(6))
    X = correlated(rng, 100_000, 6)
    across = correlation - np.linalg.eigvalsh(correlation)[0] * np.eye(6)
    joint = np.cov(np.hstack([X, draw_knockoffs(X, correlation, rng)]).T)
    expected = np.block([[correlation, across], [across, correlation]])
    np.testing.assert_allclose(joint, expected, atol=0.02)


@given(st.lists(st.integers(-5, 20), min_size=1, max_size=60), st.sampled_from([0.11, 0.31]))
def test_adjusted_knockoff_pvalues_select_as_the_knockoff_filter_does(values, rate):
    w = np.array(values)
    passing = [t for t in w[w > 0] if (1 + np.sum(w <= -t)) / np.sum(w >= t) <= rate]
    selected = fdr_adjust(knockoff_pvalues(w)) <= rate
    np.testing.assert_array_equal(selected, w >= min(passing, default=np.inf))


@pytest.mark.parametrize("n_simulations", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_knockoffs_hold_their_false_discovery_rate(n_simulations):
    rng, support, shares, recalls = np.random.default_rng(0), np.arange(80) % 4 == 0, [], []
    for seed in range(n_simulations):
        X = correlated(rng, 200, 80)
        found = Knockoffs(seed).fit(X, X @ support + 2 * rng.normal(size=200)).corrected_pvalues_
        shares.append(np.mean(~support[found <= 0.2]) if found.min() <= 0.2 else 0)
        recalls.append(np.mean(found[support] <= 0.2))
    print(f"FDR {np.mean(shares):.3f}, recall {np.mean(recalls):.3f}")
    assert np.mean(shares) <= 0.2
    assert np.mean(recalls) > 0.8


@pytest.mark.parametrize("agreeing", [2, 5, 25])
def test_aggregated_pvalues_are_valid_when_small_ones_come_together(agreeing):
    # Each row is uniform, and exactly this many share each value: the worst case for a quantile.
    u = np.linspace(0, 1, 20_001)[1:]
    pvalues = (u + (np.arange(25)[:, None] // agreeing) * agreeing / 25) % 1
    assert 0.01 < np.mean(aggregate_pvalues(pvalues) <= 0.05) <= 0.05


def test_one_repeat_is_unchanged_and_opposite_signs_do_not_add_up():
    def repeat(sign, p):
        return Evidence(np.array([sign]), np.array([p]), np.array([p]))

    assert aggregate([repeat(-1, 0.01)])[:3] == ([-1], [0.01], [0.01])
    rest = [repeat(1, 1.0)] * 23
    assert aggregate([repeat(1, 1e-6), repeat(1, 1e-6), *rest]).corrected < 1e-4
    assert aggregate([repeat(1, 1e-6), repeat(-1, 1e-6), *rest]).corrected == 1
