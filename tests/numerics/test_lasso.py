import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

from bidsapp.numerics.lasso import (
    N_PENALTIES,
    SMALLEST_PENALTY,
    lasso_cv,
    lasso_path,
    nodewise_homotopy,
    nodewise_lasso,
)


def correlated(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    X /= np.sqrt(np.mean(X**2, axis=0))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=n)


@given(
    seed=st.integers(0, 10_000),
    n=st.integers(2, 40),
    p=st.integers(1, 60),
    degenerate=st.booleans(),
)
def test_the_path_meets_the_optimality_conditions(seed, n, p, degenerate):
    X, y = correlated(n, p, seed)
    if degenerate:  # Ties, copies and an empty column.
        X, y = np.round(np.column_stack([X, -X[:, :5], np.zeros(n)])), np.round(y)
    alphas = np.geomspace(5, 1e-4, 12)
    for alpha, coef in zip(alphas, lasso_path(X, y, alphas), strict=True):
        gradient = (y - X @ coef) @ X / n / alpha
        assert np.abs(gradient).max() < 1 + 1e-6
        used = np.abs(coef) > 1e-10
        np.testing.assert_allclose(gradient[used], np.sign(coef[used]), atol=1e-6)


def test_the_path_ends_at_the_size_asked_for():
    X, y = correlated(30, 50)
    alphas = np.geomspace(5, 1e-3, 40)
    short, whole = lasso_path(X, y, alphas, max_size=8), lasso_path(X, y, alphas)
    np.testing.assert_allclose(short, whole[: len(short)])
    assert np.count_nonzero(short[-1]) <= 8 < np.count_nonzero(whole[len(short)])


def test_penalties_must_decrease():
    with pytest.raises(ValueError, match="decreasing"):
        lasso_path(*correlated(5, 5), [0.1, 0.2])


def test_cross_validation_chooses_as_scikit_learn_does():
    X, y = correlated(80, 60)
    folds = np.arange(80) % 4
    fit = lasso_cv(X, y, folds)
    alphas = fit.alpha * SMALLEST_PENALTY ** (np.arange(-10, 15) / (N_PENALTIES - 1))
    peer = LassoCV(alphas=alphas, cv=PredefinedSplit(folds), fit_intercept=False, tol=1e-9)
    assert fit.alpha == pytest.approx(peer.fit(X, y).alpha_)
    np.testing.assert_allclose(fit.coef, peer.coef_, atol=1e-6)


def test_a_target_of_zeros_gives_the_empty_model():
    assert not lasso_cv(correlated(10, 5)[0], np.zeros(10), np.arange(10) % 2).coef.any()


@pytest.mark.parametrize("n", [20, 100])
def test_nodewise_regressions_equal_separate_lassos(n):
    X = correlated(n, 30)[0]
    alphas = np.linspace(0.02, 0.1, 30)
    coefs, converged = nodewise_lasso(X.T @ X / n, alphas, tol=1e-4)
    assert converged
    np.testing.assert_allclose(X @ nodewise_homotopy(X, alphas), X @ coefs, atol=2e-3)
    for j in range(30):
        exact = lasso_path(np.delete(X, j, axis=1), X[:, j], [alphas[j]])[0]
        np.testing.assert_allclose(X @ coefs[:, j], X @ np.insert(exact, j, 0), atol=2e-3)
    assert not nodewise_lasso(X.T @ X / n, alphas, tol=1e-4, max_iter=3)[1]
