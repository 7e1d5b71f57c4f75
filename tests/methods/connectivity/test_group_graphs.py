import numpy as np
import pytest

from bidsapp.methods.connectivity import (
    GraphicalLasso,
    GroupSparseCovariance,
    IndividualLasso,
    PooledGraph,
    ReweightedLasso,
    SpectralCommunities,
    log_likelihood,
    modularity,
    network_information,
)
from bidsapp.numerics import spd
from tests.methods.connectivity.planted import (
    correlation,
    draw,
    factor_covariance,
    ring_precision,
    support,
    zscore,
)

RING = support(ring_precision(15))


@pytest.fixture(scope="module")
def subjects():
    rng = np.random.default_rng(0)
    precisions = [ring_precision(15, strength) for strength in np.linspace(0.3, 0.45, 6)]
    return [draw(rng, np.linalg.inv(each), rng.integers(40, 80)) for each in precisions]


def weighted_correlations(subjects):
    weights = np.array([len(series) for series in subjects]) / sum(map(len, subjects))
    return weights[:, None, None], np.array(list(map(correlation, subjects)))


def overlap(precisions):
    return np.mean([(support(k) & RING).sum() / (support(k) | RING).sum() for k in precisions])


def test_group_sparse_meets_the_optimality_conditions(subjects):
    precisions = GroupSparseCovariance(0.1, tol=1e-7).fit(subjects).precisions_
    weights, samples = weighted_correlations(subjects)
    gradient = weights * (np.linalg.inv(precisions) - samples)
    edges = support(precisions[0])
    assert all(np.array_equal(support(each), edges) for each in precisions)
    directions = precisions[:, edges] / np.linalg.norm(precisions[:, edges], axis=0)
    assert np.allclose(gradient[:, edges], 0.1 * directions, atol=1e-4)
    assert np.linalg.norm(gradient[:, ~edges], axis=0).max() < 0.1 + 1e-5


def test_group_sparse_empties_at_the_predicted_penalty(subjects):
    weights, samples = weighted_correlations(subjects)
    largest = np.linalg.norm(weights * (samples - np.eye(15)), axis=0).max()
    assert not support(GroupSparseCovariance(largest * 1.001).fit(subjects).precisions_[0]).any()
    assert support(GroupSparseCovariance(largest * 0.98).fit(subjects).precisions_[0]).any()


@pytest.mark.parametrize("estimator", [GroupSparseCovariance(), PooledGraph(), ReweightedLasso()])
def test_the_planted_edges_are_the_strongest(subjects, estimator):
    strength = np.abs(estimator.fit(subjects).precisions_).mean(axis=0)
    assert strength[RING].min() > strength[~RING & ~np.eye(15, dtype=bool)].max()
    assert estimator.duality_gap_ < 1e-3


def test_a_penalty_tuned_on_some_subjects_suits_them_all():
    rng, truth = np.random.default_rng(0), spd.unit_diagonal(np.linalg.inv(ring_precision(10)))
    subjects = [draw(rng, truth, 60) for _ in range(80)]
    alpha = GroupSparseCovariance().fit(subjects).alpha_
    scores = []
    for factor in (0.6, 1, 1.6):
        precisions = GroupSparseCovariance(factor * alpha).fit(subjects).precisions_
        scores.append(np.mean([log_likelihood(np.linalg.inv(k), truth) for k in precisions]))
    assert np.argmax(scores) == 1


def test_the_pooled_graph_is_the_lasso_of_all_volumes(subjects):
    expected = GraphicalLasso(0.1).fit(np.concatenate(list(map(zscore, subjects)))).precision_
    assert np.allclose(PooledGraph(0.1).fit(subjects).precision_, expected, atol=1e-3)


def test_a_true_prior_helps_and_its_inverse_harms(subjects):
    plain = overlap(IndividualLasso().fit(subjects).precisions_)
    assert overlap(ReweightedLasso().fit(subjects).precisions_) > plain
    assert overlap(ReweightedLasso(frequencies=0.8 * RING).fit(subjects).precisions_) > plain + 0.2
    assert overlap(ReweightedLasso(frequencies=0.8 * ~RING).fit(subjects).precisions_) < plain


def test_new_subjects_are_solved_under_the_fitted_penalties(subjects):
    fitted = IndividualLasso().fit(subjects[1:])
    expected = GraphicalLasso(fitted.alpha_).fit(subjects[0]).covariance_in_units()
    assert np.allclose(fitted.transform(subjects[:1])[0], expected)
    reweighted = ReweightedLasso(relaxation=0.5)
    assert np.allclose(reweighted.fit_transform(subjects)[2:], reweighted.transform(subjects[2:]))


def test_the_refit_matches_the_sample_on_the_selected_edges(subjects):
    selected = ReweightedLasso(0.3).fit(subjects).precisions_[0]
    refit = ReweightedLasso(0.3, relaxation=1e-4).fit(subjects).precisions_[0]
    assert np.array_equal(support(refit), support(selected))
    difference = np.linalg.inv(refit) - correlation(subjects[0])
    assert np.abs(difference[support(selected)]).max() < 2e-3


@pytest.mark.parametrize("count", [2, 3, 5])
def test_disjoint_cliques_have_the_known_modularity(count):
    fitted = SpectralCommunities().fit(np.kron(np.eye(count), np.ones((6, 6))))
    assert fitted.modularity_ == pytest.approx(1 - 1 / count)


def test_noisy_communities_are_recovered_and_a_lone_region_is_in_none():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [20, 15, 12, 10])
    graph = np.triu(rng.random((57, 57)) < np.where(labels[:, None] == labels, 0.7, 0.05), 1)
    graph = 1.0 * (graph | graph.T)
    fitted = SpectralCommunities().fit(np.pad(-graph, (0, 1)))
    assert fitted.labels_.tolist() == [*labels, -1]
    assert fitted.modularity_ == pytest.approx(modularity(graph, labels))


def test_information_of_two_variables():
    covariance = np.array([[4, 1.2], [1.2, 1]])
    expected = pytest.approx(-np.log(1 - 0.6**2) / 2)
    assert network_information(covariance, ["a", "a"])["information"].item() == expected
    between = network_information(covariance, ["a", "b"]).iloc[1]
    assert between["information"] == expected
    assert between["conditional_information"] == expected


def test_conditional_information_is_that_of_the_conditional_covariance():
    covariance = factor_covariance(np.random.default_rng(0), 7)
    cross = covariance[:4, 4:]
    given_rest = covariance[:4, :4] - cross @ np.linalg.solve(covariance[4:, 4:], cross.T)
    table = network_information(covariance, [*"aabb", None, None, None])
    expected = network_information(given_rest, list("aabb"))["information"][1]
    assert table["conditional_information"][1] == pytest.approx(expected)
