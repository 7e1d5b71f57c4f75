import numpy as np
import pytest
from scipy import integrate, stats

from bidsapp.numerics.significance import (
    f_to_log_p,
    f_to_z,
    fdr_adjust,
    fdr_threshold,
    t_to_z,
    z_to_p,
)


@pytest.mark.parametrize("dof", [3, 40, 2000])
def test_z_has_the_tails_of_t_and_f(dof):
    t = np.array([-20, -2, 0, 0.3, 5, 20])
    expected = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), dof))
    np.testing.assert_allclose(t_to_z(t, dof), expected, atol=1e-8)
    f = np.array([0.1, 1, 4, 90])
    np.testing.assert_allclose(f_to_z(f, 3, dof), stats.norm.isf(stats.f.sf(f, 3, dof)), atol=1e-8)


def test_tails_too_small_for_a_float_stay_finite_and_ordered():
    z = t_to_z(np.geomspace(1, 1e9, 500), 1400)
    assert np.isfinite(z).all() and (np.diff(z) > 0).all()
    assert np.isfinite(f_to_z([0, np.inf], 3, 100)).all()
    peak = stats.f.logpdf(2000, 4, 1400)
    area, _ = integrate.quad(lambda f: np.exp(stats.f.logpdf(f, 4, 1400) - peak), 2000, 2200)
    assert f_to_log_p(2000, 4, 1400) == pytest.approx(peak + np.log(area), abs=1e-3)


def test_fdr_agrees_with_scipy_and_skips_nan():
    p = np.random.default_rng(0).random(200) ** 3
    adjusted = fdr_adjust(np.append(p, np.nan))
    np.testing.assert_allclose(adjusted[:-1], stats.false_discovery_control(p))
    assert np.isnan(adjusted[-1])


def test_fdr_threshold_separates_the_discoveries():
    z = np.random.default_rng(0).normal(size=1000)
    assert fdr_threshold(z) == np.inf
    z[:50] -= 5
    discovered = stats.false_discovery_control(z_to_p(z)) <= 0.05
    np.testing.assert_array_equal(np.abs(z) >= fdr_threshold(z), discovered)
    assert fdr_threshold(z, two_sided=False) == np.inf
