import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bidsapp.methods.connectivity import (
    ConnectomePrediction,
    EdgewiseTest,
    GraphDifference,
    GroupSparseCovariance,
    IndividualLasso,
    LinearShrinkage,
)
from bidsapp.methods.connectivity.difference import debiasing_directions, fused_regressions
from tests.methods.connectivity.planted import correlation, draw, ring_precision, vary


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_edge(strength, n_regions=10):
    precision = ring_precision(n_regions, 0.25)
    precision[0, 4] = precision[4, 0] = -strength
    return np.linalg.inv(precision)


def test_statistics_equal_the_classical_ones(rng):
    values, groups = rng.normal(size=(24, 5)), np.tile(list("abc"), 8)
    fitted = EdgewiseTest(2000).fit(values, groups == "a")
    expected = stats.ttest_ind(values[groups == "a"], values[groups != "a"])
    assert np.allclose(fitted.statistics_, expected.statistic)
    assert np.allclose(fitted.pvalues_, expected.pvalue, atol=0.05)
    expected = stats.f_oneway(*(values[groups == name] for name in "abc"))
    assert np.allclose(EdgewiseTest(9).fit(values, groups).statistics_, expected.statistic)


def test_t_with_covariates_is_that_of_least_squares(rng):
    values, target = rng.normal(size=(20, 3)), rng.normal(size=20)
    covariates = pd.DataFrame({"age": rng.normal(size=20), "site": list("xy") * 10, "same": "a"})
    design = np.column_stack([target, np.ones(20), covariates["age"], covariates["site"] == "y"])
    coefficients, squares = np.linalg.lstsq(design, values)[:2]
    expected = coefficients[0] / np.sqrt(squares / 16 * np.linalg.inv(design.T @ design)[0, 0])
    assert np.allclose(EdgewiseTest(9).fit(values, target, covariates).statistics_, expected)


def test_a_confound_fools_the_test_only_when_left_out(rng):
    adjusted, naive = [], []
    for seed in range(200):
        age = rng.normal(size=20)
        target, values = age + rng.normal(size=20), age[:, None] + rng.normal(size=(20, 30))
        test = EdgewiseTest(99, random_state=seed)
        adjusted.append(test.fit(values, target, age).corrected_pvalues_.min() <= 0.05)
        naive.append(test.fit(values, target).corrected_pvalues_.min() <= 0.05)
    assert 0.01 < np.mean(adjusted) < 0.09
    assert np.mean(naive) > 0.5


def test_a_planted_edge_is_found_and_a_constant_one_is_not(rng):
    values, groups = rng.normal(size=(40, 3000)), np.repeat(["control", "patient"], 20)
    values[20:, 2500] += 3
    values[:, 7] = 0.3
    fitted = EdgewiseTest(199).fit(values, groups)
    assert np.flatnonzero(fitted.corrected_pvalues_ < 0.02).tolist() == [2500]
    assert fitted.statistics_[2500] > 0
    assert fitted.pvalues_[7] == 1
    assert np.flatnonzero(fitted.fdr_pvalues_ < 0.02).tolist() == [2500]


def test_the_false_discovery_rate_is_that_of_exact_p_values(rng):
    values, groups = rng.normal(size=(30, 2500)), np.arange(30) < 12
    values[groups, :100] += 1.3
    exact = stats.false_discovery_control(stats.ttest_ind(values[groups], values[~groups]).pvalue)
    assert np.allclose(EdgewiseTest(1100).fit(values, groups).fdr_pvalues_, exact, atol=0.03)


@pytest.mark.parametrize(
    ("target", "covariates", "message"),
    [
        (np.ones(8), None, "same for every"),
        (np.arange(7), None, "needs 8 values"),
        ([np.nan, *range(7)], None, "missing"),
        (np.arange(8), 2.0 * np.arange(8), "explain the target"),
        (list("abcdefgh"), None, "too few"),
    ],
)
def test_impossible_designs_are_refused(rng, target, covariates, message):
    with pytest.raises(ValueError, match=message):
        EdgewiseTest().fit(rng.normal(size=(8, 3)), target, covariates)


def test_debiasing_directions_solve_their_programme(rng):
    samples = np.array([correlation(draw(rng, with_edge(0.3, 5), n)) for n in (40, 80)])
    counts = np.array([40.0, 80.0])
    found, converged = debiasing_directions(samples, counts, 0.3, 0.05)
    unit = 2 * np.eye(5)[1]
    constraints = [
        optimize.LinearConstraint(np.hstack(samples), unit - 0.3, unit + 0.3),
        optimize.LinearConstraint(np.hstack([samples[0], -samples[1]]), -0.05, 0.05),
    ]

    def variance(m):
        return np.einsum("gi,gij,gj,g", m.reshape(2, 5), samples, m.reshape(2, 5), 60 / counts)

    expected = optimize.minimize(variance, np.zeros(10), constraints=constraints, tol=1e-10).x
    assert converged
    assert np.allclose(found[:, :, 1].ravel(), expected, atol=5e-3)


def test_strong_fusion_gives_the_pooled_regression(rng):
    samples = np.array([correlation(draw(rng, with_edge(s, 6), 90)) for s in (0, 0.4)])
    found, _ = fused_regressions(samples, np.ones(2), 0.0, 10.0)
    pooled = np.linalg.inv(samples.mean(axis=0))
    assert np.allclose(found, np.eye(6) - pooled / pooled.diagonal(), atol=5e-3)


@pytest.mark.parametrize("band", [1.0, 0.4])
def test_identical_graphs_give_uniform_p_values(rng, band):
    subjects = [draw(rng, with_edge(0, 40), 200, band) for _ in range(9)]
    pvalues = GraphDifference(0).fit(subjects, [0] * 3 + [1] * 6).pvalues_
    assert 0.025 < np.mean(pvalues[~np.eye(40, dtype=bool)] < 0.05) < 0.07


def test_the_debiased_test_finds_the_edge_that_differs(rng):
    subjects = [draw(rng, with_edge(strength), 150) for strength in [0] * 8 + [0.35] * 8]
    fitted = GraphDifference(49).fit(subjects, np.repeat(["a", "b"], 8))
    assert np.argwhere(fitted.corrected_pvalues_ <= 0.04).tolist() == [[0, 4], [4, 0]]
    assert fitted.edge_z_[0, 4] > 5


def test_differences_between_subjects_fool_only_the_volume_level_test(rng):
    subjects = [draw(rng, vary(rng, with_edge(0)), 300) for _ in range(12)]
    fitted = GraphDifference(39).fit(subjects, [0, 1] * 6)
    assert fitted.pvalues_.min() < 1e-6
    assert fitted.corrected_pvalues_.min() > 0.05


def test_the_debiased_test_refuses_singular_groups(rng):
    with pytest.raises(ValueError, match="more independent volumes"):
        GraphDifference().fit(rng.normal(size=(2, 10, 30)), [0, 1])


def test_unequal_groups_are_predicted(rng):
    groups = np.repeat(["control", "patient"], [18, 6])
    subjects = [draw(rng, with_edge(0.4 * (name == "patient"), 6), 200) for name in groups]
    fitted = ConnectomePrediction(n_folds=3, n_permutations=99).fit(subjects, groups)
    recalls = [np.mean(fitted.predictions_[groups == name] == name) for name in set(groups)]
    assert fitted.score_ == pytest.approx(np.mean(recalls))
    assert fitted.score_ > 0.85
    assert fitted.pvalue_ <= 0.02
    assert fitted.null_scores_.mean() == pytest.approx(0.5, abs=0.05)


def test_a_number_is_predicted_unless_a_covariate_carries_it(rng):
    strengths = rng.uniform(-0.4, 0.4, 30)
    subjects = [draw(rng, with_edge(strength, 6), 300) for strength in strengths]
    target = strengths + rng.normal(0, 0.05, 30)
    model = ConnectomePrediction(LinearShrinkage(), n_permutations=99)
    assert model.fit(subjects, target).score_ > 0.6
    assert model.fit(subjects, target, strengths).score_ < 0.1


@pytest.mark.parametrize("estimator", [IndividualLasso(0.05), GroupSparseCovariance(0.02)])
def test_sparse_graphs_predict_too(rng, estimator):
    groups = rng.permutation(12) < 6
    subjects = [draw(rng, with_edge(0.45 * patient, 6), 400) for patient in groups]
    assert ConnectomePrediction(estimator, 3, 9).fit(subjects, groups).score_ == pytest.approx(1)


def test_the_prior_never_sees_a_test_subject(rng):
    seen = []

    class Spy(LinearShrinkage):
        def fit(self, subjects, y=None, *, mapper=map):
            seen.append({len(series) - 30 for series in subjects})
            return super().fit(subjects)

    subjects = [rng.normal(size=(30 + index, 4)) for index in range(12)]
    fitted = ConnectomePrediction(Spy(), n_folds=3, n_permutations=9).fit(subjects, [0, 1] * 6)
    assert seen == [set(np.flatnonzero(fitted.folds_ != fold)) for fold in range(3)]
