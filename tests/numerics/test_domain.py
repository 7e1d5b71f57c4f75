import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from sklearn.feature_extraction.image import grid_to_graph

from bidsapp.numerics.domain import Domain, as_domain
from bidsapp.numerics.geometry import FWHM_PER_SIGMA

AFFINE = np.diag([2.0, 3, 4, 1])
MASK = np.random.default_rng(0).uniform(size=(6, 7, 5)) < 0.7


def plane(side=41):
    rows, columns = np.indices((side, side)).reshape(2, -1)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.r_[corners + np.array([0, 1, side]), corners + np.array([1, side, side + 1])]
    return Domain.from_mesh(np.c_[columns + rows / 2, rows * 3**0.5 / 2, 0 * rows], faces)


def test_columns_follow_the_mask_and_go_back_to_an_image():
    domain = as_domain(nib.Nifti1Image(MASK.astype("u1"), AFFINE))
    np.testing.assert_array_equal(domain.coordinates, np.argwhere(MASK) * [2, 3, 4])
    image = domain.to_images(np.arange(domain.size))[""].get_fdata()
    np.testing.assert_array_equal(image[MASK], np.arange(domain.size))
    assert np.isnan(image[~MASK]).all()
    with pytest.raises(ValueError, match="3 columns"):
        as_domain(domain, 3)
    with pytest.raises(ValueError, match="affine"):
        as_domain(nib.Nifti1Image(MASK.astype("u1"), None))


def test_adjacency_agrees_with_scikit_learn_also_after_restriction():
    domain = Domain.from_mask(np.ones(MASK.shape), AFFINE).restrict(MASK.ravel())
    expected = grid_to_graph(*MASK.shape, mask=MASK).toarray() - np.eye(domain.size)
    np.testing.assert_array_equal(domain.adjacency.toarray(), expected)


def test_a_mesh_has_each_edge_once():
    edges = plane(4).edges
    assert len(np.unique(edges, axis=0)) == len(edges) == 2 * 3 * 4 + 3 * 3


def test_smoothing_a_volume_is_a_gaussian_normalised_by_the_mask():
    values = np.random.default_rng(1).normal(size=MASK.shape)

    def blur(volume):
        return ndimage.gaussian_filter(
            volume, 8 / FWHM_PER_SIGMA / np.diag(AFFINE)[:3], mode="constant", truncate=5
        )

    expected = blur(values * MASK) / blur(1.0 * MASK)
    np.testing.assert_allclose(
        Domain.from_mask(MASK, AFFINE).smooth(values[MASK], 8), expected[MASK], atol=1e-4
    )


def test_smoothing_a_surface_spreads_as_far_as_its_gaussian():
    domain = plane()
    centre = domain.size // 2
    spread = domain.smooth(1.0 * (np.arange(domain.size) == centre), 7)
    variance = spread @ (domain.coordinates - domain.coordinates[centre])[:, :2] ** 2
    np.testing.assert_allclose(np.sqrt(variance) * FWHM_PER_SIGMA, 7, rtol=0.01)
    np.testing.assert_allclose(domain.smooth(np.ones(domain.size), 7), 1)
