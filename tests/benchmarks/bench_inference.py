"""ECDL against hidimstat, and its Ward clustering against scikit-learn's."""

import warnings

import numpy as np
from sklearn.cluster import FeatureAgglomeration
from sklearn.metrics import adjusted_rand_score

from bidsapp.methods.inference import ECDL
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.ward import ward
from tests.benchmarks.inference_scenarios import noisy, smooth_maps
from tests.benchmarks.timing import row, timed

PEER_CLUSTERINGS = 2


def volumes(n_samples, shape):
    """Smooth maps in a box, a target that four cubes of them predict, and those cubes."""
    rng = np.random.default_rng(0)
    X = np.empty((n_samples, np.prod(shape)), np.float32)
    for sample in X:
        sample[:] = smooth_maps(rng, 1, shape, sigma=1.5)
    weights = np.zeros(shape, np.float32)
    for i in (4, -10):
        for j in (4, -10):
            weights[i : i + 6, j : j + 6, 8:14] = 1
    domain = Domain.from_mask(np.ones(shape), np.diag([2, 2, 2, 1]))
    return domain, X, noisy(rng, X @ weights.ravel()), weights.ravel() > 0


def hidimstat_pvalues(domain, X, y, n_clusters, n_clusterings):
    """Corrected p-values of hidimstat's ECDL, with the 1% nodewise penalty that it documents."""
    from hidimstat import DesparsifiedLasso
    from hidimstat.ensemble_clustered_inference import EnCluDL

    X = (X - X.mean(axis=0, dtype=float)) / X.std(axis=0)
    with warnings.catch_warnings(action="ignore"):
        peer = EnCluDL(
            DesparsifiedLasso(preconfigure_model_x_path=None),
            FeatureAgglomeration(n_clusters, connectivity=domain.adjacency),
            n_bootstraps=n_clusterings,
            random_state=0,
        )
        peer.fit_importance(X, np.asarray(y, float))
    return np.minimum(peer.pvalues_ * n_clusters, 1)


def main():
    domain, X, y, support = volumes(400, (50, 40, 25))
    ECDL(domain, 20, 1).fit(X[:20], y[:20])

    ours, labels = timed(lambda: ward(X[:120], domain.edges, 500), repeats=3)
    peer = FeatureAgglomeration(500, connectivity=domain.adjacency)
    theirs, _ = timed(lambda: peer.fit(X[:120]))
    agreement = f"adjusted Rand index {adjusted_rand_score(labels, peer.labels_):.4f}"
    row("Ward, 120 × 50,000 into 500 clusters", ours, "scikit-learn", theirs, agreement)

    ours, model = timed(lambda: ECDL(domain).fit(X, y))
    theirs, pvalues = timed(lambda: hidimstat_pvalues(domain, X, y, 500, PEER_CLUSTERINGS))
    row(
        "ECDL, 400 × 50,000, 500 clusters, 25 clusterings",
        ours,
        f"hidimstat, extrapolated from {PEER_CLUSTERINGS} clusterings",
        theirs * 25 / PEER_CLUSTERINGS,
        f"recall {np.mean(model.corrected_pvalues_[support] <= 0.05):.2f}, against "
        f"{np.mean(pvalues[support] <= 0.05):.2f} with {PEER_CLUSTERINGS} clusterings",
    )


if __name__ == "__main__":
    main()
