import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import detrend
from scipy.special import softmax
from scipy.stats import sem
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from bidsapp.methods.multistudy import (
    FactoredLogisticClassifier,
    MultiStudyClassifier,
    SingleStudyClassifier,
    compare_decoders,
    even_parcels,
)
from tests.benchmarks.multistudy_scenarios import PlantedStudies, noise_p_values, small_accuracy

DECODERS = [SingleStudyClassifier(), MultiStudyClassifier(), FactoredLogisticClassifier()]


@pytest.mark.parametrize(("related", "least_gain"), [(True, 0.08), (False, -0.01)])
def test_a_small_study_gains_from_a_related_one_and_loses_to_no_other(related, least_gain):
    pairs = [PlantedStudies(seed).pair(related) for seed in range(10, 13)]
    alone, together = (small_accuracy(decoder, pairs) for decoder in DECODERS[:2])
    assert together.mean() - alone.mean() > least_gain


@pytest.mark.parametrize(
    ("decoder", "tolerance"),
    [
        (FactoredLogisticClassifier(supervision=1, l1=0, l2=0, tol=1e-12), 1e-3),
        (MultiStudyClassifier(8, 0, 0, n_steps=1500, batch_size=256, learning_rate=0.01), 0.04),
    ],
)
def test_without_regularisation_they_are_multinomial_regression(decoder, tolerance):
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 100, 60])
    X = 7 + [1, 10, 0.1, 1] * (rng.normal(size=(360, 4)) + np.eye(4)[y])
    peer = LogisticRegression(C=np.inf, class_weight="balanced", solver="newton-cholesky").fit(X, y)
    decoder.fit(X, y)
    found = softmax(X @ decoder.coef_[0].T + decoder.intercept_[0], axis=1)
    assert abs(found - peer.predict_proba(X)).max() < tolerance


def test_unlabelled_data_show_the_factored_decoder_where_to_look():
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(2, 300)) / 4

    def draw(count):
        y = np.arange(count) % 2
        codes = np.c_[2 * y - 1, rng.normal(size=count)] * 0.5
        return codes @ axes + rng.normal(size=(count, 300)), y

    (X, y), unlabelled, tested = draw(12), draw(4000)[0], draw(1000)
    decoder = FactoredLogisticClassifier(n_latent=2, supervision=0.05)
    alone = decoder.fit(X, y).score(*tested)
    assert decoder.fit(X, y, unlabelled=unlabelled).score(*tested) > alone + 0.1


def test_the_factored_decoder_says_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning):
        FactoredLogisticClassifier(max_iter=1).fit(np.eye(6), np.arange(6) % 2)


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_rare_class_is_not_passed_over(decoder):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], [950, 50])
    decoder.fit(rng.normal(size=(1000, 3)) + y[:, None], y)
    recalls = [np.mean(decoder.predict(rng.normal(size=(1000, 3)) + k) == k) for k in (0, 1)]
    assert min(recalls) > 0.7


def test_studies_keep_their_own_classes():
    X, y, studies = np.tile(np.eye(2), (6, 1)), [*"ab" * 3, *"ca" * 3], [*"p" * 6, *"q" * 6]
    decoder = SingleStudyClassifier().fit(X, y, studies)
    assert decoder.predict(X, studies).tolist() == y
    with pytest.raises(ValueError, match="several studies"):
        decoder.predict(X)
    with pytest.raises(ValueError, match="not fitted on the study 'r'"):
        decoder.predict(X[:1], ["r"])
    with pytest.raises(ValueError, match="'q' has one class"):
        decoder.fit(X, [*"ab" * 3, *"c" * 6], studies)


def test_a_tested_subject_is_left_out_of_every_study_and_of_the_unlabelled_data():
    seen = []

    class Spy(SingleStudyClassifier):
        def fit(self, X, y, studies, groups, unlabelled):
            seen.append((set(groups), set(unlabelled[:, 0])))
            return super().fit(X, y, studies, groups)

    subjects = np.repeat(np.r_[0:12, 8:12], 2)
    studies, y = np.repeat(["large", "small"], [24, 8]), np.arange(32) % 2
    X = np.random.default_rng(0).normal(size=(32, 3)) + y[:, None]
    unlabelled = {subject: np.full((2, 3), subject) for subject in range(12)}
    result = compare_decoders(
        {"spy": Spy()}, X, y, studies, subjects, unlabelled=unlabelled, n_folds=4
    )
    assert np.bincount(result.folds[24:]).tolist() == [2] * 4
    assert np.bincount(result.folds[:24]).tolist() == [6] * 4
    for fold, (labelled, others) in enumerate(seen[:4]):
        assert labelled == others == set(range(12)) - set(subjects[result.folds == fold])
    expected = balanced_accuracy_score(y[:24], result.predictions["spy"][:24])
    assert result.scores["balanced_accuracy"][0] == pytest.approx(expected)


def test_classes_that_differ_between_subjects_can_be_significant():
    y = np.arange(30) % 2
    X = np.random.default_rng(0).normal(size=(30, 5)) + 2 * y[:, None]
    result = compare_decoders({"single": DECODERS[0]}, X, y, [0] * 30, np.arange(30))
    assert result.scores["p_value"][0] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("decoder", [DECODERS[0], MultiStudyClassifier(n_steps=600)])
def test_p_values_hold_on_noise(decoder):
    rate = np.mean(noise_p_values(decoder, 60) <= 0.05)
    print(f"{decoder}: {rate:.3f}")
    assert rate < 0.075


def test_even_parcels_share_out_all_locations():
    parcels = even_parcels(np.indices((12, 12, 12)).reshape(3, -1).T * 3.0, 27).toarray()
    assert (parcels.sum(axis=0) == 1).all()
    assert 32 < parcels.sum(axis=1).min() <= parcels.sum(axis=1).max() < 128


def haxby_blocks(folder):
    """The mean of each block, in standard deviations of its run, with its label and run."""
    rows = []
    for run, path in enumerate(sorted(folder.glob("derivatives/**/*preproc_bold.nii.gz"))):
        data = nib.load(path).get_fdata()
        data = detrend(data.reshape(-1, data.shape[-1]).T, axis=0)
        data /= data.std(axis=0).clip(1e-6)
        (events,) = folder.glob(f"sub-*/func/{path.name.split('_desc')[0]}_events.tsv")
        times = 2.5 * np.arange(len(data))
        for name, block in pd.read_csv(events, sep="\t").groupby("trial_type"):
            start, end = block["onset"].min(), (block["onset"] + block["duration"]).max()
            rows.append((data[(start <= times) & (times < end)].mean(axis=0), name, run))
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.slow
def test_three_real_runs_gain_from_another_study_of_six(real_data):
    X, y, runs = haxby_blocks(real_data / "haxby")
    accuracies = []
    for shift in range(12):
        role = (runs + shift) % 12
        train, studies = role < 9, np.where((role >= 3) & (role < 9), "large", "small")
        known = X[train], y[train], studies[train], runs[train]
        accuracies.append([small_accuracy(d, [(known, (X[~train], y[~train]))]) for d in DECODERS])
    alone, shared, factored = np.mean(accuracies, axis=0).ravel()
    print(alone, shared, factored)
    assert shared > alone > 0.25


@pytest.mark.slow
def test_weighing_studies_by_size_lets_an_unrelated_one_crowd_out_a_small_one():
    pairs = [PlantedStudies(seed).pair(False, 5, 600) for seed in range(20, 26)]
    decoders = [*DECODERS[:2], MultiStudyClassifier(size_power=0.6)]
    alone, even, by_size = (small_accuracy(decoder, pairs) for decoder in decoders)
    print(alone.mean(), even.mean(), by_size.mean(), sem(even - alone))
    assert even.mean() > by_size.mean() + 2 * sem(even - by_size)
