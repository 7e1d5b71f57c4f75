from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bidsapp.methods.transport import Barycenter, roughness, solver
from bidsapp.methods.transport.barycenter import make_cost
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.geometry import Mesh
from tests.benchmarks.transport_scenarios import (
    box,
    ellipsoid,
    focus,
    jittered_foci,
    noisy_maps,
    positive_faces,
    sphere,
)

pytestmark = pytest.mark.filterwarnings("error")

SMALL = box((6, 5, 4))
MAPS = noisy_maps(SMALL, 4) - 6
LINE = box((50, 1, 1))


def average(domain, maps, weights=None, **parameters):
    return Barycenter(domain, **parameters).fit(maps, sample_weight=weights).barycenter_


def foci_at(*positions):
    return np.stack([focus(LINE, [position, 0, 0]) for position in positions])


@pytest.mark.parametrize("voxel_size", [(3, 3, 3), (2.5, 3, 4)])
@pytest.mark.parametrize("seed", [0, 1])
def test_jittered_foci_keep_their_peak_and_mass(voxel_size, seed):
    domain = box([int(66 / size) for size in voxel_size], voxel_size)
    maps = jittered_foci(domain, seed=seed)
    found, peak = average(domain, maps), maps.max(axis=1).mean()
    assert found.max() > 0.9 * peak
    assert maps.mean(axis=0).max() < 0.4 * peak
    assert found.sum() == pytest.approx(maps.sum(axis=1).mean())


@pytest.mark.parametrize("p", [1, 2])
def test_flat_maps_stay_flat_at_the_edge_of_a_mask_and_on_an_uneven_mesh(p):
    points = np.random.default_rng(0).uniform(0, 1, (150, 2)) ** 2 * 40
    uneven = Domain.from_mesh(np.pad(points, ((0, 0), (0, 1))), Delaunay(points).simplices)
    for domain in (ellipsoid(300, 3.0), uneven):
        np.testing.assert_allclose(average(domain, np.ones((2, domain.size)), p=p), 1, atol=0.02)


def test_weights_move_the_focus_and_equal_repeats():
    weighted = average(LINE, foci_at(60, 72), [1, 3], tol=1e-6)
    assert weighted.argmax() * 3 == 69
    repeated = average(LINE, foci_at(60, 72, 72, 72, 9), [1, 1, 1, 1, 0], tol=1e-6)
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


def test_power_one_follows_the_majority():
    maps = foci_at(60, 60, 78)
    assert [average(LINE, maps, p=p).argmax() * 3 for p in (1, 2)] == [60, 66]


def test_foci_beyond_reach_stay_apart():
    maps = foci_at(30, 120)
    assert average(LINE, maps)[20:31].max() < 0.01
    assert average(LINE, maps, reach=80).argmax() * 3 == 75


def test_signs_are_averaged_apart_in_the_units_of_the_maps():
    parts = [average(SMALL, np.maximum(sign * MAPS, 0)) for sign in (1, -1)]
    assert min(part.sum() for part in parts) > 0
    for scale in (1e-12, -1e9):
        np.testing.assert_allclose(average(SMALL, scale * MAPS) / scale, parts[0] - parts[1])


def test_the_threshold_drops_small_values():
    kept = np.where(abs(MAPS) < 2, 0, MAPS)
    np.testing.assert_array_equal(average(SMALL, MAPS, threshold=2), average(SMALL, kept))
    assert not average(SMALL, MAPS, threshold=1e3).any()


@given(
    seed=st.integers(0, 1000),
    method=st.sampled_from(["kantorovich", "debiased"]),
    blur=st.sampled_from([0.5, 2, 30]),
    density=st.sampled_from([0.05, 0.3, 1]),
)
def test_sparse_and_empty_maps_of_any_size_keep_the_mean_mass(seed, method, blur, density):
    rng = np.random.default_rng(seed)
    domain = box((12, 1, 1)).restrict(np.arange(12) % 5 != 3)
    maps = rng.random((3, 10)) * (rng.random((3, 10)) < density) * rng.lognormal(0, 3, (3, 1))
    found = average(domain, maps, method=method, blur=blur, reach=3 * blur + 3, tol=0.01)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(maps.sum(axis=1).mean())


def test_a_tiny_blur_moves_points_to_their_midpoint():
    points = np.eye(9)[[1, 7]]
    np.testing.assert_allclose(average(box((9, 1, 1)), points, blur=0.2), np.eye(9)[4], atol=1e-3)


def test_mass_follows_the_surface_and_does_not_cross_a_sulcus():
    along, across = np.indices((41, 2)).reshape(2, -1)
    vertices = np.column_stack([3 * abs(along - 20), 3 * across, np.sign(along - 20) / 2])
    fold = Domain.from_mesh(vertices, [[k, k + 1, k + 2] for k in range(80)])
    # The two banks are 1 mm apart in space, and 30 mm along the surface.
    maps = [np.exp(-((along - centre) ** 2) / 4) for centre in (15, 25)]
    found = average(fold, maps, reach=30)
    assert along[found.argmax()] == 20
    assert found.max() > 0.9


def test_each_part_of_grayordinates_is_averaged_alone():
    left = sphere(80, 8.0).parts[0].restrict(np.arange(80) > 9)
    parts = left, replace(left, hemisphere="R"), SMALL.parts[0], left.restrict(np.zeros(70, bool))
    domain = Domain(parts)
    maps = np.random.default_rng(0).normal(size=(3, domain.size))
    found = average(domain, maps, blur=4)
    for part, columns in zip(parts[:3], domain.slices, strict=False):
        alone = average(Domain((part,)), maps[:, columns], blur=4)
        np.testing.assert_array_equal(found[columns], alone)


def test_it_says_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2"):
        model = Barycenter(SMALL, max_iter=2).fit(MAPS)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert np.isfinite(model.barycenter_).all()


def test_the_default_tolerance_is_near_the_optimum():
    exact = average(SMALL, MAPS, tol=1e-7)
    assert np.linalg.norm(average(SMALL, MAPS) - exact) < 0.01 * np.linalg.norm(exact)


def test_mappers_mask_images_and_lazy_float32_rows_change_nothing():
    maps = MAPS.astype(np.float32)
    maps.flags.writeable = False
    model = clone(Barycenter(nib.Nifti1Image(np.ones((6, 5, 4)), np.diag([3, 3, 3, 1]))))
    with ThreadPoolExecutor(2) as pool:
        model.fit(iter(maps), mapper=pool.map)
    np.testing.assert_allclose(model.barycenter_, average(SMALL, maps.astype(float)), atol=1e-9)


def test_a_small_gpu_takes_batches_and_is_read_only_at_checks(strict_gpu, monkeypatch):
    maps, cost = abs(MAPS), make_cost(SMALL.parts[0], 2, 800.0)
    free = solver.STATE_ARRAYS * maps.nbytes + cost.kernel_bytes + 6.5 * cost.bytes_per_map
    monkeypatch.setattr(strict_gpu, "free_bytes", lambda: free)
    assert solver.batch_size(cost, maps, "cuda") == 3
    reads, download = [], strict_gpu.download
    monkeypatch.setattr(strict_gpu, "download", lambda a: reads.append(a.size) or download(a))
    model = Barycenter(SMALL, device="cuda").fit(maps)
    assert reads == [1] * (model.n_iter_ // solver.CHECK_EVERY) + [SMALL.size]
    np.testing.assert_allclose(model.barycenter_, average(SMALL, maps))
    monkeypatch.setattr(strict_gpu, "free_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="Use the device 'cpu'"):
        model.fit(maps)


@pytest.mark.parametrize(
    ("domain", "maps", "settings", "message"),
    [
        (SMALL, MAPS * np.nan, {}, "NaN"),
        (SMALL, MAPS[0], {}, "2D"),
        (SMALL, MAPS[:, 1:], {}, "columns"),
        (SMALL, MAPS, {"weights": [1, 1]}, "4 weights"),
        (SMALL, MAPS, {"weights": [1, 1, 1, -1]}, "negative"),
        (SMALL, MAPS, {"p": 3}, "p must be"),
        (SMALL, MAPS, {"blur": 0}, "blur must be"),
        (Domain((Mesh(np.ones(120, bool)),)), MAPS, {}, "geometry"),
    ],
)
def test_bad_input_is_refused(domain, maps, settings, message):
    with pytest.raises(ValueError, match=message):
        average(domain, maps, **settings)


@pytest.mark.slow
def test_faces_have_a_higher_peak_without_speckle(real_data):
    domain, maps = positive_faces(real_data)
    found = average(domain, maps)
    gain = found.max() / maps.mean(axis=0).max()
    relative = roughness(found, domain) / np.mean([roughness(one, domain) for one in maps])
    assert gain >= 1.1
    assert relative <= 0.85
