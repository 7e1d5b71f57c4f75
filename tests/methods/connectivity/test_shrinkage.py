from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure

from bidsapp.methods.connectivity import (
    LedoitWolf,
    LinearShrinkage,
    PopulationShrinkage,
    Prior,
    PublishedPoSCE,
    Separately,
    TangentEmbedding,
    log_likelihood,
    score_halves,
)
from bidsapp.numerics import spd
from tests.methods.connectivity.planted import correlation, draw, factor_covariance, vary, zscore


def population(seed, count, n_volumes, n_regions=20, band=1.0, mean=None):
    rng = np.random.default_rng(seed)
    mean = factor_covariance(np.random.default_rng(0), n_regions) if mean is None else mean
    truths = [vary(rng, mean) for _ in range(count)]
    return [zscore(draw(rng, truth, n_volumes, band)) for truth in truths], truths


def score(estimates, truths):
    return np.mean(list(map(log_likelihood, estimates, truths)))


def best_linear_score(train, test, truths):
    mean = np.mean(list(map(correlation, train)), axis=0)
    samples = np.array(list(map(correlation, test)))
    return max(score(w * samples + (1 - w) * mean, truths) for w in np.linspace(0.05, 0.95, 19))


@pytest.fixture(scope="module")
def train():
    return population(1, 16, 60)[0]


@pytest.fixture(scope="module")
def fitted(train):
    return PopulationShrinkage().fit(train)


@pytest.mark.parametrize(("n_volumes", "band"), [(20, 1), (60, 1), (150, 0.35), (1500, 1)])
def test_any_scan_is_estimated_about_as_well_as_by_the_ideal_linear_weight(
    train, fitted, n_volumes, band
):
    # Gaussian scatter about one mean is where linear shrinkage is nearly optimal.
    test, truths = population(2, 10, n_volumes, band=band)
    ours = score(fitted.transform(test), truths)
    assert ours > best_linear_score(train, test, truths) - 0.01
    assert ours > score(Separately().fit_transform(test), truths) - 0.001


def test_a_small_group_from_another_site_still_helps():
    rng = np.random.default_rng(3)
    mean = factor_covariance(rng, 40)
    train, _ = population(4, 3, 80, band=0.4, mean=vary(rng, mean))
    test, truths = population(5, 8, 100, band=0.4, mean=mean)
    ours = score(PopulationShrinkage().fit(train).transform(test), truths)
    assert ours > best_linear_score(train, test, truths) + 0.02
    assert ours > score(Separately().fit_transform(test), truths)


def test_covariances_keep_the_units_and_the_strength_of_the_series(train, fitted):
    estimates = fitted.transform(train)
    assert np.diagonal(estimates, axis1=1, axis2=2).mean() == pytest.approx(1, abs=0.05)
    mean = np.mean(list(map(correlation, train)), axis=0)
    assert np.abs(spd.unit_diagonal(estimates).mean(axis=0) - mean).mean() < 0.02
    units = np.geomspace(1, 1000, 20)
    scaled = PopulationShrinkage().fit_transform([7 + series * units for series in train])
    assert np.allclose(scaled / np.outer(units, units), estimates)


def test_a_member_is_left_out_of_its_own_mean(train, fitted):
    others = np.mean(list(map(correlation, train[1:])), axis=0)
    prior = fitted.prior_._replace(mean=others, members=np.array([], str))
    as_new = PopulationShrinkage.from_prior(prior).transform(train[:1])
    assert np.allclose(fitted.transform(train[:1]), as_new)


def test_a_saved_prior_and_threads_give_the_same_result(train, fitted, tmp_path):
    np.savez(tmp_path / "prior.npz", **fitted.prior_._asdict())
    restored = PopulationShrinkage.from_prior(Prior(**np.load(tmp_path / "prior.npz")))
    with ThreadPoolExecutor(2) as pool:
        threaded = PopulationShrinkage().fit_transform(train, mapper=pool.map)
    assert np.array_equal(restored.transform(train), threaded)


@pytest.mark.parametrize(("n_volumes", "n_regions"), [(8, 2), (8, 30), (200, 3)])
def test_the_smallest_inputs_give_positive_definite_results(n_volumes, n_regions):
    subjects = np.random.default_rng(0).normal(size=(2, n_volumes, n_regions)).astype(np.float32)
    for estimator in (PopulationShrinkage(), LinearShrinkage()):
        assert np.linalg.eigvalsh(estimator.fit_transform(subjects)).min() > 0


def test_wrong_groups_are_refused(train, fitted):
    with pytest.raises(ValueError, match="At least 2 subjects"):
        PopulationShrinkage().fit(train[:1])
    with pytest.raises(ValueError, match="5 regions, not 20"):
        fitted.transform([train[0][:, :5]])
    with pytest.raises(ValueError, match="shapes"):
        PopulationShrinkage.from_prior(fitted.prior_._replace(losses=np.zeros(3)))


def test_tangent_embedding_equals_nilearn(train):
    peer = ConnectivityMeasure(kind="tangent")
    expected = peer.fit_transform(train)
    covariances = np.array([peer.cov_estimator_.fit(series).covariance_ for series in train])
    embedding = TangentEmbedding()
    vectors = embedding.fit_transform(covariances)
    assert np.allclose(spd.from_vector(vectors), expected, atol=1e-3)
    assert np.allclose(embedding.transform(covariances), vectors)
    assert np.allclose(embedding.inverse_transform(vectors), covariances)


def test_published_form_has_the_right_limits(train):
    own = Separately(LedoitWolf()).fit_transform(train)
    assert np.allclose(PublishedPoSCE(noise=1e-12).fit_transform(train), own)
    flat = PublishedPoSCE(noise=1e9).fit(train)
    assert np.allclose(flat.transform(train), flat.embedding_.mean_)


def test_published_form_equals_the_dense_formula(train):
    fitted = PublishedPoSCE(noise=0.02).fit(train)
    vectors = fitted.embedding_.transform(Separately().fit_transform(train))
    values, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    kept = np.cumsum(values) > 0.3 * values.sum()
    identity = np.eye(len(values))
    prior = (axes * values * kept) @ axes.T + identity * values[~kept].sum() / len(values)
    expected = vectors @ np.linalg.solve(prior + 0.02 * identity, prior)
    assert np.allclose(fitted.embedding_.transform(fitted.transform(train)), expected)


@pytest.mark.parametrize("estimator", [PublishedPoSCE(), LinearShrinkage()])
def test_short_scans_beat_ledoit_wolf(train, estimator):
    test, truths = population(2, 10, 40)
    alone = score(Separately().fit_transform(test), truths)
    assert score(estimator.fit(train).transform(test), truths) > alone


def test_halves_are_scored_on_unseen_volumes_and_identify_only_real_individuals():
    subjects, _ = population(6, 8, 200)
    scores = score_halves(Separately(), subjects)
    estimate = LedoitWolf().fit(subjects[3][:95]).covariance_
    expected = log_likelihood(estimate, correlation(subjects[3][-95:]))
    assert scores.log_likelihood[3] == pytest.approx(expected)
    assert scores.identified.all()
    noise = np.random.default_rng(0).normal(size=(20, 60, 10))
    assert score_halves(PopulationShrinkage(), noise).identified.mean() < 0.25
