import io
import pickle
import weakref
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import polar

from bidsapp.methods.alignment import SharedResponseModel, match_segments, zscore
from bidsapp.methods.alignment import series as reading
from tests.benchmarks.alignment_scenarios import film, shared_courses
from tests.methods.alignment import textbook

WIDTHS = (30, 150, 40, 200, 120)


@pytest.fixture(scope="module")
def halves():
    series = film(5, WIDTHS, 200, n_components=5, signal=4)
    return [x[:100] for x in series], [x[100:] for x in series]


def test_maps_are_orthonormal_under_either_projection(halves):
    train, test = halves
    for projection in ("ridge", "orthonormal"):
        model = SharedResponseModel(5, projection=projection).fit(train)
        for x, maps in zip(textbook.centred(train), model.maps_, strict=True):
            np.testing.assert_allclose(maps, polar(x.T @ model.shared_response_)[0], atol=1e-3)
    expected = (test[1] - train[1].mean(axis=0)) @ model.maps_[1]
    np.testing.assert_allclose(model.transform([test[1]], [1])[0], expected, atol=1e-4)


def test_the_default_projection_overcomes_structured_noise():
    rng = np.random.default_rng(0)
    courses = shared_courses(400, 4, rng)
    series = [
        zscore(
            courses @ rng.normal(size=(4, 30))
            + rng.normal(size=(400, 15)) @ rng.normal(size=(15, 30))
            + rng.normal(size=(400, 30))
        )
        for _ in range(4)
    ]
    accuracy = {}
    for projection in ("auto", "orthonormal"):
        model = SharedResponseModel(4, projection=projection).fit([x[:300] for x in series])
        accuracy[projection] = match_segments(model.transform([x[300:] for x in series])).mean()
    assert accuracy["auto"] > accuracy["orthonormal"] + 0.3


def test_validation_finds_about_the_planted_dimension():
    model = SharedResponseModel(None).fit(film(6, 60, 300, n_components=10, signal=3))
    curve = model.component_curve_.to_frame().set_index("n_components")["matching_accuracy"]
    assert model.n_components_ in (10, 20)
    assert curve[10] > curve[2] + 0.1


@pytest.mark.parametrize("projection", ["ridge", "orthonormal"])
def test_a_new_subject_joins_a_saved_model(halves, projection):
    train, test = halves
    model = SharedResponseModel(5, projection=projection).fit(train[:3])
    np.savez(file := io.BytesIO(), **model.to_arrays())
    loaded = SharedResponseModel.from_arrays(np.load(io.BytesIO(file.getvalue())))
    projected = loaded.add_subjects(train[3:]).transform(test)
    np.testing.assert_array_equal(projected[:3], model.transform(test[:3]))
    assert match_segments(projected)[3:].min() > 0.8
    with pytest.raises(ValueError, match="50 volumes where 100"):
        loaded.add_subjects([train[3][:50]])


def test_denoising_splitting_and_transfer_recover_what_was_planted():
    rng = np.random.default_rng(0)
    response = textbook.centred([10 * rng.normal(size=(300, 3))])[0]
    maps = [np.linalg.qr(rng.normal(size=(v, 3)))[0] for v in (50, 320, 80)]
    noise = [rng.normal(size=(300, len(w))) for w in maps]
    series = [response @ w.T + own for w, own in zip(maps, noise, strict=True)]
    model = SharedResponseModel(3, projection="ridge").fit(series)
    signal = response @ maps[1].T
    assert np.std(model.denoise(series)[1] - signal) < 0.2
    assert np.std(model.inverse_transform(model.transform(series))[1] - signal) < 0.2
    assert np.std(model.individual_response(series)[1] - noise[1]) < 0.2
    moved = model.transfer(maps[0] @ [1, -2, 0.5], 0, 1)
    assert np.corrcoef(moved, maps[1] @ [1, -2, 0.5])[0, 1] > 0.98


def test_phases_travel_around_the_circle():
    rng = np.random.default_rng(0)
    phases = rng.uniform(-np.pi, np.pi, 60)
    clock, order = rng.uniform(0, 2 * np.pi, (100, 1)), rng.permutation(60)
    series = [np.cos(clock - phases), np.cos(clock - phases[order])]
    moved = SharedResponseModel(2).fit(series).transfer(phases, 0, 1, phase=True)
    assert abs(np.angle(np.exp(1j * (moved - phases[order])))).max() < 1e-2


def test_blocks_offsets_and_devices_change_nothing(halves, device, monkeypatch):
    train, test = halves
    expected = SharedResponseModel(5).fit(train).transform(test)
    monkeypatch.setattr(reading, "BLOCK_VALUES", 1)
    monkeypatch.setattr(reading, "MIN_BLOCK_WIDTH", 64)
    model = SharedResponseModel(5, device=device).fit([1e4 + x.astype(float) for x in train])
    found = model.transform([1e4 + x.astype(float) for x in test])
    np.testing.assert_allclose(found, expected, atol=1e-2)


def test_a_lazy_sequence_is_held_one_subject_at_a_time(halves):
    alive, counts = [], []

    class Lazy(Sequence):
        def __len__(self):
            return len(WIDTHS)

        def __getitem__(self, number):
            counts.append(sum(each() is not None for each in alive))
            alive.append(weakref.ref(series := halves[0][number].copy()))
            return series

    found = SharedResponseModel(5).fit(Lazy()).transform(halves[1])
    assert max(counts) == 0
    assert len(counts) <= 2 * len(WIDTHS)
    np.testing.assert_array_equal(found, SharedResponseModel(5).fit(halves[0]).transform(halves[1]))


def test_work_can_be_sent_to_other_processes(halves):
    def remote(function, items):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(x))) for x in items]

    found, expected = (SharedResponseModel(None).fit(halves[0], mapper=m) for m in (remote, map))
    np.testing.assert_array_equal(found.shared_response_, expected.shared_response_)


def test_maps_are_never_computed_from_a_changed_series(halves):
    train = [x.copy() for x in halves[0]]
    model = SharedResponseModel(5, projection="ridge").fit(train)
    train[0] *= -1
    with pytest.raises(ValueError, match="has changed since the fit"):
        model.maps_[0]


def test_too_many_components_are_lowered_aloud(halves):
    with pytest.warns(UserWarning, match="the model has 30"):
        assert SharedResponseModel().fit(halves[0]).transform(halves[1])[0].shape == (100, 30)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], "at least two subjects"),
        ([np.eye(99)], "Subject 1 has 99 volumes"),
        ([np.full((100, 9), np.nan)], "subject 1 has NaN"),
        ([np.full((100, 9), 0.1)], "subject 1 is constant"),
        ([np.ones(100)], "item 1 has shape"),
    ],
)
def test_bad_series_are_named(halves, second, message):
    with pytest.raises(ValueError, match=message):
        SharedResponseModel(2).fit([halves[0][0], *second])


def test_data_frames_are_read_like_arrays(halves):
    train, frames = halves[0], [pd.DataFrame(x) for x in halves[0]]
    expected = SharedResponseModel(5).fit(train).transform(train)
    found = SharedResponseModel(5).fit(frames).transform(frames)
    np.testing.assert_allclose(found, expected, atol=1e-2)
