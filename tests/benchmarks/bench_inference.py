"""ECDL against hidimstat, and its Ward clustering against scikit-learn's."""

import sys
import tempfile
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.cluster import FeatureAgglomeration
from sklearn.metrics import adjusted_rand_score

from bidsapp.methods.inference import ECDL
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.ward import ward
from tests.benchmarks.inference_scenarios import noisy, smooth_maps
from tests.benchmarks.timing import row, timed, timed_command
from tests.study import MNI, Study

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


def command_row(n_samples, shape):
    """The whole stage on one map for each subject, with the marginal test and the report."""
    domain, X, y, support = volumes(n_samples, shape)
    with tempfile.TemporaryDirectory() as folder:
        study, labels = Study(Path(folder)), [f"sub-{number}" for number in range(n_samples)]
        for label, values in zip(labels, X.reshape(-1, *shape), strict=True):
            path = study.path(f"{label}_task-t_{MNI}_contrast-a_stat-effect_statmap.nii")
            study.write(path, values, domain.parts[0].affine)
        del X, values
        study.write(
            study.root / "participants.tsv", pd.DataFrame({"participant_id": labels, "y": y})
        )
        flags = study.arguments("--stages", "ecdl", "--target", "y", "--nprocs", 1, level="group")
        seconds, peak = timed_command(Path(sys.executable).with_name("bidsapp"), *flags)
        p = nib.load(next(study.out.rglob("*stat-p_desc-ecdl_statmap.nii.gz"))).get_fdata()
    row(
        f"`ecdl` from the command line, {n_samples} maps × {domain.size:,} voxels",
        seconds,
        quality=f"peak memory {peak:.0f} MB; recall {np.mean(p.ravel()[support] <= 0.05):.2f}",
    )


def peer_row(domain, X, y, support, n_clusters):
    ours, model = timed(lambda: ECDL(domain, n_clusters).fit(X, y))
    theirs, pvalues = timed(lambda: hidimstat_pvalues(domain, X, y, n_clusters, PEER_CLUSTERINGS))
    row(
        f"ECDL, {len(X)} × {domain.size:,}, {n_clusters} clusters, 25 clusterings",
        ours,
        f"hidimstat, extrapolated from {PEER_CLUSTERINGS} clusterings",
        theirs * 25 / PEER_CLUSTERINGS,
        f"recall {np.mean(model.corrected_pvalues_[support] <= 0.05):.2f}, against "
        f"{np.mean(pvalues[support] <= 0.05):.2f} with {PEER_CLUSTERINGS} clusterings",
    )


def main():
    command_row(400, (50, 40, 25))

    domain, X, y, support = volumes(200, (20, 20, 15))
    # Neither imports nor compilation are timed.
    ECDL(domain, 20, 1).fit(X, y)
    hidimstat_pvalues(domain, X, y, 5, 1)
    peer_row(domain, X, y, support, 200)

    domain, X, y, support = volumes(400, (50, 40, 25))
    peer_row(domain, X, y, support, 500)
    ours, labels = timed(lambda: ward(X[:120], domain.edges, 500), repeats=3)
    peer = FeatureAgglomeration(500, connectivity=domain.adjacency)
    theirs, _ = timed(lambda: peer.fit(X[:120]))
    agreement = f"adjusted Rand index {adjusted_rand_score(labels, peer.labels_):.4f}"
    row("Ward, 120 × 50,000 into 500 clusters", ours, "scikit-learn", theirs, agreement)


if __name__ == "__main__":
    main()
