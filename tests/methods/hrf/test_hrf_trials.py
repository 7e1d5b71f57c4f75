import numpy as np
import pandas as pd
import pytest

from bidsapp.methods.hrf import TIMES, TrialResponses, design_matrix
from tests.methods.hrf.planted import noise, random_events, study, task_signal


def test_each_trial_is_fitted_against_the_sum_of_the_others():
    runs, events = study(np.random.default_rng(0), {"a": 8.0, "b": 4.0}, np.full(50, 4.0), 2, 60)
    model = TrialResponses(2.0, high_pass=None).fit(runs, events)
    assert TIMES[model.hrf_.argmax()] == pytest.approx(4, abs=0.2)
    expected = []
    for run, table in zip(runs, events, strict=True):
        for trial in table.index:
            split = table.assign(trial_type=np.where(table.index == trial, "own", "rest"))
            design = design_matrix(split, 60, 2.0, hrf=model.hrf_).assign(intercept=1)
            expected.append(np.linalg.lstsq(design, run)[0][0])
    np.testing.assert_allclose(model.transform(runs, events), expected, atol=1e-3)


@pytest.mark.parametrize("voxelwise", [False, True])
def test_labels_are_never_read(voxelwise):
    runs, (events,) = study(np.random.default_rng(0), {"a": 8.0, "b": 2.0}, np.full(50, 4.0))
    first, second = (
        TrialResponses(2.0, voxelwise=voxelwise).fit(runs, [table]).transform(runs, [table])
        for table in (events, events.drop(columns="trial_type"))
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("peaks", "worse", "better"),
    [([3.5], {"basis": "canonical"}, {}), ([4.0, 6.5], {}, {"voxelwise": True})],
)
def test_the_better_the_hrf_the_better_the_amplitudes(peaks, worse, better):
    rng = np.random.default_rng(0)
    events = random_events(rng, 320, spacing=10)
    events["trial_type"], amplitudes = events.index, rng.normal(60, 20, (len(events), 90))
    signal = task_signal(events, 160, 2.0, dict(enumerate(amplitudes)), np.resize(peaks, 90))
    data = [signal + noise(rng, 160, 90)], [events]
    first, second = (
        np.std(TrialResponses(2.0, **options).fit(*data).transform(*data) - amplitudes)
        for options in (worse, better)
    )
    assert second < 0.9 * first


def test_a_censored_trial_has_no_map_and_a_lone_one_has():
    runs = list(np.random.default_rng(0).normal(size=(3, 100, 5)))
    events = [pd.DataFrame({"onset": onsets}) for onsets in ([10.0, 60, 140, 199], [], [30.0])]
    confounds = [np.eye(100)[:, 29:45], None, None]
    maps = TrialResponses(2.0).fit(runs, events, confounds).transform(runs, events, confounds)
    assert np.isnan(maps).mean(axis=1).tolist() == [0, 1, 0, 1, 0]
