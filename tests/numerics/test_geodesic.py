import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from bidsapp.numerics.geodesic import Geodesics
from tests.benchmarks.transport_scenarios import sphere


def all_distances(vertices, faces):
    return Geodesics(vertices, faces).around(np.arange(len(vertices)), 1e6)[1]


def test_folding_a_sheet_keeps_its_distances():
    i, j = np.indices((14, 14)).reshape(2, -1)
    flat = np.column_stack([i + j / 2, j * 3**0.5 / 2])
    faces = [[k, k + 14, k + 1] for k in range(181) if k % 14 < 13]
    faces += [[b, b + 1, c] for _, b, c in faces]
    # Concertina folds bring vertices five times closer in space.
    folded = np.column_stack([flat[:, 0], 0.2 * flat[:, 1], j % 2 * (0.96 * 0.75) ** 0.5])
    found, true = all_distances(folded, faces), cdist(flat, flat)
    assert np.all(found >= true - 1e-9)
    assert np.all(found <= 1.04 * true)


def test_great_circles_and_the_limit():
    mesh = sphere(1500, 50.0).parts[0]
    true = 50 * np.arccos(np.clip(mesh.vertices[[700, 3]] @ mesh.vertices.T / 2500, -1, 1))
    reached, found = Geodesics(*mesh.surface()).around(np.array([700, 3]), 40)
    assert set(np.flatnonzero(true.min(axis=0) < 37)) <= set(reached)
    assert np.isinf(found[true[:, reached] > 40.1]).all()
    within = np.isfinite(found)
    np.testing.assert_allclose(found[within], true[:, reached][within], rtol=0.1, atol=1e-5)
    assert found[within].sum() < 1.03 * true[:, reached][within].sum()


@given(st.integers(0, 1000))
def test_symmetric_and_never_short_on_irregular_meshes(seed):
    points = np.random.default_rng(seed).uniform(0, 10, (25, 2))
    found = all_distances(np.pad(points, ((0, 0), (0, 1))), Delaunay(points).simplices)
    np.testing.assert_allclose(found, found.T)
    assert np.all(found >= cdist(points, points) - 1e-9)


def test_collapsed_triangles_connect_and_loose_vertices_do_not():
    vertices = np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    found = all_distances(vertices, [[0, 1, 2], [0, 1, 3]])
    np.testing.assert_allclose(found[0], [0, 0, 1, 1, np.inf], atol=1e-6)
