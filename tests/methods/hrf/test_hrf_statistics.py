import numpy as np
import pytest

from bidsapp.methods.hrf import GLM, RankOneGLM
from tests.benchmarks.hrf_error_rates import SCENARIOS, error_rates
from tests.methods.hrf.planted import study


@pytest.mark.parametrize("name", SCENARIOS)
def test_false_positives_keep_their_rate(name):
    at_five, at_one_in_a_thousand = error_rates(SCENARIOS[name], n_studies=2)
    assert 0.035 < at_five < 0.06
    assert at_one_in_a_thousand <= 0.002


def test_autocorrelation_has_no_bias_even_with_many_confounds():
    rng = np.random.default_rng(0)
    rho = np.repeat([0.1, 0.5], 1500)
    runs, events = study(rng, {"a": 0.0, "b": 0.0}, np.full(3000, 5.0), n_runs=3, rho=rho)
    confounds = [rng.normal(size=(160, 24)).cumsum(axis=0) for _ in runs]
    found = RankOneGLM(2.0).fit(runs, events, confounds).autocorrelation_
    assert found.mean() == pytest.approx(0.3, abs=0.02)
    np.testing.assert_allclose([found[:1500].mean(), found[1500:].mean()], [0.1, 0.5], atol=0.05)


def test_a_learned_hrf_gains_power_where_it_differs_and_loses_none_elsewhere():
    for peak, gain in ((3.5, 1.1), (5.0, 0.97)):
        runs, events = study(np.random.default_rng(0), {"a": 5.0, "b": 0.0}, np.full(1000, peak))
        learned, fixed = (m(2.0).fit(runs, events).contrast("a").z for m in (RankOneGLM, GLM))
        assert learned.mean() > gain * fixed.mean()


def test_the_omnibus_test_keeps_its_rate_beside_a_response():
    amplitude = np.repeat([8.0, 0.0], [500, 4000])
    runs, events = study(np.random.default_rng(0), {"a": 0.0, "b": amplitude}, np.full(4500, 4.0))
    z = RankOneGLM(2.0).fit(runs, events).omnibus_z()
    assert z[:500].min() > 2
    assert 0.035 < np.mean(z[500:] > 1.645) < 0.06
