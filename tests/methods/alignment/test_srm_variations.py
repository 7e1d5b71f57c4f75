import numpy as np
import pytest
from scipy.linalg import subspace_angles

from bidsapp.methods.alignment import (
    KernelSharedResponseModel,
    RobustSharedResponseModel,
    SemiSupervisedSharedResponseModel,
    SharedResponseModel,
    match_segments,
    predict_semi_supervised,
    score_alignment,
    zscore,
)
from tests.benchmarks.alignment_scenarios import film


def never_falls(objective):
    return np.diff(objective).min() > -1e-5 * abs(objective[0]) and objective[-1] > objective[0]


def test_the_robust_model_sets_spikes_aside():
    rng = np.random.default_rng(0)
    response = 4 * rng.normal(size=(120, 3))
    maps = np.linalg.qr(rng.normal(size=(4, 40, 3)))[0]
    spikes = 25.0 * (rng.random((4, 120, 40)) < 0.01)
    series = list(response @ maps.mT + 0.2 * rng.normal(size=spikes.shape) + spikes)
    plain = SharedResponseModel(3, model="deterministic", projection="orthonormal").fit(series[:3])
    robust = RobustSharedResponseModel(3, 30).fit(series[:3])
    for number in (0, 3):
        if number == 3:
            plain.add_subjects(series[3:]), robust.add_subjects(series[3:])
        errors = [subspace_angles(m.maps_[number], maps[number]).max() for m in (robust, plain)]
        assert errors[0] < errors[1] / 3
    np.testing.assert_array_equal(robust.sparse_response(series)[0] > 10, spikes[0] > 0)
    assert never_falls(robust.objective_)
    assert np.corrcoef(np.reshape(robust.transform(series), (4, -1))).min() > 0.98


def test_a_wide_kernel_is_the_linear_model(device):
    series = film(3, 70, 90, n_components=3, signal=4)
    train, test = [x[:60] for x in series], [x[60:] for x in series]
    linear = SharedResponseModel(3, model="deterministic", projection="orthonormal")
    kernel = KernelSharedResponseModel(3, width=300, projection="orthonormal", device=device)
    found, expected = (
        model.fit(train[:2]).add_subjects(train[2:]).transform(test) for model in (kernel, linear)
    )
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_kernel_aligns_what_no_linear_map_can():
    rng = np.random.default_rng(0)
    response = rng.uniform(0.2, 2, (400, 2))
    # Each volume has a sign of the subject's own, so all linear relations vanish.
    signed = [response * rng.choice([-1, 1], (400, 1)) for _ in range(3)]
    train, test = [x[:300] for x in signed], [x[300:] for x in signed]
    kernel = KernelSharedResponseModel(5, width=0.4).fit(train)
    assert match_segments(kernel.transform(test)).mean() > 0.7
    assert match_segments(SharedResponseModel(2).fit(train).transform(test)).mean() < 0.1


def test_labels_steer_a_space_that_the_film_leaves_uncertain():
    rng = np.random.default_rng(0)
    maps = np.linalg.qr(rng.normal(size=(4, 60, 3)))[0].mT
    series = list(1.2 * rng.normal(size=(40, 3)) @ maps + rng.normal(size=(4, 40, 60)))
    labels = np.arange(180) % 3
    samples = 2.5 * (np.eye(3)[labels] - 1 / 3) @ maps + rng.normal(size=(4, 180, 60))
    labelled, accuracy = [(x[:90], labels[:90]) for x in samples], []
    for supervision in (1e-6, 5):
        model = SemiSupervisedSharedResponseModel(3, supervision=supervision)
        predicted = model.fit(series, labelled=labelled).predict(samples[:, 90:])
        accuracy.append(np.mean(np.array(predicted) == labels[90:]))
    assert accuracy[1] > accuracy[0] + 0.1
    assert never_falls(model.objective_)
    np.testing.assert_allclose(model.maps_[0].T @ model.maps_[0], np.eye(3), atol=1e-4)


def test_a_subjects_own_labels_never_shape_its_predictions():
    rng, series = np.random.default_rng(0), film(3, 30, 40, n_components=3, signal=3)
    labelled = [(zscore(rng.normal(size=(20, 30))), np.arange(20) % 2) for _ in range(2)]
    flipped = [(labelled[0][0], 1 - labelled[0][1]), labelled[1]]
    model = SemiSupervisedSharedResponseModel(3, 2, supervision=5)
    first, second = (
        predict_semi_supervised(model, series, [*x, None]) for x in (labelled, flipped)
    )
    np.testing.assert_array_equal(first[0], second[0])
    assert (first[1] != second[1]).any()


@pytest.mark.parametrize(
    "model",
    [RobustSharedResponseModel, SemiSupervisedSharedResponseModel, KernelSharedResponseModel],
)
def test_every_variation_is_scored_on_held_out_time_and_subjects(model):
    series = film(4, (30, 40, 110, 50), 100, n_components=4, signal=5)
    scores = score_alignment(model(4, 3), [*series[:3], series[3][::-1]])
    accuracy = scores[["matching_accuracy", "new_subject_accuracy"]].to_numpy()
    assert accuracy[:3].min() > 0.5 > 0.15 > accuracy[3].max()
