import numpy as np
import pytest
from scipy import stats

from bidsapp.methods.transport import Barycenter, compare_averages, roughness
from bidsapp.methods.transport.comparison import focus_size, one_sample_t
from tests.benchmarks.transport_scenarios import box, focus

pytestmark = pytest.mark.filterwarnings("error")

PLANE = box((30, 20, 1))
NOISE = np.random.default_rng(0).normal(size=(8, PLANE.size))
SIGNAL = 9 * focus(PLANE, [21, 30, 0]) - 6 * focus(PLANE, [66, 27, 0])


def test_t_leaves_out_what_is_not_covered_and_is_zero_without_variance():
    maps, counted = NOISE[:, :6].copy(), NOISE[:, 6:12] > -0.8
    maps[:, 0], counted[:, 1], counted[1:, 2] = 0.1, False, False
    expected = stats.ttest_1samp(np.where(counted, maps, np.nan)[:, 3:], 0, nan_policy="omit")
    np.testing.assert_allclose(one_sample_t(maps, counted), [0, 0, 0, *expected.statistic])


def test_roughness_of_a_point_counts_its_neighbours():
    assert roughness(5 * np.eye(27)[13], box((3, 3, 3))) == pytest.approx(6**0.5)


def test_the_focus_size_counts_only_what_joins_the_extreme():
    assert focus_size(np.array([5, 5, 5, -4, -8, -5, -1, -7]), box((8, 1, 1))) == 2


def test_maps_scores_and_peaks():
    maps, weights, model = SIGNAL + NOISE / 5, np.arange(8), Barycenter(PLANE)
    comparison = compare_averages(model, maps, sample_weight=weights, fwhm=6)
    mean = np.average(maps, axis=0, weights=weights)
    expected = {
        "barycenter": Barycenter(PLANE).fit(maps, sample_weight=weights).barycenter_,
        "mean": mean,
        "smoothed_mean": PLANE.smooth(mean, 6),
        "t": stats.ttest_1samp(maps[1:], 0).statistic,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(comparison.maps[name], values, atol=1e-9)
        assert comparison.scores.loc[name, "minimum"] == pytest.approx(values.min())
    assert comparison.scores.loc["subjects", "maximum"] == pytest.approx(maps[1:].max(1).mean())
    assert comparison.scores["split_half"][:3].min() > 0.95
    peaks = comparison.peaks(2)
    assert peaks[["x", "y"]].to_numpy().tolist() == [[21, 30], [66, 27]]
    np.testing.assert_allclose(peaks["mean"], [mean.max(), mean.min()])


def test_halves_of_noise_do_not_agree():
    scores = compare_averages(Barycenter(PLANE), NOISE).scores
    assert scores["split_half"][:4].abs().max(skipna=False) < 0.3


def test_three_subjects_are_not_split_and_empty_maps_have_no_peaks():
    assert compare_averages(Barycenter(PLANE), NOISE[:3]).scores["split_half"].isna().all()
    assert compare_averages(Barycenter(PLANE), 0 * NOISE).peaks().empty
