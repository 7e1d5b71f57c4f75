"""The figures in the connectome and covariance pages; ``-m slow -s`` prints them."""

import numpy as np
import pytest

from bidsapp.methods import connectivity
from bidsapp.methods.connectivity.measures import edges, fisher_z
from bidsapp.stages.covariance import METHODS
from bidsapp.stages.covariance.estimators import make_estimator
from tests.methods.connectivity.planted import (
    correlation,
    draw,
    read_subjects,
    resting_subjects,
    ring_precision,
    vary,
    zscore,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.fixture(scope="module", params=["abide", "adhd"])
def dataset(request, real_data):
    subjects, table = read_subjects(real_data / request.param)
    return request.param, subjects, table["group"].to_numpy()


def likelihoods(estimates, samples):
    return np.array(list(map(connectivity.log_likelihood, estimates, samples)))


@pytest.mark.parametrize(("n_train", "test_share"), [(50, 1 / 2), (50, 1 / 3), (8, 1 / 2)])
def test_the_default_beats_the_best_linear_shrinkage_on_new_subjects(dataset, n_train, test_share):
    name, subjects, _ = dataset
    firsts = [zscore(series[: len(series) // 2]) for series in subjects]
    train, test = firsts[::2][:n_train], firsts[1::2]
    seconds = [correlation(series[-int(test_share * len(series)) :]) for series in subjects[1::2]]
    mean, own = np.mean(list(map(correlation, train)), 0), np.array(list(map(correlation, test)))
    blends = (weight * own + (1 - weight) * mean for weight in np.arange(0.05, 1, 0.05))
    linear = max((likelihoods(blend, seconds) for blend in blends), key=np.mean)
    ours, published, alone = (
        likelihoods(make_estimator(method, None).fit(train).transform(test), seconds)
        for method in ("posce", "posce-published", "ledoit-wolf")
    )
    print(
        f"\n{name}, {len(train)} in the prior, last {test_share:.2f}: posce {ours.mean():.3f}, "
        f"best linear {linear.mean():.3f}, published {published.mean():.3f}, Ledoit-Wolf "
        f"{alone.mean():.3f}; posce better in {np.sum(ours > linear)} of {len(test)}"
    )
    assert ours.mean() > linear.mean()


@pytest.mark.parametrize("method", METHODS)
def test_every_estimator_is_positive_definite_for_every_subject(dataset, method):
    name, subjects, _ = dataset
    estimator = make_estimator(method, None)
    assert np.linalg.eigvalsh(estimator.fit_transform(subjects)).min() > 0
    gap = getattr(estimator, "duality_gap_", 0)
    assert gap < 1e-3
    halves = np.mean(connectivity.score_halves(estimator, subjects), axis=1).round(3)
    print(f"\n{name}, {method}: gap {gap:.1e}; likelihood, density, identified {halves}")


@pytest.mark.parametrize("method", [name for name in METHODS if name != "pooled"])
def test_diagnosis_is_at_chance_once_shuffled(dataset, method):
    name, subjects, groups = dataset
    model = connectivity.ConnectomePrediction(make_estimator(method, None)).fit(subjects, groups)
    print(f"\n{name}, {method}: balanced accuracy {model.score_:.3f}, p {model.pvalue_:.3f}")
    assert model.null_scores_.mean() == pytest.approx(0.5, abs=0.02)


def test_each_subjects_own_cross_validated_lasso_converges(dataset):
    name, subjects, _ = dataset
    fits = [connectivity.GraphicalLasso().fit(series) for series in subjects]
    gap = max(fit.duality_gap_ for fit in fits)
    print(
        f"\n{name}: largest gap {gap:.1e}, penalties",
        np.percentile([f.alpha_ for f in fits], [0, 50, 100]),
    )
    assert gap < 1e-3
    assert min(np.linalg.eigvalsh(fit.precision_)[0] for fit in fits) > 0


def test_shuffled_diagnoses_keep_the_edgewise_level(dataset):
    name, subjects, groups = dataset
    values = np.array([fisher_z(edges(correlation(series[:, ::4]))) for series in subjects])
    rng = np.random.default_rng(0)
    tests = [
        connectivity.EdgewiseTest(199, seed).fit(values, rng.permutation(groups), values.mean(1))
        for seed in range(500)
    ]
    familywise = np.mean([test.corrected_pvalues_.min() <= 0.05 for test in tests])
    uncorrected = np.mean([test.pvalues_ <= 0.05 for test in tests])
    false = np.mean([test.fdr_pvalues_.min() <= 0.05 for test in tests])
    print(f"\n{name}: familywise {familywise:.3f}, FDR {false:.3f}, uncorrected {uncorrected:.3f}")
    assert false < 0.075
    assert familywise < 0.075
    assert uncorrected == pytest.approx(0.05, abs=0.01)


def test_the_debiased_test_keeps_its_level_when_subjects_differ():
    rng, mean = np.random.default_rng(0), np.linalg.inv(ring_precision(12))
    fits = [
        connectivity.GraphDifference(39, seed).fit(
            [draw(rng, vary(rng, mean), 120, 0.4) for _ in range(16)], [0] * 6 + [1] * 10
        )
        for seed in range(300)
    ]
    familywise = np.mean([fit.corrected_pvalues_.min() <= 0.05 for fit in fits])
    by_volume = np.mean([edges(fit.pvalues_) <= 0.05 for fit in fits])
    print(f"\nfamilywise {familywise:.3f}; uncorrected, with volumes as samples {by_volume:.3f}")
    assert familywise < 0.08


def test_random_groups_are_predicted_at_chance():
    subjects, rng = list(resting_subjects(30, 100, 12)), np.random.default_rng(0)
    fits = [
        connectivity.ConnectomePrediction(connectivity.LinearShrinkage(), 3, 99, seed).fit(
            subjects, rng.permutation(30) < 11
        )
        for seed in range(200)
    ]
    score = np.mean([fit.score_ for fit in fits])
    level = np.mean([fit.pvalue_ <= 0.05 for fit in fits])
    print(f"\nbalanced accuracy {score:.3f}; significant in {level:.3f}")
    assert score == pytest.approx(0.5, abs=0.03)
    assert level < 0.09
