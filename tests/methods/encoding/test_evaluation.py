from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.ndimage import gaussian_filter1d

from bidsapp.methods import encoding
from bidsapp.methods.encoding import LayerEncoder, Samples
from bidsapp.methods.encoding.samples import GAP, remove_run_offsets


def layered(n_samples=160, seed=0):
    """Three layers of a random network; ten voxels follow each, and ten nothing."""
    rng = np.random.default_rng(seed)
    layers, activity = {}, rng.normal(size=(n_samples, 12))
    for name in ("shallow", "middle", "deep"):
        layers[name] = activity
        activity = abs(activity @ rng.normal(size=(12, 12)) / 12**0.5) - 0.8
    signals = [rows @ rng.normal(size=(12, 10)) for rows in layers.values()]
    responses = np.hstack([*(s / s.std(axis=0) for s in signals), np.zeros((n_samples, 10))])
    responses += 0.5 * rng.normal(size=responses.shape)
    order = np.arange(n_samples)
    return Samples(layers, responses, order * 4 // n_samples, order * 4.0, order)


def test_voxels_select_the_layer_that_drives_them():
    samples = layered()
    scores = np.stack(list(encoding.evaluate(samples, LayerEncoder()).layer_r2.values()))
    np.testing.assert_array_equal(scores[:, :30].argmax(axis=0), np.repeat([0, 1, 2], 10))
    slopes = encoding.depth_slope(scores)
    np.testing.assert_allclose(slopes, np.polyfit([0, 0.5, 1], scores, 1)[0], atol=1e-9)
    assert (slopes[:10] < 0).all()
    assert (slopes[20:30] > 0).all()
    regions = sparse.csr_array(np.arange(40) // 10 == np.array([[0], [2], [7]]), dtype=float)
    means = encoding.fingerprints(scores, regions)
    np.testing.assert_allclose(means[:, 1], scores[:, 20:30].mean(axis=1))
    assert np.isnan(means[:, 2]).all()


def test_true_stimuli_are_identified_and_shuffled_ones_are_not():
    samples = layered()
    result = encoding.evaluate(samples, LayerEncoder())
    assert result.predictable[:30].all()
    assert not result.predictable[30:].any()
    assert min(fold.accuracy for fold in result.identifications) > 0.8
    assert {fold.chance for fold in result.identifications} == {1 / 40}
    assert encoding.identification_p_value(result.identifications) < 0.001

    shuffled = replace(samples, responses=np.random.default_rng(1).permutation(samples.responses))
    result = encoding.evaluate(shuffled, LayerEncoder())
    assert result.r2.mean() <= 0
    assert not result.predictable.any()
    assert encoding.identification_p_value(result.identifications) > 0.05


def test_remembering_a_repeated_stimulus_earns_nothing():
    rng = np.random.default_rng(0)
    stimuli = np.concatenate([rng.permutation(30) for _ in range(3)])
    responses = rng.normal(size=(30, 20))[stimuli] + 0.1 * rng.normal(size=(90, 20))
    layers = {"unrelated": rng.normal(size=(30, 200))[stimuli]}
    samples = Samples(layers, responses, np.arange(90) // 30, np.arange(90.0), stimuli)
    folds = samples.folds()
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(90))
    for train, test in folds:
        assert not set(samples.runs[train]) & set(samples.runs[test])
    assert len(set(zip(stimuli, samples.groups(), strict=True))) == 30
    assert encoding.evaluate(samples, LayerEncoder()).r2.mean() <= 0


def test_run_offsets_are_removed_only_as_far_as_they_exist():
    rng, runs = np.random.default_rng(0), np.repeat([0, 2, 5], [10, 20, 30])
    responses = rng.normal(3, 1, (60, 2000))
    responses[:, 0] = 7
    assert np.std(remove_run_offsets(responses, runs) - responses) < 0.03
    shifted = responses + 2 * rng.normal(size=(6, 2000))[runs]
    levelled = remove_run_offsets(shifted, runs)
    np.testing.assert_allclose(levelled.std(axis=0).mean(), 1, atol=0.03)
    for labels in (np.zeros(60), np.arange(60)):
        np.testing.assert_array_equal(remove_run_offsets(shifted, labels), shifted)


def test_one_run_is_cut_into_blocks_with_gaps():
    samples = replace(layered(), runs=np.zeros(160, int))
    for train, test in samples.folds():
        assert abs(samples.times[train, None] - samples.times[test]).min() > GAP
    with pytest.raises(ValueError, match="more distinct stimuli"):
        samples.take(np.arange(14)).folds()


def test_columns_in_any_unit_give_the_same_model():
    samples = layered()
    plain = {"columns": np.column_stack([samples.layers["shallow"], np.full(160, 0.1)])}
    scaled = {"columns": plain["columns"] * np.geomspace(1e-3, 1e4, 13)}
    first, second = (
        LayerEncoder(["columns"]).fit(layers, samples.responses).predict(layers)
        for layers in (plain, scaled)
    )
    np.testing.assert_allclose(first, second, atol=1e-8)


def test_the_contrast_of_classes_is_welchs_t():
    maps, inside = np.random.default_rng(0).normal(size=(9, 4)), np.arange(9) < 3
    expected = stats.ttest_ind(maps[inside], maps[~inside], equal_var=False).statistic
    np.testing.assert_allclose(encoding.class_contrast(maps, inside)[1], expected)


@pytest.mark.slow
def test_error_rates_on_autocorrelated_noise():
    rng, order = np.random.default_rng(0), np.arange(400)
    false, p_values, r2 = [], [], []
    for _ in range(200):
        features, noise = (
            gaussian_filter1d(rng.normal(size=(400, n)), 1.5, axis=0) for n in (20, 200)
        )
        samples = Samples({"a": features}, noise, order // 100, order * 2.0, order, serial=True)
        result = encoding.evaluate(samples, LayerEncoder())
        false.append(result.predictable.any())
        p_values.append(encoding.identification_p_value(result.identifications))
        r2.append(result.r2.mean())
    rates = np.mean(false), np.mean(np.array(p_values) <= 0.05)
    print(
        f"Any predictable voxel: {rates[0]}; identification p <= 0.05: {rates[1]}; R2 {max(r2):.4f}"
    )
    assert max(rates) <= 0.08
    assert max(r2) <= 0
