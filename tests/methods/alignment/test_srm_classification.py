import numpy as np
import pytest
from scipy.stats import norm
from sklearn.svm import NuSVC

from bidsapp.methods.alignment import (
    SharedResponseModel,
    classify_groups,
    match_conditions,
    predict_between_subjects,
    predict_by_condition,
    score_predictions,
    zscore,
)


def test_predictions_are_those_of_a_linear_svm_of_the_other_subjects():
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    samples = zscore(2 * np.eye(3, 6)[labels] + rng.normal(size=(3, 30, 6)))
    peer = NuSVC(kernel="linear").fit(np.concatenate(samples[1:]), np.tile(labels, 2))
    found = predict_between_subjects(samples, [labels] * 3)[0]
    np.testing.assert_array_equal(found, peer.predict(samples[0]))


@pytest.mark.parametrize("period", [2, 8])
def test_overlapping_and_unequal_classes_come_near_the_best_accuracy(period):
    rng, labels = np.random.default_rng(0), np.arange(200) % period == 0
    samples = rng.normal(size=(4, 200, 3))
    samples[:, labels, 0] += 0.8
    predicted = predict_between_subjects(samples, [labels] * 4)
    accuracy = score_predictions([labels] * 4, predicted, n_permutations=0)["balanced_accuracy"]
    assert accuracy.mean() > norm.cdf(0.8 / 2) - 0.05


def test_scores_are_balanced_and_tested():
    labels = np.array(list("aaaaaabaaababaaaaaab"))
    scores = score_predictions([labels] * 2, [labels, np.full(20, "a")])
    assert scores["balanced_accuracy"].tolist() == [1, 0.5]
    assert scores["p_value"][0] < 0.01
    assert scores["p_value"][1] == 1


def test_conditions_are_matched_in_equal_numbers():
    samples = [np.arange(5.0)[:, None], np.arange(4.0)[:, None]]
    series, order = match_conditions(samples, [list("abbac"), list("bbba")])
    assert order.tolist() == list("abb")
    assert [each.columns(slice(None)).ravel().tolist() for each in series] == [[0, 1, 2], [3, 0, 1]]


@pytest.mark.parametrize(("signal", "least", "most"), [(1, 0.9, 1), (0, 0.15, 0.35)])
def test_aligning_by_condition_decodes_only_what_is_there(signal, least, most):
    rng, runs = np.random.default_rng(0), np.arange(64) // 32
    labels = [np.r_[rng.permutation(32), rng.permutation(32)] % 4 for _ in range(4)]
    samples = [signal * rng.normal(size=(4, 80))[y] + rng.normal(size=(64, 80)) for y in labels]
    predicted = predict_by_condition(SharedResponseModel(4), samples, labels, [runs] * 4)
    assert least <= np.mean(np.equal(predicted, labels)) <= most


def two_groups(rng, difference, sizes=(5, 7)):
    labels, shared = np.repeat(["a", "b"], sizes), 3 * rng.normal(size=(80, 3))
    own = {name: np.c_[shared, difference * rng.normal(size=(80, 2))] for name in "ab"}
    series = [own[y] @ rng.normal(size=(5, 40)) + 2 * rng.normal(size=(80, 40)) for y in labels]
    return list(zscore(np.array(series))), labels


def test_groups_are_told_apart_by_what_the_shared_response_leaves():
    series, labels = two_groups(np.random.default_rng(0), 1)
    result = classify_groups(series, labels, n_shared=3, n_components=2, n_permutations=39)
    assert result.predicted.tolist() == labels.tolist()
    assert result.p_value <= 0.05
    with pytest.raises(ValueError, match="at least 3 subjects"):
        classify_groups(series, ["a"] * 10 + ["b"] * 2)


@pytest.mark.slow
def test_groups_that_do_not_differ_are_not_told_apart():
    rng = np.random.default_rng(0)
    results = [classify_groups(*two_groups(rng, 0), n_permutations=19) for _ in range(60)]
    accuracy, p_values = np.transpose([(each.balanced_accuracy, each.p_value) for each in results])
    print(accuracy.mean(), np.mean(p_values <= 0.05))
    assert abs(accuracy.mean() - 0.5) < 0.07
    assert np.mean(p_values <= 0.05) <= 0.12
