import numpy as np
import pytest

from bidsapp.methods.alignment import SearchlightSharedResponse, SharedResponseModel
from bidsapp.methods.alignment.batch import SearchlightBatch, eigh_small
from bidsapp.methods.alignment.solver import alternate
from bidsapp.methods.alignment.space import polar
from tests.benchmarks.alignment_scenarios import film
from tests.benchmarks.transport_scenarios import box
from tests.methods.alignment import textbook


@pytest.mark.parametrize("count", [2, 20], ids=["lapack", "rotations"])
def test_a_batch_gives_each_searchlight_the_textbook_iterates(count):
    rng = np.random.default_rng(0)
    series = film(4, 60, 50, n_components=3, signal=3)
    data, other = np.array(series).mT.copy(), rng.standard_normal((4, 60, 21), np.float32)
    around = [rng.choice(60, rng.integers(8, 30), replace=False) for _ in range(count)]
    starts = np.array(textbook.centred(rng.normal(size=(count, 50, 3))))
    batch = SearchlightBatch(data, np.vecdot(data, data).astype(float), around)
    found = alternate(batch, starts, 4)
    axes = rng.standard_normal((count, 3, 3), np.float32)
    projected = batch.transform(found.response, axes, other)
    for number, rows in enumerate(around):
        own = [x[:, rows] for x in series]
        response, _, noise, _ = textbook.iterate(own, starts[number], 4, True)
        np.testing.assert_allclose(found.response[number], response, atol=1e-3)
        np.testing.assert_allclose(found.noise[number], noise, rtol=1e-4)
        maps = np.array([polar(x.T @ response) for x in own])
        expected = other[:, rows].mT @ maps @ axes[number]
        np.testing.assert_allclose(projected[number], expected, atol=2e-3)


@pytest.mark.parametrize("size", [1, 10])
def test_rotations_find_the_eigenvalues_of_graded_and_singular_matrices(size):
    factors = np.random.default_rng(0).normal(size=(40, 30, size))
    factors[:10] *= np.logspace(0, -4, size)
    factors[10:20, 3:] = 0
    factors[20], factors[21], factors[22] = 0, 1e12 * factors[21], np.eye(30, size)
    matrices = (factors.mT @ factors).astype("f4")
    values, vectors = eigh_small(matrices)
    expected = np.linalg.eigvalsh(matrices.astype(float))
    np.testing.assert_allclose(np.sort(values[:10]), expected[:10], rtol=1e-4)
    np.testing.assert_allclose(vectors.mT @ vectors - np.eye(size), 0, atol=1e-5)
    errors = abs(vectors * values[:, None] @ vectors.mT - matrices).max(axis=(1, 2))
    assert (errors <= 1e-5 * expected[:, -1]).all()


def test_searchlights_survive_a_flat_region_and_a_flat_subject():
    domain = box((10, 3, 3))
    series = film(8, domain.size, 100, n_components=3, signal=8)
    flat = domain.coordinates[:, 0] > domain.coordinates[:, 0].min() + 10
    for own in series:
        own[:, flat] = 1
    series[0][:] = 0
    found = SearchlightSharedResponse(domain, 3).fit(series).subject_accuracy_
    assert found[1:, ~flat].mean() > 0.5
    assert not found[0].any()
    assert not found[:, -9:].any()


def test_projections_in_a_folder_give_the_same_model(tmp_path):
    series = film(3, (20, 90, 70), 60, n_components=3, signal=3)
    held, stored = (SharedResponseModel(3, folder=at).fit(series) for at in (None, tmp_path))
    assert len(list(tmp_path.iterdir())) == 3
    np.testing.assert_array_equal(stored.transform(series), held.transform(series))
