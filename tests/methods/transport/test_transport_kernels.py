import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from bidsapp.methods.transport import grid, patches
from bidsapp.methods.transport.barycenter import make_cost
from bidsapp.methods.transport.grid import GridCost, gaussian_mixture
from bidsapp.numerics.device import to_device, to_host
from bidsapp.numerics.geodesic import Geodesics
from bidsapp.numerics.geometry import Grid
from tests.benchmarks.transport_scenarios import sphere


def holed_grid(shear):
    affine = np.eye(4)
    axes = [[2, shear, 0], [0, -3, 0], [0, 0, 4.5]]
    affine[:3, :3] = Rotation.from_rotvec([0.3, 0.2, 0.1]).as_matrix() @ axes
    part = Grid(np.pad(np.random.default_rng(0).random((7, 5, 4)) < 0.8, 1), affine)
    return part, cdist(part.coordinates, part.coordinates)


def holed_mesh():
    mesh, keep = sphere(150, 8.0).parts[0], np.arange(150) % 5 > 0
    distances = Geodesics(*mesh.surface()).around(np.arange(150), 1e6)[1]
    return mesh.restrict(keep), distances[keep][:, keep]


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("kind", ["oblique", "sheared", "mesh"])
def test_kernels_equal_the_dense_matrix(device, monkeypatch, kind, power):
    monkeypatch.setattr(patches, "PATCHES_PER_PRODUCT", 2)
    part, distances = holed_mesh() if kind == "mesh" else holed_grid(kind == "sheared")
    cost = make_cost(part, power, 1e4)
    assert isinstance(cost, GridCost) == (kind == "oblique")
    tolerance = 0.02 if (kind, power) == ("oblique", 1) else 1e-5
    kernel, log_matrix = cost.kernel(4.0, device), -(distances**power) / 4
    logs = np.random.default_rng(1).normal(size=(2, part.size)) * [[3], [1000]]
    expected = logsumexp(log_matrix + logs[:, None], axis=2)
    found = to_host(kernel.apply_to_logs(to_device(logs, device)))
    np.testing.assert_allclose(found, expected, atol=tolerance)
    found = to_host(kernel.apply(to_device(np.eye(part.size), device)))
    np.testing.assert_allclose(found, np.exp(log_matrix), rtol=tolerance)


@pytest.mark.parametrize(("power", "cap"), [(2, 1.0), (2, 50.0), (2, 1e4), (1, 9.0)])
@pytest.mark.parametrize("shape", [(9, 7, 6), (40, 3, 30), (1, 12, 1), (5, 1, 2)])
def test_banded_loops_equal_the_matrix_products(monkeypatch, shape, power, cap):
    rng = np.random.default_rng(0)
    mask = rng.random(shape) < 0.7
    mask[2:3], mask[1:2, :2] = False, False
    cost = GridCost(Grid(mask, np.diag([2, 3, 1.5, 1])), power, cap)
    rows = np.exp(20 * rng.normal(size=(3, mask.sum())))
    expected = cost.kernel(4.0, "cpu").apply(rows)
    monkeypatch.setattr(grid, "CACHED_VOXELS", 0)
    banded = cost.kernel(4.0, "cpu")
    assert isinstance(banded, grid.BandedKernel)
    np.testing.assert_allclose(banded.apply(rows), expected, rtol=1e-10)


def test_a_mesh_kernel_holds_exactly_the_pairs_below_the_cap():
    mesh, distances = holed_mesh()
    matrix = make_cost(mesh, 2, 49.0).kernel(9.0, "cpu").apply(np.eye(mesh.size))
    np.testing.assert_array_equal(matrix > 0, distances <= 7)


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(patches, "MAX_PAIRS", 1000)
    with pytest.raises(ValueError, match="Lower reach"):
        make_cost(holed_mesh()[0], 2, 800.0)


@given(st.floats(0.01, 100), st.floats(1, 100))
def test_gaussians_add_up_to_the_exponential(nearest, ratio):
    log_weights, widths = np.array(gaussian_mixture(nearest, ratio * nearest)).T
    x = np.append(0, np.linspace(1, ratio, 200) * nearest)
    np.testing.assert_allclose(logsumexp(log_weights - x[:, None] ** 2 / widths, 1), -x, atol=0.02)
