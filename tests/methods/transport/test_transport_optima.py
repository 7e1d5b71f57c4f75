"""The barycenters against independent solutions of their problems."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import fsolve, linprog
from scipy.spatial.distance import cdist

from bidsapp.methods.transport import Barycenter, kernel, problems
from tests.benchmarks.transport_scenarios import box, focus

DOMAIN = box((5, 4, 1), (1, 1.5, 1))
DISTANCES = cdist(DOMAIN.coordinates, DOMAIN.coordinates)
MAPS = np.random.default_rng(0).gamma(0.5, size=(3, 20)) * [[1], [1.5], [0.6]]
WEIGHTS = np.array([0.2, 0.3, 0.5])


def fit(maps, **parameters):
    model = Barycenter(DOMAIN, **{"tol": 1e-7, "max_iter": 5000} | parameters)
    return model.fit(maps, sample_weight=WEIGHTS).barycenter_


def least_cost(p, reach, total, barycenter=None):
    """The linear programme, in which a virtual point brings every mass up to ``total``."""
    cost = np.pad(DISTANCES, (0, 1), constant_values=reach) ** p
    cost[-1, -1], n = 0, len(cost)
    sums = [
        sparse.kron(sparse.eye(n), np.ones((1, n))),
        sparse.kron(np.ones((1, n)), sparse.eye(n)),
    ]
    sent, received = (sparse.block_diag([matrix] * 3) for matrix in sums)
    equations = sparse.bmat([[sent, None], [received, -sparse.vstack([sparse.eye(n)] * 3)]])
    sources = np.column_stack([MAPS, total - MAPS.sum(axis=1)])
    real = [(0, None)] * (n - 1) if barycenter is None else [(a, a) for a in barycenter]
    virtual = total - WEIGHTS @ MAPS.sum(axis=1)
    return linprog(
        np.append(np.kron(WEIGHTS, cost.ravel()), np.zeros(n)),
        A_eq=equations,
        b_eq=np.append(sources, np.zeros(3 * n)),
        bounds=[(0, None)] * (3 * n * n) + real + [(virtual, virtual)],
    ).fun


@pytest.mark.parametrize("sharpen", [False, True])
@pytest.mark.parametrize(("p", "blur"), [(1, 0.02), (2, 0.15)])
@pytest.mark.parametrize(
    ("reach", "total"),
    [(np.quantile(DISTANCES, 0.95), MAPS.sum(axis=1).max()), (1.2, MAPS.sum())],
    ids=["as published", "short reach"],
)
def test_kantorovich_reaches_the_linear_programme(p, blur, reach, total, sharpen):
    found = fit(MAPS, p=p, blur=blur, reach=reach, sharpen=sharpen, tol=1e-3)
    best = least_cost(p, reach, total)
    assert least_cost(p, reach, total, found) < 1.002 * best
    assert least_cost(p, reach, total, WEIGHTS @ MAPS) > 1.01 * best


def test_the_doubly_regularised_mean_is_the_fixed_point_of_the_dense_iteration(monkeypatch):
    monkeypatch.setattr(problems, "BALANCING_STEPS", 30)
    matrix, virtual = np.exp(-(DISTANCES**2) / 2), np.exp(-(3**2) / 2)
    mass = WEIGHTS @ MAPS.sum(axis=1)
    u = maps = MAPS / mass
    reference = fsolve(lambda s: s * (matrix @ s) - 1, np.full(20, 0.5)) ** 2
    for _ in range(2000):
        spread = u @ matrix + virtual
        expected = reference * np.exp(2 * WEIGHTS @ np.log(spread))
        expected /= expected.sum()
        u = np.sqrt(u * maps / ((expected / spread) @ matrix + virtual))
    np.testing.assert_allclose(fit(MAPS, blur=2**0.5, reach=3), mass * expected, rtol=1e-4)


@pytest.mark.parametrize("sharpen", [False, True])
def test_balanced_agrees_with_pot(sharpen):
    ot = pytest.importorskip("ot")
    maps = MAPS / MAPS.sum(axis=1, keepdims=True)
    # POT's other solver of the plain problem starts from an unweighted mean, and ends elsewhere.
    plain = partial(ot.bregman.barycenter, method="sinkhorn_log")
    solver = ot.bregman.barycenter_debiased if sharpen else plain
    expected = solver(maps.T, DISTANCES**2, 1.0, WEIGHTS, stopThr=1e-12, numItermax=20000)
    found = fit(maps, method="debiased", blur=1, reach=5, sharpen=sharpen)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_unbalanced_agrees_with_pot():
    ot = pytest.importorskip("ot")
    maps = MAPS / (WEIGHTS @ MAPS.sum(axis=1))
    expected = ot.barycenter_unbalanced(
        maps.T, DISTANCES**2, 1.0, 25.0, weights=WEIGHTS, stopThr=1e-12
    )
    found = fit(maps, method="unbalanced", blur=1, reach=5, sharpen=False)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("sharpen", [False, True])
def test_unbalanced_is_the_fixed_point_of_the_dense_iteration(sharpen):
    maps = MAPS / (WEIGHTS @ MAPS.sum(axis=1))
    maps[0] = 0
    maps /= WEIGHTS @ maps.sum(axis=1)
    matrix, f, v, c = np.exp(-(DISTANCES**2)), 0.9, np.ones((3, 20)), np.ones(20)
    for _ in range(3000):
        spread = (maps / (v @ matrix)) ** f @ matrix
        expected = c ** (1 / f) * (WEIGHTS @ spread ** (1 - f)) ** (1 / (1 - f))
        v = (expected / (spread + 1e-200)) ** f
        c = np.sqrt(c * (expected / (matrix @ c)) ** f) if sharpen else c
    found = fit(maps, method="unbalanced", blur=1, reach=3, sharpen=sharpen)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("sharpen", "variance"), [(True, 9), (False, 13)])
def test_gaussians_meet_halfway_with_the_known_variance(sharpen, variance):
    line = box((60, 1, 1), 1)
    maps = [focus(line, [centre, 0, 0], 3) for centre in (22, 36)]
    model = Barycenter(line, method="debiased", blur=8**0.5, sharpen=sharpen, tol=1e-4).fit(maps)
    assert np.average(range(60), weights=model.barycenter_) == pytest.approx(29, abs=0.01)
    spread = np.average((np.arange(60) - 29) ** 2, weights=model.barycenter_)
    assert spread == pytest.approx(variance, abs=0.05)


@pytest.mark.parametrize("method", ["debiased", "unbalanced"])
def test_debiasing_returns_identical_maps_unchanged(method):
    found = fit(MAPS[[0, 0, 0]], method=method, blur=1, reach=5)
    np.testing.assert_allclose(found, MAPS[0], atol=1e-3)


@pytest.mark.parametrize("method", ["kantorovich", "debiased", "unbalanced"])
def test_logarithms_throughout_give_the_same(monkeypatch, method):
    settings = {"method": method, "blur": 1.5, "reach": 4, "tol": 1e-2}
    expected = fit(MAPS, **settings)
    monkeypatch.setattr(kernel, "FLOAT64_SPAN", 0)
    np.testing.assert_allclose(fit(MAPS, **settings), expected, rtol=1e-8)
