"""The default on narrow foci and in noise, against what was planted."""

import numpy as np
import pytest

from bidsapp.methods.transport import Barycenter
from bidsapp.methods.transport.foci import NoiseFloor, focus_width
from tests.benchmarks.transport_scenarios import (
    box,
    faces,
    focus,
    planted_group,
    sphere,
    unit_noise,
    without_effect,
)

pytestmark = pytest.mark.filterwarnings("error")

BOX = box((16, 16, 16), 4)
NOISE = unit_noise(BOX, 12, 8, np.random.default_rng(0))


@pytest.mark.parametrize("settings", [{"jitter": 4}, {"voxel": None}], ids=["volume", "mesh"])
def test_narrow_foci_keep_their_peak(settings):
    domain, maps, ideal = planted_group(0, sigma=3, **settings)
    assert 0.9 < Barycenter(domain).fit(maps).barycenter_.max() / ideal.max() < 1


@pytest.mark.parametrize(
    ("fwhm", "lowest"), [(0, -np.inf), (8, 0)], ids=["white", "positive parts of smooth"]
)
def test_foci_in_noise_keep_their_peak_and_mass(fwhm, lowest):
    peaks = []
    # Noise scatters one group's peak by about 7%.
    for seed in range(5):
        domain, maps, ideal = planted_group(seed, voxel=4, noise=0.1, fwhm=fwhm)
        maps = np.maximum(maps, lowest)
        found = Barycenter(domain).fit(maps).barycenter_
        assert found.sum() == pytest.approx(maps.sum(axis=1).mean())
        peaks.append([ideal.max(), found.max(), maps.max(axis=1).mean()])
    planted, kept, own = np.mean(peaks, axis=0)
    assert 0.9 * planted < kept < own


@pytest.mark.parametrize("offset", [-0.3, 0.2])
def test_an_offset_is_no_noise(offset):
    domain, maps, ideal = planted_group(0, voxel=4)
    found = Barycenter(domain).fit(maps + offset).barycenter_ - offset
    assert 0.9 < found.max() / ideal.max() < 1


def test_positive_maps_with_dips_give_a_positive_barycenter():
    domain, maps, _ = planted_group(0, voxel=4)
    assert Barycenter(domain).fit(np.maximum(0.5 - maps, 0.01)).barycenter_.min() > 0


def test_specks_of_noise_do_not_lower_the_blur():
    maps = np.random.default_rng(0).normal(size=(8, BOX.size))
    assert Barycenter(BOX).fit(maps).blur_ == 4


def test_noise_that_is_stronger_in_one_place_makes_no_focus_there():
    maps = NOISE * (1 + 2 * focus(BOX, [30, 30, 30], 10))
    model, mean = Barycenter(BOX).fit(maps), maps.mean(axis=0)
    assert abs(model.barycenter_).max() < 1.1 * abs(mean).max()
    assert np.corrcoef(model.barycenter_, mean)[0, 1] > 0.95
    assert model.transported_ < 0.05


def test_the_noise_level_is_that_of_signed_maps_and_of_their_parts_and_zero_once_thresholded():
    maps = np.random.default_rng(0).normal(0, 3, (3, BOX.size))
    maps[1], maps[2] = np.maximum(maps[1], 0), maps[2] * (abs(maps[2]) > 6)
    floor = NoiseFloor.measure(maps, np.ones(3) / 3, BOX, 2)
    np.testing.assert_allclose(floor.of_maps, [6, 6, 0], rtol=0.06)


@pytest.mark.parametrize("sigma", [3, 7])
@pytest.mark.parametrize("domain", [box((20, 20, 15), (2.5, 3, 4)), sphere(2000, 30.0)])
def test_the_width_of_a_gaussian_is_its_sigma(domain, sigma):
    centre = min(domain.coordinates, key=lambda point: np.linalg.norm(point - [25, 30, 30]))
    foci = 1e-100 * focus(domain, centre + 0.7, sigma)[None]
    assert focus_width(foci, np.ones(1), domain) == pytest.approx(sigma, rel=0.1)


def test_units_signs_and_subjects_without_weight_change_nothing():
    maps = NOISE + 8 * focus(BOX, [30, 30, 30])
    expected = Barycenter(BOX).fit(maps[:4]).barycenter_
    maps[4] *= 1e3
    found = Barycenter(BOX).fit(-1e-40 * maps[:5], sample_weight=[2, 2, 2, 2, 0]).barycenter_
    np.testing.assert_allclose(-1e40 * found, expected, atol=1e-6)


@pytest.mark.parametrize("level", [0, 3])
def test_flat_maps_come_back_exactly(level):
    model = Barycenter(BOX).fit(np.full((2, BOX.size), level))
    assert (set(model.barycenter_), model.transported_) == ({level}, 0)


@pytest.mark.parametrize("variant", [{"sharpen": False}, {"method": "debiased"}])
def test_published_variants_transport_everything(variant):
    model = Barycenter(BOX, tol=0.5, **variant).fit(NOISE[:2])
    assert (model.transported_, model.blur_) == (pytest.approx(1), 4)


@pytest.mark.slow
def test_real_noise_is_not_amplified(real_data):
    domain, maps = faces(real_data)
    maps = without_effect(maps)
    assert Barycenter(domain).fit(maps).barycenter_.std() < 1.1 * maps.mean(axis=0).std()
