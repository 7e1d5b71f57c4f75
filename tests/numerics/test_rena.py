import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bidsapp.numerics.domain import Domain
from bidsapp.numerics.rena import rena

BOX = Domain.from_mask(np.ones((10, 10, 8)), np.eye(4))


def pieces(edges, labels):
    """How many connected pieces are left when edges between clusters are cut."""
    inner = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
    graph = sparse.coo_array((np.ones(len(inner)), inner.T), (len(labels),) * 2)
    return connected_components(graph, directed=False)[0]


@given(st.integers(0, 99), st.integers(1, 120))
def test_clusters_are_connected_and_as_many_as_asked_or_as_the_mask_has_pieces(seed, count):
    rng = np.random.default_rng(seed)
    domain = Domain.from_mask(rng.random((8, 8, 5)) < 0.55, np.eye(4))
    labels = rena(rng.normal(size=(5, domain.size)), domain.edges, count)
    expected = max(count, pieces(domain.edges, np.zeros(domain.size)))
    assert np.unique(labels).tolist() == list(range(expected))
    assert pieces(domain.edges, labels) == expected


@pytest.mark.parametrize("spread", [0, 1])
def test_neither_noise_nor_equal_values_make_a_giant_cluster(spread):
    X = spread * np.random.default_rng(0).normal(size=(20, BOX.size))
    assert np.bincount(rena(X, BOX.edges, 80)).max() < BOX.size / 10


def test_clusters_keep_to_planted_regions():
    rng = np.random.default_rng(0)
    regions = (BOX.coordinates // [5, 5, 4] @ [1, 2, 4]).astype(int)
    X = rng.normal(size=(20, 8))[:, regions] + 0.3 * rng.normal(size=(20, BOX.size))
    labels = rena(X, BOX.edges, 80)
    assert len(set(zip(labels, regions, strict=True))) == 80


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="cannot make 801"):
        rena(np.ones((2, BOX.size)), BOX.edges, 801)
    with pytest.raises(ValueError, match="outside"):
        rena(np.ones((2, 10)), BOX.edges, 2)
