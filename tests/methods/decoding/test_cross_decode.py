from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import signal, stats
from sklearn.metrics import balanced_accuracy_score

from bidsapp.methods.decoding import FReMClassifier, RidgeClassifier, RidgeRegressor, cross_decode
from bidsapp.methods.decoding.scheme import plan_scheme
from tests.methods.decoding import planted

MASK = planted.ellipsoid((7, 7, 6))
RUNS = np.arange(48) // 12


def test_scores_confusion_and_p_describe_the_held_out_predictions():
    X, y, _ = planted.classes(0, MASK, 48, 3, amplitude=1.3)
    found = cross_decode(RidgeClassifier(), X, y, RUNS, n_permutations=99)
    by_hand = RidgeClassifier().fit(X[12:], y[12:], RUNS[12:]).predict(X[:12])
    np.testing.assert_array_equal(found.predictions[:12], by_hand)
    np.testing.assert_array_equal(found.folds, RUNS)
    assert found.score == pytest.approx(balanced_accuracy_score(y, found.predictions))
    assert found.fold_scores["balanced_accuracy"].mean() == pytest.approx(found.score)
    assert found.confusion.loc[0, 1] == np.sum((y == 0) & (found.predictions == 1))
    assert (found.chance, found.test.p_value) == (1 / 3, 0.01)


@pytest.mark.parametrize("name", planted.CLASSIFIERS)
def test_a_run_s_labels_play_no_part_in_its_predictions(name):
    X, y, _ = planted.classes(0, MASK, 36, amplitude=0.4)
    model = planted.make(name, MASK, **({"n_splits": 4} if "FReM" in name else {}))
    first, second = (
        cross_decode(model, X, labels, RUNS[:36], n_permutations=0).predictions[:12]
        for labels in (y, np.r_[1 - y[:12], y[12:]])
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.filterwarnings("error")
def test_many_classes_of_two_samples_draw_no_warning():
    X, y = np.random.default_rng(0).normal(size=(48, 5)), np.arange(48) % 24
    assert cross_decode(RidgeClassifier(), X, y, RUNS // 2, n_permutations=0).chance == 1 / 24


def test_workers_change_nothing():
    X, y, _ = planted.classes(0, MASK, 48, amplitude=0.4)
    with ThreadPoolExecutor(3) as pool:
        first, second = (
            cross_decode(FReMClassifier(MASK, n_splits=4), X, y, RUNS, mapper=mapper)
            for mapper in (map, pool.map)
        )
    np.testing.assert_array_equal(first.model.coef_, second.model.coef_)
    np.testing.assert_array_equal(first.test.shuffled, second.test.shuffled)


def test_refitting_tests_the_decoder_itself():
    X, y, _ = planted.values(0, MASK, 48)
    found = cross_decode(RidgeRegressor(), X, y, RUNS, n_permutations=9, refit=True)
    assert found.test.score == found.score > 0.6
    assert found.test.p_value == 0.1
    each = [np.corrcoef(y[run == RUNS], found.predictions[run == RUNS])[0, 1] for run in range(4)]
    assert found.score == pytest.approx(np.mean(each))


def test_shuffles_stay_within_runs_or_move_whole_runs():
    within = plan_scheme(np.arange(48) % 2, True, RUNS, None, 0, 20, 0).shuffles(20, 0)
    assert (RUNS[within] == RUNS).all()
    assert (np.sort(within) == np.arange(48)).all()
    runs = np.arange(48) // 4
    shuffled = (runs % 2)[plan_scheme(runs % 2, True, runs, None, 0, 20, 0).shuffles(20, 0)]
    assert not np.ptp(shuffled.reshape(20, 12, 4), axis=2).any()
    assert len(np.unique(shuffled, axis=0)) > 10


def test_one_run_is_cut_into_blocks_with_a_gap_or_refused():
    X, y, _ = planted.classes(0, MASK, 50)
    times, one = 5.0 * np.arange(50), np.zeros(50)
    found = cross_decode(RidgeClassifier(), X, y, one, times=times, gap=20, n_permutations=0)
    np.testing.assert_array_equal(found.folds, np.arange(50) // 10)
    assert found.fold_scores["n_train"].tolist() == [36, 32, 32, 32, 36]
    with pytest.raises(ValueError, match="Give their times"):
        cross_decode(RidgeClassifier(), X, y, one)
    with pytest.raises(ValueError, match="nothing to train on"):
        cross_decode(RidgeClassifier(), X, y, one, times=times, gap=200)


def test_a_covariate_does_not_pass_for_the_target():
    rng = np.random.default_rng(0)
    age = rng.normal(size=80)
    X, y = np.outer(age, rng.normal(size=50)) + rng.normal(size=(80, 50)), age + rng.normal(size=80)
    assert cross_decode(RidgeRegressor(), X, y, n_permutations=99).test.p_value == 0.01
    assert cross_decode(RidgeRegressor(), X, y, covariates=age).test.p_value > 0.05
    with pytest.raises(ValueError, match="give fewer covariates"):
        cross_decode(RidgeRegressor(), X, y, covariates=np.eye(80))


def null_study(design, seed):
    """Arguments of ``cross_decode`` in which the maps have structure, but not the labels'."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(48, 60)), rng.permuted(np.tile([0, 1], (4, 6)), axis=1).ravel()
    drifting = signal.lfilter([1], [1, -0.7], X, axis=0)
    if design == "runs":
        return RidgeClassifier(), drifting + rng.normal(size=(4, 60))[RUNS], y, RUNS, {}
    if design == "one run":
        return RidgeClassifier(), drifting, y, 0 * RUNS, {"times": 5 * np.arange(48)}
    if design == "one label for each subject":
        subjects = np.arange(48) // 3
        X += 2 * rng.normal(size=(16, 60))[subjects]
        return RidgeClassifier(), X, 1 * (subjects < 6), subjects, {}
    age = rng.normal(size=48)
    X += np.outer(age, rng.normal(size=60))
    return RidgeRegressor(), X, age + rng.normal(size=48), None, {"covariates": age}


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", ["runs", "one run", "one label for each subject", "covariate"])
def test_null_studies_score_at_chance_and_hold_the_level(design, count):
    gains, p = np.empty((2, count))
    for seed in range(count):
        model, *data, options = null_study(design, seed)
        model.set_params(n_alphas=2, n_folds=2)
        found = cross_decode(model, *data, **options, n_permutations=99, random_state=seed)
        gains[seed], p[seed] = found.score - found.chance, found.test.p_value
    print(f"{design}: {gains.mean():+.3f} ± {stats.sem(gains):.3f}, {np.mean(p <= 0.05):.3f}")
    assert abs(gains.mean()) < 3 * stats.sem(gains)
    assert np.sum(p <= 0.05) <= stats.binom.isf(0.005, count, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", planted.CLASSIFIERS + planted.REGRESSORS)
def test_every_decoder_scores_noise_at_chance(name):
    mask, gains = planted.ellipsoid((13, 14, 12)), []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        y = 1 * (np.arange(48) % 3 > 0) if name in planted.CLASSIFIERS else rng.normal(size=48)
        X, runs = planted.noise(rng, mask, 48), np.arange(48) // 16
        found = cross_decode(planted.make(name, mask), X, y, runs, n_permutations=0)
        gains.append(found.score - found.chance)
    print(f"{name}: {np.mean(gains):+.3f} ± {stats.sem(gains):.3f}")
    assert abs(np.mean(gains)) < 3 * stats.sem(gains)


def test_slow_labels_are_rotated_and_others_are_shuffled():
    rng, runs, times = np.random.default_rng(0), np.arange(90) // 30, np.arange(90) % 30
    X = rng.normal(size=(90, 5))
    slow = signal.lfilter([1], [1, -0.9], rng.normal(size=90))
    for y, rotated in ((slow, True), (rng.permutation(slow), False)):
        found = cross_decode(RidgeRegressor(), X, y, runs, times=times, n_permutations=9)
        assert found.test.rotated == rotated
    scheme = plan_scheme(slow, False, runs, times, 0, 20, 0).keeping_order(slow[:, None], times)
    shuffles = scheme.shuffles(20, 0)
    assert (runs[shuffles] == runs).all()
    assert (np.diff(shuffles.reshape(20, 3, 30)) % 30 == 1).all()
    assert len(np.unique(shuffles, axis=0)) == 20
