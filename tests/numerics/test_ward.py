import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.cluster import FeatureAgglomeration
from sklearn.metrics import adjusted_rand_score

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.ward import ward


def box(*shape):
    return Domain.from_mask(np.ones(shape), np.eye(4))


def ward_by_definition(X, edges, n_clusters, positions):
    labels = np.arange(X.shape[1])

    def spread(members):
        return X[:, members].var(axis=1).sum() * members.sum()

    def cost(pair):
        first, second = labels == pair[0], labels == pair[1]
        extent = 0 if positions is None else np.linalg.norm(np.ptp(positions[first | second], 0))
        return max(extent, 1), spread(first | second) - spread(first) - spread(second)

    for _ in range(X.shape[1] - n_clusters):
        if pairs := {(a, b) for a, b in labels[edges] if a != b}:
            kept, absorbed = min(pairs, key=cost)
            labels[labels == absorbed] = kept
    return labels


@given(seed=st.integers(0, 10_000), n_edges=st.integers(0, 30), n_clusters=st.integers(1, 16))
def test_any_graph_is_clustered_as_the_definition_says(seed, n_edges, n_clusters):
    rng = np.random.default_rng(seed)
    X, edges = rng.normal(size=(3, 14)), rng.integers(14, size=(n_edges, 2))
    for positions in (None, rng.uniform(size=(14, 5)) * 0.7):
        labels = ward(X, edges, n_clusters, positions)
        assert adjusted_rand_score(labels, ward_by_definition(X, edges, n_clusters, positions)) == 1
        assert set(labels) == set(range(labels.max() + 1))


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_equals_scikit_learn_in_any_unit(scale):
    domain = box(9, 10, 8)
    X = domain.smooth(np.random.default_rng(0).normal(size=(20, domain.size)), 2)
    peer = FeatureAgglomeration(12, connectivity=domain.adjacency).fit(X)
    assert adjusted_rand_score(ward(X * scale, domain.edges, 12), peer.labels_) == 1


def test_constant_data_give_connected_clusters_and_no_giant():
    domain = box(12, 12, 12)
    labels = ward(np.zeros((2, domain.size)), domain.edges, 30)
    assert [ndimage.label(labels.reshape(12, 12, 12) == k)[1] for k in range(30)] == [1] * 30
    assert np.bincount(labels).max() < domain.size / 4


def test_the_input_is_left_alone():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(4, 27)), np.float32)
    before = X.copy()
    ward(X, box(3, 3, 3).edges, 2)
    np.testing.assert_array_equal(X, before)


def test_bad_input_is_refused():
    edges = box(2, 2, 2).edges
    with pytest.raises(ValueError, match="NaN"):
        ward(np.full((2, 8), np.nan), edges, 2)
    with pytest.raises(ValueError, match="outside"):
        ward(np.ones((2, 7)), edges, 2)
    with pytest.raises(ValueError, match="at least 1"):
        ward(np.ones((2, 8)), edges, 0)
