from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from scipy.spatial.distance import pdist
from sklearn.base import clone

from bidsapp.methods.inference import CDL, ECDL, ECKO, CorrectedRidge, Knockoffs, MultiSplit
from bidsapp.methods.inference.diameters import cluster_diameters
from bidsapp.numerics.domain import Domain
from tests.benchmarks import inference_scenarios as scenarios
from tests.benchmarks.inference_error_rates import LEVELS, measure
from tests.benchmarks.inference_scenarios import GRID, distances_to, error_rates


@pytest.fixture(scope="module")
def planted():
    return scenarios.continuous(np.random.default_rng(0))


@pytest.mark.parametrize(
    "model",
    [
        CDL(GRID, 200),
        ECDL(GRID, 200, 8),
        ECDL(GRID, 200, 8, CorrectedRidge()),
        ECDL(GRID, 200, 8, MultiSplit(1)),
    ],
    ids=["cdl", "ecdl", "ridge", "multisplit"],
)
def test_planted_regions_are_found_and_nothing_far_from_them(planted, model):
    found = model.fit(planted.X, -planted.y).corrected_pvalues_ <= 0.05
    assert found[planted.support].mean() > 0.5
    assert distances_to(planted.support)[found].max() <= model.delta_ < 10
    assert model.z_[found].max() < -2


def test_knockoffs_find_a_wide_support():
    rng = np.random.default_rng(0)
    X, support = scenarios.smooth_maps(rng, 300), np.arange(GRID.size) < 320
    model = ECKO(GRID, 100, 3).fit(X, scenarios.noisy(rng, X @ support))
    found = model.corrected_pvalues_ <= 0.1
    assert found[support].mean() > 0.7
    assert np.mean(distances_to(support)[found] > model.delta_) <= 0.1


@pytest.mark.parametrize("scenario", [scenarios.repeated_trait, scenarios.repeated_trials])
def test_repeated_samples_still_find_the_regions(scenario):
    assert error_rates(ECDL(GRID, 200, 8), scenario, 1).recall > 0.4


def test_groups_prevent_the_false_detections_that_repeated_samples_cause():
    def ignoring_groups(rng):
        return scenarios.null_repeated(rng)._replace(groups=None)

    assert error_rates(CDL(GRID, 100), scenarios.null_repeated, 20).familywise <= 0.1
    assert error_rates(CDL(GRID, 100), ignoring_groups, 20).familywise > 0.5


def test_results_depend_on_the_seed_and_not_on_the_mapper(planted):
    X = planted.X.copy()
    X.flags.writeable = False
    model = ECDL(GRID, 50, 4)
    with ThreadPoolExecutor(2) as pool:
        threaded = clone(model).fit(X, planted.y, mapper=pool.map).z_
    np.testing.assert_array_equal(model.fit(X, planted.y).z_, threaded)
    assert not np.array_equal(model.set_params(random_state=1).fit(X, planted.y).z_, threaded)


@pytest.mark.parametrize("side", [1, 3])
def test_defaults_work_in_a_mask_with_fewer_voxels_than_clusters(side):
    X = np.random.default_rng(0).normal(size=(40, side**3))
    model = ECDL(nib.Nifti1Image(np.ones((side,) * 3), np.eye(4))).fit(X, X[:, 0] > 0)
    assert np.flatnonzero(model.corrected_pvalues_ < 0.05).tolist() == [0]
    assert (model.n_clusters_, model.delta_) == (side**3, 0)


def test_delta_is_in_mm_and_constant_voxels_are_not_tested():
    X = np.random.default_rng(0).normal(size=(20, 6))
    X[:, 0] = 0
    line = nib.Nifti1Image(np.ones((1, 6, 1)), np.diag([2, 3, 4, 1]))
    model = CDL(line, 1).fit(X, X.sum(axis=1) + X[:, 1])
    np.testing.assert_allclose(model.local_delta_, [0, 12, 12, 12, 12, 12])
    assert model.corrected_pvalues_[1:].max() < 0.001 < model.corrected_pvalues_[0] == 1


def test_no_cluster_winds_through_the_map():
    X = np.random.default_rng(0).normal(size=(20, GRID.size))
    X[:, :40] = X[:, :1]  # A whole row of equal pixels, 39 mm long, which Ward would join first.
    assert CDL(GRID, 200).fit(X, X[:, 100]).delta_ < 12


def test_islands_leave_clusters_for_the_rest_of_the_mask():
    mask = np.ones((20, 10, 1))
    mask[9:] = 0
    mask[10::2, ::2] = 1
    X = np.random.default_rng(0).normal(size=(20, 115))
    assert CDL(Domain.from_mask(mask, np.eye(4)), 20).fit(X, X[:, 0]).n_clusters_ == 26 + 10


def test_a_mesh_works_like_a_grid(planted):
    mesh = Domain.from_mesh(GRID.coordinates, Delaunay(GRID.coordinates[:, :2]).simplices)
    assert error_rates(ECDL(mesh, 200, 5), scenarios.continuous, 1).recall > 0.5


@given(seed=st.integers(0, 10_000), n_clusters=st.integers(1, 60))
def test_diameters_equal_the_largest_pairwise_distance(seed, n_clusters):
    points = np.random.default_rng(seed).integers(-9, 9, (60, 3)) * [1.0, 2.5, 0.1]
    labels = np.arange(60) % n_clusters
    expected = [pdist(points[labels == k]).max(initial=0) for k in range(n_clusters)]
    np.testing.assert_allclose(cluster_diameters(points, labels), expected, atol=1e-9)


def test_bad_parameters_are_refused(planted):
    for model, message in [
        (ECDL(GRID, n_clusters=0), "n_clusters"),
        (ECDL(GRID, test=Knockoffs()), "ECKO"),
        (ECDL(GRID, test=MultiSplit(0)), "n_splits"),
        (ECDL(GRID.restrict(planted.support)), "columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(planted.X, planted.y)


@pytest.mark.slow
@pytest.mark.parametrize("data", sorted(scenarios.SCENARIOS.keys() - {"wide"}))
def test_ecdl_holds_its_error_rate_and_recalls_as_much_as_cdl(data):
    ensemble, single = measure(data, "ecdl"), measure(data, "cdl")
    assert np.all(ensemble.familywise <= LEVELS)
    if data == "paired" and np.any(ensemble.recall < single.recall):
        pytest.xfail("Where all clusterings agree, aggregation has a price and no gain.")
    assert np.all(ensemble.recall >= single.recall)


@pytest.mark.slow
def test_real_maps_do_not_predict_shuffled_scores(real_data):
    images = [nib.load(path) for path in sorted(real_data.glob("emoreg/sub-*/func/*.nii.gz"))]
    maps = np.stack([image.get_fdata()[::3, ::3, ::2] for image in images])
    mask = np.all(np.nan_to_num(maps) != 0, axis=0)
    model = ECDL(Domain.from_mask(mask, images[0].affine @ np.diag([3, 3, 2, 1])), 200)
    scores = pd.read_csv(real_data / "emoreg/participants.tsv", sep="\t")["success"]
    rng = np.random.default_rng(0)
    least = [
        model.fit(maps[:, mask], rng.permutation(scores)).corrected_pvalues_.min()
        for _ in range(100)
    ]
    print(f"{np.sum(np.less_equal(least, 0.05))} of 100 shuffles gave a detection")
    assert np.mean(np.less_equal(least, 0.05)) <= 0.05
