import numpy as np

from bidsapp.numerics.loadings import Loadings


def test_loadings_are_least_squares_at_each_scale_and_weights_go_back():
    rng = np.random.default_rng(0)
    coarse, fine, maps = rng.random((3, 40)), rng.random((8, 40)), rng.normal(size=(5, 40))
    fine[2] = 0
    loadings = Loadings([coarse, fine])
    expected = np.hstack([np.linalg.lstsq(atoms.T, maps.T)[0].T for atoms in (coarse, fine)])
    assert np.allclose(loadings.of(maps), expected, atol=1e-5)
    weights = rng.normal(size=(2, 11))
    assert np.allclose(maps @ loadings.voxel_weights(weights).T, expected @ weights.T, atol=1e-5)
