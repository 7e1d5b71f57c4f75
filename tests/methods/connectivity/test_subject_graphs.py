import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import covariance as peer
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.connectivity import (
    PCDAG,
    AnatomicalLasso,
    GraphicalLasso,
    LedoitWolf,
    Pearson,
    log_likelihood,
    partial_correlation,
)
from bidsapp.methods.connectivity.dag import apply_meek_rules
from bidsapp.methods.connectivity.measures import density
from bidsapp.methods.connectivity.penalty import choose_penalty
from bidsapp.methods.connectivity.series import effective_volumes, pool_runs, time_folds
from tests.methods.connectivity.planted import (
    correlation,
    draw,
    factor_covariance,
    resting_subjects,
    ring_precision,
    support,
    zscore,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def series(rng):
    return 5 + draw(rng, factor_covariance(rng, 12), 80) * rng.uniform(1, 9, 12)


def test_pearson_and_ledoit_wolf_equal_their_peers(series):
    assert np.allclose(Pearson().fit(series).covariance_in_units(), np.cov(series.T, ddof=0))
    expected, shrinkage = peer.ledoit_wolf(zscore(series))
    fitted = LedoitWolf().fit(series)
    assert np.allclose(fitted.covariance_, expected)
    assert fitted.shrinkage_ == pytest.approx(shrinkage)


def test_partial_correlation_is_that_of_residuals(series):
    rest = zscore(series[:, 2:])
    residuals = series[:, :2] - rest @ np.linalg.lstsq(rest, series[:, :2])[0]
    assert partial_correlation(np.cov(series.T))[0, 1] == pytest.approx(
        correlation(residuals)[0, 1]
    )


def test_lasso_equals_scikit_learn(series):
    _, expected = peer.graphical_lasso(correlation(series), 0.1, tol=1e-8, enet_tol=1e-10)
    fitted = GraphicalLasso(0.1, tol=1e-7).fit(series)
    assert np.allclose(fitted.precision_, expected, atol=1e-5)
    assert np.array_equal(support(fitted.precision_), support(expected))
    assert density(fitted.covariance_) == support(expected).sum() / (12 * 11)


def test_a_penalty_above_every_correlation_empties_the_graph(series):
    largest = np.abs(correlation(series) - np.eye(12)).max()
    assert np.allclose(GraphicalLasso(largest * 1.001).fit(series).precision_, np.eye(12))
    assert support(GraphicalLasso(largest * 0.95).fit(series).precision_).any()


@given(st.integers(0, 99), st.integers(8, 40), st.integers(2, 25), st.floats(0.02, 0.9))
def test_lasso_closes_its_gap_on_singular_series(seed, n_volumes, n_regions, alpha):
    rng = np.random.default_rng(seed)
    series = draw(rng, factor_covariance(rng, n_regions + 1)[1:, 1:], n_volumes, band=0.5)
    precision, sample = GraphicalLasso(alpha).fit(series).precision_, correlation(series)
    off = 1 - np.eye(n_regions)
    dual = sample + off * np.clip(np.linalg.inv(precision) - sample, -alpha, alpha)
    primal = np.sum(sample * precision + alpha * off * np.abs(precision))
    gap = primal - np.linalg.slogdet(precision @ dual)[1] - n_regions
    assert np.linalg.eigvalsh(precision)[0] > 0
    assert -1e-9 < gap < 1e-3


def test_stopping_early_warns_and_stays_positive_definite(series):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        fitted = GraphicalLasso(0.01, max_iter=2).fit(series)
    assert np.linalg.eigvalsh(fitted.precision_)[0] > 0


@pytest.mark.parametrize("band", [1.0, 0.4])
def test_cross_validation_finds_the_graph_and_nearly_the_best_penalty(rng, band):
    truth = np.linalg.inv(ring_precision(30))
    series = draw(rng, truth, 240, band)
    fitted = GraphicalLasso().fit(series)
    scores = [
        log_likelihood(GraphicalLasso(alpha).fit(series).covariance_, truth / truth[0, 0])
        for alpha in [fitted.alpha_, *np.geomspace(0.02, 0.5, 10)]
    ]
    assert scores[0] > max(scores) - 0.004
    assert support(fitted.precision_)[support(ring_precision(30))].mean() > 0.97


def test_many_confounds_do_not_drive_the_penalty_to_zero(rng):
    # Three quarters of this series span all of it, so four folds alone want too small a penalty.
    truth, confounds = factor_covariance(rng, 80, 8), rng.normal(size=(80, 36))
    series = draw(rng, truth, 80)
    series -= confounds @ np.linalg.lstsq(confounds, series)[0]
    folds = time_folds([zscore(series)], 4)
    leaking = choose_penalty(folds, np.ones(1), 1 - np.eye(80)).alpha
    guarded, unguarded = (
        log_likelihood(GraphicalLasso(alpha).fit(series).covariance_, truth)
        for alpha in (None, leaking)
    )
    assert guarded > unguarded + 0.1


def test_a_tiny_penalty_converges_on_a_singular_series():
    (series,) = resting_subjects(1, 128, 116)
    assert GraphicalLasso(0.001).fit(series).duality_gap_ < 5e-4


def test_noise_gives_a_nearly_empty_graph(rng):
    assert density(GraphicalLasso().fit(rng.normal(size=(200, 20))).covariance_) < 0.05


def test_true_fibres_help_and_equal_fibres_change_nothing(rng):
    truth = np.linalg.inv(ring_precision(20))
    series, target = draw(rng, truth, 50), truth / truth[0, 0]
    guided = AnatomicalLasso(100.0 * support(ring_precision(20))).fit(series)
    plain = GraphicalLasso().fit(series)
    assert log_likelihood(guided.covariance_, target) > log_likelihood(plain.covariance_, target)
    even = AnatomicalLasso(np.ones((20, 20)), alpha=0.2 * np.e, sigma=1).fit(series)
    assert np.allclose(even.precision_, GraphicalLasso(0.2).fit(series).precision_, atol=1e-3)


@pytest.mark.parametrize("fibres", [np.ones((3, 3)), -np.ones((12, 12)), np.eye(12)])
def test_bad_fibres_are_refused(series, fibres):
    with pytest.raises(ValueError, match="fibres must"):
        AnatomicalLasso(fibres).fit(series)


def test_pc_finds_a_collider_and_orients_the_chain_after_it(rng):
    series = rng.normal(size=(3000, 5))
    series[:, 2] += series[:, 0] + series[:, 1]
    series[:, 3] += 0.6 * series[:, 2]
    series[:, 4] += 0.6 * series[:, 3]
    fitted = PCDAG(level=0.001).fit(series)
    assert np.argwhere(fitted.dag_).tolist() == [[0, 2], [1, 2], [2, 3], [3, 4]]
    assert fitted.precision_[0, 1] > 0
    assert fitted.precision_[0, 3] == 0
    assert np.allclose(fitted.covariance_, correlation(series), atol=0.05)


def test_pc_gives_a_chain_no_collider(rng):
    series = np.cumsum(rng.normal(size=(3000, 5)), axis=1)[:, [3, 0, 4, 1, 2]]
    fitted = PCDAG(level=0.001).fit(series)
    assert fitted.dag_.sum() == 4
    assert fitted.dag_.sum(axis=0).max() == 1


def test_meeks_third_rule():
    adjacent = ~np.eye(4, dtype=bool)
    adjacent[1, 2] = adjacent[2, 1] = False
    arrows = np.zeros_like(adjacent)
    arrows[[1, 2], 3] = True
    assert np.argwhere(apply_meek_rules(adjacent, arrows)).tolist() == [[0, 3], [1, 3], [2, 3]]


def test_pc_keeps_its_level_on_filtered_noise(rng):
    fitted = PCDAG(level=0.05, max_conditioning=0).fit(draw(rng, np.eye(60), 300, band=0.35))
    assert 0.03 < fitted.dag_.sum() / (60 * 59 / 2) < 0.07


@pytest.mark.parametrize("estimator", [LedoitWolf(), GraphicalLasso(), PCDAG()])
def test_copied_and_briefly_active_regions_leave_a_positive_definite_result(series, estimator):
    series[:, 1] = series[:, 0]
    series[5:, 2] = 0
    assert np.linalg.eigvalsh(estimator.fit(series).precision_)[0] > 0


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (3.0, "constant")])
def test_unusable_regions_are_named(series, value, message):
    series[:, 4] = value
    with pytest.raises(ValueError, match=rf"{message}.*\[4\]"):
        GraphicalLasso().fit(series)


def test_effective_volumes_follow_the_band(rng):
    assert effective_volumes(draw(rng, np.eye(40), 400)) == pytest.approx(400, rel=0.03)
    assert effective_volumes(draw(rng, np.eye(40), 400, 0.3)) == pytest.approx(120, rel=0.1)


def test_offsets_and_gains_of_runs_add_no_correlation(rng):
    first, second = rng.normal(size=(2, 50, 3))
    expected = (correlation(first) + correlation(second)) / 2
    assert np.allclose(correlation(pool_runs([first, 100 + 7 * second])), expected)
