import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.numerics.clustering import cluster_means, expand_columns, reduce_columns


@given(st.integers(0, 99), st.integers(1, 12))
def test_reduction_is_the_orthonormal_matrix_of_indicators(seed, n_clusters):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.r_[np.arange(n_clusters), rng.integers(n_clusters, size=20)])
    phi = np.eye(n_clusters)[:, labels] / np.sqrt(np.bincount(labels))[:, None]
    X = rng.normal(size=(4, len(labels)))
    np.testing.assert_allclose(reduce_columns(X, labels), X @ phi.T)
    np.testing.assert_allclose(expand_columns(np.eye(n_clusters), labels), phi)
    np.testing.assert_allclose(cluster_means(X[0], labels)[labels], X[0] @ phi.T @ phi)


def test_labels_must_fit_the_columns():
    with pytest.raises(ValueError, match="3 columns"):
        cluster_means(np.ones((2, 3)), np.arange(4))
