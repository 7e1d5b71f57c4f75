import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.peaks import cluster_table


@given(st.integers(0, 1000), st.floats(0, 4))
def test_clusters_match_scipys_labels(seed, threshold):
    rng = np.random.default_rng(seed)
    mask = rng.random((6, 5, 4)) < 0.8
    volume = rng.standard_normal(mask.shape) * mask
    expected = []
    for sign in (1, -1):
        labels, count = ndimage.label(sign * volume > threshold)
        for label in range(1, count + 1):
            peak, size = (
                ndimage.maximum_position(sign * volume, labels, label),
                (labels == label).sum(),
            )
            expected.append([*np.multiply(peak, [-2, 2, 3]), volume[peak], size, 12 * size])
    expected.sort(key=lambda row: -abs(row[3]))
    table = cluster_table(volume[mask], Domain.from_mask(mask, np.diag([-2, 2, 3, 1])), threshold)
    np.testing.assert_allclose(table.to_numpy(float), np.reshape(expected, (-1, 6)))


def test_a_plateau_peaks_at_its_centre_and_small_clusters_can_be_dropped():
    domain = Domain.from_mask(np.ones((8, 1, 1)), np.eye(4))
    table = cluster_table(np.array([3, 3, 3, 3, 3, np.nan, 9, 0]), domain, 1, min_size=2)
    assert table[["x", "size"]].to_numpy().tolist() == [[2, 5]]


def test_surface_clusters_follow_edges_and_have_no_volume():
    vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    domain = Domain.from_mesh(vertices, [[0, 1, 2], [1, 2, 3]])
    assert len(cluster_table(np.array([0, 2, 3, 0]), domain, 1)) == 1
    table = cluster_table(np.array([2, 0, 0, 3]), domain, 1)
    assert table["peak"].tolist() == [3, 2]
    assert table["volume"].isna().all()
    with pytest.raises(ValueError, match="does not fit"):
        cluster_table(np.zeros(3), domain, 1)
