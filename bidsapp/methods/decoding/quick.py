"""A decoder that is quick enough to be cross-validated anew for every shuffle of the labels.

Holding one decoder's predictions fixed and shuffling the test labels would be quicker still,
and wrong: each fold's test labels train the other folds, which widens the true distribution.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsapp.methods.decoding.covariates import Covariates, without_covariates
from bidsapp.methods.decoding.features import pool, standardise
from bidsapp.methods.decoding.kernels import centred_gram
from bidsapp.methods.decoding.targets import Classes, Targets
from bidsapp.numerics.domain import Domain
from bidsapp.numerics.fanout import chunks
from bidsapp.numerics.flipping import FreeRows, ridge_hat
from bidsapp.numerics.rena import rena
from bidsapp.numerics.splits import Fold

N_CLUSTERS = 2000
N_SELECTED = 20
BATCH_VALUES = 2**21


@dataclass(frozen=True)
class QuickDecoder:
    """Two ridge regressions: on all features, and on the few clusters that fit the labels best.

    What it holds is computed without the labels, and so serves every shuffle.
    """

    gram: np.ndarray
    clusters: np.ndarray
    """Of shape (n_samples, n_clusters)."""
    covariates: Covariates | None

    @classmethod
    def prepare(cls, X: np.ndarray, domain: Domain | None, covariates: Covariates | None) -> Self:
        columns, _, factors = standardise(X)
        gram = (columns.T @ columns).astype(float)
        if len(columns) <= N_CLUSTERS:
            clusters = columns
        elif domain is not None and domain.has_geometry:
            clusters, _ = pool(columns, rena(columns.T, domain.edges, N_CLUSTERS))
        else:
            most_variable = np.argsort(np.where(factors, factors, np.inf))
            clusters = columns[most_variable[:N_CLUSTERS]]
        return cls(gram, clusters.T, covariates)

    def predict(self, targets: Targets, shuffles: np.ndarray, fold: Fold) -> np.ndarray:
        """Both models' predictions, of shape (2, n_shuffles, n_test)."""
        train, gram = fold[0], self.gram
        coded = targets.coded().astype(np.float32)
        for _ in range(2):
            gram = without_covariates(gram, self.covariates, train).T
        clusters = without_covariates(self.clusters, self.covariates, train)
        batches = _decisions(
            centred_gram(gram, train),
            clusters - clusters[train].mean(axis=0),
            fold,
            lambda batch: coded[shuffles[batch][:, train]].transpose(0, 2, 1),
            (len(shuffles), coded.shape[1]),
        )
        return np.concatenate([_read(targets, decisions) for decisions in batches], axis=1)

    def of_rows(self, rows: FreeRows) -> Self:
        """The decoder of these combinations of its samples."""
        clusters = (rows.rotation @ self.clusters).astype(np.float32)
        return type(self)(rows.gram(self.gram), clusters, None)

    def regress(self, targets: np.ndarray, fold: Fold) -> np.ndarray:
        """Both models' decisions, with no intercept, for targets (n_flips, n_maps, n_samples)."""
        batches = _decisions(
            self.gram[:, fold[0]],
            self.clusters,
            fold,
            lambda batch: targets[batch][..., fold[0]],
            targets.shape[:2],
        )
        return np.concatenate(list(batches), axis=1)


def _decisions(
    gram: np.ndarray,
    clusters: np.ndarray,
    fold: Fold,
    training_labels: Callable[[slice], np.ndarray],
    shape: tuple[int, ...],
) -> Iterator[np.ndarray]:
    """Arrays (2, n_shuffles, n_maps, n_test), for a batch of shuffles at a time."""
    (train, test), (n_shuffles, n_maps), hat = fold, shape, ridge_hat(gram, fold)
    clusters = clusters / (np.sqrt(np.sum(clusters[train] ** 2, axis=0)) + np.float32(1e-6))
    known, unknown = clusters[train].T.copy(), clusters[test].T.copy()
    size = max(n_maps * len(known), N_SELECTED * len(train))
    for batch in chunks(n_shuffles, max(1, BATCH_VALUES // size)):
        flat = training_labels(batch).reshape(-1, len(train))
        dense = (flat @ hat).reshape(-1, n_maps, len(test))
        effects = (flat @ known.T).reshape(-1, n_maps, len(known))
        yield np.stack([dense, _selected_ridge(effects, known, unknown)])


def _selected_ridge(effects: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Decisions (n_shuffles, n_maps, n_test) from effects (n_shuffles, n_maps, n_clusters)."""
    count = min(N_SELECTED, len(known))
    strength = np.einsum("bmq,bmq->bq", effects, effects)
    best = np.argpartition(strength, -count, axis=1)[:, -count:]
    design = known[best]
    systems = design @ design.transpose(0, 2, 1) + np.eye(count, dtype=np.float32)
    sides = np.take_along_axis(effects, best[:, None], axis=2).transpose(0, 2, 1)
    return np.linalg.solve(systems, sides).transpose(0, 2, 1) @ unknown[best]


def _read(targets: Targets, decisions: np.ndarray) -> np.ndarray:
    if not isinstance(targets, Classes):
        return decisions[..., 0, :]
    chosen = decisions.argmax(axis=-2) if decisions.shape[-2] > 1 else decisions[..., 0, :] > 0
    return chosen.astype(np.int32)
