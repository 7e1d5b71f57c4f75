import numpy as np
import pytest
from scipy.signal import lfilter

from bidsapp.methods.alignment import (
    SearchlightSharedResponse,
    SharedResponseModel,
    match_segments,
    score_added,
    score_alignment,
    score_anatomy,
    zscore,
)
from bidsapp.methods.alignment.halves import halve
from bidsapp.methods.alignment.matching import Products
from bidsapp.methods.alignment.searchlight import cut_patches
from tests.benchmarks.alignment_scenarios import brainiak_matching, film, shared_courses, sherlock
from tests.benchmarks.transport_scenarios import box, sphere
from tests.methods.alignment import textbook


def slow_noise(rng, n_subjects, n_volumes, n_voxels):
    white = rng.normal(size=(n_subjects, n_volumes, n_voxels))
    return list(zscore(lfilter([1], [1, -0.5], white, axis=1)))


@pytest.mark.parametrize("window", [1, 6])
def test_both_matchers_agree_with_the_definition(window):
    rng = np.random.default_rng(0)
    projected = zscore(shared_courses(70, 5, rng) + rng.normal(size=(3, 70, 5)))
    expected = textbook.match(projected, window)
    assert 0.03 < expected.mean() < 0.9
    np.testing.assert_allclose(match_segments(projected, window), expected)
    products = Products.of(projected[0], projected[1:].sum(axis=0))
    assert products.accuracy_by_shift(window)[0] == pytest.approx(expected[0])


def test_a_window_that_comes_twice_is_no_hit():
    courses = np.tile(np.random.default_rng(0).normal(size=(40, 4)), (2, 1))
    assert match_segments([courses] * 2) == pytest.approx([5 / 75] * 2)


def test_a_flat_series_matches_nothing():
    assert not match_segments(np.ones((2, 30, 3))).any()


def test_chance_on_white_series_is_one_over_the_candidates_even_if_they_match():
    white = np.random.default_rng(0).normal(size=(300, 20))
    assert Products.of(white, white).chance(6) == pytest.approx(1 / (295 - 10), rel=0.1)


def test_halves_that_are_too_short_are_refused():
    with pytest.raises(ValueError, match="needs 17 held-out"):
        score_alignment(SharedResponseModel(2), film(2, 10, 32))


def test_time_is_cut_between_runs_or_else_with_a_gap():
    assert halve([50, 40, 30], 6).folds[0] == (slice(0, 50), slice(50, 120))
    assert halve([100], 6).folds == ((slice(0, 44), slice(50, 100)), (slice(56, 100), slice(0, 50)))


def test_scores_are_those_of_separate_fits_on_each_half():
    series = film(4, (40, 130, 50, 200), 120, n_components=4, signal=2.5)
    model = SharedResponseModel(4)
    scores = score_alignment(model, series, run_lengths=[60, 60])
    runs = [[zscore(x[rows]) for x in series] for rows in (np.s_[:60], np.s_[60:])]
    expected = [textbook.match(model.fit(a).transform(b)) for a, b in (runs, runs[::-1])]
    np.testing.assert_allclose(scores["matching_accuracy"], np.mean(expected, axis=0), atol=0.02)
    assert scores["new_subject_accuracy"].min() > 5 * scores["chance"][0]
    assert scores["p_value"].max() < 0.05


def test_anatomy_is_matching_on_the_voxels():
    rng = np.random.default_rng(0)
    series = shared_courses(80, 8, rng) + 2 * rng.normal(size=(3, 80, 8))
    expected = (textbook.match(series[:, :40]) + textbook.match(series[:, 40:])) / 2
    np.testing.assert_allclose(score_anatomy(series), expected)


def test_only_a_time_locked_newcomer_scores():
    series = film(5, 40, 160, n_components=4, signal=4)
    model = SharedResponseModel(4).fit(series[:4])
    scores = score_added(model, [series[4], series[4][::-1]])
    assert scores["matching_accuracy"][0] > 0.8 > 0.1 > scores["matching_accuracy"][1]


@pytest.mark.parametrize("n_datasets", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_independent_noise_matches_at_chance(n_datasets):
    rng, means = np.random.default_rng(0), []
    for _ in range(n_datasets):
        scores = score_alignment(SharedResponseModel(10), slow_noise(rng, 4, 160, 100))
        means.append(scores.assign(p_value=scores["p_value"] <= 0.05).mean())
    print(sum(means) / n_datasets)
    for name in ("matching_accuracy", "new_subject_accuracy"):
        values = [each[name] - each["chance"] for each in means]
        assert abs(np.mean(values)) < 3 * np.std(values) / n_datasets**0.5
    assert np.mean([each["p_value"] for each in means]) < 0.05 + 2 * (0.05 / 2 / n_datasets) ** 0.5


@pytest.mark.slow
def test_the_default_beats_brainiak_on_sherlock(real_data):
    pytest.importorskip("brainiak")
    runs = sherlock(real_data)
    folds = runs, runs[::-1]
    ours = np.mean([textbook.match(SharedResponseModel().fit(a).transform(b)) for a, b in folds])
    assert ours >= 1.15 * np.mean([brainiak_matching(*fold) for fold in folds])


@pytest.mark.parametrize("domain", [box((12, 3, 3)), sphere(110, 12.0)], ids=["volume", "mesh"])
def test_searchlights_find_where_the_response_is_shared(domain):
    rng, x = np.random.default_rng(0), domain.coordinates[:, 0]
    courses, inside = shared_courses(120, 3, rng), x < x.min() + 9
    series = slow_noise(rng, 4, 120, domain.size)
    for own in series:
        own[:, inside] += courses @ rng.normal(size=(3, inside.sum()))
    warm, cold = (
        SearchlightSharedResponse(domain, 3, radius=6, n_warm_iter=n).fit(series) for n in (2, 0)
    )
    assert warm.accuracy_[x < x.min() + 5].min() > 0.6
    assert warm.accuracy_[x > x.min() + 17].mean() == pytest.approx(warm.chance_, rel=0.5)
    assert abs(warm.accuracy_ - cold.accuracy_).mean() < 0.03


def test_default_searchlights_are_cubes_of_five():
    domain = box((6, 6, 9))
    found = {
        centre: set(around)
        for patch in cut_patches(domain, None)
        for centre, around in zip(*patch, strict=True)
    }
    assert len(found) == domain.size
    for centre, around in found.items():
        distance = abs(domain.coordinates - domain.coordinates[centre]).max(axis=1)
        assert around == set(np.flatnonzero(distance <= 6))
