import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.methods.encoding import gabor_energy, lagged_features, motion_energy, pool_activations
from bidsapp.methods.encoding.features import LUMINANCE, thumbnails

POSITION = np.arange(96) / 96


def grating(cycles, angle=0.0, phase=0.0):
    along = np.cos(angle) * POSITION + np.sin(angle) * POSITION[:, None]
    return 0.5 + 0.4 * np.sin(2 * np.pi * (cycles * along + phase))


@pytest.mark.parametrize(("cycles", "orientation"), [(4, 0), (8, 2), (32, 5)])
def test_a_grating_excites_its_octave_and_orientation_in_any_phase(cycles, orientation):
    images = np.stack([grating(cycles, np.pi * orientation / 8, phase) for phase in (0, 0.25)])
    channels = {
        name: rows.reshape(2, 8, -1).mean(axis=2)
        for name, rows in gabor_energy(images).items()
        if name != LUMINANCE
    }
    assert max(channels, key=lambda name: channels[name].max()) == f"gabor{cycles}"
    energy = channels[f"gabor{cycles}"]
    assert list(energy.argmax(axis=1)) == [orientation] * 2
    # A complex filter passes half of the amplitude.
    np.testing.assert_allclose(energy[:, orientation] ** 2, 0.2, rtol=0.1)


def test_a_uniform_image_has_luminance_but_no_energy():
    layers = gabor_energy(np.full((1, 28, 40, 3), 255, np.uint8))
    assert list(layers) == ["gabor8", "gabor4", "gabor2", LUMINANCE]
    np.testing.assert_allclose(layers.pop(LUMINANCE), 0.5, atol=1e-5)
    np.testing.assert_allclose(np.hstack(list(layers.values())), 0, atol=1e-3)


def test_motion_energy_tells_direction_and_ignores_batches():
    def energy(hertz, n_batches=1):
        frames = np.stack([grating(8, phase=hertz * step / 16) for step in range(32)])
        layer = motion_energy(np.array_split(frames, n_batches), 16)["motion8"]
        assert len(layer) == 4
        return layer[1:3, : 5 * 4 * 64].reshape(2, 5, 4, 64).mean(axis=(0, 3))[:, 0]

    assert {energy(hertz).argmax() for hertz in (0, -2, 2, -4, 4)} == set(range(5))
    np.testing.assert_allclose(energy(2, n_batches=5), energy(2), atol=1e-5)


@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 20), st.integers(40, 3000))
def test_pooling_keeps_to_the_limit_and_to_each_channel(n_channels, height, width, limit):
    activations = np.ones((2, n_channels, height, width)) * np.arange(n_channels)[:, None, None]
    pooled = pool_activations(activations, limit)
    assert pooled.shape[1] <= limit
    expected = np.repeat(np.arange(n_channels), pooled.shape[1] // n_channels)
    np.testing.assert_allclose(pooled[0], expected, rtol=1e-5)


def test_thumbnails_are_block_means():
    images = np.random.default_rng(0).random((2, 12, 6))
    expected = images.reshape(2, 3, 4, 3, 2).mean(axis=(2, 4)).reshape(2, -1)
    np.testing.assert_allclose(thumbnails(images, 3), expected, rtol=1e-5)


@given(st.lists(st.tuples(st.integers(-40, 120), st.integers(0, 30)), min_size=1, max_size=8))
def test_lagged_features_equal_averaging_on_a_fine_clock(events):
    onsets, durations = np.array(events).T / 4
    values, times = np.arange(1.0, len(events) + 1)[:, None], np.arange(12) * 1.5
    clock = np.arange(-20, 40, 0.25) + 0.125
    signal = ((clock[:, None] > onsets) & (clock[:, None] < onsets + durations)) @ values[:, 0]
    expected = [[signal[abs(clock - t + lag) < 1].mean() for lag in (2, 5)] for t in times]
    found = lagged_features(values, onsets, durations, times, (2, 5))
    np.testing.assert_allclose(found, expected, atol=1e-5)
