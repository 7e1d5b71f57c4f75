"""Each solver against an optimum found by another algorithm, in float64."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from bidsapp.methods.decoding import TVL1Regressor
from bidsapp.methods.decoding.dual import dual_path
from bidsapp.methods.decoding.kernels import FeatureKernel, SampleKernel
from bidsapp.methods.decoding.losses import CLASS_LOSSES, VALUE_LOSSES
from bidsapp.methods.decoding.penalties import Differences
from bidsapp.numerics.domain import as_domain
from tests.methods.decoding import planted

SMALL = planted.ellipsoid((6, 6, 5))
PENALTIES = ["TVL1", "GraphNet", "SparseVariation"]
# The value and the slope of each loss, at decisions d and targets y.
LOSSES = {
    "squared": lambda d, y: ((d - y) ** 2 / 2, d - y),
    "logistic": lambda d, y: (np.logaddexp(0, -y * d), -y * expit(-y * d)),
    "hinge": lambda d, y: ((gap := (1 - y * d).clip(0)) ** 2 / 2, -y * gap),
    "insensitive": lambda d, y: (
        (gap := (abs(d - y) - 0.1).clip(0)) ** 2 / 2,
        np.sign(d - y) * gap,
    ),
}


def zscore(values):
    return (values - values.mean(axis=0, dtype=float)) / values.std(axis=0, dtype=float)


def best_mean_loss(loss, decisions, y, shares):
    """The weighted loss with the best intercept."""
    return optimize.minimize_scalar(lambda b: shares @ LOSSES[loss](decisions + b, y)[0]).fun


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("kind", "n_features"), [(SampleKernel, 60), (FeatureKernel, 8)])
def test_l2_paths_reach_the_optimum_of_lbfgs(loss, kind, n_features):
    rng = np.random.default_rng(0)
    X = zscore(rng.normal(size=(40, n_features)))
    y, weights = X[:, 0] + rng.normal(size=40) - 0.5, np.ones(40)
    if loss in ("hinge", "logistic"):
        y, weights = np.sign(y), rng.uniform(0.5, 2, 40)
    kernel, alphas = kind(X.T.astype("f4"), np.arange(40)), np.array([100, 3, 0.05])
    ours = (CLASS_LOSSES | VALUE_LOSSES)[loss]
    duals, converged = dual_path(kernel, y[:, None], weights, ours, alphas)
    assert converged

    def objective(point, alpha):
        w = point[:-1]
        values, slopes = weights * LOSSES[loss](X @ w + point[-1], y)
        return values.sum() + alpha / 2 * w @ w, np.r_[slopes @ X + alpha * w, slopes.sum()]

    for alpha, w in zip(alphas, duals[..., 0] @ X, strict=True):
        start, exact = np.zeros(n_features + 1), {"ftol": 1e-14, "gtol": 1e-9}
        least = optimize.minimize(objective, start, alpha, "L-BFGS-B", True, options=exact).fun
        reached = best_mean_loss(loss, X @ w, y, weights) + alpha / 2 * w @ w
        assert reached == pytest.approx(least, rel=1e-5)


def grid_differences(mask):
    """The matrix of forward differences along each axis in turn, zero across the border."""
    inside = mask.get_fdata() > 0
    numbers = np.pad(
        np.where(inside, inside.cumsum().reshape(inside.shape) - 1, -1), (0, 1), constant_values=-1
    )
    own, identity = numbers[numbers >= 0], sparse.eye_array(inside.sum(), format="csr")
    ahead = [np.roll(numbers, -1, axis)[numbers >= 0] for axis in range(3)]
    return sparse.vstack([identity[np.where(to < 0, own, to)] - identity for to in ahead])


def penalty_value(name, terms):
    """From the rows w/2 and ∇w/2, which is ρ = 0.5."""
    if name == "SparseVariation":
        return np.linalg.norm(terms, axis=0).sum()
    spatial = np.linalg.norm(terms[1:], axis=0)
    return abs(terms[0]).sum() + (spatial.sum() if name == "TVL1" else spatial @ spatial)


def penalty_prox(name, terms, step):
    def shrink(rows):
        return rows * (1 - step / np.linalg.norm(rows, axis=0).clip(step))

    if name == "SparseVariation":
        return shrink(terms)
    spatial = shrink(terms[1:]) if name == "TVL1" else terms[1:] / (1 + 2 * step)
    return np.r_[shrink(terms[:1]), spatial]


def admm(name, loss, X, y, alpha, operator, n_iter):
    """The weights, by ADMM in which the loss is replaced by its quadratic bound."""
    n, rate = len(X), 30 * alpha
    bound = (0.25 if loss == "logistic" else 1) / n
    inverse = np.linalg.inv(bound * X.T @ X + rate * (operator.T @ operator).toarray())
    w, b, adjoint = np.zeros(X.shape[1]), 0.0, operator.T.tocsr()
    terms, split, dual = np.zeros((3, 4, len(w)))
    for _ in range(n_iter):
        slopes = LOSSES[loss](X @ w + b, y)[1] / n
        w = w - inverse @ (slopes @ X + rate * (adjoint @ (terms - split + dual).ravel()))
        b -= slopes.sum() / (bound * n)
        terms = (operator @ w).reshape(4, -1)
        split = penalty_prox(name, terms + dual, alpha / rate)
        dual = dual + terms - split
    return w


def excess(name, kind, mask, count, alpha, n_iter):
    """How far the estimator's objective lies above the reference's, relatively."""
    if kind == "Classifier":
        X, y, _ = planted.classes(0, mask, count, radius=1.5)
        loss, y = "logistic", 2.0 * y - 1
    else:
        X, y, _ = planted.values(0, mask, count, radius=1.5)
        loss, y = "squared", zscore(y)
    X, shares = zscore(X), np.full(count, 1 / count)
    operator = sparse.vstack([sparse.eye_array(X.shape[1]), grid_differences(mask)]).tocsr() / 2
    model = planted.make(name + kind, mask, alpha=alpha, screening_share=1, n_folds=2).fit(X, y)
    ours, reference = (
        best_mean_loss(loss, X @ w, y, shares)
        + alpha * penalty_value(name, (operator @ w).reshape(4, -1))
        for w in (model.coef_.ravel(), admm(name, loss, X, y, alpha, operator, n_iter))
    )
    assert model.converged_
    assert model.coef_.any()
    return ours / reference - 1


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("name", PENALTIES)
def test_structured_decoders_reach_the_optimum_of_admm(name, kind):
    assert abs(excess(name, kind, SMALL, 40, 0.02, 1500)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("name", PENALTIES)
def test_so_they_do_with_many_more_voxels_than_samples_and_any_penalty(name, kind, alpha):
    found = excess(name, kind, planted.ellipsoid((10, 11, 9)), 60, alpha, 5000)
    print(f"{name}{kind}, α = {alpha}: {found:.1e}")
    assert abs(found) < 1e-4


@pytest.mark.parametrize("name", PENALTIES)
def test_without_its_spatial_part_each_penalty_is_the_lasso(name):
    X, y = map(zscore, planted.values(1, SMALL, 60, radius=1)[:2])
    model = planted.make(f"{name}Regressor", SMALL, l1_ratio=1, alpha=0.05, tol=1e-5).fit(X, y)
    np.testing.assert_allclose(model.coef_, Lasso(0.05, tol=1e-10).fit(X, y).coef_, atol=1e-3)


def test_divergence_is_the_negative_adjoint_also_beside_screened_voxels():
    rng, domain = np.random.default_rng(0), as_domain(SMALL)
    free = rng.random(domain.size) < 0.6
    differences, w = Differences.on(domain.edges, free), free * rng.normal(size=domain.size)
    gradient = differences.gradient(w[free])
    field = rng.normal(size=gradient.shape).astype("f4")
    assert np.sum(gradient * field) == pytest.approx(-w[free] @ differences.divergence(field), 1e-4)
    on_grid = (grid_differences(SMALL) @ w).reshape(3, -1)
    total_variation = np.linalg.norm(on_grid, axis=0).sum()
    assert np.linalg.norm(gradient, axis=0).sum() == pytest.approx(total_variation, 1e-5)


def test_a_solver_that_is_cut_short_says_so():
    X, y, _ = planted.values(0, SMALL, 40)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not TVL1Regressor(SMALL, alpha=0.01, max_iter=2).fit(X, y).converged_
